//! The journal's two files, which take turns: each checkpoint frees the one that was just left.
//!
//! After a block with the [`FileHeader`], a file holds writes, each starting on a block:
//!
//! ```text
//!  0  u32  checksum of the store's id and bytes 4..24
//!  4  u32  payload checksum
//!  8  u64  serial: one more than the write before, in either file
//! 16  u64  payload length
//! 24       payload: deltas
//! ```
//!
//! One write is in flight at a time, and the file is first grown, durably, to reach past it. So a
//! bad write with a later one after it is damage, as is a file that ends early; only a bad last
//! write is a torn one. An empty write follows the last when the store falls idle.

use bytes::{Buf, BufMut};

use crate::Error;
use crate::buffer::{Aligned, Window};
use crate::codec::{Codec, FileHeader};
use crate::delta::Delta;
use crate::disk::{Access, BLOCK, Disk, File};

pub(crate) const NAMES: [&str; 2] = ["journal-0", "journal-1"];
const WRITE_HEADER_LEN: usize = 24;
const FIRST_LEN: u64 = 64 << 10;
const MAX_GROWTH: u64 = 4 << 20;
/// Small writes are twice as quick where the file has been written before.
const ZERO_AHEAD: u64 = 1 << 20;
const SMALL_WRITE: usize = 16 << 10;

/// Where the writes start that a checkpoint does not include.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Start {
    pub second_file: bool,
    pub serial: u64,
}

crate::codec::fields!(Start {
    second_file,
    serial
});

/// Where the next write goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    /// Of the current file.
    pub start: Start,
    pub position: u64,
    pub serial: u64,
}

impl Cursor {
    pub fn at(start: Start) -> Cursor {
        let (position, serial) = (BLOCK as u64, start.serial);
        Cursor {
            start,
            position,
            serial,
        }
    }

    pub fn in_other_file(&self) -> Cursor {
        let (second_file, serial) = (!self.start.second_file, self.serial);
        Cursor::at(Start {
            second_file,
            serial,
        })
    }

    fn file(&self) -> usize {
        self.start.second_file.into()
    }

    fn advance(&mut self, payload_len: u64) {
        self.position += write_len(payload_len);
        self.serial += 1;
    }
}

fn write_len(payload_len: u64) -> u64 {
    (WRITE_HEADER_LEN as u64 + payload_len).next_multiple_of(BLOCK as u64)
}

fn header_checksum(store_id: u64, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&store_id.to_le_bytes());
    hasher.update(&header[4..WRITE_HEADER_LEN]);
    hasher.finalize()
}

fn file_header(store_id: u64, file: usize) -> [u8; FileHeader::LEN] {
    let (magic, name) = (*b"STRLJRNL", [store_id, file as u64]);
    FileHeader { magic, name }.encode()
}

struct OpenFile {
    file: File,
    /// The durable length.
    len: u64,
    /// Up to here the file has been written, and not merely allocated.
    written: u64,
}

pub(crate) struct Journal {
    pub store_id: u64,
    files: [OpenFile; 2],
    pub cursor: Cursor,
    /// What the last durable checkpoint names.
    pub checkpointed: Start,
    /// Whether the keeper has been asked for a checkpoint since the last one.
    pub checkpoint_called: bool,
    buffer: Aligned,
}

impl Journal {
    /// Creates both files, empty. The caller syncs the directory.
    pub fn create(disk: &Disk, store_id: u64) -> Result<(), Error> {
        NAMES.iter().enumerate().try_for_each(|(file, name)| {
            let zeros = vec![0; FIRST_LEN as usize - FileHeader::LEN];
            disk.write_file(name, &[&file_header(store_id, file), &zeros])
        })
    }

