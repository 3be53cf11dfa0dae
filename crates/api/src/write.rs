//! Building the [`Write`]s of timers, transactions and acknowledgements.

use std::time::{Duration, SystemTime};

use crate::v1::{ProduceRequest, Write};
use crate::{Batch, BatchBuilder, NewRecord};

impl Write {
    /// Records for `topic`, placed by their keys and with no delay.
    pub fn new(topic: impl Into<String>, batch: Batch) -> Self {
        Self {
            topic: topic.into(),
            batch: batch.into_field(),
            ..Self::default()
        }
    }

    /// [`Write::new`] for one record.
    pub fn record(topic: impl Into<String>, record: NewRecord<'_>) -> Self {
        let mut builder = BatchBuilder::new();
        builder.push(&record);
        Self::new(topic, builder.finish())
    }

    /// Records for the topics that `exchange` routes them to.
    pub fn to_exchange(exchange: impl Into<String>, batch: Batch) -> Self {
        Self {
            exchange: exchange.into(),
            ..Self::new("", batch)
        }
    }

    /// Makes it a timer that is due after `delay`.
    #[must_use]
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay_ms = Some(milliseconds(delay));
        self
    }

    /// Makes it a timer that is due at `time`.
    #[must_use]
    pub fn at(mut self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        self.due_time_ms = Some(since_epoch.map_or(0, milliseconds));
        self
    }

    /// Names the timer, so that it can be cancelled by that name.
    #[must_use]
    pub fn with_timer_id(mut self, id: impl Into<String>) -> Self {
        self.timer_id = id.into();
        self
    }
}

/// Rounds up, so that nothing is early.
fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl From<Write> for ProduceRequest {
    fn from(write: Write) -> Self {
        Self {
            topic: write.topic,
            exchange: write.exchange,
            batch: write.batch,
            partition: write.partition,
            delay_level: write.delay_level,
            delay_ms: write.delay_ms,
            due_time_ms: write.due_time_ms,
            timer_id: write.timer_id,
            ..Self::default()
        }
    }
}
