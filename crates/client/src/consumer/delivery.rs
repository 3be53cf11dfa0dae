//! Leased records, and the names by which they are settled.

use std::ops::Range;

use stratalog_api::v1::{self, GroupMode};
use stratalog_api::{Batch, RecordView};

/// Records of one partition, leased to a consumer.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// With partition and offset, a record's identity through retries and redrives.
    pub topic: String,
    /// The partition that they are in.
    pub partition: u32,
    /// The offset of each record. They can have gaps.
    pub offsets: Vec<u64>,
    /// The records.
    pub batch: Batch,
    /// 1 the first time, and one more after each retry or lost lease.
    pub attempt: u32,
    /// When the broker stored them, in Unix milliseconds.
    pub append_time_ms: u64,
    /// The mode that they were leased under.
    pub mode: GroupMode,
    /// Whether they come back from the dead-letter topic.
    pub redriven: bool,
    lease: Lease,
}

impl Delivery {
    pub(super) fn new(delivery: v1::Delivery, lane: Option<u32>, epoch: u64) -> Self {
        let count = delivery.offsets.len() as u32;
        let place = places_of(&delivery).first().copied();
        Self {
            mode: delivery.mode(),
            topic: delivery.topic,
            partition: delivery.partition,
            offsets: delivery.offsets,
            batch: match <[_; 1]>::try_from(delivery.batch) {
                Ok([bytes]) => Batch::trusted(bytes, count),
                Err(parts) => Batch::from_reply(parts),
            },
            attempt: delivery.attempt,
            append_time_ms: delivery.append_time_ms,
            redriven: delivery.redriven,
            lease: Lease {
                tag: delivery.receipt.unwrap_or_default().tag,
                count,
                place,
                lane,
                epoch,
            },
        }
    }

    /// Each record with its offset, without copying.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = (u64, RecordView<'_>)> {
        self.offsets.iter().copied().zip(self.batch.records())
    }

    /// Names all of the records.
    #[inline]
    pub fn lease(&self) -> Lease {
        self.lease
    }

    /// Names record `index` alone. It panics if there is no such record.
    #[inline]
    pub fn lease_of(&self, index: usize) -> Lease {
        self.lease_of_range(index..index + 1)
    }

    /// Names some of the records. It panics if there are no such records.
    #[inline]
    pub fn lease_of_range(&self, indexes: Range<usize>) -> Lease {
        assert!(indexes.start <= indexes.end && indexes.end <= self.lease.count as usize);
        Lease {
            tag: self.lease.tag + indexes.start as u64,
            count: indexes.len() as u32,
            place: match indexes.start {
                0 => self.lease.place,
                first => self.offsets.get(first).copied(),
            },
            ..self.lease
        }
    }
}

/// Where the records are in the order that they come in. A redriven one comes alone.
pub(super) fn places_of(delivery: &v1::Delivery) -> &[u64] {
    match delivery.redriven {
        true => std::slice::from_ref(&delivery.dead_letter_offset),
        false => &delivery.offsets,
    }
}

/// Names records of a [`Delivery`] to an [`Acker`](super::Acker).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub(super) tag: u64,
    pub(super) count: u32,
    /// Where the first record is in its lane.
    pub(super) place: Option<u64>,
    /// The inbox's number for the partition, if its records are handled in order.
    pub(super) lane: Option<u32>,
    /// The inbox's epoch when the records came.
    pub(super) epoch: u64,
}

impl Lease {
    /// The records as the API names them. There is no name for none.
    #[inline]
    pub fn receipt(self) -> Option<v1::Receipt> {
        let Self { tag, count, .. } = self;
        (count > 0).then_some(v1::Receipt { tag, count })
    }
}
