//! The cluster's clock: the median of the nodes' wall clocks, carried forward by monotonic time.
//! One node's clock can step without moving it.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

/// Clocks this close agree. A node then keeps to its own, which has no network jitter in it.
const AGREEMENT_US: u64 = 500_000;

pub struct Clock {
    origin: Instant,
    /// Cluster time minus the time since `origin`, in microseconds.
    offset: AtomicI64,
    /// More than one node has agreed on the offset.
    witnessed: AtomicBool,
}

/// What a peer last said of its wall clock.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub offset: i64,
    pub trusted: bool,
}

fn agree(one: i64, other: i64) -> bool {
    one.abs_diff(other) <= AGREEMENT_US
}

pub(super) fn wall_us() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_micros() as i64
}

impl Clock {
    pub(super) fn new() -> Clock {
        Clock {
            origin: Instant::now(),
            offset: AtomicI64::new(wall_us()),
            witnessed: AtomicBool::new(false),
        }
    }

    /// Unix time in milliseconds. It steps, either way, when a majority's clocks do.
    pub fn now_ms(&self) -> u64 {
        self.now_us() / 1000
    }

    pub fn now_us(&self) -> u64 {
        (self.origin.elapsed().as_micros() as i64 + self.offset.load(Relaxed)) as u64
    }

    /// The offset of a wall clock that reads `wall_us` now.
    pub(super) fn offset_of(&self, wall_us: i64) -> i64 {
        wall_us - self.origin.elapsed().as_micros() as i64
    }

    /// The offset of a peer's clock, which read `wall_us` at some time since `asked`. Of those that
    /// fit, it is the nearest to the present one, so that a late answer does not move this clock.
    pub(super) fn offset_of_answer(&self, wall_us: i64, asked: Instant) -> i64 {
        let least = self.offset_of(wall_us);
        let most = least + asked.elapsed().as_micros() as i64;
        self.offset.load(Relaxed).clamp(least, most)
    }

    /// Whether this node's wall clock keeps a time that several nodes have agreed on.
    pub(super) fn is_trusted(&self) -> bool {
        self.witnessed.load(Relaxed) && agree(self.offset_of(wall_us()), self.offset.load(Relaxed))
    }

    /// Sets the clock by this node's offset and those of the peers that are up.
    pub(super) fn adjust(&self, own: i64, peers: &[Reading]) {
        let mut offsets: Vec<i64> = peers.iter().map(|peer| peer.offset).chain([own]).collect();
        offsets.sort_unstable();
        let (early, late) = (offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2]);

        // With a tie, stay with the side that was trusted; else the earlier one fires nothing early.
        let stays_late = match self.witnessed.load(Relaxed) {
            true => agree(late, self.offset.load(Relaxed)),
            false => peers
                .iter()
                .any(|peer| peer.trusted && agree(late, peer.offset)),
        };
        let median = if stays_late { late } else { early };
        if peers.is_empty() && !agree(own, self.offset.load(Relaxed)) {
            self.witnessed.store(false, Relaxed);
        } else if !peers.is_empty() && agree(early, late) {
            self.witnessed.store(true, Relaxed);
        }
        let offset = if agree(own, median) { own } else { median };
        self.offset.store(offset, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    fn offset_after(rounds: &[(i64, &[i64])]) -> i64 {
        let clock = Clock::new();
        for (own, peers) in rounds {
            let untrusted = |&offset| Reading {
                offset,
                trusted: false,
            };
            clock.adjust(*own, &Vec::from_iter(peers.iter().map(untrusted)));
        }
        clock.offset.load(Relaxed)
    }

    #[test]
    fn a_lone_node_follows_its_own_clock() {
        assert_eq!(offset_after(&[(0, &[]), (HOUR, &[])]), HOUR);
    }

    #[test]
    fn one_stepped_clock_of_three_is_outvoted() {
        assert_eq!(offset_after(&[(HOUR, &[7, 7])]), 7);
        assert_eq!(offset_after(&[(-HOUR, &[7, 7])]), 7);
        assert_eq!(offset_after(&[(5, &[7, HOUR])]), 5);
    }

    #[test]
    fn a_tie_keeps_the_trusted_time_or_else_the_earlier() {
        assert_eq!(offset_after(&[(0, &[0, 0]), (0, &[-HOUR])]), 0);
        assert_eq!(offset_after(&[(0, &[0, 0]), (HOUR, &[0])]), 0);
        assert_eq!(offset_after(&[(HOUR, &[]), (HOUR, &[0])]), 0);
    }

    #[test]
    fn a_clock_that_stepped_while_it_was_alone_is_trusted_no_more() {
        assert_eq!(offset_after(&[(0, &[0, 0]), (HOUR, &[]), (HOUR, &[0])]), 0);
    }
}
