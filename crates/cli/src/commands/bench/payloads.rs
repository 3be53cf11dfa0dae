//! The made-up records and their checksum. The other systems' drivers make the same ones, as
//! benches/README.md defines them.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use stratalog_api::limits::RECORD_BYTES;
use stratalog_api::{NewRecord, v1};

use crate::{output, parse};

const POOL_BYTES: u64 = 1 << 20;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Records with this key are failed by the consumer, and counted by neither side.
pub const STUCK_KEY: [u8; 8] = *b"stuckkey";

/// Which records to write.
#[derive(Clone, clap::Args)]
pub struct Content {
    /// Bytes in each record's value
    #[arg(long, value_name = "B", default_value = "100", value_parser = record_size)]
    size: usize,

    /// Take the values from the lines of this file, in turn [default: noise]
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    values: Option<PathBuf>,

    /// Give the records this many different keys, in turn [default: no keys]
    #[arg(long, value_name = "N")]
    keys: Option<NonZeroU64>,

    /// Use a few of the keys far more often than the rest
    #[arg(long, requires = "keys")]
    skewed: bool,

    /// Give each record this many headers
    #[arg(long, value_name = "N", default_value = "0")]
    pub headers: u16,

    /// The same seed makes the same records
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
}

fn record_size(text: &str) -> Result<usize> {
    let size = usize::try_from(parse::size(text)?)?;
    let limit = output::size(RECORD_BYTES as u64);
    ensure!(size <= RECORD_BYTES, "a record has at most {limit}");
    Ok(size)
}

impl Content {
    pub fn payloads(&self) -> Result<Payloads> {
        let word = |place: u64| mix(self.seed.wrapping_add(place.wrapping_mul(GOLDEN)));
        let values = match &self.values {
            Some(path) => {
                let shown = path.display();
                let file = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
                let lines = lines(&file.into());
                ensure!(!lines.is_empty(), "{shown} has no lines");
                Values::Lines(lines)
            }
            None => {
                let words = 1..=(POOL_BYTES + self.size as u64).div_ceil(8);
                let pool = words.flat_map(|place| word(place).to_le_bytes()).collect();
                let size = self.size;
                Values::Noise { pool, size }
            }
        };
        let header = |number: u16| v1::Header {
            name: format!("header-{number}"),
            value: format!("{:016x}", word(number.into())).into(),
        };
        Ok(Payloads {
            values,
            headers: (0..self.headers).map(header).collect(),
            keys: self.keys,
            skewed: self.skewed,
            key: [0; 8],
        })
    }
}

fn lines(file: &Bytes) -> Arc<[Bytes]> {
    let lines = file.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let lines = lines.filter(|line| !line.is_empty());
    lines.map(|line| file.slice_ref(line)).collect()
}

#[derive(Clone)]
enum Values {
    /// Each value is a window on the pool.
    Noise {
        pool: Arc<[u8]>,
        size: usize,
    },
    Lines(Arc<[Bytes]>),
}

/// An endless sequence of records. Clones share their bytes.
#[derive(Clone)]
pub struct Payloads {
    values: Values,
    headers: Arc<[v1::Header]>,
    keys: Option<NonZeroU64>,
    skewed: bool,
    key: [u8; 8],
}

impl Payloads {
    #[inline]
    pub fn record(&mut self, number: u64) -> NewRecord<'_> {
        let scattered = number.wrapping_mul(GOLDEN);
        let value = match &self.values {
            Values::Noise { pool, size } => &pool[(scattered % POOL_BYTES) as usize..][..*size],
            Values::Lines(lines) => &lines[number as usize % lines.len()],
        };
        let record = NewRecord::new(value).headers(&self.headers);
        let Some(keys) = self.keys else {
            return record;
        };
        // Halved a random number of times, a key is about as frequent as one over its rank.
        let halvings = match self.skewed {
            true => mix(scattered) % u64::from(keys.ilog2() + 1),
            false => 0,
        };
        self.key = ((number % keys) >> halvings).to_le_bytes();
        record.key(&self.key)
    }

    /// About how many bytes a record's value has.
    pub fn size(&self) -> u64 {
        match &self.values {
            Values::Noise { size, .. } => *size as u64,
            Values::Lines(lines) => {
                (lines.iter().map(Bytes::len).sum::<usize>() / lines.len()) as u64
            }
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

    /// [`Payloads::tally`] that covers the headers too.
    pub fn tally_with_headers(&mut self, records: u64) -> Tally {
        let mut of_one = Tally::default();
        for header in &*self.headers {
            of_one.add_header(&header.name, &header.value);
        }
        let mut tally = self.tally(records);
        tally.checksum = (tally.checksum).wrapping_add(of_one.checksum.wrapping_mul(records));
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
        self.records += 1;
        self.bytes += value.len() as u64;
        self.checksum = self.checksum.wrapping_add(digest(key, value));
    }

    #[inline]
    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        self.checksum = (self.checksum).wrapping_add(digest(Some(name.as_bytes()), value));
    }

    pub fn merge(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

#[inline]
fn digest(key: Option<&[u8]>, value: &[u8]) -> u64 {
    mix(sum(value).wrapping_add(key.map_or(0, sum).wrapping_mul(GOLDEN)))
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

    fn keyed(keys: u64, skewed: bool) -> Payloads {
        let content = Content {
            size: 100,
            values: None,
            keys: NonZeroU64::new(keys),
            skewed,
            headers: 0,
            seed: 7,
        };
        content.payloads().unwrap()
    }

    #[test]
    fn a_tally_ignores_order_and_notices_a_record_in_place_of_another() {
        let mut payloads = keyed(10, false);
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

    #[test]
    fn the_first_of_100_000_skewed_keys_has_about_8_in_100_records() {
        let mut payloads = keyed(100_000, true);
        let hot = (0..100_000).filter(|&number| payloads.record(number).key == Some(&[0; 8]));
        assert!((7_000..9_000).contains(&hot.count()));
    }

    #[test]
    fn line_ends_and_blank_lines_make_no_values() {
        assert_eq!(*lines(&"a\r\n\r\n\nb c".into()), ["a", "b c"]);
    }
}
