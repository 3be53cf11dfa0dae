//! Putting the records of a scan in their keys' queues, which is the one step that a keyed group
//! takes for every record before it is leased.

use super::keys::{Hint, Keys, places_of};
use super::ledger::Progress;
use super::spans::{Gathered, Span, set_bits};
use crate::stored::{LaneAdvanced, Scanned};

/// More keys than this would fill a sieve.
const SIEVE_KEYS: usize = 64;

/// Spares most keys a lookup among the parked ones, while those are few.
#[derive(Clone, Copy)]
pub(super) struct Sieve(u64);

impl Sieve {
    pub fn of_parked(progress: &Progress) -> Sieve {
        let (parked, mut sieve) = (&progress.parked, Sieve(0));
        if parked.capacity() <= SIEVE_KEYS {
            parked.keys().for_each(|&key| sieve.add(key));
        } else if !parked.is_empty() {
            sieve.0 = u64::MAX;
        }
        sieve
    }

    #[inline(always)]
    fn bits_of(key: u64) -> u64 {
        1 << (key % 64) | 1 << (key / 64 % 64)
    }

    fn add(&mut self, key: u64) {
        self.0 |= Sieve::bits_of(key);
    }

    #[inline(always)]
    pub fn may_have(self, key: u64) -> bool {
        Sieve::bits_of(key) & !self.0 == 0
    }
}

/// Queues scanned records, and parks the keys that have `most`. Returns the records that it
/// queued, and the heads among them.
pub(super) fn queue_by_key(
    queues: &mut Keys,
    progress: &Progress,
    answer: &Scanned,
    most: u32,
    advanced: &mut LaneAdvanced,
) -> (Vec<Span>, Vec<Span>) {
    let (mut opened, mut heads) = (Gathered::default(), Gathered::default());
    let (mut sieve, mut last_parked) = (Sieve::of_parked(progress), None);
    let (mut hints, mut unread) = ([Hint::default(); 64], answer.keys.as_slice());
    let runs = answer.runs.iter();
    for (index, scanned) in runs.flat_map(|run| Span::from(run.offsets()).words()) {
        let keys;
        (keys, unread) = unread.split_at(scanned.count_ones() as usize);
        let low = scanned.trailing_zeros();
        // A hot key that is parked drops out here.
        let wanted = scanned >> low & !last_parked.map_or(0, |parked| places_of(parked, keys));
        queues.prefetch(set_bits(wanted).map(|at| keys[at]));
        // Each lookup tends to miss the cache, and in a loop of their own the misses overlap.
        for at in set_bits(wanted) {
            hints[at] = queues.find(keys[at]);
        }
        let (first, mut queued, mut leading) = (index * 64 + u64::from(low), 0, 0);
        for at in set_bits(wanted) {
            let (key, offset) = (keys[at], first + at as u64);
            if sieve.may_have(key)
                && (progress.parked.contains_key(&key) || advanced.parked.contains_key(&key))
            {
                last_parked = Some(key);
            } else if let Some(is_head) = queues.push_to(hints[at], key, offset, most) {
                queued |= 1 << at;
                leading |= u64::from(is_head) << at;
            } else {
                sieve.add(key);
                advanced.parked.insert(key, offset);
            }
        }
        advanced.behind += u64::from((scanned ^ queued << low).count_ones());
        opened.push(index, queued << low);
        heads.push(index, leading << low);
    }
    (opened.finish(), heads.finish())
}
