//! Checking what callers hand to an outbox, and making parcels of it.

use std::sync::Arc;

use prost::Message;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Batch, DELAY_LEVELS, Error, delay_of_level, limits, murmur2};
use stratalog_engine::outbox::Parcel;
use stratalog_engine::routing::check_copies;
use stratalog_engine::stored::{Delayed, TimerName, Topic};
use stratalog_raft::LogNumber;

use crate::exchanges::names_exchange;
use crate::{Node, invalid, random_id};

pub(crate) const UNDELIVERABLE: &str = "__undeliverable";
pub(crate) const DELAY: &str = "__delay";
pub(crate) const HELD: &str = "__held";

/// What records wait for.
pub(crate) enum Wait {
    Level(u32),
    /// An empty id is for the broker to fill in.
    Timer {
        delay_ms: u64,
        due_ms: u64,
        id: String,
    },
}

impl Wait {
    /// What a write asks for, if anything.
    pub fn of(write: &v1::Write, now_ms: u64) -> Result<Option<Wait>, Error> {
        let has_level = delay_of_level(write.delay_level)?.is_some();
        let (delay_ms, due_ms) = match (has_level, write.delay_ms, write.due_time_ms) {
            (true, None, None) if !write.timer_id.is_empty() => {
                return Err(invalid(
                    "a delay level cannot be cancelled, so it takes no timer id; give a delay or a due time instead",
                ));
            }
            (false, None, None) if !write.timer_id.is_empty() => {
                return Err(invalid("a timer id needs a delay or a due time"));
            }
            (_, None, None) => return Ok(has_level.then_some(Wait::Level(write.delay_level))),
            (false, Some(delay_ms), None) => (delay_ms, 0),
            (false, None, Some(due_ms)) => (0, due_ms),
            _ => {
                return Err(invalid(
                    "give only one of a delay level, a delay and a due time",
                ));
            }
        };
        let ahead_ms = delay_ms.max(due_ms.saturating_sub(now_ms));
        if u128::from(ahead_ms) > limits::LONGEST_DELAY.as_millis() {
            let days = ahead_ms as f64 / 86_400_000.0;
            let message =
                format!("the timer would be due in {days:.1} days; the limit is 366 days");
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        if !write.timer_id.is_empty() {
            check_id("timer", &write.timer_id)?;
        }
        let id = write.timer_id.clone();
        Ok(Some(Wait::Timer {
            delay_ms,
            due_ms,
            id,
        }))
    }
}

/// What the writes of one call add up to. The relay takes them whole, and cannot refuse them.
#[derive(Default)]
struct Load {
    records: u32,
    copied_bytes: usize,
}

impl Load {
    fn add(&mut self, parcel: &Parcel) -> Result<(), Error> {
        self.records += parcel.count;
        self.copied_bytes += parcel.copied_bytes();
        check_count(self.records)?;
        check_copies(self.copied_bytes)
    }
}

fn check_count(records: u32) -> Result<(), Error> {
    if records <= limits::HELD_RECORDS {
        return Ok(());
    }
    let message = format!(
        "a call that is delayed, published, transactional or an acknowledgement has at most {} records",
        limits::HELD_RECORDS
    );
    Err(Error::new(ErrorReason::LimitExceeded, message))
}

/// Checks the id of a timer or a transaction.
pub(crate) fn check_id(what: &str, id: &str) -> Result<(), Error> {
    match id.len() {
        0 => Err(invalid(format!("the {what} id is empty"))),
        1..=limits::HELD_ID_BYTES => Ok(()),
        bytes => {
            let message = format!(
                "the {what} id is {bytes} bytes long; the limit is {}",
                limits::HELD_ID_BYTES
            );
            Err(Error::new(ErrorReason::LimitExceeded, message))
        }
    }
}

/// Sets aside a refusal that an earlier try of the same request may not have met, since bindings and
/// backlogs change. Only the log that would remember that try can tell whether it stands.
pub(crate) fn defer<T: Default>(
    checked: Result<T, Error>,
    refusal: &mut Option<v1::Error>,
) -> Result<T, Error> {
    use ErrorReason::{BacklogFull, ExchangeNotFound, Unroutable};
    match checked {
        Err(error) if matches!(error.reason(), BacklogFull | ExchangeNotFound | Unroutable) => {
            refusal.get_or_insert(error.into());
            Ok(T::default())
        }
        other => other,
    }
}

/// The bytes of the records of `writes`.
pub(crate) fn write_bytes(writes: &[v1::Write]) -> usize {
    writes
        .iter()
        .flat_map(|write| &write.batch)
        .map(|part| part.len())
        .sum()
}

/// Sums up what a caller sent, without copying its records.
pub(crate) fn digest_of(context: &str, writes: &mut [v1::Write]) -> u32 {
    let mut digest = crc32fast::Hasher::new();
    digest.update(context.as_bytes());
    for write in writes {
        let batch = std::mem::take(&mut write.batch);
        digest.update(&write.encode_length_delimited_to_vec());
        batch.iter().for_each(|part| digest.update(part));
        write.batch = batch;
    }
    digest.finalize()
}

/// The writes that a parcel was made of, with their record counts.
pub(crate) fn writes_of(parcel: &Parcel) -> Vec<(v1::Write, u32)> {
    if !parcel.wrapped {
        let (topic, exchange) = parcel.addressee();
        let write = v1::Write {
            topic,
            exchange,
            batch: parcel.records().into_field(),
            partition: parcel.partition,
            ..v1::Write::default()
        };
        return vec![(write, parcel.count)];
    }
    let mut writes = Vec::new();
    for delayed in Delayed::unwrap_all(&parcel.batch).unwrap_or_default() {
        for (mut write, count) in delayed.parcels.iter().flat_map(writes_of) {
            if let Some(timer) = &delayed.timer {
                write.timer_id.clone_from(&timer.id);
                write.due_time_ms = Some(delayed.due_ms).filter(|&due_ms| due_ms > 0);
                write.delay_ms = (delayed.due_ms == 0).then_some(delayed.delay_ms);
            } else {
                let levels = DELAY_LEVELS
                    .partition_point(|delay| delay.as_millis() <= delayed.delay_ms.into());
                write.delay_level = levels as u32;
            }
            writes.push((write, count));
        }
    }
    writes
}

impl Node {
    /// Checks writes, and makes the parcels that an outbox releases for them.
    pub(crate) async fn parcels_for(&self, writes: Vec<v1::Write>) -> Result<Vec<Parcel>, Error> {
        if writes.len() > limits::WRITES {
            let message = format!(
                "the call has {} writes; the limit is {}",
                writes.len(),
                limits::WRITES
            );
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        let is_alone = writes.len() == 1;
        let (mut parcels, mut load) = (Vec::with_capacity(writes.len()), Load::default());
        for (index, write) in writes.into_iter().enumerate() {
            let name = |error: Error| match is_alone {
                true => error,
                false => error.with_context(format!("write {index}")),
            };
            parcels.push(self.parcel_for(write, &mut load).await.map_err(name)?);
        }
        Ok(parcels)
    }

    /// The parcels for the writes of an acknowledgement, if `log` and their topics can take them.
    pub(crate) async fn outputs_for(
        &self,
        writes: &[v1::Write],
        log: LogNumber,
    ) -> Result<Vec<Parcel>, Error> {
        let parcels = self.parcels_for(writes.to_vec()).await?;
        self.check_backlogs(&parcels).await?;
        self.check_room(log, write_bytes(writes))?;
        match self.refusal_of_timers(&parcels).await? {
            Some(refusal) => Err(refusal.into()),
            None => Ok(parcels),
        }
    }

    /// A write that waits is wrapped, so that the relay takes it to the log that it waits in.
    async fn parcel_for(&self, write: v1::Write, load: &mut Load) -> Result<Parcel, Error> {
        let wait = Wait::of(&write, self.now_ms())?;
        let (parcel, _) = self.checked_parcel(write, false).await?;
        load.add(&parcel)?;
        let Some(wait) = wait else { return Ok(parcel) };
        let (delayed, topic, partition) = self.delay(parcel, wait, random_id).await?;
        Ok(delayed.wrap(topic.id, topic.layout, partition))
    }

    /// The records of a write and their topics, whatever they wait for, and the indexes of those skipped.
    pub(crate) async fn checked_parcel(
        &self,
        write: v1::Write,
        skips_unroutable: bool,
    ) -> Result<(Parcel, Vec<u32>), Error> {
        let batch = Batch::check(write.batch)?;
        if batch.is_empty() {
            return Err(invalid("the batch has no records"));
        }
        check_count(batch.count())?;
        if names_exchange(&write.topic, &write.exchange)? {
            if write.partition.is_some() {
                return Err(invalid(
                    "an exchange has no partitions: keys place its records",
                ));
            }
            return self.route(&write.exchange, batch, skips_unroutable).await;
        }
        let topic = self
            .writable_topic(&write.topic, write.partition, None)
            .await?;
        let parcel = Parcel {
            partition: write.partition,
            ..Parcel::new(topic.id, write.topic, topic.layout, batch)
        };
        Ok((parcel, Vec::new()))
    }

    /// A parcel with its wait, and the internal topic and partition that it waits in.
    pub(crate) async fn delay(
        &self,
        parcel: Parcel,
        wait: Wait,
        new_id: impl FnOnce() -> String,
    ) -> Result<(Delayed, Arc<Topic>, u32), Error> {
        let (_, exchange) = parcel.addressee();
        let owner = if parcel.is_routed { 0 } else { parcel.topic_id };
        let mut delayed = Delayed {
            parcels: vec![parcel],
            ..Delayed::default()
        };
        match wait {
            Wait::Level(level) => {
                delayed.delay_ms = delay_of_level(level)?.unwrap_or_default().as_millis() as u64;
                Ok((delayed, self.topic(DELAY).await?, level - 1))
            }
            Wait::Timer {
                delay_ms,
                due_ms,
                id,
            } => {
                let id = if id.is_empty() { new_id() } else { id };
                let (topic, shard) = self.held_shard(id.as_bytes()).await?;
                (delayed.delay_ms, delayed.due_ms) = (delay_ms, due_ms);
                delayed.timer = Some(TimerName {
                    owner,
                    id,
                    exchange,
                });
                Ok((delayed, topic, shard))
            }
        }
    }

    /// `__held`, and the partition of it that keeps what has this id.
    pub(crate) async fn held_shard(&self, id: &[u8]) -> Result<(Arc<Topic>, u32), Error> {
        let topic = self.topic(HELD).await?;
        let shard = murmur2(id) % topic.layout;
        Ok((topic, shard))
    }
}
