//! Waking when a due time comes. Tokio's timer can be two milliseconds late, which is several
//! times what it takes to store a record, so a thread sleeps the last stretch.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

use crate::Node;

/// That lateness, and the part of the present millisecond that has passed.
const LAST_STRETCH_MS: u64 = 3;

/// The cluster's clock can step, so no sleep is longer than this.
const LONGEST_SLEEP_MS: u64 = 500;

/// Tells all that wait when the next millisecond begins, with one thread however many they are.
#[derive(Default)]
pub(crate) struct Ticker {
    is_running: AtomicBool,
    ticked: Notify,
}

impl Node {
    /// Sleeps until the cluster's clock shows `time_ms`, or for less.
    pub(crate) async fn sleep_towards(&self, time_ms: u64) {
        let ticked = self.ticker.ticked.notified();
        let left_ms = time_ms.saturating_sub(self.now_ms());
        if left_ms > LAST_STRETCH_MS {
            let sleep_ms = (left_ms - LAST_STRETCH_MS).min(LONGEST_SLEEP_MS);
            tokio::time::sleep(Duration::from_millis(sleep_ms)).await;
        } else if left_ms > 0 {
            if !self.ticker.is_running.swap(true, SeqCst) {
                let (node, began_ms) = (self.clone(), time_ms - left_ms);
                tokio::task::spawn_blocking(move || node.tick_after(began_ms));
            }
            ticked.await;
        }
    }

    fn tick_after(&self, time_ms: u64) {
        let left_us = ((time_ms + 1) * 1000).saturating_sub(self.mesh().clock().now_us());
        std::thread::sleep(Duration::from_micros(left_us.min(1000)));
        self.ticker.is_running.store(false, SeqCst);
        self.ticker.ticked.notify_waiters();
    }
}
