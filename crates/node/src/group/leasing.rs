//! What a shard's leader does for consumers: it hands out grants, and takes acknowledgements.

use std::sync::Arc;
use std::time::Duration;

use stratalog_api::Error;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_engine::group::{MemberId, Run, Standing};
use stratalog_engine::stored::GroupMember;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::leader::{Leader, Live, deleted};
use crate::Node;
use crate::calls::Call;
use crate::outbox::HELD;
use crate::wire::{CloseStream, Granted, Nothing, PollLeases, WriteOff};

/// How long a stream's poll waits. Each one is also its sign of life.
const POLL: Duration = Duration::from_secs(2);
/// A `Receive` that waits less than this first makes sure that there is really nothing for it.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const SCAN_CHECK: Duration = Duration::from_millis(2);
/// How long an acknowledgement waits for the one that it is to follow.
const TURN_WAIT: Duration = Duration::from_secs(1);

/// A `Receive` that waits. If it is dropped, what it was granted goes back unused.
struct Want {
    leader: Arc<Leader>,
    group: u64,
    member: MemberId,
    ticket: u64,
    served: oneshot::Receiver<Run>,
    unanswered: Option<Run>,
}

impl Drop for Want {
    fn drop(&mut self) {
        let _ = self.leader.step(self.group, |live| {
            live.takers.remove(&self.ticket);
            live.group.withdraw(self.member, self.ticket);
            if let Some(tags) = self.unanswered.take().or(self.served.try_recv().ok()) {
                live.group.take_back(tags);
            }
        });
    }
}

impl Want {
    /// Whether it is served by `until`.
    async fn wait(&mut self, until: Instant) -> Result<bool, Error> {
        if let Ok(served) = self
            .leader
            .wait(timeout_at(until, &mut self.served))
            .await?
        {
            self.unanswered = Some(served.map_err(|_| deleted())?);
        }
        Ok(self.unanswered.is_some())
    }
}

/// With `max_records` set, and `wait_ms` what is left of the wait.
impl Call for v1::ReceiveRequest {
    type Reply = Granted;

    async fn serve(self, node: Node) -> Result<Granted, Error> {
        let wait = Duration::from_millis(self.wait_ms.into());
        let until = Instant::now() + wait;
        let leader = node.group_leader(&self.group).await?;
        let member = GroupMember {
            name: self.consumer,
            ..GroupMember::default()
        };
        let (group, member) = leader
            .enroll(&self.group, &self.topics, self.create.as_ref(), member)
            .await?;
        let (ticket, (taker, served)) = (fastrand::u64(..), oneshot::channel());
        let mut want = Want {
            leader: leader.clone(),
            group,
            member,
            ticket,
            served,
            unanswered: None,
        };
        leader.step(group, |live| {
            live.takers.insert(ticket, taker);
            live.group.want(member, ticket, self.max_records.into());
        })?;
        if !want.wait(until).await? && wait < SHORT_WAIT {
            leader.catch_up(group).await?;
            let give_up = Instant::now() + SHORT_WAIT;
            loop {
                let is_scanning = leader.peek(group, |live| live.group.is_scanning())?;
                let pause = if is_scanning {
                    SCAN_CHECK
                } else {
                    Duration::ZERO
                };
                if want.wait(Instant::now() + pause).await?
                    || !is_scanning
                    || Instant::now() > give_up
                {
                    break;
                }
            }
        }
        let tags = want.unanswered.clone().unwrap_or_default();
        let grants = leader.peek(group, |live| live.group.grants(member, tags))?;
        leader.committed().await?;
        want.unanswered = None;
        Ok(Granted {
            grants,
            ..Granted::default()
        })
    }
}

impl PollLeases {
    /// What is new for the stream, or else the signal to wait for.
    fn look(
        &self,
        consumer: &str,
        salt: u64,
        live: &mut Live,
    ) -> Result<(Granted, Option<Arc<Notify>>), Error> {
        let group = &mut live.group;
        let member = match group.standing(consumer, self.session) {
            Standing::Member(member) => member,
            Standing::Left => {
                return Ok((
                    Granted {
                        left: true,
                        ..Granted::default()
                    },
                    None,
                ));
            }
            Standing::Replaced => {
                let message =
                    format!("another consumer has joined as {consumer:?}; give each its own name");
                return Err(Error::new(ErrorReason::ConsumerReplaced, message));
            }
            Standing::Dropped => {
                let message = format!(
                    "consumer {consumer:?} lost its leases: its node was out of reach, or it settled \
                     nothing for 15 minutes; subscribe again"
                );
                return Err(Error::new(ErrorReason::Unavailable, message));
            }
        };
        if group.has_lost_topics(member) {
            return Err(Error::new(
                ErrorReason::TopicNotFound,
                "the consumer's topic was deleted",
            ));
        }
        let version = salt + group.membership_version(member);
        let granted = Granted {
            grants: group.grants(member, self.next_tag..u64::MAX),
            group: live.id,
            next_tag: group.next_tag(),
            version,
            membership: (version != self.version).then(|| group.membership(member)),
            left: false,
            ended: None,
        };
        let is_empty = granted.grants.is_empty() && granted.membership.is_none();
        Ok((
            granted,
            is_empty.then(|| {
                live.streams
                    .entry(member)
                    .insert_entry(Arc::default())
                    .get()
                    .clone()
            }),
        ))
    }
}

impl Call for PollLeases {
    type Reply = Granted;

