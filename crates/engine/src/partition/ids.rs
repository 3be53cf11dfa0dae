//! The record ids that a partition has stored lately, so that it stores each once.
//!
//! A frame's meta lists a fingerprint of each id in it. Only the leader keeps an index of them, which
//! it builds from the metas when the first id arrives. So saved states do not grow with ids, and a
//! topic without ids has no index.
//!
//! ```text
//! ids   | 12 bytes: the low end of the id's XXH3-128 | u32 LE: the record's index in the batch | ...
//! ```

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashTable;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, BatchBuilder, Error, limits};
use xxhash_rust::xxh3::xxh3_128;

use super::Extent;
use crate::group::is_dead_letter;
use crate::stored::DuplicateRun;

const ENTRY_BYTES: usize = 16;
/// The index is in several tables, so that growing one pauses the partition only briefly.
const TABLES: usize = 32;

pub type Fingerprint = [u8; 12];

/// The ids of a batch, by rising index.
#[derive(Clone, Debug, Default)]
pub struct Ids(pub Bytes);

impl Ids {
    /// A record can die twice, or in two groups, so dead letters are never taken for duplicates.
    pub fn of(batch: &Batch) -> Ids {
        let ids = batch.records().zip(0..).filter_map(|(record, index)| {
            let id = Some(record.id()).filter(|id| !id.is_empty() && !is_dead_letter(record))?;
            let hash = xxh3_128(id.as_bytes()).to_le_bytes();
            Some((*hash.first_chunk()?, index))
        });
        ids.collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn len(&self) -> usize {
        self.0.len() / ENTRY_BYTES
    }

    /// Each fingerprint, and the index of its record.
    pub fn iter(&self) -> impl Iterator<Item = (Fingerprint, u32)> {
        let (entries, _) = self.0.as_chunks::<ENTRY_BYTES>();
        entries.iter().map(|entry| {
            let [fingerprint @ .., a, b, c, d] = *entry;
            (fingerprint, u32::from_le_bytes([a, b, c, d]))
        })
    }
}

impl FromIterator<(Fingerprint, u32)> for Ids {
    fn from_iter<I: IntoIterator<Item = (Fingerprint, u32)>>(ids: I) -> Ids {
        let mut bytes = Vec::new();
        for (fingerprint, index) in ids {
            bytes.extend_from_slice(&fingerprint);
            bytes.extend_from_slice(&index.to_le_bytes());
        }
        Ids(bytes.into())
    }
}

/// Bytes only, so that it has no padding.
#[derive(Clone, Copy)]
struct Entry {
    fingerprint: Fingerprint,
    offset: [u8; 8],
}

impl Entry {
    fn offset(&self) -> u64 {
        u64::from_le_bytes(self.offset)
    }
}

fn hash_of(fingerprint: &Fingerprint) -> u64 {
    let [hash @ .., _, _, _, _] = *fingerprint;
    u64::from_le_bytes(hash)
}

fn table_of(fingerprint: &Fingerprint) -> usize {
    usize::from(fingerprint[11]) % TABLES
}

/// Records that were stored in one millisecond.
struct Span {
    append_time_ms: u64,
    end: u64,
    ids: usize,
}

/// What is left of a batch without its duplicates.
pub struct Sifted {
    pub batch: Batch,
    pub ids: Ids,
    pub duplicates: Vec<DuplicateRun>,
}

#[derive(Default)]
pub struct RecentIds {
    /// None while nothing is remembered. A forgotten entry stays until its table is full.
    tables: Vec<HashTable<Entry>>,
    spans: VecDeque<Span>,
    /// The ids of earlier records are forgotten.
    floor: u64,
    count: usize,
}

impl RecentIds {
    /// Forgets the records that were appended before `time_ms`, and those before `start`.
    pub fn forget(&mut self, time_ms: u64, start: u64) {
        let is_over = |span: &mut Span| span.append_time_ms < time_ms || span.end <= start;
        while let Some(span) = self.spans.pop_front_if(is_over) {
            self.floor = self.floor.max(span.end);
            self.count -= span.ids;
        }
        self.floor = self.floor.max(start);
        if self.spans.is_empty() {
            (self.tables, self.spans) = Default::default();
        }
    }

