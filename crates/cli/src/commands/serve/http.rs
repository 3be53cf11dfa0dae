//! The HTTP listener, and the node as the console sees it.

use std::net::TcpListener;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_console::{LocalNode, Survey, TopicTotals};
use stratalog_node::{Caller, Node, TopicSums};
use tracing::warn;

use super::security::Security;

pub const OFF: &str = "off";
const DEFAULT: &str = "127.0.0.1:7421";
const STARTING: &str = "the node is waiting for its peers";

/// An address that was asked for must be free. The default gives way, so that nodes can share a host.
pub fn bind(asked: Option<&str>, security: &Security) -> Result<Option<TcpListener>> {
    let listener = match asked {
        Some(OFF) => return Ok(None),
        Some(address) => super::bind("--http-listen", address, security)?,
        None => TcpListener::bind(DEFAULT).or_else(|cause| {
            let listener = TcpListener::bind("127.0.0.1:0").context("cannot listen for HTTP")?;
            let address = listener.local_addr()?;
            warn!("cannot listen on {DEFAULT} ({cause}), so the console and metrics are on {address}; --http-listen fixes their address");
            anyhow::Ok(listener)
        })?,
    };
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

/// Empty until the node has started, since probes must be answered while it waits for its peers.
#[derive(Default)]
pub struct Local(pub OnceLock<Node>);

impl Local {
    fn caller(&self, secret: Option<&str>) -> Result<Caller, Error> {
        let node = self.0.get();
        let node = node.ok_or_else(|| Error::new(ErrorReason::Unavailable, STARTING))?;
        Ok(node.caller(secret.map(str::as_bytes)))
    }
}

impl LocalNode for Local {
    fn readiness(&self) -> Result<(), &'static str> {
        self.0.get().ok_or(STARTING)?.readiness()
    }

    fn authenticate(&self, secret: Option<&str>) -> Result<(), Error> {
        self.caller(secret)?.authenticate()
    }

    fn metrics<'a>(&'a self, secret: Option<&'a str>) -> BoxFuture<'a, Result<String, Error>> {
        Box::pin(async move { self.caller(secret)?.metrics().await })
    }

    fn survey(&self) -> BoxFuture<'_, Survey> {
        let totals = |sums: TopicSums| TopicTotals {
            id: sums.id,
            appended: sums.end_offsets,
            retained: sums.end_offsets.saturating_sub(sums.start_offsets),
            size_bytes: sums.size_bytes,
            unavailable: sums.unavailable,
            under_replicated: sums.under_replicated,
        };
        Box::pin(async move {
            let Some(node) = self.0.get() else {
                return Survey::default();
            };
            let (topics, groups) = node.survey().await;
            let topics = topics.into_iter().map(totals).collect();
            Survey { topics, groups }
        })
    }
}
