//! `stratalog topic`: creates, shows, changes, trims and deletes topics.

use anyhow::Result;
use clap::ArgGroup;
use serde_json::{Value, json};
use stratalog_api::defaults;
use stratalog_api::v1::retention::Rule;
use stratalog_api::v1::{self, partition};

use crate::context::Context;
use crate::output::{self, Table};
use crate::parse;

#[derive(clap::Subcommand)]
pub enum Command {
    Create(Create),
    #[command(alias = "ls")]
    List(List),
    Describe(Describe),
    Alter(Alter),
    Trim(Trim),
    Delete(Delete),
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Create(args) => create(args, context).await,
        Command::List(args) => list(args, context).await,
        Command::Describe(args) => describe(args, context).await,
        Command::Alter(args) => alter(args, context).await,
        Command::Trim(args) => trim(args, context).await,
        Command::Delete(args) => delete(args, context).await,
    }
}

/// The settings that a topic is created with and that can be changed later.
#[derive(clap::Args)]
struct Settings {
    /// When records are deleted: at an age (3d), read or not; once every group has finished with them
    /// (consumed); or when both hold (consumed+7d, the default). A topic with no group consumes nothing
    #[arg(long, value_name = "RULE", value_parser = retention)]
    retention: Option<v1::Retention>,

    /// Delete the oldest records, read or not, to keep one replica of the topic under this size on disk.
    /// 0 means no limit
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_bytes: Option<u64>,

    /// Store a record once if its id comes again within this time; 0 stores them all [default: 2m]
    #[arg(long, value_name = "D", value_parser = parse::duration_ms)]
    dedup_window: Option<u64>,

    /// Compress new records on disk and between nodes: lz4 (faster), zstd (smaller) or none [default: none]
    #[arg(long, value_name = "CODEC", value_parser = v1::Compression::from_name)]
    compression: Option<v1::Compression>,
}

fn retention(text: &str) -> Result<v1::Retention> {
    let text = text.trim();
    let rule = match text.split_once('+') {
        None if text.eq_ignore_ascii_case("consumed") => Rule::ConsumedAfterMs(0),
        Some((word, age)) if word.trim().eq_ignore_ascii_case("consumed") => {
            Rule::ConsumedAfterMs(parse::duration_ms(age)?)
        }
        _ if text.starts_with(char::is_alphabetic) => {
            anyhow::bail!("expected an age such as 3d, consumed, or consumed+7d")
        }
        _ => Rule::MaxAgeMs(parse::positive_duration_ms(text)?),
    };
    Ok(v1::Retention { rule: Some(rule) })
}

/// The rule as `--retention` takes it.
fn retention_text(topic: &v1::Topic) -> String {
    let rule = topic.retention.and_then(|retention| retention.rule);
    match rule.unwrap_or(Rule::ConsumedAfterMs(defaults::RETENTION_MS)) {
        Rule::MaxAgeMs(age) => output::duration(age),
        Rule::ConsumedAfterMs(0) => "consumed".to_owned(),
        Rule::ConsumedAfterMs(age) => format!("consumed+{}", output::duration(age)),
    }
}

fn max_bytes(topic: &v1::Topic) -> Option<u64> {
    (topic.max_bytes > 0).then_some(topic.max_bytes)
}

fn to_json(topic: &v1::Topic) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partitions": topic.partitions,
        "replicas": topic.replicas,
        "retention": retention_text(topic),
        "max_bytes": max_bytes(topic),
        "compression": topic.compression().name(),
        "dedup_window_ms": topic.dedup_window_ms,
    })
}

fn summary(topic: &v1::Topic) -> String {
    let size_limit = max_bytes(topic).map(|bytes| format!(", at most {}", output::size(bytes)));
    let dedup = match topic.dedup_window_ms {
        defaults::DEDUP_WINDOW_MS => String::new(),
        window => format!(", dedup window {}", output::duration(window)),
    };
    let compression = match topic.compression() {
        v1::Compression::Unspecified | v1::Compression::None => String::new(),
        codec => format!(", compression {}", codec.name()),
    };
    format!(
        "topic {}: {}, {}, retention {}{}{compression}{dedup}",
        topic.name,
        output::count(topic.partitions, "partition"),
        output::count(topic.replicas, "replica"),
        retention_text(topic),
        size_limit.unwrap_or_default(),
    )
}

