//! The headers of the entries that were appended and are yet to be applied.
//!
//! A follower may hear of a commit a second late. On a busy node the frames have left memory by
//! then, and applying them would read the disk.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use stratalog_log::{Frame, LogIndex};

/// A log that applies nothing, having no leader, keeps no more than this.
const MOST_FRAMES: usize = 4096;

/// Consecutive frames without their bodies, as the log holds them.
#[derive(Default)]
pub(crate) struct Unapplied(VecDeque<Frame>);

impl Unapplied {
    /// Notes frames that take the place of any from their first index on.
    pub fn note(&mut self, frames: &[Frame]) {
        let Some(first) = frames.first().map(|frame| frame.id.index) else {
            return;
        };
        let follows = (self.0.back()).is_some_and(|last| last.id.index.0 + 1 == first.0);
        if !follows || self.0.len() > MOST_FRAMES {
            self.0.clear();
        }
        self.0.extend(frames.iter().map(|frame| Frame {
            // A slice would keep the whole message that it came in.
            meta: Bytes::copy_from_slice(&frame.meta),
            ..frame.without_body()
        }));
    }

    /// Gives up the frames of `range` and forgets those before it, if it has them all.
    pub fn take(&mut self, range: Range<LogIndex>) -> Option<Vec<Frame>> {
        let first = self.0.front()?.id.index.0;
        let start = range.start.0.checked_sub(first)? as usize;
        let end = Some((range.end.0 - first) as usize).filter(|&end| end <= self.0.len())?;
        let taken = self.0.drain(..end).skip(start).collect();
        if self.0.is_empty() {
            // An idle log holds no memory for this.
            self.0 = VecDeque::new();
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use stratalog_log::{Body, EntryId, FrameKind, Offset};

    use super::*;

    fn frames(term: u64, indexes: Range<u64>) -> Vec<Frame> {
        let frame = |index| Frame {
            id: EntryId {
                term,
                index: LogIndex(index),
            },
            kind: FrameKind::Command,
            encoding: 0,
            base_offset: Offset(index),
            count: 1,
            append_time: 0,
            meta: Bytes::from_static(b"meta"),
            body: Body::default(),
        };
        indexes.map(frame).collect()
    }

    #[test]
    fn it_answers_only_whole_ranges_and_never_with_replaced_frames() {
        let mut unapplied = Unapplied::default();
        unapplied.note(&frames(1, 3..6));
        unapplied.note(&frames(1, 6..9));
        assert_eq!(unapplied.take(LogIndex(2)..LogIndex(5)), None);
        assert_eq!(unapplied.take(LogIndex(4)..LogIndex(10)), None);
        let taken = unapplied.take(LogIndex(4)..LogIndex(7));
        assert_eq!(taken, Some(frames(1, 4..7)));
        unapplied.note(&frames(2, 8..10));
        assert_eq!(unapplied.take(LogIndex(7)..LogIndex(9)), None);
        let taken = unapplied.take(LogIndex(8)..LogIndex(10));
        assert_eq!(taken, Some(frames(2, 8..10)));
    }
}
