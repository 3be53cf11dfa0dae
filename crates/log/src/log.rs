//! The handle to one log.
//!
//! Writes never block on I/O, take effect for readers at once, and become durable in call order;
//! only a large state may become durable after later appends and votes. The `cached_*` reads never
//! block either, and answer `None` when their blocking twin is needed. A read of frames returns at
//! least one if there is one, starts no earlier than the first retained frame, and copies no body.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use bytes::Bytes;

use crate::chores::Chore;
use crate::contents::{bytes_of, check_follows};
use crate::read::{self, Query, Seek};
use crate::shared::Shared;
use crate::slot::{Live, Saving, Slot};
use crate::state::{self, Place, SavedState};
use crate::{Done, EntryId, Error, Frame, LogId, LogIndex, Offset, Staging, Store, Vote, frame};

#[derive(Clone)]
pub struct Log {
    pub(crate) store: Store,
    pub(crate) slot: Arc<Slot>,
}

impl Log {
    pub fn id(&self) -> LogId {
        self.slot.log
    }

    fn shared(&self) -> &Arc<Shared> {
        self.store.shared()
    }

    /// Makes a change, which keeps `done` or gives it back with the reason for refusing.
    pub(crate) fn write(
        &self,
        done: Done,
        change: impl FnOnce(&mut Live, Done) -> Result<(), (Done, Error)>,
    ) {
        let mut live = self.slot.live.lock();
        let result = match self.shared().check_open() {
            Err(error) => Err((done, error)),
            Ok(()) if live.deleted => Err((done, Error::Deleted(self.id()))),
            Ok(()) => change(&mut live, done),
        };
        self.slot.schedule(&mut live, self.shared());
        drop(live);
        if let Err((done, error)) = result {
            done(Err(error));
        }
    }

    /// Indexes must be consecutive; an empty log with no floor takes any first index. With no
    /// frames, `done` says when the earlier writes are durable.
    pub fn append(&self, frames: Vec<Frame>, done: Done) {
        let frames = frame::detached(frames);
        self.write(done, |live, done| {
            if let Err(error) = check_follows(self.id(), live.contents.last(), &frames) {
                return Err((done, error));
            }
            live.contents.append(frames.iter().cloned());
            live.pending_bytes += bytes_of(&frames);
            live.pending.delta.frames.extend(frames);
            live.pending.dones.push(done);
            Ok(())
        });
    }

    /// Drops the frames from `index` on, none of which may be committed.
    pub fn truncate_from(&self, index: LogIndex, done: Done) {
        self.write(done, |live, done| {
            let first = live.contents.first_index().map(|first| first.max(index));
            let last = live.contents.last().map(|last| last.index);
            if let Some(index) = first.filter(|first| Some(*first) <= last) {
                if index < live.committed_end {
                    let text = format!("frame {index} of log {} is committed", self.id());
                    return Err((done, Error::Invalid(text)));
                }
                live.contents.cut(index);
                live.note_cut(index);
            }
            live.pending.dones.push(done);
            Ok(())
        });
    }

    pub fn save_vote(&self, vote: Vote, done: Done) {
        self.write(done, |live, done| {
            live.contents.vote = Some(vote);
            live.pending.delta.vote = Some(vote);
            live.pending.dones.push(done);
            Ok(())
        });
    }

    pub fn vote(&self) -> Option<Vote> {
        self.slot.live.lock().contents.vote
    }

    /// Saves the machine's snapshot, never durably ahead of the frames that were appended before.
    /// If the disk has no room for a large one, `done` waits until it has.
    pub fn save_state(&self, at: EntryId, state: Bytes, done: Done) {
        let shared = self.shared();
        self.write(done, |live, done| {
            if state.len() as u64 <= shared.options.inline_bytes {
                let place = Place::Inline(Bytes::copy_from_slice(&state));
                live.cancel_saving();
                live.set_state(SavedState { at, place });
                live.pending.dones.push(done);
                return Ok(());
            }
            if shared
                .chores
                .push(Chore::SaveState(self.slot.clone()))
                .is_err()
            {
                return Err((done, Error::Closed));
            }
            let mut dones = live
                .saving
                .take()
                .map(|older| older.dones)
                .unwrap_or_default();
            dones.push(done);
            let number = shared.new_file_number();
            live.saving = Some(Saving {
                at,
                bytes: state,
                number,
                dones,
            });
            Ok(())
        });
    }

