//! Reading a topic by position. A replica on this node serves what it has; leaders serve the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use stratalog_api::v1::{self, Cursor, ErrorReason, StoredBatch};
use stratalog_api::{Batch, Error, limits};
use stratalog_engine::stored::{Topic, TopicKind};
use stratalog_raft::{LogNumber, NodeId};
use stratalog_route::retry;
use tokio::time::{Instant, timeout};

use crate::partition::{Budget, Partition};
use crate::wire::{Locate, Read};
use crate::{Node, deadline, invalid};

const LOOKUPS_AT_ONCE: usize = 512;
/// How long the partitions that have a leader get to answer when another has none.
const GRACE: Duration = Duration::from_millis(50);

/// An offset in a log.
pub(crate) type LogCursor = (LogNumber, u64);

/// A topic that holds users' records.
pub(crate) fn require_records(topic: &Topic) -> Result<(), Error> {
    match topic.kind() {
        TopicKind::Records => Ok(()),
        _ => Err(invalid(format!(
            "{} holds the broker's own state, not records",
            topic.name
        ))),
    }
}

/// The logs of `partitions`, each named once.
fn logs_of(topic: &Topic, partitions: &[u32]) -> Result<Vec<LogNumber>, Error> {
    require_records(topic)?;
    let mut seen = BTreeSet::new();
    let log = |&partition: &u32| match seen.insert(partition) {
        true => topic.log(partition),
        false => Err(invalid(format!("partition {partition} is named twice"))),
    };
    partitions.iter().map(log).collect()
}

