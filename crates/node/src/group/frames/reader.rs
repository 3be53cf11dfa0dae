//! Finding the frames of one log, at rising offsets: in the cache, on this node's replica or on another.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error};
use stratalog_compress::stored::PLAIN;
use stratalog_engine::group::{Run, Span};
use stratalog_log::ReadBuffers;
use stratalog_raft::{LogNumber, Offset};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Frame;
use crate::Node;
use crate::machines::Hosted;
use crate::partition::{Budget, Partition};

pub(in crate::group) const READ_BYTES: usize = 1 << 20;
/// For a caller that is sure to go through all it asks for, since each read waits for the disk.
const LONG_READ_BYTES: usize = 13 << 18;

/// What a partition has at an offset.
pub(in crate::group) enum Found {
    Frame(Arc<Frame>),
    /// Nothing, up to this offset.
    Gap(u64),
    /// Nothing any more: this is its start.
    Deleted(u64),
}

/// Why records are read, which tells who else will want their frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::group) enum Purpose {
    /// Others may want the records before and after them.
    Pick,
    /// Their group takes each record once and in order, so the next read can start early.
    Follow,
    /// They are going to be delivered.
    Scan,
}

pub(in crate::group) struct Reader {
    source: Source,
    ahead: VecDeque<Arc<Frame>>,
    pub sizes: Sizes,
    most_bytes: usize,
    early: Option<Early>,
}

/// A guess at what a log holds, from its last frame, so as not to read what nobody wants.
#[derive(Clone, Copy)]
pub(in crate::group) struct Sizes {
    record: usize,
    frame: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            record: 64,
            frame: 1,
        }
    }
}

impl Sizes {
    fn of(frame: &Frame) -> Self {
        let bytes = frame.whole_bytes;
        Self {
            record: bytes / frame.count().max(1),
            // The next may be a little longer.
            frame: bytes + bytes / 64 + 1,
        }
    }

    /// Whole frames, since the rest of a read is lost.
    fn bytes_for(self, wanted: &Run, most_bytes: usize) -> usize {
        let count = (wanted.end - wanted.start) as usize;
        // A quarter more, for frame headers and uneven records.
        let bytes = count.saturating_mul(self.record + self.record / 4);
        ((bytes.min(most_bytes) / self.frame).max(1) * self.frame).min(LONG_READ_BYTES)
    }
}

/// The part of a reader that a task can take along.
#[derive(Clone)]
struct Source {
    node: Node,
    log: LogNumber,
    purpose: Purpose,
    /// If set, it makes do with thinned frames, and leaves these keys out of those that it reads.
    passed_keys: Option<Arc<[u64]>>,
}

/// A read that was started before it is needed.
struct Early {
    from: u64,
    bytes: usize,
    reading: AbortOnDropHandle<Result<Frames, Error>>,
}

type Frames = VecDeque<Arc<Frame>>;

impl Reader {
    pub fn new(node: &Node, log: LogNumber, purpose: Purpose) -> Self {
        let node = node.clone();
        Self {
            source: Source {
                node,
                log,
                purpose,
                passed_keys: None,
            },
            ahead: VecDeque::new(),
            sizes: Sizes::default(),
            most_bytes: match purpose {
                Purpose::Scan => LONG_READ_BYTES,
                _ => READ_BYTES,
            },
            early: None,
        }
    }

    /// Lets it find thinned frames, and leave these keys out of those that it reads.
    pub fn allow_thinned(&mut self, passed_keys: &[u64]) {
        self.source.passed_keys = Some(passed_keys.into());
    }

    /// From now on it finds whole frames.
    pub fn insist_on_whole(&mut self) {
        (self.source.passed_keys, self.early) = (None, None);
        self.ahead.clear();
    }

    /// Starts reading what the next `find` will want, while its caller does other work.
    pub fn start_early(&mut self, wanted: Run) {
        if self.source.cached(wanted.start).is_none() {
            let (source, from, bytes) =
                (self.source.clone(), wanted.start, self.bytes_for(&wanted));
            let reading = tokio::spawn(async move { source.read(&wanted, bytes).await });
            self.early = Some(Early {
                from,
                bytes,
                reading: AbortOnDropHandle::new(reading),
            });
        }
    }

    pub fn is_crowded(&self) -> bool {
        let Source { node, log, .. } = &self.source;
        let here = || node.machines.get_as::<Partition>(*log);
        stratalog_compress::is_crowded() && here().is_some_and(|it| it.is_crowded())
    }

    pub fn early_bytes(&self) -> usize {
        self.early.as_ref().map_or(0, |early| early.bytes)
    }

    /// Takes `count` records, of `bytes` in all, from a frame that it found.
    pub fn take(&self, frame: &Frame, parts: &[Span], count: u64, bytes: usize) -> Bytes {
        let Source { node, log, .. } = &self.source;
        node.frames.note_taken(*log, frame, count);
        frame.gather(parts, bytes, self.source.buffers())
    }

    fn bytes_for(&self, wanted: &Run) -> usize {
        self.sizes.bytes_for(wanted, self.most_bytes)
    }