    /// Refuses more ids while the index is at its limit.
    pub fn check_room(&self) -> Result<(), Error> {
        if self.count < limits::RECENT_IDS {
            return Ok(());
        }
        let message = format!(
            "a partition remembers {} record ids, which is the limit; send them more slowly, add \
             partitions, or shorten the topic's --dedup-window",
            limits::RECENT_IDS
        );
        Err(Error::new(ErrorReason::LimitExceeded, message))
    }

    /// Takes in a stored frame's ids.
    pub fn note(&mut self, ids: &Ids, extent: Extent) {
        for (fingerprint, index) in ids.iter() {
            self.claim(fingerprint, extent.base_offset + u64::from(index), true);
        }
        self.add_span(ids.len(), extent);
    }

    /// Which of `ids` this partition has stored.
    pub fn find(&self, ids: &Ids, partition: u32) -> Vec<DuplicateRun> {
        let mut runs = Vec::new();
        for (fingerprint, index) in ids.iter() {
            let is_it = |entry: &Entry| entry.fingerprint == fingerprint;
            let table = self.tables.get(table_of(&fingerprint));
            let entry = table.and_then(|table| table.find(hash_of(&fingerprint), is_it));
            if let Some(offset) = entry.map(Entry::offset).filter(|&at| at >= self.floor) {
                push_duplicate(&mut runs, index, partition, offset);
            }
        }
        runs
    }

    /// Takes the duplicates out of a batch whose remainder is about to be stored at `extent`, and
    /// remembers the rest. `elsewhere` has those that other partitions stored, by rising index.
    pub fn sift(
        &mut self,
        batch: Batch,
        ids: Ids,
        elsewhere: &[DuplicateRun],
        partition: u32,
        extent: Extent,
    ) -> Sifted {
        let mut elsewhere = elsewhere.iter().flat_map(DuplicateRun::each).peekable();
        let (mut duplicates, mut dropped) = (Vec::new(), 0);
        for (fingerprint, index) in ids.iter() {
            let first = match elsewhere.next_if(|&(at, _)| at == index) {
                Some((_, first)) => Some(first),
                None => {
                    let offset = extent.base_offset + u64::from(index - dropped);
                    let first = self.claim(fingerprint, offset, false);
                    first.map(|offset| (partition, offset))
                }
            };
            if let Some((partition, offset)) = first {
                push_duplicate(&mut duplicates, index, partition, offset);
                dropped += 1;
            }
        }
        let count = batch.count() - dropped;
        self.add_span(ids.len() - dropped as usize, Extent { count, ..extent });
        let (batch, ids) = match dropped {
            0 => (batch, ids),
            _ => without(&batch, &duplicates),
        };
        Sifted {
            batch,
            ids,
            duplicates,
        }
    }

    /// Gives an id to the record at `offset`. Unless `is_stored`, it answers with an earlier one instead.
    #[inline]
    fn claim(&mut self, fingerprint: Fingerprint, offset: u64, is_stored: bool) -> Option<u64> {
        if self.tables.is_empty() {
            self.tables.resize_with(TABLES, HashTable::new);
        }
        let (table, floor) = (&mut self.tables[table_of(&fingerprint)], self.floor);
        let rehash = |entry: &Entry| hash_of(&entry.fingerprint);
        if table.len() == table.capacity() {
            table.retain(|entry| entry.offset() >= floor);
            // Room for half as many again, or the next purge would come at once.
            table.shrink_to(table.len() * 3, rehash);
            table.reserve(table.len() / 2, rehash);
        }
        let is_it = |entry: &Entry| entry.fingerprint == fingerprint;
        let new = Entry {
            fingerprint,
            offset: offset.to_le_bytes(),
        };
        let place = table.entry(hash_of(&fingerprint), is_it, rehash);
        let entry = place.or_insert(new).into_mut();
        if !is_stored && (floor..offset).contains(&entry.offset()) {
            return Some(entry.offset());
        }
        *entry = new;
        None
    }

