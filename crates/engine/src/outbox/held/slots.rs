//! Sixteen bytes for each offset of a held shard, and the way from an id to its offset.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem::replace;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// Slots come and go in blocks, so that neither growing nor shrinking copies any.
const BLOCK_SLOTS: u64 = if cfg!(test) { 4 } else { 2048 };

/// Ids are spread over many tables, so that none pauses the shard while it grows.
pub(super) const TABLES: usize = 256;

const FINGERPRINT_BITS: u32 = 72;

/// Stands for an id. The hash is keyed anew in each process, so nobody can choose ids that collide,
/// and with 25 million ids a lookup meets a false match once in 10^14.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint(u128);

impl Fingerprint {
    fn table(self) -> usize {
        (self.0 >> 64) as usize % TABLES
    }

    fn hash(self) -> u64 {
        spread(self.0 as u32)
    }

    /// The table for the slot at `offset`, which has this fingerprint, and what it needs of that slot.
    pub fn label(self, offset: u64) -> (usize, Label) {
        let (hash, short) = (self.0 as u32, offset as u32);
        (self.table(), Label { hash, short })
    }
}

/// Enough to enter a slot in a table, mostly without reading it.
#[derive(Clone, Copy)]
pub(super) struct Label {
    hash: u32,
    short: u32,
}

/// A table uses the lowest bits of a hash, and the highest seven.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The item has no id, or a later item has taken it.
    Spent,
    Timer,
    Open,
    Fired,
    Cancelled,
    Committed,
    RolledBack,
}

impl State {
    const ALL: [State; 7] = {
        use State::*;
        [Spent, Timer, Open, Fired, Cancelled, Committed, RolledBack]
    };
}

/// `| time: 43 bits | copies: 4 | weight: 6 | state: 3 | fingerprint: 72 |`
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slot(u128);

impl Slot {
    /// `bytes` is rounded up to 2^n or 1.5 * 2^n, and `copies` to 2^n, of at most 2^15.
    pub fn new(fingerprint: Fingerprint, bytes: u64, copies: usize) -> Slot {
        let below = bytes.clamp(4, 1 << 30) - 1;
        let class = 2 * below.ilog2() + (below >> (below.ilog2() - 1) & 1) as u32;
        let doublings = copies.next_power_of_two().ilog2().min(15);
        Slot(u128::from(doublings << 6 | class) << (FINGERPRINT_BITS + 3) | fingerprint.0)
    }

    #[must_use]
    pub fn with(self, state: State, time_ms: u64) -> Slot {
        let kept = self.0 & ((1 << (FINGERPRINT_BITS + 13)) - 1) & !(7 << FINGERPRINT_BITS);
        let time = u128::from(time_ms) << (FINGERPRINT_BITS + 13);
        Slot(time | (state as u128) << FINGERPRINT_BITS | kept)
    }

    pub fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.0 & ((1 << FINGERPRINT_BITS) - 1))
    }

    pub fn state(self) -> State {
        State::ALL[(self.0 >> FINGERPRINT_BITS) as usize & 7]
    }

    /// About how many bytes the item takes in the log.
    pub fn weight(self) -> u64 {
        let class = (self.0 >> (FINGERPRINT_BITS + 3)) as u32 & 63;
        (3 + u64::from(class & 1)) << (class / 2 - 1)
    }

    /// About how many bytes its records take once they are copied for all their topics.
    pub fn released_weight(self) -> u64 {
        self.weight() << ((self.0 >> (FINGERPRINT_BITS + 9)) as u32 & 15)
    }

    /// When a timer is due, or when it or a transaction ended.
    pub fn time_ms(self) -> u64 {
        (self.0 >> (FINGERPRINT_BITS + 13)) as u64
    }
}

/// The slots from `start` to `end`, which are less than 2^32 apart: indexes hold offsets as `u32`.
struct Window {
    start: u64,
    end: u64,
    blocks: VecDeque<Box<[Slot]>>,
}

impl Window {
    fn place(&self, offset: u64) -> (usize, usize) {
        let block = offset / BLOCK_SLOTS - self.start / BLOCK_SLOTS;
        (block as usize, (offset % BLOCK_SLOTS) as usize)
    }

    fn get(&self, offset: u64) -> Slot {
        let (block, index) = self.place(offset);
        self.blocks[block][index]
    }

    fn widen(&self, short: u32) -> u64 {
        self.start + u64::from(short.wrapping_sub(self.start as u32))
    }

    fn fingerprint(&self, short: u32) -> Fingerprint {
        self.get(self.widen(short)).fingerprint()
    }
}

pub(super) struct Slots {
    window: Window,
    tables: Vec<HashTable<u32>>,
    keys: [RandomState; 2],
    named: usize,
}

