//! One log inside an open store: its contents, what is not durable yet, and who works on it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::contents::Contents;
use crate::delta::Delta;
use crate::disk::LogFile;
use crate::flush::Behind;
use crate::shared::Shared;
use crate::{Done, EntryId, Error, LogId, LogIndex};

pub(crate) struct Slot {
    pub log: LogId,
    /// Held, before `live`, by whoever writes this log's segments or records them.
    pub segment_lock: Mutex<()>,
    /// Never held across I/O or a callback.
    pub live: Mutex<Live>,
}

/// A delta on its way to the journal, and what waits for it.
#[derive(Default)]
pub(crate) struct Commit {
    pub delta: Delta,
    pub dones: Vec<Done>,
    /// Removed once the delta is durable.
    pub garbage: Vec<LogFile>,
    /// Called once the garbage is gone.
    pub freed: Vec<Done>,
}

impl Commit {
    pub fn frees(&self) -> bool {
        !self.garbage.is_empty() || !self.freed.is_empty()
    }

    pub fn is_awaited(&self) -> bool {
        self.frees() || !self.dones.is_empty()
    }

    pub fn refuse(self, error: &Error) {
        for done in self.dones.into_iter().chain(self.freed) {
            done(Err(error.clone()));
        }
    }
}

/// A large state that has no file yet.
pub(crate) struct Saving {
    pub at: EntryId,
    pub bytes: Bytes,
    /// The number of the file that it will get.
    pub number: u64,
    pub dones: Vec<Done>,
}

/// A write to the log's segments that is under way.
pub(crate) struct Writing {
    /// Whether it carries a commit, which later ones must not overtake.
    pub bulk: bool,
    /// The lowest truncation since it began.
    pub cut: Option<LogIndex>,
}

#[derive(Default)]
pub(crate) struct Live {
    pub contents: Contents,
    /// The changes since the last commit was taken.
    pub pending: Commit,
    /// The size of the frames in `pending`.
    pub pending_bytes: u64,
    /// Commits whose frames went to segments, in order. They precede `pending`.
    pub ready: Vec<Commit>,
    /// Of the last commit that was taken.
    pub sequence: u64,
    pub saving: Option<Saving>,
    pub writing: Option<Writing>,
    pub in_commit_queue: bool,
    pub bulk_queued: bool,
    pub write_behind_queued: bool,
    /// Every frame before this one is committed.
    pub committed_end: LogIndex,
    /// Rises whenever frames are dropped, so that a reader can tell.
    pub epoch: u64,
    /// When a reader last wanted frames that were no longer in memory.
    pub reader_behind: Option<Instant>,
    pub deleted: bool,
    /// While a deletion is under way, the later calls that asked for it.
    pub also_deleting: Option<Vec<Done>>,
    pub damage: Option<Error>,
    /// This log's share of [`Shared::unjournalled_bytes`] and [`Shared::journalled_bytes`].
    counted_bytes: [u64; 2],
}

impl Slot {
    pub fn new(contents: Contents, sequence: u64) -> Arc<Slot> {
        Arc::new(Slot {
            log: contents.log,
            segment_lock: Mutex::new(()),
            live: Mutex::new(Live {
                contents,
                sequence,
                ..Live::default()
            }),
        })
    }

    /// Hands the log to whichever threads have work in it. Call it after every change.
    pub fn schedule(self: &Arc<Slot>, live: &mut Live, shared: &Shared) {
        let now = [live.pending_bytes, live.journalled_bytes()];
        let before = mem::replace(&mut live.counted_bytes, now);
        shared
            .unjournalled_bytes
            .fetch_add(now[0].wrapping_sub(before[0]), Relaxed);
        shared
            .journalled_bytes
            .fetch_add(now[1].wrapping_sub(before[1]), Relaxed);

        let in_bulk = live.writing.as_ref().is_some_and(|writing| writing.bulk);
        if !live.bulk_queued && !in_bulk && live.pending_bytes >= shared.bulk_bytes() {
            live.bulk_queued = shared.bulk_writes.push(self.clone()).is_ok();
        }
        if !live.in_commit_queue && (!live.ready.is_empty() || live.can_commit()) {
            live.in_commit_queue = shared.commits.push(self.clone()).is_ok();
        }
        let unmeasured = live
            .contents
            .segments
            .back()
            .is_some_and(|last| last.unmeasured);
        let worthwhile = live.journalled_bytes() >= shared.options.write_behind_bytes();
        let busy = live.writing.is_some() || live.bulk_queued || live.write_behind_queued;
        if (worthwhile || unmeasured) && !busy {
            live.write_behind_queued = shared.writes_behind.push(Behind::Log(self.clone())).is_ok();
        }
    }
}

impl Live {
    /// The size of the frames that were given to the journal and are in no segment yet.
    pub fn journalled_bytes(&self) -> u64 {
        self.contents.unwritten_bytes() - self.pending_bytes
    }

    /// Whether `pending` holds anything, and may go to the journal now.
    pub fn can_commit(&self) -> bool {
        let frees = !self.pending.freed.is_empty() || !self.contents.garbage.is_empty();
        // A segment that is being written must not be removed under its writer.
        let held = self
            .writing
            .as_ref()
            .is_some_and(|writing| writing.bulk || frees);
        (frees || !self.pending.dones.is_empty()) && !held && !self.bulk_queued
    }

    pub fn next_sequence(&mut self, shared: &Shared) -> u64 {
        self.sequence = shared.next_sequence.fetch_add(1, Relaxed);
        self.sequence
    }

    pub fn take_commit(&mut self, shared: &Shared) -> Commit {
        let mut commit = mem::take(&mut self.pending);
        self.pending_bytes = 0;
        self.next_sequence(shared);
        if commit.delta.reset {
            commit.delta = self.contents.snapshot(self.sequence);
        }
        commit.delta.log = self.contents.log;
        commit.delta.sequence = self.sequence;
        commit.garbage = mem::take(&mut self.contents.garbage);
        commit
    }

    /// Notes that the frames from `index` on were dropped from the contents.
    pub fn note_cut(&mut self, index: LogIndex) {
        let lower =
            |cut: &mut Option<LogIndex>| *cut = Some(cut.map_or(index, |cut| cut.min(index)));
        lower(&mut self.pending.delta.cut);
        if let Some(writing) = &mut self.writing {
            lower(&mut writing.cut);
        }
        self.drop_pending(|pending| pending >= index);
    }

    pub fn drop_pending(&mut self, dropped: impl Fn(LogIndex) -> bool) {
        let frames = &mut self.pending.delta.frames;
        frames.retain(|frame| !dropped(frame.id.index));
        self.pending_bytes = crate::contents::bytes_of(&*frames);
        self.epoch += 1;
    }

    /// Drops everything but the vote.
    pub fn clear(&mut self) {
        self.contents.clear();
        self.note_cut(LogIndex(0));
        self.pending.delta.reset = true;
        self.cancel_saving();
        self.damage = None;
    }

    /// Gives up on the large state that has no file yet, because a newer change outdates it.
    pub fn cancel_saving(&mut self) {
        if let Some(saving) = self.saving.take() {
            self.pending.dones.extend(saving.dones);
        }
    }

    pub fn set_state(&mut self, state: crate::state::SavedState) {
        self.pending.delta.state = Some(state.clone());
        self.contents.set_state(Some(state));
    }
}
