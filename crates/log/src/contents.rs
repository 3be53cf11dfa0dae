//! What one log holds, and the rules for changing it. No I/O happens here.
//!
//! ```text
//!  floor │ segment │ segment │ segment │
//!                               │ cached │ unwritten │   the tail, in memory
//! ```
//!
//! The first segment may start with frames up to the floor, which no longer count.

use std::collections::VecDeque;

use crate::delta::Delta;
use crate::disk::LogFile;
use crate::segment::{self, Mark, Segment};
use crate::state::SavedState;
use crate::{EntryId, Error, Frame, LogId, LogIndex, Offset, Vote};

#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub log: LogId,
    pub vote: Option<Vote>,
    pub state: Option<SavedState>,
    pub floor: Option<EntryId>,
    pub segments: VecDeque<Segment>,
    pub tail: VecDeque<Frame>,
    /// How many frames at the front of the tail are in segments too.
    cached: usize,
    unwritten_bytes: u64,
    /// Files that the log has let go of. They are removed once that is durable.
    pub garbage: Vec<LogFile>,
}

pub(crate) fn bytes_of<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> u64 {
    frames
        .into_iter()
        .map(|frame| frame.encoded_len() as u64)
        .sum()
}

/// Checks that `frames` can follow the frame `last`.
pub(crate) fn check_follows(
    log: LogId,
    last: Option<EntryId>,
    frames: &[Frame],
) -> Result<(), Error> {
    let mut expected = last.map(|last| last.index.0.saturating_add(1));
    for frame in frames {
        let index = frame.id.index.0;
        if let Some(expected) = expected.filter(|expected| *expected != index) {
            let text = format!("log {log} was given frame {index} where {expected} comes next");
            return Err(Error::Invalid(text));
        }
        if index == u64::MAX || u32::try_from(frame.encoded_len()).is_err() {
            return Err(Error::Invalid(format!(
                "frame {index} of log {log} is too large"
            )));
        }
        expected = Some(index + 1);
    }
    Ok(())
}

impl Contents {
    pub fn new(log: LogId) -> Contents {
        Contents {
            log,
            ..Contents::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.vote.is_none() && self.state.is_none() && self.last().is_none()
    }

    /// No frame before this one counts.
    pub fn lowest(&self) -> LogIndex {
        LogIndex(
            self.floor
                .map_or(0, |floor| floor.index.0.saturating_add(1)),
        )
    }

    pub fn first_index(&self) -> Option<LogIndex> {
        let in_segments = self
            .segments
            .front()
            .map(|first| first.first().max(self.lowest()));
        in_segments.or(self.tail.front().map(|frame| frame.id.index))
    }

    pub fn last(&self) -> Option<EntryId> {
        let in_tail = self.tail.back().map(|frame| frame.id);
        in_tail
            .or(self.segments.back().map(Segment::last))
            .or(self.floor)
    }

    pub fn unwritten(&self) -> impl DoubleEndedIterator<Item = &Frame> + ExactSizeIterator {
        self.tail.range(self.cached..)
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten_bytes
    }

    /// The place after the last frame that is in a segment.
    pub fn written_end(&self) -> Mark {
        self.segments
            .back()
            .map(|last| last.end)
            .unwrap_or_default()
    }

    /// Every record has a lower offset.
    pub fn end_offset(&self) -> Offset {
        let last = self.unwritten().rfind(|frame| frame.count > 0);
        last.map_or(self.written_end().offset, Frame::end_offset)
    }

    pub fn size(&self) -> u64 {
        self.segments.iter().map(Segment::frame_bytes).sum::<u64>() + self.unwritten_bytes
    }

    pub fn files(&self) -> impl Iterator<Item = LogFile> {
        let segments = self
            .segments
            .iter()
            .map(|segment| LogFile::Segment(self.log, segment.number));
        segments.chain(self.state.as_ref().and_then(|state| state.file(self.log)))
    }

    pub fn segment_mut(&mut self, number: u64) -> Option<&mut Segment> {
        let at = self
            .segments
            .binary_search_by_key(&number, |segment| segment.number);
        self.segments.get_mut(at.ok()?)
    }

    pub fn term_starts(&self) -> Vec<EntryId> {
        let lowest = self.lowest();
        let written = self
            .segments
            .iter()
            .flat_map(|segment| segment.terms.iter().copied());
        let mut starts: Vec<EntryId> = Vec::new();
        for id in written.chain(self.unwritten().map(|frame| frame.id)) {
            if id.index <= lowest {
                starts.clear();
            }
            if starts.last().is_none_or(|start| start.term != id.term) {
                let index = id.index.max(lowest);
                starts.push(EntryId { index, ..id });
            }
        }
        starts
    }

    pub fn releasable(
        &self,
        keep_from: Offset,
        through: LogIndex,
        segment_bytes: u64,
    ) -> Option<EntryId> {
        let last = self.last().filter(|last| Some(*last) != self.floor)?;
        if last.index <= through && self.end_offset() <= keep_from {
            return Some(last);
        }
        let unwanted =
            |segment: &&Segment| segment.end.offset <= keep_from && segment.last().index <= through;
        let active = self
            .segments
            .back()
            .is_some_and(|last| last.takes_more(segment_bytes));
        let whole = self
            .segments
            .range(..self.segments.len() - usize::from(active));
        whole.take_while(unwanted).last().map(Segment::last)
    }

    pub fn append(&mut self, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            self.unwritten_bytes += frame.encoded_len() as u64;
            self.tail.push_back(frame);
        }
    }

