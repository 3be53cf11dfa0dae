//! gRPC's own compression. A call's `grpc-encoding` header names a codec, and each message says
//! whether it went through it.
//!
//! tonic's would run on the async workers, with a new context for each message and outside the
//! front end's count of memory.

use std::io::{Read, Write};
use std::str::FromStr;

use bytes::{Buf, Bytes};
use futures_util::stream;
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

use crate::framing::{COMPRESSED, HEADER_BYTES, Messages, PLAIN, framed};
use crate::pool::SHORT_DECOMPRESSION_BYTES;
use crate::{WORTH_COMPRESSING_BYTES, compressing, zstandard};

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
            if message[0] != COMPRESSED {
                return Ok(message);
            }
            let frame = |plain: Vec<u8>| framed(PLAIN, &plain);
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
        if message[0] != PLAIN || plain.len() < WORTH_COMPRESSING_BYTES {
            return message;
        }
        let mut out = Vec::new();
        match self {
            Codec::Zstd => zstandard::compress(plain, &mut out),
            Codec::Gzip => {
                let level = flate2::Compression::new(GZIP_LEVEL);
                let mut encoder = flate2::write::GzEncoder::new(&mut out, level);
                let written = encoder.write_all(plain).and_then(|()| encoder.try_finish());
                written.expect("a vector has room");
            }
        }
        match out.len() < plain.len() {
            true => framed(COMPRESSED, &out),
            false => message,
        }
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
    let messages = Messages::new(body, || Status::unavailable("a message is cut short"));
    let frames = stream::try_unfold(Some(messages), move |messages| async move {
        let Some(mut messages) = messages else {
            return Ok::<_, Status>(None);
        };
        let Some(header) = messages.header(limit).await? else {
            let trailers = messages.take_trailers();
            return Ok(trailers.map(|trailers| (Frame::trailers(trailers), None)));
        };
        let message = messages.framed(header).await?;
        let changed = change(message).await?;
        Ok(Some((Frame::data(changed), Some(messages))))
    });
    Body::new(StreamBody::new(frames))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorReason::InvalidArgument, message)
}
