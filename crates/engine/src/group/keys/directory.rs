//! The slots of a lane's pages, by their first offsets.

use foldhash::HashMap;

use super::{NONE, PAGE};

const NEIGHBOURS: usize = 16;

/// Neighbours share an entry, and so its cache miss.
#[derive(Debug, Default)]
pub(super) struct Directory(HashMap<u64, [u32; NEIGHBOURS]>);

impl Directory {
    #[inline]
    fn place_of(first: u64) -> (u64, usize) {
        let number = first / u64::from(PAGE);
        (number / NEIGHBOURS as u64, number as usize % NEIGHBOURS)
    }

    #[inline]
    pub fn get(&self, first: u64) -> Option<u32> {
        let (entry, at) = Self::place_of(first);
        Some(self.0.get(&entry)?[at]).filter(|&slot| slot != NONE)
    }

    pub fn get_or_insert(&mut self, first: u64, new: impl FnOnce() -> u32) -> u32 {
        let (entry, at) = Self::place_of(first);
        let slot = &mut self.0.entry(entry).or_insert([NONE; NEIGHBOURS])[at];
        if *slot == NONE {
            *slot = new();
        }
        *slot
    }

    pub fn remove(&mut self, first: u64) {
        let (entry, at) = Self::place_of(first);
        if let Some(slots) = self.0.get_mut(&entry) {
            slots[at] = NONE;
            if slots.iter().all(|&slot| slot == NONE) {
                self.0.remove(&entry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_keeps_no_empty_entry() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut directory, mut model) = (Directory::default(), HashMap::default());
        for slot in 0..5_000 {
            let [changed, seen] = [(); 2].map(|()| random.u64(..100) * u64::from(PAGE));
            if random.bool() {
                let expected = *model.entry(changed).or_insert(slot);
                assert_eq!(directory.get_or_insert(changed, || slot), expected);
            } else {
                directory.remove(changed);
                model.remove(&changed);
            }
            assert_eq!(directory.get(seen), model.get(&seen).copied());
        }
        model.into_keys().for_each(|first| directory.remove(first));
        assert!(directory.0.is_empty());
    }
}
