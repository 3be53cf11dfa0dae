//! The frames that have records left to take.
//!
//! A frame goes once as many records have been taken from it as it has, so that its buffer serves
//! the next read. If that count misleads, it costs one read for a frame's worth of records. Frames
//! that nobody finishes go by age, or oldest first when the cache is full.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stratalog_engine::group::{Run, Span};
use stratalog_raft::LogNumber;

use super::Frame;

const CACHE_BYTES: usize = 64 << 20;
const TURNS: usize = 256;
/// Reads of one log take turns if they are in the same stretch of this many offsets.
const TURN_OFFSETS: u64 = 1 << 20;

/// A log, and the first offset of a frame.
type Key = (LogNumber, u64);

pub(crate) struct FrameCache {
    cached: Mutex<Cached>,
    turns: Box<[tokio::sync::Mutex<()>]>,
}

struct Kept {
    frame: Arc<Frame>,
    /// It orders the frames by age.
    serial: u64,
    /// How many more records it is kept for.
    uses: u64,
}

#[derive(Default)]
struct Cached {
    frames: BTreeMap<Key, Kept>,
    by_age: BTreeMap<u64, Key>,
    next_serial: u64,
    /// The next serial number at the last sweep.
    swept_at: u64,
    weight: usize,
}

impl Cached {
    fn remove(&mut self, key: Key) {
        if let Some(Kept { frame, serial, .. }) = self.frames.remove(&key) {
            self.by_age.remove(&serial);
            self.weight -= frame.weight();
        }
    }

    fn remove_oldest_while(&mut self, is_due: impl Fn(&Self, u64) -> bool) {
        while let Some((&serial, &key)) = self.by_age.first_key_value()
            && is_due(self, serial)
        {
            self.remove(key);
        }
    }
}

impl Default for FrameCache {
    fn default() -> Self {
        Self {
            cached: Mutex::default(),
            turns: (0..TURNS).map(|_| Default::default()).collect(),
        }
    }
}

impl FrameCache {
    pub(super) fn get(&self, log: LogNumber, offset: u64) -> Option<Arc<Frame>> {
        let cached = self.cached.lock();
        let (_, Kept { frame, .. }) = cached.frames.range((log, 0)..=(log, offset)).next_back()?;
        frame.offsets.contains(&offset).then(|| frame.clone())
    }

    /// Held over a read, so that others who miss the same frame wait for it instead of reading it too.
    pub(super) async fn turn(&self, log: LogNumber, at: u64) -> tokio::sync::MutexGuard<'_, ()> {
        let turn = log as usize + (at / TURN_OFFSETS) as usize * 31;
        self.turns[turn % TURNS].lock().await
    }

    /// Keeps a frame for so many groups. If it has all of it already, it returns that.
    pub(super) fn keep(&self, log: LogNumber, frame: Arc<Frame>, groups: usize) -> Arc<Frame> {
        let (cached, key) = (&mut *self.cached.lock(), (log, frame.offsets.start));
        match cached.frames.get(&key) {
            Some(Kept { frame: known, .. })
                if known.offsets == frame.offsets && known.is_whole() =>
            {
                return known.clone();
            }
            _ => cached.remove(key),
        }
        let serial = cached.next_serial;
        cached.next_serial += 1;
        cached.weight += frame.weight();
        cached.by_age.insert(serial, key);
        let kept = Kept {
            frame: frame.clone(),
            serial,
            uses: (groups * frame.count()) as u64,
        };
        cached.frames.insert(key, kept);
        cached.remove_oldest_while(|cached, _| cached.weight > CACHE_BYTES);
        frame
    }

    /// Notes that a group has no more use for so many records of a frame. It may have taken them from
    /// a copy of its own, as two grants that meet in a frame are read at once.
    pub(super) fn note_taken(&self, log: LogNumber, frame: &Frame, records: u64) {
        let (cached, key) = (&mut *self.cached.lock(), (log, frame.offsets.start));
        match cached.frames.get_mut(&key) {
            Some(kept) if kept.uses > records => kept.uses -= records,
            _ => cached.remove(key),
        }
    }

    /// Notes that a group has opened only these of the records that it scanned, and passed the others.
    pub(in crate::group) fn note_scanned(
        &self,
        log: LogNumber,
        mut scanned: Run,
        opened: impl Iterator<Item = Span>,
    ) {
        let mut opened = opened.peekable();
        while !scanned.is_empty()
            && let Some(frame) = self.get(log, scanned.start)
        {
            let end = frame.offsets.end.min(scanned.end);
            let mut passed = end - scanned.start;
            while let Some(span) = opened.peek_mut().filter(|span| span.start < end) {
                let inside;
                (inside, *span) = span.split(end);
                passed = passed.saturating_sub(inside.len());
                opened.next_if(|span| span.is_empty());
            }
            self.note_taken(log, &frame, passed);
            scanned.start = end;
        }
    }

    /// Lets go of the frames that were here at the last sweep, since their segments may have been deleted.
    pub fn sweep(&self) {
        let cached = &mut *self.cached.lock();
        cached.remove_oldest_while(|cached, serial| serial < cached.swept_at);
        cached.swept_at = cached.next_serial;
    }
}

