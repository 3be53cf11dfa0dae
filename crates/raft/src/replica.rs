//! This node's copy of one replicated log.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, EntryPayload, RaftMetrics, SnapshotPolicy, StepDownPolicy};
use parking_lot::Mutex;
use stratalog_log::{EntryId, Log, LogIndex};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::copy::Incoming;
use crate::network::{Network, Remote};
use crate::records::durably;
use crate::steward::Steward;
use crate::store::{LogStore, StateMachine, Storage};
use crate::types::{Entry, Membership, Raft, StoredMembership, Types, frame_of, raft_id};
use crate::{LogNumber, Machine, Member, Mesh, NodeId, Records, reconfigure};

/// With fewer unsaved entries than this, a log at rest is not worth saving.
const WORTH_SAVING: u64 = 256;

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    const YEAR_MS: u64 = 365 * 24 * 3600 * 1000;
    Arc::new(Config {
        enable_tick: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        removed_leader_step_down: StepDownPolicy::Never,
        // Damage to a journal's last write passes for a torn one. That follower votes either way,
        // so it is safer refilled than left behind. Any loss that is noticed makes a new member.
        allow_log_reversion: Some(true),
        // Without ticks these are only deadlines, and the last is the length of the leader lease.
        heartbeat_interval: 5_000,
        election_timeout_min: 10_000,
        election_timeout_max: 50 * YEAR_MS,
        install_snapshot_timeout: YEAR_MS,
        max_payload_entries: 4096,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // Admission is bounded in bytes before it gets here.
        api_channel_size: Some(1 << 28),
        ..Config::default()
    })
});

/// What a replica is for as long as it lives.
pub struct ReplicaSpec {
    pub log: LogNumber,
    pub serial: u32,
    /// The log's first voters. Any other replica starts empty and waits to be added.
    pub founders: Vec<Member>,
    /// Followers learn of each commit at once, and the state is saved whenever it changed.
    pub eager: bool,
}

/// The members that a log should have. Its leader works towards them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    /// In the order in which they should lead.
    pub voters: Vec<Member>,
    /// They get every entry, and no majority needs them.
    pub learners: Vec<Member>,
    /// The highest serial given out so far. A log with a later member has a later goal.
    pub last_serial: u32,
}

#[derive(Clone)]
pub struct Replica(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub log: LogNumber,
    pub member: Member,
    pub eager: bool,
    pub raft: Raft,
    pub mesh: Mesh,
    pub storage: Arc<Storage>,
    pub goal: Mutex<Goal>,
    pub incoming: Incoming,
    /// When this replica stood in an election that is still undecided.
    pub stood_at: Mutex<Option<Instant>>,
    pub failure: OnceLock<String>,
    reluctant: AtomicBool,
    steward: Mutex<Option<JoinHandle<()>>>,
}

impl Replica {
    pub(crate) async fn open(
        mesh: &Mesh,
        log: Log,
        spec: ReplicaSpec,
        machine: Arc<dyn Machine>,
    ) -> io::Result<Replica> {
        let member = Member {
            node: mesh.node(),
            serial: spec.serial,
        };
        if log.last().is_none() && spec.founders.contains(&member) {
            found(&log, &spec.founders).await?;
        }
        let storage = Storage::new(log, machine);
        let state_machine = StateMachine::open(storage.clone()).await?;
        let network = Network {
            mesh: mesh.clone(),
            log: spec.log,
            storage: storage.clone(),
            eager: spec.eager,
        };
        let log_store = LogStore(storage.clone());
        let raft = Raft::new(member, CONFIG.clone(), network, log_store, state_machine).await;
        Ok(Replica(Arc::new(Inner {
            log: spec.log,
            member,
            eager: spec.eager,
            raft: raft.map_err(io::Error::other)?,
            mesh: mesh.clone(),
            storage,
            goal: Mutex::default(),
            incoming: Incoming::default(),
            stood_at: Mutex::default(),
            failure: OnceLock::new(),
            reluctant: AtomicBool::new(false),
            steward: Mutex::default(),
        })))
    }

    pub(crate) fn start_steward(&self, turns: Arc<Semaphore>) {
        let steward = Steward::new(self.clone(), turns);
        *self.0.steward.lock() = Some(tokio::spawn(steward.run()));
    }

    pub(crate) async fn stop(&self) {
        let steward = self.0.steward.lock().take();
        if let Some(steward) = steward {
            steward.abort();
            let _ = steward.await;
        }
        self.0.storage.end_leadership();
        self.0.mesh.set_claim(self.0.log, None);
        let _ = self.0.raft.shutdown().await;
        self.0.storage.is_stopped.store(true, Relaxed);
    }

    pub fn log(&self) -> LogNumber {
        self.0.log
    }

    pub fn member(&self) -> Member {
        self.0.member
    }

    pub fn records(&self) -> Records {
        Records(self.0.storage.log.clone())
    }

