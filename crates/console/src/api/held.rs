//! Records that are held back: timers and undecided transactions.

use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::v1;

use super::{Answer, Call, word};

/// A list ends with the page that takes it to this many rows, or after `PAGES`, and says so.
const ROWS: u32 = 1000;
const PAGES: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Timers {
    topic: String,
    exchange: String,
    id: String,
}

pub(super) async fn timers(call: Call, ask: Timers) -> Answer {
    let mut request = v1::ListTimersRequest {
        topic: ask.topic,
        exchange: ask.exchange,
        timer_id: ask.id,
        page_size: ROWS,
        ..Default::default()
    };
    let row = |timer: &v1::Timer| {
        json!({
            "topic": timer.topic,
            "exchange": timer.exchange,
            "id": timer.timer_id,
            "due": timer.due_time_ms,
            "records": timer.record_count,
            "size": timer.size_bytes,
        })
    };
    let mut rows: Vec<Value> = Vec::new();
    for _ in 0..PAGES {
        let page = call.client.list_timers(request.clone()).await?;
        rows.extend(page.timers.iter().map(row));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || rows.len() >= ROWS as usize {
            break;
        }
    }
    Ok(json!({"timers": rows, "more": !request.page_token.is_empty()}))
}

pub(super) async fn cancel_timer(call: Call, ask: Timers) -> Answer {
    let outcome = match ask.exchange.as_str() {
        "" => call.client.cancel_timer(&ask.topic, &ask.id).await?,
        exchange => call.client.cancel_exchange_timer(exchange, &ask.id).await?,
    };
    Ok(json!({"outcome": word(outcome.as_str_name(), "CANCEL_OUTCOME_")}))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Transactions {
    stuck: bool,
}

pub(super) async fn transactions(call: Call, ask: Transactions) -> Answer {
    let mut request = v1::ListTransactionsRequest {
        stuck_only: ask.stuck,
        page_size: ROWS,
        ..Default::default()
    };
    let row = |open: &v1::Transaction| {
        json!({
            "id": open.transaction_id,
            "producer_group": open.producer_group,
            "prepared": open.prepare_time_ms,
            "records": open.record_count,
            "checks": open.checks,
            "stuck": open.stuck,
        })
    };
    let mut rows: Vec<Value> = Vec::new();
    for _ in 0..PAGES {
        let page = call.client.list_transactions(request.clone()).await?;
        rows.extend(page.transactions.iter().map(row));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || rows.len() >= ROWS as usize {
            break;
        }
    }
    Ok(json!({"transactions": rows, "more": !request.page_token.is_empty()}))
}

#[derive(Deserialize)]
pub(super) struct Decide {
    id: String,
}

pub(super) async fn commit(call: Call, ask: Decide) -> Answer {
    call.client.commit(&ask.id).await?;
    Ok(json!({}))
}

pub(super) async fn rollback(call: Call, ask: Decide) -> Answer {
    call.client.rollback(&ask.id).await?;
    Ok(json!({}))
}
