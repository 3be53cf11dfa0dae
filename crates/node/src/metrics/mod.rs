//! What this node reports to Prometheus.
//!
//! The work of a call adds to a few counters, once per batch and never per record. Everything else is
//! read from the node's own state when it is scraped, so a scrape waits for no other node's majority.
//! A topic's partition, a group and a timer are reported by their leader alone: sum over the nodes.

mod histogram;
mod page;
mod scrape;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;

pub use survey::TopicSums;

use self::histogram::Histogram;
use crate::Node;
use crate::group::Heads;

pub(crate) struct Metrics {
    data_dir: PathBuf,
    calls: Mutex<BTreeMap<&'static str, Calls>>,
    /// By topic id. They outlast the replicas that add to them, so that they never fall.
    appended: Mutex<HashMap<u64, Arc<Appended>>>,
    timer_lateness: Mutex<Histogram>,
    level_lateness: Mutex<Histogram>,
    /// It is held during a scrape, so those take turns.
    heads: tokio::sync::Mutex<Heads>,
}

#[derive(Clone, Default)]
struct Calls {
    durations: Histogram,
    failures: BTreeMap<ErrorReason, u64>,
}

/// What this node has appended to a topic as a leader.
#[derive(Default)]
pub(crate) struct Appended {
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Appended {
    pub fn add(&self, records: u32, bytes: usize) {
        self.records.fetch_add(records.into(), Ordering::Relaxed);
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Metrics {
    pub fn new(data_dir: PathBuf) -> Metrics {
        Metrics {
            data_dir,
            calls: Mutex::default(),
            appended: Mutex::default(),
            timer_lateness: Mutex::default(),
            level_lateness: Mutex::default(),
            heads: Default::default(),
        }
    }

    pub fn appended(&self, topic: u64) -> Arc<Appended> {
        self.appended.lock().entry(topic).or_default().clone()
    }

    pub fn timers_fired(&self, late_ms: u64) {
        (self.timer_lateness.lock()).observe(Duration::from_millis(late_ms));
    }

    pub fn level_released(&self, late_ms: u64) {
        (self.level_lateness.lock()).observe(Duration::from_millis(late_ms));
    }
}

impl Node {
    pub(crate) fn count_call(&self, method: &'static str, began: Instant, failure: Option<&Error>) {
        let duration = began.elapsed();
        let mut calls = self.metrics.calls.lock();
        let calls = calls.entry(method).or_default();
        calls.durations.observe(duration);
        if let Some(error) = failure {
            *calls.failures.entry(error.reason()).or_default() += 1;
        }
    }

    /// Whether this node should be sent clients, or else why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        if self.mesh().is_leaving() {
            return Err("the node is stopping");
        }
        if !self.is_ready() {
            return Err("the node is starting");
        }
        let nodes = self.catalog().nodes().clone();
        let up = nodes.keys().filter(|&&node| self.mesh().is_up(node));
        match up.count() * 2 > nodes.len() {
            true => Ok(()),
            false => Err("the node cannot reach a majority of the cluster"),
        }
    }
}