    pub fn set_goal(&self, goal: Goal) {
        if std::mem::replace(&mut *self.0.goal.lock(), goal.clone()) != goal {
            self.poke();
        }
    }

    /// Makes this replica lead only when no other can.
    pub fn set_reluctant(&self, reluctant: bool) {
        if self.0.reluctant.swap(reluctant, Relaxed) != reluctant {
            self.poke();
        }
    }

    /// On the leader: tells followers of the commits that [`Machine::is_awaited`] let it hold back.
    pub fn announce_commits(&self) {
        self.0.storage.hurry.notify_waiters();
    }

    pub fn leads(&self) -> bool {
        self.0.storage.leadership.lock().is_some()
    }

    /// Whether this replica leads, and the log's committed members are exactly `voters`.
    pub fn has_reached(&self, voters: &[Member]) -> bool {
        let metrics = self.0.raft.metrics();
        let metrics = metrics.borrow_watched();
        let wanted = Membership::new_with_defaults(vec![voters.iter().copied().collect()], []);
        self.leads()
            && metrics.membership_config == metrics.committed_membership_config
            && *metrics.membership_config.membership() == wanted
    }

    /// Whether a replica on `node` votes, or may again if the last change of members is undone.
    pub fn counts_on(&self, node: NodeId) -> bool {
        let metrics = self.0.raft.metrics();
        let metrics = metrics.borrow_watched();
        let latest = metrics.membership_config.voter_ids();
        let mut voters = latest.chain(metrics.committed_membership_config.voter_ids());
        voters.any(|voter| voter.node == node)
    }

    /// On the leader: the nodes whose replicas vote, are up, and keep up.
    pub fn in_sync(&self) -> Vec<NodeId> {
        // A new voter counts once its change is over: until then the old ones are still needed.
        let committed = (self
            .0
            .raft
            .metrics()
            .borrow_watched()
            .committed_membership_config)
            .clone();
        let configs = committed.membership().get_joint_config();
        let is_settled = |voter: &Member| configs.iter().all(|voters| voters.contains(voter));
        let voters = committed.voter_ids().filter(is_settled);
        let in_sync = voters.filter(|&voter| reconfigure::is_in_sync(self, voter));
        in_sync.map(|voter| voter.node).collect()
    }

    /// How this replica is damaged, or why it has stopped working.
    pub fn fault(&self) -> Option<String> {
        let damage = self.0.storage.log.damage().map(|damage| damage.to_string());
        damage.or_else(|| self.0.failure.get().cloned())
    }

    /// Saves the state soon, if that shortens a restart or frees segments.
    pub fn tidy(&self) {
        let storage = &self.0.storage;
        let unsaved = storage.progress.lock().unsaved_entries();
        let worth_saving = if self.0.eager { 1 } else { WORTH_SAVING };
        if unsaved >= worth_saving || storage.save_would_free() {
            storage.request_save();
        }
    }

    /// On a full disk, frees this replica's records if its leader has deleted them all. It takes
    /// no more records, so it would never get as far as the trim that says so.
    pub(crate) fn make_room(&self, leaders_floor: Option<LogIndex>) {
        if self.0.mesh.is_full() {
            self.0.storage.progress.lock().deleted_through = leaders_floor;
            self.tidy();
        }
    }

    /// Saves the state, unless it is saved.
    pub(crate) async fn save(&self) {
        let progress = *self.0.storage.progress.lock();
        let applied = progress.applied.map(raft_id);
        if progress.unsaved_entries() > 0 && self.0.raft.trigger().snapshot().await.is_ok() {
            let saved = |metrics: &RaftMetrics<Types>| metrics.snapshot >= applied;
            let _ = self.0.raft.wait(None).metrics(saved, "saved").await;
        }
    }

    pub(crate) fn poke(&self) {
        self.0.storage.poke.notify_one();
    }

    pub(crate) fn term(&self) -> u64 {
        self.0.storage.log.vote().map_or(0, |vote| vote.term)
    }

    pub(crate) fn is_reluctant(&self) -> bool {
        self.0.reluctant.load(Relaxed) || self.0.mesh.is_leaving() || self.0.mesh.is_full()
    }

    pub(crate) fn membership(&self) -> Arc<StoredMembership> {
        let metrics = self.0.raft.metrics();
        metrics.borrow_watched().membership_config.clone()
    }

    pub(crate) fn remote(&self, member: Member) -> Remote {
        Remote {
            mesh: self.0.mesh.clone(),
            log: self.0.log,
            member,
        }
    }
}

/// Writes a log's first entry. It is the same on every founder, so any of them can stand at once.
async fn found(log: &Log, founders: &[Member]) -> io::Result<()> {
    let voters: BTreeSet<Member> = founders.iter().copied().collect();
    let first = frame_of(Entry {
        log_id: raft_id(EntryId::default()),
        payload: EntryPayload::Membership(Membership::new_with_defaults(vec![voters], [])),
    });
    let written = durably(|done| log.append(vec![first], done)).await;
    written.map_err(io::Error::other)
}
