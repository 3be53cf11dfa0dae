//! Writes frames to segment files, and syncs them.

use bytes::Bytes;

use crate::buffer::{Aligned, HUGE_PAGE};
use crate::contents::bytes_of;
use crate::disk::{Access, BLOCK, Disk, File, LOGS_DIR, LogFile};
use crate::frame::Header;
use crate::segment::{self, Segment};
use crate::shared::Shared;
use crate::{Error, Frame, LogId};

/// The most that one system call writes. Each writing thread keeps a buffer of this size.
const CHUNK: usize = HUGE_PAGE;
/// A body of this size goes to the page cache without a stop in the buffer.
const WORTH_A_CALL: usize = 64 << 10;
/// How often bytes that were written past the page cache are read so too. A reader overlaps itself.
const DIRECT_READINGS: u64 = 2;

/// How frames reach the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Through the page cache, whenever the kernel likes.
    Lazy,
    /// Through the page cache, and on to the disk at once, since a sync follows.
    Urgent,
    /// Past the page cache: nobody is about to read them.
    Direct,
}

#[derive(Default)]
pub(crate) struct Writer {
    buffer: Aligned,
}

impl Writer {
    pub fn holds_memory(&self) -> bool {
        self.buffer.is_held()
    }

    /// Adds `frames` to the last of `segments`, and to new ones as needed. After an error the
    /// segments are as they were, and no new file is left.
    pub fn append(
        &mut self,
        shared: &Shared,
        log: LogId,
        segments: &mut Vec<Segment>,
        mut frames: &[Frame],
        route: Route,
    ) -> Result<(), Error> {
        let (count, last) = (segments.len(), segments.last().cloned());
        while let Some(first) = frames.first() {
            let limit = shared.options.segment_bytes;
            let mut segment = segments
                .pop_if(|last| last.takes_more(limit))
                .unwrap_or_else(|| {
                    let after = segments.last().map(|last| last.end).unwrap_or_default();
                    Segment::new(shared.new_file_number(), first.id.index, after)
                });
            let result = self.fill(shared, log, &mut segment, &mut frames, route);
            segments.push(segment);
            if let Err(error) = result {
                for new in segments.drain(count..) {
                    _ = shared
                        .disk
                        .remove(&LogFile::Segment(log, new.number).name());
                }
                segments.pop();
                segments.extend(last);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Moves frames off the front of `frames` until the segment is full.
    fn fill(
        &mut self,
        shared: &Shared,
        log: LogId,
        segment: &mut Segment,
        frames: &mut &[Frame],
        route: Route,
    ) -> Result<(), Error> {
        let name = LogFile::Segment(log, segment.number).name();
        let damaged = |what: &str| Error::Damaged {
            log,
            detail: format!("{name} {what}"),
        };
        let access = Access {
            write: true,
            direct: route == Route::Direct || segment.last_block.is_some(),
        };
        let new = segment.terms.is_empty();
        let file = match new {
            true => shared.disk.create_and_open(&name, access)?,
            false => shared
                .disk
                .open(&name, access)?
                .ok_or_else(|| damaged("is missing"))?,
        };
        let start = segment.end.position;
        let mut out = Output {
            file: &file,
            buffer: self
                .buffer
                .get(CHUNK.min((bytes_of(*frames) as usize + BLOCK).next_multiple_of(BLOCK)))?,
            position: 0,
            filled: 0,
        };
        if new {
            out.put(&segment::file_header(log, segment.number))?;
        } else if file.len()? < segment.end.position {
            return Err(damaged("is cut short"));
        } else {
            out.position = segment.end.position;
            if access.direct {
                // Direct I/O writes whole blocks, so the last one is written again as it is.
                out.filled = out.position as usize % BLOCK;
                out.position -= out.filled as u64;
                let block = &mut out.buffer[..out.filled.next_multiple_of(BLOCK)];
                match &segment.last_block {
                    Some(known) => block[..known.len()].copy_from_slice(known),
                    None => _ = file.read(out.position, block)?,
                }
            }
        }
        while segment.takes_more(shared.options.segment_bytes)
            && let Some(frame) = frames.split_off_first()
        {
            out.put(&frame.encode_header())?;
            out.put(&frame.meta)?;
            match frame.body.bytes() {
                body if body.len() >= WORTH_A_CALL && !access.direct => out.pass(body)?,
                body => out.put(body)?,
            }
            segment.push(&Header::of(frame));
        }
        if access.direct {
            let last_block = &out.buffer[out.filled - out.filled % BLOCK..out.filled];
            segment.last_block = (segment.takes_more(shared.options.segment_bytes))
                .then(|| Bytes::copy_from_slice(last_block));
            segment.direct_credit += DIRECT_READINGS * (segment.end.position - start);
            let padding = out.filled.next_multiple_of(BLOCK) - out.filled;
            out.put(&[0; BLOCK][..padding])?;
        }
        out.write()?;
        if route == Route::Urgent && !access.direct {
            file.start_writeback();
        }
        Ok(())
    }
}

struct Output<'a> {
    file: &'a File,
    buffer: &'a mut [u8],
    /// Where in the file the buffer starts.
    position: u64,
    filled: usize,
}

impl Output<'_> {
    fn put(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            if self.filled == self.buffer.len() {
                self.write()?;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.filled));
            self.buffer[self.filled..][..part.len()].copy_from_slice(part);
            self.filled += part.len();
            bytes = rest;
        }
        Ok(())
    }

    fn pass(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.write()?;
        self.file.write(self.position, bytes)?;
        self.position += bytes.len() as u64;
        Ok(())
    }

    fn write(&mut self) -> Result<(), Error> {
        self.file
            .write(self.position, &self.buffer[..self.filled])?;
        self.position += std::mem::take(&mut self.filled) as u64;
        Ok(())
    }
}

/// Makes the segments durable, with their names. One whose file is gone is passed over: either its
/// log has let go of it, or the next reader reports it.
pub(crate) fn sync<'a>(
    disk: &Disk,
    segments: impl IntoIterator<Item = (LogId, &'a mut Segment)>,
) -> Result<(), Error> {
    let mut synced = Vec::new();
    for (log, segment) in segments {
        if !segment.is_synced() {
            let name = LogFile::Segment(log, segment.number).name();
            if let Some(file) = disk.open(&name, Access::WRITE)? {
                file.sync()?;
            }
            synced.push(segment);
        }
    }
    if synced.iter().any(|segment| segment.synced == 0) {
        disk.sync_dir(LOGS_DIR)?;
    }
    synced
        .into_iter()
        .for_each(|segment| segment.synced = segment.end.position);
    Ok(())
}
