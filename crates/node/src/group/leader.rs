//! One spell as a shard's leader: its groups, with everything that it has proposed.
//!
//! Every event is one step under one lock: decide, lease what can be leased, propose the changes as
//! one entry, and wake whoever waits. A caller answers only after [`Leader::committed`].

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::{Error, murmur2};
use stratalog_engine::group::{Bounds, Group, MemberId, Now, Run};
use stratalog_engine::stored::{GroupChanges, GroupDefinition, GroupEntry, Parcel};
use stratalog_raft::Leadership;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::bounds::Watchlist;
use super::not_found;
use super::pins::Pinned;
use super::shard::Ledgers;
use crate::outbox::OutboxLead;
use crate::{Node, deposed};

const TICK: Duration = Duration::from_millis(50);
const SCANS_AT_ONCE: usize = 32;
const ADMIN_LOCKS: usize = 64;
/// A group's id is a count, followed by the number of its shard in this many bits.
const SHARD_BITS: u32 = 8;

pub(super) struct Leader {
    pub node: Node,
    pub leadership: Leadership,
    outbox: OutboxLead,
    shard: u32,
    began: Instant,
    /// Added to membership versions, which start again under each leader.
    pub salt: u64,
    pub state: Mutex<State>,
    /// Held, by the hash of a group's name, over work that changes both the group and its pins.
    admin: [tokio::sync::Mutex<()>; ADMIN_LOCKS],
    any_group: Notify,
    /// There are new partitions to watch, or to watch more closely.
    pub watchlist_grew: Notify,
    /// An acknowledgement with outputs has been decided.
    pub produced: Notify,
}

pub(super) struct State {
    pub groups: HashMap<u64, Live>,
    names: HashMap<String, u64>,
    last_group: u64,
    pub watchlist: Watchlist,
}

/// A group, and what waits on it.
pub(super) struct Live {
    pub id: u64,
    pub group: Group,
    pub streams: HashMap<MemberId, Arc<Notify>>,
    pub takers: HashMap<u64, oneshot::Sender<Run>>,
    /// Records for the outbox, which go in the entry of the present step.
    pub parcels: Vec<Parcel>,
    pub pinned: Pinned,
    pub scans: usize,
    pub is_burying: bool,
    /// As of its last step.
    pub is_attentive: bool,
    /// Records that `Ack` has settled in this spell, for metrics.
    pub settled: u64,
}

impl Drop for Live {
    fn drop(&mut self) {
        self.streams.values().for_each(|stream| stream.notify_one());
    }
}

impl Leader {
    pub fn start(
        node: Node,
        leadership: Leadership,
        outbox: OutboxLead,
        shard: u32,
        ledgers: Ledgers,
    ) -> Arc<Leader> {
        let leader = Arc::new(Leader {
            state: Mutex::new(State {
                groups: HashMap::default(),
                names: HashMap::default(),
                last_group: ledgers.last_group,
                watchlist: Watchlist::new(node.catalog()),
            }),
            node,
            leadership,
            outbox,
            shard,
            began: Instant::now(),
            salt: fastrand::u64(1..1 << 62),
            admin: std::array::from_fn(|_| Default::default()),
            any_group: Notify::new(),
            watchlist_grew: Notify::new(),
            produced: Notify::new(),
        });
        leader.watch_partitions();
        for (id, ledger) in ledgers.by_id {
            let group = Group::resume(ledger, Bounds::default(), leader.now());
            leader.adopt(&mut leader.state.lock(), id, group);
        }
        leader.spawn(leader.clone().keep_time());
        leader
    }

