//! `consume` without a group: reads by position, and stores nothing.

use anyhow::Result;
use futures_util::FutureExt;
use stratalog_client::v1::position::At;
use stratalog_client::{Client, ReadOptions, Reader, v1};

use super::Args;
use super::printer::Printer;
use crate::record_json::Origin;

pub async fn run(args: &Args, client: &Client, printer: &mut Printer) -> Result<()> {
    let options = ReadOptions {
        partitions: args.partitions.clone(),
        from: args.from.unwrap_or_default(),
        until: args.until,
        ..ReadOptions::default()
    };
    let mut reader = client.reader(&args.topic, options).await?;
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 {
        let next = match reader.recv().now_or_never() {
            Some(ready) => ready,
            None => {
                printer.flush()?;
                tokio::select! {
                    next = reader.recv() => next,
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

/// Silence can also be a slow or absent broker, which must not pass for the end of the topic.
async fn has_more(args: &Args, client: &Client, reader: &Reader) -> Result<bool> {
    let end = v1::Position {
        at: Some(At::FromEnd(0)),
    };
    let (mut partitions, mut cursors) = (args.partitions.clone(), reader.cursors());
    if let Some(until) = args.until {
        // Only an offset can lie ahead; any other position has records up to it.
        let Some(At::Offset(until)) = until.at else {
            client.locate(&args.topic, &args.partitions, end).await?;
            return Ok(true);
        };
        cursors.retain(|cursor| cursor.offset < until);
        partitions = cursors.iter().map(|cursor| cursor.partition).collect();
    }
    let options = ReadOptions {
        partitions,
        cursors,
        until: Some(end),
        max_bytes: 1,
        ..ReadOptions::default()
    };
    let mut probe = client.reader(&args.topic, options).await?;
    match probe.recv().await {
        // The reader meets the deletion too, and knows whether it may go on.
        Err(error) if error.nearest().is_some() => Ok(true),
        found => Ok(found?.is_some()),
    }
}
