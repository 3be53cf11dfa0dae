//! Reading records in either direction. No group is moved by it.

use std::cmp::Reverse;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1::position::At;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, Cursor, ErrorReason, partition};
use stratalog_client::{Batch, Client, Error};

use super::{Answer, Call, content};

const PAGE: u32 = 50;
/// The newest records are looked for in this many partitions, and in about this many bytes of each.
const MERGED_PARTITIONS: usize = 64;
const MERGED_BYTES: u64 = 1 << 20;
const READS_AT_ONCE: usize = 8;
const TAIL_WAIT_MS: u32 = 4_000;

struct Row {
    time_ms: u64,
    at: Cursor,
    shown: Value,
}

async fn fetch(client: &Client, request: &v1::FetchRequest) -> Result<v1::FetchResponse, Error> {
    let fetch = |channel| {
        let request = request.clone();
        async move { RecordServiceClient::new(channel).fetch(request).await }
    };
    client.call(fetch).await
}

fn rows(batches: Vec<v1::StoredBatch>, show: fn(&v1::Record) -> Value) -> Vec<Row> {
    let mut rows = Vec::new();
    for stored in batches {
        let (partition, time_ms) = (stored.partition, stored.append_time_ms);
        let batch = Batch::from_reply(stored.batch);
        for (offset, record) in (stored.base_offset..).zip(batch.records()) {
            let (at, mut shown) = (Cursor { partition, offset }, show(&record.to_record()));
            content::place(&mut shown, at, time_ms);
            rows.push(Row { time_ms, at, shown });
        }
    }
    rows
}

fn shown(rows: Vec<Row>) -> Value {
    rows.into_iter().map(|row| row.shown).collect()
}

#[derive(Deserialize)]
pub(super) struct Newest {
    topic: String,
    partition: Option<u32>,
    /// The last answer's `next`: partitions, each with the offset that older records are before.
    next: Option<Vec<(u32, u64)>>,
}

/// What is left to show of one partition.
struct Stretch {
    partition: u32,
    start: u64,
    end: u64,
    /// How many records one page reads of it.
    step: u64,
}

/// A page of records, newest first.
pub(super) async fn newest(call: Call, ask: Newest) -> Answer {
    let partitions = call.client.describe_topic(&ask.topic).await?.partitions;
    // Refuses a partition that the topic lacks, and a token that may not read even an empty topic.
    let probed = ask.partition.unwrap_or(0);
    if !is_down(&partitions, probed) {
        let start = v1::Position::default();
        call.client.locate(&ask.topic, &[probed], start).await?;
    }
    let wanted = |of: &&v1::Partition| ask.partition.is_none_or(|only| only == of.partition);
    let (mut stretches, mut unavailable) = (Vec::new(), 0);
    for of in partitions.iter().filter(wanted) {
        let Some(partition::Result::State(state)) = &of.result else {
            unavailable += 1;
            continue;
        };
        let (partition, start) = (of.partition, state.start_offset);
        let record_bytes = state.size_bytes / state.end_offset.saturating_sub(start).max(1);
        let end = match &ask.next {
            None => state.end_offset,
            Some(next) => (next.iter().take(MERGED_PARTITIONS))
                .find(|(named, _)| *named == partition)
                .map_or(0, |&(_, before)| before.min(state.end_offset)),
        };
        let step = (MERGED_BYTES / record_bytes.max(1)).clamp(1, PAGE.into());
        stretches.extend((start < end).then_some(Stretch {
            partition,
            start,
            end,
            step,
        }));
    }
    let left_out = stretches.len().saturating_sub(MERGED_PARTITIONS);
    stretches.truncate(MERGED_PARTITIONS);

    let reads: Vec<_> = (stretches.iter())
        .map(|stretch| last_of(&call.client, &ask.topic, stretch))
        .collect();
    let reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
    let mut page: Vec<Row> = reads.try_concat().await?;
    page.sort_by_key(|row| Reverse((row.time_ms, row.at.partition, row.at.offset)));
    page.truncate(PAGE as usize);
    let next = stretches.iter().filter_map(|stretch| {
        let oldest = page
            .iter()
            .rfind(|row| row.at.partition == stretch.partition);
        let before = oldest.map_or(stretch.end, |row| row.at.offset);
        (before > stretch.start).then_some((stretch.partition, before))
    });
    let next: Vec<_> = next.collect();
    let mut answer = json!({"next": next, "left_out": left_out, "unavailable": unavailable});
    answer["records"] = shown(page);
    Ok(answer)
}

