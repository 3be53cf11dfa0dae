//! A frame's records, by their offsets.
//!
//! A thinned frame lacks the records of some keys, which a group is going to pass over. The others
//! then lie side by side, and are delivered with no further copy.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use stratalog_api::{Batch, RecordView, Records};
use stratalog_engine::group::{Run, Span, key_hash, push_span};
use stratalog_log::ReadBuffers;

/// What a frame takes beside its records, and what its indexes take for each of them.
const FRAME_OVERHEAD: usize = 256;
const INDEX_BYTES: usize = size_of::<u32>() + size_of::<u64>();

/// Consecutive records that were stored together.
pub(in crate::group) struct Frame {
    pub offsets: Run,
    pub append_time_ms: u64,
    bytes: Bytes,
    /// The size of all its records, also those that it lacks.
    pub whole_bytes: usize,
    /// If it is thinned, a bit for each offset that it lacks, in words from that of its first offset.
    lacking: Vec<u64>,
    /// Where each record starts, and where the last ends.
    starts: OnceLock<Vec<u32>>,
    key_hashes: OnceLock<Vec<u64>>,
}

impl Frame {
    pub(super) fn new(base_offset: u64, append_time_ms: u64, batch: Batch) -> Frame {
        Frame {
            offsets: base_offset..base_offset + u64::from(batch.count()),
            append_time_ms,
            whole_bytes: batch.bytes().len(),
            bytes: batch.into_bytes(),
            lacking: Vec::new(),
            starts: OnceLock::new(),
            key_hashes: OnceLock::new(),
        }
    }

    /// This frame without the records of some keys. It still has the key hashes of all.
    pub(super) fn without(mut self, keys: &[u64], buffers: &ReadBuffers) -> Frame {
        if keys.is_empty() {
            return self;
        }
        let first_bit = (self.offsets.start % 64) as usize;
        let mut lacking = vec![0; (first_bit + self.count()).div_ceil(64)];
        let (mut hashes, mut kept) = (vec![0; self.count()], buffers.joiner(self.bytes.len()));
        // The bytes of the records since the last that was left out.
        let (bytes, mut uncopied) = (&self.bytes[..], 0..0);
        // The copy waits for memory, which costs nothing while the walk goes on.
        let starts = self.walk(|index, record| {
            let (hash, len) = (key_hash(record.key()), record.raw().len());
            hashes[index] = hash;
            #[expect(clippy::manual_contains, reason = "that is made for long slices")]
            if !keys.iter().any(|&key| key == hash) {
                uncopied.end += len;
                return len;
            }
            kept.push(&bytes[uncopied.clone()]);
            uncopied = uncopied.end + len..uncopied.end + len;
            lacking[(first_bit + index) / 64] |= 1 << ((first_bit + index) % 64);
            0
        });
        if uncopied.start > 0 {
            kept.push(&bytes[uncopied]);
            (self.bytes, self.lacking) = (kept.finish(), lacking);
        }
        (self.starts, self.key_hashes) = (starts.into(), hashes.into());
        self
    }

    pub fn is_whole(&self) -> bool {
        self.lacking.is_empty()
    }

    /// Which of the 64 offsets from `64 * index` on it lacks.
    #[inline]
    fn lacking(&self, index: u64) -> u64 {
        let word = self.lacking.get((index - self.offsets.start / 64) as usize);
        word.copied().unwrap_or_default()
    }

    /// Whether it has the records at some of its offsets.
    #[inline]
    pub fn has(&self, part: Span) -> bool {
        self.is_whole() || (part.words()).all(|(index, bits)| self.lacking(index) & bits == 0)
    }

    /// How many records it has in a run of its offsets.
    fn count_in(&self, run: &Run) -> u64 {
        let words = Span::from(run.clone()).words().take(self.lacking.len());
        let lacked =
            words.map(|(index, bits)| u64::from((self.lacking(index) & bits).count_ones()));
        run.end - run.start - lacked.sum::<u64>()
    }

    pub fn count(&self) -> usize {
        (self.offsets.end - self.offsets.start) as usize
    }

    pub(super) fn weight(&self) -> usize {
        FRAME_OVERHEAD + self.bytes.len() + INDEX_BYTES * self.count()
    }

