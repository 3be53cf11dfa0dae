//! Reads a segment from the disk itself, past the page cache, and finds its way around damage.

use std::ops::Range;

use crate::buffer::Window;
use crate::codec::FileHeader;
use crate::disk::{Access, Disk, LogFile};
use crate::frame::{Flaw, HEADER_LEN, Header};
use crate::segment::{self, Mark, Segment};
use crate::{EntryId, Error, LogId, LogIndex, Offset};

/// A stretch of a log that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// Empty if the damage costs no frame.
    pub frames: Range<LogIndex>,
    /// All of their records are in this range.
    pub offsets: Range<Offset>,
    /// What is wrong, and where.
    pub detail: String,
}

pub(crate) enum Found<'a> {
    /// A verified frame and its bytes.
    Frame(Header, &'a [u8]),
    Gap(Gap),
}

pub(crate) struct Scan<'a> {
    segment: &'a Segment,
    name: String,
    window: Option<Window>,
    bad_file_header: bool,
    at: Mark,
    /// Why the file could not be read, if that made a gap.
    pub failure: Option<Error>,
}

impl<'a> Scan<'a> {
    /// Starts at the last mark up to `from`.
    pub fn new(
        disk: &Disk,
        log: LogId,
        segment: &'a Segment,
        from: LogIndex,
    ) -> Result<Scan<'a>, Error> {
        let name = LogFile::Segment(log, segment.number).name();
        let mut window = disk
            .open(&name, Access::READ_DIRECT)?
            .map(Window::new)
            .transpose()?;
        let expected = segment::file_header(log, segment.number);
        let header = (window.as_mut()).map(|window| window.bytes(0, FileHeader::LEN as u64));
        let bad_file_header = (header.as_ref()).is_some_and(|read| *read != Ok(Some(&expected)));
        let failure = header.and_then(Result::err);
        let after = segment.marks.partition_point(|mark| mark.index <= from);
        let at = segment.marks[after.saturating_sub(1)];
        Ok(Scan {
            segment,
            name,
            window,
            bad_file_header,
            at,
            failure,
        })
    }

    pub fn next(&mut self) -> Result<Option<Found<'_>>, Error> {
        let (from, end) = (self.at, self.segment.end);
        if std::mem::take(&mut self.bad_file_header) {
            let detail = format!("{} does not start with its header", self.name);
            return Ok(Some(self.gap(from, from, detail)));
        }
        if from.index >= end.index {
            return Ok(None);
        }
        if self.window.is_none() {
            return Ok(Some(self.gap(
                from,
                end,
                format!("{} is missing", self.name),
            )));
        }
        let (start, next, why) = match self.frame_at(from.position) {
            Ok((header, true)) if header.id.index == from.index => {
                self.at = from.after(&header);
                let bytes = self
                    .bytes(from.position, header.frame_len())
                    .map_err(Error::Io)?;
                return Ok(Some(Found::Frame(header, bytes)));
            }
            Ok((header, false)) if header.id.index == from.index => (
                from.at(&header),
                from.after(&header),
                Flaw::Body.to_string(),
            ),
            Ok(_) => (from, self.next_sound_place(), Flaw::Header.to_string()),
            Err(why) => (from, self.next_sound_place(), why),
        };
        let detail = format!(
            "frame {} at byte {} of {}: {why}",
            from.index, from.position, self.name
        );
        Ok(Some(self.gap(start, next, detail)))
    }

    fn gap(&mut self, from: Mark, to: Mark, detail: String) -> Found<'static> {
        self.at = to;
        Found::Gap(Gap {
            frames: from.index..to.index,
            offsets: from.offset.min(to.offset)..to.offset,
            detail,
        })
    }

    fn bytes(&mut self, position: u64, len: usize) -> Result<&[u8], String> {
        let inside = position + len as u64 <= self.segment.end.position;
        let window = self.window.as_mut().filter(|_| inside);
        let bytes = window
            .ok_or_else(|| Flaw::Header.to_string())?
            .bytes(position, len as u64);
        bytes
            .map_err(|error| self.failure.insert(error).to_string())?
            .ok_or_else(|| Flaw::Short.to_string())
    }

    /// A verified header, and whether the body is sound too.
    fn frame_at(&mut self, position: u64) -> Result<(Header, bool), String> {
        let (len, _) = Header::claims(self.bytes(position, HEADER_LEN)?);
        let bytes = self.bytes(position, len)?;
        let header = Header::read(bytes).map_err(|flaw| flaw.to_string())?;
        Ok((
            header,
            crc32fast::hash(&bytes[len - header.body_len..]) == header.body_checksum,
        ))
    }

    /// Looks at each byte up to the next mark for the start of a later frame. A record may itself
    /// hold frames, so one counts only if its index, term and offset fit the place.
    fn next_sound_place(&mut self) -> Mark {
        let (from, segment) = (self.at, self.segment);
        let known = *segment
            .marks
            .iter()
            .find(|mark| mark.index > from.index)
            .unwrap_or(&segment.end);
        for position in from.position + HEADER_LEN as u64..known.position {
            let Ok(bytes) = self.bytes(position, HEADER_LEN) else {
                break;
            };
            let (_, EntryId { term, index }) = Header::claims(bytes);
            if from.index < index
                && index < known.index
                && segment.term_of(index) == term
                && let Ok((header, _)) = self.frame_at(position)
                && (header.count == 0 || header.base_offset <= known.offset)
            {
                let mut found = Mark {
                    position,
                    index,
                    ..known
                }
                .at(&header);
                if header.count == 0 {
                    found.offset = self.next_offset(found, known);
                }
                return found;
            }
        }
        known
    }

    /// Where the records resume, which bounds the offsets that were lost.
    fn next_offset(&mut self, mut at: Mark, limit: Mark) -> Offset {
        while at.index < limit.index
            && let Ok((header, _)) = self.frame_at(at.position)
        {
            if header.count > 0 {
                return header.base_offset;
            }
            at = at.after(&header);
        }
        limit.offset
    }
}
