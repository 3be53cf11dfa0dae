//! How the outcome of a batch reaches those who wait for its records. A batch has one [`Slot`],
//! and a record's receipt is that slot and an index, so a record costs no allocation.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_api::v1::{Placement, ProduceResponse};

/// Where a record is. Either way it is on the disks of a majority of replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    /// In its topic.
    At {
        /// Its partition.
        partition: u32,
        /// Its offset there.
        offset: u64,
    },
    /// Not stored again: this earlier record has its id.
    Duplicate {
        /// The earlier record's partition.
        partition: u32,
        /// Its offset there.
        offset: u64,
    },
    /// In each topic that its exchange chose, or on its way to one that is unavailable.
    Routed,
    /// Held back by a delay. It gets its offset when it falls due.
    Delayed {
        /// The earliest time it enters its topic, in Unix milliseconds.
        due_time_ms: u64,
    },
}

#[derive(Debug)]
pub enum Outcome {
    /// Where the batch's first record is, or why none is stored.
    Answered(Result<Stored, Error>),
    /// The topic's partitions changed, and each record went into another batch.
    Moved(Vec<Receipt>),
    /// Its records fared differently.
    Each(Vec<Result<Stored, Error>>),
}

impl Outcome {
    /// Why the first of a batch's `count` records to fail did, and how many failed.
    pub fn failure(&self, count: u32) -> Option<(&Error, u32)> {
        match self {
            Self::Answered(answer) => Some((answer.as_ref().err()?, count)),
            Self::Moved(_) => None,
            Self::Each(answers) => {
                let mut errors = answers.iter().filter_map(|answer| answer.as_ref().err());
                Some((errors.next()?, 1 + errors.count() as u32))
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Slot {
    outcome: OnceLock<Outcome>,
    waiting: Mutex<Vec<Waker>>,
}

impl Slot {
    pub fn settle(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
        let waiting = mem::take(&mut *self.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn poll(&self, context: &Context<'_>) -> Poll<&Outcome> {
        if self.outcome.get().is_none() {
            let (mut waiting, waker) = (self.waiting.lock(), context.waker());
            if !waiting.last().is_some_and(|last| last.will_wake(waker)) {
                waiting.push(waker.clone());
            }
        }
        self.outcome.get().map_or(Poll::Pending, Poll::Ready)
    }

    async fn outcome(&self) -> &Outcome {
        poll_fn(|context| self.poll(context)).await
    }
}

pub async fn all_settled(slots: Vec<Arc<Slot>>) {
    for slot in slots {
        if let Outcome::Moved(receipts) = slot.outcome().await {
            for receipt in receipts {
                // The producer keeps the failure for the flush.
                let _ = receipt.clone().await;
            }
        }
    }
}

/// Resolves to where one record was stored. Dropping it cancels nothing.
#[derive(Clone, Debug)]
pub struct Receipt {
    slot: Arc<Slot>,
    index: u32,
}

impl Receipt {
    #[inline]
    pub(super) fn new(slot: &Arc<Slot>, index: u32) -> Self {
        let slot = slot.clone();
        Self { slot, index }
    }
}

impl Future for Receipt {
    type Output = Result<Stored, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let moved = match ready!(self.slot.poll(context)) {
                Outcome::Moved(receipts) => receipts[self.index as usize].clone(),
                Outcome::Each(answers) => return Poll::Ready(answers[self.index as usize].clone()),
                Outcome::Answered(first) => {
                    let mut stored = first.clone();
                    if let Ok(Stored::At { offset, .. } | Stored::Duplicate { offset, .. }) =
                        &mut stored
                    {
                        *offset += u64::from(self.index);
                    }
                    return Poll::Ready(stored);
                }
            };
            *self = moved;
        }
    }
}

/// Records of a caller's batch that lie next to each other in one of the producer's.
#[derive(Debug)]
pub struct Run {
    pub first: Receipt,
    pub count: u32,
    /// Which of the caller's records they are. Empty when they are all of them.
    pub record_indexes: Vec<u32>,
}

impl Run {
    /// Each record's index in the caller's batch, and its receipt.
    pub fn receipts(&self) -> impl Iterator<Item = (u32, Receipt)> {
        (0..self.count).map(|place| {
            let index = self.record_indexes.get(place as usize).unwrap_or(&place);
            let receipt = Receipt::new(&self.first.slot, self.first.index + place);
            (*index, receipt)
        })
    }
}

/// Resolves to where the records of a batch were stored. If only some were, the error's
/// [`stored`](Error::stored) lists those. Dropping it cancels nothing.
pub struct BatchReceipt(BoxFuture<'static, Result<ProduceResponse, Error>>);

impl BatchReceipt {
    pub(super) fn new(runs: Vec<Run>) -> Self {
        Self(gather(runs).boxed())
    }
}

impl Future for BatchReceipt {
    type Output = Result<ProduceResponse, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context)
    }
}

async fn gather(runs: Vec<Run>) -> Result<ProduceResponse, Error> {
    let mut response = ProduceResponse::default();
    let mut failure: Option<Error> = None;
    let (mut is_unknown, mut is_routed) = (false, false);
    let mut note = |stored, count, record_indexes| match stored {
        Ok(at @ (Stored::At { partition, offset } | Stored::Duplicate { partition, offset })) => {
            let same_id = matches!(at, Stored::Duplicate { .. });
            response.placements.push(Placement {
                partition,
                base_offset: offset,
                count,
                record_indexes,
                duplicate: same_id,
                same_id,
            });
        }
        Ok(Stored::Routed) => is_routed = true,
        Ok(Stored::Delayed { due_time_ms }) => {
            response.due_time_ms.get_or_insert(due_time_ms);
        }
        Err(error) => {
            is_unknown |= Error::is_outcome_unknown(&error);
            failure.get_or_insert(error);
        }
    };
    for run in runs {
        if let Outcome::Moved(_) | Outcome::Each(_) = run.first.slot.outcome().await {
            for (index, receipt) in Vec::from_iter(run.receipts()) {
                note(receipt.await, 1, vec![index]);
            }
        } else {
            note(run.first.await, run.count, run.record_indexes);
        }
    }
    match failure {
        None => Ok(response),
        // Delayed and routed records have no placements to say which of them were stored.
        Some(error) if is_unknown || is_routed || response.due_time_ms.is_some() => {
            Err(error.outcome_unknown().with_stored(response.placements))
        }
        Some(error) if response.placements.is_empty() => Err(error),
        Some(error) => Err(error.with_stored(response.placements)),
    }
    // Sending the batch again makes new requests, which would store it twice.
    .map_err(Error::not_retry_safe_if_applied)
}
