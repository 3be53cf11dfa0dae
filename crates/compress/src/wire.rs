//! gRPC's own compression. A call's `grpc-encoding` header names a codec, and each message says
//! whether it went through it:
//!
//! ```text
//! 0  u8   1 if it is compressed
//! 1  u32  length, big-endian
//! 5       the message
//! ```
//!
//! tonic's would run on the async workers, with a new context for each message and outside the
//! front end's count of memory.

use std::io::{Read, Write};
use std::str::FromStr;

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

use crate::pool::SHORT_DECOMPRESSION_BYTES;
use crate::{WORTH_COMPRESSING_BYTES, compressing, zstandard};

pub const HEADER_BYTES: usize = 5;
pub const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
pub const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
pub const ACCEPTED: HeaderValue = HeaderValue::from_static("zstd,gzip,identity");

/// The fastest at which zlib-rs builds its codes from the data.
const GZIP_LEVEL: u32 = 2;
/// 16 MiB. No message could use a larger window than that.
const ZSTD_WINDOW_LOG: u32 = 24;

/// A compression of gRPC messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl FromStr for Codec {
    type Err = Error;

    fn from_str(name: &str) -> Result<Codec, Error> {
        let mut known = [Codec::Gzip, Codec::Zstd].into_iter();
        let found = known.find(|known| known.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| invalid("expected gzip or zstd".into()))
    }
}

impl Codec {
    pub fn name(self) -> &'static str {
        match self {
            Codec::Gzip => "gzip",
            Codec::Zstd => "zstd",
        }
    }

    pub fn header_value(self) -> HeaderValue {
        HeaderValue::from_static(self.name())
    }

    /// Takes the `grpc-encoding` out of `headers`, so that tonic sees a plain call.
    pub fn take_from(headers: &mut HeaderMap) -> Result<Option<Codec>, Status> {
        let Some(name) = headers.remove(ENCODING).filter(|name| name != "identity") else {
            return Ok(None);
        };
        let codec = name.to_str().ok().and_then(|name| name.parse().ok());
        // The protocol prescribes this code.
        let unknown = || format!("grpc-encoding {name:?} is not supported; use gzip or zstd");
        (codec.map(Some)).ok_or_else(|| Status::unimplemented(unknown()))
    }

    /// Whether the sender of `headers` can read it.
    pub fn is_accepted_by(self, headers: &HeaderMap) -> bool {
        let lists = headers.get_all(ACCEPT_ENCODING).into_iter();
        let mut names = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
        names.any(|name| name.trim().eq_ignore_ascii_case(self.name()))
    }

    /// `body` with its messages compressed, but for those that would not shrink.
    pub fn compress_body(self, body: Body) -> Body {
        recode(body, usize::MAX, move |message| {
            let bytes = message.len();
            compressing(bytes, move || Ok(self.compress_message(message)))
        })
    }

    /// `body` with its messages plain. It fails at one of over `limit` bytes.
    pub fn decompress_body(self, body: Body, limit: usize) -> Body {
        recode(body, limit, move |mut message| async move {
            if message[0] != 1 {
                return Ok(message);
            }
            let frame = |plain: Vec<u8>| {
                let length = (plain.len() as u32).to_be_bytes();
                [&[0][..], &length, &plain].concat().into()
            };
            message.advance(HEADER_BYTES);
            self.decompress(message, limit, frame).await
        })
    }

    /// Decompresses a message of up to `limit` bytes. `then` gets it on the thread that did so, so
    /// that a caller can count its memory before more is made.
    pub async fn decompress<T: Send + 'static>(
        self,
        packed: Bytes,
        limit: usize,
        then: impl FnOnce(Vec<u8>) -> T + Send + 'static,
    ) -> Result<T, Error> {
        // How long the work is shows only in doing it.
        if packed.len() <= SHORT_DECOMPRESSION_BYTES / 8
            && let Some(plain) = self.inflate(&packed, limit.min(SHORT_DECOMPRESSION_BYTES))?
        {
            return Ok(then(plain));
        }
        let inflate = move || self.inflate(&packed, limit).map(|plain| plain.map(then));
        // On a node this is a request, so it waits with the producers.
        compressing(usize::MAX, inflate).await?.ok_or_else(|| {
            let message = format!("decompressed, the message is over the limit of {limit} bytes");
            Error::new(ErrorReason::LimitExceeded, message)
        })
    }

    /// `message` starts with its header, and so does the result.
    fn compress_message(self, message: Bytes) -> Bytes {
        let plain = &message[HEADER_BYTES..];
        if message[0] != 0 || plain.len() < WORTH_COMPRESSING_BYTES {
            return message;
        }
        let mut out = vec![1; HEADER_BYTES];
        match self {
            Codec::Zstd => zstandard::compress(plain, &mut out),
            Codec::Gzip => {
                let level = flate2::Compression::new(GZIP_LEVEL);
                let mut encoder = flate2::write::GzEncoder::new(&mut out, level);
                let written = encoder.write_all(plain).and_then(|()| encoder.try_finish());
                written.expect("a vector has room");
            }
        }
        if out.len() >= message.len() {
            return message;
        }
        let length = (out.len() - HEADER_BYTES) as u32;
        (&mut out[1..]).put_u32(length);
        // A copy, since the front end counts a reply by its length.
        Bytes::copy_from_slice(&out)
    }

    /// `None` if there are more than `limit` bytes.
    fn inflate(self, packed: &[u8], limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let read = |decoder: &mut dyn Read| {
            let mut plain = Vec::new();
            decoder.take(limit as u64 + 1).read_to_end(&mut plain)?;
            Ok((plain.len() <= limit).then(|| plain.into_boxed_slice().into_vec()))
        };
        let inflated = match (self, stated_zstd_length(packed)) {
            (Codec::Gzip, _) => read(&mut flate2::bufread::MultiGzDecoder::new(packed)),
            (Codec::Zstd, Some(length)) if length > limit as u64 => Ok(None),
            (Codec::Zstd, Some(length)) => zstandard::decompress(packed, length as usize)
                .map(Some)
                .map_err(std::io::Error::other),
            (Codec::Zstd, None) => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                read(&mut decoder)
            }),
        };
        let name = self.name();
        inflated.map_err(|cause| invalid(format!("the message is not valid {name}: {cause}")))
    }
}

