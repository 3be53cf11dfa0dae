//! The job that clears a group's backlog. The clock starts once a consumer has joined, and stops
//! when the last acknowledgement is confirmed.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use stratalog_api::v1::{self, GroupMode};
use stratalog_client::{Acker, Client, Consumer, Delivery, Message, Verdict};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use super::outcome::Outcome;
use super::payloads::{STUCK_KEY, Tally};
use crate::commands::group::Mode;
use crate::parse;

const STUCK_ERROR: &str = "the benchmark fails this key on purpose";

/// Which records to take.
#[derive(Clone, clap::Args)]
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
        let join = ensure_group(client, &self.topic, &self.group, self.mode).await?;
        let records = match self.records {
            Some(records) => records,
            None => client.describe_group(&self.group).await?.lag,
        };
        Ok((join, records))
    }
}

/// Creates the group unless it exists, and returns how to join it.
pub async fn ensure_group(
    client: &Client,
    topic: &str,
    name: &str,
    asked: Option<Mode>,
) -> Result<v1::SubscribeRequest> {
    let mut settings = v1::GroupSettings::default();
    settings.set_mode(asked.map(GroupMode::from).unwrap_or_default());
    let create = v1::CreateGroupRequest {
        name: name.into(),
        topics: vec![topic.into()],
        settings: Some(settings),
        if_not_exists: true,
        ..Default::default()
    };
    let group = client.create_group(create).await?;
    ensure!(
        group.topics == [topic],
        "group {name} reads other topics: choose another group"
    );
    let mode = group.settings.unwrap_or_default().mode();
    ensure!(
        asked.is_none_or(|asked| GroupMode::from(asked) == mode),
        "group {name} has another mode: drop --mode, or choose another group"
    );
    Ok(v1::SubscribeRequest {
        group: group.name,
        consumer: match mode {
            GroupMode::Broadcast => "bench".into(),
            _ => String::new(),
        },
        ..Default::default()
    })
}

/// The next records, or `None` once the user has asked to stop.
pub async fn next(consumer: &mut Consumer, stop: &CancellationToken) -> Result<Option<Delivery>> {
    let received = timeout(PATIENCE, stop.run_until_cancelled(consumer.recv())).await;
    let received = received.ok().context(
        "fewer records came than were expected: if the group cannot finish some, such as those of \
         --stuck-every, leave them out of --records",
    )?;
    Ok(received.transpose()?.flatten())
}

#[derive(clap::Args)]
pub struct Backlog {
    #[command(flatten)]
    source: Source,

    /// Read the backlog in this many groups at once, named GROUP-0, GROUP-1 and so on
    #[arg(long, value_name = "N", default_value = "1")]
    groups: NonZeroUsize,

    /// How many consumers share a group's work, each with connections of its own
    #[arg(long, value_name = "N", default_value = "1")]
    pub consumers: NonZeroUsize,

    /// Read the records' headers too, and add them to the checksum as `bench produce` does
    #[arg(long)]
    read_headers: bool,

    /// Run a handler that takes this long on each record, and check the order of each key
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    #[arg(conflicts_with_all = ["groups", "consumers", "read_headers"])]
    handler_time: Option<Duration>,

    /// How many handlers run at once
    #[arg(long, value_name = "N", default_value = "1", requires = "handler_time")]
    workers: NonZeroUsize,
}

impl Backlog {
    /// A group named after the topic.
    pub fn new(topic: &str, records: u64, read_headers: bool) -> Self {
        let source = Source {
            topic: topic.into(),
            group: topic.into(),
            mode: None,
            records: Some(records),
        };
        Self {
            source,
            groups: NonZeroUsize::MIN,
            consumers: NonZeroUsize::MIN,
            read_headers,
            handler_time: None,
            workers: NonZeroUsize::MIN,
        }
    }

    pub async fn run(self, clients: &[Client], stop: &CancellationToken) -> Result<Outcome> {
        let mut groups = Vec::new();
        for number in 0..self.groups.get() {
            let mut source = self.source.clone();
            if self.groups.get() > 1 {
                source.group += &format!("-{number}");
            }
            groups.push(source.prepare(&clients[0]).await?);
        }
        match (self.handler_time, &groups[0]) {
            (Some(time), (join, records @ 1..)) => {
                (self.handle(&clients[0], join.clone(), *records, time, stop)).await
            }
            _ => self.drain(clients, groups, stop).await,
        }
    }

    /// Each client has a consumer in each group.
    async fn drain(
        &self,
        clients: &[Client],
        groups: Vec<(v1::SubscribeRequest, u64)>,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        let mut members = JoinSet::new();
        for (join, records) in groups {
            ensure!(
                join.consumer.is_empty() || clients.len() == 1,
                "the consumers of a broadcast group share no work: drop --consumers"
            );
            let share = Arc::new(Share {
                records,
                taken: AtomicU64::new(0),
                enough: stop.child_token(),
                with_headers: self.read_headers,
            });
            for client in clients {
                members.spawn(share.clone().drain(client.clone(), join.clone()));
            }
        }
        let (mut tally, mut times, mut consumers) = (Tally::default(), Vec::new(), Vec::new());
        while let Some(drained) = members.join_next().await {
            let (consumer, its_tally, its_times) = drained??;
            tally.merge(its_tally);
            times.extend(its_times);
            consumers.push(consumer);
        }
        try_join_all(consumers.into_iter().map(Consumer::close)).await?;
        times.sort();
        let elapsed = times[times.len() - 1] - times[0];
        Ok(Outcome::new("consume", tally, elapsed))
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

/// A backlog that the consumers of a group clear together.
struct Share {
    records: u64,
    taken: AtomicU64,
    enough: CancellationToken,
    with_headers: bool,
}

impl Share {
    /// Returns what one consumer read, when it had joined and when it had finished.
    async fn drain(
        self: Arc<Self>,
        client: Client,
        join: v1::SubscribeRequest,
    ) -> Result<(Consumer, Tally, [Instant; 2])> {
        let mut consumer = client.consumer(join).await?;
        let (start, mut total) = (Instant::now(), Tally::default());
        while self.taken.load(Relaxed) < self.records
            && let Some(delivery) = next(&mut consumer, &self.enough).await?
        {
            let mut tally = settle(&delivery, consumer.acker());
            if self.with_headers {
                let headers = delivery.batch.records().flat_map(|record| record.headers());
                headers.for_each(|(name, value)| tally.add_header(name, value));
            }
            total.merge(tally);
            if self.taken.fetch_add(tally.records, Relaxed) + tally.records >= self.records {
                self.enough.cancel();
            }
        }
        consumer.acker().flush().await?;
        Ok((consumer, total, [start, Instant::now()]))
    }
}

/// Acknowledges by position where the mode does, and otherwise each record by itself.
pub fn settle(delivery: &Delivery, acker: &Acker) -> Tally {
    let mut tally = Tally::default();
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
    tally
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
