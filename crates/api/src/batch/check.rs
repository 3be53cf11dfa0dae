//! Admission of a batch: one pass, with no allocation, after which no decoder can trip on it.

use super::Traits;
use super::wire::{self, take_field, take_record};
use crate::limits::{HEADERS, RECORD_BYTES, ROUTING_KEY_BYTES};
use crate::v1::ErrorReason;
use crate::{Error, REPLY_TO, REPLY_TO_BYTES};

/// Room for the tags and lengths of a record at the limit. Anything beyond it is padding or
/// unknown fields, and counts against the limit.
const FRAMING_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub enum Fault {
    Malformed(&'static str),
    TooLarge(usize),
    TooManyHeaders(usize),
    LongRoutingKey(usize),
}

impl Fault {
    #[cold]
    pub fn into_error(self, subject: &str) -> Error {
        let (reason, fault) = match self {
            Self::Malformed(how) => (ErrorReason::MalformedBatch, format!("is malformed: {how}")),
            Self::TooLarge(bytes) => (
                ErrorReason::LimitExceeded,
                format!("is {bytes} bytes; the limit for a record is {RECORD_BYTES} (3 MiB)"),
            ),
            Self::TooManyHeaders(count) => (
                ErrorReason::LimitExceeded,
                format!("has {count} headers; the limit is {HEADERS}"),
            ),
            Self::LongRoutingKey(bytes) => (
                ErrorReason::LimitExceeded,
                format!("has a routing key of {bytes} bytes; the limit is {ROUTING_KEY_BYTES}"),
            ),
        };
        Error::new(reason, format!("{subject} {fault}"))
    }
}

const BAD_FIELD: Fault = Fault::Malformed("a field is cut short or is not protobuf");
const BAD_TYPE: Fault = Fault::Malformed("a field has the wrong wire type");

/// How many records there are, and what they have.
pub fn count_valid_records(mut batch: &[u8]) -> Result<(u32, Traits), Error> {
    let (mut count, mut traits) = (0, Traits::default());
    while !batch.is_empty() {
        take_record(&mut batch)
            .ok_or(Fault::Malformed("it is cut short or is not a Record"))
            .and_then(|fields| check_record(fields, &mut traits))
            .map_err(move |fault| fault.into_error(&format!("record {count} of the batch")))?;
        count += 1;
    }
    Ok((count, traits))
}

#[inline]
pub fn check_limits(content_bytes: usize, headers: usize) -> Result<(), Fault> {
    if content_bytes > RECORD_BYTES {
        Err(Fault::TooLarge(content_bytes))
    } else if headers > HEADERS {
        Err(Fault::TooManyHeaders(headers))
    } else {
        Ok(())
    }
}

#[inline]
pub fn check_routing_key(bytes: usize) -> Result<usize, Fault> {
    match bytes {
        0..=ROUTING_KEY_BYTES => Ok(bytes),
        _ => Err(Fault::LongRoutingKey(bytes)),
    }
}

/// The broker adds such a header to a request, so a record's first one counts towards no limit.
#[inline]
pub fn is_reply_address(name: &[u8], value: &[u8]) -> bool {
    value.len() == REPLY_TO_BYTES && name == REPLY_TO.as_bytes()
}

#[inline(always)]
fn check_record(mut fields: &[u8], traits: &mut Traits) -> Result<(), Fault> {
    let at_least = fields.len().saturating_sub(FRAMING_BYTES);
    let (mut content_bytes, mut headers, mut has_address) = (0, 0, false);
    while !fields.is_empty() {
        let field = take_field(&mut fields).ok_or(BAD_FIELD)?;
        content_bytes += match field.tag {
            wire::KEY | wire::VALUE => field.bytes.len(),
            wire::HEADER => match check_header(field.bytes)? {
                (_, true) if !has_address => {
                    has_address = true;
                    0
                }
                (bytes, _) => {
                    headers += 1;
                    bytes
                }
            },
            wire::ID => {
                traits.has_ids = true;
                check_text(field.bytes, "its id is not UTF-8")?
            }
            wire::ROUTING_KEY => {
                check_routing_key(check_text(field.bytes, "its routing key is not UTF-8")?)?
            }
            wire::TIMESTAMP => 0,
            wire::TTL => {
                traits.has_ttl = true;
                0
            }
            other => check_unknown(other, wire::TTL)?,
        };
    }
    check_limits(content_bytes.max(at_least), headers)
}

/// A header's bytes, and whether it is a reply address and nothing more.
fn check_header(mut fields: &[u8]) -> Result<(usize, bool), Fault> {
    let (mut content_bytes, mut name, mut value) = (0, &[][..], &[][..]);
    while !fields.is_empty() {
        let field = take_field(&mut fields).ok_or(BAD_FIELD)?;
        content_bytes += match field.tag {
            wire::HEADER_NAME => {
                name = field.bytes;
                check_text(name, "a header's name is not UTF-8")?
            }
            wire::HEADER_VALUE => {
                value = field.bytes;
                value.len()
            }
            other => check_unknown(other, wire::HEADER_VALUE)?,
        };
    }
    let is_address = is_reply_address(name, value) && content_bytes == name.len() + value.len();
    Ok((content_bytes, is_address))
}

#[inline]
fn check_text(bytes: &[u8], fault: &'static str) -> Result<usize, Fault> {
    if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
        Ok(bytes.len())
    } else {
        Err(Fault::Malformed(fault))
    }
}

/// Fields after the last known one come from a newer client, and are kept.
fn check_unknown(tag: u32, last_known_tag: u32) -> Result<usize, Fault> {
    if tag >> 3 > last_known_tag >> 3 {
        Ok(0)
    } else {
        Err(BAD_TYPE)
    }
}
