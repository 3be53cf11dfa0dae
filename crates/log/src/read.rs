//! Lookups. Each finds a mark at or before what it wants, and walks forward from there through the
//! segments and then the tail. Whatever comes from a segment is verified.

use std::cell::Cell;
use std::time::Instant;

use crate::contents::Contents;
use crate::cursor::{Cursor, MAX_WINDOW, SEEK_WINDOW, Stretch};
use crate::frame::{HEADER_LEN, Header};
use crate::segment::{Mark, Segment};
use crate::shared::Shared;
use crate::slot::{Live, Slot};
use crate::{Error, Frame, LogId, LogIndex, Offset};

/// The first frame that a read wants.
#[derive(Clone, Copy)]
pub(crate) enum Seek {
    Index(LogIndex),
    Offset(Offset),
    Time(u64),
}

impl Seek {
    /// Whether nothing before `mark` is wanted.
    fn may_start_at(self, mark: &Mark) -> bool {
        match self {
            Seek::Index(index) => mark.index <= index,
            Seek::Offset(offset) => mark.offset <= offset,
            Seek::Time(time) => mark.time < time,
        }
    }

    fn is_at(self, mark: &Mark) -> bool {
        matches!(self, Seek::Offset(offset) if offset == mark.offset)
    }

    fn wants(self, header: &Header) -> bool {
        let end = header.base_offset.0.saturating_add(header.count.into());
        match self {
            Seek::Index(index) => header.id.index >= index,
            Seek::Offset(offset) => header.count > 0 && end > offset.0,
            Seek::Time(time) => header.count > 0 && header.append_time >= time,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Query {
    pub from: Seek,
    /// Stop before this frame; `None` stops before the first that is not committed.
    pub until: Option<LogIndex>,
    pub bodies: bool,
    /// The first frame is returned whatever its size.
    pub max_bytes: usize,
    pub max_frames: usize,
}

/// A query under way.
struct Walk<'a> {
    query: Query,
    until: LogIndex,
    lowest: LogIndex,
    frames: Vec<Frame>,
    room: usize,
    /// If given, sees each wanted frame in place of `frames`, until it answers false.
    observer: Option<&'a dyn Fn(&Header) -> bool>,
}

enum Step {
    Skip,
    Take,
    Stop,
}

/// Where a walk goes on.
enum Source {
    Tail(usize),
    Segment(Stretch),
}

impl<'a> Walk<'a> {
    fn new(query: Query, live: &Live, observer: Option<&'a dyn Fn(&Header) -> bool>) -> Walk<'a> {
        Walk {
            query,
            until: query.until.unwrap_or(live.committed_end),
            lowest: live.contents.lowest(),
            frames: Vec::new(),
            room: query.max_bytes,
            observer,
        }
    }

    fn step(&mut self, header: &Header) -> Step {
        if header.id.index >= self.until || self.frames.len() >= self.query.max_frames {
            return Step::Stop;
        }
        if header.id.index < self.lowest || !self.query.from.wants(header) {
            return Step::Skip;
        }
        if let Some(observer) = self.observer {
            return if observer(header) {
                Step::Skip
            } else {
                Step::Stop
            };
        }
        if header.frame_len() > self.room && !self.frames.is_empty() {
            return Step::Stop;
        }
        self.room = self.room.saturating_sub(header.frame_len());
        Step::Take
    }

    fn locate(&self, contents: &Contents, seek: Seek) -> Source {
        let done = Source::Tail(contents.tail.len());
        let seek = match seek {
            Seek::Index(index) if index.max(self.lowest) >= self.until => return done,
            Seek::Index(index) => Seek::Index(index.max(self.lowest)),
            seek => seek,
        };
        if let Some(at) = search_tail(contents, seek) {
            return Source::Tail(at);
        }
        let tail_start = contents.tail.front().map(|frame| frame.id.index);
        if tail_start == contents.first_index() {
            return Source::Tail(0);
        }
        let Some(segment) = contents.segments.get(
            contents
                .segments
                .partition_point(|segment| seek.may_start_at(&segment.end)),
        ) else {
            return Source::Tail(contents.tail.len() - contents.unwritten().len());
        };
        let after = segment
            .marks
            .partition_point(|mark| seek.may_start_at(mark));
        let from = segment.marks[after.saturating_sub(1)];
        match tail_start {
            _ if from.index >= self.until => done,
            Some(start) if start <= from.index => Source::Tail(0),
            _ => Source::Segment(Stretch {
                number: segment.number,
                from,
                end: segment.end,
                direct: segment.direct_spent < segment.direct_credit,
            }),
        }
    }

    fn through_tail(&mut self, contents: &Contents, at: usize) {
        for frame in contents.tail.range(at..) {
            match self.step(&Header::of(frame)) {
                Step::Skip => {}
                Step::Take if self.query.bodies => self.frames.push(frame.clone()),
                Step::Take => self.frames.push(frame.without_body()),
                Step::Stop => return,
            }
        }
    }

    /// False if the walk is over.
    fn through_segment(&mut self, cursor: &mut Cursor) -> Result<bool, Error> {
        if self.query.bodies && self.query.from.is_at(&cursor.at) {
            // One trip to the disk then brings both the header and the body.
            cursor.ahead += self.room.min(MAX_WINDOW - 2 * SEEK_WINDOW);
        }
        while cursor.at.index < cursor.end.index {
            if cursor.at.index >= self.until || (self.room < HEADER_LEN && !self.frames.is_empty())
            {
                return Ok(false);
            }
            let header = cursor.header()?;
            match self.step(&header) {
                Step::Skip => {}
                Step::Take if self.query.bodies => {
                    let left = (self.until.0 - header.id.index.0 - 1) as usize;
                    let ahead = self
                        .room
                        .min(left.saturating_mul(header.frame_len().max(SEEK_WINDOW)));
                    self.frames.push(cursor.frame(&header, ahead)?);
                }
                Step::Take => self.frames.push(cursor.frame_without_body(&header)?),
                Step::Stop => return Ok(false),
            }
            cursor.advance(&header);
        }
        Ok(true)
    }
}

/// The last position in the tail that is known to have nothing wanted before it.
fn search_tail(contents: &Contents, seek: Seek) -> Option<usize> {
    let tail = &contents.tail;
    if let Seek::Index(index) = seek {
        let at = index.0.checked_sub(tail.front()?.id.index.0)?;
        return Some(at.min(tail.len() as u64) as usize);
    }
    let (mut low, mut high, mut found) = (0, tail.len(), None);
    while low < high {
        let middle = low + (high - low) / 2;
        let starts = |at: &usize| seek.may_start_at(&Mark::default().at(&Header::of(&tail[*at])));
        match (middle..high).find(|at| tail[*at].count > 0).filter(starts) {
            Some(at) => (low, found) = (at + 1, Some(at)),
            None => high = middle,
        }
    }
    found
}

/// Answers from memory, if that is where the answer is.
pub(crate) fn cached(slot: &Slot, query: Query) -> Option<Vec<Frame>> {
    let live = slot.live.lock();
    let mut walk = Walk::new(query, &live, None);
    match walk.locate(&live.contents, query.from) {
        Source::Tail(at) if !live.deleted => walk.through_tail(&live.contents, at),
        _ => return None,
    }
    Some(walk.frames)
}

pub(crate) fn frames(shared: &Shared, slot: &Slot, query: Query) -> Result<Vec<Frame>, Error> {
    loop {
        let epoch = slot.live.lock().epoch;
        if let Some(frames) = attempt(shared, slot, epoch, query, None)? {
            return Ok(frames);
        }
    }
}

/// `None` if the log has dropped frames since `epoch`.
fn attempt(
    shared: &Shared,
    slot: &Slot,
    epoch: u64,
    query: Query,
    observer: Option<&dyn Fn(&Header) -> bool>,
) -> Result<Option<Vec<Frame>>, Error> {
    let mut live = slot.live.lock();
    if live.deleted {
        return Err(Error::Deleted(slot.log));
    }
    let mut walk = Walk::new(query, &live, observer);
    let mut seek = query.from;
    while live.epoch == epoch {
        let stretch = match walk.locate(&live.contents, seek) {
            Source::Segment(stretch) => stretch,
            Source::Tail(at) => {
                walk.through_tail(&live.contents, at);
                return Ok(Some(walk.frames));
            }
        };
        if query.bodies {
            live.reader_behind = Some(Instant::now());
        }
        drop(live);
        let walked = Cursor::open(shared, slot.log, stretch)
            .and_then(|mut cursor| Ok((walk.through_segment(&mut cursor)?, cursor.close())));
        let (more, findings) = match walked {
            Err(damage @ Error::Damaged { .. })
                if !shared.report_damage(slot, &damage, |live| live.epoch == epoch) =>
            {
                break;
            }
            // What precedes the damage is sound, and the next read meets the error.
            Err(Error::Damaged { .. }) if query.bodies && !walk.frames.is_empty() => {
                (false, Default::default())
            }
            walked => walked?,
        };
        live = slot.live.lock();
        if let Some(segment) = live.contents.segment_mut(stretch.number) {
            findings.add_to(segment);
        }
        if !more {
            return Ok((live.epoch == epoch).then_some(walk.frames));
        }
        // The segment may have grown meanwhile, and the walk must not repeat a frame.
        seek = Seek::Index(stretch.end.index);
        walk.lowest = walk.lowest.max(stretch.end.index);
    }
    Ok(None)
}

/// The offset from which at most `keep` bytes of frames follow, but no later than the end of the
/// committed records.
pub(crate) fn offset_keeping(
    shared: &Shared,
    slot: &Slot,
    keep: u64,
) -> Result<Option<Offset>, Error> {
    loop {
        let live = slot.live.lock();
        let Some(mut excess) = live
            .contents
            .size()
            .checked_sub(keep)
            .filter(|excess| *excess > 0)
        else {
            return Ok(None);
        };
        let (mut start, mut skipped, mut before) = (Mark::default(), 0, 0);
        for segment in live.contents.segments.iter() {
            let into = |mark: &Mark| before + mark.position - segment.marks[0].position;
            let usable = |mark: &&Mark| into(mark) <= excess && mark.index < live.committed_end;
            let Some(mark) = segment.marks.iter().rfind(usable) else {
                break;
            };
            (start, skipped) = (*mark, into(mark));
            before += segment.frame_bytes();
        }
        excess -= skipped;
        let epoch = live.epoch;
        drop(live);

        let (excess, offset) = (Cell::new(excess), Cell::new(start.offset));
        let observer = |header: &Header| {
            let dropped = excess.get() > 0;
            excess.set(excess.get().saturating_sub(header.frame_len() as u64));
            if header.count > 0 {
                let count = if dropped { header.count.into() } else { 0 };
                offset.set(Offset(header.base_offset.0.saturating_add(count)));
            }
            dropped
        };
        let query = Query {
            from: Seek::Index(start.index),
            until: None,
            bodies: false,
            max_bytes: usize::MAX,
            max_frames: usize::MAX,
        };
        if attempt(shared, slot, epoch, query, Some(&observer))?.is_some() {
            return Ok(Some(offset.get()));
        }
    }
}

/// Finds where a truncated segment's last frame ends.
pub(crate) fn measure(shared: &Shared, log: LogId, segment: &Segment) -> Result<Mark, Error> {
    let stretch = Stretch {
        number: segment.number,
        from: segment.marks[segment.marks.len() - 1],
        end: segment.end,
        direct: false,
    };
    let mut cursor = Cursor::open(shared, log, stretch)?;
    while cursor.at.index < segment.end.index {
        let header = cursor.header()?;
        cursor.advance(&header);
    }
    Ok(cursor.at)
}
