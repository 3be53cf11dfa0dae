//! openraft's storage over one `Log`.
//!
//! Raft's purge point lives only in memory, and purging frees nothing by itself: segments go once
//! the saved state no longer needs their records. After a restart the purge point is the log's floor.

mod log_store;
mod state_machine;
#[cfg(test)]
mod tests;
mod unapplied;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use stratalog_log::{EntryId, Log, LogIndex, Offset};
use tokio::sync::Notify;

pub(crate) use log_store::LogStore;
pub use state_machine::machine_state;
pub(crate) use state_machine::{SnapshotData, StateMachine, snapshot_meta};

use self::unapplied::Unapplied;
use crate::{Leadership, Machine};

/// A log smaller than this is not worth a save to free it.
const WORTH_FREEING: u64 = 4096;

/// What a replica's storage and its steward both see.
pub(crate) struct Storage {
    pub log: Log,
    pub machine: Arc<dyn Machine>,
    pub progress: Mutex<Progress>,
    unapplied: Mutex<Unapplied>,
    pub leadership: Mutex<Option<Leadership>>,
    /// Held while a state is stored, so that a save cannot land on top of a newer installed one.
    pub storing_state: tokio::sync::Mutex<()>,
    /// Wakes the steward.
    pub poke: Notify,
    /// Sends the news of commits that is being held back.
    pub hurry: Notify,
    /// The steward waits for entries to be applied.
    pub awaits_apply: AtomicBool,
    pub wants_save: AtomicBool,
    pub unsaved_bytes: AtomicU64,
    /// Raft has shut down, so the log may be deleted. Its task that applies entries may still run.
    pub is_stopped: AtomicBool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub applied: Option<EntryId>,
    pub saved: Option<Saved>,
    pub purged: Option<EntryId>,
    /// A leader has said that the records of every frame up to this one are deleted.
    pub deleted_through: Option<LogIndex>,
    /// How many copies to other replicas are reading the log.
    pub copies: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Saved {
    pub at: EntryId,
    pub keep_from: Offset,
    pub bytes: u64,
}

impl Progress {
    /// The first record that is still needed, if the state at `at` needs those from `offset`.
    fn keep_from(&self, at: EntryId, offset: Offset) -> Offset {
        match Some(at.index) <= self.deleted_through {
            true => Offset(u64::MAX),
            false => offset,
        }
    }

    pub fn unsaved_entries(&self) -> u64 {
        let count = |id: Option<EntryId>| id.map_or(0, |id| id.index.0 + 1);
        count(self.applied).saturating_sub(count(self.saved.map(|saved| saved.at)))
    }
}

impl Storage {
    pub fn new(log: Log, machine: Arc<dyn Machine>) -> Arc<Storage> {
        Arc::new(Storage {
            log,
            machine,
            progress: Mutex::default(),
            unapplied: Mutex::default(),
            leadership: Mutex::default(),
            storing_state: tokio::sync::Mutex::default(),
            poke: Notify::new(),
            hurry: Notify::new(),
            awaits_apply: AtomicBool::new(false),
            wants_save: AtomicBool::new(false),
            unsaved_bytes: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
        })
    }

    pub fn request_save(&self) {
        if !self.wants_save.swap(true, Relaxed) {
            self.poke.notify_one();
        }
    }

    /// Whether saving the state now would let segments go.
    pub fn save_would_free(&self) -> bool {
        let progress = *self.progress.lock();
        let freed = |applied: EntryId| {
            let keep_from = progress.keep_from(applied, self.machine.keep_from());
            self.log.releasable(keep_from, applied.index)
        };
        self.log.size() >= WORTH_FREEING && progress.applied.and_then(freed).is_some()
    }

    /// Frees the segments that are neither needed nor unpurged, and returns how far Raft should
    /// purge so that more can go.
    pub fn release(&self) -> Option<EntryId> {
        let progress = self.progress.lock();
        let saved = progress.saved.filter(|_| progress.copies == 0)?;
        let keep_from = progress.keep_from(saved.at, saved.keep_from);
        let unneeded = self.log.releasable(keep_from, saved.at.index)?;
        let purged = progress.purged.map(|id| id.index.min(saved.at.index));
        if let Some(through) = purged.and_then(|index| self.log.releasable(keep_from, index)) {
            self.log.release(through, Box::new(drop));
        }
        (Some(unneeded) > progress.purged && self.log.size() >= WORTH_FREEING).then_some(unneeded)
    }

    pub fn end_leadership(&self) {
        if let Some(leadership) = self.leadership.lock().take() {
            leadership.end();
        }
    }
}
