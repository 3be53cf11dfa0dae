//! The ways to read a topic by position.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stratalog_client::v1::position::At;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, Cursor};
use stratalog_client::{Error, Fetched, ReadOptions};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::value::name_of;
use crate::faults::check::{self, Anomaly, Entry, Kind, Log, Place, Reading};
use crate::faults::stage::{RECOVERY, Stage, stub};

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
        for entry in entries_of(&fetched) {
            let Entry { place, value, .. } = &entry;
            stage.note(format_args!("in the end, {topic} has {value} at {place}"));
            log.entries.insert(*place, entry);
        }
    }
    Ok(log)
}

/// A reader that follows a topic from its first record.
pub struct Follower {
    stage: Stage,
    readings: Arc<Mutex<Vec<Reading>>>,
    task: AbortOnDropHandle<Result<(), Error>>,
}

impl Follower {
    /// The Rust client's reader, which must outlast the faults by itself.
    pub async fn by_client(stage: Stage, topic: &str) -> Result<Self, Error> {
        let mut reader = stage.client.reader(topic, ReadOptions::default()).await?;
        let readings = Arc::<Mutex<Vec<_>>>::default();
        let seen = readings.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(fetched) = reader.recv().await? {
                (seen.lock()).extend(entries_of(&fetched).into_iter().map(Reading::Record));
            }
            Ok(())
        }));
        Ok(Self {
            stage,
            readings,
            task,
        })
    }

    /// A plain stub that asks another node each time.
    pub fn by_fetches(stage: Stage, topic: &str) -> Self {
        let readings = Arc::<Mutex<Vec<_>>>::default();
        let fetching = fetch_for_ever(stage.clone(), topic.into(), readings.clone());
        Self {
            stage,
            readings,
            task: AbortOnDropHandle::new(tokio::spawn(fetching)),
        }
    }

    /// Lets it reach the end of `log`, and checks all that it saw.
    pub async fn check(self, log: &Log) -> Vec<Anomaly> {
        let began = Instant::now();
        let mut found = loop {
            let found = check::reader(&self.readings.lock(), log);
            let is_behind = found.iter().any(|found| found.kind == Kind::NeverSeen);
            if !is_behind || self.task.is_finished() || began.elapsed() > RECOVERY {
                break found;
            }
            sleep(Duration::from_millis(100)).await;
        };
        if self.task.is_finished() {
            let end = format!("it ended: {:?}", self.task.await);
            found.insert(0, Kind::NoProgress.because(end));
        }
        for anomaly in &mut found {
            anomaly.detail = format!("{}: {}", self.stage.name, anomaly.detail);
        }
        found
    }
}

async fn fetch_for_ever(
    stage: Stage,
    topic: String,
    readings: Arc<Mutex<Vec<Reading>>>,
) -> Result<(), Error> {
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
                let entries = batches.flat_map(|fetched| entries_of(&fetched));
                readings.lock().extend(entries.map(Reading::Record));
                cursors = reply.next;
            }
            Err(error) if error.is_retry_safe() => {}
            Err(error) => {
                let Cursor { partition, offset } = error.nearest().ok_or(error)?;
                (readings.lock()).push(Reading::Trimmed(Place { partition, offset }));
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
