//! Moving the start of a held shard past what has ended.
//!
//! Once the log is over twice the size of what it must keep, the oldest items that are still
//! needed are appended again, so that they pin no segment. A timer or a transaction that has ended
//! is carried as its id alone, until it is old enough to forget. On average, a byte that is
//! appended causes at most one more to be.

use std::collections::BTreeMap;

use stratalog_api::limits::RETRY_WINDOW;

use super::slots::{Slot, State};
use super::{Held, outcome_of};
use crate::stored::held_ending::Name;
use crate::stored::outbox_item::Role;
use crate::stored::{HeldEnding, OutboxItem};

/// What a remembered id counts as.
pub(super) const ENDING_BYTES: u64 = 64;

/// A log this small is left alone.
const SLACK_BYTES: u64 = if cfg!(test) { 1_000 } else { 16 << 20 };

/// One step looks at this many items, and carries about this many bytes.
const STEP_ITEMS: u64 = if cfg!(test) { 5 } else { 4096 };
const STEP_BYTES: u64 = 1 << 20;

/// Offsets are held as `u32`, so items may not spread much further than this.
const SPAN_ITEMS: u64 = 1 << 28;

#[derive(Default)]
pub(super) struct Usage {
    /// The weight of all items from the start on.
    pub total: u64,
    /// The weight of the pending ones.
    pending: u64,
    /// How many remembered ids ended in each minute.
    endings: BTreeMap<u64, u64>,
}

impl Usage {
    pub fn replace(&mut self, old: Slot, new: Slot) {
        self.count(old, -1);
        self.count(new, 1);
    }

    fn count(&mut self, slot: Slot, sign: i64) {
        match slot.state() {
            State::Spent => {}
            State::Timer | State::Open => {
                self.pending = self.pending.strict_add_signed(sign * slot.weight() as i64);
            }
            _ => {
                let count = self.endings.entry(minute(slot.time_ms())).or_default();
                *count = count.strict_add_signed(sign);
                if *count == 0 {
                    self.endings.remove(&minute(slot.time_ms()));
                }
            }
        }
    }
}

fn minute(time_ms: u64) -> u64 {
    time_ms / 60_000
}

fn first_remembered_minute(now_ms: u64) -> u64 {
    minute(now_ms.saturating_sub(RETRY_WINDOW.as_millis() as u64))
}

impl Held {
    /// Whether the log is large enough that compaction could become due as time passes.
    pub fn is_large(&self) -> bool {
        self.usage.total > SLACK_BYTES
    }

    /// The next step of compaction, if one is due: the items to [`carry`](Self::carry), and the
    /// offset to [`advance`](Self::advance) to after that. It stays below `limit`.
    pub fn compaction(&self, limit: u64, now_ms: u64) -> Option<(Vec<u64>, u64)> {
        let endings = self.usage.endings.range(first_remembered_minute(now_ms)..);
        let needed = self.usage.pending + ENDING_BYTES * endings.map(|(_, n)| n).sum::<u64>();
        let is_due =
            self.usage.total > 2 * needed + SLACK_BYTES || self.end() - self.start() > SPAN_ITEMS;
        if !is_due || limit <= self.start() {
            return None;
        }
        let (mut carried, mut bytes, mut end) = (Vec::new(), 0, self.start());
        while end < limit.min(self.start() + STEP_ITEMS) && bytes < STEP_BYTES {
            let slot = self.slots.get(end);
            if is_needed(slot, now_ms) {
                carried.push(end);
                bytes += slot.weight();
            }
            end += 1;
        }
        Some((carried, end))
    }

    /// The item to append in place of `item`, which is at `offset`, as things stand now.
    pub fn carry(&self, offset: u64, mut item: OutboxItem) -> Option<OutboxItem> {
        let slot = self.slots.get(offset);
        let Some(outcome) = outcome_of(slot.state()) else {
            if let Some(open) = self.open.all().get(&offset) {
                item.due_ms = open.next_check_ms;
                item.role = Some(Role::Transaction(open.stored.clone()));
            }
            return (slot.state() != State::Spent).then_some(item);
        };
        let name = match item.role? {
            Role::Timer(name) => Some(Name::Timer(name)),
            Role::Transaction(stored) => Some(Name::Transaction(stored.id)),
            Role::Ended(ending) => ending.name,
            Role::Decision(_) => None,
        };
        let outcome = outcome.into();
        Some(OutboxItem {
            due_ms: slot.time_ms(),
            parcels: Vec::new(),
            role: Some(Role::Ended(HeldEnding { outcome, name })),
        })
    }

    /// Forgets the items before `start`.
    pub fn advance(&mut self, start: u64) {
        for offset in self.start()..start {
            let slot = self.slots.get(offset);
            assert!(
                !self.is_pending(offset),
                "the pending item at {offset} was not carried"
            );
            if slot.state() != State::Spent {
                self.set(offset, State::Spent, 0);
            }
            self.usage.total -= slot.weight();
            self.slots.pop();
        }
    }
}

fn is_needed(slot: Slot, now_ms: u64) -> bool {
    match slot.state() {
        State::Spent => false,
        State::Timer | State::Open => true,
        _ => minute(slot.time_ms()) >= first_remembered_minute(now_ms),
    }
}
