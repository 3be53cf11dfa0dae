//! Reading the records at given offsets, which may be few and scattered.
//!
//! A frame that is wanted whole is passed on as it is. One that is wanted in part is indexed and
//! cached, since other consumers will want the rest: it is verified, decoded and walked once for all of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error, Records};
use stratalog_compress::stored::PLAIN;
use stratalog_engine::group::{Run, Span, key_hash};
use stratalog_raft::{LogNumber, Offset};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::Node;
use crate::machines::Hosted;
use crate::partition::{Budget, Partition};

const CACHE_BYTES: usize = 64 << 20;
/// What a cached frame takes beside its records.
const FRAME_OVERHEAD: usize = 256;
pub(super) const READ_BYTES: usize = 1 << 20;
/// Reads grow to this for a consumer that keeps taking them, since each one waits for the disk.
const LONG_READ_BYTES: usize = 13 << 18;

/// Consecutive records that were stored together.
pub(super) struct Frame {
    pub offsets: Run,
    pub append_time_ms: u64,
    bytes: Bytes,
    /// Where each record starts, and where the last ends.
    starts: OnceLock<Vec<u32>>,
}

impl Frame {
    fn new(base_offset: u64, append_time_ms: u64, batch: Batch) -> Arc<Frame> {
        Arc::new(Frame {
            offsets: base_offset..base_offset + u64::from(batch.count()),
            append_time_ms,
            bytes: batch.into_bytes(),
            starts: OnceLock::new(),
        })
    }

    #[inline]
    fn span(&self, run: &Run) -> std::ops::Range<usize> {
        if *run == self.offsets {
            return 0..self.bytes.len();
        }
        self.locator()(run)
    }

    /// What finds the bytes of any run of its offsets.
    #[inline]
    fn locator(&self) -> impl Fn(&Run) -> std::ops::Range<usize> {
        let starts = self.starts.get_or_init(|| {
            let mut starts =
                Vec::with_capacity((self.offsets.end - self.offsets.start) as usize + 1);
            starts.push(0);
            starts.extend(Records::new(&self.bytes).scan(0, |end, record| {
                *end += record.raw().len() as u32;
                Some(*end)
            }));
            starts
        });
        let first = self.offsets.start;
        let start_of = move |offset: u64| starts[(offset - first) as usize] as usize;
        move |run| start_of(run.start)..start_of(run.end)
    }

    /// Adds the key hashes of some of its records. Since a keyed group will want them in parts, a
    /// walk over all of them indexes the frame on its way.
    pub fn hash_keys(&self, part: &Run, keys: &mut Vec<u64>) {
        keys.reserve((part.end - part.start) as usize);
        let records = Records::new(self.get(part));
        if *part != self.offsets || self.starts.get().is_some() {
            return records.for_each(|record| keys.push(key_hash(record.key())));
        }
        let (mut starts, mut end) = (Vec::with_capacity((part.end - part.start) as usize + 1), 0);
        starts.push(end);
        for record in records {
            keys.push(key_hash(record.key()));
            end += record.raw().len() as u32;
            starts.push(end);
        }
        let _ = self.starts.set(starts);
    }

    /// The bytes of the records at some of its offsets.
    pub fn size(&self, part: Span) -> usize {
        if part.is_run() {
            return self.span(&part.hull()).len();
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
        &self.bytes[self.span(run)]
    }

    /// The same, shared.
    pub fn share(&self, run: &Run) -> Bytes {
        self.bytes.slice(self.span(run))
    }

    fn weight(&self) -> usize {
        FRAME_OVERHEAD + self.bytes.len() + 4 * (self.offsets.end - self.offsets.start) as usize
    }
}

/// The frames that were last read in part. The oldest goes first.
#[derive(Default)]
pub(crate) struct FrameCache(Mutex<Cached>);

#[derive(Default)]
struct Cached {
    frames: BTreeMap<(LogNumber, u64), Arc<Frame>>,
    order: VecDeque<(LogNumber, u64)>,
    weight: usize,
}

impl FrameCache {
    fn get(&self, log: LogNumber, offset: u64) -> Option<Arc<Frame>> {
        let cached = self.0.lock();
        let (_, frame) = cached.frames.range((log, 0)..=(log, offset)).next_back()?;
        frame.offsets.contains(&offset).then(|| frame.clone())
    }

