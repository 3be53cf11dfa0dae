//! Reading committed records from this node's replicas.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use stratalog_api::v1::{Cursor, StoredBatch};
use stratalog_api::{Batch, Error, limits};
use stratalog_raft::Offset;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::remainders::Runs;
use super::unpack::Run;
use crate::Node;
use crate::calls::Call;
use crate::machines::Hosted;
use crate::wire::{Batches, Read};

const DEFAULT_BYTES: usize = 1 << 20;
/// At most what surrounds a batch in a reply.
const BATCH_OVERHEAD: usize = 40;

/// What one reply may still take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub records: u32,
    pub bytes: usize,
    /// Nothing is taken yet, so one record is taken whatever its size.
    untouched: bool,
}

impl Budget {
    /// From a request's limits, where 0 means the default.
    pub fn new(max_records: u32, max_bytes: u32) -> Budget {
        Budget {
            records: if max_records == 0 {
                u32::MAX
            } else {
                max_records
            },
            bytes: match max_bytes {
                0 => DEFAULT_BYTES,
                bytes => limits::REPLY_BYTES.min(bytes as usize),
            },
            untouched: true,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.records == 0 || self.bytes == 0
    }

    /// The front of `batch` that fits.
    fn take(&mut self, batch: &Batch) -> Option<Batch> {
        let fits = batch.count() <= self.records && batch.bytes().len() <= self.bytes;
        // Cutting a batch costs a walk over its records, so it is left whole for the next reply.
        let is_worth_cutting = self.untouched || batch.count() > self.records;
        let taken = match fits {
            true => Some(batch.clone()),
            false => is_worth_cutting.then(|| batch.slice(0, self.records, self.bytes)),
        };
        let taken = taken.filter(|taken| self.untouched || taken.bytes().len() <= self.bytes);
        let bytes = taken
            .as_ref()
            .filter(|_| fits)
            .map(|taken| taken.bytes().len());
        self.bytes = bytes.map_or(0, |bytes| self.bytes.saturating_sub(bytes + BATCH_OVERHEAD));
        self.records -= taken.as_ref().map_or(0, Batch::count);
        self.untouched = false;
        taken
    }
}

impl Run {
    fn end_offset(&self) -> u64 {
        self.base_offset + u64::from(self.batch.count())
    }

    /// What is left after `front`.
    fn after(&self, front: &Batch) -> Run {
        let bytes = self.batch.bytes().slice(front.bytes().len()..);
        Run {
            base_offset: self.base_offset + u64::from(front.count()),
            append_time_ms: self.append_time_ms,
            batch: Batch::trusted(bytes, self.batch.count() - front.count()),
        }
    }
}

impl Partition {
    /// Adds to `batches` the records from `from` that this replica has, as far as `budget` goes.
    /// Returns how far it has read, which may be further.
    pub async fn read(
        &self,
        mut from: u64,
        budget: &mut Budget,
        batches: &mut Vec<StoredBatch>,
    ) -> Result<u64, Error> {
        let bounds = self.bounds();
        if from < bounds.start {
            bounds.check(self.partition, from)?;
        }
        while from < bounds.end && !budget.is_spent() {
            let runs = match self.node.remainders.take((self.log, from)).await {
                Some(runs) => runs,
                None => self.runs(from..bounds.end, budget).await?,
            };
            let Some((last, _)) = runs.last() else {
                // A salvage gave up the last records. An empty batch takes the reader past them.
                batches.push(StoredBatch {
                    partition: self.partition,
                    base_offset: bounds.end,
                    ..StoredBatch::default()
                });
                budget.bytes = budget.bytes.saturating_sub(BATCH_OVERHEAD);
                return Ok(bounds.end);
            };
            from = last.end_offset();
            let mut unread = Runs::new();
            for (run, weight) in runs {
                let taken = (!budget.is_spent()).then(|| budget.take(&run.batch));
                let Some(batch) = taken.flatten() else {
                    unread.push((run, weight));
                    continue;
                };
                let rest = run.after(&batch);
                if !rest.batch.is_empty() {
                    unread.push((rest, weight));
                }
                batches.push(StoredBatch {
                    partition: self.partition,
                    base_offset: run.base_offset,
                    append_time_ms: run.append_time_ms,
                    batch: batch.into_field(),
                });
                if self.is_crowded() {
                    budget.bytes = 0;
                }
            }
            self.node.remainders.keep(self.log, unread);
        }
        Ok(from)
    }

