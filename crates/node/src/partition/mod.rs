//! One partition on its replicated log.

mod append;
mod control;
mod ids;
mod pack;
mod read;
mod remainders;
mod unpack;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_compress::stored::PLAIN;
use stratalog_engine::partition::{Extent, PartitionState};
use stratalog_engine::stored::partition_command::Kind;
use stratalog_engine::stored::{Bounds, PartitionCommand};
use stratalog_raft::{Body, Command, Leadership, LogNumber, Machine, Offset, Proposal, Records};
use tokio::sync::{Notify, watch};

pub(crate) use read::Budget;
pub(crate) use remainders::Remainders;

use self::ids::IdIndex;
use crate::machines::Hosted;
use crate::{Node, deposed, storage_error};

/// Shards repeat every second that they attend to a partition.
const ATTENTION: Duration = Duration::from_secs(3);

pub(crate) struct Partition {
    node: Node,
    pub log: LogNumber,
    pub partition: u32,
    appended: Arc<crate::metrics::Appended>,
    applied: Mutex<PartitionState>,
    bounds: watch::Sender<Bounds>,
    lead: Mutex<Option<Lead>>,
    attended_at: Mutex<Instant>,
    /// Batches with ids queue here for what they have to wait for.
    id_turn: tokio::sync::Mutex<()>,
    /// Batches queue here, before that, while they are compressed.
    pack_turn: tokio::sync::Mutex<()>,
    saving: unpack::Saving,
}

/// The leader's view: the state with everything that it has proposed.
pub(crate) struct Lead {
    leadership: Leadership,
    pub state: PartitionState,
    ids: IdIndex,
    /// What the decision in progress waits for.
    proposal: Option<Proposal>,
}

impl Lead {
    /// Proposes a command without records.
    pub fn propose(&mut self, kind: Kind) {
        let meta = PartitionCommand {
            kind: Some(kind),
            ..PartitionCommand::default()
        };
        self.propose_records(&meta, Extent::default(), (PLAIN, Body::default()));
    }

    fn propose_records(
        &mut self,
        meta: &PartitionCommand,
        extent: Extent,
        (encoding, body): (u8, Body),
    ) {
        self.state.apply(meta, extent);
        self.proposal = Some(self.leadership.propose(Command {
            base_offset: Offset(extent.base_offset),
            count: extent.count,
            append_time: extent.append_time_ms,
            encoding,
            body,
            ..Command::of(meta)
        }));
    }
}

fn command_in(meta: Bytes) -> PartitionCommand {
    PartitionCommand::decode(meta).expect("a partition's entry that passed its checksum decodes")
}

/// What `command` says of its records.
pub(crate) fn extent_of(command: &Command) -> Extent {
    Extent {
        base_offset: command.base_offset.0,
        count: command.count,
        append_time_ms: command.append_time,
        checksum: command.body.checksum(),
    }
}

impl Partition {
    pub fn new(node: Node, topic: u64, log: LogNumber, partition: u32) -> Arc<Partition> {
        Arc::new(Partition {
            appended: node.metrics.appended(topic),
            node,
            log,
            partition,
            applied: Mutex::default(),
            bounds: watch::Sender::default(),
            lead: Mutex::default(),
            attended_at: Mutex::new(Instant::now()),
            id_turn: tokio::sync::Mutex::default(),
            pack_turn: tokio::sync::Mutex::default(),
            saving: unpack::Saving::default(),
        })
    }

    /// Signals when the committed bounds change.
    pub fn watch(&self) -> watch::Receiver<Bounds> {
        self.bounds.subscribe()
    }

    /// On the leader: a group acts on new records at once, so followers must hear of them at once.
    pub fn note_attention(&self) {
        let before = std::mem::replace(&mut *self.attended_at.lock(), Instant::now());
        if before.elapsed() >= ATTENTION
            && let Some(replica) = self.node.host.replica(self.log)
        {
            replica.announce_commits();
        }
    }

    /// Reads the committed state.
    pub fn with_state<T>(&self, read: impl FnOnce(&PartitionState) -> T) -> T {
        read(&self.applied.lock())
    }

    pub fn records(&self) -> Result<Records, Error> {
        let replica = self.node.host.replica(self.log);
        Ok(replica
            .ok_or_else(|| self.node.not_leader(self.log))?
            .records())
    }

