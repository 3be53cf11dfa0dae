//! Reading a topic by position, without a group.
//!
//! Each leader's partitions are fetched by tasks of their own, a few replies ahead of the caller.
//! A partition belongs to one task, so its batches come in order.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::vec;

use futures_util::Stream;
use stratalog_api::limits::REPLY_BYTES;
use stratalog_api::v1::position::At;
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::{self, Cursor};
use stratalog_api::{Batch, Error, RecordView};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Client;
use crate::client::stub_call;

/// How long the broker holds a fetch that finds nothing.
const WAIT: Duration = Duration::from_secs(5);
/// How often a reader of a whole topic looks for added partitions.
const LAYOUT_INTERVAL: Duration = Duration::from_secs(1);
/// With two, one reply travels while the next is asked for.
const FETCHERS_PER_LEADER: usize = 2;

/// What a [`Reader`] reads. By default it is every partition, from the start, for ever.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Empty means all of them. Without `until`, that includes those added later.
    pub partitions: Vec<u32>,
    /// Where to start in each partition. If retention deletes that record before it is read,
    /// that partition starts at the next that is left. From an offset or from the end, it fails.
    pub from: v1::Position,
    /// Exact places to start, such as an earlier [`Reader::cursors`]. They replace `from`, and a
    /// partition that has none is read from its start, since it was added later.
    pub cursors: Vec<Cursor>,
    /// Where to stop, as of when the reader starts. The record at this position is not read.
    pub until: Option<v1::Position>,
    /// The most bytes in one reply. 0 means 3 MiB, the broker's limit.
    pub max_bytes: u32,
}

/// Consecutive records of one partition.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The partition that they are in.
    pub partition: u32,
    /// The offset of the first.
    pub base_offset: u64,
    /// When the broker stored them, in Unix milliseconds.
    pub append_time_ms: u64,
    /// The records.
    pub batch: Batch,
}

impl Fetched {
    /// Each record with its offset, without copying.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = (u64, RecordView<'_>)> {
        (self.base_offset..).zip(self.batch.records())
    }

    /// The offset after the last record.
    pub fn end_offset(&self) -> u64 {
        self.base_offset + u64::from(self.batch.count())
    }
}

impl From<v1::StoredBatch> for Fetched {
    fn from(stored: v1::StoredBatch) -> Self {
        Self {
            partition: stored.partition,
            base_offset: stored.base_offset,
            append_time_ms: stored.append_time_ms,
            batch: Batch::from_reply(stored.batch),
        }
    }
}

/// A stream of a topic's batches. It ends at [`ReadOptions::until`], or after its first error.
#[derive(Debug)]
pub struct Reader {
    replies: mpsc::Receiver<Result<Vec<Fetched>, Error>>,
    reply: vec::IntoIter<Fetched>,
    offsets: BTreeMap<u32, u64>,
    /// Dropping it stops the fetchers.
    fetchers: Option<JoinSet<()>>,
}

impl Client {
    /// Starts reading `topic`. Positions are fixed before this returns, so a reader that starts at
    /// the end gets every record that is stored afterwards.
    pub async fn reader(&self, topic: &str, options: ReadOptions) -> Result<Reader, Error> {
        let leaders = self.leaders(topic).await?;
        let follows_topic = options.partitions.is_empty() && options.until.is_none();
        let from = match options.cursors.is_empty() {
            true => options.from,
            false => v1::Position::default(),
        };
        let start_may_move = options.cursors.is_empty() && !from.is_exact();
        let mut offsets = by_partition(self.locate(topic, &options.partitions, from).await?);
        offsets.extend(by_partition(options.cursors));
        let ends = match options.until.map(|until| (until, until.at)) {
            None => BTreeMap::new(),
            // An offset that is not there yet is waited for.
            Some((_, Some(At::Offset(end)))) => {
                offsets.keys().map(|&partition| (partition, end)).collect()
            }
            Some((until, _)) => {
                let partitions = Vec::from_iter(offsets.keys().copied());
                by_partition(self.locate(topic, &partitions, until).await?)
            }
        };

        let (sender, replies) = mpsc::channel(1);
        let plan = Plan {
            client: self.clone(),
            topic: topic.into(),
            max_bytes: match options.max_bytes {
                0 => REPLY_BYTES as u32,
                bytes => bytes,
            },
            ends: Arc::new(ends),
            start_may_move,
            replies: sender,
        };
        let mut fetchers = JoinSet::new();
        plan.start(&mut fetchers, &leaders, &offsets);
        if follows_topic {
            fetchers.spawn(plan.follow_added_partitions(offsets.len()));
        }
        Ok(Reader {
            replies,
            reply: vec::IntoIter::default(),
            offsets,
            fetchers: Some(fetchers),
        })
    }
}

fn by_partition(cursors: Vec<Cursor>) -> BTreeMap<u32, u64> {
    let pair = |cursor: Cursor| (cursor.partition, cursor.offset);
    cursors.into_iter().map(pair).collect()
}

