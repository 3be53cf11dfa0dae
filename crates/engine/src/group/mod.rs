//! Consumer groups: one mechanism for all four modes.
//!
//! A group reads each partition through a *lane*, and leases the lane's open records to its members.
//! The modes differ only in which open records may go to whom: those of a member's own lanes in
//! order (`ordered`, and `broadcast`, which has lanes for each name), any (`shared`), or the first of
//! each key (`keyed`).
//!
//! The [`Ledger`] is the durable part. A [`Group`] is the leader's ledger, plus what can be worked
//! out from it again: indexes, deadlines and assignments. Each decision is recorded as changes, which
//! the caller takes and replicates. It must tell nobody of a decision before they are committed.
//!
//! A group never sees a record. It is told where partitions start and end, and asks for a scan when
//! it needs key hashes or expiry times.

mod admin;
mod assign;
mod cursor;
mod dead_letter;
mod describe;
mod dispatch;
mod keys;
mod lane;
mod leases;
mod ledger;
mod members;
mod numbers;
mod queueing;
mod retry;
mod seals;
mod settings;
mod settle;
mod spans;
#[cfg(test)]
mod tests;
mod trace;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;

use foldhash::HashMap;
use stratalog_api::v1::{Filter, GroupMode};

pub use admin::Target;
pub use cursor::ScanTicket;
pub use dead_letter::{Death, Origin, is_dead_letter};
pub use describe::Vitals;
pub use keys::key_hash;
pub use ledger::Ledger;
pub use members::Standing;
pub use numbers::push_run;
pub use retry::{Burial, Doomed};
pub use settings::{check_group_name, check_settings, in_force, is_positional};
pub use settle::Acked;
pub use spans::{Run, Span, pack, push_span, unpack, unpack_spans};

use self::lane::Lane;
use self::ledger::{Change, Progress};
use self::members::Member;
use crate::stored::{GroupChange, GroupDefinition};

/// Names a consumer's membership. A name that joins again gets a new one.
pub type MemberId = u64;

type LaneId = u32;

/// The time, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Never steps. Leases and liveness go by it.
    pub steady_ms: u64,
    /// The cluster's Unix time. Retries and expiry go by it.
    pub wall_ms: u64,
}

/// A partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub topic: u64,
    pub partition: u32,
}

/// The committed records of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    /// No record from here on has a time to live of its own.
    pub ttl_end: u64,
}

/// The bounds on a group's memory.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// How many scanned records may wait, over all lanes.
    pub window: u64,
    /// Each lane's part of the window is at least this.
    pub least_lane_window: u64,
    /// The bytes of failed records and parked keys at which cursors pause.
    pub weight: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            window: 1 << 18,
            least_lane_window: 256,
            weight: 64 << 20,
        }
    }
}

/// What callers that wait on a group need to hear.
#[derive(Debug, Default)]
pub struct News {
    /// Streams that have new leases, a new membership, or an end.
    pub woken: Vec<MemberId>,
    /// The tickets of [`Group::want`] that have been served, with their tags.
    pub served: Vec<(u64, Run)>,
}

/// A group on its leader.
pub struct Group {
    ledger: Ledger,
    bounds: Bounds,
    now: Now,
    began_ms: u64,
    changes: Vec<GroupChange>,
    news: News,

    members: BTreeMap<MemberId, Member>,
    names: HashMap<String, MemberId>,
    /// The latest streams that left of their own accord.
    left: VecDeque<u64>,
    /// Since when a consumer is expected, for which an ephemeral group waits one lease.
    expecting_ms: Option<u64>,
    is_unbalanced: bool,
    /// Members that may have room for more.
    hungry: VecDeque<MemberId>,
    /// When each extended tag was extended.
    extended_at: HashMap<u64, u64>,

    lanes: HashMap<LaneId, Lane>,
    sources: HashMap<Source, (Option<Extent>, Vec<LaneId>)>,
    /// Counts rebuilds of lanes, to tell what is left over from before one.
    epoch: u64,
    /// Lanes that have changed since they were last looked at.
    stirred: Vec<LaneId>,
    /// Lanes with records to lease, by their owner if they have one, and how many records they have.
    offers: HashMap<Option<MemberId>, VecDeque<LaneId>>,
    offered: u64,
    with_suspects: BTreeSet<LaneId>,
    with_doomed: BTreeSet<LaneId>,
    to_scan: BTreeSet<LaneId>,
    scans_out: usize,
    /// Lanes whose owner waits for others' leases to end, and since when.
    handovers: BTreeMap<LaneId, u64>,