    /// The error for a failed read. Where there are other copies, a damaged one gives way to
    /// them, so the caller should try again.
    fn unreadable(&self, cause: stratalog_log::Error) -> Error {
        let catalog = self.node.catalog();
        let error = storage_error(cause).with_context(catalog.name_of(self.log));
        let placement = catalog.placement(self.log);
        let has_others =
            placement.is_some_and(|placed| placed.nodes().any(|node| node != self.node.id));
        match self.node.host.replica(self.log) {
            Some(replica) if has_others && error.reason() == ErrorReason::Damaged => {
                replica.set_reluctant(true);
                Error::new(ErrorReason::Unavailable, error.message())
            }
            _ => error,
        }
    }

    pub fn leads(&self) -> bool {
        let lead = self.lead.lock();
        lead.as_ref()
            .is_some_and(|lead| !lead.leadership.has_ended())
    }

    pub fn leadership(&self) -> Result<Leadership, Error> {
        self.with_lead(|lead| lead.leadership.clone())
    }

    fn with_lead<T>(&self, work: impl FnOnce(&mut Lead) -> T) -> Result<T, Error> {
        let mut lead = self.lead.lock();
        lead.take_if(|lead| lead.leadership.has_ended());
        let outcome = lead.as_mut().map(work);
        drop(lead);
        outcome.ok_or_else(|| self.node.not_leader(self.log))
    }

    /// On the leader: runs `decide`, and returns its verdict once all that it rests on is committed.
    pub async fn decide<T>(
        &self,
        decide: impl FnOnce(&mut Lead) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (verdict, committed) = self.with_lead(|lead| {
            let verdict = decide(lead);
            let proposal = lead.proposal.take();
            (
                verdict,
                proposal.unwrap_or_else(|| lead.leadership.barrier()),
            )
        })?;
        committed.await.map_err(deposed)?;
        verdict
    }

    /// On the leader: bounds that hold every write which anybody was told of before this call.
    pub async fn confirmed_bounds(&self) -> Result<Bounds, Error> {
        self.leadership()?.confirm().await.map_err(deposed)?;
        Ok(self.bounds())
    }

    fn publish(&self, bounds: Bounds) {
        if (self.bounds).send_if_modified(|known| std::mem::replace(known, bounds) != bounds) {
            self.node.moves.note(self.log);
        }
    }
}

impl Hosted for Partition {
    fn bounds(&self) -> Bounds {
        *self.bounds.borrow()
    }
}

impl Machine for Partition {
    fn apply(&self, commands: &[Command]) {
        let mut state = self.applied.lock();
        for command in commands {
            state.apply(&command_in(command.meta.clone()), extent_of(command));
        }
        let bounds = state.bounds();
        drop(state);
        self.publish(bounds);
    }

    fn save(&self) -> Bytes {
        self.applied.lock().save()
    }

    fn restore(&self, saved: Bytes) -> Result<(), String> {
        let state = PartitionState::restore(saved)?;
        let bounds = state.bounds();
        *self.applied.lock() = state;
        self.publish(bounds);
        Ok(())
    }

    fn keep_from(&self) -> Offset {
        Offset(self.bounds().start)
    }

    /// A group's shard learns of new records from the replica on its own node. It must expire
    /// records on time also while it has no consumer.
    fn is_awaited(&self) -> bool {
        let bounds = self.bounds();
        self.with_state(|state| state.pins().next().is_some())
            && (bounds.ttl_end > bounds.start || self.attended_at.lock().elapsed() < ATTENTION)
    }

    fn lead(self: Arc<Self>, leadership: Leadership) {
        // Shards have yet to ask the new leader.
        *self.attended_at.lock() = Instant::now();
        let state = self.applied.lock().clone();
        *self.lead.lock() = Some(Lead {
            leadership,
            ids: IdIndex::new(&state),
            state,
            proposal: None,
        });
    }
}

/// Tells listeners which of this node's partitions have new bounds.
#[derive(Default)]
pub(crate) struct Moves(RwLock<Vec<Weak<Moved>>>);

/// One listener's share of [`Moves`].
#[derive(Default)]
pub(crate) struct Moved {
    logs: Mutex<HashSet<LogNumber>>,
    any: Notify,
}

impl Moves {
    /// Listens until the result is dropped.
    pub fn listen(&self) -> Arc<Moved> {
        let moved = Arc::default();
        let mut listeners = self.0.write();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&moved));
        moved
    }

    fn note(&self, log: LogNumber) {
        for listener in self.0.read().iter().filter_map(Weak::upgrade) {
            if listener.logs.lock().insert(log) {
                listener.any.notify_one();
            }
        }
    }
}

impl Moved {
    /// The logs that moved since the last call. It waits for one, and loses none if it is dropped.
    pub async fn next(&self) -> HashSet<LogNumber> {
        self.any.notified().await;
        std::mem::take(&mut self.logs.lock())
    }
}
