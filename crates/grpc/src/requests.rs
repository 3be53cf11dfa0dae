//! Reading a call's requests, each within the limits and on its connection's account.
//!
//! tonic would buffer and decode a request before anything could count it, and keep a stream's largest
//! buffer for as long as the stream lasts. So it gets an empty request, and the real ones are read here.
//! The limit on a request and its charge are those of its decompressed size.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use prost::{DecodeError, Message};
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, limits};
use stratalog_compress::wire::{Codec, HEADER_BYTES};
use tonic::Status;
use tonic::body::Body;

use crate::memory::{Account, Charge, Reading};
use crate::shape::Shape;

/// At most what a list item takes once it is decoded.
const ITEM_BYTES: usize = 256;

/// A request's body, which tells its account how far it is read.
pub struct Metered {
    body: Body,
    account: Arc<Account>,
    reading: Reading,
}

impl Metered {
    pub fn new(body: Body, account: Arc<Account>) -> Metered {
        account.note_read(0, Reading::Not, Reading::Behind);
        Metered {
            body,
            account,
            reading: Reading::Behind,
        }
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let (bytes, now) = match &frame {
            Poll::Pending => (0, Reading::Waiting),
            Poll::Ready(Some(Ok(frame))) => {
                (frame.data_ref().map_or(0, Bytes::len), Reading::Behind)
            }
            Poll::Ready(_) => (0, Reading::Not),
        };
        let before = std::mem::replace(&mut self.reading, now);
        self.account.note_read(bytes, before, now);
        frame
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.account.note_read(0, self.reading, Reading::Not);
    }
}

pub struct Requests {
    body: Metered,
    shape: &'static Shape,
    codec: Option<Codec>,
    /// What is left of the body's last frame.
    ahead: Bytes,
}

/// What comes before a message.
#[derive(Clone, Copy)]
struct Header {
    length: usize,
    codec: Option<Codec>,
}

/// What a decoded request costs, until this is dropped.
pub type Cost = [Charge; 2];

impl Requests {
    pub fn new(body: Metered, shape: &'static Shape, codec: Option<Codec>) -> Requests {
        let ahead = Bytes::new();
        Requests {
            body,
            shape,
            codec,
            ahead,
        }
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.body.account
    }

    /// The request of a call that takes one. It is refused while memory is short.
    pub async fn only<T: Message + Default>(mut self) -> Result<(T, Cost), Status> {
        let header = self.header().await?;
        let header = header.ok_or_else(|| invalid("the call has no request"))?;
        let request = self.message(header, Account::has_room).await?;
        // Some clients take an answer that comes before they have finished sending for a failure.
        match self.header().await? {
            None => Ok(request),
            Some(_) => Err(invalid("the call takes one request, and has more")),
        }
    }

    /// The next request of a stream.
    pub async fn next<T: Message + Default>(&mut self) -> Result<Option<(T, Cost)>, Status> {
        match self.header().await? {
            Some(header) => self.message(header, |_, _| true).await.map(Some),
            None => Ok(None),
        }
    }

    async fn header(&mut self) -> Result<Option<Header>, Status> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let (mut header, mut filled) = ([0; HEADER_BYTES], 0);
        self.take(HEADER_BYTES, |part| {
            header[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        })
        .await?;
        let [flag, length @ ..] = header;
        let codec = self.codec.filter(|_| flag == 1);
        match u32::from_be_bytes(length) as usize {
            _ if flag != 0 && codec.is_none() => Err(invalid(
                "the request is compressed without a grpc-encoding, or is not gRPC",
            )),
            length @ ..=limits::REQUEST_BYTES => Ok(Some(Header { length, codec })),
            length => Err(beyond(format!(
                "the request is {length} bytes long; the limit is {}",
                limits::REQUEST_BYTES
            ))),
        }
    }

    async fn message<T: Message + Default>(
        &mut self,
        Header { length, codec }: Header,
        has_room: fn(&Account, usize) -> bool,
    ) -> Result<(T, Cost), Status> {
        let admit = move |account: &Arc<Account>, bytes| {
            (has_room(account, bytes).then(|| account.charge(bytes))).ok_or_else(busy)
        };
        let mut encoded = admit(self.account(), length)?;
        let mut message = Vec::with_capacity(length);
        self.take(length, |part| message.extend_from_slice(part))
            .await?;
        if let Some(codec) = codec {
            let account = self.account().clone();
            let admit = move |plain: Vec<u8>| match account.is_closed() {
                true => Err(busy()),
                false => Ok((admit(&account, plain.len())?, plain)),
            };
            let plain = codec.decompress(message.into(), limits::REQUEST_BYTES, admit);
            (encoded, message) = Box::pin(plain).await??;
        }
        let items = self.shape.count_items(&message);
        if items > limits::LIST_ITEMS {
            return Err(beyond(format!(
                "the request's lists have over {} items, which is the limit; send fewer at a time",
                limits::LIST_ITEMS
            )));
        }
        let decoded = self.account().charge(items * ITEM_BYTES);
        if self.account().is_closed() {
            return Err(busy());
        }
        let request = decode(message.into());
        let request =
            request.map_err(|cause| invalid(&format!("the request is malformed: {cause}")))?;
        Ok((request, [encoded, decoded]))
    }

    /// Hands the next `length` bytes to `keep`, in parts.
    async fn take(&mut self, mut length: usize, mut keep: impl FnMut(&[u8])) -> Result<(), Status> {
        while length > 0 {
            if !self.has_more().await? {
                return Err(invalid("the request is cut short"));
            }
            let part = self.ahead.split_to(length.min(self.ahead.len()));
            length -= part.len();
            keep(&part);
        }
        Ok(())
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.ahead.is_empty() {
            let body = &mut self.body;
            match std::future::poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await {
                Some(frame) => self.ahead = frame?.into_data().unwrap_or_default(),
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// A request's batches are slices of `message`, unless they would keep much else in memory.
fn decode<T: Message + Default>(message: Bytes) -> Result<T, DecodeError> {
    const WORTH_CHECKING: usize = 16 << 10;
    let request = T::decode(message.clone())?;
    match message.len() >= WORTH_CHECKING && request.encoded_len() < message.len() / 2 {
        true => T::decode(&message[..]),
        false => Ok(request),
    }
}

fn invalid(message: &str) -> Status {
    Error::new(ErrorReason::InvalidArgument, message).into()
}

fn beyond(message: String) -> Status {
    Error::new(ErrorReason::LimitExceeded, message).into()
}

fn busy() -> Status {
    let message = "the node holds all that --client-memory allows; try again shortly";
    Error::new(ErrorReason::Unavailable, message).into()
}

#[cfg(test)]
mod tests {
    use stratalog_api::v1::ProduceRequest;

    use super::*;

    #[test]
    fn a_batch_is_copied_only_out_of_a_request_that_is_mostly_padding() {
        let request = ProduceRequest {
            batch: vec![vec![7; 20_000].into()],
            ..Default::default()
        };
        for (padding, is_shared) in [(0, true), (100_000, false)] {
            let mut message = request.encode_to_vec();
            prost::encoding::bytes::encode(999, &vec![0u8; padding], &mut message);
            let message = Bytes::from(message);
            let decoded: ProduceRequest = decode(message.clone()).unwrap();
            let batch = decoded.batch[0].as_ptr();
            assert_eq!(message.as_ptr_range().contains(&batch), is_shared);
            assert_eq!(decoded, request);
        }
    }
}
