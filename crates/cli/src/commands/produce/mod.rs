//! `stratalog produce` and `publish`: sends a value, or the lines of standard input, and waits for every acknowledgement.

mod feed;
mod lines;
mod records;
mod tally;
mod whole;

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanCount, ProgressBar};
use stratalog_client::{Client, Error, Producer};

use crate::context::Context;
use crate::output::{self, Format};
use crate::parse;
use tally::Tally;

/// Send records to a topic
///
/// It exits with 0 only when every record is acknowledged. Records without keys go to one partition,
/// so that they are read back in the order of the input.
#[derive(clap::Args)]
pub struct Args {
    /// The topic, which must exist
    topic: String,

    #[command(flatten)]
    sending: Sending,

    /// Send to this partition, whatever the keys
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
}

/// Send records to the topics that an exchange routes them to
///
/// All of a record's topics get it or none does. A record that no binding takes is an error.
#[derive(clap::Args)]
pub struct Publish {
    /// The exchange, which must exist
    exchange: String,

    #[command(flatten)]
    sending: Sending,
}

/// Where the records go.
#[derive(Clone)]
enum Address {
    /// With the partition that the flags name.
    Topic(String, Option<u32>),
    Exchange(String),
}

impl Address {
    async fn producer(&self, client: &Client) -> Result<Producer, Error> {
        match self {
            Self::Topic(name, _) => client.producer(name).await,
            Self::Exchange(name) => client.publisher(name).await,
        }
    }

    /// A line's `own` partition wins over the flag's, and that over `otherwise`. An exchange takes none.
    #[inline]
    fn partition(&self, own: Option<u32>, otherwise: Option<u32>) -> Option<u32> {
        match self {
            Self::Topic(_, flag) => own.or(*flag).or(otherwise),
            Self::Exchange(_) => None,
        }
    }
}

/// What the records are, and when they enter their topics.
#[derive(clap::Args)]
struct Sending {
    #[command(flatten)]
    records: records::Records,

    /// Hold the records back. 1 to 18 mean 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h
    #[arg(long, value_name = "N", value_parser = level)]
    level: Option<u32>,

    /// Hold the records back for this long, up to 366d. The whole input becomes one timer
    #[arg(long, value_name = "D", value_parser = parse::duration_ms, conflicts_with_all = ["level", "at"])]
    delay: Option<u64>,

    /// Like --delay, until a time such as 2027-01-01T12:00:00Z or '2027-01-01 12:00' (local time)
    #[arg(long, value_name = "TIME", value_parser = parse::time_ms, allow_hyphen_values = true, conflicts_with = "level")]
    at: Option<u64>,

    /// The timer's id, for `timer cancel` [default: one that the broker picks]
    #[arg(long, value_name = "ID", value_parser = parse::not_empty)]
    timer_id: Option<String>,

    /// Store all of the input or none of it, up to 16 MiB
    #[arg(long)]
    atomic: bool,
}

fn level(text: &str) -> Result<u32> {
    let level = text
        .trim()
        .parse()
        .map_err(|_| anyhow!("expected a level from 1 to 18"))?;
    stratalog_api::delay_of_level(level)?;
    Ok(level)
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let address = Address::Topic(args.topic, args.partition);
    send(address, args.sending, context).await
}

pub async fn publish(args: Publish, context: &Context) -> Result<()> {
    send(Address::Exchange(args.exchange), args.sending, context).await
}

async fn send(address: Address, args: Sending, context: &Context) -> Result<()> {
    let is_timer = args.delay.or(args.at).is_some();
    ensure!(
        is_timer || args.timer_id.is_none(),
        "--timer-id needs --delay or --at: only those can be cancelled, and --level cannot"
    );
    let from_input = args.records.value.is_none();
    let typed = from_input && io::stdin().is_terminal();
    if typed {
        output::note("Each line that you type is a record. Ctrl-D ends.");
    }
    if is_timer || args.atomic {
        return whole::run(address, args, context).await;
    }
    let producer = address.producer(&context.connect().await?).await?;
    let level = args.level.unwrap_or(0);
    let prints = context.output == Format::Json;
    let mut tally = Tally::new(prints);
    let progress = (from_input && !typed && !prints).then(input_progress);

    let mut bundles = feed::start(producer, address, level, args.records);
    while let Some(bundle) = bundles.recv().await {
        let receipts = bundle.map_err(|error| tally.bad_input(error))?;
        for receipt in receipts {
            match receipt.await {
                Ok(stored) => tally.add(stored),
                Err(error) => {
                    tally.print()?;
                    return Err(tally.failure(&error, from_input));
                }
            }
        }
        tally.print()?;
        if let Some(progress) = &progress {
            progress.set_message(HumanCount(tally.stored).to_string());
            progress.set_position(rustix::fs::tell(io::stdin()).unwrap_or(0));
        }
    }
    drop(progress);
    if !prints {
        output::note(tally.summary());
    }
    Ok(())
}

/// A file has a length, and so gets a bar.
fn input_progress() -> ProgressBar {
    let progress = match rustix::fs::fstat(io::stdin()).map_or(0, |input| input.st_size as u64) {
        0 => output::spinner("{msg} records acknowledged"),
        bytes => output::bar(bytes, "{msg} records acknowledged, {eta} left"),
    };
    progress.with_message("0")
}
