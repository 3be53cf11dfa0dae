//! What a replica sends to one other member of its log.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use prost::Message;
use stratalog_log::Frame;
use tokio::time::{Instant, timeout, timeout_at};

use crate::mesh::Link;
use crate::store::{SnapshotData, Storage};
use crate::types::{Types, Vote, frame_of, pack};
use crate::wire::{self, reply, request};
use crate::{Answer, LogNumber, Member, Mesh, copy};

/// Appends in flight to one follower. What waits for a place is merged into the next.
const WINDOW: usize = 4;
/// Far longer than any sync: the mesh, not this, notices a dead peer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long news of a commit waits for an append to ride on.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_secs(1);

type Append = AppendEntriesRequest<Types>;
type Appended = Result<AppendResult<Types>, RPCError<Types>>;

/// The address of one replica.
#[derive(Clone)]
pub(crate) struct Remote {
    pub mesh: Mesh,
    pub log: LogNumber,
    pub member: Member,
}

impl Remote {
    fn link(&self) -> Result<Arc<Link>, String> {
        let link = self.mesh.link(self.member.node);
        link.ok_or_else(|| format!("node {} is down", self.member.node))
    }

    async fn send(
        &self,
        link: &Link,
        kind: request::Kind,
        frames: impl IntoIterator<Item = Frame>,
    ) -> Answer {
        let request = wire::Request {
            log: self.log,
            to: self.member.into(),
            kind: Some(kind),
        };
        link.send(pack(&request, frames)).await
    }

    pub async fn ask(
        &self,
        kind: request::Kind,
        frames: Vec<Frame>,
    ) -> Result<reply::Kind, String> {
        let mut answer = self.send(&*self.link()?, kind, frames).await;
        reply_to(&mut answer).await
    }
}

async fn reply_to(answer: &mut Answer) -> Result<reply::Kind, String> {
    let bytes = timeout(ANSWER_TIMEOUT, answer).await;
    let bytes = bytes.map_err(|_| "it did not answer in time")?;
    let reply = wire::Reply::decode(bytes.map_err(|lost| lost.to_string())?);
    match reply.ok().and_then(|reply| reply.kind) {
        Some(reply::Kind::Failed(cause)) => Err(cause),
        kind => kind.ok_or_else(|| UNEXPECTED.into()),
    }
}

pub(crate) const UNEXPECTED: &str = "its answer does not fit the request";

fn unreachable(cause: impl ToString) -> RPCError<Types> {
    RPCError::Unreachable(Unreachable::from_string(cause))
}

pub(crate) struct Network {
    pub mesh: Mesh,
    pub log: LogNumber,
    pub storage: Arc<Storage>,
    pub eager: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, member: Member, _: &EmptyNode) -> Client {
        let (mesh, log) = (self.mesh.clone(), self.log);
        Client {
            remote: Remote { mesh, log, member },
            storage: self.storage.clone(),
            eager: self.eager,
            copies: false,
        }
    }

    async fn new_snapshot_client(&mut self, member: Member, node: &EmptyNode) -> Client {
        Client {
            copies: true,
            ..self.new_client(member, node).await
        }
    }
}

pub(crate) struct Client {
    remote: Remote,
    storage: Arc<Storage>,
    eager: bool,
    copies: bool,
}

/// Appends to one follower, over one link so that they arrive in order.
struct Pipeline<'a, S> {
    client: &'a Client,
    link: Option<Arc<Link>>,
    /// `None` once Raft has no more to send.
    appends: Option<S>,
    in_flight: VecDeque<Answer>,
    /// An append without entries, and when to give up waiting for one with some.
    notice: Option<(Append, Instant)>,
}

