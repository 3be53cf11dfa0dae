//! Pending timers in the order they fall due, at little more than eight bytes each.

use std::collections::BTreeMap;

/// A run is split when it is this long.
const RUN_KEYS: usize = if cfg!(test) { 8 } else { 256 };

/// A run's room grows by this much, not by doubling.
const GROWTH_KEYS: usize = 16;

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

    /// The part that all keys of a run share.
    fn era(self) -> u64 {
        self.due_ms >> 32
    }

    fn packed(self) -> u64 {
        self.due_ms << 32 | u64::from(self.tie)
    }

    fn unpacked(era: u64, packed: u64) -> DueKey {
        DueKey {
            due_ms: era << 32 | packed >> 32,
            tie: packed as u32,
        }
    }
}

/// Sorted runs, none empty, each under a key that is at most its first.
#[derive(Default)]
pub(super) struct DueOrder {
    runs: BTreeMap<DueKey, Vec<u64>>,
}

impl DueOrder {
    pub fn insert(&mut self, key: DueKey) {
        let run = self.runs.range_mut(..=key).next_back();
        let Some((_, run)) = run.filter(|(floor, _)| floor.era() == key.era()) else {
            // From the start of the era, so that timers which come in falling order share a run.
            self.runs
                .insert(DueKey::unpacked(key.era(), 0), vec![key.packed()]);
            return;
        };
        if run.len() == run.capacity() {
            run.reserve_exact(GROWTH_KEYS);
        }
        let index = run.partition_point(|&other| other < key.packed());
        run.insert(index, key.packed());
        if run.len() == RUN_KEYS {
            let upper = run[RUN_KEYS / 2..].to_vec();
            *run = run[..RUN_KEYS / 2].to_vec();
            self.runs
                .insert(DueKey::unpacked(key.era(), upper[0]), upper);
        }
    }

    /// Removes a key that is there.
    pub fn remove(&mut self, key: DueKey) {
        let (&floor, run) = (self.runs.range_mut(..=key).next_back()).expect("it was inserted");
        run.remove(run.partition_point(|&other| other < key.packed()));
        if run.is_empty() {
            self.runs.remove(&floor);
        } else if run.len() < run.capacity() / 4 {
            run.shrink_to_fit();
        }
    }

    /// The keys from `first` on.
    pub fn from(&self, first: DueKey) -> impl Iterator<Item = DueKey> {
        let floor = self
            .runs
            .range(..=first)
            .next_back()
            .map_or(first, |run| *run.0);
        let keys = self.runs.range(floor..).flat_map(|(floor, run)| {
            (run.iter()).map(|&packed| DueKey::unpacked(floor.era(), packed))
        });
        keys.skip_while(move |&key| key < first)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut order, mut model) = (DueOrder::default(), BTreeSet::new());
        for _ in 0..20_000 {
            let key = DueKey {
                due_ms: (rng.u64(419..422) << 32) + rng.u64(..40) - 20,
                tie: rng.u32(..2),
            };
            if model.insert(key) {
                order.insert(key);
            } else {
                model.remove(&key);
                order.remove(key);
            }
            assert!(
                order
                    .from(key)
                    .take(9)
                    .eq(model.range(key..).take(9).copied())
            );
        }
        assert!(order.from(DueKey::default()).eq(model));
    }
}
