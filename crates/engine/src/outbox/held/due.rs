//! The order in which timers fall due.
//!
//! Only the earliest are kept in order, so the others cost no memory here. When those are gone, one
//! pass over the slots finds the next ones. They are a fixed share of the slots, so a timer's part
//! in these passes does not grow with their number.

use std::collections::BTreeSet;

use super::slots::{Slots, State};

/// So many are put in order at a time: at least the first, and one for every so many slots.
const FEWEST_ORDERED: usize = if cfg!(test) { 2 } else { 4096 };
const SLOTS_PER_ORDERED: u64 = 64;

/// A timer's place in the order: its due time, then the low 32 bits of its offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueKey {
    pub due_ms: u64,
    pub tie: u32,
}

impl DueKey {
    pub(super) fn of(offset: u64, due_ms: u64) -> DueKey {
        let tie = offset as u32;
        DueKey { due_ms, tie }
    }
}

#[derive(Default)]
pub(super) struct DueOrder {
    /// Every pending timer before the horizon. It is empty only if none is pending.
    earliest: BTreeSet<DueKey>,
    horizon: Option<DueKey>,
}

impl DueOrder {
    /// Notes a timer that `slots` has gained.
    pub fn insert(&mut self, key: DueKey, slots: &Slots) {
        if self.horizon.is_some_and(|horizon| key >= horizon) {
            return;
        }
        self.earliest.insert(key);
        let share = share_of(slots);
        if self.earliest.len() > 2 * share
            && let Some(&horizon) = self.earliest.iter().nth(share)
        {
            self.earliest.split_off(&horizon);
            self.horizon = Some(horizon);
        }
    }

    /// Notes a timer that `slots` has lost.
    pub fn remove(&mut self, key: DueKey, slots: &Slots) {
        self.earliest.remove(&key);
        if self.earliest.is_empty() && self.horizon.is_some() {
            let share = share_of(slots);
            let mut found = search(slots, DueKey::default(), share + 1);
            self.horizon = found.get(share).copied();
            found.truncate(share);
            self.earliest = found.into_iter().collect();
        }
    }

    /// The first timers: at least one, if any is pending.
    pub fn earliest(&self) -> impl Iterator<Item = DueKey> {
        self.earliest.iter().copied()
    }

    /// Up to `count` timers, from `first` on.
    pub fn from(&self, first: DueKey, count: usize, slots: &Slots) -> Vec<DueKey> {
        let ordered: Vec<_> = self.earliest.range(first..).take(count).copied().collect();
        match ordered.len() == count || self.horizon.is_none() {
            true => ordered,
            false => search(slots, first, count),
        }
    }
}

fn share_of(slots: &Slots) -> usize {
    FEWEST_ORDERED.max(((slots.end() - slots.start()) / SLOTS_PER_ORDERED) as usize)
}

/// The `count` earliest timers from `first` on, in order.
fn search(slots: &Slots, first: DueKey, count: usize) -> Vec<DueKey> {
    let (mut found, mut beyond) = (Vec::new(), None);
    for (offset, slot) in slots.iter() {
        let key = DueKey::of(offset, slot.time_ms());
        if slot.state() == State::Timer && key >= first && beyond.is_none_or(|beyond| key < beyond)
        {
            found.push(key);
            if found.len() > 2 * count {
                beyond = Some(*found.select_nth_unstable(count).1);
                found.truncate(count);
            }
        }
    }
    found.sort_unstable();
    found.truncate(count);
    found
}
