//! What the store knows of a segment without opening it.
//!
//! A segment file is a [`FileHeader`] and then frames. Bytes that a reader may have seen never
//! change and the file never shrinks: a truncation only seals the segment at an earlier frame, and
//! later frames go to a new file. So any part of a segment may be mapped.

use bytes::Bytes;

use crate::codec::{FileHeader, fields};
use crate::frame::Header;
use crate::{EntryId, LogId, LogIndex, Offset};

/// The distance between marks in memory, where something was written or read lately.
pub(crate) const MARK_SPACING: u64 = 64 << 10;
/// The distance between the marks that are kept for good.
const KEPT_MARK_SPACING: u64 = 4 << 20;

/// A place where a frame starts, from which a lookup can walk forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub position: u64,
    pub index: LogIndex,
    /// Every record before this place has a lower offset.
    pub offset: Offset,
    /// No record before this place was appended later.
    pub time: u64,
}

fields!(Mark {
    position,
    index,
    offset,
    time
});

impl Mark {
    /// The best mark for this place, given the frame that starts here.
    pub fn at(self, header: &Header) -> Mark {
        match header.count {
            0 => self,
            _ => Mark {
                offset: header.base_offset,
                time: header.append_time,
                ..self
            },
        }
    }

    /// The place after the frame that starts here.
    pub fn after(self, header: &Header) -> Mark {
        let here = self.at(header);
        Mark {
            position: here.position + header.frame_len() as u64,
            index: LogIndex(header.id.index.0 + 1),
            offset: Offset(here.offset.0.saturating_add(header.count.into())),
            time: here.time,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub number: u64,
    /// The place after the last frame.
    pub end: Mark,
    /// A truncation took frames off its end, so it takes no more.
    pub sealed: bool,
    /// After a truncation, `end` is an upper bound, but for its index, until it is measured.
    pub unmeasured: bool,
    /// The first frame of each term. Never empty once the segment is part of a log.
    pub terms: Vec<EntryId>,
    /// In order, starting at the first frame.
    pub marks: Vec<Mark>,
    /// How much of the file is durable; at 0, not even its name is.
    pub synced: u64,
    /// Whether replaying the journal would find the segment as it is now.
    pub journalled: bool,
    /// How many bytes are read past the page cache, having been written so, and how many have been.
    /// Once the credit is spent the segment has several readers, and is worth caching.
    pub direct_credit: u64,
    pub direct_spent: u64,
    /// After a direct write, what the last block holds. Later writes are then direct too, since
    /// the page cache may not be trusted with a block that was written behind its back.
    pub last_block: Option<Bytes>,
}

fields!(
    Segment {
        number,
        end,
        sealed,
        unmeasured,
        terms,
        marks
    }..Segment::default()
);

pub(crate) fn file_header(log: LogId, number: u64) -> [u8; FileHeader::LEN] {
    let (magic, name) = (*b"STRLSEGM", [log.0, number]);
    FileHeader { magic, name }.encode()
}

/// A log's last segments, as they are stored.
pub(crate) fn thinned<'a>(segments: impl ExactSizeIterator<Item = &'a Segment>) -> Vec<Segment> {
    let count = segments.len();
    segments
        .enumerate()
        .map(|(at, segment)| segment.thinned(at + 1 == count))
        .collect()
}

/// Whether stored segments have the shape that lookups rely on. A checksum shows only that they
/// are as they were written.
pub(crate) fn are_well_formed(segments: &[Segment]) -> bool {
    const LONGEST_FILE: u64 = 1 << 48;
    let is_well_formed = |segment: &Segment| {
        let positions = FileHeader::LEN as u64..segment.end.position;
        let is_inside = |mark: &Mark| positions.contains(&mark.position);
        segment.first() < segment.end.index
            && segment.end.position < LONGEST_FILE
            && (segment.marks.first()).is_some_and(|mark| mark.index == segment.first())
            && segment.marks.iter().all(is_inside)
            && segment.marks.is_sorted_by_key(|mark| mark.position)
    };
    segments.iter().all(is_well_formed)
        && segments.is_sorted_by(|one, next| one.end.index <= next.first())
}

impl Segment {
    /// An empty segment for the frames from `index` on, which follow the place `after`.
    pub fn new(number: u64, index: LogIndex, after: Mark) -> Segment {
        let position = FileHeader::LEN as u64;
        Segment {
            number,
            end: Mark {
                position,
                index,
                ..after
            },
            ..Segment::default()
        }
    }

    pub fn first(&self) -> LogIndex {
        self.terms.first().map_or(self.end.index, |id| id.index)
    }

    pub fn last(&self) -> EntryId {
        EntryId {
            term: self.terms.last().map_or(0, |id| id.term),
            index: LogIndex(self.end.index.0 - 1),
        }
    }

    pub fn term_of(&self, index: LogIndex) -> u64 {
        self.terms
            .iter()
            .rfind(|id| id.index <= index)
            .map_or(0, |id| id.term)
    }

    pub fn frame_bytes(&self) -> u64 {
        self.end.position - FileHeader::LEN as u64
    }

    pub fn is_synced(&self) -> bool {
        self.synced >= self.end.position
    }

    pub fn takes_more(&self, segment_bytes: u64) -> bool {
        !self.sealed && (self.terms.is_empty() || self.end.position < segment_bytes)
    }

    pub fn push(&mut self, header: &Header) {
        if self.terms.last().is_none_or(|id| id.term != header.id.term) {
            self.terms.push(header.id);
        }
        let far = |mark: &Mark| self.end.position - mark.position >= MARK_SPACING;
        if self.marks.last().is_none_or(far) {
            self.marks.push(self.end.at(header));
        }
        self.end = self.end.after(header);
        self.journalled = false;
    }

    /// Forgets the frames from `index` on, which is not the first.
    pub fn cut(&mut self, index: LogIndex) {
        if let Some(beyond) = self.marks.iter().find(|mark| mark.index >= index) {
            self.end = *beyond;
        }
        self.end.index = index;
        self.marks.retain(|mark| mark.index < index);
        self.terms.retain(|id| id.index < index);
        self.sealed = true;
        self.unmeasured = true;
    }

    /// Remembers a place that a reader came across.
    pub fn learn(&mut self, mark: Mark) {
        let at = self
            .marks
            .partition_point(|known| known.position < mark.position);
        let close = |known: &Mark| known.position - mark.position < MARK_SPACING / 2;
        if at > 0 && mark.index < self.end.index && !self.marks.get(at).is_some_and(close) {
            self.marks.insert(at, mark);
        }
    }

    /// Keeps few marks. If `dense_end`, more stay near the end, where a restarted node reads.
    fn thinned(&self, dense_end: bool) -> Segment {
        let mut marks: Vec<Mark> = Vec::new();
        for mark in &self.marks {
            let spacing = match dense_end {
                true => KEPT_MARK_SPACING.min(self.end.position - mark.position),
                false => KEPT_MARK_SPACING,
            };
            if marks
                .last()
                .is_none_or(|kept| mark.position - kept.position >= spacing)
            {
                marks.push(*mark);
            }
        }
        let terms = self.terms.clone();
        Segment {
            marks,
            terms,
            last_block: None,
            ..*self
        }
    }
}
