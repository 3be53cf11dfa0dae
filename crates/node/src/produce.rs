//! Taking a produce request to the leaders of its partitions.
//!
//! Every batch is sent under a producer id, the caller's or one of this node's, so that trying
//! again after a failover stores nothing twice.

mod held;
mod placements;

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Batch, Error, Traits, limits};
use stratalog_engine::stored::{Sender, Topic};
use stratalog_raft::LogNumber;
use stratalog_route::{Part, Pipeline, retry, seed_of, split};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout_at;

use self::held::Held;
use self::placements::placements;
use crate::calls::{Call, start_now};
use crate::holding::Holdback;
use crate::wire::{Append, Appended};
use crate::{Node, PATIENCE, deadline, invalid};

/// Bytes of produce requests that one node works on at once. More wait their turn.
const INTAKE_BYTES: usize = 256 << 20;
/// What a request costs besides its records.
const REQUEST_OVERHEAD: usize = 2048;
/// A stream forgets its idle pipelines when it has more than this.
const PIPELINES: usize = 4096;

type Reply = Result<v1::ProduceResponse, Error>;

/// What all produce requests on a node share.
pub(crate) struct Intake {
    room: Arc<Semaphore>,
    /// This node's producer ids that no call is using, each with its next sequence.
    spare_ids: Mutex<Vec<(Bytes, u64)>>,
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
fn new_producer_id() -> Bytes {
    [&[0xff][..], &fastrand::u128(..).to_le_bytes()]
        .concat()
        .into()
}

enum Admission {
    Records(Admitted),
    Held(Box<Held>),
}

/// A request that passed its checks.
pub(crate) struct Admitted {
    pub topic: Arc<Topic>,
    pub batch: Batch,
    pub partition: Option<u32>,
    /// Its layout is not set.
    pub sender: Sender,
    /// The caller gave no producer id, so it cannot safely send the request again.
    pub anonymous: bool,
    seed: u64,
    traits: Traits,
    direct: Option<v1::Direct>,
    _room: OwnedSemaphorePermit,
}

/// What keeps one stream's requests in order.
#[derive(Default)]
struct Order {
    pipelines: Mutex<HashMap<(Bytes, LogNumber), Pipeline>>,
    /// By request number: the layout that each unanswered request was last placed by.
    placed: watch::Sender<BTreeMap<u64, u32>>,
}

/// A request's place in its stream.
struct Turn {
    order: Arc<Order>,
    number: u64,
}

impl Turn {
    /// Lets `place` queue the request's parts once every earlier request has queued its own for
    /// `layout`. Keys move between layouts, so one partition's pipeline alone cannot order them.
    async fn place<T>(&self, layout: u32, place: impl FnOnce() -> T) -> T {
        let is_next =
            |placed: &BTreeMap<u64, u32>| placed.range(..self.number).all(|(_, &by)| by >= layout);
        let _ = self.order.placed.subscribe().wait_for(is_next).await;
        let parts = place();
        self.note(layout);
        parts
    }

    fn note(&self, layout: u32) {
        self.order
            .placed
            .send_modify(|placed| _ = placed.insert(self.number, layout));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.order
            .placed
            .send_modify(|placed| _ = placed.remove(&self.number));
    }
}

/// The requests of one stream. Each partition stores them in the order they were submitted.
pub(crate) struct ProduceSession {
    node: Node,
    order: Arc<Order>,
    producer_id: Bytes,
    submitted: u64,
}

impl ProduceSession {
    /// Sets `request` on its way, waiting only for room to do so. The future brings its answer.
    pub async fn submit(&mut self, request: v1::ProduceRequest) -> BoxFuture<'static, Reply> {
        let number = self.submitted;
        self.submitted += 1;
        let oldest = || {
            self.order
                .placed
                .borrow()
                .keys()
                .next()
                .copied()
                .unwrap_or(number)
        };
        let own = || Sender {
            producer: self.producer_id.clone(),
            sequence: number,
            oldest_unanswered: oldest(),
            layout: 0,
        };
        let node = self.node.clone();
        match node.admit(request, |_| 0, own).await {
            Err(error) => std::future::ready(Err(error)).boxed(),
            Ok(Admission::Held(request)) => {
                let order = self.order.clone();
                let turn = Turn { order, number };
                // It is placed when it is released, so no later request waits for that.
                turn.note(u32::MAX);
                start_now(node.produce_held(request, Some(turn))).boxed()
            }
            Ok(Admission::Records(request)) if request.direct.is_some() => {
                start_now(node.produce_direct(request)).boxed()
            }
            Ok(Admission::Records(request)) => {
                let order = self.order.clone();
                let turn = Turn { order, number };
                turn.note(0);
                start_now(node.produce_routed(request, Some(turn))).boxed()
            }
        }
    }
}

