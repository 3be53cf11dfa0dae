//! The open records of a keyed lane, queued by key. Only the head of a queue may be leased.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use stratalog_api::murmur2;

/// The hash of a record that has no key, and so no order to keep.
pub const NO_KEY: u64 = 0;

const NONE: u64 = u64::MAX;
const PAGE: u64 = 16;

/// The hash that stands for a key in a group's stored state, so it must never change. Keys that
/// share one are kept in order together, which is harmless.
#[inline]
pub fn key_hash(key: Option<&[u8]>) -> u64 {
    key.map_or(NO_KEY, |key| {
        let last = key.last().copied().unwrap_or_default();
        (key.len() as u64 + 1) << 40 | u64::from(last) << 32 | u64::from(murmur2(key))
    })
}

#[derive(Debug)]
struct Queue {
    tail: u64,
    len: u32,
    /// Whether a record has left it since the last sweep.
    moving: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    key: u64,
    previous: u64,
    next: u64,
}

/// Links by offset. They are mostly used in the order of their offsets, so neighbours share a page.
/// A free place has [`NO_KEY`].
#[derive(Debug, Default)]
struct Links(HashMap<u64, Box<Page>>);

#[derive(Debug, Default)]
struct Page {
    used: usize,
    links: [Link; PAGE as usize],
}

impl Links {
    #[inline]
    fn get(&self, offset: u64) -> Option<&Link> {
        let link = &self.0.get(&(offset / PAGE))?.links[(offset % PAGE) as usize];
        (link.key != NO_KEY).then_some(link)
    }

    #[inline]
    fn neighbour(&mut self, offset: u64) -> &mut Link {
        let page = self.0.get_mut(&(offset / PAGE));
        &mut page.expect("neighbours are linked").links[(offset % PAGE) as usize]
    }

    #[inline]
    fn insert(&mut self, offset: u64, link: Link) {
        let page = self.0.entry(offset / PAGE).or_default();
        page.used += 1;
        page.links[(offset % PAGE) as usize] = link;
    }

    #[inline]
    fn remove(&mut self, offset: u64) -> Option<Link> {
        let page = self.0.get_mut(&(offset / PAGE))?;
        let link = std::mem::take(&mut page.links[(offset % PAGE) as usize]);
        if link.key == NO_KEY {
            return None;
        }
        page.used -= 1;
        if page.used == 0 {
            self.0.remove(&(offset / PAGE));
        }
        Some(link)
    }
}

/// What a record's removal means for its key.
pub(super) enum Removed {
    Nothing,
    /// It was not the head.
    Overtook,
    NewHead(u64),
    Emptied(u64),
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    queues: HashMap<u64, Queue>,
    links: Links,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Queues a record, unless its key has `most` already. Answers whether it is the head.
    #[inline]
    pub fn push(&mut self, key: u64, offset: u64, most: u32) -> Option<bool> {
        if key == NO_KEY {
            return Some(true);
        }
        let previous = match self.queues.entry(key) {
            Entry::Occupied(queue) if queue.get().len >= most => return None,
            Entry::Occupied(queue) => {
                let queue = queue.into_mut();
                queue.len += 1;
                std::mem::replace(&mut queue.tail, offset)
            }
            Entry::Vacant(place) => {
                place.insert(Queue {
                    tail: offset,
                    len: 1,
                    moving: true,
                });
                NONE
            }
        };
        if previous != NONE {
            self.links.neighbour(previous).next = offset;
        }
        self.links.insert(
            offset,
            Link {
                key,
                previous,
                next: NONE,
            },
        );
        Some(previous == NONE)
    }

    #[inline]
    pub fn remove(&mut self, offset: u64) -> Removed {
        let Some(Link {
            key,
            previous,
            next,
        }) = self.links.remove(offset)
        else {
            return Removed::Nothing;
        };
        if previous == NONE && next == NONE {
            self.queues.remove(&key);
            return Removed::Emptied(key);
        }
        let queue = self.queues.get_mut(&key).expect("a link has a queue");
        queue.len -= 1;
        if next == NONE {
            queue.tail = previous;
        } else {
            self.links.neighbour(next).previous = previous;
        }
        if previous == NONE {
            queue.moving = true;
            return Removed::NewHead(next);
        }
        self.links.neighbour(previous).next = next;
        Removed::Overtook
    }

    /// The record of the same key that this one waits for.
    pub fn previous(&self, offset: u64) -> Option<u64> {
        let previous = self.links.get(offset).map(|link| link.previous);
        previous.filter(|&previous| previous != NONE)
    }

    /// A record's key, and how many others of that key are queued.
    pub fn company(&self, offset: u64) -> Option<(u64, u32)> {
        let key = self.links.get(offset)?.key;
        Some((key, self.queues[&key].len - 1))
    }

    pub fn is_queued(&self, offset: u64) -> bool {
        self.links.get(offset).is_some()
    }

    pub fn has(&self, key: u64) -> bool {
        self.queues.contains_key(&key)
    }

    pub fn is_stuck(&self, key: u64) -> bool {
        self.queues.get(&key).is_some_and(|queue| !queue.moving)
    }

    /// The key and tail of each queue that has not moved since the last sweep.
    pub fn sweep(&mut self) -> Vec<(u64, u64)> {
        let stuck = self.queues.iter_mut().filter_map(|(&key, queue)| {
            let moved = std::mem::take(&mut queue.moving);
            (!moved && queue.len > 1).then_some((key, queue.tail))
        });
        stuck.collect()
    }
}