/// What all of a reader's fetchers share.
#[derive(Clone)]
struct Plan {
    client: Client,
    topic: String,
    max_bytes: u32,
    ends: Arc<BTreeMap<u32, u64>>,
    /// Whether records that are deleted before a partition is first read are passed over.
    start_may_move: bool,
    replies: mpsc::Sender<Result<Vec<Fetched>, Error>>,
}

impl Plan {
    fn start(&self, fetchers: &mut JoinSet<()>, leaders: &[u32], offsets: &BTreeMap<u32, u64>) {
        let mut by_leader = BTreeMap::<_, Vec<Cursor>>::new();
        for (&partition, &offset) in offsets {
            let leader = leaders.get(partition as usize).copied();
            let cursors = by_leader.entry(leader).or_default();
            cursors.push(Cursor { partition, offset });
        }
        for (leader, cursors) in by_leader {
            for share in cursors.chunks(cursors.len().div_ceil(FETCHERS_PER_LEADER)) {
                fetchers.spawn(fetch(self.clone(), leader, share.into()));
            }
        }
    }

    async fn follow_added_partitions(mut self, mut known: usize) {
        // All their records are newer than the reader, so a missing one is a gap.
        self.start_may_move = false;
        let mut fetchers = JoinSet::new();
        loop {
            sleep(LAYOUT_INTERVAL).await;
            // A lasting failure reaches the caller through the fetchers.
            if let Ok(leaders) = self.client.leaders(&self.topic).await {
                let added = (known..leaders.len()).map(|partition| (partition as u32, 0));
                self.start(&mut fetchers, &leaders, &added.collect());
                known = known.max(leaders.len());
            }
        }
    }
}

async fn fetch(plan: Plan, leader: Option<u32>, cursors: Vec<Cursor>) {
    let Plan {
        client,
        topic,
        max_bytes,
        ends,
        start_may_move,
        replies,
    } = plan;
    let movable = cursors.iter().filter(|_| start_may_move);
    let mut unread = BTreeSet::from_iter(movable.map(|cursor| cursor.partition));
    let mut request = v1::FetchRequest {
        topic,
        cursors,
        wait_ms: WAIT.as_millis() as u32,
        max_bytes,
        ..Default::default()
    };
    let records_left = |partition: u32, offset: u64| {
        let end = ends.get(&partition).unwrap_or(&u64::MAX);
        u32::try_from(end.saturating_sub(offset)).unwrap_or(u32::MAX)
    };
    let cut_at_end = |mut fetched: Fetched| {
        let left = records_left(fetched.partition, fetched.base_offset);
        fetched.batch = fetched.batch.slice(0, left, usize::MAX);
        (left > 0).then_some(fetched)
    };
    loop {
        (request.cursors).retain(|cursor| records_left(cursor.partition, cursor.offset) > 0);
        if request.cursors.is_empty() {
            return;
        }
        let call = stub_call!(RecordServiceClient, fetch, request);
        let reply = match client.call_near(leader, WAIT, call).await {
            Ok(reply) => {
                request.cursors = reply.next;
                if reply.batches.is_empty() {
                    unread.clear();
                }
                let batches = reply.batches.into_iter().map(Fetched::from);
                let batches = batches.inspect(|fetched| _ = unread.remove(&fetched.partition));
                Ok(batches.filter_map(cut_at_end).collect())
            }
            Err(error) => match error.nearest().filter(|at| unread.contains(&at.partition)) {
                Some(start) if error.pass_deleted(&mut request.cursors) => {
                    let moved = v1::StoredBatch {
                        partition: start.partition,
                        base_offset: start.offset,
                        ..Default::default()
                    };
                    Ok(vec![moved.into()])
                }
                _ => Err(error),
            },
        };
        let is_last = reply.is_err();
        if replies.send(reply).await.is_err() || is_last {
            return;
        }
    }
}

impl Reader {
    /// The next batch, or `None` at the end. Nothing is lost if the future is dropped.
    pub async fn recv(&mut self) -> Result<Option<Fetched>, Error> {
        let next = poll_fn(|context| Pin::new(&mut *self).poll_next(context));
        next.await.transpose()
    }

    /// Where a new reader would go on, after the batches that this one has returned.
    pub fn cursors(&self) -> Vec<Cursor> {
        let cursor = |(&partition, &offset)| Cursor { partition, offset };
        self.offsets.iter().map(cursor).collect()
    }
}

impl Stream for Reader {
    type Item = Result<Fetched, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.fetchers.is_some() {
            if let Some(fetched) = self.reply.next() {
                self.offsets.insert(fetched.partition, fetched.end_offset());
                // An empty batch only moves the cursor past records that are gone.
                if fetched.batch.is_empty() {
                    continue;
                }
                return Poll::Ready(Some(Ok(fetched)));
            }
            match ready!(self.replies.poll_recv(context)) {
                Some(Ok(batches)) => self.reply = batches.into_iter(),
                last => {
                    self.fetchers = None;
                    return Poll::Ready(last.and_then(Result::err).map(Err));
                }
            }
        }
        Poll::Ready(None)
    }
}
