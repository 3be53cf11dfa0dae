//! A reader's place in one segment. It reads through a map of the file or, where the bytes were
//! written past the page cache, straight from the disk.

use bytes::Bytes;

use crate::direct::Direct;
use crate::disk::LogFile;
use crate::frame::{Flaw, HEADER_LEN, Header};
use crate::maps::Map;
use crate::segment::{MARK_SPACING, Mark, Segment};
use crate::shared::Shared;
use crate::{Error, Frame, LogId};

/// How much of a segment is brought in at once while looking for a frame, and at most.
pub(crate) const SEEK_WINDOW: usize = 16 << 10;
pub(crate) const MAX_WINDOW: usize = 4 << 20;

/// The part of a segment that a cursor may walk.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub number: u64,
    pub from: Mark,
    pub end: Mark,
    /// Whether to read past the page cache.
    pub direct: bool,
}

/// What a cursor has found out about its segment.
#[derive(Default)]
pub(crate) struct Findings {
    /// Places worth remembering.
    marks: Vec<Mark>,
    direct_bytes: u64,
}

impl Findings {
    pub fn add_to(self, segment: &mut Segment) {
        self.marks.into_iter().for_each(|mark| segment.learn(mark));
        segment.direct_spent =
            (segment.direct_credit).min(segment.direct_spent + self.direct_bytes);
    }
}

enum Medium {
    /// The map has been brought in from the cursor up to `loaded`.
    Mapped {
        map: Map,
        loaded: usize,
    },
    Direct(Direct),
}

/// Whatever goes wrong with a direct read, it turns to the map.
pub(crate) struct Cursor<'a> {
    shared: &'a Shared,
    log: LogId,
    number: u64,
    medium: Medium,
    pub at: Mark,
    pub end: Mark,
    /// How far a direct read goes past a header. It grows while the frames are small.
    pub ahead: usize,
    last_mark: u64,
    marks: Vec<Mark>,
}

impl<'a> Cursor<'a> {
    pub fn open(shared: &'a Shared, log: LogId, stretch: Stretch) -> Result<Cursor<'a>, Error> {
        shared.note_activity();
        let Stretch { number, end, .. } = stretch;
        let file = LogFile::Segment(log, number);
        let direct =
            (stretch.direct).then(|| Direct::open(&shared.disk, &shared.read_buffers, file));
        let medium = match direct.flatten() {
            Some(direct) => Medium::Direct(direct),
            None => mapped(shared, log, number, end)?,
        };
        Ok(Cursor {
            shared,
            log,
            number,
            medium,
            at: stretch.from,
            end,
            ahead: SEEK_WINDOW,
            last_mark: stretch.from.position,
            marks: Vec::new(),
        })
    }

    pub fn close(mut self) -> Findings {
        // The next read is likely to start here.
        if self.at.position - self.last_mark >= MARK_SPACING {
            self.marks.push(self.at);
        }
        Findings {
            marks: self.marks,
            direct_bytes: match &self.medium {
                Medium::Direct(direct) => direct.bytes_read,
                Medium::Mapped { .. } => 0,
            },
        }
    }

    pub fn header(&mut self) -> Result<Header, Error> {
        let (at, end) = (self.at, self.end.position);
        if let Medium::Direct(direct) = &mut self.medium
            && let Some(header) = direct.header(at.position, end, self.ahead.min(MAX_WINDOW))
            && header.id.index == at.index
        {
            return Ok(header);
        }
        let rest = at.position as usize..end as usize;
        let len = Header::checked_len(&self.load(HEADER_LEN, SEEK_WINDOW)?[rest.clone()]);
        match Header::read(&self.load(len, SEEK_WINDOW)?[rest]) {
            Ok(header) if header.id.index == at.index => Ok(header),
            Ok(_) => Err(self.damaged(Flaw::Header)),
            Err(flaw) => Err(self.damaged(flaw)),
        }
    }

    /// The frame here. If that takes a system call, `ahead` more bytes come with it.
    pub fn frame(&mut self, header: &Header, ahead: usize) -> Result<Frame, Error> {
        let (at, len) = (self.at.position, header.frame_len());
        if let Medium::Direct(direct) = &mut self.medium
            && let Some(frame) = direct.frame(at, header, ahead.min(MAX_WINDOW))
        {
            return Ok(frame);
        }
        let frame = header.frame(self.load(len, ahead)?, at as usize);
        frame.map_err(|flaw| self.damaged(flaw))
    }

    /// It copies the meta, which a machine may keep, since a map keeps its file's space.
    pub fn frame_without_body(&mut self, header: &Header) -> Result<Frame, Error> {
        let (at, len) = (self.at.position, HEADER_LEN + header.meta_len);
        let copied = |bytes: &[u8]| header.frame_without_body(&Bytes::copy_from_slice(bytes), 0);
        if let Medium::Direct(direct) = &mut self.medium
            && let Some(bytes) = direct.bytes(at, len, 0)
        {
            return Ok(copied(&bytes));
        }
        Ok(copied(&self.load(len, 0)?[at as usize..][..len]))
    }

    pub fn advance(&mut self, header: &Header) {
        if self.at.position - self.last_mark >= MARK_SPACING {
            self.last_mark = self.at.position;
            self.marks.push(self.at.at(header));
        }
        self.at = self.at.after(header);
        self.ahead = match header.frame_len() {
            len @ ..=SEEK_WINDOW => self.ahead + len,
            _ => 0,
        };
    }

    /// All of the map, with the next `len` bytes brought in, and if that takes a system call then
    /// `ahead` more.
    fn load(&mut self, len: usize, ahead: usize) -> Result<&Bytes, Error> {
        if let Medium::Direct(_) = self.medium {
            self.medium = mapped(self.shared, self.log, self.number, self.end)?;
        }
        let (log, number, at) = (self.log, self.number, self.at);
        let Medium::Mapped { map, loaded } = &mut self.medium else {
            unreachable!("it was just mapped");
        };
        let (start, limit) = (at.position as usize, self.end.position as usize);
        let needed = limit.min(start + len);
        if needed > *loaded {
            let (start, wanted) = (start.max(*loaded), needed + ahead.min(MAX_WINDOW));
            let load = |end: usize| map.load(start..end).map(|()| end);
            let outcome = load(limit.min(wanted)).or_else(|_| load(needed));
            *loaded = outcome.map_err(|cause| match cause.kind() {
                std::io::ErrorKind::OutOfMemory => {
                    Error::Io(format!("cannot read log {log}: {cause}"))
                }
                _ => {
                    let why = "the file ends early or the disk cannot read it";
                    damaged(log, number, at, why)
                }
            })?;
        }
        Ok(&map.bytes)
    }

    fn damaged(&self, flaw: Flaw) -> Error {
        damaged(self.log, self.number, self.at, flaw)
    }
}

fn mapped(shared: &Shared, log: LogId, number: u64, end: Mark) -> Result<Medium, Error> {
    let map = shared.maps.get(&shared.disk, log, number, end.position)?;
    Ok(Medium::Mapped { map, loaded: 0 })
}

fn damaged(log: LogId, number: u64, at: Mark, why: impl std::fmt::Display) -> Error {
    let name = LogFile::Segment(log, number).name();
    let (index, position) = (at.index, at.position);
    let detail = format!("frame {index} at byte {position} of {name}: {why}");
    Error::Damaged { log, detail }
}
