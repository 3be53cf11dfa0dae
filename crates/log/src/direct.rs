//! Reading frames past the page cache, into buffers that are used again.
//!
//! Every failure is just `None`: the caller then reads through the map, which says what is damaged.

use bytes::Bytes;

use crate::disk::{Access, BLOCK, Disk, File, LogFile};
use crate::frame::{HEADER_LEN, Header};
use crate::{Frame, ReadBuffers, scheduling};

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
        let bytes = self.bytes(at, header.frame_len(), ahead)?;
        header.frame(&self.buffers.share_or_copy(bytes), 0).ok()
    }

    /// `len` bytes from `at`. If it has to read, it takes `ahead` more.
    pub fn bytes(&mut self, at: u64, len: usize, ahead: usize) -> Option<Bytes> {
        if at < self.start || (at - self.start) as usize + len > self.held.len() {
            (self.held, self.start) = (Bytes::new(), at - at % BLOCK as u64);
            let wanted = ((at - self.start) as usize + len + ahead).next_multiple_of(BLOCK);
            let mut loan = self.buffers.lend(wanted)?;
            let read = self
                .file
                .read(self.start, &mut loan.as_mut()[..wanted])
                .ok()?;
            self.held = Bytes::from_owner(loan).slice(..read);
            self.bytes_read += read as u64;
        }
        let range = (at - self.start) as usize..(at - self.start) as usize + len;
        (range.end <= self.held.len()).then(|| self.held.slice(range))
    }
}