    fn insert(&self, log: LogNumber, frame: &Arc<Frame>) {
        let (cached, key) = (&mut *self.0.lock(), (log, frame.offsets.start));
        cached.weight += frame.weight();
        match cached.frames.insert(key, frame.clone()) {
            Some(old) => cached.weight -= old.weight(),
            None => cached.order.push_back(key),
        }
        while cached.weight > CACHE_BYTES
            && let Some(oldest) = cached.order.pop_front()
        {
            cached.weight -= cached.frames.remove(&oldest).map_or(0, |old| old.weight());
        }
    }

    fn remove(&self, log: LogNumber, frame: &Frame) {
        let (cached, key) = (&mut *self.0.lock(), (log, frame.offsets.start));
        if let Some(at) = cached.order.iter().rposition(|known| *known == key) {
            cached.order.remove(at);
            cached.weight -= cached.frames.remove(&key).map_or(0, |old| old.weight());
        }
    }

    /// Lets go of the frames, whose segments may have been deleted.
    pub fn clear(&self) {
        *self.0.lock() = Cached::default();
    }
}

/// What a partition has at an offset.
pub(super) enum Found {
    Frame(Arc<Frame>),
    /// Nothing, up to this offset.
    Gap(u64),
    /// Nothing any more: this is its start.
    Deleted(u64),
}

/// Reads one log at rising offsets.
pub(super) struct Reader {
    node: Node,
    log: LogNumber,
    ahead: VecDeque<Arc<Frame>>,
    /// A guess at the size of a record, so as not to verify frames that nobody wants.
    pub record_bytes: usize,
    /// Its group takes each record once and in order, so the next read can start early.
    pub is_in_order: bool,
    most_bytes: usize,
    early: Option<Early>,
}

/// A read that was started before it is needed.
struct Early {
    from: u64,
    bytes: usize,
    reading: AbortOnDropHandle<Frames>,
}

type Frames = Result<VecDeque<Arc<Frame>>, Error>;

impl Reader {
    pub fn new(node: &Node, log: LogNumber) -> Self {
        Self {
            node: node.clone(),
            log,
            ahead: VecDeque::new(),
            record_bytes: 64,
            is_in_order: false,
            most_bytes: READ_BYTES,
            early: None,
        }
    }

    /// Starts reading what the next `find` will want, while its caller does other work.
    pub fn start_early(&mut self, wanted: &Run) {
        if self.node.frames.get(self.log, wanted.start).is_none() {
            let bytes = self.bytes_for(wanted);
            let reading = tokio::spawn(read(self.node.clone(), self.log, wanted.start, bytes));
            self.early = Some(Early {
                from: wanted.start,
                bytes,
                reading: AbortOnDropHandle::new(reading),
            });
        }
    }

    /// For a caller that is sure to go through all it asks for.
    pub fn with_long_reads(self) -> Self {
        Self {
            most_bytes: LONG_READ_BYTES,
            ..self
        }
    }

    pub fn is_crowded(&self) -> bool {
        let here = || self.node.machines.get_as::<Partition>(self.log);
        stratalog_compress::is_crowded() && here().is_some_and(|it| it.is_crowded())
    }

    pub fn early_bytes(&self) -> usize {
        self.early.as_ref().map_or(0, |early| early.bytes)
    }

    fn bytes_for(&self, wanted: &Run) -> usize {
        let count = (wanted.end - wanted.start) as usize;
        // A quarter more, for frame headers and uneven records.
        (count.saturating_mul(self.record_bytes + self.record_bytes / 4)).min(self.most_bytes)
    }

    /// What is at the start of `wanted`, which is committed. If `is_shared`, others will want it too.
    pub async fn find(&mut self, wanted: &Run, is_shared: bool) -> Result<Found, Error> {
        while (self.ahead.pop_front_if(|it| it.offsets.end <= wanted.start)).is_some() {}
        if self.ahead.is_empty() {
            let early = self.early.take().filter(|early| early.from == wanted.start);
            self.ahead = match self.cached(wanted) {
                Some(frame) => [frame].into(),
                None => match self.read(wanted, early, is_shared).await {
                    Ok(frames) => frames,
                    Err(error) => {
                        let start = error.nearest().filter(|it| it.offset > wanted.start);
                        return start.map(|it| Found::Deleted(it.offset)).ok_or(error);
                    }
                },
            };
            self.note_record_bytes();
            let read_to = self.ahead.back().map_or(wanted.end, |it| it.offsets.end);
            if self.is_in_order && read_to < wanted.end {
                self.most_bytes = LONG_READ_BYTES.min(self.most_bytes + READ_BYTES / 2);
                self.start_early(&(read_to..wanted.end));
            }
        }
        let Some(frame) = self.ahead.front() else {
            return Err(Error::new(
                ErrorReason::Unavailable,
                "no replica has these records yet",
            ));
        };
        Ok(match frame.offsets.start > wanted.start {
            true => Found::Gap(frame.offsets.start),
            false => Found::Frame(frame.clone()),
        })
    }

