//! A call's replies, on its connection's account until they are written.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::Frame;
use stratalog_api::Error;
use stratalog_compress::wire::{Codec, ENCODING};
use tonic::body::Body;
use tonic::codegen::http::{self, HeaderMap};
use tonic::{Response, Status};

use crate::gate::Handover;
use crate::memory::{Account, Charge};

/// Streams `replies` until their first error, each from a buffer of its own. tonic's encoder would keep
/// its largest for as long as the stream lasts, which is a megabyte for each consumer that has gone idle.
pub fn streamed<T: Send + 'static>(
    replies: BoxStream<'static, Result<T, Error>>,
    pieces: fn(T) -> Vec<Bytes>,
) -> Response<stream::Empty<Result<T, Status>>> {
    let mut response = Response::new(stream::empty());
    let pieces = replies.map_ok(move |reply| stream::iter(pieces(reply)).map(Ok));
    let body = Body::new(Encoded(Some(pieces.try_flatten().boxed())));
    response.extensions_mut().insert(Handover::new(body));
    response
}

struct Encoded(Option<BoxStream<'static, Result<Bytes, Error>>>);

impl http_body::Body for Encoded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(replies) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let status = match ready!(replies.poll_next_unpin(context)) {
            Some(Ok(piece)) => return Poll::Ready(Some(Ok(Frame::data(piece)))),
            Some(Err(error)) => error.into(),
            None => Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        let added = status.add_header(&mut trailers);
        Poll::Ready(Some(added.map(|()| Frame::trailers(trailers))))
    }
}

/// `response`, whose replies go on `account`. `call` is kept until the last of them is written.
pub fn charged(
    response: http::Response<Body>,
    account: Arc<Account>,
    call: Charge,
    codec: Option<Codec>,
) -> http::Response<Charged> {
    let (mut parts, body) = response.into_parts();
    let (body, weight) = match Handover::take_from(&mut parts.extensions) {
        // Behind each reply that HTTP/2 holds, about two more have been read and wait.
        Some(streamed) => (streamed, 3),
        None => (body, 1),
    };
    let (body, weight) = match codec {
        None => (body, weight),
        Some(codec) => {
            parts.headers.insert(ENCODING, codec.header_value());
            let plain = Uncompressed {
                body,
                weight,
                account: account.clone(),
                last: None,
            };
            (codec.compress_body(Body::new(plain)), 1)
        }
    };
    let call = Arc::new(call);
    http::Response::from_parts(
        parts,
        Charged {
            body,
            weight,
            account,
            call,
        },
    )
}

/// Replies on their way to be compressed. Each is charged until the next is asked for.
struct Uncompressed {
    body: Body,
    weight: usize,
    account: Arc<Account>,
    last: Option<Charge>,
}

impl http_body::Body for Uncompressed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.last = None;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let data = (frame.iter().flatten()).find_map(Frame::data_ref);
        self.last = data.map(|data| self.account.charge(data.len() * self.weight));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

pub struct Charged {
    body: Body,
    weight: usize,
    account: Arc<Account>,
    call: Arc<Charge>,
}

struct Unwritten {
    bytes: Bytes,
    _charges: (Charge, Arc<Charge>),
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl http_body::Body for Charged {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.account.is_closed() {
            return Poll::Ready(Some(Err(Status::unavailable("the connection is closed"))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let charge = |bytes: Bytes| {
            let _charges = (
                self.account.charge(bytes.len() * self.weight),
                self.call.clone(),
            );
            Bytes::from_owner(Unwritten { bytes, _charges })
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(charge))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
