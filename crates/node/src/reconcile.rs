//! Keeps this node's replicas as the catalog says, and tells the catalog what became of them.
//!
//! It starts only once the catalog has caught up. An old catalog could name a replica that was
//! since deleted, and starting that one empty would bring back a voter without its memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stratalog_engine::catalog::Catalog;
use stratalog_engine::stored::catalog_request::Kind;
use stratalog_engine::stored::{Placement, Placements, Replica, Retire, Topic};
use stratalog_raft::{Goal, LogNumber, Member, ReplicaSpec};
use tokio::time::sleep;

use crate::{Node, catalog, deadline, machines};

/// Replicas that start or stop at once. They share their syncs.
const AT_ONCE: usize = 512;
const WATCH_MOVES_EVERY: Duration = Duration::from_millis(25);
const WATCH_FAULTS_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Reconciler {
    node: Node,
    /// The catalog that was last acted on.
    seen: Arc<Catalog>,
    /// The serial of each replica that this node has, started or not.
    held: BTreeMap<LogNumber, u32>,
}

fn member_of(replica: &Replica) -> Member {
    Member {
        node: replica.node,
        serial: replica.serial,
    }
}

fn goal_of(placement: &Placement) -> Goal {
    Goal {
        voters: placement.replicas.iter().map(member_of).collect(),
        learners: Vec::new(),
        last_serial: placement.last_serial,
    }
}

impl Reconciler {
    /// Deletes what the catalog has disowned while the node was away, and starts the rest.
    pub async fn start(node: Node) -> Reconciler {
        let mut this = Reconciler {
            node,
            seen: Arc::default(),
            held: BTreeMap::new(),
        };
        let catalog = this.node.catalog();
        let mut stored = this.node.host.stored();
        stored.retain(|&(log, _)| log != catalog::LOG && catalog.has_issued(log));
        stored.retain(|&(log, serial)| this.serial_for(&catalog, log) != Some(serial));
        this.delete(stored).await;
        this.follow(catalog).await;
        this
    }

    pub async fn run(mut self) {
        let mut changes = self.node.catalog_changes();
        loop {
            let catalog = changes.borrow_and_update().clone();
            self.follow(catalog).await;
            let _ = changes.changed().await;
        }
    }

    fn serial_for(&self, catalog: &Catalog, log: LogNumber) -> Option<u32> {
        let placement = catalog.placement(log)?;
        Some(
            placement
                .replica_on(self.node.id, self.node.incarnation)?
                .serial,
        )
    }

    async fn follow(&mut self, catalog: Arc<Catalog>) {
        let held = self.held.iter().map(|(&log, &serial)| (log, serial));
        let disowned = held.filter(|&(log, serial)| self.serial_for(&catalog, log) != Some(serial));
        let disowned: Vec<_> = disowned.collect();
        for (log, _) in &disowned {
            self.held.remove(log);
            self.node.machines.remove(*log);
        }
        self.delete(disowned).await;

        let mut new = Vec::new();
        let seen = self.seen.clone();
        let is_changed = |topic: &&Arc<Topic>| {
            !seen
                .topic_by_id(topic.id)
                .is_some_and(|before| Arc::ptr_eq(before, topic))
        };
        // The broker's own logs come first: groups and delays wait for them.
        let mut changed: Vec<_> = catalog.topics().filter(is_changed).collect();
        changed.sort_by_key(|topic| topic.id);
        for topic in changed {
            for (partition, placement) in topic.placements.iter().enumerate() {
                if let Some(replica) = self.node.host.replica(placement.log) {
                    replica.set_goal(goal_of(placement));
                } else if let Some(serial) = self.serial_for(&catalog, placement.log)
                    && self.held.insert(placement.log, serial).is_none()
                {
                    new.push((topic.clone(), partition as u32, serial));
                }
            }
        }
        let node = &self.node;
        let start = async |(topic, partition, serial): (Arc<Topic>, u32, u32)| {
            if let Err(cause) = start_replica(node, &topic, partition, serial).await {
                tracing::error!(
                    "partition {partition} of {} cannot start: {cause}",
                    topic.name
                );
                let log = topic.placements[partition as usize].log;
                node.machines.note_unstarted(log, cause);
            }
        };
        stream::iter(new).for_each_concurrent(AT_ONCE, start).await;
        self.seen = catalog;
    }

