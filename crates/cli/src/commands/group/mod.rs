//! `stratalog group`: creates, shows, changes, moves and deletes groups of consumers.

mod describe;
mod filter;
mod settings;

use anyhow::Result;
use serde_json::json;
use stratalog_api::v1;

use crate::context::Context;
use crate::output::{self, Table};
use crate::parse;
pub use filter::{FilterFlags, filter_text};
use settings::Settings;
pub use settings::{Mode, mode_name};

#[derive(clap::Subcommand)]
pub enum Command {
    Create(Create),
    #[command(alias = "ls")]
    List(List),
    Describe(describe::Args),
    Alter(Alter),
    Seek(Seek),
    /// Stop delivering records. Consumers stay connected, and can finish what they hold
    Pause {
        /// The group
        name: String,
    },
    /// Deliver records again after a pause
    Resume {
        /// The group
        name: String,
    },
    Skip(Skip),
    Redrive(Redrive),
    Delete(Delete),
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let paused = |paused| v1::GroupSettings {
        paused: Some(paused),
        ..Default::default()
    };
    match command {
        Command::Create(args) => create(args, context).await,
        Command::List(args) => list(args, context).await,
        Command::Describe(args) => describe::run(args, context).await,
        Command::Alter(args) => {
            let settings = v1::GroupSettings {
                filter: (args.filter.to_filter()).or(args.no_filter.then(v1::Filter::default)),
                ..args.settings.into()
            };
            alter("altered", args.name, settings, context).await
        }
        Command::Seek(args) => seek(args, context).await,
        Command::Pause { name } => alter("paused", name, paused(true), context).await,
        Command::Resume { name } => alter("resumed", name, paused(false), context).await,
        Command::Skip(args) => skip(args, context).await,
        Command::Redrive(args) => redrive(args, context).await,
        Command::Delete(args) => delete(args, context).await,
    }
}

/// Create a group. `consume --group` also creates one, with default settings
#[derive(clap::Args)]
pub struct Create {
    /// 1 to 245 of a-z A-Z 0-9 . _ -
    name: String,

    /// The topics that it reads
    #[arg(
        short,
        long = "topic",
        value_name = "TOPIC",
        required = true,
        value_delimiter = ','
    )]
    topics: Vec<String>,

    /// Where it starts: start, end, 42, end-10, @2027-01-01T12:00:00Z or @-1h [default: start]
    #[arg(long, value_name = "POS", allow_hyphen_values = true, value_parser = parse::position)]
    from: Option<v1::Position>,

    #[command(flatten)]
    settings: Settings,

    /// Start at the end, and go with the last consumer, or if none comes within the lease
    #[arg(long)]
    ephemeral: bool,

    /// Succeed, and change nothing, if the group exists
    #[arg(long)]
    if_not_exists: bool,

    #[command(flatten)]
    filter: FilterFlags,
}

async fn create(args: Create, context: &Context) -> Result<()> {
    let request = v1::CreateGroupRequest {
        name: args.name,
        topics: args.topics,
        settings: Some(v1::GroupSettings {
            filter: args.filter.to_filter(),
            ..args.settings.into()
        }),
        from: args.from,
        ephemeral: args.ephemeral,
        if_not_exists: args.if_not_exists,
        ..Default::default()
    };
    let group = context.connect().await?.create_group(request).await?;
    let verb = output::created(args.if_not_exists);
    let summary = settings::summary(&group);
    context.report(settings::to_json(&group), format!("{verb} {summary}"))
}

/// List the groups and their lag
#[derive(clap::Args)]
pub struct List {
    /// Only the groups that read this topic
    #[arg(short, long, value_parser = parse::not_empty)]
    topic: Option<String>,
}

async fn list(args: List, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let mut table = Table::new(["GROUP", "MODE", "CONSUMERS", "LAG", "TOPICS"]);
    let mut groups = Vec::new();
    for summary in client.list_groups(args.topic.as_deref()).await? {
        let group = summary.group.unwrap_or_default();
        let (kind, topics) = (settings::kind(&group), output::list(&group.topics));
        table.row([
            &group.name,
            &kind,
            &summary.consumers,
            &summary.lag,
            &topics,
        ]);
        if let Some(since) = summary.stale_since_ms.map(output::time) {
            let name = &group.name;
            output::note(format!(
                "group {name} has no leader: its figures are from {since}"
            ));
        }
        let mut json = settings::to_json(&group);
        json["consumers"] = json!(summary.consumers);
        json["lag"] = json!(summary.lag);
        json["stale_since_ms"] = json!(summary.stale_since_ms);
        groups.push(json);
    }
    context.print(groups.into(), table)
}

/// Change a group's settings. It keeps its positions and its consumers
#[derive(clap::Args)]
#[command(
    mut_group("Settings", |settings| settings.required(true).args(["filter", "filter_header", "no_filter"])))]
pub struct Alter {
    /// The group
    name: String,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    filter: FilterFlags,

    /// Take every record from now on
    #[arg(long, conflicts_with = "FilterFlags")]
    no_filter: bool,
}

async fn alter(
    verb: &str,
    name: String,
    settings: v1::GroupSettings,
    context: &Context,
) -> Result<()> {
    let group = context
        .connect()
        .await?
        .alter_group(&name, settings)
        .await?;
    let summary = settings::summary(&group);
    context.report(settings::to_json(&group), format!("{verb} {summary}"))
}

