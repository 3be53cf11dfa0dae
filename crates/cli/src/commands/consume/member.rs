//! `consume` in a group: how it joins, when it is over, and printing before acknowledging.

use std::collections::HashMap;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use stratalog_api::defaults;
use stratalog_api::v1::position::At;
use stratalog_api::v1::{self, ErrorReason, GroupMode};
use stratalog_client::{Client, Consumer};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Args;
use super::printer::Printer;
use crate::commands::group::{filter_text, mode_name};
use crate::record_json::Origin;
use crate::{output, signal};

/// How often the group is asked how far it is, when that decides whether to stop.
const POLL: Duration = Duration::from_millis(100);

/// A consumer that is about to join its group.
pub struct Member<'a> {
    pub args: &'a Args,
    pub client: &'a Client,
    pub request: v1::SubscribeRequest,
    /// How many records are being worked on. Any change to it starts `--idle` anew.
    pub at_work: watch::Sender<usize>,
    /// With `--until end`: each partition's end when the command started.
    ends: Option<HashMap<u32, u64>>,
    interrupted: tokio_util::sync::CancellationToken,
}

impl<'a> Member<'a> {
    /// Checks the flags against the group, since the broker ignores them for one that exists.
    pub async fn prepare(args: &'a Args, group: &str, client: &'a Client) -> Result<Self> {
        let existing = match client.describe_group(group).await {
            Err(error) if error.reason() == ErrorReason::GroupNotFound => None,
            described => described?.group,
        };
        let asked_mode = args.mode.map(GroupMode::from);
        let (mut mode, mut ephemeral) = (asked_mode.unwrap_or_default(), args.ephemeral);
        if let Some(existing) = existing {
            let settings = existing.settings.unwrap_or_default();
            (mode, ephemeral) = (settings.mode(), existing.ephemeral);
            let filter = filter_text(settings.filter.as_ref());
            ensure!(
                (args.filter.to_filter()).is_none_or(|asked| filter_text(Some(&asked)) == filter),
                "group {group} takes {}: drop the filter, or use `stratalog group alter`",
                if filter.is_empty() {
                    "everything"
                } else {
                    &filter
                }
            );
            if let Some(asked) = asked_mode.filter(|&asked| asked != mode) {
                let (mode, asked) = (mode_name(mode), mode_name(asked));
                bail!(
                    "group {group} is {mode}, not {asked}: drop --mode, or use `stratalog group alter`"
                );
            }
            ensure!(
                ephemeral || !args.ephemeral,
                "group {group} exists and is not ephemeral: drop --ephemeral, or choose another group"
            );
            if args.from.is_some() && existing.topics.contains(&args.topic) {
                output::note(format!(
                    "--from is for new groups: {group} goes on from its position, which `stratalog group seek` moves"
                ));
            }
        }
        // A made-up name would leave a position behind, which keeps the topic's records for ever.
        ensure!(
            args.name.is_some() || ephemeral || mode != GroupMode::Broadcast,
            "a broadcast group keeps each consumer's position under its name: pass --name"
        );

        let ends = match args.until {
            None => None,
            Some(end) if end.at == Some(At::FromEnd(0)) => {
                let ends = client.locate(&args.topic, &[], end).await?;
                Some(ends.iter().map(|end| (end.partition, end.offset)).collect())
            }
            Some(_) => {
                bail!("a group can stop only at `--until end`: use -n, or read without the group")
            }
        };
        let few = args.count.filter(|&count| count < defaults::PREFETCH);
        let request = v1::SubscribeRequest {
            group: group.to_owned(),
            topics: vec![args.topic.clone()],
            consumer: args.name.clone().unwrap_or_else(made_up_name),
            create: Some(v1::NewGroup {
                settings: Some(v1::GroupSettings {
                    mode: asked_mode.unwrap_or_default().into(),
                    filter: args.filter.to_filter(),
                    ..Default::default()
                }),
                from: args.from,
                ephemeral: args.ephemeral,
            }),
            prefetch: args.prefetch.unwrap_or(few.unwrap_or(0) as u32),
            ..Default::default()
        };
        Ok(Self {
            args,
            client,
            request,
            at_work: watch::Sender::new(0),
            ends,
            interrupted: signal::interrupted()?,
        })
    }