    fn add_span(&mut self, ids: usize, extent: Extent) {
        let (append_time_ms, end) = (
            extent.append_time_ms,
            extent.base_offset + u64::from(extent.count),
        );
        self.count += ids;
        match self.spans.back_mut() {
            _ if ids == 0 => {}
            Some(last) if last.append_time_ms == append_time_ms => {
                (last.end, last.ids) = (end, last.ids + ids);
            }
            _ => self.spans.push_back(Span {
                append_time_ms,
                end,
                ids,
            }),
        }
    }
}

fn push_duplicate(runs: &mut Vec<DuplicateRun>, index: u32, partition: u32, offset: u64) {
    let next = |run: &DuplicateRun| {
        let offset = run.offset + u64::from(run.count);
        (run.index + run.count, run.partition, offset)
    };
    match runs.last_mut() {
        Some(last) if next(last) == (index, partition, offset) => last.count += 1,
        _ => runs.push(DuplicateRun {
            index,
            count: 1,
            partition,
            offset,
        }),
    }
}

fn without(batch: &Batch, duplicates: &[DuplicateRun]) -> (Batch, Ids) {
    let mut dropped = duplicates.iter().flat_map(DuplicateRun::each).peekable();
    let mut kept = BatchBuilder::new();
    for (record, index) in batch.records().zip(0..) {
        if dropped.next_if(|&(at, _)| at == index).is_none() {
            kept.push_view(record);
        }
    }
    let kept = kept.finish();
    let ids = Ids::of(&kept);
    (kept, ids)
}

impl DuplicateRun {
    /// Each duplicate's index in its batch, and the partition and offset of the first with its id.
    pub fn each(&self) -> impl Iterator<Item = (u32, (u32, u64))> + use<> {
        let run = *self;
        (0..run.count).map(move |at| (run.index + at, (run.partition, run.offset + u64::from(at))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use stratalog_api::NewRecord;

    use super::*;

    const WINDOW_MS: u64 = 40;

    /// The model is a map from id to offset and time. Now and then a new leader reads the log.
    #[test]
    fn an_id_is_stored_once_in_a_window_whoever_leads() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut index, mut model) = (RecentIds::default(), HashMap::new());
            let (mut log, mut end, mut start) = (Vec::new(), 0, 0);
            for append_time_ms in 100..400 {
                if rng.u8(..40) == 0 {
                    index = RecentIds::default();
                    log.iter()
                        .for_each(|(ids, extent)| index.note(ids, *extent));
                }
                if rng.u8(..60) == 0 {
                    start = rng.u64(start..=end);
                }
                let cutoff = append_time_ms - WINDOW_MS;
                index.forget(cutoff, start);
                model.retain(|_, &mut (offset, time)| time >= cutoff && offset >= start);

                let (mut batch, mut fresh, mut expected) =
                    (BatchBuilder::new(), BatchBuilder::new(), Vec::new());
                for at in 0..rng.u32(1..20) {
                    let id = if rng.u8(..5) == 0 {
                        String::new()
                    } else {
                        rng.u16(..600).to_string()
                    };
                    let record = NewRecord::new("v").id(&id);
                    batch.push(&record);
                    match model.get(&id).filter(|_| !id.is_empty()) {
                        Some(&(first, _)) => expected.push((at, (3, first))),
                        None => {
                            model.insert(
                                id.clone(),
                                (end + u64::from(fresh.count()), append_time_ms),
                            );
                            fresh.push(&record);
                        }
                    }
                }
                let extent = Extent {
                    base_offset: end,
                    count: fresh.count(),
                    append_time_ms,
                    checksum: 0,
                };
                let batch = batch.finish();
                let sifted = index.sift(batch.clone(), Ids::of(&batch), &[], 3, extent);
                let found = Vec::from_iter(sifted.duplicates.iter().flat_map(DuplicateRun::each));
                assert_eq!(found, expected, "seed {seed}");
                assert_eq!(sifted.batch, fresh.finish(), "seed {seed}");
                end += u64::from(extent.count);
                log.push((sifted.ids, extent));
            }
        }
    }

    /// Fingerprints are stored, so they must never change.
    #[test]
    fn a_fingerprint_is_the_low_end_of_xxh3() {
        let mut batch = BatchBuilder::new();
        batch.push(&NewRecord::new("no id"));
        batch.push(&NewRecord::new("").id("a"));
        let expected = 0xa96faf705af16834e6c632b61e964e1f_u128.to_le_bytes();
        assert_eq!(
            Ids::of(&batch.finish()).0,
            [&expected[..12], &[1, 0, 0, 0]].concat()
        );
    }
}
