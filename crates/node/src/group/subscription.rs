//! One `Subscribe` stream, on the node that its consumer talks to.
//!
//! It polls the shard's leader for the leases that its member was given after the last tag it has
//! seen. Leases are replicated, so it goes on under the next leader with none lost or repeated.
//! Polling goes on while the consumer is slow to read, since it is the member's sign of life.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use stratalog_api::Error;
use stratalog_api::v1::{SubscribeRequest, SubscribeResponse};
use stratalog_raft::LogNumber;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::deliver::{Unsent, check_consumer};
use crate::wire::{CloseStream, Granted, PollLeases};
use crate::{Node, deadline};

/// Enough for a producer's usual largest batch, which takes a walk over its records to cut.
const REPLY_BYTES: usize = 5 << 18;
/// Many busy streams share this, so that together they stay well within the clients' memory.
/// It is low because each holds several replies, and those that began first hold larger ones.
const ALL_REPLIES_BYTES: usize = 32 << 20;
const LEAST_REPLY_BYTES: usize = 32 << 10;
/// A stream that waits for its next grant still counts this long, since its replies may be unwritten.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// How many answers of the leader may wait to be read.
const GRANTS_AHEAD: usize = 16_384;
/// How long a stream waits for its group to have a leader again.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// Counts the streams on a node that have records to send. Each holds a clone meanwhile.
#[derive(Clone, Default)]
pub(crate) struct BusyStreams(Arc<()>);

impl BusyStreams {
    fn reply_bytes(&self) -> usize {
        (ALL_REPLIES_BYTES / Arc::strong_count(&self.0)).clamp(LEAST_REPLY_BYTES, REPLY_BYTES)
    }
}

/// A consumer's stream, before it has joined its group.
pub(crate) struct Subscription {
    node: Node,
    shard: LogNumber,
    request: SubscribeRequest,
    session: u64,
    /// The records from this tag on have not been handed to the consumer.
    unsent_from: AtomicU64,
}

impl Node {
    pub(crate) async fn subscribe(&self, request: SubscribeRequest) -> Result<Subscription, Error> {
        check_consumer(&request.consumer, request.prefetch)?;
        Ok(Subscription {
            node: self.clone(),
            shard: self.shard_of(&request.group).await?,
            request,
            session: fastrand::u64(1..),
            unsent_from: AtomicU64::new(0),
        })
    }
}

impl Subscription {
    /// Joins the group and sends replies, until the consumer leaves, `replies` is closed, something
    /// fails, or `stopping` resolves. Only when it is closed do the records held count an attempt.
    pub async fn run<Failure: From<Error>>(
        self,
        replies: mpsc::Sender<Result<SubscribeResponse, Failure>>,
        stopping: impl Future<Output = Error>,
    ) {
        let (granting, granted) = mpsc::channel(GRANTS_AHEAD);
        let outcome = tokio::select! {
            biased;
            () = replies.closed() => Ok(()),
            error = stopping => Err(error),
            outcome = self.poll(granting) => outcome,
            outcome = self.send(granted, &replies) => outcome,
        };
        let group = &self.request.group;
        let unused_from = outcome
            .is_ok()
            .then(|| self.unsent_from.load(Ordering::Relaxed));
        let close = CloseStream {
            group: group.clone(),
            session: self.session,
            unused_from,
        };
        let last_word = async {
            if let Err(error) = outcome {
                let _ = replies.send(Err(error.into())).await;
            }
            drop(replies);
        };
        // If the leader cannot be told, it notices the silence.
        let _ = tokio::join!(self.node.ask_group(group, close), last_word);
    }

    async fn poll(&self, granting: mpsc::Sender<Granted>) -> Result<(), Error> {
        let mut poll = PollLeases {
            request: Some(self.request.clone()),
            session: self.session,
            ..PollLeases::default()
        };
        let (mut give_up, mut known) = (deadline(), None);
        loop {
            let mut granted = self
                .node
                .ask_leader(self.shard, give_up, poll.clone())
                .await?;
            if let Some(error) = granted.ended {
                return Err(error.into());
            }
            if granted.left {
                return Ok(());
            }
            (poll.group, poll.next_tag, poll.version) =
                (granted.group, granted.next_tag, granted.version);
            granted
                .membership
                .take_if(|membership| known.as_ref() == Some(membership));
            if let Some(membership) = &granted.membership {
                poll.request = Some(SubscribeRequest {
                    group: self.request.group.clone(),
                    consumer: membership.consumer.clone(),
                    ..SubscribeRequest::default()
                });
                known = Some(membership.clone());
            }
            if granted.membership.is_some() || !granted.grants.is_empty() {
                let _ = granting.send(granted).await;
            }
            give_up = Instant::now() + PATIENCE;
        }
    }

    async fn send<Failure>(
        &self,
        mut granted: mpsc::Receiver<Granted>,
        replies: &mpsc::Sender<Result<SubscribeResponse, Failure>>,
    ) -> Result<(), Error> {
        let mut unsent = Unsent::new(&self.node, &self.request.group);
        unsent.has_short_offsets = self.request.short_offsets;
        let mut busy = None;
        while let Ok(reply) = replies.reserve().await {
            let mut membership = None;
            let mut next = match unsent.is_empty() {
                true => match timeout(BUSY_FOR, granted.recv()).await {
                    Ok(next) => next,
                    Err(_) => {
                        busy = None;
                        granted.recv().await
                    }
                },
                false => granted.try_recv().ok(),
            };
            while let Some(granted_now) = next {
                membership = granted_now.membership.or(membership);
                unsent.extend(granted_now.grants);
                next = granted.try_recv().ok();
            }
            let streams = busy.get_or_insert_with(|| self.node.busy_streams.clone());
            let deliveries = match unsent.load(streams.reply_bytes()).await {
                Err(error) if error.is_retry_safe() => {
                    tracing::debug!(
                        "a delivery to group {} has to wait: {error}",
                        self.request.group
                    );
                    sleep(PAUSE).await;
                    Vec::new()
                }
                deliveries => deliveries?,
            };
            if let Some(last) = deliveries.last().and_then(|delivery| delivery.receipt) {
                self.unsent_from
                    .store(last.tag + u64::from(last.count), Ordering::Relaxed);
            }
            if membership.is_some() || !deliveries.is_empty() {
                reply.send(Ok(SubscribeResponse {
                    deliveries,
                    membership,
                }));
            }
        }
        Ok(())
    }
}