impl Node {
    pub(crate) async fn fetch(
        &self,
        request: v1::FetchRequest,
    ) -> Result<v1::FetchResponse, Error> {
        let wait = Duration::from_millis(request.wait_ms.into());
        if wait > limits::LONGEST_WAIT {
            let message = format!("a fetch waits at most {} s", limits::LONGEST_WAIT.as_secs());
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        let until = Instant::now() + wait;
        let named = request.cursors.iter().map(|cursor| &cursor.partition);
        let highest = named.chain(&request.partitions).max().copied();
        let topic = self.topic_with(&request.topic, highest).await?;
        let start_may_move =
            request.cursors.is_empty() && !request.from.unwrap_or_default().is_exact();
        let mut cursors = match request.cursors.is_empty() {
            true => {
                self.locate_in(&topic, &request.partitions, request.from)
                    .await?
            }
            false => request.cursors,
        };
        let partitions: Vec<u32> = cursors.iter().map(|cursor| cursor.partition).collect();
        let logs = logs_of(&topic, &partitions)?;
        let budget = Budget::new(request.max_records, request.max_bytes);
        let batches = loop {
            let offsets = cursors.iter().map(|cursor| cursor.offset);
            let wanted: Vec<LogCursor> = logs.iter().copied().zip(offsets).collect();
            match self.read(&wanted, budget, until).await {
                Err(error) if start_may_move && error.pass_deleted(&mut cursors) => {}
                read => break read?,
            }
        };

        // The last batch of each partition says where it goes on. Those that were served go last.
        let last: BTreeMap<u32, &StoredBatch> = batches
            .iter()
            .map(|batch| (batch.partition, batch))
            .collect();
        for cursor in &mut cursors {
            if let Some(last) = last.get(&cursor.partition) {
                cursor.offset =
                    last.base_offset + u64::from(Batch::from_reply(last.batch.clone()).count());
            }
        }
        cursors.rotate_left(1);
        cursors.sort_by_key(|cursor| last.contains_key(&cursor.partition));
        Ok(v1::FetchResponse {
            batches,
            next: cursors,
        })
    }

    pub(crate) async fn locate(
        &self,
        request: v1::LocateRequest,
    ) -> Result<v1::LocateResponse, Error> {
        let highest = request.partitions.iter().max().copied();
        let topic = self.topic_with(&request.topic, highest).await?;
        let cursors = self
            .locate_in(&topic, &request.partitions, request.position)
            .await?;
        Ok(v1::LocateResponse { cursors })
    }

    /// The offset of `position` in each of `partitions`, or in all if none is named.
    pub(crate) async fn locate_in(
        &self,
        topic: &Topic,
        partitions: &[u32],
        position: Option<v1::Position>,
    ) -> Result<Vec<Cursor>, Error> {
        let partitions = match partitions {
            [] => (0..topic.layout).collect(),
            named => named.to_vec(),
        };
        let logs = logs_of(topic, &partitions)?;
        let locate = |(partition, log): (u32, LogNumber)| async move {
            let located = self
                .ask_leader(log, deadline(), Locate { log, position })
                .await?;
            let offset = located.offset;
            Ok(Cursor { partition, offset })
        };
        let cursors = stream::iter(partitions.into_iter().zip(logs)).map(locate);
        cursors.buffered(LOOKUPS_AT_ONCE).try_collect().await
    }

    /// Records from some of `cursors`, earlier ones first. It waits for one until `until`.
    pub(crate) async fn read(
        &self,
        cursors: &[LogCursor],
        budget: Budget,
        until: Instant,
    ) -> Result<Vec<StoredBatch>, Error> {
        let (mut left, mut batches) = (budget, Vec::new());
        let mut is_all_here = true;
        for &(log, offset) in cursors {
            // A partition that is not on this node must not lose its turn to those that are.
            let Some(partition) = self.machines.get_as::<Partition>(log) else {
                is_all_here = false;
                break;
            };
            match partition.read(offset, &mut left, &mut batches).await {
                Err(error) if error.reason() == ErrorReason::OffsetOutOfRange => return Err(error),
                // The leader's copy may be sound.
                Err(_) => break,
                Ok(_) if !left.is_spent() => {}
                // Of several partitions, another has the next turn.
                Ok(_) if cursors.len() > 1 => break,
                Ok(read_to) => partition.read_early(read_to, budget),
            }
        }
        if batches.is_empty() && !is_all_here && cursors.len() > 1 {
            let first = self.read_from_leaders(&cursors[..1], budget, Instant::now());
            batches = first.await.unwrap_or_default();
        }
        if !batches.is_empty() {
            return Ok(batches);
        }
        let give_up = deadline().max(until + GRACE * 20);
        retry(give_up, || self.read_from_leaders(cursors, budget, until)).await
    }

    /// Asks each leader, and returns the first records that any of them has.
    async fn read_from_leaders(
        &self,
        cursors: &[LogCursor],
        budget: Budget,
        until: Instant,
    ) -> Result<Vec<StoredBatch>, Error> {
        let mut failure = None;
        let mut by_leader: BTreeMap<NodeId, Vec<Cursor>> = BTreeMap::new();
        for &(partition, offset) in cursors {
            match self.mesh().leader(partition) {
                Some(leader) => by_leader
                    .entry(leader)
                    .or_default()
                    .push(Cursor { partition, offset }),
                None if failure.is_none() => failure = self.leader(partition).err(),
                None => {}
            }
        }
        let wait_ms = until.saturating_duration_since(Instant::now()).as_millis() as u32;
        let ask = |(leader, cursors)| {
            let read = Read {
                cursors,
                max_records: budget.records,
                max_bytes: budget.bytes as u32,
                wait_ms,
            };
            self.call(leader, read)
        };
        let mut answers: FuturesUnordered<_> = by_leader.into_iter().map(ask).collect();
        loop {
            let answer = match failure {
                None => answers.next().await,
                Some(_) => timeout(GRACE, answers.next()).await.unwrap_or(None),
            };
            match answer {
                Some(Ok(found)) if found.batches.is_empty() => {}
                Some(Ok(found)) => return Ok(found.batches),
                Some(Err(error)) if error.is_retry_safe() => failure = Some(error),
                Some(Err(error)) => return Err(error),
                None => return failure.map_or(Ok(Vec::new()), Err),
            }
        }
    }
}
