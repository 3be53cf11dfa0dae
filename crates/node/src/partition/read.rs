//! Reading committed records from this node's replicas.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use stratalog_api::v1::{Cursor, StoredBatch};
use stratalog_api::{Batch, Error, limits};
use stratalog_raft::{LogNumber, Offset};
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::unpack::Run;
use crate::Node;
use crate::calls::Call;
use crate::machines::Hosted;
use crate::wire::{Batches, Read};

const DEFAULT_BYTES: usize = 1 << 20;
/// At most what surrounds a batch in a reply.
const BATCH_OVERHEAD: usize = 40;
const REMAINDER_BYTES: usize = 64 << 20;
const REMAINDERS: usize = 64;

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

/// The unread ends of frames that readers stopped in. Without them, reading a large frame in
/// small steps would verify, decode and walk all of it at every step.
#[derive(Default)]
pub(crate) struct Remainders(Mutex<VecDeque<(LogNumber, Run, usize)>>);

impl Remainders {
    /// The run that starts at `offset`, and the size of the frame that it holds in memory.
    fn take(&self, log: LogNumber, offset: u64) -> Option<(Run, usize)> {
        let mut kept = self.0.lock();
        let at = kept
            .iter()
            .position(|(of, run, _)| (*of, run.base_offset) == (log, offset))?;
        kept.remove(at).map(|(_, run, weight)| (run, weight))
    }

    fn keep(&self, log: LogNumber, run: Run, weight: usize) {
        let mut kept = self.0.lock();
        kept.push_back((log, run, weight));
        while kept.len() > REMAINDERS
            || kept.iter().map(|kept| kept.2).sum::<usize>() > REMAINDER_BYTES
        {
            kept.pop_front();
        }
    }

    /// Lets go of the frames, whose segments may have been deleted.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Partition {
    /// Adds to `batches` the records from `from` that this replica has, as far as `budget` goes.
    pub async fn read(
        &self,
        mut from: u64,
        budget: &mut Budget,
        batches: &mut Vec<StoredBatch>,
    ) -> Result<(), Error> {
        let bounds = self.bounds();
        if from < bounds.start {
            bounds.check(self.partition, from)?;
        }
        while from < bounds.end && !budget.is_spent() {
            let runs = match self.node.remainders.take(self.log, from) {
                Some(remainder) => vec![remainder],
                None => self.runs(from, budget).await?,
            };
            if (runs.first()).is_none_or(|(run, _)| run.base_offset >= bounds.end) {
                // A salvage gave up the last records. An empty batch takes the reader past them.
                batches.push(StoredBatch {
                    partition: self.partition,
                    base_offset: bounds.end,
                    ..StoredBatch::default()
                });
                budget.bytes = budget.bytes.saturating_sub(BATCH_OVERHEAD);
                break;
            }
            for (run, weight) in runs
                .into_iter()
                .take_while(|(run, _)| run.base_offset < bounds.end)
            {
                let Some(batch) = budget.take(&run.batch) else {
                    self.node.remainders.keep(self.log, run, weight);
                    break;
                };
                let rest = run.after(&batch);
                from = rest.base_offset;
                if !rest.batch.is_empty() {
                    self.node.remainders.keep(self.log, rest, weight);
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
                if budget.is_spent() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Runs, the first of which starts at `from` or after a gap.
    async fn runs(&self, from: u64, budget: &Budget) -> Result<Vec<(Run, usize)>, Error> {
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
        Ok(runs.collect())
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
