//! A frame's records, by their offsets.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use stratalog_api::{Batch, RecordView, Records};
use stratalog_engine::group::{Run, Span, key_hash};

/// What a frame takes beside its records, and what its indexes take for each of them.
const FRAME_OVERHEAD: usize = 256;
const INDEX_BYTES: usize = size_of::<u32>() + size_of::<u64>();

/// Consecutive records that were stored together.
pub(in crate::group) struct Frame {
    pub offsets: Run,
    pub append_time_ms: u64,
    bytes: Bytes,
    /// Where each record starts, and where the last ends.
    starts: OnceLock<Vec<u32>>,
    key_hashes: OnceLock<Vec<u64>>,
    /// How many more records the cache keeps it for.
    uses: AtomicU64,
}

impl Frame {
    pub(super) fn new(base_offset: u64, append_time_ms: u64, batch: Batch) -> Arc<Frame> {
        Arc::new(Frame {
            offsets: base_offset..base_offset + u64::from(batch.count()),
            append_time_ms,
            bytes: batch.into_bytes(),
            starts: OnceLock::new(),
            key_hashes: OnceLock::new(),
            uses: AtomicU64::new(0),
        })
    }

    pub(super) fn count(&self) -> usize {
        (self.offsets.end - self.offsets.start) as usize
    }

    pub(super) fn weight(&self) -> usize {
        FRAME_OVERHEAD + self.bytes.len() + INDEX_BYTES * self.count()
    }

    /// Notes that so many groups are each going to take its records.
    pub(super) fn expect_uses(&self, groups: usize) {
        self.uses.store((groups * self.count()) as u64, Relaxed);
    }

    /// Answers whether these were the last of the expected uses.
    pub(super) fn count_uses(&self, records: u64) -> bool {
        let fewer = |left: u64| (left > 0).then(|| left.saturating_sub(records));
        (self.uses.fetch_update(Relaxed, Relaxed, fewer)).is_ok_and(|left| left <= records)
    }

    /// Shows `visit` each record, and returns their starts.
    #[inline(always)]
    fn walk(&self, mut visit: impl FnMut(usize, RecordView<'_>)) -> Vec<u32> {
        let (mut starts, mut end) = (vec![0; self.count() + 1], 0);
        let mut records = Records::new(&self.bytes);
        for (index, next_start) in starts[1..].iter_mut().enumerate() {
            let record = records.next().unwrap_or_default();
            visit(index, record);
            end += record.raw().len() as u32;
            *next_start = end;
        }
        starts
    }

    /// What finds the bytes of any run of its offsets.
    #[inline]
    fn locator(&self) -> impl Fn(&Run) -> Range<usize> {
        let starts = self.starts.get_or_init(|| self.walk(|_, _| ())).as_slice();
        let first = self.offsets.start;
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
            let starts = self.walk(|index, record| hashes[index] = key_hash(record.key()));
            let _ = self.starts.set(starts);
            hashes
        });
        let first = self.offsets.start;
        &all[(part.start - first) as usize..(part.end - first) as usize]
    }

    /// The bytes of the records at some of its offsets.
    pub fn size(&self, part: Span) -> usize {
        if part.is_run() {
            return self.locate(&part.hull()).len();
        }
        let locate = self.locator();
        part.runs().map(|run| locate(&run).len()).sum()
    }

    /// A copy of the records at some of its offsets, which take at most `bytes`.
    pub fn gather(&self, parts: &[Span], bytes: usize) -> Bytes {
        let (mut gathered, locate) = (Vec::with_capacity(bytes), self.locator());
        for part in parts {
            for run in part.runs() {
                gathered.extend_from_slice(&self.bytes[locate(&run)]);
            }
        }
        gathered.into()
    }

    /// The encoded records at some of its offsets.
    #[inline]
    pub fn get(&self, run: &Run) -> &[u8] {
        &self.bytes[self.locate(run)]
    }

    /// The same, shared.
    pub fn share(&self, run: &Run) -> Bytes {
        self.bytes.slice(self.locate(run))
    }
}