impl Node {
    pub(crate) fn produce_session(&self) -> ProduceSession {
        ProduceSession {
            node: self.clone(),
            order: Arc::default(),
            producer_id: new_producer_id(),
            submitted: 0,
        }
    }

    pub(crate) async fn produce(&self, request: v1::ProduceRequest) -> Reply {
        let mut borrowed = None;
        let own = || {
            let spare = self.intake.spare_ids.lock().pop();
            let (producer, sequence) = spare.unwrap_or_else(|| (new_producer_id(), 0));
            borrowed = Some((producer.clone(), sequence + 1));
            Sender {
                producer,
                sequence,
                oldest_unanswered: sequence,
                layout: 0,
            }
        };
        let request = self.admit(request, |sequence| sequence, own).await?;
        let node = self.clone();
        let reply = match request {
            Admission::Held(request) => Box::pin(node.produce_held(request, None)).await,
            Admission::Records(request) if request.direct.is_some() => {
                node.produce_direct(request).await
            }
            Admission::Records(request) => node.produce_routed(request, None).await,
        };
        self.intake.spare_ids.lock().extend(borrowed);
        reply
    }

    /// Checks a request and waits for room. `own` makes the sender if the request names none.
    async fn admit(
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
        let (sender, seed) = if anonymous {
            let sender = own();
            let seed = u64::from(stratalog_api::murmur2(&sender.producer)) + sender.sequence;
            (sender, seed)
        } else {
            let oldest = request
                .oldest_unanswered
                .unwrap_or_else(|| default_oldest(request.sequence));
            let seed = seed_of(&request.producer_id, request.sequence);
            let sender = Sender {
                producer: request.producer_id.into(),
                sequence: request.sequence,
                oldest_unanswered: oldest.min(request.sequence),
                layout: 0,
            };
            (sender, seed)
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
            seed,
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
        let mut topic = self.topic(name).await?;
        let needed = partition.map(|partition| partition.saturating_add(1));
        if claimed.max(needed) > Some(topic.layout) {
            let catalog = Box::pin(self.fresh_catalog()).await?;
            topic = catalog.require_topic(name)?.clone();
        }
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

    /// One try at one log, for a caller that retries by itself.
    async fn produce_direct(self, request: Admitted) -> Reply {
        let direct = request.direct.unwrap_or_default();
        let partition = request
            .partition
            .ok_or_else(|| invalid("`direct` needs a `partition`"))?;
        let layout = direct.partition_count.unwrap_or(0);
        if layout > request.topic.layout {
            let message = format!(
                "topic {} has {} partitions",
                request.topic.name, request.topic.layout
            );
            return Err(Error::new(ErrorReason::StaleLayout, message));
        }
        let part = whole(&request.batch, partition);
        let mut append = request.append(&part, layout)?;
        append.previous_sequence = direct.previous_sequence;
        let leader = self.leader(append.log)?;
        let appended = self.call(leader, append).await?;
        Ok(v1::ProduceResponse {
            placements: placements(part, appended),
            leader: Some(leader).filter(|&leader| leader != self.id),
            ..Default::default()
        })
    }

    async fn produce_routed(self, mut request: Admitted, turn: Option<Turn>) -> Reply {
        // An earlier try may have been stored under an earlier layout, so that is asked first.
        let mut layout = match request.anonymous || request.partition.is_some() {
            true => request.topic.layout,
            false => request.topic.oldest_retried_layout(self.now_ms()),
        };
        let mut stored = Vec::new();
        let mut unplaced = whole(&request.batch, 0);
        let failure = loop {
            let send = || self.send_parts(&request, &unplaced, layout, turn.as_ref());
            let parts = match &turn {
                Some(turn) => turn.place(layout, send).await,
                None => send(),
            };
            let (mut refused, mut failure) = (Vec::new(), None::<Error>);
            for (part, outcome) in join_all(parts).await {
                match outcome {
                    Ok(appended) => stored.extend(placements(part, appended)),
                    Err(error) if error.reason() == ErrorReason::StaleLayout => refused.push(part),
                    Err(error) => failure = Some(worse(failure, error)),
                }
            }
            if failure.is_some() || refused.is_empty() {
                break failure;
            }
            unplaced = gather(&request.batch, &refused);
            match Box::pin(self.layout_after(request.topic.id, layout)).await {
                Ok(next) => (request.topic, layout) = next,
                Err(error) => break Some(error),
            }
        };
        match failure {
            None => Ok(v1::ProduceResponse {
                placements: stored,
                ..Default::default()
            }),
            Some(error)
                if request.anonymous && (error.is_outcome_unknown() || !stored.is_empty()) =>
            {
                Err(error.with_stored(stored).not_retry_safe())
            }
            Some(error) => Err(error.with_stored(stored)),
        }
    }

    /// Splits `unplaced` by `layout`, and sends each part until it is stored or refused.
    fn send_parts(
        &self,
        request: &Admitted,
        unplaced: &Part,
        layout: u32,
        turn: Option<&Turn>,
    ) -> Vec<impl Future<Output = (Part, Result<Appended, Error>)> + use<>> {
        let (parts, layout) = match request.partition {
            Some(partition) => (vec![whole(&unplaced.batch, partition)], 0),
            None => (split(&unplaced.batch, layout, request.seed), layout),
        };
        let send = |mut part: Part| {
            if part.record_indexes.is_empty() {
                part.record_indexes.clone_from(&unplaced.record_indexes);
            } else if !unplaced.record_indexes.is_empty() {
                let original = |index: &mut u32| *index = unplaced.record_indexes[*index as usize];
                part.record_indexes.iter_mut().for_each(original);
            }
            let sent = match request.append(&part, layout) {
                Ok(append) => {
                    let (log, sender) = (append.log, append.sender.clone().unwrap_or_default());
                    let after = move |previous_sequence| Append {
                        previous_sequence,
                        ..append.clone()
                    };
                    self.send(log, sender, turn, after)
                }
                Err(error) => std::future::ready(Err(error)).boxed(),
            };
            sent.map(|outcome| (part, outcome))
        };
        parts.into_iter().map(send).collect()
    }

    /// Sends a call until it is stored or refused. `after` makes it, given the sequence before it.
    fn send<C: Call>(
        &self,
        log: LogNumber,
        sender: Sender,
        turn: Option<&Turn>,
        after: impl Fn(Option<u64>) -> C + Send + 'static,
    ) -> BoxFuture<'static, Result<C::Reply, Error>> {
        let node = self.clone();
        let attempt = move |previous_sequence| {
            let (node, call) = (node.clone(), after(previous_sequence));
            async move { node.call_leader(log, call).await }
        };
        let Some(turn) = turn else {
            return retry(deadline(), move || attempt(None)).boxed();
        };
        let mut pipelines = turn.order.pipelines.lock();
        if pipelines.len() >= PIPELINES && pipelines.len() == pipelines.capacity() {
            pipelines.retain(|_, pipeline| !pipeline.is_idle());
        }
        let pipeline = pipelines.entry((sender.producer, log));
        let pipeline = pipeline.or_insert_with(|| Pipeline::new(PATIENCE));
        pipeline.push(sender.sequence, attempt).boxed()
    }

    /// Waits for the layout that follows a sealed one.
    async fn layout_after(&self, topic: u64, layout: u32) -> Result<(Arc<Topic>, u32), Error> {
        let (mut changes, give_up) = (self.catalog_changes(), deadline());
        loop {
            let found = changes.borrow_and_update().topic_by_id(topic).cloned();
            let found = found
                .ok_or_else(|| Error::new(ErrorReason::TopicNotFound, "the topic was deleted"))?;
            if let Some(next) = found.layout_after(layout) {
                return Ok((found, next));
            }
            if timeout_at(give_up, changes.changed()).await.is_err() {
                let message = format!("partitions are still being added to topic {}", found.name);
                return Err(Error::new(ErrorReason::Unavailable, message));
            }
        }
    }
}

impl Admitted {
    fn append(&self, part: &Part, layout: u32) -> Result<Append, Error> {
        Ok(Append {
            log: self.topic.log(part.partition)?,
            sender: Some(Sender {
                layout,
                ..self.sender.clone()
            }),
            previous_sequence: None,
            batch: part.batch.bytes().clone(),
            count: part.batch.count(),
            has_ttl: self.traits.has_ttl,
            has_ids: self.traits.has_ids,
        })
    }
}

fn whole(batch: &Batch, partition: u32) -> Part {
    Part {
        partition,
        batch: batch.clone(),
        record_indexes: Vec::new(),
    }
}

/// The records of `parts` as one part, in their order in `batch`.
fn gather(batch: &Batch, parts: &[Part]) -> Part {
    let mut indexes: Vec<u32> = parts
        .iter()
        .flat_map(|part| &part.record_indexes)
        .copied()
        .collect();
    if indexes.is_empty() || indexes.len() == batch.count() as usize {
        return whole(batch, 0);
    }
    indexes.sort_unstable();
    let mut builder = stratalog_api::BatchBuilder::new();
    let mut wanted = indexes.iter().peekable();
    for (record, index) in batch.records().zip(0..) {
        if wanted.next_if_eq(&&index).is_some() {
            builder.push_view(record);
        }
    }
    Part {
        partition: 0,
        batch: builder.finish(),
        record_indexes: indexes,
    }
}

/// The error that stands for both: one that no retry cures, with any doubt about the outcome.
fn worse(known: Option<Error>, new: Error) -> Error {
    let Some(known) = known else { return new };
    let is_unknown = known.is_outcome_unknown() || new.is_outcome_unknown();
    let error = if known.is_retry_safe() { new } else { known };
    if is_unknown {
        error.outcome_unknown()
    } else {
        error
    }
}