    /// Drops the frames from `index` on.
    pub fn cut(&mut self, index: LogIndex) {
        let keep = self.tail.partition_point(|frame| frame.id.index < index);
        self.unwritten_bytes -= bytes_of(self.tail.range(keep.max(self.cached)..));
        self.tail.truncate(keep);
        self.cached = self.cached.min(keep);
        self.cut_segments(index);
    }

    fn cut_segments(&mut self, index: LogIndex) {
        let lowest = self.lowest();
        while let Some(gone) = self
            .segments
            .pop_back_if(|last| last.first().max(lowest) >= index)
        {
            self.garbage.push(LogFile::Segment(self.log, gone.number));
        }
        if let Some(last) = self
            .segments
            .back_mut()
            .filter(|last| last.end.index > index)
        {
            last.cut(index);
        }
    }

    /// Drops the frames up to `through`, which may be past the last.
    pub fn release(&mut self, through: EntryId) {
        if self.floor.is_none_or(|floor| floor.index < through.index) {
            self.floor = Some(through);
        }
        let lowest = self.lowest();
        let gone = self.tail.partition_point(|frame| frame.id.index < lowest);
        self.unwritten_bytes -= bytes_of(self.tail.range(gone.min(self.cached)..gone));
        self.drop_front(gone);
        self.release_segments();
    }

    fn release_segments(&mut self) {
        let lowest = self.lowest();
        while let Some(gone) = self
            .segments
            .pop_front_if(|first| first.end.index <= lowest)
        {
            self.garbage.push(LogFile::Segment(self.log, gone.number));
        }
    }

    fn drop_front(&mut self, count: usize) {
        self.tail.drain(..count);
        self.cached = self.cached.saturating_sub(count);
        if self.tail.len() < self.tail.capacity() / 8 {
            self.tail.shrink_to(self.tail.len() * 2);
        }
    }

    /// Forgets the cached frames before `index`.
    pub fn evict(&mut self, index: LogIndex) {
        let before = self.tail.partition_point(|frame| frame.id.index < index);
        self.drop_front(before.min(self.cached));
    }

    pub fn set_state(&mut self, state: Option<SavedState>) {
        let old = std::mem::replace(&mut self.state, state);
        self.garbage.extend(old.and_then(|old| old.file(self.log)));
    }

    /// Drops everything but the vote.
    pub fn clear(&mut self) {
        self.cut(LogIndex(0));
        self.set_state(None);
        self.floor = None;
    }

    /// Takes in the log's last segments after they were written, in which the frames from `cut`
    /// on have been truncated meanwhile.
    pub fn adopt(&mut self, mut segments: Vec<Segment>, cut: Option<LogIndex>) {
        let Some(first) = segments.first().map(|first| first.number) else {
            return;
        };
        let log = self.log;
        let adopted = |file: &LogFile| {
            segments
                .iter()
                .any(|it| LogFile::Segment(log, it.number) == *file)
        };
        self.garbage.retain(|file| !adopted(file));
        while let Some(old) = self.segments.pop_back_if(|last| last.number >= first) {
            // Readers went on while the writer had its copy.
            if let Some(new) = segments.iter_mut().find(|new| new.number == old.number) {
                new.direct_spent = old.direct_spent.min(new.direct_credit);
            }
        }
        self.segments.extend(segments);
        if let Some(cut) = cut {
            self.cut_segments(cut);
        }
        self.release_segments();
        let end = self.written_end().index;
        let cached = self.tail.partition_point(|frame| frame.id.index < end);
        self.unwritten_bytes -= bytes_of(self.tail.range(self.cached..cached));
        self.cached = cached;
    }

    /// The delta that builds these contents from nothing.
    pub fn snapshot(&self, sequence: u64) -> Delta {
        Delta {
            log: self.log,
            sequence,
            reset: true,
            vote: self.vote,
            state: self.state.clone(),
            cut: None,
            floor: self.floor,
            segments: segment::thinned(self.segments.iter()),
            unsynced: None,
            frames: self.unwritten().cloned().collect(),
        }
    }

    /// Applies a stored delta. An error means that the delta does not follow from these contents.
    pub fn replay(&mut self, delta: Delta) -> Result<(), Error> {
        if delta.reset {
            *self = Contents::new(self.log);
        }
        self.vote = delta.vote.or(self.vote);
        self.state = delta.state.or(self.state.take());
        if let Some(cut) = delta.cut {
            self.cut(cut);
        }
        if let Some(floor) = delta.floor {
            self.release(floor);
        }
        if !segment::are_well_formed(&delta.segments) {
            let text = format!("log {} is said to have impossible segments", self.log);
            return Err(Error::Invalid(text));
        }
        if let Some(first) = delta.segments.first() {
            self.cut(first.first());
            let follows = self
                .last()
                .is_none_or(|last| last.index.0 >= first.first().0.saturating_sub(1));
            if !follows || !self.tail.is_empty() {
                let text = format!(
                    "segment {} of log {} follows nothing",
                    first.number, self.log
                );
                return Err(Error::Invalid(text));
            }
            self.segments
                .extend(delta.segments.into_iter().map(|segment| Segment {
                    synced: segment.end.position,
                    journalled: true,
                    ..segment
                }));
        }
        if let Some(first) = delta.frames.first() {
            self.cut(first.id.index);
            check_follows(self.log, self.last(), &delta.frames)?;
            self.append(delta.frames);
        }
        self.garbage.clear();
        Ok(())
    }
}
