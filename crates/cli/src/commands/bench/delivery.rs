//! The job that times records from when they are due until a reader has them.
//!
//! Each millisecond's records are sent at its start, whether or not the earlier ones have been
//! answered, and carry their due time. So a stall counts against every record that it holds up.

use std::num::NonZeroU64;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, Result, bail, ensure};
use stratalog_api::v1::Write;
use stratalog_api::{Batch, NewRecord};
use stratalog_client::{Client, Consumer, Producer, ReadOptions, Reader};
use tokio::runtime::Handle;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::arrivals::END;
use super::hold::transact;
use super::outcome::{Outcome, Waits};
use super::payloads::{Content, Payloads, Tally};
use super::read::{ensure_group, settle};
use crate::commands::group::Mode;
use crate::parse;

#[derive(Clone, clap::Args)]
pub struct Paced {
    /// An existing topic, which nothing else writes to
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    content: Content,

    /// How many records to send
    #[arg(long, value_name = "N", default_value = "3000", value_parser = parse::positive::<u64>)]
    records: u64,

    /// How many of them each second
    #[arg(long, value_name = "N", default_value = "1000")]
    rate: NonZeroU64,

    /// Send this many at the same moment, and pause for as much longer
    #[arg(long, value_name = "N", default_value = "1")]
    burst: NonZeroU64,

    /// Leave the first N records to arrive out of the times, since they wait for connections
    #[arg(long, value_name = "N", default_value = "0")]
    untimed: u64,

    /// Make each record a timer with this delay. The cluster's clock must agree with this host's
    #[arg(long, value_name = "D", group = "how", value_parser = parse::duration)]
    delay: Option<Duration>,

    /// Make each record a transaction: prepare it, then commit it
    #[arg(long, group = "how")]
    transactional: bool,

    /// Publish to this existing exchange, which must route every record to the topic
    #[arg(long, group = "how")]
    exchange: Option<String>,

    /// Read and acknowledge in this group, which must have no backlog [default: read by position]
    #[arg(long)]
    group: Option<String>,

    /// The mode of a new group [default: ordered]
    #[arg(long, requires = "group", ignore_case = true)]
    mode: Option<Mode>,
}

impl Paced {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        ensure!(
            self.untimed < self.records,
            "--untimed must be less than --records"
        );
        let payloads = self.content.payloads()?;
        let producer = match &self.exchange {
            Some(exchange) => client.publisher(exchange).await?,
            None => client.producer(&self.topic).await?,
        };
        let receiver = self.receiver(client).await?;
        let (job, client, sending) = (self.clone(), client.clone(), stop.child_token());
        let _stop_sending = sending.clone().drop_guard();
        // A thread sleeps to the microsecond, and tokio's timer only to the millisecond.
        let sender = spawn_blocking(move || job.send(&client, &producer, payloads, &sending));
        let (sent, outcome) = tokio::try_join!(async { sender.await? }, self.read(receiver, stop))?;
        ensure!(
            sent == outcome.tally || stop.is_cancelled(),
            "what was read is not what was written"
        );
        Ok(outcome)
    }

    async fn receiver(&self, client: &Client) -> Result<Receiver> {
        if let Some(group) = &self.group {
            let join = ensure_group(client, &self.topic, group, self.mode).await?;
            return Ok(Receiver::Group(client.consumer(join).await?.into()));
        }
        let options = ReadOptions {
            from: END,
            ..Default::default()
        };
        let reader = client.reader(&self.topic, options).await?;
        Ok(Receiver::Position(reader.into()))
    }

    fn send(
        &self,
        client: &Client,
        producer: &Producer,
        mut payloads: Payloads,
        stop: &CancellationToken,
    ) -> Result<Tally> {
        let runtime = Handle::current();
        let (mut calls, mut tally) = (JoinSet::new(), Tally::default());
        let first_ms = UNIX_EPOCH.elapsed()?.as_millis() as u64 + 10;
        for number in (0..self.records).take_while(|_| !stop.is_cancelled()) {
            let first_of_burst = number - number % self.burst;
            let tick = Duration::from_millis(first_ms + first_of_burst * 1000 / self.rate);
            std::thread::sleep(tick.saturating_sub(UNIX_EPOCH.elapsed()?));
            let due = tick + self.delay.unwrap_or_default();
            let record = NewRecord {
                timestamp_ms: Some(due.as_millis() as i64),
                ..payloads.record(number)
            };
            tally.add(record.key, record.value);
            if self.delay.is_some() {
                let timer = Write::record(&self.topic, record).at(UNIX_EPOCH + due);
                let client = client.clone();
                calls.spawn(async move { Ok(client.schedule(timer).await.map(drop)?) });
            } else if self.transactional {
                let (client, write) = (client.clone(), Write::record(&self.topic, record));
                calls.spawn(async move { transact(&client, write).await });
            } else {
                runtime.block_on(producer.enqueue(record))?;
            }
            while let Some(stored) = calls.try_join_next() {
                stored??;
            }
        }
        for stored in runtime.block_on(calls.join_all()) {
            stored?;
        }
        runtime.block_on(producer.flush())?;
        Ok(tally)
    }

    async fn read(&self, mut receiver: Receiver, stop: &CancellationToken) -> Result<Outcome> {
        let (start, mut tally, mut waits) = (Instant::now(), Tally::default(), Waits::new());
        let patience = PATIENCE + self.delay.unwrap_or_default();
        while tally.records < self.records {
            let next = timeout(patience, stop.run_until_cancelled(receiver.next())).await;
            let next = next.context("fewer records came than were sent")?;
            let Some(batch) = next.transpose()?.flatten() else {
                break;
            };
            let now = SystemTime::now();
            for record in batch.records() {
                let due_ms = record
                    .timestamp_ms()
                    .context("another writer uses the topic")?;
                match now.duration_since(UNIX_EPOCH + Duration::from_millis(due_ms as u64)) {
                    Ok(_) if tally.records < self.untimed => {}
                    Ok(late) => waits.add(late),
                    Err(early) => bail!(
                        "by this host's clock a record came {:?} early",
                        early.duration()
                    ),
                }
                tally.add(record.key(), record.value());
            }
        }
        let elapsed = start.elapsed();
        if let Receiver::Group(consumer) = receiver {
            consumer.close().await?;
        }
        Ok(Outcome {
            waits: Some(waits),
            ..Outcome::new("delivery", tally, elapsed)
        })
    }
}

enum Receiver {
    Position(Box<Reader>),
    Group(Box<Consumer>),
}

impl Receiver {
    async fn next(&mut self) -> Result<Option<Batch>> {
        Ok(match self {
            Self::Position(reader) => reader.recv().await?.map(|fetched| fetched.batch),
            Self::Group(consumer) => consumer.recv().await?.map(|delivery| {
                settle(&delivery, consumer.acker());
                delivery.batch
            }),
        })
    }
}
