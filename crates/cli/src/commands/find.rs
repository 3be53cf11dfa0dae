//! `stratalog find`: says where a record is, and what each group has done with it.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, bail};
use clap::ArgGroup;
use serde_json::{Value, json};
use stratalog_api::v1::find_request::By;
use stratalog_api::v1::found_record::Place;
use stratalog_api::v1::{self, FoundRecord, RecordState, RecordTrace};

use crate::context::Context;
use crate::output::{self, Format, Table, if_set};
use crate::{escape, parse, record_json};

const VALUE_BYTES_SHOWN: usize = 200;

/// Say where a record is, and what each group has done with it
///
/// It also finds records that wait for a delay or a transaction. It reads the whole topic, unless --since or
/// --until narrows that, and exits with 1 if it finds nothing.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("by").required(true).args(["id", "key"]))]
pub struct Args {
    /// The topic to search
    topic: String,

    /// The record's id
    #[arg(long, value_parser = parse::not_empty)]
    id: Option<String>,

    /// The records' key
    #[arg(short, long)]
    key: Option<OsString>,

    /// Only those stored at or after this time, such as -1h or 2027-01-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse::time_ms, allow_hyphen_values = true)]
    since: Option<u64>,

    /// Only those stored before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time_ms, allow_hyphen_values = true)]
    until: Option<u64>,

    /// Stop after this many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1000, value_parser = parse::positive::<usize>)]
    limit: usize,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let key = args.key.map(|key| By::Key(key.into_vec().into()));
    let mut request = v1::FindRequest {
        topic: args.topic,
        by: args.id.map(By::Id).or(key),
        since_ms: args.since,
        until_ms: args.until,
        page_token: String::new(),
    };
    let (progress, mut scanned, mut count) = (output::spinner("{human_pos} records read"), 0, 0);
    loop {
        let page = client.find(request.clone()).await?;
        scanned += page.scanned;
        progress.set_position(scanned);
        for found in page.records.iter().take(args.limit - count) {
            progress.suspend(|| match context.output {
                Format::Json => output::json(&to_json(&request.topic, found)),
                Format::Table => output::text(to_text(&request.topic, found)),
            })?;
        }
        count += page.records.len();
        request.page_token = page.next_page_token;
        if count >= args.limit || request.page_token.is_empty() {
            break;
        }
    }
    drop(progress);
    if count == 0 {
        let read = output::count(scanned, "record");
        bail!("found nothing among {read} of topic {}", request.topic);
    }
    if count > args.limit || !request.page_token.is_empty() {
        output::note(format!("stopped after {}; -n shows more", args.limit));
    }
    Ok(())
}

fn state_name(state: RecordState) -> &'static str {
    match state {
        RecordState::Unspecified => "unknown",
        RecordState::Waiting => "waiting",
        RecordState::Leased => "leased",
        RecordState::Retrying => "retrying",
        RecordState::Finished => "finished",
        RecordState::DeadLettered => "dead-lettered",
        RecordState::Filtered => "filtered",
    }
}

fn reason_name(letter: &v1::DeadLetter) -> String {
    letter
        .reason()
        .as_str_name()
        .trim_start_matches("DEAD_REASON_")
        .to_lowercase()
}

fn to_json(topic: &str, found: &FoundRecord) -> Value {
    let mut entry = json!({
        "topic": topic,
        "record": record_json::content(found.record.clone().unwrap_or_default()),
        "value_bytes": found.value_bytes,
    });
    match &found.place {
        Some(Place::Stored(at)) => {
            entry["partition"] = json!(at.partition);
            entry["offset"] = json!(at.offset);
            entry["append_time_ms"] = json!(found.append_time_ms);
            entry["groups"] = found.groups.iter().map(trace_json).collect();
        }
        Some(Place::Held(holder)) => {
            entry["held"] = json!({
                "delay_level": Some(holder.delay_level).filter(|&level| level > 0),
                "timer_id": if_set(&holder.timer_id),
                "transaction_id": if_set(&holder.transaction_id),
                "exchange": if_set(&holder.exchange),
                "due_time_ms": holder.due_time_ms,
                "more": holder.more,
            });
        }
        None => {}
    }
    entry
}

