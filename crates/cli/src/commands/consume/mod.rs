//! `stratalog consume`: prints a topic's records, or runs a command on each, alone or in a group.

mod exec;
mod member;
mod printer;
mod read;

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Result, ensure};
use stratalog_api::v1;

use super::group::{FilterFlags, Mode};
use crate::context::Context;
use crate::parse;
use member::Member;
use printer::Printer;

const IN_A_GROUP: &str = "In a group";

/// Print a topic's records, or run a command on each
///
/// It prints each value on a line, and waits for more until -n, --until, --idle or Ctrl-C ends it.
/// In a group, it acknowledges each record after printing it, so the next run goes on from there.
#[derive(clap::Args)]
pub struct Args {
    /// The topic to read
    topic: String,

    /// Read only these partitions
    #[arg(
        short,
        long = "partition",
        value_name = "N",
        value_delimiter = ',',
        conflicts_with = "group"
    )]
    partitions: Vec<u32>,

    /// Where to start in each partition: start, end, 42, end-10, @2027-01-01T12:00:00Z or @-1h [default: start]
    #[arg(long, value_name = "POS", allow_hyphen_values = true, value_parser = parse::position)]
    from: Option<v1::Position>,

    /// Stop before this position in each partition; `end` is the end as it is now. A group takes only `end`,
    /// and stops once it has finished everything that was there
    #[arg(long, value_name = "POS", allow_hyphen_values = true, value_parser = parse::position)]
    until: Option<v1::Position>,

    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,

    /// Stop when nothing new has come for this long
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    idle: Option<Duration>,

    /// Print each record's key and SEP before its value
    #[arg(long, value_name = "SEP", value_parser = parse::separator)]
    key_separator: Option<String>,

    /// Share the records with this group's other consumers. It is created if it does not exist
    #[arg(short, long, help_heading = IN_A_GROUP, value_parser = parse::not_empty)]
    group: Option<String>,

    /// This consumer's name. A broadcast group keeps a position under it
    #[arg(long, value_name = "CONSUMER", requires = "group", help_heading = IN_A_GROUP)]
    #[arg(value_parser = parse::not_empty)]
    name: Option<String>,

    /// The group's mode [default for a new group: ordered]
    #[arg(long, requires = "group", ignore_case = true, help_heading = IN_A_GROUP)]
    mode: Option<Mode>,

    /// Make a new group start at the end, and go with its last consumer
    #[arg(long, requires = "group", help_heading = IN_A_GROUP)]
    ephemeral: bool,

    /// The most records to hold unacknowledged [default: follows this consumer's pace]
    #[arg(long, value_name = "N", requires = "group", help_heading = IN_A_GROUP)]
    #[arg(value_parser = parse::positive::<u32>)]
    prefetch: Option<u32>,

    /// Run this shell command for each record, with the value on its standard input, and STRATALOG_KEY, _TOPIC,
    /// _PARTITION, _OFFSET, _ATTEMPT and _HEADER_NAME set. Exit code 0 acknowledges, 100 rejects, others retry
    #[arg(long, value_name = "CMD", requires = "group", help_heading = IN_A_GROUP)]
    #[arg(conflicts_with_all = ["prefetch", "key_separator"], value_parser = parse::not_empty)]
    exec: Option<String>,

    /// How many commands run at once. An ordered group runs one for each partition at most
    #[arg(long, value_name = "N", default_value = "1", requires = "exec", help_heading = IN_A_GROUP)]
    concurrency: NonZeroU16,

    /// Answer each record that `request` sent with what the command prints
    #[arg(long, requires = "exec", help_heading = IN_A_GROUP)]
    reply: bool,

    #[command(flatten)]
    filter: FilterFlags,
}

impl Args {
    /// Resolves after `--idle`, or never.
    async fn idle(&self) {
        match self.idle {
            Some(idle) => tokio::time::sleep(idle).await,
            None => std::future::pending().await,
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    ensure!(
        args.group.is_some() || args.filter.to_filter().is_none(),
        "a filter belongs to a group: add --group, and --ephemeral if it should leave nothing behind"
    );
    let client = context.connect().await?;
    let mut printer = Printer::new(context.output, args.key_separator.clone());
    let Some(group) = &args.group else {
        let read = read::run(&args, &client, &mut printer).await;
        return read.and(printer.flush());
    };
    let member = Member::prepare(&args, group, &client).await?;
    match &args.exec {
        Some(command) => exec::run(command, &member, &context.server).await,
        None => member.print(&mut printer).await,
    }
}
