//! The committed ledgers of one shard's groups, on each of its replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::Error;
use stratalog_engine::check_version;
use stratalog_engine::group::Ledger;
use stratalog_engine::stored::{GroupChanges, GroupEntry};
use stratalog_raft::{Command, Leadership, LogNumber, Machine, Offset};

use super::leader::Leader;
use crate::Node;
use crate::machines::Hosted;
use crate::outbox::Outbox;
use crate::wire::SavedShard;

const VERSION: u32 = 1;

pub(crate) struct Shard {
    node: Node,
    log: LogNumber,
    partition: u32,
    ledgers: Mutex<Ledgers>,
    outbox: Outbox,
    leader: Mutex<Option<Arc<Leader>>>,
}

#[derive(Clone, Default)]
pub(super) struct Ledgers {
    pub by_id: BTreeMap<u64, Ledger>,
    pub last_group: u64,
}

impl Ledgers {
    fn apply(&mut self, changes: GroupChanges) {
        let id = changes.group;
        self.last_group = self.last_group.max(id);
        let ledger = self.by_id.entry(id).or_insert_with(|| Ledger::new(id));
        for change in changes
            .changes
            .iter()
            .filter_map(|change| change.kind.as_ref())
        {
            ledger.apply(change);
        }
        if changes.deleted {
            self.by_id.remove(&id);
        }
    }
}

impl Shard {
    pub fn new(node: Node, log: LogNumber, partition: u32) -> Arc<Shard> {
        Arc::new(Shard {
            node,
            log,
            partition,
            ledgers: Mutex::default(),
            outbox: Outbox::default(),
            leader: Mutex::default(),
        })
    }

    pub(super) fn leader(&self) -> Result<Arc<Leader>, Error> {
        let leader = self.leader.lock().clone();
        let leader = leader.filter(|leader| !leader.leadership.has_ended());
        leader.ok_or_else(|| self.node.not_leader(self.log))
    }
}

impl Hosted for Shard {}

impl Machine for Shard {
    fn apply(&self, commands: &[Command]) {
        let mut ledgers = self.ledgers.lock();
        for command in commands {
            self.outbox.apply(command);
            let entry = GroupEntry::decode(command.meta.as_ref());
            let entry = entry.expect("a shard's entry that passed its checksum decodes");
            entry
                .groups
                .into_iter()
                .for_each(|changes| ledgers.apply(changes));
        }
    }

    fn save(&self) -> Bytes {
        let ledgers = self.ledgers.lock();
        let groups = ledgers.by_id.iter().map(|(&group, ledger)| GroupChanges {
            group,
            changes: ledger.save(),
            deleted: false,
        });
        let saved = SavedShard {
            version: VERSION,
            groups: groups.collect(),
            last_group: ledgers.last_group,
            outbox: self.outbox.save(),
        };
        saved.encode_to_vec().into()
    }

    fn restore(&self, saved: Bytes) -> Result<(), String> {
        let saved = SavedShard::decode(saved.as_ref()).map_err(|error| error.to_string())?;
        check_version("group shard", saved.version, VERSION)?;
        self.outbox.restore(&saved.outbox)?;
        let mut ledgers = Ledgers {
            last_group: saved.last_group,
            ..Ledgers::default()
        };
        saved
            .groups
            .into_iter()
            .for_each(|changes| ledgers.apply(changes));
        *self.ledgers.lock() = ledgers;
        Ok(())
    }

    fn keep_from(&self) -> Offset {
        self.outbox.keep_from()
    }

    fn lead(self: Arc<Self>, leadership: Leadership) {
        let outbox = self.outbox.lead(&self.node, &leadership);
        let ledgers = self.ledgers.lock().clone();
        let leader = Leader::start(
            self.node.clone(),
            leadership,
            outbox,
            self.partition,
            ledgers,
        );
        *self.leader.lock() = Some(leader.clone());
        self.node.clone().spawn(async move {
            leader.leadership.ended().await;
            self.leader
                .lock()
                .take_if(|current| Arc::ptr_eq(current, &leader));
        });
    }
}