/// Create a topic
#[derive(clap::Args)]
pub struct Create {
    /// 1 to 249 of a-z A-Z 0-9 . _ -
    name: String,

    /// How many partitions [default: 4]
    #[arg(short, long, value_name = "N", value_parser = parse::positive::<u32>)]
    partitions: Option<u32>,

    /// How many nodes hold each partition [default: 3, or 1 below three nodes]
    #[arg(short, long, value_name = "N", value_parser = parse::positive::<u32>)]
    replicas: Option<u32>,

    #[command(flatten)]
    settings: Settings,

    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

async fn create(args: Create, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let request = v1::CreateTopicRequest {
        name: args.name,
        partitions: args.partitions.unwrap_or(0),
        replicas: args.replicas.unwrap_or(0),
        retention: args.settings.retention,
        max_bytes: args.settings.max_bytes.unwrap_or(0),
        dedup_window_ms: args.settings.dedup_window,
        compression: args.settings.compression.unwrap_or_default().into(),
        if_not_exists: args.if_not_exists,
        ..Default::default()
    };
    let topic = output::waiting("creating the topic", client.create_topic(request)).await?;
    let verb = output::created(args.if_not_exists);
    context.report(to_json(&topic), format!("{verb} {}", summary(&topic)))
}

/// List the topics
#[derive(clap::Args)]
pub struct List {
    /// Also list the broker's own topics
    #[arg(short, long)]
    all: bool,
}

async fn list(args: List, context: &Context) -> Result<()> {
    let topics = context.connect().await?.list_topics(args.all).await?;
    let mut table = Table::new([
        "TOPIC",
        "PARTITIONS",
        "REPLICAS",
        "RETENTION",
        "MAX-BYTES",
        "COMPRESSION",
    ]);
    for topic in &topics {
        table.row([
            &topic.name,
            &topic.partitions,
            &topic.replicas,
            &retention_text(topic),
            &output::list(max_bytes(topic).map(output::size)),
            &topic.compression().name(),
        ]);
    }
    context.print(topics.iter().map(to_json).collect(), table)
}

/// Show a topic's settings, its partitions, and what keeps its records from being deleted
#[derive(clap::Args)]
pub struct Describe {
    /// The topic
    name: String,
}

async fn describe(args: Describe, context: &Context) -> Result<()> {
    let described = context.connect().await?.describe_topic(&args.name).await?;
    let topic = described.topic.unwrap_or_default();
    let mut table = Table::new([
        "PARTITION",
        "LEADER",
        "REPLICAS",
        "IN-SYNC",
        "START",
        "END",
        "SIZE",
    ]);
    let (mut states, mut troubles) = (Vec::new(), String::new());
    let (mut records, mut size) = (0, 0);
    for partition in &described.partitions {
        let (number, replicas) = (partition.partition, output::list(&partition.replicas));
        let mut entry = json!({"partition": number, "replicas": partition.replicas});
        match &partition.result {
            Some(partition::Result::State(state)) => {
                records += state.end_offset - state.start_offset;
                size += state.size_bytes;
                table.row([
                    &number,
                    &state.leader,
                    &replicas,
                    &output::list(&state.in_sync),
                    &state.start_offset,
                    &state.end_offset,
                    &output::size(state.size_bytes),
                ]);
                entry["leader"] = json!(state.leader);
                entry["in_sync"] = json!(state.in_sync);
                entry["start_offset"] = json!(state.start_offset);
                entry["end_offset"] = json!(state.end_offset);
                entry["size_bytes"] = json!(state.size_bytes);
            }
            Some(partition::Result::Error(error)) => {
                table.row([&number, &"-", &replicas, &"-", &"-", &"-", &"-"]);
                troubles += &format!("\npartition {number}: {}", error.message);
                entry["error"] = json!(error.message);
            }
            None => {}
        }
        states.push(entry);
    }

    let at_least = if troubles.is_empty() { "" } else { "at least " };
    let held = format!(
        "{at_least}{} in {}",
        output::count(records, "record"),
        output::size(size)
    );
    let kept_by: String = (described.kept_by.iter())
        .map(|cause| format!("kept by: {cause}\n"))
        .collect();
    let text = format!(
        "{}\n{held}\n{kept_by}\n{table}\n{troubles}",
        summary(&topic)
    );
    let json =
        json!({"topic": to_json(&topic), "partitions": states, "kept_by": described.kept_by});
    context.print(json, text)
}

/// Change a topic's settings
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("change").required(true).multiple(true)
        .args(["partitions", "replicas", "retention", "max_bytes", "dedup_window", "compression"]))]