fn is_down(partitions: &[v1::Partition], at: u32) -> bool {
    let result = partitions.get(at as usize).map(|of| &of.result);
    matches!(result, Some(Some(partition::Result::Error(_))))
}

async fn last_of(client: &Client, topic: &str, stretch: &Stretch) -> Result<Vec<Row>, Error> {
    let (partition, mut found) = (stretch.partition, Vec::new());
    let mut offset = stretch.end.saturating_sub(stretch.step).max(stretch.start);
    while offset < stretch.end {
        let request = v1::FetchRequest {
            topic: topic.into(),
            cursors: vec![Cursor { partition, offset }],
            max_records: (stretch.end - offset) as u32,
            ..Default::default()
        };
        let read = rows(fetch(client, &request).await?.batches, content::preview);
        offset = read.last().map_or(stretch.end, |row| row.at.offset + 1);
        found.extend(read.into_iter().filter(|row| row.at.offset < stretch.end));
    }
    Ok(found)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Read {
    topic: String,
    partition: Option<u32>,
    /// Where to begin: at an offset, at a time, or else at the start, or the end for a tail.
    offset: Option<u64>,
    time: Option<u64>,
    tail: bool,
    /// The last answer's `next`.
    next: Vec<(u32, u64)>,
}

/// A page of records, oldest first. A tail waits a while for some.
pub(super) async fn read(call: Call, ask: Read) -> Answer {
    let at = (ask.offset.map(At::Offset).or(ask.time.map(At::TimeMs)))
        .or(ask.tail.then_some(At::FromEnd(0)));
    let cursor = |&(partition, offset): &(u32, u64)| Cursor { partition, offset };
    let request = v1::FetchRequest {
        topic: ask.topic,
        cursors: ask.next.iter().map(cursor).collect(),
        partitions: ask.partition.into_iter().collect(),
        from: Some(v1::Position { at }),
        wait_ms: if ask.tail && !ask.next.is_empty() {
            TAIL_WAIT_MS
        } else {
            0
        },
        max_records: if ask.tail { 4 * PAGE } else { PAGE },
        ..Default::default()
    };
    let fetched = fetch(&call.client, &request).await?;
    let mut page = rows(fetched.batches, content::preview);
    page.sort_by_key(|row| row.time_ms);
    let next: Vec<_> = (fetched.next.iter().map(|at| (at.partition, at.offset))).collect();
    let mut answer = json!({"next": next, "full": page.len() >= request.max_records as usize});
    answer["records"] = shown(page);
    Ok(answer)
}

#[derive(Deserialize)]
pub(super) struct One {
    topic: String,
    partition: u32,
    offset: u64,
}

/// One record, whole.
pub(super) async fn one(call: Call, ask: One) -> Answer {
    let One {
        topic,
        partition,
        offset,
    } = ask;
    let request = v1::FetchRequest {
        topic,
        cursors: vec![Cursor { partition, offset }],
        max_records: 1,
        ..Default::default()
    };
    let found = rows(fetch(&call.client, &request).await?.batches, content::whole);
    let row = found.into_iter().find(|row| row.at.offset == offset);
    let message = format!("partition {partition} has no record at offset {offset}");
    (row.map(|row| row.shown)).ok_or_else(|| Error::new(ErrorReason::OffsetOutOfRange, message))
}
