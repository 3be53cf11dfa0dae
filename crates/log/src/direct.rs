//! Reading frames past the page cache, into buffers that are used again.
//!
//! Every failure is just `None`: the caller then reads through the map, which says what is damaged.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Frame;
use crate::buffer::{Aligned, HUGE_PAGE};
use crate::disk::{Access, BLOCK, Disk, File, LogFile};
use crate::frame::{HEADER_LEN, Header};

/// A frame of this size is handed out in its buffer, and not as a copy.
const WORTH_SHARING: usize = HUGE_PAGE / 4;
/// Readers may keep a shared buffer for long, so beyond this many in use they get copies.
const MOST_SHARED: usize = 16;
const MOST_IN_USE: usize = 32;
/// While readers hold this much in copies, the page cache serves them instead.
const MOST_COPIED_BYTES: usize = 96 << 20;
/// A larger buffer is freed after use.
const LARGEST_KEPT: usize = 2 * HUGE_PAGE;

#[derive(Clone, Default)]
pub(crate) struct ReadBuffers(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    free: Vec<Aligned>,
    in_use: usize,
    copied_bytes: usize,
}

impl ReadBuffers {
    fn lend(&self) -> Option<Loan> {
        let mut pool = self.0.lock();
        (pool.in_use < MOST_IN_USE && pool.copied_bytes < MOST_COPIED_BYTES).then(|| {
            pool.in_use += 1;
            Loan {
                buffer: pool.free.pop().unwrap_or_default(),
                lender: self.clone(),
            }
        })
    }

    fn copy(&self, bytes: &[u8]) -> Bytes {
        self.0.lock().copied_bytes += bytes.len();
        Bytes::from_owner(Copied {
            bytes: bytes.to_vec(),
            counter: self.clone(),
        })
    }

    pub fn free_memory(&self) {
        let free = mem::take(&mut self.0.lock().free);
        drop(free);
    }
}

struct Loan {
    buffer: Aligned,
    lender: ReadBuffers,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.all()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut pool = self.lender.0.lock();
        pool.in_use -= 1;
        if self.buffer.all().len() <= LARGEST_KEPT {
            pool.free.push(mem::take(&mut self.buffer));
        }
    }
}

struct Copied {
    bytes: Vec<u8>,
    counter: ReadBuffers,
}

impl AsRef<[u8]> for Copied {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        self.counter.0.lock().copied_bytes -= self.bytes.len();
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
        if bytes.len() < WORTH_SHARING || self.buffers.0.lock().in_use > MOST_SHARED {
            bytes = self.buffers.copy(&bytes);
        }
        header.frame(&bytes, 0).ok()
    }

    /// `len` bytes from `at`. If it has to read, it takes `ahead` more.
    pub fn bytes(&mut self, at: u64, len: usize, ahead: usize) -> Option<Bytes> {
        if at < self.start || (at - self.start) as usize + len > self.held.len() {
            (self.held, self.start) = (Bytes::new(), at - at % BLOCK as u64);
            let wanted = ((at - self.start) as usize + len + ahead).next_multiple_of(BLOCK);
            let mut loan = self.buffers.lend()?;
            let into = loan.buffer.get(wanted.max(HUGE_PAGE)).ok()?;
            let read = self.file.read(self.start, &mut into[..wanted]).ok()?;
            self.held = Bytes::from_owner(loan).slice(..read);
            self.bytes_read += read as u64;
        }
        let range = (at - self.start) as usize..(at - self.start) as usize + len;
        (range.end <= self.held.len()).then(|| self.held.slice(range))
    }
}