    /// By topic, where each partition ended under each earlier partition count.
    seals: HashMap<u64, Vec<Vec<u64>>>,
    may_pass_seals: bool,

    /// When failed records fall due: time, lane and offset.
    retries: BTreeSet<(u64, LaneId, u64)>,
    expiries: retry::Expiries,
    may_overflow: bool,
    was_at_weight: bool,
    swept_ms: u64,
}

impl Group {
    /// A new group. Its settings have passed [`check_settings`].
    pub fn create(id: u64, definition: GroupDefinition, bounds: Bounds, now: Now) -> Self {
        let mut group = Self::resume(Ledger::new(id), bounds, now);
        group.record(Change::Defined(definition));
        group.open_missing_lanes();
        group
    }

    /// Takes over from an earlier leader. Every lease and membership starts its time anew.
    pub fn resume(ledger: Ledger, bounds: Bounds, now: Now) -> Self {
        let mut group = Self {
            bounds,
            now,
            began_ms: now.steady_ms,
            changes: Vec::new(),
            news: News::default(),
            members: BTreeMap::new(),
            names: HashMap::default(),
            left: VecDeque::new(),
            expecting_ms: Some(now.steady_ms),
            is_unbalanced: true,
            hungry: VecDeque::new(),
            extended_at: HashMap::default(),
            lanes: HashMap::default(),
            sources: HashMap::default(),
            epoch: 0,
            stirred: Vec::new(),
            offers: HashMap::default(),
            offered: 0,
            with_suspects: BTreeSet::new(),
            with_doomed: BTreeSet::new(),
            to_scan: BTreeSet::new(),
            scans_out: 0,
            handovers: BTreeMap::new(),
            seals: HashMap::default(),
            may_pass_seals: false,
            retries: BTreeSet::new(),
            expiries: retry::Expiries::default(),
            may_overflow: false,
            was_at_weight: false,
            swept_ms: now.steady_ms,
            ledger,
        };
        for id in group.ledger.members.keys().copied().collect::<Vec<_>>() {
            group.seat(id);
        }
        for id in group.lane_ids(|_| true) {
            group.attach_lane(id);
        }
        group.resume_leases();
        group
    }

    /// The durable state, with every change so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Sets the time for the calls that follow.
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Whether a new record can call for anything at once.
    pub fn is_attentive(&self) -> bool {
        let settings = &self.ledger.settings;
        !self.members.is_empty() || settings.ttl_ms() > 0 || settings.max_backlog() > 0
    }

    /// Whether time alone can change anything.
    pub fn needs_ticks(&self) -> bool {
        !self.members.is_empty() || !self.retries.is_empty() || self.expiries.len() > 0
    }

    /// Acts on the time that has passed. Call it many times a second, and then [`Self::dispatch`].
    pub fn tick(&mut self) {
        self.end_overdue_leases();
        self.end_silent_members();
        self.force_handovers();
        self.evict_stuck_keys();
        self.whet_all();
    }

    /// The changes since the last call, to be replicated in order.
    pub fn take_changes(&mut self) -> Vec<GroupChange> {
        take(&mut self.changes)
    }

    /// The news since the last call.
    pub fn take_news(&mut self) -> News {
        take(&mut self.news)
    }

    fn record(&mut self, change: Change) {
        self.ledger.apply(&change);
        self.changes.push(GroupChange { kind: Some(change) });
    }

    fn mode(&self) -> GroupMode {
        self.ledger.settings.mode()
    }

    fn filter(&self) -> Option<&Filter> {
        let filter = self.ledger.settings.filter.as_ref();
        filter.filter(|filter| !filter.selects_all())
    }

    fn lease_ms(&self) -> u64 {
        self.ledger.settings.lease_ms()
    }

    /// Both halves of a lane.
    fn lane(&mut self, id: LaneId) -> (&mut Lane, &Progress) {
        let lane = self.lanes.get_mut(&id).expect("the lane is open");
        (lane, &self.ledger.lanes[&id])
    }

    fn member(&mut self, id: MemberId) -> &mut Member {
        self.members.get_mut(&id).expect("the member is seated")
    }

    fn lane_ids(&self, is_wanted: impl Fn(&Progress) -> bool) -> Vec<LaneId> {
        let wanted = self.ledger.lanes.iter().filter(|(_, lane)| is_wanted(lane));
        let mut ids: Vec<LaneId> = wanted.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }
}
