//! All the lanes of one relay: where each stands, and the memory that they share.
//!
//! The log is read twice at most at any time: at the head, and at the oldest offset that a lane
//! which fell behind still needs. Each reading has its own budget, so catching up delays nobody.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use stratalog_api::Batch;

use super::lane::{Feed, Lane};

/// The bytes that the lanes of one reading may queue before it pauses.
const BUDGET_BYTES: usize = if cfg!(test) { 2_000 } else { 8 << 20 };

/// A lane that has kept records this long is parked, rather than let it pause its reading.
const PATIENCE_MS: u64 = 250;

/// A topic id and a partition.
pub(super) type LaneKey = (u64, u32);

pub(super) struct Lanes {
    head: u64,
    /// Where the second reading is. It has a meaning only while `catching_up` has lanes.
    catch_up: u64,
    catching_up: BTreeSet<LaneKey>,
    /// By topic and partition.
    lanes: HashMap<u64, Vec<Lane>>,
    /// The lanes that have queued records, or that the head does not feed.
    unsettled: BTreeSet<LaneKey>,
    /// The lanes that may have something to send.
    ready: VecDeque<LaneKey>,
    /// By `Feed`.
    queued_bytes: [usize; 3],
}

impl Lanes {
    pub fn new(head: u64) -> Lanes {
        Lanes {
            head,
            catch_up: head,
            catching_up: BTreeSet::new(),
            lanes: HashMap::default(),
            unsettled: BTreeSet::new(),
            ready: VecDeque::new(),
            queued_bytes: [0; 3],
        }
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn get(&self, (topic, partition): LaneKey) -> &Lane {
        &self.lanes[&topic][partition as usize]
    }

    /// Changes a lane, and keeps the sums and sets in step.
    pub fn change<T>(&mut self, key: LaneKey, change: impl FnOnce(&mut Lane) -> T) -> T {
        let lanes = self.lanes.get_mut(&key.0).expect("its topic was opened");
        let lane = &mut lanes[key.1 as usize];
        let standing = |lane: &Lane| {
            let has_work = lane.bytes() > 0 || lane.feed == Feed::Parked;
            let unsettled = has_work || lane.feed == Feed::CatchUp;
            let catching_up = lane.feed == Feed::CatchUp;
            (has_work && !lane.in_flight, unsettled, catching_up)
        };
        let before = standing(lane);
        self.queued_bytes[lane.feed as usize] -= lane.bytes();
        let result = change(lane);
        self.queued_bytes[lane.feed as usize] += lane.bytes();
        let after = standing(lane);
        if after.0 && !before.0 {
            self.ready.push_back(key);
        }
        let sets = [
            (&mut self.unsettled, before.1, after.1),
            (&mut self.catching_up, before.2, after.2),
        ];
        for (set, was_in, is_in) in sets {
            match (was_in, is_in) {
                (false, true) => set.insert(key),
                (true, false) => set.remove(&key),
                _ => false,
            };
        }
        result
    }

    /// Gives a topic `count` new lanes, which go on from the earliest of its old ones.
    pub fn open(&mut self, topic: u64, count: u32) {
        let old = || self.unsettled_in(topic);
        let from = old().map(|key| self.resume_at(key)).min();
        for key in old().collect::<Vec<_>>() {
            self.change(key, |lane| *lane = Lane::new());
        }
        self.ready.retain(|key| key.0 != topic);
        let lanes = (0..count).map(|_| Lane::new()).collect();
        self.lanes.insert(topic, lanes);
        if let Some(from) = from {
            self.rewind((0..count).map(|partition| ((topic, partition), from)));
        }
    }

    /// Has the second reading feed lanes that have nothing queued, each from its offset.
    pub fn rewind(&mut self, lanes: impl IntoIterator<Item = (LaneKey, u64)>) {
        for (key, from) in lanes {
            if from < self.catch_up {
                // Those that were being fed must not get anything twice.
                self.pin_catching_up();
            }
            let feed = if from < self.head {
                Feed::CatchUp
            } else {
                Feed::Head
            };
            self.change(key, |lane| (lane.feed, lane.from) = (feed, from));
        }
        self.skip_ahead();
    }

    fn pin_catching_up(&mut self) {
        let reached = std::mem::take(&mut self.catch_up);
        for key in self.catching_up.clone() {
            self.change(key, |lane| lane.from = lane.from.max(reached));
        }
    }

    /// Moves the second reading past what none of its lanes needs.
    fn skip_ahead(&mut self) {
        let lanes = self.catching_up.iter().map(|&key| self.get(key));
        let needed = lanes.map(|lane| lane.from.max(lane.mark)).min();
        self.catch_up = self.catch_up.max(needed.unwrap_or(0)).min(self.head);
        self.rejoin();
    }

    fn rejoin(&mut self) {
        if self.catch_up >= self.head {
            for key in self.catching_up.clone() {
                self.change(key, |lane| lane.feed = Feed::Head);
            }
        }
    }

    /// Notes the mark that a lane's target holds.
    pub fn reach(&mut self, key: LaneKey, mark: u64) {
        self.change(key, |lane| lane.reach(mark));
        if self.get(key).feed == Feed::CatchUp && mark > self.catch_up {
            self.skip_ahead();
        }
    }

    pub fn park(&mut self, keys: impl IntoIterator<Item = LaneKey>) {
        for key in keys {
            let from = self.resume_at(key);
            self.change(key, |lane| lane.park(from));
        }
        self.skip_ahead();
    }

    /// The earliest offset whose records the lane's target may lack.
    pub fn resume_at(&self, key: LaneKey) -> u64 {
        let lane = self.get(key);
        let fed_to = match lane.feed {
            Feed::Head => self.head,
            Feed::CatchUp => self.catch_up.max(lane.from),
            Feed::Parked => lane.from,
        };
        let unqueued = fed_to.max(lane.mark).min(self.head);
        lane.first_offset().unwrap_or(unqueued)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = LaneKey> {
        self.unsettled.iter().copied()
    }

    pub fn unsettled_in(&self, topic: u64) -> impl Iterator<Item = LaneKey> {
        let keys = self.unsettled.range((topic, 0)..=(topic, u32::MAX));
        keys.copied()
    }

    /// The offset that a reading wants next, unless it is paused or has no lanes.
    pub fn wanted(&self, feed: Feed) -> Option<u64> {
        let offset = match feed {
            Feed::Head => Some(self.head),
            _ => self.catching_up.first().map(|_| self.catch_up),
        };
        offset.filter(|_| !self.is_paused(feed))
    }

    fn is_paused(&self, feed: Feed) -> bool {
        self.queued_bytes[feed as usize] >= BUDGET_BYTES
    }

    pub fn feed_at(&self, offset: u64) -> Feed {
        match offset < self.head {
            true => Feed::CatchUp,
            false => Feed::Head,
        }
    }

    /// Queues records, if the reading that is at `offset` feeds their lane.
    pub fn push(&mut self, key: LaneKey, offset: u64, batch: Batch, now_ms: u64) {
        if self.get(key).feed == self.feed_at(offset) {
            self.change(key, |lane| lane.push(offset, batch, now_ms));
        }
    }

    /// Whether the reading that is at `offset` feeds any lane of a topic.
    pub fn feeds(&self, topic: u64, offset: u64) -> bool {
        let mut catching_up = self.catching_up.range((topic, 0)..=(topic, u32::MAX));
        self.feed_at(offset) == Feed::Head || catching_up.next().is_some()
    }

    /// Notes that all of the item at `offset` was pushed.
    pub fn pass(&mut self, offset: u64) {
        if offset >= self.head {
            self.head = offset + 1;
        } else {
            self.catch_up = self.catch_up.max(offset + 1);
            self.rejoin();
        }
    }

    /// Parks the slow lanes of paused readings. Returns when to look again, if one stays paused.
    pub fn park_slow(&mut self, now_ms: u64) -> Option<u64> {
        let is_paused =
            |lanes: &Lanes| lanes.is_paused(Feed::Head) || lanes.is_paused(Feed::CatchUp);
        if !is_paused(self) {
            return None;
        }
        let is_slow = |key: &LaneKey| {
            let lane = self.get(*key);
            let has_waited = |since: u64| now_ms >= since + PATIENCE_MS;
            self.is_paused(lane.feed) && lane.waiting_since_ms().is_some_and(has_waited)
        };
        let slow: Vec<_> = self.unsettled().filter(is_slow).collect();
        self.park(slow);
        is_paused(self).then_some(now_ms + PATIENCE_MS / 4)
    }

    pub fn next_ready(&mut self) -> Option<LaneKey> {
        loop {
            let key = self.ready.pop_front()?;
            let lane = self.get(key);
            if !lane.in_flight && (lane.bytes() > 0 || lane.feed == Feed::Parked) {
                return Some(key);
            }
        }
    }
}