    async fn serve(mut self, node: Node) -> Result<Granted, Error> {
        let request = self.request.take().unwrap_or_default();
        let leader = node.group_leader(&request.group).await?;
        let consumer = match self.group {
            0 => {
                let (name, session, prefetch) = (request.consumer, self.session, request.prefetch);
                let member = GroupMember {
                    name,
                    session,
                    prefetch,
                    ..GroupMember::default()
                };
                let joining = leader.enroll(
                    &request.group,
                    &request.topics,
                    request.create.as_ref(),
                    member,
                );
                let (group, member) = joining.await?;
                self.group = group;
                leader.peek(group, |live| live.group.name_of(member).to_owned())?
            }
            group => {
                let _ = leader.step(group, |live| {
                    if let Standing::Member(member) =
                        live.group.standing(&request.consumer, self.session)
                    {
                        live.group.hear(member);
                    }
                });
                request.consumer
            }
        };
        let look = || {
            leader
                .peek(self.group, |live| self.look(&consumer, leader.salt, live))
                .flatten()
        };
        let mut seen = look();
        if let Ok((_, Some(woken))) = &seen {
            let _ = leader.wait(timeout(POLL, woken.notified())).await?;
            seen = look();
        }
        match seen {
            Ok((granted, _)) => leader.committed().await.map(|()| granted),
            Err(error) => {
                leader.confirmed().await?;
                // It ends the stream, so it is an answer and not a failed try.
                Ok(Granted {
                    ended: Some(error.into()),
                    ..Granted::default()
                })
            }
        }
    }
}

impl Call for v1::AckRequest {
    type Reply = v1::AckResponse;

    async fn serve(self, node: Node) -> Result<v1::AckResponse, Error> {
        let leader = node.group_leader(&self.group).await?;
        let id = match leader.require(&self.group).await {
            // An ephemeral group goes with its last consumer, who may say goodbye twice.
            Err(error) if self.leave && error.reason() == ErrorReason::GroupNotFound => {
                return Ok(v1::AckResponse::default());
            }
            id => id?,
        };
        let outputs = match self.produce.is_empty() {
            true => Ok(Vec::new()),
            false => Box::pin(node.outputs_for(&self.produce, leader.log())).await,
        };
        let mut replies = None;
        if !self.replies.is_empty() {
            let parcel = Box::pin(node.parcel_of_replies(&self.replies)).await?;
            node.check_room(leader.log(), parcel.batch.len())?;
            replies = Some(parcel);
        }
        if let Some(tag) = self.after_tag {
            let _ = timeout(TURN_WAIT, Box::pin(leader.settled(id, tag))).await;
        }
        let acked = leader.step(id, |live| {
            let mut parcels = match outputs {
                Ok(parcels) => parcels,
                // What is wrong with the outputs now does not undo an earlier try.
                Err(refusal) => return live.group.judge_producing(&self)?.ok_or(refusal),
            };
            let acked = live.group.ack(&self);
            live.settled += acked.as_ref().map_or(0, |acked| acked.response.settled);
            if acked.as_ref().is_ok_and(|acked| acked.response.settled > 0) {
                live.parcels.append(&mut parcels);
                live.parcels.extend(replies.clone());
            }
            live.note_departure();
            acked
        })??;
        if !self.produce.is_empty() {
            leader.produced.notify_waiters();
        }
        match acked.response.settled {
            0 => leader.confirmed().await?,
            _ => {
                leader.committed().await?;
                // A caller on this node need not wait for the relay.
                replies.inspect(|parcel| node.replies.hand_over(&parcel.batch));
            }
        }
        let Some(first) = acked.refused.first() else {
            // A cancel that follows this answer must find the timers in their shards.
            let is_timer = |write: &v1::Write| write.delay_ms.or(write.due_time_ms).is_some();
            if self.produce.iter().any(is_timer)
                && let Some(held) = node.catalog().topic(HELD).map(|topic| topic.id)
            {
                Box::pin(leader.relayed(held)).await;
            }
            return Ok(acked.response);
        };
        let message = format!(
            "{} of the receipts were refused, the first for tag {}: the lease ran out, was given back \
             or taken back, or is not this consumer's, or its record was deleted; what is unfinished \
             and still stored is delivered again",
            acked.refused.len(),
            first.tag
        );
        Err(Error::new(ErrorReason::LeaseLost, message).with_refused(acked.refused))
    }
}

impl Leader {
    /// Resolves once a call with outputs has ended a lease, or it is found to have ended.
    async fn settled(&self, id: u64, tag: u64) {
        loop {
            let produced = self.produced.notified();
            if !matches!(self.peek(id, |live| live.group.is_leased(tag)), Ok(true)) {
                return;
            }
            produced.await;
        }
    }
}

impl Live {
    fn note_departure(&self) {
        if self.group.is_abandoned() {
            self.pinned.hurry();
        }
    }
}

impl Call for CloseStream {
    type Reply = Nothing;

    async fn serve(self, node: Node) -> Result<Nothing, Error> {
        let leader = node.group_leader(&self.group).await?;
        leader.step(leader.require(&self.group).await?, |live| {
            if let Some(member) = live.group.member_by_session(self.session) {
                match self.unused_from {
                    Some(tag) => live.group.close(member, tag),
                    None => live.group.dismiss(member),
                }
                live.note_departure();
            }
        })?;
        leader.confirmed().await.map(|()| Nothing {})
    }
}

impl Call for WriteOff {
    type Reply = Nothing;

    async fn serve(self, node: Node) -> Result<Nothing, Error> {
        let leader = node.group_leader(&self.group).await?;
        leader.step(leader.require(&self.group).await?, |live| {
            live.group.write_off(&self.receipts)
        })?;
        leader.committed().await.map(|()| Nothing {})
    }
}
