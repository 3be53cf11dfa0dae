//! The calls that the pages make: JSON in, JSON out. They are not a public API; gRPC is.

mod cluster;
mod content;
mod exchanges;
mod find;
mod groups;
mod held;
mod records;
mod send;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use stratalog_client::v1::ErrorReason;
use stratalog_client::{Client, Error};

use crate::Console;

/// A page soon says what is wrong, and asks again by itself.
const LOOK: Duration = Duration::from_secs(12);
/// Creating thousands of partitions, or redriving a long topic, takes a while.
const CHANGE: Duration = Duration::from_secs(120);

/// How many of the latest samples a row of a list gets.
const TREND: usize = 30;

type Answer = Result<Value, Error>;

pub(crate) struct Call {
    /// It carries the browser's token.
    pub client: Client,
    pub console: Arc<Console>,
}

pub(crate) struct Route {
    name: &'static str,
    pub patience: Duration,
    pub run: fn(Call, Bytes) -> BoxFuture<'static, Answer>,
}

macro_rules! routes {
    ($($name:literal, $patience:ident, $handler:path;)*) => {
        &[$(Route {
            name: $name,
            patience: $patience,
            run: |call, body| Box::pin(async move {
                let ask = serde_json::from_slice(&body).map_err(invalid)?;
                $handler(call, ask).await
            }),
        }),*]
    };
}

static ROUTES: &[Route] = routes! {
    "caller", LOOK, cluster::caller;
    "cluster", LOOK, cluster::describe;
    "topics", LOOK, topics::list;
    "topic", LOOK, topics::describe;
    "create-topic", CHANGE, topics::create;
    "newest", LOOK, records::newest;
    "read", LOOK, records::read;
    "record", LOOK, records::one;
    "find", LOOK, find::find;
    "send", CHANGE, send::send;
    "groups", LOOK, groups::list;
    "group", LOOK, groups::describe;
    "pause", CHANGE, groups::pause;
    "skip", CHANGE, groups::skip;
    "redrive", CHANGE, groups::redrive;
    "timers", LOOK, held::timers;
    "cancel-timer", CHANGE, held::cancel_timer;
    "transactions", LOOK, held::transactions;
    "commit", CHANGE, held::commit;
    "rollback", CHANGE, held::rollback;
    "exchanges", LOOK, exchanges::list;
    "exchange", LOOK, exchanges::describe;
};

pub(crate) fn route(name: &str) -> Option<&'static Route> {
    ROUTES.iter().find(|route| route.name == name)
}

/// Every `NAME` of `POST /api/NAME`.
pub fn route_names() -> impl Iterator<Item = &'static str> {
    ROUTES.iter().map(|route| route.name)
}

#[derive(Deserialize)]
struct Nothing {}

#[derive(Deserialize)]
struct Named {
    name: String,
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorReason::InvalidArgument, cause.to_string())
}

/// The name of an enum's value as the command line spells it: `GROUP_MODE_SHARED` is `shared`.
pub(crate) fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

/// The latest of `values`, or nothing if they are all zero, as most are in a long list.
fn trend(values: &[Option<f64>]) -> Vec<f64> {
    let latest = values[values.len().saturating_sub(TREND)..]
        .iter()
        .flatten();
    match latest.clone().any(|&value| value > 0.0) {
        true => latest.copied().collect(),
        false => Vec::new(),
    }
}

fn add_to(sums: &mut [Option<f64>], values: &[Option<f64>]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        if let Some(value) = value {
            *sum.get_or_insert(0.0) += value;
        }
    }
}
