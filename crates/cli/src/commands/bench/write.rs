//! The jobs that write. The clock starts once the producer knows the topic's leaders, and stops
//! when the last record is acknowledged.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stratalog_api::limits::RECORD_BYTES;
use stratalog_client::{Client, ProducerOptions};
use tokio_util::sync::CancellationToken;

use super::DEFAULT_BYTES;
use super::outcome::{Outcome, Waits};
use super::payloads::{Payloads, STUCK_KEY};
use crate::{output, parse};

pub const RECORDS_PER_CLOCK_READ: u64 = 256;

/// Which records to write, and how many.
#[derive(Clone, clap::Args)]
pub struct Load {
    /// Bytes in each record's value
    #[arg(long, value_name = "B", default_value = "100", value_parser = record_size)]
    size: usize,

    /// Give the records this many different keys, in turn [default: no keys]
    #[arg(long, value_name = "N")]
    keys: Option<NonZeroU64>,

    /// Stop after this long
    #[arg(long, value_name = "D", default_value = "3s", value_parser = parse::duration)]
    duration: Duration,

    /// Stop after this many records [default: as many as make 1 GiB]
    #[arg(long, value_name = "N", value_parser = parse::positive::<u64>)]
    records: Option<u64>,

    /// The same seed makes the same records
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
}

fn record_size(text: &str) -> Result<usize> {
    let size = usize::try_from(parse::size(text)?)?;
    let limit = output::size(RECORD_BYTES as u64);
    ensure!(size <= RECORD_BYTES, "a record has at most {limit}");
    Ok(size)
}

impl Load {
    pub fn payloads(&self) -> Payloads {
        Payloads::new(self.seed, self.size, self.keys)
    }

    /// How many more records to write, for a run that began at `start` and has written `done`.
    pub fn left(&self, done: u64, start: Instant, stop: &CancellationToken) -> u64 {
        if start.elapsed() >= self.duration || stop.is_cancelled() {
            return 0;
        }
        let most = DEFAULT_BYTES / self.size.max(1) as u64;
        self.records.unwrap_or(most).saturating_sub(done)
    }
}

#[derive(clap::Args)]
pub struct Bulk {
    /// An existing topic
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    load: Load,

    /// The most bytes in a batch [default: the client's, 1 MiB]
    #[arg(long, value_name = "B", value_parser = parse::size)]
    batch_bytes: Option<u64>,

    /// The most bytes not yet acknowledged [default: the client's, 32 MiB]
    #[arg(long, value_name = "B", value_parser = parse::size)]
    in_flight_bytes: Option<u64>,

    /// After every N records add one, not counted, with a key that `bench consume` always fails
    #[arg(long, value_name = "N")]
    stuck_every: Option<NonZeroU64>,
}

impl Bulk {
    pub fn new(topic: &str, load: Load) -> Self {
        Self {
            topic: topic.into(),
            load,
            batch_bytes: None,
            in_flight_bytes: None,
            stuck_every: None,
        }
    }

    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let usual = ProducerOptions::default();
        let or = |given: Option<u64>, usual| given.map_or(usual, |bytes| bytes as usize);
        let options = ProducerOptions {
            batch_bytes: or(self.batch_bytes, usual.batch_bytes),
            buffer_bytes: or(self.in_flight_bytes, usual.buffer_bytes),
        };
        let producer = client.producer_with(&self.topic, options).await?;
        let mut payloads = self.load.payloads();
        let (start, mut records) = (Instant::now(), 0);
        while let left @ 1.. = self.load.left(records, start, stop) {
            for _ in 0..left.min(RECORDS_PER_CLOCK_READ) {
                producer.enqueue(payloads.record(records)).await?;
                if self.stuck_every.is_some_and(|every| records % every == 0) {
                    let stuck = payloads.record(records).key(&STUCK_KEY);
                    producer.enqueue(stuck).await?;
                }
                records += 1;
            }
        }
        producer.flush().await?;
        let elapsed = start.elapsed();
        Ok(Outcome::new("produce", payloads.tally(records), elapsed))
    }
}

#[derive(clap::Args)]
pub struct Single {
    /// An existing topic
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    load: Load,
}

impl Single {
    pub fn new(topic: &str, load: Load) -> Self {
        let topic = topic.into();
        Self { topic, load }
    }

    /// It goes on after a failed write, so that it can watch a cluster being restarted.
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let producer = client.producer(&self.topic).await?;
        let mut payloads = self.load.payloads();
        let mut outcome = Outcome::new("latency", Default::default(), Duration::ZERO);
        let mut waits = Waits::new();
        let (start, mut tried) = (Instant::now(), 0);
        while self.load.left(tried, start, stop) > 0 {
            let record = payloads.record(tried);
            let (key, value) = (record.key, record.value);
            let sent = Instant::now();
            let stored = producer.send(record).await?.await;
            waits.add(sent.elapsed());
            tried += 1;
            match stored {
                Ok(_) => outcome.tally.add(key, value),
                Err(error) if outcome.tally.records == 0 => return Err(error.into()),
                Err(error) => {
                    if outcome.failed == 0 {
                        output::note(format!("the first write that failed: {error}"));
                    }
                    outcome.failed += 1;
                }
            }
        }
        (outcome.elapsed, outcome.waits) = (start.elapsed(), Some(waits));
        Ok(outcome)
    }
}
