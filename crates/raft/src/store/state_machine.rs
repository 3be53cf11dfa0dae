//! Applying committed entries to a `Machine`, and saving and installing its state.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use prost::Message;
use stratalog_log::{EntryId, Log, Offset, Staging};

use super::{Saved, Storage};
use crate::records::{durably, on_disk};
use crate::types::{RaftId, StoredMembership, Types, entry_id, raft_id};
use crate::wire;

const STATE_VERSION: u32 = 1;

/// A restart replays the headers after the saved state, so these bound its time.
const SAVE_AFTER_ENTRIES: u64 = 16_384;
const SAVE_AFTER_BYTES: u64 = 256 << 20;
/// A large state is saved less often: about this many of its bytes are written per entry.
const STATE_BYTES_PER_ENTRY: u64 = 256;

type Snapshot = SnapshotOf<Types, SnapshotData>;

pub(crate) struct SnapshotData {
    /// A `SavedState`.
    pub state: Bytes,
    /// The retained frames up to the state, when they were copied from a leader.
    pub frames: Option<Staging>,
}

pub(crate) struct StateMachine {
    storage: Arc<Storage>,
    membership: StoredMembership,
}

fn decode_state(state: Bytes) -> io::Result<wire::SavedState> {
    let saved = wire::SavedState::decode(state)?;
    if saved.version != STATE_VERSION {
        return Err(io::Error::other(format!(
            "a saved state has format version {}, and this release reads version {STATE_VERSION}",
            saved.version
        )));
    }
    Ok(saved)
}

/// What [`crate::Machine::save`] gave, out of the state that a log holds.
pub fn machine_state(state: Bytes) -> io::Result<Bytes> {
    Ok(decode_state(state)?.machine)
}

fn membership_of(saved: &wire::SavedState) -> StoredMembership {
    let membership = saved.membership.clone().unwrap_or_default();
    StoredMembership::new(saved.membership_id.map(RaftId::from), membership.into())
}

/// Raft's description of `state`, which was saved at `at`.
pub(crate) fn snapshot_meta(at: RaftId, state: &Bytes) -> io::Result<SnapshotMetaOf<Types>> {
    Ok(SnapshotMetaOf::<Types> {
        last_log_id: Some(at),
        last_membership: membership_of(&decode_state(state.clone())?),
    })
}

impl StateMachine {
    /// Restores the machine from the log's saved state, if there is one.
    pub async fn open(storage: Arc<Storage>) -> io::Result<StateMachine> {
        let saved = on_disk(&storage.log, Log::saved_state).await;
        let membership = StoredMembership::default();
        let mut this = StateMachine {
            storage,
            membership,
        };
        if let Some((at, state)) = saved.map_err(io::Error::other)? {
            this.restore(at, state)?;
        }
        Ok(this)
    }

    fn restore(&mut self, at: EntryId, state: Bytes) -> io::Result<()> {
        let bytes = state.len() as u64;
        let saved = decode_state(state)?;
        self.membership = membership_of(&saved);
        self.storage.log.set_committed(at.index);
        let keep_from = Offset(saved.keep_from);
        let restored = self.storage.machine.restore(saved.machine);
        restored.map_err(io::Error::other)?;
        let mut progress = self.storage.progress.lock();
        progress.applied = Some(at);
        progress.saved = Some(Saved {
            at,
            keep_from,
            bytes,
        });
        Ok(())
    }