impl<S: Stream<Item = Append> + Unpin> Pipeline<'_, S> {
    async fn next_answer(&mut self) -> Option<Appended> {
        loop {
            let has_room = self.in_flight.len() < WINDOW;
            let due = self.notice.as_ref().map(|(_, due)| *due);
            let hurry = &self.client.storage.hurry;
            let notice_due = due.map(|due| timeout_at(due, hurry.notified()));
            let append = tokio::select! {
                biased;
                Some(reply) = or_none(self.in_flight.front_mut().map(reply_to)) => {
                    self.in_flight.pop_front();
                    return Some(reply.map_err(unreachable).and_then(appended));
                }
                Some(next) = or_none(self.appends.as_mut().filter(|_| has_room).map(S::next)) => {
                    self.take(next)
                }
                Some(_) = or_none(notice_due) => self.notice.take().map(|(held, _)| held),
                else => return None,
            };
            if let Some(append) = append
                && let Err(cause) = self.send(append).await
            {
                return Some(Err(unreachable(cause)));
            }
        }
    }

    /// What to send now, given Raft's next append.
    fn take(&mut self, next: Option<Append>) -> Option<Append> {
        let held = self.notice.take();
        let Some(append) = next else {
            self.appends = None;
            return held.map(|(notice, _)| notice);
        };
        // The first append of a stream is a probe or a heartbeat, and somebody waits for it.
        let is_awaited = || self.client.eager || self.client.storage.machine.is_awaited();
        if !append.entries.is_empty() || self.link.is_none() || is_awaited() {
            return Some(append);
        }
        let due = held.map_or_else(|| Instant::now() + COMMIT_NOTICE_DELAY, |(_, due)| due);
        self.notice = Some((append, due));
        None
    }

    async fn send(&mut self, append: Append) -> Result<(), String> {
        let remote = &self.client.remote;
        let link = match &self.link {
            Some(link) => link,
            None => self.link.insert(remote.link()?),
        };
        let kind = request::Kind::Append(wire::Append {
            vote: Some(append.vote.into()),
            previous: append.prev_log_id.map(Into::into),
            committed: append.leader_commit.map(Into::into),
        });
        let frames = append.entries.into_iter().map(frame_of);
        self.in_flight
            .push_back(remote.send(link, kind, frames).await);
        Ok(())
    }
}

async fn or_none<T>(work: Option<impl Future<Output = T>>) -> Option<T> {
    Some(work?.await)
}

fn appended(reply: reply::Kind) -> Appended {
    match reply {
        reply::Kind::Matched(matched) => Ok(Ok(matched.last.map(Into::into))),
        reply::Kind::Vote(vote) => Ok(Err(AppendError::HigherVote(vote.into()))),
        reply::Kind::Conflict(conflict) => Ok(Err(AppendError::Conflict {
            log_id: conflict.at.unwrap_or_default().into(),
            hint: Some(ConflictHint::new(
                conflict.hint.into_iter().map(Into::into).collect(),
            )),
        })),
        _ => Err(unreachable(UNEXPECTED)),
    }
}

impl Client {
    fn pipeline<S>(&self, appends: S) -> Pipeline<'_, S> {
        Pipeline {
            client: self,
            link: None,
            appends: Some(appends),
            in_flight: VecDeque::new(),
            notice: None,
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(&mut self, append: Append, _: RPCOption) -> Appended {
        let mut pipeline = self.pipeline(futures_util::stream::iter([append]));
        let answer = pipeline.next_answer().await;
        answer.unwrap_or_else(|| Err(unreachable(UNEXPECTED)))
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = Append> + Send + Unpin + 'static,
    {
        let answers = futures_util::stream::unfold(self.pipeline(appends), |mut pipeline| async {
            Some((pipeline.next_answer().await?, pipeline))
        });
        Box::pin(std::future::ready(Ok(answers.boxed())))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let ballot = request::Kind::Ballot(wire::Ballot {
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
        });
        let reply = self.remote.ask(ballot, Vec::new()).await;
        let reply::Kind::Voted(voted) = reply.map_err(unreachable)? else {
            return Err(unreachable(UNEXPECTED));
        };
        let vote = Vote::from(voted.vote.unwrap_or_default());
        let last = voted.last.map(Into::into);
        Ok(VoteResponse::new(vote, last, voted.granted))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let copying = async {
            let mut peers = self.remote.mesh.peer_changes();
            while self.remote.link().is_err() && peers.changed().await.is_ok() {}
            copy::send(&self.storage, &self.remote, vote).await
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            copied = Box::pin(copying) => match copied {
                Ok(vote) => Ok(SnapshotResponse::new(vote)),
                Err(cause) => Err(Unreachable::from_string(cause).into()),
            },
        }
    }

    /// The steward ends the wait when a peer comes up, so one that is down is rarely tried.
    /// Nothing ends a copy's wait, so a copy waits for the peer by itself.
    fn backoff(&self) -> Option<Backoff> {
        let (remote, copies) = (self.remote.clone(), self.copies);
        let delays = (0..).map(move |tries: u32| match copies || remote.link().is_ok() {
            true => Duration::from_millis(10 << tries.min(7)),
            false => ANSWER_TIMEOUT,
        });
        Some(Backoff::new(delays))
    }
}
