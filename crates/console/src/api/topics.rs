//! Listing, describing and creating topics.

use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1::retention::Rule;
use stratalog_client::v1::{self, partition};

use super::{Answer, Call, Named, add_to, trend};
use crate::history::Measure;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct List {
    internal: bool,
}

pub(super) async fn list(call: Call, ask: List) -> Answer {
    let topics = call.client.list_topics(ask.internal).await?;
    call.console.history.refresh().await;
    let samples = call.console.history.samples();
    let mut all_rates = vec![None; samples.times().len()];
    let row = |topic: &v1::Topic| {
        let (mut row, rates) = (settings(topic), samples.rates(topic.id));
        add_to(&mut all_rates, &rates);
        row["rate"] = json!(rates.last());
        row["trend"] = json!(trend(&rates));
        if let Some(totals) = samples.totals(topic.id) {
            row["records"] = totals.retained.into();
            row["size"] = totals.size_bytes.into();
            row["unavailable"] = totals.unavailable.into();
            row["under_replicated"] = totals.under_replicated.into();
        }
        row
    };
    let topics: Value = topics.iter().map(row).collect();
    let mut answer = json!({"times": samples.times(), "rates": all_rates});
    answer["topics"] = topics;
    Ok(answer)
}

pub(super) async fn describe(call: Call, ask: Named) -> Answer {
    let described = call.client.describe_topic(&ask.name).await?;
    call.console.history.refresh().await;
    // As lists, which are a third the size of objects.
    let row = |of: &v1::Partition| match &of.result {
        Some(partition::Result::State(state)) => {
            let extent = (state.start_offset, state.end_offset, state.size_bytes);
            json!((
                of.partition,
                &of.replicas,
                state.leader,
                &state.in_sync,
                extent
            ))
        }
        Some(partition::Result::Error(error)) => {
            json!((of.partition, &of.replicas, &error.message))
        }
        None => json!((of.partition, &of.replicas, "")),
    };
    let topic = described.topic.unwrap_or_default();
    let mut answer = settings(&topic);
    answer["kept_by"] = described.kept_by.into();
    answer["partition_rows"] = described.partitions.iter().map(row).collect();
    let samples = call.console.history.samples();
    answer["times"] = samples.times().into();
    answer["rates"] = samples.rates(topic.id).into();
    answer["sizes"] = samples.values(Measure::Size, topic.id).into();
    Ok(answer)
}

fn settings(topic: &v1::Topic) -> Value {
    let retention = match topic.retention.and_then(|retention| retention.rule) {
        Some(Rule::MaxAgeMs(age)) => json!({"max_age": age}),
        Some(Rule::ConsumedAfterMs(age)) => json!({"consumed_after": age}),
        None => json!({}),
    };
    json!({
        "name": topic.name,
        "partitions": topic.partitions,
        "replicas": topic.replicas,
        "retention": retention,
        "max_bytes": topic.max_bytes,
        "compression": topic.compression().name(),
        "dedup_window": topic.dedup_window_ms,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Create {
    name: String,
    partitions: u32,
    replicas: u32,
    max_age: Option<u64>,
    consumed_after: Option<u64>,
    compression: Option<String>,
}

pub(super) async fn create(call: Call, ask: Create) -> Answer {
    let rule = (ask.max_age.map(Rule::MaxAgeMs)).or(ask.consumed_after.map(Rule::ConsumedAfterMs));
    let compression = ask.compression.as_deref().map(v1::Compression::from_name);
    let request = v1::CreateTopicRequest {
        compression: compression.transpose()?.unwrap_or_default().into(),
        name: ask.name,
        partitions: ask.partitions,
        replicas: ask.replicas,
        retention: rule.map(|rule| v1::Retention { rule: Some(rule) }),
        ..Default::default()
    };
    Ok(settings(&call.client.create_topic(request).await?))
}
