//! Reading records in either direction, finding them, and sending one. No group is moved by it.

use std::cmp::Reverse;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1::find_request::By;
use stratalog_client::v1::found_record::Place;
use stratalog_client::v1::position::At;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, Cursor, ErrorReason, partition};
use stratalog_client::{Batch, Client, Error};

use super::content::{self, PREVIEW_BYTES};
use super::{Answer, Call, invalid, word};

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
            place(&mut shown, at, time_ms);
            rows.push(Row { time_ms, at, shown });
        }
    }
    rows
}

fn place(record: &mut Value, at: Cursor, time_ms: u64) {
    record["partition"] = at.partition.into();
    record["offset"] = at.offset.into();
    record["time"] = time_ms.into();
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
    if let Some(partition) = ask
        .partition
        .or(Some(0))
        .filter(|&at| !is_down(&partitions, at))
    {
        (call
            .client
            .locate(&ask.topic, &[partition], v1::Position::default()))
        .await?;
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

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Find {
    topic: String,
    id: Option<String>,
    key: Option<String>,
    next: String,
}

pub(super) async fn find(call: Call, ask: Find) -> Answer {
    let request = v1::FindRequest {
        topic: ask.topic,
        by: (ask.id.map(By::Id)).or(ask.key.map(|key| By::Key(key.into()))),
        page_token: ask.next,
        ..Default::default()
    };
    let page = call.client.find(request).await?;
    let records: Value = page.records.into_iter().map(found).collect();
    Ok(json!({"records": records, "next": page.next_page_token, "scanned": page.scanned}))
}

fn found(found: v1::FoundRecord) -> Value {
    let record = found.record.unwrap_or_default();
    let mut shown = content::preview(&record);
    shown["value"] = content::shown(&record.value, found.value_bytes as usize, PREVIEW_BYTES);
    match found.place {
        Some(Place::Stored(at)) => place(&mut shown, at, found.append_time_ms),
        Some(Place::Held(holder)) => {
            shown["held"] = json!({
                "level": holder.delay_level,
                "timer": holder.timer_id,
                "transaction": holder.transaction_id,
                "due": holder.due_time_ms,
                "more": holder.more,
            });
        }
        None => {}
    }
    let trace = |trace: &v1::RecordTrace| {
        json!({
            "group": trace.group,
            "consumer": trace.consumer,
            "state": word(trace.state().as_str_name(), "RECORD_STATE_"),
            "attempts": trace.attempts,
            "error": if trace.failure.is_empty() { &trace.last_error } else { &trace.failure },
            "retry": trace.retry_time_ms,
        })
    };
    shown["groups"] = found.groups.iter().map(trace).collect();
    shown
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Outgoing {
    topic: String,
    exchange: String,
    key: Option<String>,
    value: String,
    headers: Vec<(String, String)>,
    id: String,
    routing_key: String,
    partition: Option<u32>,
    delay: Option<u64>,
}

pub(super) async fn send(call: Call, ask: Outgoing) -> Answer {
    if ask.headers.iter().any(|(name, _)| name.is_empty()) {
        return Err(invalid("a header needs a name"));
    }
    let header = |(name, value): (String, String)| v1::Header {
        name,
        value: value.into(),
    };
    let record = v1::Record {
        key: ask.key.map(Into::into),
        value: ask.value.into(),
        headers: ask.headers.into_iter().map(header).collect(),
        id: ask.id,
        routing_key: ask.routing_key,
        ..Default::default()
    };
    let request = v1::ProduceRequest {
        topic: ask.topic,
        exchange: ask.exchange,
        batch: Batch::from_records(&[record]).into_field(),
        partition: ask.partition,
        delay_ms: ask.delay,
        // So that trying again through a failover stores it once.
        producer_id: uuid::Uuid::new_v4().simple().to_string(),
        ..Default::default()
    };
    let produce = |channel| {
        let request = request.clone();
        async move { RecordServiceClient::new(channel).produce(request).await }
    };
    let produced = call.client.call(produce).await?;
    let stored = produced.placements.first().map(|placed| {
        json!({"partition": placed.partition, "offset": placed.base_offset, "same_id": placed.same_id})
    });
    Ok(json!({"stored": stored, "due": produced.due_time_ms}))
}