/// Move a group, to read records again or to pass over them
///
/// Passing over records needs confirmation, since the group never gets them.
#[derive(clap::Args)]
pub struct Seek {
    /// The group
    name: String,

    /// The next record to deliver: start, end, 42, end-10, @2027-01-01T12:00:00Z or @-1h
    #[arg(long, value_name = "POS", allow_hyphen_values = true, value_parser = parse::position)]
    to: v1::Position,

    /// Only in this topic
    #[arg(short, long, value_parser = parse::not_empty)]
    topic: Option<String>,

    /// Only in these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<u32>,

    /// In a broadcast group: only for this consumer
    #[arg(long, value_name = "NAME", value_parser = parse::not_empty)]
    consumer: Option<String>,

    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
}

async fn seek(args: Seek, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let mut request = v1::SeekGroupRequest {
        name: args.name,
        to: Some(args.to),
        topic: args.topic.unwrap_or_default(),
        partitions: args.partitions,
        consumer: args.consumer.unwrap_or_default(),
        dry_run: true,
    };
    let mut moves = client.seek_group(request.clone()).await?;
    if args.dry_run {
        output::note("dry run: the group has not moved");
    } else {
        let ahead = |step: &v1::Move| step.to_offset.saturating_sub(step.from_offset);
        let passed: u64 = moves.iter().map(ahead).sum();
        if passed > 0 {
            let records = output::count(passed, "record");
            context.confirm(format!("make group {} pass over {records}", request.name))?;
        }
        request.dry_run = false;
        moves = client.seek_group(request).await?;
    }
    let mut table = Table::new(["TOPIC", "PARTITION", "FROM", "TO", "CONSUMER"]);
    let mut json = Vec::new();
    for step in &moves {
        let (from, to) = (step.from_offset, step.to_offset);
        table.row([&step.topic, &step.partition, &from, &to, &step.consumer]);
        json.push(json!({
            "topic": step.topic,
            "partition": step.partition,
            "from_offset": from,
            "to_offset": to,
            "consumer": output::if_set(&step.consumer),
        }));
    }
    context.print(json.into(), table)
}

/// Dead-letter the records that have failed, so that those behind them go on
#[derive(clap::Args)]
pub struct Skip {
    /// The group
    name: String,

    /// Only in this topic
    #[arg(short, long, value_parser = parse::not_empty)]
    topic: Option<String>,

    /// Only in this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,

    /// Only this record, whether or not it has failed
    #[arg(long, value_name = "N", requires = "partition")]
    offset: Option<u64>,

    /// In a broadcast group: only for this consumer
    #[arg(long, value_name = "NAME", value_parser = parse::not_empty)]
    consumer: Option<String>,
}

async fn skip(args: Skip, context: &Context) -> Result<()> {
    let request = v1::SkipRecordsRequest {
        name: args.name,
        topic: args.topic.unwrap_or_default(),
        partition: args.partition,
        offset: args.offset,
        consumer: args.consumer.unwrap_or_default(),
    };
    let skipped = context.connect().await?.skip_records(request).await?;
    let records = output::count(skipped, "record");
    context.report(
        json!({"skipped": skipped}),
        format!("dead-lettered {records}"),
    )
}

/// Deliver a group's dead letters again, to that group alone
#[derive(clap::Args)]
pub struct Redrive {
    /// The group
    name: String,

    /// Only those dead-lettered for these reasons
    #[arg(
        long = "reason",
        value_name = "REASON",
        value_delimiter = ',',
        ignore_case = true
    )]
    reasons: Vec<Reason>,

    /// Only those dead-lettered at or after this time, such as -1h or 2027-01-01T12:00:00Z
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse::time_ms)]
    since: Option<u64>,

    /// Only those dead-lettered before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse::time_ms)]
    until: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reason {
    Rejected,
    Expired,
    Overflow,
    Attempts,
}

async fn redrive(args: Redrive, context: &Context) -> Result<()> {
    let reasons = args.reasons.iter().map(|reason| match reason {
        Reason::Rejected => v1::DeadReason::Rejected,
        Reason::Expired => v1::DeadReason::Expired,
        Reason::Overflow => v1::DeadReason::Overflow,
        Reason::Attempts => v1::DeadReason::Attempts,
    });
    let request = v1::RedriveGroupRequest {
        name: args.name,
        reasons: reasons.map(Into::into).collect(),
        since_ms: args.since,
        until_ms: args.until,
    };
    let client = context.connect().await?;
    let redriven =
        output::waiting("finding the dead letters", client.redrive_group(request)).await?;
    let letters = output::count(redriven, "dead letter");
    context.report(
        json!({"redriven": redriven}),
        format!("handed back {letters}"),
    )
}

/// Delete a group and its positions. Its dead-letter topic stays
#[derive(clap::Args)]
pub struct Delete {
    /// The group
    name: String,

    /// In a broadcast group: forget only this consumer and its position
    #[arg(long, value_name = "NAME", value_parser = parse::not_empty)]
    consumer: Option<String>,
}

async fn delete(Delete { name, consumer }: Delete, context: &Context) -> Result<()> {
    let what = match &consumer {
        Some(consumer) => format!("consumer {consumer} of group {name}"),
        None => format!("group {name}"),
    };
    let client = context.connect().await?;
    context.confirm(format!("delete {what} and its positions"))?;
    let json = json!({"deleted": name, "consumer": consumer});
    let consumer = consumer.unwrap_or_default();
    client
        .delete_group(v1::DeleteGroupRequest { name, consumer })
        .await?;
    context.report(json, format!("deleted {what}"))
}
