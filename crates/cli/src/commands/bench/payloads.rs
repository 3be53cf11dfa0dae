//! The made-up records and their checksum. The other systems' drivers make the same ones, as
//! benches/README.md defines them.

use std::num::NonZeroU64;

use stratalog_api::NewRecord;

const POOL_BYTES: u64 = 1 << 20;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Records with this key are failed by the consumer, and counted by neither side.
pub const STUCK_KEY: [u8; 8] = *b"stuckkey";

/// An endless sequence of records. Each value is a window on a pool of seeded noise.
pub struct Payloads {
    pool: Vec<u8>,
    size: usize,
    keys: Option<NonZeroU64>,
    key: [u8; 8],
}

impl Payloads {
    pub fn new(seed: u64, size: usize, keys: Option<NonZeroU64>) -> Self {
        let words = 1..=(POOL_BYTES + size as u64).div_ceil(8);
        let word = |place: u64| mix(seed.wrapping_add(place.wrapping_mul(GOLDEN))).to_le_bytes();
        Self {
            pool: words.flat_map(word).collect(),
            size,
            keys,
            key: [0; 8],
        }
    }

    #[inline]
    pub fn record(&mut self, number: u64) -> NewRecord<'_> {
        let start = (number.wrapping_mul(GOLDEN) % POOL_BYTES) as usize;
        let record = NewRecord::new(&self.pool[start..][..self.size]);
        match self.keys {
            Some(keys) => {
                self.key = (number % keys).to_le_bytes();
                record.key(&self.key)
            }
            None => record,
        }
    }

    /// The tally of the first `records`.
    pub fn tally(&mut self, records: u64) -> Tally {
        let mut tally = Tally::default();
        for number in 0..records {
            let record = self.record(number);
            tally.add(record.key, record.value);
        }
        tally
    }
}

/// Some records, in any order. It is cheap enough to take while reading at full speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: u64,
    pub bytes: u64,
    pub checksum: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, key: Option<&[u8]>, value: &[u8]) {
        let digest = mix(sum(value).wrapping_add(key.map_or(0, sum).wrapping_mul(GOLDEN)));
        self.records += 1;
        self.bytes += value.len() as u64;
        self.checksum = self.checksum.wrapping_add(digest);
    }
}

#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    let terms = words.chain(rest.iter().map(|&byte| byte.into()));
    terms.fold(bytes.len() as u64, u64::wrapping_add)
}

#[inline]
fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(GOLDEN);
    word ^ word >> 29
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_ignores_order_and_notices_a_record_in_place_of_another() {
        let mut payloads = Payloads::new(7, 100, NonZeroU64::new(10));
        let mut tally_of = |numbers: [u64; 3]| {
            let mut tally = Tally::default();
            for number in numbers {
                let record = payloads.record(number);
                tally.add(record.key, record.value);
            }
            tally
        };
        assert_eq!(tally_of([0, 1, 2]), tally_of([2, 0, 1]));
        assert_ne!(tally_of([0, 1, 2]), tally_of([0, 1, 1]));
        assert_ne!(tally_of([0, 1, 2]), tally_of([0, 1, 12]));
    }
}