    /// What is at the start of `wanted`, which is committed.
    pub async fn find(&mut self, wanted: &Run) -> Result<Found, Error> {
        while (self.ahead.pop_front_if(|it| it.offsets.end <= wanted.start)).is_some() {}
        if self.ahead.is_empty()
            && let Err(error) = self.refill(wanted).await
        {
            let start = error.nearest().filter(|it| it.offset > wanted.start);
            return start.map(|it| Found::Deleted(it.offset)).ok_or(error);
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

    async fn refill(&mut self, wanted: &Run) -> Result<(), Error> {
        let early = self.early.take().filter(|early| early.from == wanted.start);
        self.ahead = match OptionFuture::from(early.map(|early| early.reading)).await {
            Some(Ok(Ok(frames))) => frames,
            _ => self.source.read(wanted, self.bytes_for(wanted)).await?,
        };
        if let Some(last) = self.ahead.back() {
            self.sizes = Sizes::of(last);
            let rest = last.offsets.end..wanted.end;
            if self.source.purpose == Purpose::Follow && !rest.is_empty() {
                self.most_bytes = LONG_READ_BYTES.min(self.most_bytes + READ_BYTES / 2);
                self.start_early(rest);
            }
        }
        Ok(())
    }

    /// Shows `visit` each frame's part of `run`, until it answers false or the records turn out to be
    /// deleted. Returns how far it got, and in the second case where the partition starts.
    pub async fn visit(
        &mut self,
        mut run: Run,
        mut visit: impl FnMut(&Frame, Run) -> bool,
    ) -> Result<(u64, Option<u64>), Error> {
        while !run.is_empty() {
            match self.find(&run).await? {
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

impl Source {
    fn buffers(&self) -> &ReadBuffers {
        self.node.host.store().read_buffers()
    }

    fn cached(&self, offset: u64) -> Option<Frames> {
        let frame = self.node.frames.get(self.log, offset)?;
        (frame.is_whole() || self.passed_keys.is_some()).then(|| [frame].into())
    }

    /// Frames from the one that holds the start of `wanted`, about `bytes` of them.
    async fn read(&self, wanted: &Run, bytes: usize) -> Result<Frames, Error> {
        if let Some(frames) = self.cached(wanted.start) {
            return Ok(frames);
        }
        if let Some(frames) = self.read_here(wanted, bytes).await {
            return frames;
        }
        let (cursor, budget) = ((self.log, wanted.start), Budget::new(0, READ_BYTES as u32));
        let stored = self.node.read(&[cursor], budget, Instant::now()).await?;
        let frames = stored.into_iter().map(|stored| {
            let batch = Batch::from_reply(stored.batch);
            let frame = Frame::new(stored.base_offset, stored.append_time_ms, batch);
            self.offer(frame, wanted, 1)
        });
        Ok(frames.collect())
    }

    /// `None` if this node's replica is absent, behind or damaged, or the records are gone.
    async fn read_here(&self, wanted: &Run, bytes: usize) -> Option<Result<Frames, Error>> {
        let (partition, from) = (
            self.node.machines.get_as::<Partition>(self.log)?,
            wanted.start,
        );
        let turn = (self.purpose != Purpose::Follow).then(|| self.node.frames.turn(self.log, from));
        let turn = OptionFuture::from(turn).await;
        if let Some(frames) = turn.as_ref().and_then(|_| self.cached(from)) {
            return Some(Ok(frames));
        }
        let bounds = partition.bounds();
        let is_here = (bounds.start..bounds.end).contains(&from);
        let records = partition.records().ok().filter(|_| is_here)?;
        let stored = records.read(Offset(from), partition.stored_size(bytes));
        let stored = stored.await.ok()?;
        stored.first().filter(|first| first.base_offset.0 <= from)?;
        // Decoding costs enough to do it once for all of a topic's groups.
        let groups = match stored.iter().all(|frame| frame.encoding == PLAIN) {
            true => 1,
            false => partition.with_state(|state| state.pins().count()).max(1),
        };
        let runs = partition.unpack(stored, from, (u32::MAX, bytes)).await;
        Some(runs.map(|runs| {
            let frames = runs.into_iter();
            let frames =
                frames.map(|run| Frame::new(run.base_offset, run.append_time_ms, run.batch));
            frames.map(|it| self.offer(it, wanted, groups)).collect()
        }))
    }

    /// Caches a frame that was just read, unless nobody else is going to want it.
    fn offer(&self, frame: Frame, wanted: &Run, groups: usize) -> Arc<Frame> {
        let passed_keys = self.passed_keys.as_deref().filter(|_| groups == 1);
        let frame = Arc::new(frame.without(passed_keys.unwrap_or_default(), self.buffers()));
        let is_finished = frame.offsets.end <= wanted.end
            && match self.purpose {
                Purpose::Pick => frame.offsets.start >= wanted.start,
                Purpose::Follow => true,
                Purpose::Scan => false,
            };
        match is_finished && groups == 1 {
            true => frame,
            false => self.node.frames.keep(self.log, frame, groups),
        }
    }
}
