//! Waiting for conditions, never for a fixed time.

use std::time::{Duration, Instant};

/// How long anything may take. It only ends hung tests, so it is generous enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `probe` until it has a value. `what` completes "gave up waiting for".
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "gave up waiting for {what}");
        let pause = (waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(250));
        std::thread::sleep(pause);
    }
}

/// Calls `condition` until it holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}
