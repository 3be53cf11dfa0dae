//! Request and reply.
//!
//! A request is a record with a header that holds an address. A reply goes through the outbox of the
//! acknowledgement that carries it, into `__replies` with that address as its key. Each node that has
//! served a request follows that topic for its callers, so one who asks again elsewhere is answered too.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use stratalog_api::v1::position::At;
use stratalog_api::v1::{self, ErrorReason, Header, Position};
use stratalog_api::{
    Batch, BatchBuilder, Error, NewRecord, REPLY_TO, REPLY_TO_BYTES, Records, limits,
};
use stratalog_engine::catalog::REPLIES;
use stratalog_engine::outbox::Parcel;
use stratalog_raft::LogNumber;
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use xxhash_rust::xxh3::xxh3_128;

use crate::partition::Budget;
use crate::wire::Locate;
use crate::{Node, deadline, invalid};

const DEFAULT_TIMEOUT_MS: u64 = 30_000;
/// A request that is sent again looks this much further back than its timeout for its reply.
const LOOK_BACK_MS: u64 = 10_000;
const PAUSE: Duration = Duration::from_millis(100);

/// The callers that wait on this node.
#[derive(Default)]
pub(crate) struct Replies {
    /// By address.
    waiting: Mutex<HashMap<Bytes, Vec<oneshot::Sender<v1::RequestResponse>>>>,
    /// The log of `__replies`, once this node follows it.
    followed: OnceCell<LogNumber>,
}

impl Replies {
    /// Answers those who wait for any of these committed replies.
    pub fn hand_over(&self, replies: &[u8]) {
        for reply in Records::new(replies) {
            let callers = self.waiting.lock().remove(reply.key().unwrap_or_default());
            for caller in callers.into_iter().flatten() {
                let v1::Record { value, headers, .. } = reply.to_record();
                let _ = caller.send(v1::RequestResponse { value, headers });
            }
        }
    }
}

/// A caller's place among those who wait.
struct Waiter<'a> {
    replies: &'a Replies,
    address: Bytes,
    reply: oneshot::Receiver<v1::RequestResponse>,
}

