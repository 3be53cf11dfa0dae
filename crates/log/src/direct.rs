//! Reading frames past the page cache, into buffers that are used again.
//!
//! Every failure is just `None`: the caller then reads through the map, which says what is damaged.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::buffer::{Aligned, HUGE_PAGE};
use crate::disk::{Access, BLOCK, Disk, File, LogFile};
use crate::frame::{HEADER_LEN, Header};
use crate::{Frame, scheduling};

/// A frame of this size is handed out in its buffer, and not as a copy.
const WORTH_SHARING: usize = HUGE_PAGE / 4;
/// Readers may keep what they get for long. While they hold this much they get copies, which waste
/// no room, and at the limit the page cache serves them instead.
const SHARE_UP_TO: usize = 112 << 20;
const MOST_HELD: usize = 160 << 20;
/// A larger buffer is freed after use.
const LARGEST_KEPT: usize = 2 * HUGE_PAGE;

#[derive(Clone, Default)]
pub(crate) struct ReadBuffers(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    /// Kept until the store rests, since the kernel takes longer to clear a new one than to fill it.
    free: Vec<Aligned>,
    held_bytes: usize,
}

impl ReadBuffers {
    fn lend(&self, len: usize) -> Option<(Aligned, Claim)> {
        let mut buffer = {
            let mut pool = self.0.lock();
            if pool.held_bytes >= MOST_HELD {
                return None;
            }
            let is_long = |len: usize| len > HUGE_PAGE;
            let suits = |free: &Aligned| is_long(free.all().len()) == is_long(len);
            match pool.free.iter().rposition(suits) {
                Some(at) => pool.free.remove(at),
                None => pool.free.pop().unwrap_or_default(),
            }
        };
        buffer.get(len.max(HUGE_PAGE)).ok()?;
        let claim = self.claim(buffer.all().len());
        Some((buffer, claim))
    }

    fn claim(&self, bytes: usize) -> Claim {
        self.0.lock().held_bytes += bytes;
        let buffers = self.clone();
        Claim { buffers, bytes }
    }

    pub fn free_memory(&self) {
        let free = mem::take(&mut self.0.lock().free);
        drop(free);
    }
}

/// Bytes that count as held until this is dropped.
struct Claim {
    buffers: ReadBuffers,
    bytes: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.buffers.0.lock().held_bytes -= self.bytes;
    }
}

struct Loan {
    buffer: Aligned,
    claim: Claim,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.all()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let pool = &mut *self.claim.buffers.0.lock();
        let free_bytes: usize = pool.free.iter().map(|free| free.all().len()).sum();
        if self.claim.bytes <= LARGEST_KEPT && pool.held_bytes + free_bytes <= MOST_HELD {
            pool.free.push(mem::take(&mut self.buffer));
        }
    }
}

struct Copied {
    bytes: Vec<u8>,
    _claim: Claim,
}

impl AsRef<[u8]> for Copied {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) struct Direct {
    file: File,
    buffers: ReadBuffers,
    /// What was last read, and where in the file it starts.
    held: Bytes,
    start: u64,
    pub bytes_read: u64,
}

impl Direct {
    pub fn open(disk: &Disk, buffers: &ReadBuffers, file: LogFile) -> Option<Direct> {
        scheduling::take_short_turns();
        Some(Direct {
            file: disk.open(&file.name(), Access::READ_DIRECT).ok()??,
            buffers: buffers.clone(),
            held: Bytes::new(),
            start: 0,
            bytes_read: 0,
        })
    }

    /// The header at `at`, if it is sound and its frame ends by `end`.
    pub fn header(&mut self, at: u64, end: u64, ahead: usize) -> Option<Header> {
        let room = (end - at) as usize;
        let len = Header::checked_len(&self.bytes(at, HEADER_LEN, ahead)?);
        Header::read_front(&self.bytes(at, len.min(room), ahead)?, room).ok()
    }

    pub fn frame(&mut self, at: u64, header: &Header, ahead: usize) -> Option<Frame> {
        let mut bytes = self.bytes(at, header.frame_len(), ahead)?;
        if bytes.len() < WORTH_SHARING || self.buffers.0.lock().held_bytes > SHARE_UP_TO {
            bytes = Bytes::from_owner(Copied {
                _claim: self.buffers.claim(bytes.len()),
                bytes: bytes.to_vec(),
            });
        }
        header.frame(&bytes, 0).ok()
    }

    /// `len` bytes from `at`. If it has to read, it takes `ahead` more.
    pub fn bytes(&mut self, at: u64, len: usize, ahead: usize) -> Option<Bytes> {
        if at < self.start || (at - self.start) as usize + len > self.held.len() {
            (self.held, self.start) = (Bytes::new(), at - at % BLOCK as u64);
            let wanted = ((at - self.start) as usize + len + ahead).next_multiple_of(BLOCK);
            let (mut buffer, claim) = self.buffers.lend(wanted)?;
            let read = self.file.read(self.start, buffer.get(wanted).ok()?).ok()?;
            self.held = Bytes::from_owner(Loan { buffer, claim }).slice(..read);
            self.bytes_read += read as u64;
        }
        let range = (at - self.start) as usize..(at - self.start) as usize + len;
        (range.end <= self.held.len()).then(|| self.held.slice(range))
    }
}
