//! Splitting a request over its topic's partitions, and sending each part until it is stored.

use std::future::Future;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Batch, Error};
use stratalog_engine::stored::{Sender, Topic};
use stratalog_raft::LogNumber;
use stratalog_route::{Part, retry, seed_of, split};
use tokio::time::timeout_at;

use super::Reply;
use super::admission::Admitted;
use super::order::Turn;
use super::placements::placements;
use crate::calls::Call;
use crate::wire::{Append, Appended};
use crate::{Node, deadline, invalid};

impl Node {
    /// One try at one log, for a caller that retries by itself.
    pub(super) async fn produce_direct(self, request: Admitted) -> Reply {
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

    pub(super) async fn produce_routed(self, mut request: Admitted, turn: Option<Turn>) -> Reply {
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
            Some(error) if request.anonymous => {
                Err(error.with_stored(stored).not_retry_safe_if_applied())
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
        let seed = seed_of(&request.sender.producer, request.sender.sequence);
        let (parts, layout) = match request.partition {
            Some(partition) => (vec![whole(&unplaced.batch, partition)], 0),
            None => (split(&unplaced.batch, layout, seed), layout),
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
    pub(super) fn send<C: Call>(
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
        turn.with_pipeline(sender.producer, log, |pipeline| {
            pipeline
                .push(sender.sequence, Some(turn.untold()), attempt)
                .boxed()
        })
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
