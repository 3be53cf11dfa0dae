//! The state that this node keeps on top of each of its replicas.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use stratalog_api::{DELAY_LEVELS, Error};
use stratalog_engine::catalog::REPLIES;
use stratalog_engine::stored::{Bounds, Topic, TopicKind};
use stratalog_raft::{LogNumber, Machine};

use crate::Node;
use crate::group::{self, Shard};
use crate::holding::Holding;
use crate::outbox::{DELAY, HELD, UNDELIVERABLE};
use crate::partition::Partition;

/// The broker's own topics, with their partition counts. A cluster keeps the counts it started with.
pub(crate) const INTERNAL_TOPICS: &[(&str, TopicKind, u32)] = &[
    (UNDELIVERABLE, TopicKind::Records, 1),
    (DELAY, TopicKind::Delay, DELAY_LEVELS.len() as u32),
    (HELD, TopicKind::Held, 4),
    (group::TOPIC, TopicKind::Groups, group::SHARDS),
    (REPLIES, TopicKind::Records, 1),
];

/// A machine that a topic's partition can have.
pub(crate) trait Hosted: Machine + Any {
    /// The records that it still holds, for `topic describe`.
    fn bounds(&self) -> Bounds {
        Bounds::default()
    }
}

/// A new, empty machine for one partition of `topic`.
pub(crate) fn create(node: &Node, topic: &Topic, partition: u32) -> Arc<dyn Hosted> {
    let log = topic.placements[partition as usize].log;
    match topic.kind() {
        TopicKind::Records => Partition::new(node.clone(), topic.id, log, partition),
        TopicKind::Delay => Holding::level(node.clone(), log),
        TopicKind::Held => Holding::shard(node.clone(), log),
        TopicKind::Groups => Shard::new(node.clone(), log, partition),
    }
}

#[derive(Default)]
pub(crate) struct Machines {
    running: RwLock<HashMap<LogNumber, Arc<dyn Hosted>>>,
    /// Why a replica could not be started.
    unstarted: RwLock<HashMap<LogNumber, String>>,
}

impl Machines {
    pub fn insert(&self, log: LogNumber, machine: Arc<dyn Hosted>) {
        self.running.write().insert(log, machine);
    }

    pub fn note_unstarted(&self, log: LogNumber, cause: String) {
        self.running.write().remove(&log);
        self.unstarted.write().insert(log, cause);
    }

    pub fn remove(&self, log: LogNumber) {
        self.running.write().remove(&log);
        self.unstarted.write().remove(&log);
    }

    pub fn get(&self, log: LogNumber) -> Option<Arc<dyn Hosted>> {
        self.running.read().get(&log).cloned()
    }

    pub fn get_as<M: Hosted>(&self, log: LogNumber) -> Option<Arc<M>> {
        (self.get(log)? as Arc<dyn Any + Send + Sync>)
            .downcast()
            .ok()
    }

    /// Machines hold their node, so this is what lets it go.
    pub fn clear(&self) {
        self.running.write().clear();
    }
}

impl Node {
    /// This node's machine for `log`, whether it leads or not.
    pub(crate) fn machine<M: Hosted>(&self, log: LogNumber) -> Result<Arc<M>, Error> {
        self.machines
            .get_as(log)
            .ok_or_else(|| self.not_leader(log))
    }

    /// What is wrong with this node's replica of `log`, if anything.
    pub(crate) fn fault_of(&self, log: LogNumber) -> Option<String> {
        match self.host.replica(log) {
            Some(replica) => replica.fault(),
            None => self.machines.unstarted.read().get(&log).cloned(),
        }
    }

    /// Every replica of this node that has a fault.
    pub(crate) fn faults(&self) -> Vec<(LogNumber, String)> {
        let mut faults: Vec<_> = self.machines.unstarted.read().clone().into_iter().collect();
        let replicas = self.host.replicas().into_iter();
        faults.extend(replicas.filter_map(|replica| Some((replica.log(), replica.fault()?))));
        faults
    }
}
