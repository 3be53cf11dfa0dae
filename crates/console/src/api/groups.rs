//! Groups: how far they are, what holds them up, and the ways to get them going.

use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1::{self, DeadReason};

use super::content::{self, PREVIEW_BYTES};
use super::{Answer, Call, Named, add_to, invalid, trend, word};
use crate::history::Measure;

#[derive(Deserialize)]
pub(super) struct List {
    topic: Option<String>,
}

pub(super) async fn list(call: Call, ask: List) -> Answer {
    let groups = call.client.list_groups(ask.topic.as_deref()).await?;
    call.console.history.refresh().await;
    let samples = call.console.history.samples();
    let mut all_lags = vec![None; samples.times().len()];
    let row = |summary: v1::GroupSummary| {
        let group = summary.group.unwrap_or_default();
        let (lags, mut row) = (samples.values(Measure::Lag, group.id), settings(group));
        add_to(&mut all_lags, &lags);
        row["consumers"] = summary.consumers.into();
        row["lag"] = summary.lag.into();
        row["stale_since"] = summary.stale_since_ms.into();
        row["trend"] = trend(&lags).into();
        row
    };
    let groups: Value = groups.into_iter().map(row).collect();
    let mut answer = json!({"times": samples.times(), "lags": all_lags});
    answer["groups"] = groups;
    Ok(answer)
}

pub(super) async fn describe(call: Call, ask: Named) -> Answer {
    let described = call.client.describe_group(&ask.name).await?;
    call.console.history.refresh().await;
    let consumer = |consumer: &v1::Consumer| {
        let assigned = consumer.assigned.iter().map(|held| held.partitions.len());
        json!({
            "name": consumer.name,
            "streaming": consumer.streaming,
            "leased": consumer.leased,
            "idle": consumer.idle_ms,
            "partitions": assigned.sum::<usize>(),
        })
    };
    let blocker = |blocker: &v1::Blocker| {
        let key = |key: &[u8]| content::shown(key, key.len(), PREVIEW_BYTES);
        json!({
            "topic": blocker.topic,
            "partition": blocker.partition,
            "offset": blocker.offset,
            "key": blocker.key.as_deref().map(key),
            "attempts": blocker.attempts,
            "error": blocker.last_error,
            "retry": blocker.retry_time_ms,
            "consumer": blocker.consumer,
            "waiting": blocker.waiting,
        })
    };
    // As lists, which are a third the size of objects.
    let row = |lane: &v1::GroupPartition| {
        let offsets = (lane.committed_offset, lane.end_offset);
        let unfinished = (lane.lag, lane.leased, lane.retrying, lane.oldest_time_ms);
        json!((
            &lane.topic,
            lane.partition,
            &lane.consumer,
            offsets,
            unfinished
        ))
    };
    let group = described.group.unwrap_or_default();
    let (id, mut answer) = (group.id, settings(group));
    answer["lag"] = described.lag.into();
    answer["dead_lettered"] = described.dead_lettered.into();
    answer["lost"] = described.lost.into();
    answer["stalls"] = described.stalls.into();
    answer["consumers"] = described.consumers.iter().map(consumer).collect();
    answer["blockers"] = described.blockers.iter().map(blocker).collect();
    answer["partition_rows"] = described.partitions.iter().map(row).collect();
    let samples = call.console.history.samples();
    answer["times"] = samples.times().into();
    answer["lags"] = samples.values(Measure::Lag, id).into();
    Ok(answer)
}

fn settings(group: v1::Group) -> Value {
    let settings = group.settings.unwrap_or_default();
    let filter = settings.filter.clone().unwrap_or_default();
    json!({
        "name": group.name,
        "topics": group.topics,
        "ephemeral": group.ephemeral,
        "mode": word(settings.mode().as_str_name(), "GROUP_MODE_"),
        "paused": settings.paused(),
        "lease": settings.lease_ms(),
        "max_attempts": settings.max_attempts(),
        "dead_letter_topic": settings.dead_letter_topic(),
        "ttl": settings.ttl_ms(),
        "max_backlog": settings.max_backlog(),
        "overflow": word(settings.overflow().as_str_name(), "OVERFLOW_"),
        "routing_keys": filter.routing_keys,
        "headers": content::headers(&filter.headers, PREVIEW_BYTES),
        "any": filter.header_match() == v1::HeaderMatch::Any,
    })
}

#[derive(Deserialize)]
pub(super) struct Pause {
    name: String,
    paused: bool,
}

pub(super) async fn pause(call: Call, ask: Pause) -> Answer {
    let change = v1::GroupSettings {
        paused: Some(ask.paused),
        ..Default::default()
    };
    Ok(settings(call.client.alter_group(&ask.name, change).await?))
}

#[derive(Deserialize)]
pub(super) struct Skip {
    name: String,
    topic: String,
    partition: u32,
    offset: u64,
}

pub(super) async fn skip(call: Call, ask: Skip) -> Answer {
    let request = v1::SkipRecordsRequest {
        name: ask.name,
        topic: ask.topic,
        partition: Some(ask.partition),
        offset: Some(ask.offset),
        ..Default::default()
    };
    let skipped = call.client.skip_records(request).await?;
    Ok(json!({"skipped": skipped}))
}

#[derive(Deserialize)]
pub(super) struct Redrive {
    name: String,
    reason: Option<String>,
    /// Only those from this many milliseconds of Unix time on.
    since: Option<u64>,
}

pub(super) async fn redrive(call: Call, ask: Redrive) -> Answer {
    let reason = |reason: String| {
        let known = DeadReason::from_str_name(&format!("DEAD_REASON_{}", reason.to_uppercase()));
        (known.map(i32::from)).ok_or_else(|| invalid(format!("there is no reason {reason:?}")))
    };
    let request = v1::RedriveGroupRequest {
        name: ask.name,
        reasons: ask.reason.map(reason).transpose()?.into_iter().collect(),
        since_ms: ask.since,
        until_ms: None,
    };
    let redriven = call.client.redrive_group(request).await?;
    Ok(json!({"redriven": redriven}))
}
