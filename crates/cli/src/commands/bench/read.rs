//! The job that clears a group's backlog. The clock starts once the consumer has joined, and stops
//! when its last acknowledgement is confirmed.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use stratalog_api::v1::{self, GroupMode};
use stratalog_client::{Client, Consumer, Delivery, Message, Verdict};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::outcome::Outcome;
use super::payloads::{STUCK_KEY, Tally};
use crate::commands::group::Mode;
use crate::parse;

const STUCK_ERROR: &str = "the benchmark fails this key on purpose";

/// Which records to take.
#[derive(clap::Args)]
pub struct Source {
    /// An existing topic
    #[arg(long)]
    pub topic: String,

    /// The group, which will not get these records again. It is created if it does not exist
    #[arg(long)]
    group: String,

    /// The mode of a new group [default: ordered]
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,

    /// Stop after this many records [default: the group's lag at the start]
    #[arg(long, value_name = "N", value_parser = parse::positive::<u64>)]
    records: Option<u64>,
}

impl Source {
    /// Makes sure of the group. Returns how to join it, and how many records to take.
    pub async fn prepare(&self, client: &Client) -> Result<(v1::SubscribeRequest, u64)> {
        let mut settings = v1::GroupSettings::default();
        settings.set_mode(self.mode.map(GroupMode::from).unwrap_or_default());
        let create = v1::CreateGroupRequest {
            name: self.group.clone(),
            topics: vec![self.topic.clone()],
            settings: Some(settings),
            if_not_exists: true,
            ..Default::default()
        };
        let group = client.create_group(create).await?;
        ensure!(
            group.topics == [&*self.topic],
            "group {} reads other topics: choose another group",
            group.name
        );
        let mode = group.settings.unwrap_or_default().mode();
        ensure!(
            self.mode.is_none_or(|asked| GroupMode::from(asked) == mode),
            "group {} has another mode: drop --mode, or choose another group",
            group.name
        );
        let records = match self.records {
            Some(records) => records,
            None => client.describe_group(&self.group).await?.lag,
        };
        let join = v1::SubscribeRequest {
            group: group.name,
            consumer: match mode {
                GroupMode::Broadcast => "bench".into(),
                _ => String::new(),
            },
            ..Default::default()
        };
        Ok((join, records))
    }
}

/// The next records, or `None` once the user has asked to stop.
pub async fn next(consumer: &mut Consumer, stop: &CancellationToken) -> Result<Option<Delivery>> {
    let received = timeout(PATIENCE, stop.run_until_cancelled(consumer.recv())).await;
    let received = received.context("fewer records came than were expected")?;
    Ok(received.transpose()?.flatten())
}

#[derive(clap::Args)]
pub struct Backlog {
    #[command(flatten)]
    source: Source,

    /// Run a handler that takes this long on each record, and check the order of each key
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    handler_time: Option<Duration>,

    /// How many handlers run at once
    #[arg(long, value_name = "N", default_value = "1", requires = "handler_time")]
    workers: NonZeroUsize,
}

impl Backlog {
    /// A group named after the topic.
    pub fn new(topic: &str, records: u64) -> Self {
        let source = Source {
            topic: topic.into(),
            group: topic.into(),
            mode: None,
            records: Some(records),
        };
        Self {
            source,
            handler_time: None,
            workers: NonZeroUsize::MIN,
        }
    }

    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let (join, records) = self.source.prepare(client).await?;
        match self.handler_time {
            Some(time) if records > 0 => self.handle(client, join, records, time, stop).await,
            _ => drain(client.consumer(join).await?, records, stop).await,
        }
    }

    async fn handle(
        &self,
        client: &Client,
        join: v1::SubscribeRequest,
        records: u64,
        time: Duration,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        let (progress, enough) = (&Mutex::new(Progress::default()), &stop.child_token());
        let handler = |message: Message| async move {
            if message.record().key() == Some(&STUCK_KEY) {
                return Verdict::Retry(STUCK_ERROR.into());
            }
            progress.lock().begin(&message);
            sleep(time).await;
            if progress.lock().finish(&message) >= records {
                enough.cancel();
            }
            Verdict::Done
        };
        (client.handle(join, self.workers, enough.cancelled(), handler)).await?;
        let progress = progress.lock();
        let disorder = progress.out_of_order;
        ensure!(disorder == 0, "{disorder} records came out of key order");
        let elapsed = progress.start.map(|start| start.elapsed());
        Ok(Outcome::new(
            "consume",
            progress.tally,
            elapsed.unwrap_or_default(),
        ))
    }
}

/// Acknowledges by position where the mode does, and otherwise each record by itself.
async fn drain(mut consumer: Consumer, records: u64, stop: &CancellationToken) -> Result<Outcome> {
    let (start, mut tally) = (Instant::now(), Tally::default());
    let acker = consumer.acker().clone();
    while tally.records < records
        && let Some(delivery) = next(&mut consumer, stop).await?
    {
        if matches!(delivery.mode, GroupMode::Shared | GroupMode::Keyed) {
            for (index, record) in delivery.batch.records().enumerate() {
                if record.key() == Some(&STUCK_KEY) {
                    acker.retry(delivery.lease_of(index), STUCK_ERROR, None);
                } else {
                    tally.add(record.key(), record.value());
                    acker.ack(delivery.lease_of(index));
                }
            }
        } else {
            for record in delivery.batch.records() {
                tally.add(record.key(), record.value());
            }
            acker.ack(delivery.lease());
        }
    }
    acker.flush().await?;
    let elapsed = start.elapsed();
    consumer.close().await?;
    Ok(Outcome::new("consume", tally, elapsed))
}

/// What the handlers have done.
#[derive(Default)]
struct Progress {
    start: Option<Instant>,
    tally: Tally,
    /// The lowest offset that each key may have next, which is none while it is being handled.
    next_offsets: HashMap<Vec<u8>, u64>,
    out_of_order: u64,
}

impl Progress {
    fn begin(&mut self, message: &Message) {
        self.start.get_or_insert_with(Instant::now);
        if let Some(key) = message.record().key()
            && message.delivery().mode != GroupMode::Shared
        {
            let lowest = self.next_offsets.insert(key.into(), u64::MAX);
            self.out_of_order += u64::from(message.offset() < lowest.unwrap_or(0));
        }
    }

    /// Returns how many records are finished.
    fn finish(&mut self, message: &Message) -> u64 {
        let record = message.record();
        if let Some(next) = record.key().and_then(|key| self.next_offsets.get_mut(key)) {
            *next = message.offset() + 1;
        }
        self.tally.add(record.key(), record.value());
        self.tally.records
    }
}