    /// Reads on from `from`, while a reply of `budget` travels and the next is asked for.
    pub fn read_early(self: Arc<Self>, from: u64, budget: Budget) {
        let (end, node) = (self.bounds().end, self.node.clone());
        let is_bulk = budget.bytes >= DEFAULT_BYTES && budget.records == u32::MAX;
        if is_bulk && from < end && !self.is_crowded() {
            // The read that wants these records meets any error itself.
            node.remainders.start_early((self.log, from), async move {
                self.runs(from..end, &budget).await.unwrap_or_default()
            });
        }
    }

    /// Runs of the committed offsets `wanted`. The first starts at its start, or after a gap.
    async fn runs(&self, wanted: Range<u64>, budget: &Budget) -> Result<Runs, Error> {
        let from = wanted.start;
        // Few records may be few bytes: look at little first, so as not to verify what is not sent.
        let bytes = budget
            .bytes
            .min((budget.records as usize).saturating_mul(1024));
        let records = self.records()?;
        let frames = records.read(Offset(from), self.stored_size(bytes)).await;
        // Retention may have taken the segment meanwhile.
        self.bounds().check(self.partition, from)?;
        let frames = frames.map_err(|cause| self.unreadable(cause))?;
        // What a follower lacks may have been deleted by a trim that it has yet to hear of.
        if frames
            .first()
            .is_none_or(|first| first.base_offset.0 > from)
            && !self.leads()
        {
            return Err(self.node.not_leader(self.log));
        }
        let runs = self.unpack(frames, from, (budget.records, budget.bytes));
        let runs = runs.await?.into_iter().map(|mut run| {
            let weight = run.batch.bytes().len();
            if let skip @ 1.. = from.saturating_sub(run.base_offset) {
                run.base_offset = from;
                run.batch = run.batch.slice(skip as u32, u32::MAX, usize::MAX);
            }
            (run, weight)
        });
        Ok((runs.take_while(|(run, _)| run.base_offset < wanted.end)).collect())
    }

    /// On the leader: resolves when there is a record at `offset`, and fails if leadership ends.
    async fn reach(&self, offset: u64) -> Result<(), Error> {
        let mut bounds = self.watch();
        let reached = async { drop(bounds.wait_for(|bounds| bounds.end > offset).await) };
        let reached = self.leadership()?.while_leading(reached).await;
        reached.ok_or_else(|| self.node.not_leader(self.log))
    }
}

impl Call for Read {
    type Reply = Batches;

    async fn serve(self, node: Node) -> Result<Batches, Error> {
        let give_up = Instant::now() + Duration::from_millis(self.wait_ms.into());
        let at =
            |cursor: &Cursor| Ok((node.machine::<Partition>(cursor.partition)?, cursor.offset));
        let cursors = self
            .cursors
            .iter()
            .map(at)
            .collect::<Result<Vec<_>, Error>>()?;
        // Only a confirmed leader may say that an offset is past the end, or that there is no more.
        let mut is_confirmed = false;
        loop {
            let mut budget = Budget::new(self.max_records, self.max_bytes);
            let mut batches = Vec::new();
            for (partition, offset) in &cursors {
                if *offset > partition.bounds().end {
                    partition
                        .confirmed_bounds()
                        .await?
                        .check(partition.partition, *offset)?;
                }
                partition.read(*offset, &mut budget, &mut batches).await?;
            }
            if !batches.is_empty() || is_confirmed {
                return Ok(Batches { batches });
            }
            if self.wait_ms == 0 {
                try_join_all(
                    cursors
                        .iter()
                        .map(|(partition, _)| partition.confirmed_bounds()),
                )
                .await?;
                is_confirmed = true;
                continue;
            }
            let arrivals = cursors
                .iter()
                .map(|(partition, offset)| partition.reach(*offset));
            let mut arrivals: FuturesUnordered<_> = arrivals.collect();
            match timeout_at(give_up, arrivals.next()).await {
                Ok(Some(arrival)) => arrival?,
                _ => return Ok(Batches { batches }),
            }
        }
    }
}
