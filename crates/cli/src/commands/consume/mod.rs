//! `stratalog consume`: prints a topic's records.

mod printer;
mod read;

use std::time::Duration;

use anyhow::Result;
use stratalog_api::v1;

use crate::context::Context;
use crate::parse;
use printer::Printer;

/// Print a topic's records
///
/// It prints each value on a line, and waits for more until -n, --until, --idle or Ctrl-C ends it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stratalog consume orders --until end
  stratalog consume orders --from end-10 -o json")]
pub struct Args {
    topic: String,

    /// Read only these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<u32>,

    /// Where to start in each partition: start, end, 42, end-10, @2027-01-01T12:00:00Z or @-1h [default: start]
    #[arg(long, value_name = "POS", value_parser = parse::position)]
    from: Option<v1::Position>,

    /// Stop before this position in each partition; `end` is the end as it is now
    #[arg(long, value_name = "POS", value_parser = parse::position)]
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
    let client = context.connect().await?;
    let mut printer = Printer::new(context.output, args.key_separator.clone());
    let consumed = read::run(&args, &client, &mut printer).await;
    consumed.and(printer.flush())
}
