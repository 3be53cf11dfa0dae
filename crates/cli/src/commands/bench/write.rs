//! The jobs that write. The clock starts once the producer knows the topic's leaders, and stops
//! when the last record is acknowledged.

use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use stratalog_client::{Client, Producer, ProducerOptions};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::DEFAULT_BYTES;
use super::outcome::{Outcome, Waits};
use super::payloads::{Content, Payloads, STUCK_KEY};
use crate::{output, parse};

pub const RECORDS_PER_CLOCK_READ: u64 = 256;

/// Which records to write, and how many.
#[derive(Clone, clap::Args)]
pub struct Load {
    #[command(flatten)]
    pub content: Content,

    /// Stop after this long
    #[arg(long, value_name = "D", default_value = "3s", value_parser = parse::duration)]
    duration: Duration,

    /// Stop after this many records [default: as many as make 1 GiB]
    #[arg(long, value_name = "N", value_parser = parse::positive::<u64>)]
    records: Option<u64>,
}

impl Load {
    /// Makes the records, and then starts the clock.
    pub fn begin(&self, stop: &CancellationToken) -> Result<(Payloads, Run)> {
        let payloads = self.content.payloads()?;
        let usual = DEFAULT_BYTES / payloads.size().max(1);
        let run = Run {
            start: Instant::now(),
            duration: self.duration,
            records: self.records.unwrap_or(usual),
            stop: stop.clone(),
            taken: AtomicU64::new(0),
        };
        Ok((payloads, run))
    }
}

/// Hands out the numbers of the records to write, until a limit is reached.
pub struct Run {
    pub start: Instant,
    duration: Duration,
    records: u64,
    stop: CancellationToken,
    taken: AtomicU64,
}

impl Run {
    /// Up to `most` numbers, all of which must be written.
    pub fn take(&self, most: u64) -> Option<Range<u64>> {
        if self.start.elapsed() >= self.duration || self.stop.is_cancelled() {
            return None;
        }
        let first = self.taken.fetch_add(most.min(self.records), Relaxed);
        (first < self.records).then(|| first..first.saturating_add(most).min(self.records))
    }

    pub fn taken(&self) -> u64 {
        self.taken.load(Relaxed).min(self.records)
    }
}

#[derive(clap::Args)]
pub struct Bulk {
    /// An existing topic
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    load: Load,

    /// How many producers share the work, each with connections of its own
    #[arg(long, value_name = "N", default_value = "1")]
    pub producers: NonZeroUsize,

    /// The most bytes in a batch [default: the client's, 1 MiB]
    #[arg(long, value_name = "B", value_parser = parse::size)]
    batch_bytes: Option<u64>,

    /// The most bytes not yet acknowledged, for each producer [default: the client's, 32 MiB]
    #[arg(long, value_name = "B", value_parser = parse::size)]
    in_flight_bytes: Option<u64>,

    /// After every N records add one, not counted, with a key that `bench consume` always fails.
    /// Give that command the same --records
    #[arg(long, value_name = "N")]
    stuck_every: Option<NonZeroU64>,
}

impl Bulk {
    pub fn new(topic: &str, load: Load) -> Self {
        Self {
            topic: topic.into(),
            load,
            producers: NonZeroUsize::MIN,
            batch_bytes: None,
            in_flight_bytes: None,
            stuck_every: None,
        }
    }

    pub async fn run(self, clients: &[Client], stop: &CancellationToken) -> Result<Outcome> {
        let usual = ProducerOptions::default();
        let or = |given: Option<u64>, usual| given.map_or(usual, |bytes| bytes as usize);
        let options = ProducerOptions {
            batch_bytes: or(self.batch_bytes, usual.batch_bytes),
            buffer_bytes: or(self.in_flight_bytes, usual.buffer_bytes),
        };
        let connect = |client| Client::producer_with(client, &self.topic, options.clone());
        let producers = try_join_all(clients.iter().map(connect)).await?;
        let (mut payloads, run) = self.load.begin(stop)?;
        let run = Arc::new(run);
        let write = |producer| write(producer, payloads.clone(), run.clone(), self.stuck_every);
        let mut writers = JoinSet::from_iter(producers.into_iter().map(write));
        while let Some(written) = writers.join_next().await {
            written??;
        }
        let elapsed = run.start.elapsed();
        let tally = payloads.tally_with_headers(run.taken());
        Ok(Outcome::new("produce", tally, elapsed))
    }
}

async fn write(
    producer: Producer,
    mut payloads: Payloads,
    run: Arc<Run>,
    stuck_every: Option<NonZeroU64>,
) -> Result<()> {
    while let Some(numbers) = run.take(RECORDS_PER_CLOCK_READ) {
        for number in numbers {
            producer.enqueue(payloads.record(number)).await?;
            if stuck_every.is_some_and(|every| number % every == 0) {
                let stuck = payloads.record(number).key(&STUCK_KEY);
                producer.enqueue(stuck).await?;
            }
        }
    }
    Ok(producer.flush().await?)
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
        let mut outcome = Outcome::new("latency", Default::default(), Duration::ZERO);
        let mut waits = Waits::new();
        let (mut payloads, run) = self.load.begin(stop)?;
        while let Some(numbers) = run.take(1) {
            let record = payloads.record(numbers.start);
            let (key, value) = (record.key, record.value);
            let sent = Instant::now();
            let stored = producer.send(record).await?.await;
            waits.add(sent.elapsed());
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
        (outcome.elapsed, outcome.waits) = (run.start.elapsed(), Some(waits));
        Ok(outcome)
    }
}
