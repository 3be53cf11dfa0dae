//! Reading a call's requests, each within the limits and on its connection's account.
//!
//! tonic would buffer and decode a request before anything could count it, and keep a stream's largest
//! buffer for as long as the stream lasts. So it gets an empty request, and the real ones are read here.
//! The limit on a request and its charge are those of its decompressed size.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use prost::{DecodeError, Message};
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, limits};
use stratalog_compress::framing::{COMPRESSED, Header, Messages, PLAIN};
use stratalog_compress::wire::Codec;
use tonic::Status;
use tonic::body::Body;

use crate::SMALL_FRAME_BYTES;
use crate::memory::{Account, Charge, Reading};
use crate::shape::Shape;

/// At most what a list item takes once it is decoded.
const ITEM_BYTES: usize = 256;

/// A request's body, which tells its account how far it is read.
pub struct Metered {
    body: Body,
    account: Arc<Account>,
    reading: Reading,
    /// For the last frame, if it is large. All of it stays in memory while any of it is unread.
    frame: Option<Charge>,
}

impl Metered {
    pub fn new(body: Body, account: Arc<Account>) -> Metered {
        account.note_read(0, Reading::Not, Reading::Behind);
        Metered {
            body,
            account,
            reading: Reading::Behind,
            frame: None,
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
        self.frame = None;
        self.frame = (bytes > SMALL_FRAME_BYTES as usize).then(|| self.account.charge(bytes));
        frame
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.account.note_read(0, self.reading, Reading::Not);
    }
}

/// Each request comes with what it costs once it is decoded.
pub struct Requests {
    messages: Messages<Metered>,
    shape: &'static Shape,
    codec: Option<Codec>,
}

impl Requests {
    pub fn new(body: Metered, shape: &'static Shape, codec: Option<Codec>) -> Requests {
        Requests {
            messages: Messages::new(body, || invalid("the request is cut short")),
            shape,
            codec,
        }
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.messages.body().account
    }

    /// The request of a call that takes one. It is refused while memory is short.
    pub async fn only<T: Message + Default>(mut self) -> Result<(T, Charge), Status> {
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
    pub async fn next<T: Message + Default>(&mut self) -> Result<Option<(T, Charge)>, Status> {
        match self.header().await? {
            Some(header) => self.message(header, |_, _| true).await.map(Some),
            None => Ok(None),
        }
    }

    async fn header(&mut self) -> Result<Option<Header>, Status> {
        self.messages.header(limits::REQUEST_BYTES).await
    }

    async fn message<T: Message + Default>(
        &mut self,
        header: Header,
        has_room: fn(&Account, usize) -> bool,
    ) -> Result<(T, Charge), Status> {
        let codec = self.codec.filter(|_| header.flag == COMPRESSED);
        if header.flag != PLAIN && codec.is_none() {
            return Err(invalid(
                "the request is compressed without a grpc-encoding, or is not gRPC",
            ));
        }
        let admit = move |account: &Arc<Account>, bytes| {
            (has_room(account, bytes).then(|| account.charge(bytes))).ok_or_else(busy)
        };
        let mut cost = admit(self.account(), header.length)?;
        let mut message = self.messages.message(header).await?;
        if let Some(codec) = codec {
            let account = self.account().clone();
            let admit = move |plain: Vec<u8>| match account.is_closed() {
                true => Err(busy()),
                false => Ok((admit(&account, plain.len())?, plain.into())),
            };
            let plain = codec.decompress(message, limits::REQUEST_BYTES, admit);
            (cost, message) = Box::pin(plain).await??;
        }
        let items = self.shape.count_items(&message);
        if items > limits::LIST_ITEMS {
            let message = format!(
                "the request's lists have over {} items, which is the limit; send fewer at a time",
                limits::LIST_ITEMS
            );
            return Err(Error::new(ErrorReason::LimitExceeded, message).into());
        }
        cost.grow(items * ITEM_BYTES);
        if self.account().is_closed() {
            return Err(busy());
        }
        let malformed = |cause| invalid(&format!("the request is malformed: {cause}"));
        Ok((decode(message).map_err(malformed)?, cost))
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

fn busy() -> Status {
    let message = "the node holds all that --client-memory allows; try again shortly";
    Error::new(ErrorReason::Unavailable, message).into()
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;
    use stratalog_api::v1::ProduceRequest;
    use stratalog_compress::framing::HEADER_BYTES;

    use super::*;
    use crate::memory::Memory;

    #[tokio::test]
    async fn a_frame_of_many_requests_is_charged_until_the_last_is_read() {
        const MIB: usize = 1 << 20;
        let account = Memory::new(4 * MIB).open(([127, 0, 0, 1], 1).into());
        let empty_requests = Bytes::from(vec![0; MIB / HEADER_BYTES * HEADER_BYTES]);
        let body = Metered::new(Body::new(Full::new(empty_requests)), account.clone());
        let shape = Shape::of_method("/stratalog.v1.RecordService/Produce").unwrap();
        let mut requests = Requests::new(body, shape, None);
        assert!(requests.next::<ProduceRequest>().await.unwrap().is_some());
        assert!(!account.has_room(5 * MIB / 2));
        while requests.next::<ProduceRequest>().await.unwrap().is_some() {}
        assert!(account.has_room(5 * MIB / 2));
    }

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
