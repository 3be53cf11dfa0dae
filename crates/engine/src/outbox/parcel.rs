//! Making parcels, and putting one outbox's parcels inside another's.

use bytes::Bytes;
use prost::Message;
use stratalog_api::{Batch, BatchBuilder, NewRecord, v1};

use crate::stored::{Delayed, Parcel};

impl Parcel {
    /// Records that go to a topic by their keys. `partitions` is its present partition count.
    pub fn new(topic_id: u64, topic: impl Into<String>, partitions: u32, batch: Batch) -> Parcel {
        Parcel {
            topic_id,
            topic: topic.into(),
            layout: partitions,
            count: batch.count(),
            batch: batch.into_bytes(),
            ..Parcel::default()
        }
    }

    pub fn records(&self) -> Batch {
        Batch::trusted(self.batch.clone(), self.count)
    }

    /// The records, with headers that say where they were going and why they did not get there.
    pub fn undeliverable(&self, reason: &str) -> Batch {
        let header = |name: &str, value: &str| v1::Header {
            name: name.to_owned(),
            value: Bytes::copy_from_slice(value.as_bytes()),
        };
        let added = [
            header("stratalog-dead-reason", reason),
            header("stratalog-dead-topic", &self.topic),
        ];
        let mut builder = BatchBuilder::with_capacity(self.batch.len());
        for record in self.records().records() {
            let mut record = record.to_record();
            record.headers.extend_from_slice(&added);
            builder.push(&(&record).into());
        }
        builder.finish()
    }
}

impl Delayed {
    /// A parcel that takes this to a partition of `__delay` or `__held`.
    pub fn wrap(&self, topic_id: u64, partitions: u32, partition: u32) -> Parcel {
        let mut builder = BatchBuilder::new();
        builder.push(&NewRecord::new(&self.encode_to_vec()));
        Parcel {
            partition: Some(partition),
            wrapped: true,
            ..Parcel::new(topic_id, "", partitions, builder.finish())
        }
    }

    /// The contents of wrapped parcels' records.
    pub fn unwrap_all(batch: &Bytes) -> Result<Vec<Delayed>, prost::DecodeError> {
        stratalog_api::Records::new(batch)
            .map(|record| Delayed::decode(batch.slice_ref(record.value())))
            .collect()
    }

    /// When the parcels fall due if they are stored at `now_ms`; 0 if they do not wait at all.
    pub fn due_from(&self, now_ms: u64) -> u64 {
        match self.delay_ms {
            0 => self.due_ms,
            // The clock rounds down, so up to a millisecond of `now_ms` has already passed.
            delay_ms => self.due_ms.max(now_ms + 1 + delay_ms),
        }
    }
}