fn trace_json(trace: &RecordTrace) -> Value {
    let letter = trace.dead_letter.as_ref().map(|letter| {
        let at = letter.at.unwrap_or_default();
        json!({
            "topic": letter.topic,
            "partition": at.partition,
            "offset": at.offset,
            "reason": reason_name(letter),
            "append_time_ms": letter.append_time_ms,
        })
    });
    json!({
        "group": trace.group,
        "consumer": if_set(&trace.consumer),
        "state": state_name(trace.state()),
        "attempts": trace.attempts,
        "last_error": if_set(&trace.last_error),
        "retry_time_ms": trace.retry_time_ms,
        "dead_letter": letter,
        "failure": if_set(&trace.failure),
    })
}

fn to_text(topic: &str, found: &FoundRecord) -> String {
    let mut text = match &found.place {
        Some(Place::Held(holder)) => format!("{topic}: {}", holder_text(holder)),
        Some(Place::Stored(v1::Cursor { partition, offset })) => {
            let time = output::time(found.append_time_ms);
            format!("{topic}: partition {partition}, offset {offset}, stored at {time}")
        }
        None => topic.to_owned(),
    };
    let value = found
        .record
        .as_ref()
        .map_or(&[][..], |record| &record.value);
    let shown = &value[..value.len().min(VALUE_BYTES_SHOWN)];
    let _ = write!(text, "\n  value: {}", escape::text(shown));
    if found.value_bytes > shown.len() as u64 {
        let _ = write!(text, "... ({})", output::size(found.value_bytes));
    }
    let mut table = Table::without_headings();
    for trace in &found.groups {
        let group = format!("group {}:", trace.group);
        table.row([&group, &trace_text(trace)]);
    }
    for line in table.to_string().lines() {
        let _ = write!(text, "\n  {line}");
    }
    if found.groups.is_empty() && matches!(found.place, Some(Place::Stored(_))) {
        text += "\n  no group reads it";
    }
    text
}

fn holder_text(holder: &v1::Holder) -> String {
    let mut text = match (if_set(&holder.timer_id), if_set(&holder.transaction_id)) {
        (Some(id), _) => format!("held by timer {id:?}"),
        (_, Some(id)) => format!("held by open transaction {id:?}"),
        _ => format!("held at delay level {}", holder.delay_level),
    };
    if let Some(exchange) = if_set(&holder.exchange) {
        let _ = write!(text, ", from exchange {exchange}");
    }
    if let Some(due_ms) = holder.due_time_ms {
        let _ = write!(text, ", due at {}", output::time(due_ms));
    }
    if holder.more > 0 {
        let _ = write!(text, ", with {} more", holder.more);
    }
    text
}

fn trace_text(trace: &RecordTrace) -> String {
    let mut text = state_name(trace.state()).to_owned();
    if let Some(consumer) = if_set(&trace.consumer) {
        let word = if trace.state() == RecordState::Leased {
            "to"
        } else {
            "for"
        };
        let _ = write!(text, " {word} {consumer}");
    }
    if let Some(time_ms) = trace.retry_time_ms {
        let _ = write!(text, " at {}", output::time(time_ms));
    }
    if let Some(letter) = &trace.dead_letter {
        let v1::Cursor { partition, offset } = letter.at.unwrap_or_default();
        let word = if trace.state() == RecordState::DeadLettered {
            " to"
        } else {
            ", redriven from"
        };
        let (topic, reason) = (&letter.topic, reason_name(letter));
        let _ = write!(
            text,
            "{word} {topic} partition {partition} offset {offset} ({reason})"
        );
    }
    if trace.attempts > 0 {
        let _ = write!(
            text,
            ", after {}",
            output::count(trace.attempts, "failed attempt")
        );
    }
    if let Some(error) = if_set(&trace.last_error).or(if_set(&trace.failure)) {
        let _ = write!(text, ": {error}");
    }
    text
}
