//! The way from one outbox to one partition, with one append in flight.

use std::collections::VecDeque;

use stratalog_api::{Batch, BatchBuilder};

/// An append takes further items until it is this large.
const APPEND_BYTES: usize = 1 << 20;

/// What a queued piece costs besides its records.
const PIECE_BYTES: usize = 64;

/// Which reading of the log feeds a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// The first reading, as items are released.
    Head,
    /// The second reading, for lanes that fell behind.
    CatchUp,
    /// None: its target does not answer, and the log keeps what it misses.
    Parked,
}

struct Piece {
    offset: u64,
    queued_ms: u64,
    batch: Batch,
}

pub(super) struct Lane {
    pub feed: Feed,
    /// It needs nothing from before this offset, but for what is queued.
    pub from: u64,
    /// The highest mark that the target is known to hold.
    pub mark: u64,
    pub in_flight: bool,
    /// Answers in a row that brought no progress.
    pub setbacks: u32,
    /// What the target is not known to hold, in the order of release.
    queue: VecDeque<Piece>,
    bytes: usize,
}

impl Lane {
    pub fn new() -> Lane {
        Lane {
            feed: Feed::Head,
            from: 0,
            mark: 0,
            in_flight: false,
            setbacks: 0,
            queue: VecDeque::new(),
            bytes: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn first_offset(&self) -> Option<u64> {
        self.queue.front().map(|piece| piece.offset)
    }

    pub fn waiting_since_ms(&self) -> Option<u64> {
        self.queue.front().map(|piece| piece.queued_ms)
    }

    pub fn push(&mut self, offset: u64, batch: Batch, now_ms: u64) {
        if offset >= self.from.max(self.mark) {
            self.bytes += PIECE_BYTES + batch.bytes().len();
            self.queue.push_back(Piece {
                offset,
                queued_ms: now_ms,
                batch,
            });
        }
    }

    /// The records for the next append, and the mark that they bring the target to.
    /// A mark cannot point into an item, so an item is never divided.
    pub fn next_batch(&self) -> (Batch, u64) {
        let (mut pieces, mut bytes, mut mark) = (0, 0, self.mark);
        for piece in &self.queue {
            let length = piece.batch.bytes().len();
            if pieces > 0 && piece.offset >= mark && bytes + length > APPEND_BYTES {
                break;
            }
            pieces += 1;
            bytes += length;
            mark = piece.offset + 1;
        }
        if pieces == 1 {
            return (self.queue[0].batch.clone(), mark);
        }
        let mut joined = BatchBuilder::with_capacity(bytes);
        for piece in self.queue.iter().take(pieces) {
            joined.push_batch(&piece.batch);
        }
        (joined.finish(), mark)
    }

    /// Drops what the target holds.
    pub fn reach(&mut self, mark: u64) {
        if mark > self.mark {
            (self.mark, self.setbacks) = (mark, 0);
        }
        while let Some(piece) = self.queue.pop_front_if(|piece| piece.offset < mark) {
            self.bytes -= PIECE_BYTES + piece.batch.bytes().len();
        }
    }

    pub fn park(&mut self, from: u64) {
        self.feed = Feed::Parked;
        self.from = from;
        self.queue = VecDeque::new();
        self.bytes = 0;
    }
}
