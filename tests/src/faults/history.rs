//! What happened in a round, for people: a line for each fault and call, timed like the nodes' logs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::AddAssign;
use std::sync::LazyLock;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::check::{Log, Outcome};

/// The true time, which never goes back.
pub fn now() -> Timestamp {
    static ORIGIN: LazyLock<(Instant, Timestamp)> =
        LazyLock::new(|| (Instant::now(), Timestamp::now()));
    ORIGIN.1 + ORIGIN.0.elapsed()
}

/// How many calls had each outcome. A produce counts once for each of its records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub succeeded: u64,
    pub failed: u64,
    pub unknown: u64,
}

impl AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.unknown += other.unknown;
    }
}

#[derive(Default)]
pub struct History {
    text: Mutex<String>,
    calls: Mutex<Calls>,
    /// Each topic as it was last read.
    logs: Mutex<BTreeMap<String, Log>>,
}

impl History {
    pub fn note(&self, who: &str, what: impl Display) {
        let line = format!("{:.6} {who}: {what}\n", now());
        self.text.lock().push_str(&line);
    }

    pub fn count(&self, outcome: Outcome) {
        let mut calls = self.calls.lock();
        match outcome {
            Outcome::Succeeded => calls.succeeded += 1,
            Outcome::Failed => calls.failed += 1,
            Outcome::Unknown => calls.unknown += 1,
        }
    }

    pub fn keep_log(&self, topic: &str, log: &Log) {
        self.logs.lock().insert(topic.into(), log.clone());
    }

    pub fn text(&self) -> String {
        let mut text = self.text.lock().clone();
        for (topic, log) in &*self.logs.lock() {
            let line = |entry| format!("in the end, {topic} has {entry:?}\n");
            text.extend(log.entries.values().map(line));
        }
        text
    }

    pub fn calls(&self) -> Calls {
        *self.calls.lock()
    }
}
