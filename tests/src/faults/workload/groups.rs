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

/// Creates a group with the name of its topic. `max_attempts` of 0 means no limit.
pub async fn create_group(
    stage: &Stage,
    topic: &str,
    mode: GroupMode,
    max_attempts: u32,
) -> Result<v1::Group, Error> {
    let settings = v1::GroupSettings {
        mode: mode.into(),
        lease_ms: Some(LEASE.as_millis() as u64),
        backoff_ms: vec![50],
        max_attempts: Some(max_attempts),
        ..Default::default()
    };
    let request = v1::CreateGroupRequest {
        name: topic.into(),
        topics: vec![topic.into()],
        settings: Some(settings),
        ..Default::default()
    };
    stage.client.create_group(request).await
}

/// Waits until the group has finished with all that its topic holds.
async fn drain(stage: &Stage, group: &str) -> Result<(), Anomaly> {
    let drained = || async {
        let group = stage.client.describe_group(group).await?;
        match group.lag {
            0 => Ok(()),
            _ => Err(Kind::NoProgress.because(format!("{group:?}"))),
        }
    };
    stage.eventually(drained).await
}

pub async fn prepare(
    stage: Stage,
    mode: GroupMode,
) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = stage.name.clone();
    stage.create_topic(&topic, 3).await?;
    let max_attempts = if mode == GroupMode::Shared { 3 } else { 0 };
    create_group(&stage, &topic, mode, max_attempts).await?;
    let (leases, mut consumers) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
    let consumer = |name| Consumer {
        stage: stage.actor(name),
        group: topic.clone(),
        mode,
        leases: leases.clone(),
    };
    consumers.spawn(consumer("receiver").by_receiving());
    consumers.spawn(consumer("subscriber").by_subscribing());
    consumers.spawn(consumer("consumer").by_client());
    Ok(async move {
        let mut source = Source::new(stage.actor("client"), &topic);
        source.holds_back = true;
        let writes = source.by_client().await?;
        let log = read_log(&stage, &topic).await?;
        let mut found = check::writes(&writes, &log);
        let drained = drain(&stage, &topic).await;
        if let Some(end) = consumers.try_join_next() {
            return Err(Kind::NoProgress.because(format!("a consumer ended: {end:?}")));
        }
        drained?;
        let mut leases = leases.lock().clone();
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
