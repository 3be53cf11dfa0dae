//! `stratalog group describe`: where a group is, and why it is stuck if it is.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stratalog_api::v1;

use super::settings;
use crate::context::Context;
use crate::escape;
use crate::output::{self, Table, if_set};

/// Show a group's settings, lag and consumers, and what holds it up
#[derive(clap::Args)]
pub struct Args {
    /// The group
    name: String,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let described = context.connect().await?.describe_group(&args.name).await?;
    let group = described.group.clone().unwrap_or_default();
    let now_ms = jiff::Timestamp::now().as_millisecond().try_into()?;

    let mut text = format!(
        "{}\nlag {}, dead-lettered {}, lost to retention {}\n",
        settings::summary(&group),
        described.lag,
        described.dead_lettered,
        described.lost
    );
    text.extend(
        described
            .stalls
            .iter()
            .map(|stall| format!("held up: {}\n", escape::text(stall.as_bytes()))),
    );
    let tables = [
        settings::to_table(&group),
        partitions_table(&described.partitions, now_ms),
        redrives_table(&described.redrives),
        consumers_table(&described.consumers),
        blockers_table(&described.blockers, now_ms),
    ];
    let filled = tables.iter().filter(|table| !table.is_empty());
    text.extend(filled.map(|table| format!("\n{table}\n")));

    let json = json!({
        "group": settings::to_json(&group),
        "lag": described.lag,
        "dead_lettered": described.dead_lettered,
        "lost": described.lost,
        "stalls": described.stalls,
        "partitions": Value::from_iter(described.partitions.iter().map(partition_json)),
        "redrives": Value::from_iter(described.redrives.iter().map(redrive_json)),
        "consumers": Value::from_iter(described.consumers.iter().map(consumer_json)),
        "blockers": Value::from_iter(described.blockers.iter().map(blocker_json)),
    });
    context.print(json, text)
}

/// A duration to the second: it has changed by the time it is read.
fn roughly(ms: u64) -> String {
    output::duration(ms / 1000 * 1000)
}

fn partitions_table(partitions: &[v1::GroupPartition], now_ms: u64) -> Table {
    let mut table = Table::new([
        "TOPIC",
        "PARTITION",
        "COMMITTED",
        "END",
        "LAG",
        "LEASED",
        "RETRYING",
        "OLDEST",
        "CONSUMER",
    ]);
    for partition in partitions {
        let age = (partition.oldest_time_ms).map(|time| roughly(now_ms.saturating_sub(time)));
        table.row([
            &partition.topic,
            &partition.partition,
            &partition.committed_offset,
            &partition.end_offset,
            &partition.lag,
            &partition.leased,
            &partition.retrying,
            &output::list(age),
            &partition.consumer,
        ]);
    }
    table
}

fn partition_json(partition: &v1::GroupPartition) -> Value {
    json!({
        "topic": partition.topic,
        "partition": partition.partition,
        "consumer": if_set(&partition.consumer),
        "committed_offset": partition.committed_offset,
        "end_offset": partition.end_offset,
        "lag": partition.lag,
        "leased": partition.leased,
        "retrying": partition.retrying,
        "oldest_time_ms": partition.oldest_time_ms,
        "lost": partition.lost,
    })
}

/// Redriven records are in the group's lag, and in no partition's.
fn redrives_table(redrives: &[v1::Redrive]) -> Table {
    let mut table = Table::new(["REDRIVING", "LAG", "CONSUMER"]);
    for redrive in redrives {
        table.row([&redrive.topic, &redrive.lag, &redrive.consumer]);
    }
    table
}

fn redrive_json(redrive: &v1::Redrive) -> Value {
    json!({"topic": redrive.topic, "consumer": if_set(&redrive.consumer), "lag": redrive.lag})
}

fn consumers_table(consumers: &[v1::Consumer]) -> Table {
    let mut table = Table::new(["CONSUMER", "LEASED", "IDLE", "PARTITIONS"]);
    for consumer in consumers {
        let assigned = consumer.assigned.iter();
        let partitions: usize = assigned.map(|topic| topic.partitions.len()).sum();
        let idle = roughly(consumer.idle_ms);
        table.row([&consumer.name, &consumer.leased, &idle, &partitions]);
    }
    table
}

fn consumer_json(consumer: &v1::Consumer) -> Value {
    let assigned = (consumer.assigned.iter()).map(|of| (&of.topic, json!(of.partitions)));
    json!({
        "name": consumer.name,
        "streaming": consumer.streaming,
        "leased": consumer.leased,
        "idle_ms": consumer.idle_ms,
        "assigned": Value::from_iter(assigned),
    })
}

fn blockers_table(blockers: &[v1::Blocker], now_ms: u64) -> Table {
    let mut table = Table::new([
        "TOPIC",
        "PARTITION",
        "OFFSET",
        "KEY",
        "FAILED",
        "BEHIND-IT",
        "STATE",
        "LAST-ERROR",
    ]);
    for blocker in blockers {
        let state = match (if_set(&blocker.consumer), blocker.retry_time_ms) {
            (Some(consumer), _) => format!("with {consumer}"),
            (None, Some(time)) => format!("retry in {}", roughly(time.saturating_sub(now_ms))),
            (None, None) => "waiting".to_owned(),
        };
        table.row([
            &blocker.topic,
            &blocker.partition,
            &blocker.offset,
            &output::list(blocker.key.as_deref().map(escape::text)),
            &blocker.attempts,
            &blocker.waiting,
            &state,
            &blocker.last_error,
        ]);
    }
    table
}

fn blocker_json(blocker: &v1::Blocker) -> Value {
    let mut json = json!({
        "topic": blocker.topic,
        "partition": blocker.partition,
        "offset": blocker.offset,
        "attempts": blocker.attempts,
        "last_error": if_set(&blocker.last_error),
        "retry_time_ms": blocker.retry_time_ms,
        "consumer": if_set(&blocker.consumer),
        "waiting": blocker.waiting,
    });
    match blocker.key.as_deref() {
        Some(key) if str::from_utf8(key).is_err() => {
            json["key_base64"] = json!(BASE64_STANDARD.encode(key));
        }
        key => json["key"] = json!(key.map(String::from_utf8_lossy)),
    }
    json
}
