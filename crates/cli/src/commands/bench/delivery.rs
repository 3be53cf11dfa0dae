//! The job that times records from when they are due until a reader has them.
//!
//! One record is sent each millisecond, whether or not the earlier ones have been answered, and
//! carries its due time. So a stall counts against every record that it holds up.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, bail, ensure};
use stratalog_api::NewRecord;
use stratalog_api::v1::Write;
use stratalog_client::{Client, Producer, ReadOptions, Reader};
use tokio::runtime::Handle;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::arrivals::END;
use super::outcome::{Outcome, Waits};
use super::payloads::{Payloads, Tally};
use crate::parse;

const VALUE_BYTES: usize = 100;

#[derive(Clone, clap::Args)]
pub struct Paced {
    /// An existing topic, which nothing else writes to
    #[arg(long)]
    topic: String,

    /// How many records to send, one each millisecond
    #[arg(long, value_name = "N", default_value = "3000", value_parser = parse::positive::<u64>)]
    records: u64,

    /// Make each record a timer with this delay. The cluster's clock must agree with this host's
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    delay: Option<Duration>,
}

impl Paced {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let producer = client.producer(&self.topic).await?;
        let options = ReadOptions {
            from: END,
            ..Default::default()
        };
        let reader = client.reader(&self.topic, options).await?;
        let (job, client, sending) = (self.clone(), client.clone(), stop.child_token());
        let _stop_sending = sending.clone().drop_guard();
        // A thread sleeps to the microsecond, and tokio's timer only to the millisecond.
        let sender = spawn_blocking(move || job.send(&client, &producer, &sending));
        let (sent, outcome) = tokio::try_join!(async { sender.await? }, self.read(reader, stop))?;
        ensure!(
            sent == outcome.tally || stop.is_cancelled(),
            "what was read is not what was written"
        );
        Ok(outcome)
    }

    fn send(
        &self,
        client: &Client,
        producer: &Producer,
        stop: &CancellationToken,
    ) -> Result<Tally> {
        let runtime = Handle::current();
        let mut payloads = Payloads::new(0, VALUE_BYTES, None);
        let mut timers = JoinSet::new();
        let first_ms = UNIX_EPOCH.elapsed()?.as_millis() as u64 + 10;
        for number in (0..self.records).take_while(|_| !stop.is_cancelled()) {
            let tick = Duration::from_millis(first_ms + number);
            std::thread::sleep(tick.saturating_sub(UNIX_EPOCH.elapsed()?));
            let due = tick + self.delay.unwrap_or_default();
            let record = NewRecord {
                timestamp_ms: Some(due.as_millis() as i64),
                ..payloads.record(number)
            };
            if self.delay.is_some() {
                let timer = Write::record(&self.topic, record).at(UNIX_EPOCH + due);
                let client = client.clone();
                timers.spawn(async move { client.schedule(timer).await });
            } else {
                runtime.block_on(producer.enqueue(record))?;
            }
            while let Some(stored) = timers.try_join_next() {
                stored??;
            }
        }
        for stored in runtime.block_on(timers.join_all()) {
            stored?;
        }
        runtime.block_on(producer.flush())?;
        Ok(payloads.tally(self.records))
    }

    async fn read(&self, mut reader: Reader, stop: &CancellationToken) -> Result<Outcome> {
        let (start, mut tally, mut waits) = (Instant::now(), Tally::default(), Waits::new());
        let patience = PATIENCE + self.delay.unwrap_or_default();
        while tally.records < self.records {
            let next = timeout(patience, stop.run_until_cancelled(reader.recv())).await;
            let next = next.context("fewer records came than were sent")?;
            let Some(fetched) = next.transpose()?.flatten() else {
                break;
            };
            let now = SystemTime::now();
            for record in fetched.batch.records() {
                let due_ms = record
                    .timestamp_ms()
                    .context("another writer uses the topic")?;
                match now.duration_since(UNIX_EPOCH + Duration::from_millis(due_ms as u64)) {
                    Ok(late) => waits.add(late),
                    Err(early) => bail!(
                        "by this host's clock a record came {:?} early",
                        early.duration()
                    ),
                }
                tally.add(record.key(), record.value());
            }
        }
        Ok(Outcome {
            waits: Some(waits),
            ..Outcome::new("delivery", tally, start.elapsed())
        })
    }
}
