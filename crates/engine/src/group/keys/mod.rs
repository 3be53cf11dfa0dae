//! The open records of a keyed lane, queued by key. Only the head of a queue may be leased.

mod directory;

use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use stratalog_api::murmur2;

use self::directory::Directory;
use super::spans::{Span, set_bits};

/// The hash of a record that has no key, and so no order to keep.
pub const NO_KEY: u64 = 0;

/// Where a link lies: its page's slot times [`PAGE`], plus its place in the page.
type Place = u32;

const NONE: u32 = u32::MAX;
const PAGE: u32 = u32::BITS;

/// The hash that stands for a key in a group's stored state, so it must never change. Keys that
/// share one are kept in order together, which is harmless.
#[inline]
pub fn key_hash(key: Option<&[u8]>) -> u64 {
    key.map_or(NO_KEY, |key| {
        let last = key.last().copied().unwrap_or_default();
        (key.len() as u64 + 1) << 40 | u64::from(last) << 32 | u64::from(murmur2(key))
    })
}

/// A bit for each place at which up to 64 `hashes` have `key`. It has no branch to mispredict.
#[inline(always)]
pub(super) fn places_of(key: u64, hashes: &[u64]) -> u64 {
    (hashes.iter().rev()).fold(0, |bits, &hash| 2 * bits + u64::from(hash == key))
}

/// Values at small numbers, which are used again once they are freed.
#[derive(Debug, Default)]
struct Slab<T> {
    values: Vec<T>,
    free: Vec<u32>,
}

impl<T: Default> Slab<T> {
    /// A slot, with whatever was last in it.
    #[inline]
    fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.values.push(T::default());
            self.values.len() as u32 - 1
        })
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: u32) -> &T {
        &self.values[slot as usize]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        &mut self.values[slot as usize]
    }
}

#[derive(Debug, Default)]
struct Queue {
    key: u64,
    tail: Place,
    len: u32,
    /// Whether a record has left it since the last sweep.
    moving: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    queue: u32,
    previous: Place,
    next: Place,
}

/// The links of [`PAGE`] consecutive offsets. Records mostly come and go in the order of their
/// offsets, so one lookup serves many, and links name each other by place, which needs none.
#[derive(Debug, Default)]
struct Page {
    first: u64,
    /// A bit for each link that is in use, and for each that the present removal made a head.
    queued: u32,
    promoted: u32,
    links: [Link; PAGE as usize],
}

impl Slab<Page> {
    #[inline]
    fn link(&mut self, place: Place) -> &mut Link {
        &mut self[place / PAGE].links[(place % PAGE) as usize]
    }

    fn offset(&self, place: Place) -> u64 {
        self[place / PAGE].first + u64::from(place % PAGE)
    }
}

/// Where a key's queue is, if that is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Hint(Option<u32>);

/// What the removal of some records means for their keys.
#[derive(Default)]
pub(super) struct Removed {
    /// The records that have become heads, as the index and the bits of words.
    pub heads: Vec<(u64, u64)>,
    /// Whether one that was removed had an earlier record of its key before it.
    pub has_overtaken: bool,
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    /// An empty queue stays until [`Keys::tidy`], since its key is likely to come again.
    slots: HashTable<u32>,
    hasher: RandomState,
    queues: Slab<Queue>,
    /// How many queues are not empty.
    busy: usize,
    directory: Directory,
    pages: Slab<Page>,
    /// The first offset and the slot of the page that was last pushed to, until anything is removed.
    filling: Option<(u64, u32)>,
}

