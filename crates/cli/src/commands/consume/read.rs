//! `consume` without a group: reads by position, and stores nothing.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use stratalog_client::v1::position::At;
use stratalog_client::{Client, ReadOptions, Reader, v1};

use super::Args;
use super::printer::Printer;
use crate::record_json::Origin;

/// How often it looks for added partitions.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn run(args: &Args, client: &Client, printer: &mut Printer) -> Result<()> {
    let options = ReadOptions {
        partitions: args.partitions.clone(),
        from: args.from.unwrap_or_default(),
        until: args.until,
        ..ReadOptions::default()
    };
    let mut reader = client.reader(&args.topic, options).await?;
    let mut growth = pin!(partitions_added(args, client, reader.cursors().len()));
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 {
        let next = match reader.recv().now_or_never() {
            Some(ready) => ready,
            None => {
                printer.flush()?;
                tokio::select! {
                    next = reader.recv() => next,
                    () = &mut growth => {
                        reader = with_added_partitions(args, client, &reader).await?;
                        growth.set(partitions_added(args, client, reader.cursors().len()));
                        continue;
                    }
                    () = args.idle() => match has_more(args, client, &reader).await? {
                        true => continue,
                        false => break,
                    },
                }
            }
        };
        let Some(fetched) = next? else { break };
        for (offset, record) in fetched.records().take(left.try_into()?) {
            let origin = Origin {
                topic: &args.topic,
                partition: fetched.partition,
                offset,
                append_time_ms: fetched.append_time_ms,
                attempt: None,
            };
            printer.push(origin, record)?;
            left -= 1;
        }
    }
    Ok(())
}

/// Whether the command reads the whole topic, with partitions that are added while it runs.
fn follows_growth(args: &Args) -> bool {
    args.partitions.is_empty() && args.until.is_none()
}

async fn has_grown(args: &Args, client: &Client, known: usize) -> bool {
    let (next, start) = ([known as u32], v1::Position::default());
    follows_growth(args) && client.locate(&args.topic, &next, start).await.is_ok()
}

async fn partitions_added(args: &Args, client: &Client, known: usize) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if has_grown(args, client, known).await {
            return;
        }
    }
}

/// A reader that goes on where `reader` is, and reads the partitions that it lacks from their start.
async fn with_added_partitions(args: &Args, client: &Client, reader: &Reader) -> Result<Reader> {
    let mut cursors = reader.cursors();
    let known = cursors.len() as u32;
    let starts = client
        .locate(&args.topic, &[], v1::Position::default())
        .await?;
    cursors.extend(starts.into_iter().filter(|start| start.partition >= known));
    let options = ReadOptions {
        cursors,
        ..ReadOptions::default()
    };
    Ok(client.reader(&args.topic, options).await?)
}

/// Silence can also be a slow or absent broker, which must not pass for the end of the topic.
async fn has_more(args: &Args, client: &Client, reader: &Reader) -> Result<bool> {
    let end = v1::Position {
        at: Some(At::FromEnd(0)),
    };
    let mut cursors = reader.cursors();
    if has_grown(args, client, cursors.len()).await {
        return Ok(true);
    }
    if let Some(until) = args.until {
        // Only an offset can lie ahead; any other position has records up to it.
        let Some(At::Offset(until)) = until.at else {
            client.locate(&args.topic, &args.partitions, end).await?;
            return Ok(true);
        };
        cursors.retain(|cursor| cursor.offset < until);
    }
    let options = ReadOptions {
        cursors,
        until: Some(end),
        max_bytes: 1,
        ..ReadOptions::default()
    };
    let mut probe = client.reader(&args.topic, options).await?;
    Ok(probe.recv().await?.is_some())
}