    fn note_applied(&self, last: EntryId) {
        let storage = &self.storage;
        let progress = {
            let mut progress = storage.progress.lock();
            progress.applied = Some(last);
            *progress
        };
        let state_bytes = progress.saved.map_or(0, |saved| saved.bytes);
        if progress.unsaved_entries() >= SAVE_AFTER_ENTRIES.max(state_bytes / STATE_BYTES_PER_ENTRY)
            || storage.unsaved_bytes.load(Relaxed) >= SAVE_AFTER_BYTES.max(state_bytes * 8)
        {
            storage.request_save();
        }
        if storage.awaits_apply.load(SeqCst) {
            storage.poke.notify_one();
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Saver;

    async fn applied_state(&mut self) -> io::Result<(Option<RaftId>, StoredMembership)> {
        let applied = self.storage.progress.lock().applied;
        Ok((applied.map(raft_id), self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut commands, mut responders, mut last) = (Vec::new(), Vec::new(), None);
        while let Some((entry, responder)) = entries.try_next().await? {
            last = Some(entry_id(entry.log_id));
            responders.extend(responder);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => commands.push(command),
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(Some(entry.log_id), membership);
                }
            }
        }
        let Some(last) = last else { return Ok(()) };
        // First, so that readers whom the machine wakes find the records.
        self.storage.log.set_committed(last.index);
        if !commands.is_empty() {
            self.storage.machine.apply(&commands);
            if let Some(leadership) = &*self.storage.leadership.lock() {
                leadership.note_applied(commands.len());
            }
        }
        for responder in responders {
            responder.send(());
        }
        self.note_applied(last);
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Saver {
        self.storage.unsaved_bytes.store(0, Relaxed);
        let state = wire::SavedState {
            version: STATE_VERSION,
            membership_id: self.membership.log_id().map(Into::into),
            membership: Some(self.membership.membership().into()),
            keep_from: self.storage.machine.keep_from().0,
            machine: self.storage.machine.save(),
        };
        Saver {
            storage: self.storage.clone(),
            at: self.storage.progress.lock().applied,
            state,
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        data: SnapshotData,
    ) -> io::Result<()> {
        let Some(at) = meta.last_log_id.map(entry_id) else {
            return Ok(());
        };
        let storage = self.storage.clone();
        let _storing = storage.storing_state.lock().await;
        let (log, state) = (&storage.log, data.state.clone());
        let stored = if holds(log, at) {
            // Entries after `at` may have been acknowledged, so this log stays.
            durably(|done| log.save_state(at, state, done)).await
        } else {
            on_disk(log, move |log| {
                let frames = data.frames.map_or_else(|| log.stage(Some(at)), Ok)?;
                log.replace(frames, Some((at, state)))
            })
            .await
        };
        stored.map_err(io::Error::other)?;
        *storage.unapplied.lock() = Default::default();
        self.restore(at, data.state)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if self.storage.progress.lock().saved.is_none() {
            return Ok(None);
        }
        let saved = on_disk(&self.storage.log, Log::saved_state).await;
        let saved = saved.map_err(io::Error::other)?;
        saved.map(|(at, state)| snapshot(at, state)).transpose()
    }
}

fn holds(log: &Log, id: EntryId) -> bool {
    let starts = log.term_starts();
    let term = starts.iter().rfind(|start| start.index <= id.index);
    term.is_some_and(|start| start.term == id.term)
        && log.last().is_some_and(|last| last.index >= id.index)
}

fn snapshot(at: EntryId, state: Bytes) -> io::Result<Snapshot> {
    let meta = snapshot_meta(raft_id(at), &state)?;
    let frames = None;
    let snapshot = SnapshotData { state, frames };
    Ok(Snapshot { meta, snapshot })
}

/// A state that was taken, and is yet to be written.
pub(crate) struct Saver {
    storage: Arc<Storage>,
    at: Option<EntryId>,
    state: wire::SavedState,
}

impl RaftSnapshotBuilder<Types> for Saver {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let at = self.at.ok_or(io::Error::other("nothing is applied"))?;
        let state = Bytes::from(self.state.encode_to_vec());
        let storage = &self.storage;
        let _storing = storage.storing_state.lock().await;
        // A state that was installed meanwhile is newer, and must stay.
        if storage.progress.lock().saved.map(|saved| saved.at) < Some(at) {
            match durably(|done| storage.log.save_state(at, state.clone(), done)).await {
                // Raft takes a snapshot of nothing for an old one, and keeps what it had.
                Err(stratalog_log::Error::Full(_) | stratalog_log::Error::Io(_)) => {
                    let mut unsaved = snapshot(at, state)?;
                    unsaved.meta = Default::default();
                    return Ok(unsaved);
                }
                stored => stored.map_err(io::Error::other)?,
            }
            storage.progress.lock().saved = Some(Saved {
                at,
                keep_from: Offset(self.state.keep_from),
                bytes: state.len() as u64,
            });
        }
        snapshot(at, state)
    }
}