    pub async fn print(&self, printer: &mut Printer) -> Result<()> {
        let mut consumer = self.client.consumer(self.request.clone()).await?;
        let printed = self.print_from(&mut consumer, printer).await;
        match consumer.close().await {
            Err(error) if error.reason() == ErrorReason::LeaseLost => {
                output::note(
                    "some acknowledgements came too late, so the group gets those records again unless they were deleted",
                );
                printed
            }
            closed => printed.and(closed.map_err(Into::into)),
        }
    }

    async fn print_from(&self, consumer: &mut Consumer, printer: &mut Printer) -> Result<()> {
        let mut over = pin!(self.over());
        let mut left = usize::try_from(self.args.count.unwrap_or(u64::MAX))?;
        while left > 0 {
            let next = tokio::select! {
                biased;
                over = &mut over => return over,
                next = consumer.recv() => next?,
            };
            let Some(delivery) = next else { break };
            let count = left.min(delivery.offsets.len());
            for (offset, record) in delivery.records().take(count) {
                let origin = Origin {
                    topic: &delivery.topic,
                    partition: delivery.partition,
                    offset,
                    append_time_ms: delivery.append_time_ms,
                    attempt: Some(delivery.attempt),
                };
                printer.push(origin, record)?;
            }
            printer.flush()?;
            consumer.acker().ack(delivery.lease_of_range(0..count));
            left -= count;
            self.at_work.send_replace(0);
        }
        Ok(())
    }

    /// Resolves when a signal, `--idle` or `--until` says to stop.
    pub async fn over(&self) -> Result<()> {
        tokio::select! {
            () = self.interrupted.cancelled() => Ok(()),
            idle = self.idle() => idle,
            finished = self.finished() => finished,
        }
    }

    async fn idle(&self) -> Result<()> {
        let mut at_work = self.at_work.subscribe();
        loop {
            at_work.wait_for(|&records| records == 0).await?;
            let quiet = async {
                self.args.idle().await;
                // Silence can also be a slow or absent broker, which must not pass for an empty topic.
                while self.is_owed_records().await? {
                    sleep(POLL).await;
                }
                Ok(())
            };
            tokio::select! {
                biased;
                _ = at_work.changed() => {}
                quiet = quiet => return quiet,
            }
        }
    }

    /// Whether records are on their way to this consumer, or could be.
    async fn is_owed_records(&self) -> Result<bool> {
        let described = self.client.describe_group(&self.request.group).await?;
        let name = &self.request.consumer;
        let on_their_way =
            (described.consumers.iter()).any(|other| other.name == *name && other.leased > 0);
        let settings = described.group.and_then(|group| group.settings);
        let flowing = described.stalls.is_empty() && !settings.unwrap_or_default().paused();
        let waiting = described.partitions.iter().any(|partition| {
            partition.topic == self.args.topic
                && (partition.consumer.is_empty() || partition.consumer == *name)
                && partition.lag > 0
                && partition.leased + partition.retrying == 0
        });
        Ok(on_their_way || flowing && waiting)
    }

    async fn finished(&self) -> Result<()> {
        let Some(ends) = &self.ends else {
            return pending().await;
        };
        loop {
            let described = self.client.describe_group(&self.request.group).await?;
            let settings = described.group.and_then(|group| group.settings);
            let broadcast = settings.unwrap_or_default().mode() == GroupMode::Broadcast;
            let unfinished = described.partitions.iter().any(|partition| {
                let end = ends.get(&partition.partition).unwrap_or(&0);
                partition.topic == self.args.topic
                    && (!broadcast || partition.consumer == self.request.consumer)
                    && partition.committed_offset < *end
            });
            let redriving = described.redrives.iter().any(|redrive| {
                redrive.topic == self.args.topic
                    && (!broadcast || redrive.consumer == self.request.consumer)
            });
            if !unfinished && !redriving {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}

/// A name that leads an operator to the process. Containers can share the first two parts.
fn made_up_name() -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    format!("{host}-{}-{:04x}", std::process::id(), fastrand::u16(..))
}