    /// Shows `visit` each record, and returns their starts if each takes as many bytes as it answers.
    #[inline(always)]
    fn walk(&self, mut visit: impl FnMut(usize, RecordView<'_>) -> usize) -> Vec<u32> {
        let (mut starts, mut end) = (vec![0; self.count() + 1], 0);
        let mut records = Records::new(&self.bytes);
        for (index, next_start) in starts[1..].iter_mut().enumerate() {
            end += visit(index, records.next().unwrap_or_default()) as u32;
            *next_start = end;
        }
        starts
    }

    fn starts(&self) -> &[u32] {
        self.starts
            .get_or_init(|| self.walk(|_, record| record.raw().len()))
    }

    /// What finds the bytes of any run of its offsets.
    #[inline]
    fn locator(&self) -> impl Fn(&Run) -> Range<usize> {
        let (starts, first) = (self.starts(), self.offsets.start);
        let start_of = move |offset: u64| starts[(offset - first) as usize] as usize;
        move |run| start_of(run.start)..start_of(run.end)
    }

    #[inline]
    fn locate(&self, run: &Run) -> Range<usize> {
        match *run == self.offsets {
            true => 0..self.bytes.len(),
            false => self.locator()(run),
        }
    }

    /// The key hashes of some of its records. The walk that finds them indexes the frame on its way.
    pub fn key_hashes(&self, part: &Run) -> &[u64] {
        let all = self.key_hashes.get_or_init(|| {
            let mut hashes = vec![0; self.count()];
            let starts = self.walk(|index, record| {
                hashes[index] = key_hash(record.key());
                record.raw().len()
            });
            let _ = self.starts.set(starts);
            hashes
        });
        let first = self.offsets.start;
        &all[(part.start - first) as usize..(part.end - first) as usize]
    }

    /// The size of the `count` records at some of its offsets.
    pub fn size(&self, parts: &[Span], count: u64) -> usize {
        match self.count_in(&hull(parts)) == count {
            true => self.get(&hull(parts)).len(),
            false => self.pieces(parts).map(<[u8]>::len).sum(),
        }
    }

    /// The first of some records that fit in `room` with `extra` bytes each, and at least one.
    pub fn fitting(&self, mut parts: Vec<Span>, mut room: usize, extra: usize) -> Vec<Span> {
        let size = |part: Span| self.size(&[part], part.len()) + extra * part.len() as usize;
        for (at, &part) in parts.iter().enumerate() {
            if let Some(left) = room.checked_sub(size(part)) {
                room = left;
                continue;
            }
            let counts: Vec<u64> = (1..=part.len()).collect();
            let count = counts.partition_point(|&count| size(part.split_after(count).0) <= room);
            let count = count.max(usize::from(at == 0));
            parts.truncate(at);
            push_span(&mut parts, part.split_after(count as u64).0);
            break;
        }
        parts
    }

    /// The records at some of its offsets, which take `bytes`. They are copied unless they adjoin.
    pub fn gather(&self, parts: &[Span], bytes: usize, buffers: &ReadBuffers) -> Bytes {
        let hull = self.locate(&hull(parts));
        if hull.len() == bytes {
            return self.bytes.slice(hull);
        }
        let mut gathered = buffers.joiner(bytes);
        self.pieces(parts).for_each(|piece| gathered.push(piece));
        gathered.finish()
    }

    /// The records of each run of some of its offsets.
    #[inline]
    fn pieces(&self, parts: &[Span]) -> impl Iterator<Item = &[u8]> {
        let (bytes, locate) = (&self.bytes[..], self.locator());
        let runs = parts.iter().flat_map(|part| part.runs());
        runs.map(move |run| &bytes[locate(&run)])
    }

    /// The encoded records at some of its offsets.
    #[inline]
    pub fn get(&self, run: &Run) -> &[u8] {
        &self.bytes[self.locate(run)]
    }
}

fn hull(parts: &[Span]) -> Run {
    parts[0].start..parts[parts.len() - 1].end
}

#[cfg(test)]
mod tests {
    use stratalog_api::{BatchBuilder, NewRecord};

    use super::*;

    #[test]
    fn a_thinned_frame_gives_the_same_records_and_shares_those_that_adjoin() {
        let buffers = ReadBuffers::default();
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let keys: Vec<[u8; 1]> = (0..rng.usize(1..300)).map(|_| [rng.u8(..4)]).collect();
            let mut batch = BatchBuilder::new();
            for key in &keys {
                batch.push(&NewRecord::new(&vec![rng.u8(..); rng.usize(..200)]).key(key));
            }
            let (batch, first) = (batch.finish(), rng.u64(..200));
            let whole = Frame::new(first, 0, batch.clone());
            let passed = [[0], [1]].map(|key| key_hash(Some(&key)));
            let thinned = Frame::new(first, 0, batch).without(&passed, &buffers);
            let all = whole.offsets.clone();
            assert_eq!(thinned.key_hashes(&all), whole.key_hashes(&all));

            let key_at = |offset: u64| keys[(offset - first) as usize][0];
            for offset in all.clone() {
                assert_eq!(thinned.has((offset..offset + 1).into()), key_at(offset) > 1);
            }
            for least_key in [2, 3] {
                let mut words = vec![0; all.end.div_ceil(64) as usize];
                for offset in all.clone().filter(|&offset| key_at(offset) >= least_key) {
                    words[offset as usize / 64] |= 1 << (offset % 64);
                }
                let parts = (0..).zip(words).filter(|&(_, bits)| bits != 0);
                let parts: Vec<_> = parts.map(|(at, bits)| Span::of_word(at, bits)).collect();
                if parts.is_empty() {
                    continue;
                }
                let count = parts.iter().map(|part| part.len()).sum();
                let [expected, found] = [&whole, &thinned]
                    .map(|frame| frame.gather(&parts, frame.size(&parts, count), &buffers));
                assert_eq!(found, expected, "seed {seed}");
                assert!(least_key == 3 || found.as_ptr() == thinned.bytes.as_ptr());

                let offsets_of = |parts: &[Span]| {
                    Vec::from_iter(parts.iter().flat_map(|part| part.runs().flatten()))
                };
                let (room, mut taken) = (rng.usize(..expected.len() + 500), 0);
                let mut fitting = offsets_of(&parts);
                let first = fitting[0];
                fitting.retain(|&offset| {
                    taken += whole.get(&(offset..offset + 1)).len() + 7;
                    taken <= room || offset == first
                });
                for frame in [&whole, &thinned] {
                    let found = frame.fitting(parts.clone(), room, 7);
                    assert_eq!(offsets_of(&found), fitting, "seed {seed}");
                }
            }
        }
    }
}