/// The length that `packed` claims, if it is one zstd frame. An encoder that streams states none.
fn stated_zstd_length(packed: &[u8]) -> Option<u64> {
    let length = get_frame_content_size(packed).ok()??;
    (find_frame_compressed_size(packed) == Ok(packed.len())).then_some(length)
}

/// `body` with each message, header included, put through `change`.
fn recode<Changed: Future<Output = Result<Bytes, Error>> + Send>(
    body: Body,
    limit: usize,
    change: impl Fn(Bytes) -> Changed + Copy + Send + 'static,
) -> Body {
    // A failure that is all in its headers has to stay that way.
    if body.is_end_stream() {
        return body;
    }
    let ahead = Bytes::new();
    let frames = stream::try_unfold(Messages { body, ahead }, move |mut messages| async move {
        let frame = match messages.next(limit).await?.map(Frame::into_data) {
            Some(Ok(message)) => Frame::data(change(message).await?),
            Some(Err(trailers)) => trailers,
            None => return Ok::<_, Status>(None),
        };
        Ok(Some((frame, messages)))
    });
    Body::new(StreamBody::new(frames))
}

struct Messages {
    body: Body,
    /// What is left of the body's last frame.
    ahead: Bytes,
}

impl Messages {
    /// A frame with one whole message, or the trailers.
    async fn next(&mut self, limit: usize) -> Result<Option<Frame<Bytes>>, Status> {
        let mut message = Vec::new();
        loop {
            if message.is_empty()
                && let Some(size) = size_of(&self.ahead, limit)?
                && size <= self.ahead.len()
            {
                return Ok(Some(Frame::data(self.ahead.split_to(size))));
            }
            let size = size_of(&message, limit)?;
            if size == Some(message.len()) {
                return Ok(Some(Frame::data(message.into())));
            }
            if !self.ahead.is_empty() {
                let lacking = size.unwrap_or(HEADER_BYTES) - message.len();
                message.reserve_exact(lacking);
                message.put((&mut self.ahead).take(lacking));
                continue;
            }
            // Even an empty slice would keep its frame in memory.
            self.ahead = Bytes::new();
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.ahead = data,
                Some(Err(trailers)) => return Ok(Some(trailers)),
                None if message.is_empty() => return Ok(None),
                None => return Err(Status::unavailable("a message is cut short")),
            }
        }
    }
}

/// The size, with its header, of the message that `bytes` begin, if they have that header.
fn size_of(bytes: &[u8], limit: usize) -> Result<Option<usize>, Error> {
    let length = bytes.get(1..HEADER_BYTES);
    match length.map(|mut length| length.get_u32() as usize) {
        Some(length) if length > limit => {
            let message = format!("the message is {length} bytes long; the limit is {limit}");
            Err(Error::new(ErrorReason::LimitExceeded, message))
        }
        length => Ok(length.map(|length| HEADER_BYTES + length)),
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorReason::InvalidArgument, message)
}