#[cfg(test)]
mod tests {
    use stratalog_api::{BatchBuilder, NewRecord};
    use stratalog_engine::group::key_hash;

    use super::*;

    fn frame(offsets: Run, value_bytes: usize) -> Arc<Frame> {
        let (mut batch, value) = (BatchBuilder::new(), vec![0; value_bytes]);
        (offsets.clone()).for_each(|_| batch.push(&NewRecord::new(&value)));
        Frame::new(offsets.start, 0, batch.finish()).into()
    }

    #[test]
    fn a_frame_goes_once_each_record_is_taken_or_passed() {
        let cache = FrameCache::default();
        let [first, second] = [0..10, 10..20].map(|offsets| cache.keep(1, frame(offsets, 1), 1));
        cache.note_scanned(1, 0..20, [0..2, 8..13].map(Span::from).into_iter());
        cache.note_taken(1, &first, 3);
        cache.note_taken(1, &second, 3);
        assert!(cache.get(1, 9).is_some() && cache.get(1, 10).is_none());
        cache.note_taken(1, &first, 1);
        assert_eq!(cache.cached.lock().weight, 0);
    }

    #[test]
    fn records_that_are_taken_from_another_reading_of_a_frame_count_too() {
        let cache = FrameCache::default();
        let kept = cache.keep(1, frame(0..10, 1), 1);
        cache.note_taken(1, &kept, 4);
        cache.note_taken(1, &frame(0..10, 1), 6);
        assert!(cache.get(1, 0).is_none());
    }

    #[test]
    fn only_an_equal_frame_stands_in_for_one_that_is_read_again() {
        let cache = FrameCache::default();
        let short = cache.keep(1, frame(0..5, 1), 1);
        assert!(Arc::ptr_eq(&short, &cache.keep(1, frame(0..5, 1), 1)));
        assert_eq!(cache.keep(1, frame(0..9, 1), 1).offsets, 0..9);
        assert!(cache.get(1, 8).is_some() && cache.get(2, 8).is_none());
    }

    /// Or a group that passes a stuck key would push out the frames that it has yet to deliver.
    #[test]
    fn a_thinned_frame_weighs_only_the_records_that_it_has() {
        let (cache, value) = (FrameCache::default(), vec![0; 1 << 20]);
        let mut batch = BatchBuilder::new();
        batch.push(&NewRecord::new(&value).key("stuck"));
        batch.push(&NewRecord::new("small").key("other"));
        let batch = batch.finish();
        for offset in (0..200).step_by(2) {
            let frame = Frame::new(offset, 0, batch.clone())
                .without(&[key_hash(Some(b"stuck"))], &Default::default());
            cache.keep(1, frame.into(), 1);
        }
        assert!(cache.get(1, 1).is_some());
    }

    #[test]
    fn unfinished_frames_go_when_the_cache_is_full_or_at_the_second_sweep() {
        let cache = FrameCache::default();
        for offset in 0..3 {
            cache.keep(1, frame(offset..offset + 1, CACHE_BYTES / 3), 1);
        }
        cache.sweep();
        cache.keep(1, frame(3..4, 1), 1);
        let kept = || Vec::from_iter((0..4).filter(|&offset| cache.get(1, offset).is_some()));
        assert_eq!(kept(), [1, 2, 3]);
        cache.sweep();
        assert_eq!(kept(), [3]);
    }
}
