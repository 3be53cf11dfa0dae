//! Durations, counted in fixed buckets.

use std::time::Duration;

/// The upper bounds of the buckets, in microseconds. One more bucket takes what is longer.
pub const BOUNDS: [u64; 16] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 60_000_000,
];

#[derive(Clone, Default)]
pub struct Histogram {
    pub counts: [u64; BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    pub fn observe(&mut self, duration: Duration) {
        let is_below = |&bound: &u64| Duration::from_micros(bound) < duration;
        self.counts[BOUNDS.partition_point(is_below)] += 1;
        self.sum = self.sum.saturating_add(duration);
    }
}
