//! The records with a key or an id, and what each group has done with them.

use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1;
use stratalog_client::v1::find_request::By;
use stratalog_client::v1::found_record::Place;

use super::content::{self, PREVIEW_BYTES};
use super::{Answer, Call, word};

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
        Some(Place::Stored(at)) => content::place(&mut shown, at, found.append_time_ms),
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