    fn note_record_bytes(&mut self) {
        if let Some(frame) = self.ahead.back() {
            let count = frame.offsets.end - frame.offsets.start;
            self.record_bytes = frame.bytes.len() / count.max(1) as usize;
        }
    }

    fn cached(&self, wanted: &Run) -> Option<Arc<Frame>> {
        let frame = self.node.frames.get(self.log, wanted.start)?;
        let is_at_an_edge = frame.offsets.start < wanted.start;
        if self.is_in_order && is_at_an_edge && self.finishes(&frame, wanted) {
            self.node.frames.remove(self.log, &frame);
        }
        Some(frame)
    }

    /// Whether the group will have no more use for `frame`.
    fn finishes(&self, frame: &Frame, wanted: &Run) -> bool {
        frame.offsets.end <= wanted.end && (self.is_in_order || frame.offsets.start >= wanted.start)
    }

    async fn read(&self, wanted: &Run, early: Option<Early>, is_shared: bool) -> Frames {
        let bytes = self.bytes_for(wanted);
        let frames = match OptionFuture::from(early.map(|early| early.reading)).await {
            Some(Ok(Ok(frames))) => frames,
            _ => read(self.node.clone(), self.log, wanted.start, bytes).await?,
        };
        for frame in &frames {
            if is_shared || !self.finishes(frame, wanted) {
                self.node.frames.insert(self.log, frame);
            }
        }
        Ok(frames)
    }

    /// Shows `visit` each frame's part of `run`, until it answers false or the records turn out to be
    /// deleted. Returns how far it got, and in the second case where the partition starts.
    pub async fn visit(
        &mut self,
        mut run: Run,
        is_shared: bool,
        mut visit: impl FnMut(&Frame, Run) -> bool,
    ) -> Result<(u64, Option<u64>), Error> {
        while !run.is_empty() {
            match self.find(&run, is_shared).await? {
                Found::Deleted(start) => return Ok((run.start, Some(start))),
                Found::Gap(end) => run.start = end.min(run.end),
                Found::Frame(frame) => {
                    let part = run.start..run.end.min(frame.offsets.end);
                    run.start = part.end;
                    if !visit(&frame, part) {
                        break;
                    }
                }
            }
        }
        Ok((run.start, None))
    }
}

/// Frames of `log` from the one that holds `from`, about `bytes` of them.
async fn read(node: Node, log: LogNumber, from: u64, bytes: usize) -> Frames {
    if let Some(partition) = node.machines.get_as::<Partition>(log)
        && (partition.bounds().start..partition.bounds().end).contains(&from)
        && let Ok(records) = partition.records()
        && let Ok(frames) = records
            .read(Offset(from), partition.stored_size(bytes))
            .await
        && frames
            .first()
            .is_some_and(|first| first.base_offset.0 <= from)
    {
        // Decoding costs enough to do it once for all of a topic's groups.
        let is_shared = frames.iter().any(|frame| frame.encoding != PLAIN)
            && partition.with_state(|state| state.pins().nth(1).is_some());
        let runs = partition.unpack(frames, from, (u32::MAX, bytes)).await?;
        let frames = (runs.into_iter())
            .map(|run| Frame::new(run.base_offset, run.append_time_ms, run.batch))
            .inspect(|frame| {
                if is_shared {
                    node.frames.insert(log, frame);
                }
            });
        return Ok(frames.collect());
    }
    // This replica is absent, behind or damaged, or the records are gone.
    let budget = Budget::new(0, READ_BYTES as u32);
    let stored = node.read(&[(log, from)], budget, Instant::now()).await?;
    let frames = stored.into_iter().map(|stored| {
        Frame::new(
            stored.base_offset,
            stored.append_time_ms,
            Batch::from_reply(stored.batch),
        )
    });
    Ok(frames.collect())
}