    /// Opens the files for writing at `cursor`, and syncs what recovery has read from them.
    pub fn open(
        disk: &Disk,
        store_id: u64,
        checkpointed: Start,
        cursor: Cursor,
    ) -> Result<Journal, Error> {
        let open = |name: &str| {
            let file = disk
                .open(name, Access::WRITE_DIRECT)?
                .ok_or_else(|| missing(name))?;
            file.sync()?;
            let len = file.len()?;
            Ok(OpenFile {
                file,
                len,
                written: len,
            })
        };
        Ok(Journal {
            store_id,
            files: [open(NAMES[0])?, open(NAMES[1])?],
            cursor,
            checkpointed,
            checkpoint_called: false,
            buffer: Aligned::default(),
        })
    }

    /// Makes the deltas durable. After [`Error::Full`] it may be tried again.
    pub fn write<'a>(
        &mut self,
        deltas: impl Iterator<Item = &'a Delta> + Clone,
    ) -> Result<(), Error> {
        let bound: usize = deltas.clone().map(Delta::len_bound).sum();
        let most = write_len(bound as u64);
        let unwritten = self.cursor.position + most > self.files[self.cursor.file()].written;
        let zeros = if unwritten && bound < SMALL_WRITE {
            ZERO_AHEAD
        } else {
            0
        };
        let buffer = self.buffer.get((most + zeros) as usize)?;
        let (header, payload) = buffer.split_at_mut(WRITE_HEADER_LEN);
        let mut rest = &mut payload[..bound];
        deltas.for_each(|delta| delta.put(&mut rest));
        let payload_len = bound - rest.len();
        let mut out = &mut header[4..];
        out.put_u32_le(crc32fast::hash(&payload[..payload_len]));
        out.put_u64_le(self.cursor.serial);
        out.put_u64_le(payload_len as u64);
        let checksum = header_checksum(self.store_id, header);
        header[..4].copy_from_slice(&checksum.to_le_bytes());

        let open = &mut self.files[self.cursor.file()];
        let position = self.cursor.position;
        let mut end = position + write_len(payload_len as u64);
        if end + BLOCK as u64 > open.len {
            let roomy = end + end.min(MAX_GROWTH);
            let grow = |len: u64| open.file.allocate(len).map(|()| len);
            let len = grow(roomy).or_else(|_| grow(end + BLOCK as u64))?;
            open.file.sync()?;
            open.len = len;
        }
        if end > open.written {
            end = open.len.min(end + zeros) / BLOCK as u64 * BLOCK as u64;
        }
        let bytes = &mut buffer[..(end - position) as usize];
        bytes[WRITE_HEADER_LEN + payload_len..].fill(0);
        open.file.write(position, bytes)?;
        open.file.sync()?;
        open.written = open.written.max(end);
        self.cursor.advance(payload_len as u64);
        Ok(())
    }

    /// Whether a write of this size would grow the file past `limit`, which a turn might spare.
    pub fn would_outgrow(&self, payload_len: usize, limit: u64) -> bool {
        let end = self.cursor.position + write_len(payload_len as u64) + BLOCK as u64;
        end > limit.max(self.files[self.cursor.file()].len)
            && self.cursor.serial > self.cursor.start.serial
    }

    /// Turns to the other file if it is free, and says where the next checkpoint's journal starts.
    pub fn rotate(&mut self) -> Start {
        if self.checkpointed == self.cursor.start && !self.is_empty() {
            self.cursor = self.cursor.in_other_file();
        }
        self.cursor.start
    }

    /// Whether nothing has been written since the last checkpoint began.
    pub fn is_empty(&self) -> bool {
        self.cursor.serial == self.checkpointed.serial
    }

    pub fn free_memory(&mut self) {
        self.buffer = Aligned::default();
    }
}

fn missing(name: &str) -> Error {
    Error::StoreDamaged(format!("{name} is missing"))
}

/// Passes each delta from `start` on to `apply`, and says where the next write goes.
pub(crate) fn replay(
    disk: &Disk,
    store_id: u64,
    start: Start,
    mut apply: impl FnMut(Delta),
) -> Result<Cursor, Error> {
    let mut cursor = Cursor::at(start);
    let mut first = Reader::open(disk, store_id, cursor.file())?;
    first.replay(&mut cursor, &mut apply)?;
    let mut other = cursor.in_other_file();
    let mut second = Reader::open(disk, store_id, other.file())?;
    second.replay(&mut other, &mut apply)?;
    second.check_nothing_follows(&other)?;
    if other.serial > cursor.serial {
        return Ok(other);
    }
    first.check_nothing_follows(&cursor)?;
    Ok(cursor)
}