impl<'a> Waiter<'a> {
    fn new(replies: &'a Replies, address: Bytes) -> Self {
        let (caller, reply) = oneshot::channel();
        replies
            .waiting
            .lock()
            .entry(address.clone())
            .or_default()
            .push(caller);
        Waiter {
            replies,
            address,
            reply,
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.reply.close();
        let mut waiting = self.replies.waiting.lock();
        if let Some(callers) = waiting.get_mut(&self.address) {
            callers.retain(|caller| !caller.is_closed());
            if callers.is_empty() {
                waiting.remove(&self.address);
            }
        }
    }
}

/// The same for each try of a request, so that all make the same record.
fn address_of(request: &v1::RequestRequest) -> Bytes {
    let number = match request.producer_id.as_str() {
        // Whoever knows the address can answer, so the addresses that others see must not give it away.
        "" => crate::access::unguessable(),
        id => xxh3_128(format!("{} {} {id}", request.topic, request.sequence).as_bytes()),
    };
    format!("{number:0REPLY_TO_BYTES$x}").into()
}

impl Node {
    pub(crate) async fn request(
        &self,
        request: v1::RequestRequest,
    ) -> Result<v1::RequestResponse, Error> {
        let timeout_ms = Some(request.timeout_ms)
            .filter(|&ms| ms > 0)
            .unwrap_or(DEFAULT_TIMEOUT_MS);
        let timeout = Duration::from_millis(timeout_ms);
        if timeout > limits::LONGEST_REQUEST {
            let message = "a request waits at most 10 minutes for its reply";
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        let (until, address) = (Instant::now() + timeout, address_of(&request));
        let mut record = request
            .record
            .ok_or_else(|| invalid("the request has no record"))?;
        record.ttl_ms = Some(record.ttl_ms.unwrap_or(u64::MAX).min(timeout_ms));
        record.headers.retain(|header| header.name != REPLY_TO);
        record.headers.push(Header {
            name: REPLY_TO.to_owned(),
            value: address.clone(),
        });

        let log = *self
            .replies
            .followed
            .get_or_try_init(|| Box::pin(self.follow_replies()))
            .await?;
        let mut waiter = Waiter::new(&self.replies, address);
        let produced = self.produce(v1::ProduceRequest {
            topic: request.topic.clone(),
            batch: Batch::from_records(&[record]).into_field(),
            producer_id: request.producer_id,
            sequence: request.sequence,
            ..v1::ProduceRequest::default()
        });
        let placement = produced.await?.placements.pop().unwrap_or_default();
        let (topic, partition, offset) =
            (request.topic, placement.partition, placement.base_offset);
        if placement.same_id {
            let message = format!(
                "the request was not sent: its id is a duplicate of the record in partition {partition} at offset {offset}"
            );
            return Err(Error::new(ErrorReason::FailedPrecondition, message));
        }
        let reply = async {
            if placement.duplicate {
                let since_ms = self.now_ms().saturating_sub(timeout_ms + LOOK_BACK_MS);
                Box::pin(self.look_back(log, since_ms, &waiter.address)).await?;
            }
            Ok::<_, Error>((&mut waiter.reply).await.ok())
        };
        let reply = timeout_at(until, reply).await.unwrap_or(Ok(None));
        reply.map_err(Error::outcome_unknown)?.ok_or_else(|| {
            let message = format!(
                "no reply came within {}: the request is in partition {partition} of {topic} at offset \
                 {offset}, and has expired; see that a consumer of {topic} replies",
                stratalog_api::duration_text(timeout.as_millis() as u64)
            );
            Error::new(ErrorReason::NoReply, message).outcome_unknown()
        })
    }

    async fn locate_reply(&self, log: LogNumber, at: At) -> Result<u64, Error> {
        let position = Some(Position { at: Some(at) });
        Ok(self
            .ask_leader(log, deadline(), Locate { log, position })
            .await?
            .offset)
    }

    /// Hands over the replies from `offset` that come by `until`, and returns the offset after them.
    async fn read_replies(
        &self,
        log: LogNumber,
        mut offset: u64,
        until: Instant,
    ) -> Result<u64, Error> {
        let batches = match self.read(&[(log, offset)], Budget::new(0, 0), until).await {
            Ok(batches) => batches,
            Err(error) => return error.nearest().map(|nearest| nearest.offset).ok_or(error),
        };
        for stored in batches {
            let replies = Batch::from_reply(stored.batch);
            self.replies.hand_over(replies.bytes());
            offset = stored.base_offset + u64::from(replies.count());
        }
        Ok(offset)
    }

    /// Returns once no later reply can be missed.
    async fn follow_replies(&self) -> Result<LogNumber, Error> {
        let log = self.topic(REPLIES).await?.log(0)?;
        let (node, mut offset) = (self.clone(), self.locate_reply(log, At::FromEnd(0)).await?);
        self.spawn(async move {
            loop {
                match node
                    .read_replies(log, offset, Instant::now() + limits::LONGEST_WAIT)
                    .await
                {
                    Ok(next) => offset = next,
                    Err(error) => {
                        tracing::debug!("replies have to wait: {error}");
                        sleep(PAUSE).await;
                    }
                }
            }
        });
        Ok(log)
    }

    /// Goes over the replies that came before the caller at `address` did, until it has its own.
    async fn look_back(&self, log: LogNumber, since_ms: u64, address: &[u8]) -> Result<(), Error> {
        let end = self.locate_reply(log, At::FromEnd(0)).await?;
        let mut offset = self.locate_reply(log, At::TimeMs(since_ms)).await?;
        while offset < end && self.replies.waiting.lock().contains_key(address) {
            offset = self.read_replies(log, offset, Instant::now()).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Checks the replies of an acknowledgement, and makes their parcel.
    pub(crate) async fn parcel_of_replies(&self, replies: &[v1::Reply]) -> Result<Parcel, Error> {
        let mut batch = BatchBuilder::new();
        for reply in replies {
            if reply.to.len() != REPLY_TO_BYTES {
                return Err(invalid(format!(
                    "a reply's `to` is the value of its request's header {REPLY_TO}"
                )));
            }
            let record = NewRecord::new(&reply.value).headers(&reply.headers);
            record
                .check()
                .map_err(|error| error.with_context("a reply"))?;
            batch.push(&record.key(&reply.to));
        }
        let topic = self.topic(REPLIES).await?;
        Ok(Parcel {
            partition: Some(0),
            ..Parcel::new(topic.id, REPLIES, topic.layout, batch.finish())
        })
    }
}