pub struct Alter {
    /// The topic
    name: String,

    /// Add partitions up to this count. Keys move, and each key's records still reach a group in order
    #[arg(short, long, value_name = "N", value_parser = parse::positive::<u32>)]
    partitions: Option<u32>,

    /// How many nodes hold each partition. They are added or removed in the background
    #[arg(short, long, value_name = "N", value_parser = parse::positive::<u32>)]
    replicas: Option<u32>,

    #[command(flatten)]
    settings: Settings,
}

async fn alter(args: Alter, context: &Context) -> Result<()> {
    let request = v1::AlterTopicRequest {
        name: args.name,
        retention: args.settings.retention,
        max_bytes: args.settings.max_bytes,
        dedup_window_ms: args.settings.dedup_window,
        compression: args.settings.compression.unwrap_or_default().into(),
        partitions: args.partitions,
        replicas: args.replicas,
    };
    let client = context.connect().await?;
    let topic = output::waiting("altering the topic", client.alter_topic(request)).await?;
    context.report(to_json(&topic), format!("altered {}", summary(&topic)))
}

/// Delete a topic's oldest records, even those that groups have not read
#[derive(clap::Args)]
pub struct Trim {
    /// The topic
    name: String,

    /// The first record to keep: end, 42, end-10, @2027-01-01T12:00:00Z or @-1h
    #[arg(long, value_name = "POS", allow_hyphen_values = true, value_parser = parse::position)]
    before: v1::Position,

    /// Only in these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<u32>,
}

async fn trim(args: Trim, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    client.describe_topic(&args.name).await?;
    context.confirm(format!("delete the oldest records of topic {}", args.name))?;
    let request = v1::TrimTopicRequest {
        name: args.name,
        before: Some(args.before),
        partitions: args.partitions,
    };
    let starts = client.trim_topic(request).await?;
    let mut table = Table::new(["PARTITION", "START"]);
    for start in &starts {
        table.row([&start.partition, &start.offset]);
    }
    let to_json =
        |start: &v1::Cursor| json!({"partition": start.partition, "start_offset": start.offset});
    context.print(starts.iter().map(to_json).collect(), table)
}

/// Delete a topic and all its records
#[derive(clap::Args)]
pub struct Delete {
    /// The topic
    name: String,
}

async fn delete(Delete { name }: Delete, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    context.confirm(format!("delete topic {name} and all its records"))?;
    output::waiting("deleting the topic", client.delete_topic(&name)).await?;
    context.report(json!({"deleted": name}), format!("deleted topic {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_rule_prints_as_it_is_typed() {
        for text in ["3d", "consumed", "consumed+1h30m"] {
            let topic = v1::Topic {
                retention: Some(retention(text).unwrap()),
                ..Default::default()
            };
            assert_eq!(retention_text(&topic), text);
        }
    }

    #[test]
    fn what_could_mean_for_ever_is_not_taken_for_at_once() {
        for text in ["0", "0s", "-1", "forever"] {
            assert!(retention(text).is_err(), "{text}");
        }
    }
}
