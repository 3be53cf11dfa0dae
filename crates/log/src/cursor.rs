//! Steps through the frames of a segment, and verifies what it hands out.
//!
//! Frames come from the segment's map. Only the first large read of bytes that are not in the page
//! cache is streamed past it into reused buffers: filling the cache costs more CPU than the read,
//! and most backlogs are read once. What is read a second time goes through the map, and stays.

use bytes::Bytes;

use crate::buffer::HUGE_PAGE;
use crate::disk::{Access, BLOCK, File, LogFile};
use crate::frame::{Flaw, HEADER_LEN, Header};
use crate::maps::Map;
use crate::segment::{MARK_SPACING, Mark, Segment};
use crate::shared::Shared;
use crate::{Error, Frame, LogId};

/// How much of a segment is brought in at once while looking for a frame, and at most.
pub(crate) const SEEK_WINDOW: usize = 16 << 10;
const MAX_WINDOW: usize = 4 << 20;

/// A segment, from one of its marks to its end.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub number: u64,
    pub from: Mark,
    pub end: Mark,
    /// The position from which frames are streamed.
    pub stream_from: Option<u64>,
}

impl Span {
    pub fn of(segment: &Segment, from: Mark) -> Span {
        Span {
            number: segment.number,
            from,
            end: segment.end,
            stream_from: None,
        }
    }
}

pub(crate) struct Cursor<'a> {
    shared: &'a Shared,
    log: LogId,
    pub span: Span,
    pub at: Mark,
    map: Map,
    direct: Option<File>,
    /// The bytes that may be touched, and where in the file they start.
    view: Bytes,
    view_start: usize,
    learnt: Vec<Mark>,
}

impl<'a> Cursor<'a> {
    pub fn open(shared: &'a Shared, log: LogId, span: Span) -> Result<Cursor<'a>, Error> {
        shared.note_activity();
        Ok(Cursor {
            shared,
            log,
            span,
            at: span.from,
            map: shared
                .maps
                .get(&shared.disk, log, span.number, span.end.position)?,
            direct: None,
            view: Bytes::new(),
            view_start: 0,
            learnt: Vec::new(),
        })
    }

    fn name(&self) -> String {
        LogFile::Segment(self.log, self.span.number).name()
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Error {
        let Mark {
            index, position, ..
        } = self.at;
        let detail = format!("frame {index} at byte {position} of {}: {why}", self.name());
        Error::Damaged {
            log: self.log,
            detail,
        }
    }

    /// Brings the next `len` bytes into view, and if that takes a system call then `ahead` more.
    /// Says where in the view they start.
    fn load(&mut self, len: usize, ahead: usize) -> Result<usize, Error> {
        let (start, limit) = (self.at.position as usize, self.span.end.position as usize);
        let needed = limit.min(start + len);
        if needed > self.view_start + self.view.len() {
            self.view = Bytes::new();
            // As many frames like this one as fit a huge page, and the header after them.
            let more = ahead.min(HUGE_PAGE.saturating_sub(len + 3 * BLOCK)) / len * len + BLOCK;
            if self.stream(needed, limit.min(needed + more)).is_none() {
                self.page_in(needed, limit.min(needed + ahead.min(MAX_WINDOW)))?;
            }
        }
        Ok(start - self.view_start)
    }

    /// `None` leaves the work, and any error, to the map.
    fn stream(&mut self, needed: usize, wanted: usize) -> Option<()> {
        self.span
            .stream_from
            .filter(|from| *from <= self.at.position)?;
        if self.direct.is_none() {
            self.direct = self
                .shared
                .disk
                .open(&self.name(), Access::READ_DIRECT)
                .ok()?;
        }
        let start = self.at.position as usize / BLOCK * BLOCK;
        let bytes =
            self.shared
                .read_buffers
                .read(self.direct.as_ref()?, start as u64, wanted - start)?;
        (start + bytes.len() >= needed).then(|| (self.view, self.view_start) = (bytes, start))
    }

    fn page_in(&mut self, needed: usize, wanted: usize) -> Result<(), Error> {
        let start = self.at.position as usize;
        let load = |end: usize| self.map.load(start..end).map(|()| end);
        let end = load(wanted)
            .or_else(|_| load(needed))
            .map_err(|cause| match cause.kind() {
                std::io::ErrorKind::OutOfMemory => {
                    self.shared.disk.error("read", &self.name(), &cause)
                }
                _ => self.damaged("the file ends early or the disk cannot read it"),
            })?;
        (self.view, self.view_start) = (self.map.bytes.slice(start..end), start);
        Ok(())
    }

    pub fn header(&mut self) -> Result<Header, Error> {
        let at = self.load(HEADER_LEN, SEEK_WINDOW)?;
        let at = self.load(Header::checked_len(&self.view[at..]), SEEK_WINDOW)?;
        let room = (self.span.end.position - self.at.position) as usize;
        match Header::read_within(&self.view[at..], room) {
            Ok(header) if header.id.index == self.at.index => Ok(header),
            Ok(_) => Err(self.damaged(Flaw::Header)),
            Err(flaw) => Err(self.damaged(flaw)),
        }
    }

    /// `ahead` is how many more bytes the caller may want after this frame.
    pub fn frame(&mut self, header: &Header, ahead: usize) -> Result<Frame, Error> {
        let at = self.load(header.frame_len(), ahead)?;
        header
            .frame(&self.view, at)
            .map_err(|flaw| self.damaged(flaw))
    }

    pub fn frame_without_body(&self, header: &Header) -> Frame {
        let frame =
            header.frame_without_body(&self.view, self.at.position as usize - self.view_start);
        // A machine may keep the meta, and a map keeps its file's space.
        Frame {
            meta: Bytes::copy_from_slice(&frame.meta),
            ..frame
        }
    }

    pub fn advance(&mut self, header: &Header) {
        if self.at.position - self.learnt.last().unwrap_or(&self.span.from).position >= MARK_SPACING
        {
            self.learnt.push(self.at.at(header));
        }
        self.at = self.at.after(header);
    }

    /// Places worth remembering. The last is where it stopped.
    pub fn finish(mut self) -> Vec<Mark> {
        self.learnt.push(self.at);
        self.learnt
    }
}
