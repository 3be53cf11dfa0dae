//! `stratalog produce` and `publish`: sends a value, or the lines of standard input, and waits for every acknowledgement.

mod feed;
mod lines;
mod records;
mod whole;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanCount, ProgressBar};
use stratalog_client::{Client, Error, Producer, Stored};

use crate::context::Context;
use crate::output::{self, Format};
use crate::parse;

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
#[derive(Clone, Copy)]
enum Address<'a> {
    Topic(&'a str, Option<u32>),
    Exchange(&'a str),
}

impl Address<'_> {
    async fn producer(self, client: &Client) -> Result<Producer, Error> {
        match self {
            Self::Topic(name, _) => client.producer(name).await,
            Self::Exchange(name) => client.publisher(name).await,
        }
    }

    fn placing(self) -> Placing {
        match self {
            Self::Topic(_, partition) => Placing::InTopic(partition),
            Self::Exchange(_) => Placing::ByExchange,
        }
    }
}

/// Who chooses the records' partitions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placing {
    /// With the partition that the flags name.
    InTopic(Option<u32>),
    /// A line's own partition means nothing to it.
    ByExchange,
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
    send(
        Address::Topic(&args.topic, args.partition),
        args.sending,
        context,
    )
    .await
}

pub async fn publish(args: Publish, context: &Context) -> Result<()> {
    send(Address::Exchange(&args.exchange), args.sending, context).await
}

async fn send(address: Address<'_>, args: Sending, context: &Context) -> Result<()> {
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
    let mut tally = Tally {
        prints: context.output == Format::Json,
        ..Tally::default()
    };
    let progress = (from_input && !typed && !tally.prints).then(input_progress);

    let mut bundles = feed::start(producer, address.placing(), level, args.records);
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
    if context.output == Format::Table {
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

/// The records that are acknowledged, from the first on with no gap.
#[derive(Default)]
struct Tally {
    stored: u64,
    duplicates: u64,
    last: Option<Stored>,
    prints: bool,
    unprinted: Vec<u8>,
}

impl Tally {
    #[inline]
    fn add(&mut self, stored: Stored) {
        self.stored += 1;
        self.duplicates += u64::from(matches!(stored, Stored::Duplicate { .. }));
        self.last = Some(stored);
        if self.prints {
            let out = &mut self.unprinted;
            let written = match stored {
                Stored::At { partition, offset } => {
                    writeln!(out, r#"{{"partition":{partition},"offset":{offset}}}"#)
                }
                Stored::Duplicate { partition, offset } => {
                    writeln!(
                        out,
                        r#"{{"partition":{partition},"offset":{offset},"duplicate":true}}"#
                    )
                }
                Stored::Routed => writeln!(out, r#"{{"routed":true}}"#),
                Stored::Delayed { due_time_ms } => {
                    writeln!(out, r#"{{"due_time_ms":{due_time_ms}}}"#)
                }
            };
            written.expect("a Vec takes any bytes");
        }
    }

    fn print(&mut self) -> Result<()> {
        let printed = output::write(&self.unprinted);
        self.unprinted.clear();
        match printed {
            // The records are the job, and go on without a reader.
            Err(error) if error.is::<output::Closed>() => {
                self.prints = false;
                Ok(())
            }
            other => other,
        }
    }

    fn summary(&self) -> String {
        let records = output::count(self.stored - self.duplicates, "record");
        match self.last {
            Some(Stored::At { partition, offset }) if self.stored == 1 => {
                format!("stored in partition {partition} at offset {offset}")
            }
            Some(Stored::Delayed { due_time_ms }) => {
                format!("stored {records}, due by {}", output::time(due_time_ms))
            }
            Some(Stored::Duplicate { partition, offset }) if self.stored == 1 => {
                format!("a duplicate: its id is in partition {partition} at offset {offset}")
            }
            Some(Stored::Routed) => format!("routed {records}"),
            _ if self.duplicates > 0 => {
                let duplicates = output::count(self.duplicates, "duplicate");
                format!("stored {records}, and left out {duplicates}")
            }
            _ => format!("stored {records}"),
        }
    }

    fn bad_input(&self, error: anyhow::Error) -> anyhow::Error {
        match self.stored {
            0 => anyhow!("{error:#}\nNothing was stored."),
            stored => {
                let records = output::count(stored, "record");
                anyhow!(
                    "{error:#}\nStored: the {records} before that line. Nothing after it was sent."
                )
            }
        }
    }

    fn failure(&self, error: &Error, from_input: bool) -> anyhow::Error {
        let fate = match error.is_outcome_unknown() {
            true => "may or may not be stored",
            false => "was not stored",
        };
        if !from_input {
            return anyhow!("{error}\nThe record {fate}.");
        }
        let number = self.stored + 1;
        anyhow!(
            "{error}\nRecord {number} {fate}. Those before it are stored, and later ones may be."
        )
    }
}