    /// May block.
    pub fn saved_state(&self) -> Result<Option<(EntryId, Bytes)>, Error> {
        state::read(self.shared(), &self.slot)
    }

    /// Frames up to here are never truncated, and their records can be read. This is not stored.
    pub fn set_committed(&self, index: LogIndex) {
        let mut live = self.slot.live.lock();
        live.committed_end = live.committed_end.max(LogIndex(index.0.saturating_add(1)));
    }

    /// The last frame that was released or replaced away.
    pub fn floor(&self) -> Option<EntryId> {
        self.slot.live.lock().contents.floor
    }

    pub fn first_index(&self) -> Option<LogIndex> {
        self.slot.live.lock().contents.first_index()
    }

    /// The last frame, else the floor.
    pub fn last(&self) -> Option<EntryId> {
        self.slot.live.lock().contents.last()
    }

    /// The first retained frame of each term.
    pub fn term_starts(&self) -> Vec<EntryId> {
        self.slot.live.lock().contents.term_starts()
    }

    pub fn cached_entries(&self, range: Range<LogIndex>, max_bytes: usize) -> Option<Vec<Frame>> {
        read::cached(&self.slot, by_index(range, true, max_bytes))
    }

    pub fn entries(&self, range: Range<LogIndex>, max_bytes: usize) -> Result<Vec<Frame>, Error> {
        read::frames(self.shared(), &self.slot, by_index(range, true, max_bytes))
    }

    pub fn cached_headers(&self, range: Range<LogIndex>) -> Option<Vec<Frame>> {
        read::cached(&self.slot, by_index(range, false, usize::MAX))
    }

    /// Every frame in the range, as [`Frame::without_body`].
    pub fn headers(&self, range: Range<LogIndex>) -> Result<Vec<Frame>, Error> {
        read::frames(
            self.shared(),
            &self.slot,
            by_index(range, false, usize::MAX),
        )
    }

    pub fn cached_records(&self, from: Offset, max_bytes: usize) -> Option<Vec<Frame>> {
        read::cached(&self.slot, committed(Seek::Offset(from), true, max_bytes))
    }

    /// Committed frames that hold records, from the one that holds `from`, or else the next.
    pub fn records(&self, from: Offset, max_bytes: usize) -> Result<Vec<Frame>, Error> {
        read::frames(
            self.shared(),
            &self.slot,
            committed(Seek::Offset(from), true, max_bytes),
        )
    }

    /// As [`Log::records`], but [`Frame::without_body`].
    pub fn record_headers(&self, from: Offset, max_frames: usize) -> Result<Vec<Frame>, Error> {
        let query = committed(Seek::Offset(from), false, usize::MAX);
        read::frames(
            self.shared(),
            &self.slot,
            Query {
                max_frames: max_frames.max(1),
                ..query
            },
        )
    }

    /// The base offset of the first committed record frame that was appended at or after this time.
    pub fn offset_at_time(&self, time_ms: u64) -> Result<Option<Offset>, Error> {
        let frames = read::frames(
            self.shared(),
            &self.slot,
            committed(Seek::Time(time_ms), false, 0),
        )?;
        Ok(frames.first().map(|frame| frame.base_offset))
    }

    /// The frame boundary from which at most this many bytes are retained, but not past the
    /// committed records; `None` if the log is no larger.
    pub fn offset_keeping(&self, bytes: u64) -> Result<Option<Offset>, Error> {
        read::offset_keeping(self.shared(), &self.slot, bytes)
    }

    /// The bytes of the frames that take up space.
    pub fn size(&self) -> u64 {
        self.slot.live.lock().contents.size()
    }

    /// The end of the last whole segment, the active one included, that has no record at or after
    /// `keep_from` and no frame after `through`.
    pub fn releasable(&self, keep_from: Offset, through: LogIndex) -> Option<EntryId> {
        let segment_bytes = self.shared().options.segment_bytes;
        self.slot
            .live
            .lock()
            .contents
            .releasable(keep_from, through, segment_bytes)
    }