/// Passes every delta that can be read to `visit`, in no order.
pub(crate) fn read_all(
    disk: &Disk,
    store_id: u64,
    mut visit: impl FnMut(Delta),
) -> Result<(), Error> {
    for number in 0..NAMES.len() {
        let Ok(mut reader) = Reader::open(disk, store_id, number) else {
            continue;
        };
        for at in reader.blocks_from(BLOCK as u64) {
            if let Some(header) = reader.header(at)? {
                _ = reader.deltas(at, &header, &mut visit);
            }
        }
    }
    Ok(())
}

struct Reader {
    name: &'static str,
    store_id: u64,
    window: Window,
}

struct WriteHeader {
    payload_checksum: u32,
    serial: u64,
    payload_len: u64,
}

impl Reader {
    fn open(disk: &Disk, store_id: u64, number: usize) -> Result<Reader, Error> {
        let name = NAMES[number];
        let window = Window::new(
            disk.open(name, Access::READ_DIRECT)?
                .ok_or_else(|| missing(name))?,
        )?;
        let mut reader = Reader {
            name,
            store_id,
            window,
        };
        if reader.bytes(0, FileHeader::LEN as u64)? != file_header(store_id, number) {
            return Err(Error::StoreDamaged(format!(
                "{name} does not start with its header"
            )));
        }
        Ok(reader)
    }

    fn bytes(&mut self, at: u64, len: u64) -> Result<&[u8], Error> {
        let short = || Error::StoreDamaged(format!("{} is cut short", self.name));
        self.window.bytes(at, len)?.ok_or_else(short)
    }

    fn blocks_from(&self, position: u64) -> impl Iterator<Item = u64> + use<> {
        (position..=self.window.file_len.saturating_sub(BLOCK as u64)).step_by(BLOCK)
    }

    fn header(&mut self, at: u64) -> Result<Option<WriteHeader>, Error> {
        let store_id = self.store_id;
        let mut bytes = self.bytes(at, BLOCK as u64)?;
        let sound = header_checksum(store_id, bytes) == bytes.get_u32_le();
        Ok(sound.then(|| WriteHeader {
            payload_checksum: bytes.get_u32_le(),
            serial: bytes.get_u64_le(),
            payload_len: bytes.get_u64_le(),
        }))
    }

    /// False if the write's payload does not match its checksum.
    fn deltas(
        &mut self,
        at: u64,
        header: &WriteHeader,
        visit: &mut impl FnMut(Delta),
    ) -> Result<bool, Error> {
        let name = self.name;
        let mut payload = self.bytes(at + WRITE_HEADER_LEN as u64, header.payload_len)?;
        if crc32fast::hash(payload) != header.payload_checksum {
            return Ok(false);
        }
        while !payload.is_empty() {
            let malformed =
                || Error::StoreDamaged(format!("the write at byte {at} of {name} is malformed"));
            visit(Delta::take(&mut payload).ok_or_else(malformed)?);
        }
        Ok(true)
    }

    fn replay(&mut self, cursor: &mut Cursor, apply: &mut impl FnMut(Delta)) -> Result<(), Error> {
        while let Some(header) = self.header(cursor.position)?
            && header.serial == cursor.serial
            && self.deltas(cursor.position, &header, apply)?
        {
            cursor.advance(header.payload_len);
        }
        Ok(())
    }

    fn check_nothing_follows(&mut self, cursor: &Cursor) -> Result<(), Error> {
        for at in self.blocks_from(cursor.position) {
            if let Some(later) = self
                .header(at)?
                .filter(|header| header.serial > cursor.serial)
            {
                return Err(Error::StoreDamaged(format!(
                    "the journal's write {} cannot be read, but write {} follows it at byte {at} of {}",
                    cursor.serial, later.serial, self.name
                )));
            }
        }
        Ok(())
    }
}
