//! The ways to read a topic by position.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use stratalog_client::v1::position::At;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, Cursor};
use stratalog_client::{Error, Fetched, ReadOptions};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::value::name_of;
use crate::faults::check::{self, Anomaly, Entry, Kind, Log, Place, Reading};
use crate::faults::history::now;
use crate::faults::stage::{Stage, stub};

const LAYOUT_INTERVAL: Duration = Duration::from_secs(1);

pub fn position(at: At) -> v1::Position {
    v1::Position { at: Some(at) }
}

pub fn entries_of(fetched: &Fetched) -> Vec<Entry> {
    let partition = fetched.partition;
    let entries = fetched.records().map(|(offset, record)| Entry {
        place: Place { partition, offset },
        value: name_of(record.value()),
        append_time_ms: fetched.append_time_ms,
    });
    entries.collect()
}

/// The whole of a topic that nothing writes to any more.
pub async fn read_log(stage: &Stage, topic: &str) -> Result<Log, Anomaly> {
    let (client, end) = (&stage.client, position(At::FromEnd(0)));
    let ends = client.locate(topic, &[], end).await?;
    let options = ReadOptions {
        until: Some(end),
        ..Default::default()
    };
    let mut reader = client.reader(topic, options).await?;
    let bounds = reader.cursors().into_iter().zip(ends);
    let mut log = Log {
        bounds: bounds.map(|(from, to)| from.offset..to.offset).collect(),
        ..Log::default()
    };
    while let Some(fetched) = reader.recv().await? {
        let entries = entries_of(&fetched).into_iter();
        (log.entries).extend(entries.map(|entry| (entry.place, entry)));
    }
    stage.keep_log(topic, &log);
    Ok(log)
}

#[derive(Default)]
struct Seen {
    readings: Vec<Reading>,
    first_at: HashMap<String, Timestamp>,
}

impl Seen {
    fn add(&mut self, fetched: &Fetched) {
        for entry in entries_of(fetched) {
            self.first_at.entry(entry.value.clone()).or_insert(now());
            self.readings.push(Reading::Record(entry));
        }
    }
}

/// A reader that follows a topic from its first record.
pub struct Follower {
    stage: Stage,
    seen: Arc<Mutex<Seen>>,
    task: AbortOnDropHandle<Result<(), Error>>,
}

impl Follower {
    /// The Rust client's reader, which must outlast the faults by itself.
    pub async fn by_client(stage: Stage, topic: &str) -> Result<Self, Error> {
        let mut reader = stage.client.reader(topic, ReadOptions::default()).await?;
        let seen = Arc::<Mutex<Seen>>::default();
        let shared = seen.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(fetched) = reader.recv().await? {
                shared.lock().add(&fetched);
            }
            Ok(())
        }));
        Ok(Self { stage, seen, task })
    }

    /// A plain stub that asks another node each time.
    pub fn by_fetches(stage: Stage, topic: &str) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let fetching = fetch_for_ever(stage.clone(), topic.into(), seen.clone());
        Self {
            stage,
            seen,
            task: AbortOnDropHandle::new(tokio::spawn(fetching)),
        }
    }

    /// When it first read each value.
    pub fn first_seen(&self) -> HashMap<String, Timestamp> {
        self.seen.lock().first_at.clone()
    }

    /// Lets it reach the end of `log`, and checks all that it saw.
    pub async fn check(self, log: &Log) -> Vec<Anomaly> {
        let caught_up = || async { Ok(check::reader(&self.seen.lock().readings, log)) };
        let mut found = self
            .stage
            .converge(caught_up)
            .await
            .unwrap_or_else(|it| vec![it]);
        if self.task.is_finished() {
            let end = format!("it ended: {:?}", self.task.await);
            found.insert(0, Kind::NoProgress.because(end));
        }
        found
            .into_iter()
            .map(|it| it.of(&self.stage.name))
            .collect()
    }
}

async fn fetch_for_ever(stage: Stage, topic: String, seen: Arc<Mutex<Seen>>) -> Result<(), Error> {
    let mut cursors = Vec::new();
    let mut look_at = Instant::now();
    loop {
        stage.pace().await;
        if cursors.is_empty() || Instant::now() > look_at {
            look_at = Instant::now() + LAYOUT_INTERVAL;
            let partitions = count_partitions(&stage, &topic).await;
            let added = cursors.len() as u32..partitions;
            cursors.extend(added.map(|partition| Cursor {
                partition,
                offset: 0,
            }));
            continue;
        }
        let request = v1::FetchRequest {
            topic: topic.clone(),
            cursors: cursors.clone(),
            wait_ms: stage.rng().u32(..2) * 300,
            max_records: stage.rng().u32(..2) * 7,
            ..Default::default()
        };
        match (stage.try_once(stub!(RecordServiceClient, fetch, request))).await {
            Ok(reply) => {
                let batches = reply.batches.into_iter().map(Fetched::from);
                batches.for_each(|fetched| seen.lock().add(&fetched));
                cursors = reply.next;
            }
            Err(error) if error.is_retry_safe() => {}
            Err(error) => {
                let Cursor { partition, offset } = error.nearest().ok_or(error)?;
                (seen.lock().readings).push(Reading::Trimmed(Place { partition, offset }));
                let cursor = cursors.iter_mut().find(|it| it.partition == partition);
                cursor.expect("the partition was asked for").offset = offset;
            }
        }
    }
}

/// 0 if the node that is asked does not say.
async fn count_partitions(stage: &Stage, topic: &str) -> u32 {
    use v1::topic_service_client::TopicServiceClient;

    let topic = topic.to_owned();
    let request = v1::GetRoutesRequest { topic };
    let routes = stage.try_once(stub!(TopicServiceClient, get_routes, request));
    routes.await.map_or(0, |routes| routes.leaders.len() as u32)
}