    /// Raises the floor, even past the last frame, and frees the segments below it.
    pub fn release(&self, through: EntryId, done: Done) {
        self.write(done, |live, done| {
            // The floor must not become durable ahead of a state that was saved before it.
            if let Some(saving) = &live.saving {
                let (at, place) = (saving.at, Place::Inline(saving.bytes.clone()));
                live.set_state(SavedState { at, place });
            }
            live.contents.release(through);
            live.pending.delta.floor = live.contents.floor;
            live.drop_pending(|index| index <= through.index);
            live.pending.freed.push(done);
            Ok(())
        });
    }

    /// What was found wrong with this log's files. Reads of the damaged part fail; the rest of the
    /// log works. [`Log::replace`] makes it sound again.
    pub fn damage(&self) -> Option<Error> {
        self.slot.live.lock().damage.clone()
    }

    /// Begins a replacement whose frames follow `floor`.
    pub fn stage(&self, floor: Option<EntryId>) -> Result<Staging, Error> {
        self.shared().check_open()?;
        Ok(Staging::new(self.shared().clone(), self.id(), floor))
    }

    /// Swaps the frames, the floor and the state, atomically and durably. Keeps the vote. Blocks.
    pub fn replace(
        &self,
        mut staged: Staging,
        state: Option<(EntryId, Bytes)>,
    ) -> Result<(), Error> {
        let shared = self.shared();
        if !staged.is_of(shared, self.id()) {
            return Err(Error::Invalid(format!(
                "log {} was given another's replacement",
                self.id()
            )));
        }
        shared.check_open()?;
        staged.sync()?;
        let state = state
            .map(|(at, bytes)| self.store_state(at, &bytes))
            .transpose()?;
        let mut unclaimed = state.as_ref().and_then(|state| state.file(self.id()));
        let (sender, durable) = mpsc::channel();
        let segment_lock = self.slot.segment_lock.lock();
        self.write(
            Box::new(move |result| _ = sender.send(result)),
            |live, done| {
                live.clear();
                let contents = &mut live.contents;
                let staged_end = staged
                    .last()
                    .map_or(0, |last| last.index.0.saturating_add(1));
                let applied_end = state
                    .as_ref()
                    .map_or(0, |state| state.at.index.0.saturating_add(1));
                live.committed_end =
                    LogIndex(live.committed_end.0.max(applied_end).min(staged_end));
                contents.floor = staged.floor;
                contents.segments.extend(staged.segments.drain(..));
                contents.append(staged.unwritten.iter().cloned());
                contents.set_state(state);
                unclaimed = None;
                live.pending_bytes = contents.unwritten_bytes();
                live.pending.delta.frames.append(&mut staged.unwritten);
                live.pending.freed.push(done);
                Ok(())
            },
        );
        drop(segment_lock);
        if let Some(file) = unclaimed {
            _ = shared.chores.push(Chore::Remove(vec![file], Vec::new()));
        }
        durable.recv().unwrap_or(Err(Error::Closed))
    }

    fn store_state(&self, at: EntryId, bytes: &[u8]) -> Result<SavedState, Error> {
        let shared = self.shared();
        let place = match bytes.len() as u64 <= shared.options.inline_bytes {
            true => Place::Inline(Bytes::copy_from_slice(bytes)),
            false => state::write(&shared.disk, self.id(), shared.new_file_number(), bytes)
                .inspect_err(|error| shared.react(error))?,
        };
        Ok(SavedState { at, place })
    }
}

fn by_index(range: Range<LogIndex>, bodies: bool, max_bytes: usize) -> Query {
    let (from, until) = (Seek::Index(range.start), Some(range.end));
    Query {
        from,
        until,
        bodies,
        max_bytes,
        max_frames: usize::MAX,
    }
}

fn committed(from: Seek, bodies: bool, max_bytes: usize) -> Query {
    Query {
        from,
        until: None,
        bodies,
        max_bytes,
        max_frames: usize::MAX,
    }
}
