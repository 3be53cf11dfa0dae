//! Reading records where they lie. A field is found when it is asked for.

use std::fmt;
use std::iter::from_fn;

use bytes::Bytes;

use super::Traits;
use super::wire::{self, Field, take_field, take_record};
use crate::v1;

/// The records of a batch, in order.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    /// Reads the bytes of a [`Batch`](crate::Batch), from any record boundary. It ends early
    /// rather than panic on other bytes.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = RecordView<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.rest;
        let fields = take_record(&mut rest)?;
        let raw = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        Some(RecordView { raw, fields })
    }
}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Default)]
pub struct RecordView<'a> {
    raw: &'a [u8],
    fields: &'a [u8],
}

impl<'a> RecordView<'a> {
    /// The key. No key and an empty key differ.
    #[inline(always)]
    pub fn key(&self) -> Option<&'a [u8]> {
        // `or_else` would not be inlined into the walks that hash every key.
        match wire::usual_key(self.fields) {
            None => any_key(self.fields),
            usual => usual,
        }
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        bytes(self.fields, wire::VALUE)
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let headers = fields(self.fields).filter(|field| field.tag == wire::HEADER);
        headers.map(|header| {
            let name = text(header.bytes, wire::HEADER_NAME);
            (name, bytes(header.bytes, wire::HEADER_VALUE))
        })
    }

    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let named = self.headers().filter(|(other, _)| *other == name);
        named.last().map(|(_, value)| value)
    }

    /// The producer's own time for the record, in Unix milliseconds.
    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        last(self.fields, wire::TIMESTAMP).map(|field| field.number as i64)
    }

    /// The producer's name for the record. Empty if it has none.
    #[inline]
    pub fn id(&self) -> &'a str {
        text(self.fields, wire::ID)
    }

    /// Whether this is its id. It is quicker than comparing [`Self::id`].
    #[inline]
    pub fn has_id(&self, id: &str) -> bool {
        bytes(self.fields, wire::ID) == id.as_bytes()
    }

    /// The routing key. Empty if it has none.
    #[inline]
    pub fn routing_key(&self) -> &'a str {
        text(self.fields, wire::ROUTING_KEY)
    }

    /// How long the record is worth delivering, in milliseconds.
    #[inline]
    pub fn ttl_ms(&self) -> Option<u64> {
        last(self.fields, wire::TTL).map(|field| field.number)
    }

    /// What chooses the record's partition: its key, or else its id.
    #[inline]
    pub fn placement_key(&self) -> Option<&'a [u8]> {
        let id = || Some(bytes(self.fields, wire::ID)).filter(|id| !id.is_empty());
        self.key().or_else(id)
    }

    #[inline]
    pub(super) fn add_to(&self, traits: &mut Traits) {
        for field in fields(self.fields) {
            traits.has_ttl |= field.tag == wire::TTL;
            traits.has_ids |= field.tag == wire::ID;
        }
    }

    /// The record as it lies in its batch, tag and length included: a batch of one.
    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// An owned copy.
    pub fn to_record(&self) -> v1::Record {
        let header = |(name, value): (&str, &[u8])| v1::Header {
            name: name.to_owned(),
            value: Bytes::copy_from_slice(value),
        };
        v1::Record {
            key: self.key().map(Bytes::copy_from_slice),
            value: Bytes::copy_from_slice(self.value()),
            headers: self.headers().map(header).collect(),
            timestamp_ms: self.timestamp_ms(),
            id: self.id().to_owned(),
            routing_key: self.routing_key().to_owned(),
            ttl_ms: self.ttl_ms(),
        }
    }
}

impl fmt::Debug for RecordView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_record().fmt(formatter)
    }
}

#[inline(always)]
fn fields(mut message: &[u8]) -> impl Iterator<Item = Field<'_>> {
    from_fn(move || take_field(&mut message))
}

/// Of a field that is sent more than once, the last one counts.
#[inline(always)]
fn last(mut message: &[u8], tag: u32) -> Option<Field<'_>> {
    let mut found = None;
    while !message.is_empty() {
        let field = take_field(&mut message)?;
        if field.tag == tag {
            found = Some(field);
        }
    }
    found
}

#[inline]
fn any_key(message: &[u8]) -> Option<&[u8]> {
    last(message, wire::KEY).map(|field| field.bytes)
}

#[inline(always)]
fn bytes(message: &[u8], tag: u32) -> &[u8] {
    last(message, tag).map_or(&[], |field| field.bytes)
}

#[inline(always)]
fn text(message: &[u8], tag: u32) -> &str {
    str::from_utf8(bytes(message, tag)).unwrap_or_default()
}
