//! Sending a large reply in few system calls, to a client that takes only HTTP/2's smallest frames.
//!
//! The stubs of Go and Java are such clients. HTTP/2 writes and flushes each frame by itself, and
//! each would be a packet that wakes the reader. So full frames are held and sent together, at the
//! latest with a flush that does not follow one. HTTP/2 ends each of its turns with a flush.

use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_write_buf;

use crate::SMALL_FRAME_BYTES;
use crate::memory::{Account, Charge};

/// With the frame's header.
const FULL_FRAME_BYTES: usize = 9 + SMALL_FRAME_BYTES as usize;
/// More measured no faster.
const HELD_BYTES: usize = 8 * FULL_FRAME_BYTES;

#[derive(Default)]
pub struct Outgoing {
    held: Option<(BytesMut, Charge)>,
    is_after_full_frame: bool,
}

impl Outgoing {
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut impl AsyncWrite>,
        account: &Arc<Account>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bytes = parts.iter().map(|part| part.len()).sum();
        if (self.held.as_ref()).is_some_and(|(held, _)| held.capacity() - held.len() < bytes) {
            ready!(self.poll_send(context, stream.as_mut()))?;
        }
        self.is_after_full_frame = bytes == FULL_FRAME_BYTES;
        if self.held.is_none() && !self.is_after_full_frame {
            return stream.poll_write_vectored(context, parts);
        }
        let room = || {
            (
                BytesMut::with_capacity(HELD_BYTES),
                account.charge(HELD_BYTES),
            )
        };
        let (held, _) = self.held.get_or_insert_with(room);
        parts.iter().for_each(|part| held.extend_from_slice(part));
        Poll::Ready(Ok(bytes))
    }

    pub fn poll_flush(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut impl AsyncWrite>,
    ) -> Poll<io::Result<()>> {
        if mem::take(&mut self.is_after_full_frame) {
            // Should this flush be the last of a turn, there is another turn.
            context.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_send(context, stream.as_mut()))?;
        stream.poll_flush(context)
    }

    /// Writes all that is held.
    pub fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut impl AsyncWrite>,
    ) -> Poll<io::Result<()>> {
        while let Some((held, _)) = self.held.as_mut().filter(|(held, _)| held.has_remaining()) {
            if ready!(poll_write_buf(stream.as_mut(), context, held))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        self.held = None;
        Poll::Ready(Ok(()))
    }
}