impl Slots {
    pub fn new(start: u64) -> Slots {
        let blocks = VecDeque::new();
        Slots {
            window: Window {
                start,
                end: start,
                blocks,
            },
            tables: (0..TABLES).map(|_| HashTable::new()).collect(),
            keys: [RandomState::new(), RandomState::new()],
            named: 0,
        }
    }

    /// Makes room in a table for this many more ids.
    pub fn reserve(&mut self, table: usize, ids: usize) {
        self.tables[table].reserve(ids, |&short| self.window.fingerprint(short).hash());
    }

    pub fn start(&self) -> u64 {
        self.window.start
    }

    pub fn end(&self) -> u64 {
        self.window.end
    }

    /// How many ids can be found.
    pub fn named(&self) -> usize {
        self.named
    }

    /// A timer's id has an owner, and a transaction's has none.
    pub fn fingerprint(&self, owner: Option<(u64, &str)>, id: &str) -> Fingerprint {
        let half = |index: usize| u128::from(self.keys[index].hash_one((owner, id)));
        Fingerprint((half(0) << 64 | half(1)) & ((1 << FINGERPRINT_BITS) - 1))
    }

    /// The offset whose low 32 bits are `short`.
    pub fn widen(&self, short: u32) -> u64 {
        self.window.widen(short)
    }

    pub fn get(&self, offset: u64) -> Slot {
        self.window.get(offset)
    }

    /// Every slot, with its offset.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Slot)> {
        let slots = self
            .window
            .blocks
            .iter()
            .flat_map(|block| block.iter().copied());
        (self.start()..self.end()).zip(slots.skip((self.start() % BLOCK_SLOTS) as usize))
    }

    pub fn find(&self, wanted: Fingerprint) -> Option<u64> {
        let is_wanted = |&short: &u32| self.window.fingerprint(short) == wanted;
        let short = self.tables[wanted.table()].find(wanted.hash(), is_wanted)?;
        Some(self.widen(*short))
    }

    /// Adds a spent slot.
    pub fn push(&mut self, slot: Slot) -> u64 {
        let window = &mut self.window;
        let (block, index) = window.place(window.end);
        if block == window.blocks.len() {
            let empty = vec![Slot::default(); BLOCK_SLOTS as usize];
            window.blocks.push_back(empty.into());
        }
        window.blocks[block][index] = slot;
        window.end += 1;
        window.end - 1
    }

    /// Makes a slot's id lead to it until the slot is spent. Returns where that id led before.
    #[inline]
    pub fn name(&mut self, table: usize, Label { hash, short }: Label) -> Option<u64> {
        let window = &self.window;
        let is_same = |&other: &u32| window.fingerprint(other) == window.fingerprint(short);
        let rehash = |&other: &u32| window.fingerprint(other).hash();
        match self.tables[table].entry(spread(hash), is_same, rehash) {
            Entry::Occupied(mut known) => Some(window.widen(replace(known.get_mut(), short))),
            Entry::Vacant(place) => {
                place.insert(short);
                self.named += 1;
                None
            }
        }
    }

    /// Changes a slot. Once it is spent, its id no longer leads to it.
    pub fn set(&mut self, offset: u64, state: State, time_ms: u64) {
        let (block, index) = self.window.place(offset);
        let old = self.window.blocks[block][index];
        self.window.blocks[block][index] = old.with(state, time_ms);

        let (fingerprint, short) = (old.fingerprint(), offset as u32);
        let table = &mut self.tables[fingerprint.table()];
        let rehash = |&short: &u32| self.window.fingerprint(short).hash();
        if state == State::Spent
            && let Ok(entry) = table.find_entry(fingerprint.hash(), |&other| other == short)
        {
            entry.remove();
            self.named -= 1;
            if table.len() < table.capacity() / 8 {
                table.shrink_to(2 * table.len(), rehash);
            }
        }
    }

    /// Drops the first slot, which is spent.
    pub fn pop(&mut self) {
        self.window.start += 1;
        if self.window.start.is_multiple_of(BLOCK_SLOTS) {
            self.window.blocks.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_keeps_its_fields_apart() {
        let fingerprint = Fingerprint((1 << FINGERPRINT_BITS) - 1);
        for bytes in (4..200).chain([3 << 20, (16 << 20) + 1]) {
            for state in State::ALL {
                let slot =
                    Slot::new(fingerprint, bytes, 100_000).with(State::RolledBack, (1 << 43) - 1);
                let slot = slot.with(state, 1_800_000_000_000);
                assert_eq!((slot.fingerprint(), slot.state()), (fingerprint, state));
                assert_eq!(slot.released_weight(), slot.weight() << 15);
                assert_eq!(slot.time_ms(), 1_800_000_000_000);
                assert!((bytes..bytes * 3 / 2).contains(&slot.weight()), "{bytes}");
            }
        }
    }
}
