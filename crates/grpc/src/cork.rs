//! Sending a large reply in large packets, to a client that takes only HTTP/2's smallest frames.
//!
//! The stubs of Go and Java are such clients. HTTP/2 writes and flushes each frame by itself, and
//! each would be a packet that wakes the reader. So a full frame corks the socket, until a flush
//! comes that does not follow one. HTTP/2 flushes once more when it has nothing left to write.

use std::io;
use std::mem;
use std::os::fd::AsFd;

use socket2::SockRef;

use crate::SMALL_FRAME_BYTES;

/// With the frame's header.
const FULL_FRAME_BYTES: usize = 9 + SMALL_FRAME_BYTES as usize;

#[derive(Default)]
pub struct Cork {
    is_in: bool,
    is_after_full_frame: bool,
}

impl Cork {
    pub fn before_write(&mut self, socket: &impl AsFd, bytes: usize) -> io::Result<()> {
        self.is_after_full_frame = bytes == FULL_FRAME_BYTES;
        self.set(socket, self.is_in || self.is_after_full_frame)
    }

    pub fn before_flush(&mut self, socket: &impl AsFd) -> io::Result<()> {
        let may_go_on = mem::take(&mut self.is_after_full_frame);
        self.set(socket, may_go_on)
    }

    fn set(&mut self, socket: &impl AsFd, is_in: bool) -> io::Result<()> {
        match mem::replace(&mut self.is_in, is_in) == is_in {
            true => Ok(()),
            false => SockRef::from(socket).set_tcp_cork(is_in),
        }
    }
}
