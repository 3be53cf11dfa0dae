//! Checking a produce request, naming its sender, and waiting for room to work on it.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Batch, Error, Traits, limits};
use stratalog_engine::stored::{Sender, Topic};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::held::Held;
use crate::holding::Holdback;
use crate::{Node, invalid};

/// Bytes of produce requests that one node works on at once. More wait their turn.
const INTAKE_BYTES: usize = 256 << 20;
/// What a request costs besides its records.
const REQUEST_OVERHEAD: usize = 2048;

/// What all produce requests on a node share.
pub(crate) struct Intake {
    room: Arc<Semaphore>,
    /// This node's producer ids that no call is using, each with its next sequence.
    pub(super) spare_ids: Mutex<Vec<(Bytes, u64)>>,
}

impl Default for Intake {
    fn default() -> Intake {
        Intake {
            room: Arc::new(Semaphore::new(INTAKE_BYTES)),
            spare_ids: Mutex::default(),
        }
    }
}

/// An id that is not UTF-8, so that no caller can have it.
pub(super) fn new_producer_id() -> Bytes {
    [&[0xff][..], &fastrand::u128(..).to_le_bytes()]
        .concat()
        .into()
}

pub(super) enum Admission {
    Records(Admitted),
    Held(Box<Held>),
}

/// A request that passed its checks.
pub(super) struct Admitted {
    pub topic: Arc<Topic>,
    pub batch: Batch,
    pub partition: Option<u32>,
    /// Its layout is not set.
    pub sender: Sender,
    /// The caller gave no producer id, so it cannot safely send the request again.
    pub anonymous: bool,
    pub traits: Traits,
    pub direct: Option<v1::Direct>,
    _room: OwnedSemaphorePermit,
}

impl Node {
    /// Checks a request and waits for room. `own` makes the sender if the request names none.
    pub(super) async fn admit(
        &self,
        mut request: v1::ProduceRequest,
        default_oldest: impl FnOnce(u64) -> u64,
        own: impl FnOnce() -> Sender,
    ) -> Result<Admission, Error> {
        let anonymous = request.producer_id.is_empty();
        if request.producer_id.len() > limits::PRODUCER_ID_BYTES {
            let message = format!(
                "a producer id has at most {} bytes",
                limits::PRODUCER_ID_BYTES
            );
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        if anonymous && (request.sequence != 0 || request.direct.is_some()) {
            return Err(invalid("`sequence` and `direct` need a `producer_id`"));
        }
        let holdback = Holdback::take_from(&mut request)?;
        let sender = if anonymous {
            own()
        } else {
            let oldest = request
                .oldest_unanswered
                .unwrap_or_else(|| default_oldest(request.sequence));
            Sender {
                producer: request.producer_id.into(),
                sequence: request.sequence,
                oldest_unanswered: oldest.min(request.sequence),
                layout: 0,
            }
        };
        if let Some(holdback) = holdback {
            return Ok(Admission::Held(Box::new(Held {
                _room: self.room_for(holdback.bytes()).await,
                call: Box::pin(holdback.into_call(self, sender)).await?,
                anonymous,
                direct: request.direct,
            })));
        }
        let (batch, traits) = Batch::survey(request.batch)?;
        if batch.is_empty() {
            return Err(invalid("the batch has no records"));
        }
        if request.partition.is_none() && batch.count() > limits::PLACED_RECORDS {
            let message = format!(
                "a request that names no partition has at most {} records",
                limits::PLACED_RECORDS
            );
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        }
        let claimed = request.direct.and_then(|direct| direct.partition_count);
        let topic = self
            .writable_topic(&request.topic, request.partition, claimed)
            .await?;
        Ok(Admission::Records(Admitted {
            _room: self.room_for(batch.bytes().len()).await,
            traits,
            topic,
            batch,
            partition: request.partition,
            sender,
            anonymous,
            direct: request.direct,
        }))
    }

    /// A user's topic that has `partition`. `claimed` is the partition count that the caller has seen.
    pub(crate) async fn writable_topic(
        &self,
        name: &str,
        partition: Option<u32>,
        claimed: Option<u32>,
    ) -> Result<Arc<Topic>, Error> {
        let last_claimed = claimed.and_then(|count| count.checked_sub(1));
        let topic = self.topic_with(name, partition.max(last_claimed)).await?;
        if topic.is_internal() {
            return Err(invalid(format!("only the broker writes to {name}")));
        }
        partition
            .map(|partition| topic.log(partition))
            .transpose()?;
        Ok(topic)
    }

    /// Waits until this node can work on a request with this many bytes of records.
    pub(crate) async fn room_for(&self, bytes: usize) -> OwnedSemaphorePermit {
        let cost = (bytes + REQUEST_OVERHEAD) as u32;
        let room = self.intake.room.clone().acquire_many_owned(cost).await;
        room.expect("the intake is never closed")
    }
}
