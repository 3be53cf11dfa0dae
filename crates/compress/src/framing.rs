//! gRPC's messages in an HTTP/2 body, whose frames may cut them anywhere:
//!
//! ```text
//! 0  u8   1 if it is compressed, and else 0
//! 1  u32  length, big-endian
//! 5       the message
//! ```

use std::mem;

use bytes::{Buf, Bytes};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tonic::Status;
use tonic::codegen::http::HeaderMap;

pub const HEADER_BYTES: usize = 5;
pub const PLAIN: u8 = 0;
pub const COMPRESSED: u8 = 1;
/// A producer's full batch.
pub(crate) const WORTH_SHARING: usize = 1 << 20;

/// What comes before a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub flag: u8,
    pub length: usize,
}

impl Header {
    /// The one that `bytes` begin with.
    pub fn of(bytes: &[u8]) -> Option<Header> {
        bytes.first_chunk().copied().map(Header::from_bytes)
    }

    fn from_bytes([flag, length @ ..]: [u8; HEADER_BYTES]) -> Header {
        let length = u32::from_be_bytes(length) as usize;
        Header { flag, length }
    }

    /// A buffer that holds it, with room for `more` bytes.
    pub fn buffer(self, more: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + more);
        bytes.push(self.flag);
        bytes.extend((self.length as u32).to_be_bytes());
        bytes
    }
}

/// `message` behind its header, in a buffer of just that size.
pub(crate) fn framed(flag: u8, message: &[u8]) -> Bytes {
    let length = message.len();
    let mut bytes = Header { flag, length }.buffer(length);
    bytes.extend_from_slice(message);
    bytes.into()
}

/// Reads a body's messages, each in two steps, so that a caller can find room for it in between.
pub struct Messages<B> {
    body: B,
    /// What is left of the body's last frame.
    ahead: Bytes,
    trailers: Option<HeaderMap>,
    cut_short: fn() -> Status,
}

impl<B: Body<Data = Bytes, Error = Status> + Unpin> Messages<B> {
    /// `cut_short` is the failure if `body` ends within a message.
    pub fn new(body: B, cut_short: fn() -> Status) -> Self {
        Messages {
            body,
            ahead: Bytes::new(),
            trailers: None,
            cut_short,
        }
    }

    pub fn body(&self) -> &B {
        &self.body
    }

    /// The header of the next message, which may have up to `limit` bytes, or `None` at the end.
    pub async fn header(&mut self, limit: usize) -> Result<Option<Header>, Status> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let (mut bytes, mut filled) = ([0; HEADER_BYTES], 0);
        self.take(HEADER_BYTES, |ahead, len| {
            bytes[filled..][..len].copy_from_slice(&ahead[..len]);
            filled += len;
        })
        .await?;
        let header @ Header { length, .. } = Header::from_bytes(bytes);
        if length > limit {
            let message = format!("the message is {length} bytes long; the limit is {limit}");
            return Err(Error::new(ErrorReason::LimitExceeded, message).into());
        }
        Ok(Some(header))
    }

    /// The `header` that was just read, and its message. It is a copy, so it keeps nothing else in memory.
    pub(crate) async fn framed(&mut self, header: Header) -> Result<Bytes, Status> {
        let mut bytes = header.buffer(header.length);
        self.take(header.length, |ahead, len| {
            bytes.extend_from_slice(&ahead[..len])
        })
        .await?;
        Ok(bytes.into())
    }

    /// The message of the `header` that was just read. Only one that is large, and all that is left
    /// of the body's frame, stays in that buffer, which is then at most a few times its size.
    pub async fn message(&mut self, header: Header) -> Result<Bytes, Status> {
        match header.length >= WORTH_SHARING && header.length == self.ahead.len() {
            true => Ok(mem::take(&mut self.ahead)),
            false => Ok(self.framed(header).await?.split_off(HEADER_BYTES)),
        }
    }

    /// The message of the `header` that was just read, in the body's own buffers.
    pub async fn parts(&mut self, header: Header) -> Result<Vec<Bytes>, Status> {
        let mut parts = Vec::new();
        self.take(header.length, |ahead, len| parts.push(ahead.slice(..len)))
            .await?;
        Ok(parts)
    }

    /// What the body ended with.
    pub fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.trailers.take()
    }

    /// Hands the next `length` bytes to `keep`, in parts: each is so many bytes at the front of a buffer.
    async fn take(
        &mut self,
        mut length: usize,
        mut keep: impl FnMut(&Bytes, usize),
    ) -> Result<(), Status> {
        while length > 0 {
            if !self.has_more().await? {
                return Err((self.cut_short)());
            }
            let part = length.min(self.ahead.len());
            keep(&self.ahead, part);
            length -= part;
            self.ahead.advance(part);
            if self.ahead.is_empty() {
                // Even an empty slice would keep its frame in memory.
                self.ahead = Bytes::new();
            }
        }
        Ok(())
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.ahead.is_empty() {
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.ahead = data,
                last => {
                    self.trailers = last.and_then(|last| last.err()?.into_trailers().ok());
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
