//! `stratalog bench`: measures a running cluster through the Rust client.
//!
//! Each subcommand is one job on a topic of the user's, and is Stratalog's driver in the
//! side-by-side benchmark. With none, it runs the basic jobs on a topic of its own.

mod arrivals;
mod delivery;
mod hold;
mod outcome;
mod payloads;
mod read;
mod routing;
mod transform;
mod write;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use stratalog_api::v1;
use stratalog_client::Client;
use tokio::runtime;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::{output, parse, signal};
use outcome::Outcome;

/// Keeps a run with no limit of the user's from filling a disk.
const DEFAULT_BYTES: u64 = 1 << 30;
/// How long records that should be there are waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// Measure how fast the cluster writes and reads
///
/// With no command it writes to a new topic, reads that back in a group, checks it, times single
/// writes, and deletes the topic and the group.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    job: Option<Job>,

    /// Partitions of the new topic
    #[arg(long, value_name = "N", default_value = "4", value_parser = parse::positive::<u32>)]
    partitions: u32,

    #[command(flatten)]
    load: write::Load,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Write made-up records to a topic as fast as it takes them
    Produce(write::Bulk),
    /// Write one made-up record at a time, and time each
    Latency(write::Single),
    /// Clear a group's backlog, acknowledging the records without using them
    Consume(read::Backlog),
    /// Publish made-up records through an exchange as fast as it takes them
    Publish(routing::Publish),
    /// Send one request at a time to a worker that echoes it, and time each
    Request(routing::Request),
    /// Search a whole topic for a key that it does not have
    Find(routing::Find),
    /// Write made-up records with a delay or in transactions, until they are in their topic
    Hold(hold::Held),
    /// Send made-up records at a steady pace, and time each from when it is due until it is read
    Delivery(delivery::Paced),
    /// Copy a group's backlog to another topic exactly once, by acknowledge-and-produce
    Transform(transform::Transform),
}

impl Job {
    fn clients(&self) -> NonZeroUsize {
        match self {
            Self::Produce(job) => job.producers,
            Self::Consume(job) => job.consumers,
            _ => NonZeroUsize::MIN,
        }
    }

    async fn run(self, context: &Context, stop: &CancellationToken) -> Result<Outcome> {
        if !matches!(self, Self::Latency(_) | Self::Request(_)) {
            return self.run_here(context, stop).await;
        }
        // With one write in flight, a second thread only adds wake-ups.
        block_in_place(|| {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(self.run_here(context, stop))
        })
    }

    async fn run_here(self, context: &Context, stop: &CancellationToken) -> Result<Outcome> {
        let mut clients = Vec::new();
        for _ in 0..self.clients().get() {
            clients.push(context.connect().await?);
        }
        let stop = stop.clone();
        // As a task, like the client's own: the main thread costs a wake-up each way.
        let job = tokio::spawn(async move {
            let client = &clients[0];
            match self {
                Self::Produce(job) => job.run(&clients, &stop).await,
                Self::Latency(job) => job.run(client, &stop).await,
                Self::Consume(job) => job.run(&clients, &stop).await,
                Self::Publish(job) => job.run(client, &stop).await,
                Self::Request(job) => job.run(client, &stop).await,
                Self::Find(job) => job.run(client, &stop).await,
                Self::Hold(job) => job.run(client, &stop).await,
                Self::Delivery(job) => job.run(client, &stop).await,
                Self::Transform(job) => job.run(client, &stop).await,
            }
        });
        output::waiting("measuring", job).await?
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let stop = signal::interrupted()?;
    if let Some(job) = args.job {
        return job.run(context, &stop).await?.print(context);
    }

    let client = context.connect().await?;
    let name = own_name();
    let request = v1::CreateTopicRequest {
        name: name.clone(),
        partitions: args.partitions,
        ..Default::default()
    };
    client.create_topic(request).await?;
    let measured = basic_jobs(&name, args.load, &stop, context).await;
    let removed = remove(&name, &client).await;
    measured.and(removed)
}

/// For a topic, group or exchange that lasts as long as the run.
fn own_name() -> String {
    format!("bench-{:08x}", fastrand::u32(..))
}

async fn basic_jobs(
    name: &str,
    load: write::Load,
    stop: &CancellationToken,
    context: &Context,
) -> Result<()> {
    let has_headers = load.content.headers > 0;
    let produce = Job::Produce(write::Bulk::new(name, load.clone()));
    let written = produce.run(context, stop).await?;
    written.print(context)?;

    let consume = Job::Consume(read::Backlog::new(name, written.tally.records, has_headers));
    let read = consume.run(context, stop).await?;
    if stop.is_cancelled() {
        return Ok(());
    }
    ensure!(
        read.tally == written.tally,
        "what was read ({:?}) is not what was written ({:?})",
        read.tally,
        written.tally
    );
    read.print(context)?;

    let latency = Job::Latency(write::Single::new(name, load));
    latency.run(context, stop).await?.print(context)
}

/// Deletes the topic, and the group and dead-letter topic that reading it made.
async fn remove(name: &str, client: &Client) -> Result<()> {
    let group = v1::DeleteGroupRequest {
        name: name.into(),
        ..Default::default()
    };
    let results = [
        client.delete_group(group).await,
        client.delete_topic(&format!("{name}.dlq")).await,
        client.delete_topic(name).await,
    ];
    let absent = [
        v1::ErrorReason::GroupNotFound,
        v1::ErrorReason::TopicNotFound,
    ];
    let mut errors = results.into_iter().filter_map(Result::err);
    match errors.find(|error| !absent.contains(&error.reason())) {
        Some(error) => Err(anyhow::Error::new(error).context(format!("cannot delete {name}"))),
        None => Ok(()),
    }
}
