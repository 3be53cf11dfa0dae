//! Records that stay in the encoding their producer gave them.
//!
//! A batch is the protobuf encoding of `stratalog.v1.Batch`, so two batches join by concatenation
//! and one splits at any record boundary:
//!
//! ```text
//! | 0x0a | length (varint) | Record | 0x0a | length (varint) | Record | ...
//! ```

mod builder;
mod check;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::fmt;

use bytes::Bytes;

pub use builder::{BatchBuilder, NewRecord};
pub use view::{RecordView, Records};

use crate::{Error, v1};

/// Encoded records that every protobuf decoder can read. Cloning copies none of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Batch {
    bytes: Bytes,
    count: u32,
}

/// Whether any record of a batch has a field that costs a partition more work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    /// A time to live.
    pub has_ttl: bool,
    /// An id.
    pub has_ids: bool,
}

impl Batch {
    /// Checks the `Batch` field of a message: its wire types, its UTF-8, and the limits on a
    /// record. A batch with no records passes.
    pub fn check(field: Vec<Bytes>) -> Result<Self, Error> {
        Self::survey(field).map(|(batch, _)| batch)
    }

    /// [`Batch::check`], which also says what its records need of a partition.
    pub fn survey(field: Vec<Bytes>) -> Result<(Self, Traits), Error> {
        let bytes = join(field);
        let (count, traits) = check::count_valid_records(&bytes)?;
        Ok((Self { bytes, count }, traits))
    }

    /// Takes `count` records that passed [`Batch::check`] before, such as stored ones.
    pub fn trusted(bytes: Bytes, count: u32) -> Self {
        Self { bytes, count }
    }

    /// Takes the `Batch` field of a broker's reply. The broker may have added to its records, so
    /// they are counted and not held to the limits.
    pub fn from_reply(field: Vec<Bytes>) -> Self {
        let bytes = join(field);
        let count = Records::new(&bytes).count() as u32;
        Self { bytes, count }
    }

    /// Encodes `records`, without holding them to the limits.
    pub fn from_records(records: &[v1::Record]) -> Self {
        let mut builder = BatchBuilder::new();
        for record in records {
            builder.push(&record.into());
        }
        builder.finish()
    }

    /// What [`Batch::survey`] would say of it.
    pub fn traits(&self) -> Traits {
        let mut traits = Traits::default();
        self.records().for_each(|record| record.add_to(&mut traits));
        traits
    }

    /// How many records there are.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The encoded records.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The encoded records.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The value for the `Batch` field of a message.
    pub fn into_field(self) -> Vec<Bytes> {
        vec![self.bytes]
    }

    /// The records, in order and without copying.
    #[inline]
    pub fn records(&self) -> Records<'_> {
        Records::new(&self.bytes)
    }

    /// The records after the first `skip`, as many as fit both limits, without copying. It holds
    /// at least one record if any is left.
    pub fn slice(&self, skip: u32, max_records: u32, max_bytes: usize) -> Self {
        let size = |record: RecordView<'_>| record.raw().len();
        let mut sizes = self.records().map(size);
        let start: usize = sizes.by_ref().take(skip as usize).sum();
        let left = self.count.saturating_sub(skip);
        if left <= max_records && self.bytes.len() - start <= max_bytes {
            return Self::trusted(self.bytes.slice(start..), left);
        }
        let (mut count, mut length) = (0, 0);
        for size in sizes {
            if count > 0 && (count >= max_records || length + size > max_bytes) {
                break;
            }
            count += 1;
            length += size;
        }
        Self::trusted(self.bytes.slice(start..start + length), count)
    }
}

/// A message field that is sent in several parts means their concatenation.
fn join(field: Vec<Bytes>) -> Bytes {
    match <[Bytes; 1]>::try_from(field) {
        Ok([whole]) => whole,
        Err(parts) => parts.concat().into(),
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, bytes) = (self.count, self.bytes.len());
        write!(formatter, "Batch({count} records, {bytes} bytes)")
    }
}
