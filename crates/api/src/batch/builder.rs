//! Writing records straight into a batch, with no allocation for each.

use bytes::Bytes;

use super::check::{check_limits, check_routing_key, is_reply_address};
use super::wire::{self, bytes_size, number_size, put_bytes, put_number};
use super::{Batch, RecordView};
use crate::{Error, v1};

/// A record to be written, borrowing its parts.
///
/// ```
/// # use stratalog_api::NewRecord;
/// let record = NewRecord::new("paid").key("order-17").id("payment-3");
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    /// Records with the same key go to the same partition, in order.
    pub key: Option<&'a [u8]>,
    /// The content.
    pub value: &'a [u8],
    /// Named values that travel with the record.
    pub headers: &'a [v1::Header],
    /// The producer's own time for the record, in Unix milliseconds.
    pub timestamp_ms: Option<i64>,
    /// The producer's name for the record. Empty means none.
    pub id: &'a str,
    /// What exchanges and filters match against. Empty means none.
    pub routing_key: &'a str,
    /// How long the record is worth delivering to a group, in milliseconds.
    pub ttl_ms: Option<u64>,
}

impl<'a> NewRecord<'a> {
    /// A record that has only a value.
    #[inline]
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            value: value.as_ref(),
            ..Self::default()
        }
    }

    /// Sets the key.
    #[inline]
    #[must_use]
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.key = Some(key.as_ref());
        self
    }

    /// Sets the headers.
    #[must_use]
    pub fn headers(mut self, headers: &'a [v1::Header]) -> Self {
        self.headers = headers;
        self
    }

    /// Sets the id.
    #[must_use]
    pub fn id(mut self, id: &'a str) -> Self {
        self.id = id;
        self
    }

    /// Sets the routing key.
    #[must_use]
    pub fn routing_key(mut self, routing_key: &'a str) -> Self {
        self.routing_key = routing_key;
        self
    }

    /// What chooses the record's partition: its key, or else its id.
    #[inline]
    pub fn placement_key(&self) -> Option<&'a [u8]> {
        let id = (!self.id.is_empty()).then_some(self.id.as_bytes());
        self.key.or(id)
    }

    /// Holds the record to the limits that a broker would.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        let header_bytes = |header: &v1::Header| header.name.len() + header.value.len();
        let content_bytes = self.key.map_or(0, <[u8]>::len)
            + self.value.len()
            + self.headers.iter().map(header_bytes).sum::<usize>()
            + self.id.len()
            + self.routing_key.len();
        let mut headers = self.headers.iter();
        let address =
            headers.find(|header| is_reply_address(header.name.as_bytes(), &header.value));
        let content_bytes = content_bytes - address.map_or(0, header_bytes);
        let headers = self.headers.len() - usize::from(address.is_some());
        check_routing_key(self.routing_key.len())
            .and_then(|_| check_limits(content_bytes, headers))
            .map_err(|fault| fault.into_error("the record"))
    }

    /// How many bytes the record takes in a batch.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        bytes_size(self.fields_size())
    }

    #[inline(always)]
    fn fields_size(&self) -> usize {
        let headers = self.headers.iter().map(header_size).map(bytes_size);
        self.key.map_or(0, |key| bytes_size(key.len()))
            + size_unless_empty(self.value)
            + headers.sum::<usize>()
            + self.timestamp_ms.map_or(0, |time| number_size(time as u64))
            + size_unless_empty(self.id.as_bytes())
            + size_unless_empty(self.routing_key.as_bytes())
            + self.ttl_ms.map_or(0, number_size)
    }
}

impl<'a> From<&'a v1::Record> for NewRecord<'a> {
    fn from(record: &'a v1::Record) -> Self {
        Self {
            key: record.key.as_deref(),
            value: &record.value,
            headers: &record.headers,
            timestamp_ms: record.timestamp_ms,
            id: &record.id,
            routing_key: &record.routing_key,
            ttl_ms: record.ttl_ms,
        }
    }
}

impl From<NewRecord<'_>> for v1::Record {
    fn from(record: NewRecord<'_>) -> Self {
        Self {
            key: record.key.map(Bytes::copy_from_slice),
            value: Bytes::copy_from_slice(record.value),
            headers: record.headers.to_vec(),
            timestamp_ms: record.timestamp_ms,
            id: record.id.to_owned(),
            routing_key: record.routing_key.to_owned(),
            ttl_ms: record.ttl_ms,
        }
    }
}

/// Gathers records into a [`Batch`]. It does not hold them to the limits: see [`NewRecord::check`].
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u32,
}

impl BatchBuilder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty builder with room for `bytes` of encoded records.
    pub fn with_capacity(bytes: usize) -> Self {
        let bytes = Vec::with_capacity(bytes);
        Self { bytes, count: 0 }
    }

    /// Encodes a record.
    #[inline]
    pub fn push(&mut self, record: &NewRecord<'_>) {
        let output = &mut self.bytes;
        let size = record.fields_size();
        output.reserve(bytes_size(size));
        put_number(output, wire::RECORD, size as u64);
        if let Some(key) = record.key {
            put_bytes(output, wire::KEY, key);
        }
        put_unless_empty(output, wire::VALUE, record.value);
        for header in record.headers {
            put_number(output, wire::HEADER, header_size(header) as u64);
            put_unless_empty(output, wire::HEADER_NAME, header.name.as_bytes());
            put_unless_empty(output, wire::HEADER_VALUE, &header.value);
        }
        if let Some(time) = record.timestamp_ms {
            put_number(output, wire::TIMESTAMP, time as u64);
        }
        put_unless_empty(output, wire::ID, record.id.as_bytes());
        put_unless_empty(output, wire::ROUTING_KEY, record.routing_key.as_bytes());
        if let Some(ttl) = record.ttl_ms {
            put_number(output, wire::TTL, ttl);
        }
        self.count += 1;
    }

    /// Copies a record of another batch, byte for byte.
    #[inline]
    pub fn push_view(&mut self, record: RecordView<'_>) {
        self.bytes.extend_from_slice(record.raw());
        self.count += 1;
    }

    /// Copies all the records of another batch.
    pub fn push_batch(&mut self, batch: &Batch) {
        self.bytes.extend_from_slice(batch.bytes());
        self.count += batch.count();
    }

    /// How many records it holds.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// How many bytes it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it holds no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch, without copying.
    pub fn finish(self) -> Batch {
        Batch::trusted(self.bytes.into(), self.count)
    }
}

fn header_size(header: &v1::Header) -> usize {
    size_unless_empty(header.name.as_bytes()) + size_unless_empty(&header.value)
}

#[inline(always)]
fn size_unless_empty(bytes: &[u8]) -> usize {
    match bytes.len() {
        0 => 0,
        length => bytes_size(length),
    }
}

#[inline(always)]
fn put_unless_empty(output: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    if !bytes.is_empty() {
        put_bytes(output, tag, bytes);
    }
}
