//! The order in which timers fall due.
//!
//! Only the earliest are kept in order, so the others cost no memory here. When those are gone, one
//! pass over the slots finds the next ones. They are a fixed share of the slots, so a timer's part
//! in these passes does not grow with their number. A listing moves through the later timers in the
//! same way, a stretch for each pass.

use std::collections::BTreeSet;

use super::slots::{Slots, State};

/// So many are put in order at a time: at least the first, and one for every so many slots.
const FEWEST_ORDERED: usize = if cfg!(test) { 2 } else { 4096 };
const SLOTS_PER_ORDERED: u64 = 64;

/// So many listings at once keep a stretch of their own.
const LISTINGS: usize = 4;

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

/// Every pending timer from `start` up to the horizon.
#[derive(Default)]
struct Stretch {
    start: DueKey,
    keys: BTreeSet<DueKey>,
    horizon: Option<DueKey>,
    /// How many it keeps beyond its share.
    spare: usize,
}

impl Stretch {
    /// Takes one pass over the slots.
    fn find(slots: &Slots, start: DueKey, spare: usize) -> Stretch {
        let size = share_of(slots) + spare;
        let found = search(slots, start, size + 1);
        Stretch {
            start,
            horizon: found.get(size).copied(),
            keys: found.into_iter().take(size).collect(),
            spare,
        }
    }

    fn covers(&self, key: DueKey) -> bool {
        key >= self.start && self.horizon.is_none_or(|horizon| key < horizon)
    }

    fn insert(&mut self, key: DueKey, slots: &Slots) {
        if !self.covers(key) {
            return;
        }
        self.keys.insert(key);
        let size = share_of(slots) + self.spare;
        if self.keys.len() > 2 * size
            && let Some(&horizon) = self.keys.iter().nth(size)
        {
            self.keys.split_off(&horizon);
            self.horizon = Some(horizon);
        }
    }

    /// Up to `count` timers from `first` on, if it has them all.
    fn page(&self, first: DueKey, count: usize) -> Option<Vec<DueKey>> {
        if !self.covers(first) {
            return None;
        }
        let page: Vec<_> = self.keys.range(first..).take(count).copied().collect();
        (page.len() == count || self.horizon.is_none()).then_some(page)
    }
}

#[derive(Default)]
pub(super) struct DueOrder {
    /// It is empty only if no timer is pending.
    earliest: Stretch,
    /// Where listings have got to, the latest last.
    listed: Vec<Stretch>,
    /// How many passes listings have taken.
    #[cfg(test)]
    pub passes: usize,
}

impl DueOrder {
    /// Notes a timer that `slots` has gained.
    pub fn insert(&mut self, key: DueKey, slots: &Slots) {
        self.earliest.insert(key, slots);
        for stretch in &mut self.listed {
            stretch.insert(key, slots);
        }
    }

    /// Notes a timer that `slots` has lost.
    pub fn remove(&mut self, key: DueKey, slots: &Slots) {
        self.listed.retain_mut(|stretch| {
            stretch.keys.remove(&key);
            !stretch.keys.is_empty()
        });
        self.earliest.keys.remove(&key);
        if self.earliest.keys.is_empty() && self.earliest.horizon.is_some() {
            self.earliest = Stretch::find(slots, DueKey::default(), 0);
        }
    }

    /// The first timers: at least one, if any is pending.
    pub fn earliest(&self) -> impl Iterator<Item = DueKey> {
        self.earliest.keys.iter().copied()
    }

    /// Up to `count` timers, from `first` on.
    pub fn page(&mut self, first: DueKey, count: usize, slots: &Slots) -> Vec<DueKey> {
        let mut known = self.listed.iter().chain(std::iter::once(&self.earliest));
        if let Some(page) = known.find_map(|stretch| stretch.page(first, count)) {
            return page;
        }
        let used_up = self.listed.iter().position(|stretch| stretch.covers(first));
        if let Some(place) = used_up.or((self.listed.len() == LISTINGS).then_some(0)) {
            self.listed.remove(place);
        }
        #[cfg(test)]
        {
            self.passes += 1;
        }
        let stretch = Stretch::find(slots, first, count);
        let page = stretch.keys.iter().take(count).copied().collect();
        self.listed.push(stretch);
        page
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
