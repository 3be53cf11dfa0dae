//! A call's replies, on its connection's account until they are written.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::Frame;
use stratalog_api::Error;
use stratalog_compress::framing::{HEADER_BYTES, Header};
use stratalog_compress::wire::{Codec, ENCODING};
use tonic::body::Body;
use tonic::codegen::http::{self, HeaderMap};
use tonic::{Response, Status};

use crate::gate::Handover;
use crate::memory::{Account, Charge};

/// Streams `replies` until their first error, each from a buffer of its own. tonic's encoder would keep
/// its largest for as long as the stream lasts, which is a megabyte for each consumer that has gone idle.
/// The request is kept that long, and so is its `cost`.
pub fn streamed<T: Send + 'static>(
    replies: BoxStream<'static, Result<T, Error>>,
    pieces: fn(T) -> Vec<Bytes>,
    cost: Charge,
) -> Response<stream::Empty<Result<T, Status>>> {
    let mut response = Response::new(stream::empty());
    let pieces = replies.map_ok(move |reply| stream::iter(pieces(reply)).map(Ok));
    let body = Body::new(Encoded {
        pieces: Some(pieces.try_flatten().boxed()),
        _cost: cost.into_standing(),
    });
    response.extensions_mut().insert(Handover::new(body));
    response
}

struct Encoded {
    pieces: Option<BoxStream<'static, Result<Bytes, Error>>>,
    _cost: Charge,
}

impl http_body::Body for Encoded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(replies) = &mut self.pieces else {
            return Poll::Ready(None);
        };
        let status = match ready!(replies.poll_next_unpin(context)) {
            Some(Ok(piece)) => return Poll::Ready(Some(Ok(Frame::data(piece)))),
            Some(Err(error)) => error.into(),
            None => Status::ok(""),
        };
        self.pieces = None;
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
    let (body, waiting) = match Handover::take_from(&mut parts.extensions) {
        // Behind the replies that HTTP/2 holds, one more has been read and waits.
        Some(streamed) => (streamed, 1),
        None => (body, 0),
    };
    let (body, waiting) = match codec {
        None => (body, waiting),
        Some(codec) => {
            parts.headers.insert(ENCODING, codec.header_value());
            let plain = Uncompressed {
                body,
                meter: Meter::new(account.clone(), waiting),
                last: None,
            };
            (codec.compress_body(Body::new(plain)), 0)
        }
    };
    let call = Arc::new(call);
    http::Response::from_parts(
        parts,
        Charged {
            body,
            meter: Meter::new(account, waiting),
            call,
        },
    )
}

/// Charges for a whole message at its first piece, since the others are in memory already.
struct Meter {
    account: Arc<Account>,
    /// How many messages like the latest have been read and wait behind it.
    waiting: usize,
    /// Their charge, which all unwritten messages share, and the size that it assumes.
    ahead: (Weak<Charge>, usize),
    /// The charges of a message that has more bytes to come, and how many.
    unfinished: Option<(Charges, usize)>,
}

type Charges = [Arc<Charge>; 2];

impl Meter {
    fn new(account: Arc<Account>, waiting: usize) -> Meter {
        Meter {
            account,
            waiting,
            ahead: Default::default(),
            unfinished: None,
        }
    }

    fn charge(&mut self, piece: &[u8]) -> Charges {
        let (charges, bytes) = self.unfinished.take().unwrap_or_else(|| {
            let length = Header::of(piece).map_or(0, |header| header.length);
            let bytes = (HEADER_BYTES + length).max(piece.len());
            let own = Arc::new(self.account.charge(bytes));
            let ahead = (self.waiting > 0).then(|| self.charge_ahead(bytes));
            ([ahead.unwrap_or_else(|| own.clone()), own], bytes)
        });
        self.unfinished = (bytes > piece.len()).then(|| (charges.clone(), bytes - piece.len()));
        charges
    }

    fn charge_ahead(&mut self, bytes: usize) -> Arc<Charge> {
        let (shared, assumed) = &self.ahead;
        let is_alike = bytes.abs_diff(*assumed) <= assumed / 4;
        shared.upgrade().filter(|_| is_alike).unwrap_or_else(|| {
            let charge = Arc::new(self.account.charge(bytes * self.waiting));
            self.ahead = (Arc::downgrade(&charge), bytes);
            charge
        })
    }
}

/// Replies on their way to be compressed. Each is charged until the next is asked for.
struct Uncompressed {
    body: Body,
    meter: Meter,
    last: Option<Charges>,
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
        self.last = data.map(|data| self.meter.charge(data));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

pub struct Charged {
    body: Body,
    meter: Meter,
    call: Arc<Charge>,
}

struct Unwritten {
    bytes: Bytes,
    _charges: (Charges, Arc<Charge>),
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
        if self.meter.account.is_closed() {
            return Poll::Ready(Some(Err(Status::unavailable("the connection is closed"))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let charge = |bytes: Bytes| {
            let _charges = (self.meter.charge(&bytes), self.call.clone());
            Bytes::from_owner(Unwritten { bytes, _charges })
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(charge))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