    async fn delete(&self, replicas: Vec<(LogNumber, u32)>) {
        let delete = async |(log, serial): (LogNumber, u32)| {
            if let Err(error) = self.node.host.delete(log, serial).await {
                tracing::warn!(%error, "cannot delete log {log}; the next start tries again");
            }
        };
        stream::iter(replicas)
            .for_each_concurrent(AT_ONCE, delete)
            .await;
    }
}

async fn start_replica(
    node: &Node,
    topic: &Topic,
    partition: u32,
    serial: u32,
) -> Result<(), String> {
    let placement = &topic.placements[partition as usize];
    let founder = |&node| Member { node, serial: 0 };
    let spec = ReplicaSpec {
        log: placement.log,
        serial,
        founders: placement.founders.iter().map(founder).collect(),
        eager: false,
    };
    let machine = machines::create(node, topic, partition);
    node.machines.insert(placement.log, machine.clone());
    let started = node.host.start(spec, goal_of(placement), machine).await;
    started.map(drop).map_err(|error| error.to_string())
}

/// Tells the catalog of the moves that the logs which this node leads have finished.
pub(crate) async fn report_moves(node: Node) {
    let mut changes = node.catalog_changes();
    loop {
        let catalog = changes.borrow_and_update().clone();
        let moving = catalog.placements().filter(|placement| placement.moving);
        let moving = moving.map(|placement| (node.host.replica(placement.log), placement));
        let is_held =
            |placement: &Placement| placement.replica_on(node.id, node.incarnation).is_some();
        let moving: Vec<_> = moving.filter(|(_, placement)| is_held(placement)).collect();
        if moving.is_empty() {
            let _ = changes.changed().await;
            continue;
        }
        let reached = moving.iter().filter(|(replica, placement)| {
            (replica.as_ref())
                .is_some_and(|replica| replica.has_reached(&goal_of(placement).voters))
        });
        let placements: Vec<_> = reached
            .map(|(_, placement)| Placement::clone(placement))
            .collect();
        if !placements.is_empty() {
            let settle = Kind::Settle(Placements { placements });
            let _ = node.ask_catalog(Some(settle), deadline()).await;
        }
        // Longer with many, so that looking stays a small part of the work.
        sleep(WATCH_MOVES_EVERY * (1 + moving.len() as u32 / 500)).await;
    }
}

/// Asks the catalog to replace each damaged replica, once the others can do without it.
pub(crate) async fn report_faults(node: Node) {
    loop {
        sleep(WATCH_FAULTS_EVERY).await;
        for (log, fault) in node.faults() {
            if log == catalog::LOG {
                node.fail(format!(
                    "this node's copy of the catalog is damaged ({fault}); start it again, and other nodes refill it if they hold its data"
                ));
            }
            node.host
                .replica(log)
                .inspect(|replica| replica.set_reluctant(true));
            let catalog = node.catalog();
            let Some(placement) = catalog.placement(log) else {
                continue;
            };
            let inspected = node.inspect(&[log]).await.remove(0);
            let is_covered = |other| other == node.id || inspected.in_sync.contains(&other);
            if inspected.leader != node.id
                && placement.nodes().all(is_covered)
                && inspected.error.is_none()
            {
                tracing::warn!(
                    "replacing this node's copy of {}: {fault}",
                    catalog.name_of(log)
                );
                let replica = placement.replica_on(node.id, node.incarnation);
                let _ = node
                    .ask_catalog(Some(Kind::Retire(Retire { log, replica })), deadline())
                    .await;
            }
        }
    }
}
