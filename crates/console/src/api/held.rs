//! Records that are held back: timers and undecided transactions.

use futures_util::TryFutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use stratalog_client::{Error, v1};

use super::{Answer, Call, word};

/// A list ends with the page that takes it to this many rows, or after `PAGES`, and says so.
const ROWS: u32 = 1000;
const PAGES: usize = 20;

/// `page` turns a page token into that page's items and the next token.
async fn list<Item, Page>(
    name: &str,
    mut page: impl FnMut(String) -> Page,
    row: impl Fn(&Item) -> Value,
) -> Answer
where
    Page: Future<Output = Result<(Vec<Item>, String), Error>>,
{
    let (mut rows, mut token) = (Vec::new(), String::new());
    for _ in 0..PAGES {
        let items;
        (items, token) = page(token).await?;
        rows.extend(items.iter().map(&row));
        if token.is_empty() || rows.len() >= ROWS as usize {
            break;
        }
    }
    Ok(json!({name: rows, "more": !token.is_empty()}))
}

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
    let page = |page_token| {
        request.page_token = page_token;
        let page = call.client.list_timers(request.clone());
        page.map_ok(|page| (page.timers, page.next_page_token))
    };
    list("timers", page, row).await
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
    let page = |page_token| {
        request.page_token = page_token;
        let page = call.client.list_transactions(request.clone());
        page.map_ok(|page| (page.transactions, page.next_page_token))
    };
    list("transactions", page, row).await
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
