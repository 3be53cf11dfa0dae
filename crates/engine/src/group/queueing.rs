//! Putting the records of a scan in their keys' queues, which is the one step that a keyed group
//! takes for every record before it is leased.

use super::keys::{Hint, Keys};
use super::ledger::Progress;
use super::spans::{Gathered, Span};
use crate::stored::{LaneAdvanced, Scanned};

/// So many keys are looked up together. Each lookup tends to miss the cache, and in a loop of their
/// own the misses overlap.
const KEYS_AT_ONCE: usize = 128;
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

    fn add(&mut self, key: u64) {
        self.0 |= 1 << (key % 64);
    }

    #[inline(always)]
    pub fn may_have(self, key: u64) -> bool {
        self.0 >> (key % 64) & 1 == 1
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
    let mut wanted = [(0, Hint::default()); KEYS_AT_ONCE];
    let mut unread = answer.keys.as_slice();
    for run in &answer.runs {
        let keys;
        (keys, unread) = unread.split_at(run.count as usize);
        for (first, keys) in (run.offset..)
            .step_by(KEYS_AT_ONCE)
            .zip(keys.chunks(KEYS_AT_ONCE))
        {
            // A hot key that is parked drops out here, with no branch to mispredict.
            let mut count = 0;
            for (index, &key) in keys.iter().enumerate() {
                wanted[count].0 = index;
                count += usize::from(last_parked != Some(key));
            }
            advanced.behind += (keys.len() - count) as u64;
            for (index, hint) in &mut wanted[..count] {
                *hint = queues.find(keys[*index]);
            }
            for &(index, hint) in &wanted[..count] {
                let (key, offset) = (keys[index], first + index as u64);
                if sieve.may_have(key)
                    && (progress.parked.contains_key(&key) || advanced.parked.contains_key(&key))
                {
                    last_parked = Some(key);
                    advanced.behind += 1;
                } else if let Some(is_head) = queues.push_to(hint, key, offset, most) {
                    opened.push(offset);
                    if is_head {
                        heads.push(offset);
                    }
                } else {
                    sieve.add(key);
                    advanced.parked.insert(key, offset);
                    advanced.behind += 1;
                }
            }
        }
    }
    (opened.finish(), heads.finish())
}
