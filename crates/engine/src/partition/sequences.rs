//! What a log remembers of its producers, so that a request which is sent again is stored once.
//!
//! A log sees only some of a producer's sequences, so it remembers them exactly. One that is older
//! than what it remembers is refused, never taken for a duplicate.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, limits};

use crate::stored::{Remark, SavedProducer, SavedSequences, Sender, StoredSequence};

/// Remembered even when they were answered, for callers that repeat an earlier request.
const ALWAYS_KEPT: usize = 8;
const MOST_KEPT: usize = 4096;
const SWEEP_EVERY_MS: u64 = 60_000;

/// What a log knows of a frame's records without reading them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub base_offset: u64,
    pub count: u32,
    pub append_time_ms: u64,
    pub checksum: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequences {
    producers: HashMap<Bytes, Producer>,
    swept_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Producer {
    forgotten_below: u64,
    last_ms: u64,
    /// By sequence, then layout.
    stored: VecDeque<StoredSequence>,
}

impl Producer {
    fn search(&self, sequence: u64, layout: u32) -> Result<usize, usize> {
        let key = |stored: &StoredSequence| (stored.sequence, stored.layout);
        let (wanted, count) = ((sequence, layout), self.stored.len());
        // Nearly always it is the last one, or the next.
        let mut from_end = self.stored.iter().rev().take(2);
        match from_end.position(|stored| key(stored) < wanted) {
            Some(1) if key(&self.stored[count - 1]) == wanted => Ok(count - 1),
            Some(later) => Err(count - later),
            None => self.stored.binary_search_by_key(&wanted, key),
        }
    }
}

impl Sequences {
    /// Where this batch was stored before, if it was.
    pub fn find(&self, sender: &Sender, checksum: u32) -> Result<Option<StoredSequence>, Error> {
        let Some(producer) = self.producers.get(&sender.producer) else {
            return Ok(None);
        };
        let sequence = sender.sequence;
        match producer.search(sequence, sender.layout) {
            Ok(at) if producer.stored[at].checksum == checksum => {
                Ok(Some(producer.stored[at].clone()))
            }
            Ok(_) => Err(Error::new(
                ErrorReason::SequenceReused,
                format!(
                    "other records were stored under this producer id and sequence {sequence}; give each request a new sequence"
                ),
            )),
            Err(_) if sequence < producer.forgotten_below => Err(Error::new(
                ErrorReason::SequenceForgotten,
                format!(
                    "sequence {sequence} is older than what is remembered of this producer id, which starts at {}; a producer that starts again needs a new id",
                    producer.forgotten_below
                ),
            )),
            Err(_) => Ok(None),
        }
    }

    /// Refuses a pipelined batch whose predecessor is not stored.
    pub fn check_order(&self, sender: &Sender, previous: Option<u64>) -> Result<(), Error> {
        let Some(previous) = previous else {
            return Ok(());
        };
        let has_previous = |producer: &Producer| {
            let (Ok(first) | Err(first)) = producer.search(previous, 0);
            let parts = producer.stored.range(first..);
            // Its part of an earlier layout says nothing about its part of this one.
            let mut parts = parts.take_while(|stored| stored.sequence == previous);
            previous < producer.forgotten_below
                || parts.any(|part| sender.layout == 0 || [0, sender.layout].contains(&part.layout))
        };
        if self
            .producers
            .get(&sender.producer)
            .is_some_and(has_previous)
        {
            return Ok(());
        }
        let message = format!("sequence {previous}, which comes first, is not stored");
        Err(Error::new(ErrorReason::OutOfOrder, message))
    }

    /// Refuses a new producer while too many are remembered, unless recording it would forget some.
    pub fn check_room(&self, sender: &Sender, now_ms: u64) -> Result<(), Error> {
        if self.producers.len() < limits::PRODUCER_IDS
            || self.producers.contains_key(&sender.producer)
            || self.is_sweep_due(now_ms)
        {
            return Ok(());
        }
        let message = format!(
            "{} producer ids have written here in 15 minutes, which is the limit; keep an id, and \
             number its requests",
            limits::PRODUCER_IDS
        );
        Err(Error::new(ErrorReason::LimitExceeded, message))
    }

    pub fn record(&mut self, sender: &Sender, extent: Extent, remark: Option<Remark>) {
        self.sweep(extent.append_time_ms);
        let producer = match self.producers.get_mut(&sender.producer) {
            Some(producer) => producer,
            None => {
                // Copied, or the id would keep its whole request in memory.
                let id = Bytes::copy_from_slice(&sender.producer);
                self.producers.entry(id).or_insert(Producer {
                    // Where ids are many, each sends once.
                    stored: VecDeque::with_capacity(1),
                    ..Producer::default()
                })
            }
        };
        producer.last_ms = extent.append_time_ms;
        let (Ok(at) | Err(at)) = producer.search(sender.sequence, sender.layout);
        let stored = StoredSequence {
            sequence: sender.sequence,
            layout: sender.layout,
            base_offset: extent.base_offset,
            count: extent.count,
            append_time_ms: extent.append_time_ms,
            checksum: extent.checksum,
            remark,
        };
        producer.stored.insert(at, stored);
        while producer.stored.len() > ALWAYS_KEPT
            && (producer.stored[0].sequence < sender.oldest_unanswered
                || producer.stored.len() > MOST_KEPT)
            && let Some(oldest) = producer.stored.pop_front()
        {
            producer.forgotten_below = oldest.sequence.saturating_add(1);
        }
    }

    fn is_sweep_due(&self, now_ms: u64) -> bool {
        now_ms >= self.swept_ms + SWEEP_EVERY_MS
    }

    /// Goes by append times, so that every replica forgets the same producers.
    fn sweep(&mut self, now_ms: u64) {
        if self.is_sweep_due(now_ms) {
            self.swept_ms = now_ms;
            let window = limits::RETRY_WINDOW.as_millis() as u64;
            (self.producers).retain(|_, producer| producer.last_ms + window >= now_ms);
            self.producers.shrink_to(self.producers.len() * 2);
        }
    }

    pub fn save(&self) -> SavedSequences {
        let producers = self.producers.iter().map(|(id, producer)| SavedProducer {
            id: id.clone(),
            forgotten_below: producer.forgotten_below,
            last_ms: producer.last_ms,
            stored: producer.stored.iter().cloned().collect(),
        });
        SavedSequences {
            producers: producers.collect(),
            swept_ms: self.swept_ms,
        }
    }

    pub fn restore(saved: SavedSequences) -> Sequences {
        let producers = saved.producers.into_iter().map(|saved| {
            let producer = Producer {
                forgotten_below: saved.forgotten_below,
                last_ms: saved.last_ms,
                stored: saved.stored.into(),
            };
            (Bytes::copy_from_slice(&saved.id), producer)
        });
        Sequences {
            producers: producers.collect(),
            swept_ms: saved.swept_ms,
        }
    }
}