#[inline]
fn page_start(offset: u64) -> u64 {
    offset - offset % u64::from(PAGE)
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.busy == 0
    }

    /// Drops the empty queues, if there are more of them than `spare` and than the others.
    pub fn tidy(&mut self, spare: usize) {
        if self.slots.len() - self.busy <= spare.max(self.busy) {
            return;
        }
        if self.is_empty() {
            return *self = Self::default();
        }
        self.slots.clear();
        self.queues.free.clear();
        for slot in 0..self.queues.values.len() as u32 {
            match self.queues[slot].len {
                0 => self.queues.free.push(slot),
                _ => self.enter(slot),
            }
        }
    }

    /// Brings the buckets where some keys' probes start into the processor's cache. Lookups mispredict
    /// too often for their misses to overlap well. Only speed depends on naming the right buckets.
    #[inline(always)]
    pub fn prefetch(&self, keys: impl Iterator<Item = u64>) {
        let mask = self.slots.num_buckets() - 1;
        let homes = keys.map(|key| self.hasher.hash_one(key) as usize & mask);
        let slots = homes.filter_map(|home| self.slots.get_bucket(home));
        black_box(slots.fold(0, |all, slot| all | slot));
    }

    /// Looks a key up ahead of [`Keys::push_to`].
    #[inline(always)]
    pub fn find(&self, key: u64) -> Hint {
        Hint(self.slot_of(key))
    }

    #[inline(always)]
    fn slot_of(&self, key: u64) -> Option<u32> {
        let is_its = |&slot: &u32| self.queues[slot].key == key;
        self.slots.find(self.hasher.hash_one(key), is_its).copied()
    }

    fn add_queue(&mut self, key: u64) -> u32 {
        let slot = self.queues.take();
        self.queues[slot].key = key;
        self.enter(slot);
        slot
    }

    fn enter(&mut self, slot: u32) {
        let hash_of = |&slot: &u32| self.hasher.hash_one(self.queues[slot].key);
        self.slots.insert_unique(hash_of(&slot), slot, hash_of);
    }

    /// Queues a record, unless its key has `most` already. Answers whether it is the head.
    pub fn push(&mut self, key: u64, offset: u64, most: u32) -> Option<bool> {
        self.push_to(Hint(None), key, offset, most)
    }

    /// The same, with a hint for this key that was found since the last [`Keys::tidy`].
    #[inline(always)]
    pub fn push_to(&mut self, hint: Hint, key: u64, offset: u64, most: u32) -> Option<bool> {
        if key == NO_KEY {
            return Some(true);
        }
        let queue = match hint.0 {
            Some(slot) => slot,
            None => self.slot_of(key).unwrap_or_else(|| self.add_queue(key)),
        };
        match &mut self.queues[queue] {
            empty @ Queue { len: 0, .. } => {
                (empty.tail, empty.moving) = (NONE, true);
                self.busy += 1;
            }
            full if full.len >= most => return None,
            _ => {}
        }
        let first = page_start(offset);
        let page = match self.filling {
            Some((known, page)) if known == first => page,
            _ => self.open_page(first),
        };
        let place = page * PAGE + (offset - first) as u32;
        self.queues[queue].len += 1;
        let previous = std::mem::replace(&mut self.queues[queue].tail, place);
        if previous != NONE {
            self.pages.link(previous).next = place;
        }
        self.pages[page].queued |= 1 << (place % PAGE);
        *self.pages.link(place) = Link {
            queue,
            previous,
            next: NONE,
        };
        Some(previous == NONE)
    }

    fn open_page(&mut self, first: u64) -> u32 {
        let page = self.directory.get_or_insert(first, || self.pages.take());
        self.pages[page].first = first;
        self.filling = Some((first, page));
        page
    }

    /// Removes those of some records that are queued, and shows `emptied` each key that has none left.
    pub fn remove(&mut self, spans: &[Span], mut emptied: impl FnMut(u64)) -> Removed {
        let (mut removed, mut promoting) = (Removed::default(), Vec::new());
        self.filling = None;
        let words = spans.iter().flat_map(|span| span.words());
        let halves = words.flat_map(|(index, bits)| {
            [0, PAGE].map(|shift| (index * 64 + u64::from(shift), (bits >> shift) as u32))
        });
        let halves = halves.filter(|&(_, bits)| bits != 0);
        // Each page tends to miss the cache, and in a loop of their own the misses overlap.
        let touched = halves.filter_map(|(first, bits)| {
            let page = self.directory.get(first)?;
            Some((page, bits & self.pages[page].queued))
        });
        for (page, bits) in touched.collect::<Vec<_>>() {
            let leaving = bits & self.pages[page].queued;
            self.pages[page].queued &= !bits;
            for at in set_bits(leaving.into()) {
                let link = *self.pages.link(page * PAGE + at as u32);
                let queue = &mut self.queues[link.queue];
                queue.len -= 1;
                match link.next {
                    NONE => queue.tail = link.previous,
                    next => self.pages.link(next).previous = link.previous,
                }
                if link.previous != NONE {
                    self.pages.link(link.previous).next = link.next;
                    removed.has_overtaken = true;
                } else if link.next != NONE {
                    queue.moving = true;
                    let promoted = &mut self.pages[link.next / PAGE].promoted;
                    if *promoted == 0 {
                        promoting.push(link.next / PAGE);
                    }
                    *promoted |= 1 << (link.next % PAGE);
                } else {
                    emptied(queue.key);
                    self.busy -= 1;
                }
            }
            if leaving != 0 && self.pages[page].queued == 0 {
                self.directory.remove(self.pages[page].first);
                self.pages.free.push(page);
            }
        }
        let head_of = |page: u32| {
            let page = &mut self.pages[page];
            let heads = std::mem::take(&mut page.promoted) & page.queued;
            (page.first / 64, u64::from(heads) << (page.first % 64))
        };
        removed.heads = promoting.into_iter().map(head_of).collect();
        removed
    }

    fn link_at(&self, offset: u64) -> Option<&Link> {
        let page = &self.pages[self.directory.get(page_start(offset))?];
        let index = (offset - page.first) as usize;
        (page.queued >> index & 1 == 1).then_some(&page.links[index])
    }

    /// The record of the same key that this one waits for.
    pub fn previous(&self, offset: u64) -> Option<u64> {
        let previous = self.link_at(offset)?.previous;
        (previous != NONE).then(|| self.pages.offset(previous))
    }

    /// A record's key, and how many others of that key are queued.
    pub fn company(&self, offset: u64) -> Option<(u64, u32)> {
        let queue = &self.queues[self.link_at(offset)?.queue];
        Some((queue.key, queue.len - 1))
    }

    fn queue(&self, key: u64) -> Option<&Queue> {
        Some(&self.queues[self.slot_of(key)?]).filter(|queue| queue.len > 0)
    }

    pub fn has(&self, key: u64) -> bool {
        self.queue(key).is_some()
    }

    pub fn is_stuck(&self, key: u64) -> bool {
        self.queue(key).is_some_and(|queue| !queue.moving)
    }

    /// The key and tail of each queue that has not moved since the last sweep.
    pub fn sweep(&mut self) -> Vec<(u64, u64)> {
        let stuck = self.queues.values.iter_mut().filter_map(|queue| {
            let moved = std::mem::take(&mut queue.moving);
            (!moved && queue.len > 1).then(|| (queue.key, self.pages.offset(queue.tail)))
        });
        stuck.collect()
    }
}
