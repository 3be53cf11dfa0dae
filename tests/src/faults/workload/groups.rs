//! One topic, read by a group of one mode with consumers of every kind.

use std::sync::Arc;

use parking_lot::Mutex;
use stratalog_client::Error;
use stratalog_client::v1::{self, GroupMode};
use tokio::task::JoinSet;

use super::Findings;
use super::consumers::{Consumer, LEASE};
use super::producers::Source;
use super::readers::read_log;
use crate::faults::check::{self, Anomaly, Group, Kind, Lease};
use crate::faults::stage::Stage;

/// A group and its running consumers.
pub struct Consumers {
    stage: Stage,
    leases: Arc<Mutex<Vec<Lease>>>,
    tasks: JoinSet<Result<(), Error>>,
}

impl Consumers {
    /// Creates a group with the stage's name.
    pub async fn start(stage: Stage, topic: &str, mode: GroupMode) -> Result<Self, Error> {
        let settings = v1::GroupSettings {
            mode: mode.into(),
            lease_ms: Some(LEASE.as_millis() as u64),
            backoff_ms: vec![50],
            max_attempts: (mode == GroupMode::Shared).then_some(3),
            ..Default::default()
        };
        let request = v1::CreateGroupRequest {
            name: stage.name.clone(),
            topics: vec![topic.into()],
            settings: Some(settings),
            ..Default::default()
        };
        stage.client.create_group(request).await?;
        let (leases, mut tasks) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let consumer = |name| Consumer {
            stage: stage.actor(name),
            group: stage.name.clone(),
            mode,
            leases: leases.clone(),
        };
        tasks.spawn(consumer("receiver").by_receiving());
        tasks.spawn(consumer("subscriber").by_subscribing());
        tasks.spawn(consumer("consumer").by_client());
        Ok(Self {
            stage,
            leases,
            tasks,
        })
    }

    /// Waits until the group has finished with all that its topic holds.
    pub async fn drain(&mut self) -> Result<Vec<Lease>, Anomaly> {
        let stage = &self.stage;
        let drained = stage.eventually(|| async {
            let group = stage.client.describe_group(&stage.name).await?;
            match group.lag {
                0 => Ok(()),
                _ => Err(Kind::NoProgress.because(format!("{group:?}"))),
            }
        });
        let drained = drained.await;
        if let Some(end) = self.tasks.try_join_next() {
            return Err(Kind::NoProgress.because(format!("a consumer ended: {end:?}")));
        }
        drained.map(|()| self.leases.lock().clone())
    }
}

pub async fn prepare(
    stage: Stage,
    mode: GroupMode,
) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = stage.name.clone();
    stage.create_topic(&topic, 3).await?;
    let mut consumers = Consumers::start(stage.clone(), &topic, mode).await?;
    Ok(async move {
        let source = Source::new(stage.actor("client"), &topic);
        let writes = source.by_client().await?;
        let log = read_log(&stage, &topic).await?;
        let mut found = check::writes(&writes, &log);
        let mut leases = consumers.drain().await?;
        leases.sort_by(|one, other| one.consumer.cmp(&other.consumer));
        let is_one_group = |one: &Lease, other: &Lease| {
            mode != GroupMode::Broadcast || one.consumer == other.consumer
        };
        let finished = || async {
            let dead_letters = &read_log(&stage, &format!("{topic}.dlq")).await?;
            let check = |leases| {
                check::group(&Group {
                    mode,
                    writes: &writes,
                    log: &log,
                    leases,
                    dead_letters,
                })
            };
            Ok(match leases.is_empty() {
                true => check(&leases),
                false => leases.chunk_by(is_one_group).flat_map(check).collect(),
            })
        };
        found.extend(stage.converge(finished).await?);
        Ok(found)
    })
}