    /// Runs `work` while this spell lasts.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let leadership = self.leadership.clone();
        self.node
            .spawn(async move { _ = leadership.while_leading(work).await });
    }

    fn now(&self) -> Now {
        Now {
            steady_ms: self.began.elapsed().as_millis() as u64,
            wall_ms: self.node.now_ms(),
        }
    }

    /// Creates a group. The caller holds its [`Leader::lock`], and has seen that there is none.
    pub fn create(self: &Arc<Self>, definition: GroupDefinition) -> u64 {
        let mut state = self.state.lock();
        let id = ((state.last_group >> SHARD_BITS) + 1) << SHARD_BITS | u64::from(self.shard);
        state.last_group = id;
        let group = Group::create(id, definition, Bounds::default(), self.now());
        self.adopt(&mut state, id, group);
        id
    }

    fn adopt(self: &Arc<Self>, state: &mut State, id: u64, group: Group) {
        state.names.insert(group.ledger().name().to_owned(), id);
        let live = Live {
            id,
            pinned: Pinned::new(group.ledger()),
            group,
            streams: HashMap::default(),
            takers: HashMap::default(),
            parcels: Vec::new(),
            scans: 0,
            is_burying: false,
            is_attentive: false,
            settled: 0,
        };
        state.groups.insert(id, live);
        self.link(state, id);
        self.any_group.notify_one();
        self.spawn(self.clone().keep_pins(id));
    }

    /// Deletes a group if `is_due` says so, and answers whether it did. It holds no pins any more.
    pub fn delete(&self, id: u64, is_due: impl FnOnce(&Group) -> bool) -> bool {
        let mut state = self.state.lock();
        let Some(live) = state.groups.get(&id).filter(|live| is_due(&live.group)) else {
            return false;
        };
        let name = live.group.ledger().name().to_owned();
        state.names.remove(&name);
        state.groups.remove(&id);
        self.propose(
            GroupChanges {
                group: id,
                changes: Vec::new(),
                deleted: true,
            },
            Vec::new(),
        );
        true
    }

    pub async fn lock(&self, group: &str) -> tokio::sync::MutexGuard<'_, ()> {
        // The low bits chose the shard.
        let hash = murmur2(group.as_bytes()) >> SHARD_BITS;
        self.admin[hash as usize % ADMIN_LOCKS].lock().await
    }

    pub fn id_of(&self, group: &str) -> Option<u64> {
        self.state.lock().names.get(group).copied()
    }

    /// The id of a group that must exist.
    pub async fn require(&self, group: &str) -> Result<u64, Error> {
        if let Some(id) = self.id_of(group) {
            return Ok(id);
        }
        self.confirmed().await?;
        Err(not_found(group))
    }

    /// Lets `decide` change a group, and acts on the result.
    pub fn step<T>(
        self: &Arc<Self>,
        id: u64,
        decide: impl FnOnce(&mut Live) -> T,
    ) -> Result<T, Error> {
        let mut state = self.state.lock();
        let live = state.groups.get_mut(&id).ok_or_else(deleted)?;
        Ok(self.step_live(live, decide))
    }

    pub fn step_live<T>(
        self: &Arc<Self>,
        live: &mut Live,
        decide: impl FnOnce(&mut Live) -> T,
    ) -> T {
        live.group.set_time(self.now());
        let verdict = decide(live);
        live.group.dispatch();
        let changes = live.group.take_changes();
        if !changes.is_empty() {
            let changes = GroupChanges {
                group: live.id,
                changes,
                deleted: false,
            };
            self.propose(changes, std::mem::take(&mut live.parcels));
        }
        let news = live.group.take_news();
        for member in news.woken {
            // A stream's next poll puts it back.
            live.streams
                .remove(&member)
                .inspect(|stream| stream.notify_one());
        }
        for (ticket, tags) in news.served {
            live.takers.remove(&ticket).map(|taker| taker.send(tags));
        }
        while live.scans < SCANS_AT_ONCE
            && let Some((ticket, scan)) = live.group.next_scan()
        {
            live.scans += 1;
            self.spawn(self.clone().scan(live.id, ticket, scan));
        }
        if live.group.has_doomed() && !std::mem::replace(&mut live.is_burying, true) {
            self.spawn(self.clone().bury(live.id));
        }
        let was_attentive = std::mem::replace(&mut live.is_attentive, live.group.is_attentive());
        if live.is_attentive && !was_attentive {
            self.watchlist_grew.notify_one();
        }
        verdict
    }

    /// Looks at a group without changing it.
    pub fn peek<T>(&self, id: u64, look: impl FnOnce(&mut Live) -> T) -> Result<T, Error> {
        let mut state = self.state.lock();
        let live = state.groups.get_mut(&id).ok_or_else(deleted)?;
        live.group.set_time(self.now());
        Ok(look(live))
    }

    fn propose(&self, changes: GroupChanges, parcels: Vec<Parcel>) {
        let entry = GroupEntry {
            groups: vec![changes],
        };
        drop(self.outbox.propose(entry.encode_to_vec().into(), parcels));
    }

    pub fn log(&self) -> u32 {
        self.leadership.log()
    }

    /// Resolves once what the steps so far sent to a topic is there, or after a while with false.
    pub async fn relayed(&self, topic: u64) -> bool {
        self.outbox.relayed(&[topic]).await
    }

    /// Resolves once every step so far is committed.
    pub async fn committed(&self) -> Result<(), Error> {
        self.leadership.barrier().await.map_err(deposed)
    }

    /// The same, and no other leader has taken a step: for an answer that may have written nothing.
    pub async fn confirmed(&self) -> Result<(), Error> {
        self.committed().await?;
        self.leadership
            .confirm()
            .await
            .map_err(|cause| deposed(cause).outcome_unknown())
    }

    /// Waits for `event`, unless this spell ends first.
    pub async fn wait<T>(&self, event: impl Future<Output = T>) -> Result<T, Error> {
        let outcome = self.leadership.while_leading(event).await;
        outcome.ok_or_else(|| self.node.not_leader(self.leadership.log()))
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            sleep(TICK).await;
            let is_empty = {
                let mut state = self.state.lock();
                for live in state
                    .groups
                    .values_mut()
                    .filter(|live| live.group.needs_ticks())
                {
                    self.step_live(live, |live| live.group.tick());
                }
                state.groups.is_empty()
            };
            if is_empty {
                self.any_group.notified().await;
            }
        }
    }
}

pub(super) fn deleted() -> Error {
    Error::new(
        stratalog_api::v1::ErrorReason::GroupNotFound,
        "the group was deleted",
    )
}
