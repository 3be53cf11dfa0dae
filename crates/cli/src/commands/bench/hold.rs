//! The job that writes records which the broker holds back: for a delay, or until a commit.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use stratalog_api::v1::{self, Write};
use stratalog_api::{Batch, BatchBuilder, delay_of_level};
use stratalog_client::{Client, Producer, Target};
use tokio_util::sync::CancellationToken;

use super::arrivals::Arrivals;
use super::outcome::Outcome;
use super::write::Load;
use crate::parse;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("how").required(true))]
pub struct Held {
    /// An existing topic, which nothing else writes to
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    load: Load,

    /// Delay the records by this level, 1 to 18
    #[arg(long, value_name = "N", group = "how", value_parser = parse::positive::<u32>)]
    level: Option<u32>,

    /// Make each batch a timer with this delay
    #[arg(long, value_name = "D", group = "how", value_parser = parse::duration)]
    delay: Option<Duration>,

    /// Make each batch a transaction: prepare it, then commit it
    #[arg(long, group = "how")]
    transactional: bool,

    /// Add a random time up to this to each timer's delay
    #[arg(long, value_name = "D", requires = "delay", value_parser = parse::duration)]
    spread: Option<Duration>,

    /// Records in a batch
    #[arg(long, value_name = "N", default_value = "1000", value_parser = parse::positive::<u64>)]
    batch_records: u64,

    /// Batches in flight
    #[arg(long, value_name = "N", default_value = "32", value_parser = parse::positive::<usize>)]
    in_flight: usize,

    /// Stop the clock when the records are stored, and not when they are in the topic
    #[arg(long)]
    leave_pending: bool,
}

impl Held {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let producer = client.producer(&self.topic).await?;
        let arrivals = Arrivals::from_now(client, &self.topic).await?;
        let (mut payloads, run) = self.load.begin(stop)?;
        let batches = std::iter::from_fn(|| {
            let (numbers, mut batch) = (run.take(self.batch_records)?, BatchBuilder::new());
            numbers.for_each(|number| batch.push(&payloads.record(number)));
            Some(batch.finish())
        });
        stream::iter(batches)
            .map(|batch| self.send(client, &producer, batch))
            .buffer_unordered(self.in_flight)
            .try_collect::<()>()
            .await?;
        let records = run.taken();
        if !self.leave_pending {
            let wait = arrivals.await_count(records, self.longest_delay()?);
            stop.run_until_cancelled(wait).await.transpose()?;
        }
        let elapsed = run.start.elapsed();
        Ok(Outcome::new("hold", payloads.tally(records), elapsed))
    }

    async fn send(&self, client: &Client, producer: &Producer, batch: Batch) -> Result<()> {
        if let Some(level) = self.level {
            let target = Target::delay_level(level);
            producer.send_batch(target, batch).await?.await?;
        } else if let Some(delay) = self.delay {
            let delay = delay + self.spread.unwrap_or_default().mul_f64(fastrand::f64());
            let timer = Write::new(&self.topic, batch).after(delay);
            client.schedule(timer).await?;
        } else {
            transact(client, Write::new(&self.topic, batch)).await?;
        }
        Ok(())
    }

    fn longest_delay(&self) -> Result<Duration> {
        let level = delay_of_level(self.level.unwrap_or(0))?;
        Ok([level, self.delay, self.spread].into_iter().flatten().sum())
    }
}

/// Prepares a transaction, and commits it.
pub async fn transact(client: &Client, write: Write) -> Result<()> {
    let request = v1::PrepareRequest {
        producer_group: "bench".into(),
        writes: vec![write],
        ..Default::default()
    };
    client.commit(&client.prepare(request).await?).await?;
    Ok(())
}
