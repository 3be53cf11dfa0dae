//! Typed calls between nodes.
//!
//! A call starts when its future is first polled, and calls to one node start there in that order.
//! Dropping the future drops the handler. A call to this node is neither encoded nor copied.
//!
//! ```text
//! request  u8 method, then the message
//! reply    u8 0, then the reply; or 1, then a stratalog.v1.Error
//! ```

use std::future::Future;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, Either};
use futures_util::{FutureExt, future};
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_raft::{Leadership, LogNumber, Lost, NodeId};
use tokio::time::Instant;

use crate::{Node, deposed, wire};

/// A request that a node answers.
pub(crate) trait Call: Method + Message + Default + Clone + 'static {
    type Reply: Message + Default + 'static;

    fn serve(self, node: Node) -> impl Future<Output = Result<Self::Reply, Error>> + Send;
}

pub(crate) trait Method {
    const METHOD: u8;
}

macro_rules! methods {
    ($($number:literal => $call:ty,)*) => {
        $(impl Method for $call {
            const METHOD: u8 = $number;
        })*

        /// Answers a call from another node.
        pub(crate) fn dispatch(node: Node, mut request: Bytes) -> BoxFuture<'static, Vec<Bytes>> {
            match request.try_get_u8() {
                $(Ok($number) => answer::<$call>(node, request).boxed(),)*
                _ => future::ready(encode_reply::<()>(Err(garbled("an unknown method")))).boxed(),
            }
        }
    };
}

// Nodes of different releases meet during an upgrade, so a number keeps its meaning.
methods! {
    1 => wire::ChangeCatalog,
    2 => wire::Revision,
    3 => wire::AskLoad,
    4 => wire::Inspect,
    5 => wire::AskRemoved,

    10 => wire::Append,
    11 => wire::RelayAppend,
    12 => wire::Read,
    13 => wire::Locate,
    14 => wire::TrimPartition,
    15 => wire::Seal,
    16 => wire::SetPins,

    30 => stratalog_engine::stored::Scan,
    31 => wire::WatchBounds,
    32 => v1::ReceiveRequest,
    33 => wire::PollLeases,
    34 => wire::CloseStream,
    35 => v1::AckRequest,
    36 => wire::WriteOff,
    37 => wire::SurveyShard,
    38 => v1::CreateGroupRequest,
    39 => v1::DescribeGroupRequest,
    40 => v1::AlterGroupRequest,
    41 => v1::SeekGroupRequest,
    42 => v1::SkipRecordsRequest,
    43 => v1::RedriveGroupRequest,
    44 => v1::DeleteGroupRequest,

    50 => wire::Hold,
    51 => wire::RelayHold,
    52 => wire::CancelHeldTimer,
    53 => wire::ListHeldTimers,
    54 => wire::PrepareHeld,
    55 => wire::DecideHeld,
    56 => wire::ListHeldTransactions,
    57 => wire::TakeCheck,
    58 => wire::CountCheck,
    59 => wire::AdmitHeldTimers,

    70 => wire::FindIds,
    71 => wire::Search,
    72 => wire::Trace,

    90 => wire::LookUpGroup,
}

async fn answer<C: Call>(node: Node, request: Bytes) -> Vec<Bytes> {
    encode_reply(match C::decode(request) {
        Ok(call) => call.serve(node).await,
        Err(cause) => Err(garbled(cause)),
    })
}

fn encode(first: u8, message: &impl Message) -> Vec<Bytes> {
    vec![vec![first].into(), message.encode_to_vec().into()]
}

fn encode_reply<R: Message>(reply: Result<R, Error>) -> Vec<Bytes> {
    match reply {
        Ok(reply) => encode(0, &reply),
        Err(error) => encode(1, &v1::Error::from(error)),
    }
}

fn decode_reply<R: Message + Default>(mut reply: Bytes) -> Result<R, Error> {
    match reply.try_get_u8() {
        Ok(0) => R::decode(reply).map_err(garbled),
        _ => Err(v1::Error::decode(reply).map_err(garbled)?.into()),
    }
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    let message = format!("nodes do not understand each other ({cause}); check their releases");
    Error::new(ErrorReason::Internal, message).outcome_unknown()
}

/// Takes `work` up to its first wait now, so that calls started this way keep their order.
pub(crate) fn start_now<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send + 'static {
    let mut work = Box::pin(work);
    match tokio::task::unconstrained(&mut work).now_or_never() {
        Some(outcome) => Either::Left(future::ready(outcome)),
        None => Either::Right(work),
    }
}

impl Node {
    /// One try at `node`.
    pub(crate) async fn call<C: Call>(&self, node: NodeId, call: C) -> Result<C::Reply, Error> {
        if node == self.id {
            return call.serve(self.clone()).await;
        }
        let answer = self.mesh().call(node, encode(C::METHOD, &call));
        drop(call);
        decode_reply(answer.await.map_err(|lost| {
            let error = Error::new(ErrorReason::Unavailable, format!("node {node}: {lost}"));
            match lost {
                Lost::Unsent => error,
                Lost::Unanswered => error.outcome_unknown(),
            }
        })?)
    }

    /// One try at the leader of `log`.
    pub(crate) async fn call_leader<C: Call>(
        &self,
        log: LogNumber,
        call: C,
    ) -> Result<C::Reply, Error> {
        self.call(self.leader(log)?, call).await
    }

    /// Tries the leader of `log` until `deadline`. The call must be safe to repeat.
    pub(crate) async fn ask_leader<C: Call>(
        &self,
        log: LogNumber,
        deadline: Instant,
        call: C,
    ) -> Result<C::Reply, Error> {
        stratalog_route::retry(deadline, || self.call_leader(log, call.clone())).await
    }

    /// The node that leads `log`, or why none does.
    pub(crate) fn leader(&self, log: LogNumber) -> Result<NodeId, Error> {
        self.mesh().leader(log).ok_or_else(|| self.leaderless(log))
    }

    fn leaderless(&self, log: LogNumber) -> Error {
        let catalog = self.catalog();
        let name = catalog.name_of(log);
        let nodes: Vec<NodeId> = match catalog.placement(log) {
            Some(placement) => placement.nodes().collect(),
            None if log != crate::catalog::LOG && catalog.has_issued(log) => {
                return Error::new(ErrorReason::TopicNotFound, "the topic was deleted");
            }
            None => catalog.nodes().keys().copied().collect(),
        };
        if nodes == [self.id]
            && let Some(fault) = self.fault_of(log)
        {
            return Error::new(ErrorReason::Damaged, format!("{name}: {fault}"));
        }
        let down = nodes.iter().filter(|&&node| !self.mesh().is_up(node));
        let down: Vec<String> = down.map(|node| format!("node {node}")).collect();
        let cause = match down.len() * 2 >= nodes.len() {
            true => format!(
                "it needs a majority, and node {} cannot reach {}",
                self.id,
                down.join(" or ")
            ),
            false => (catalog.explain_loss(log)).unwrap_or("an election is under way".into()),
        };
        Error::new(
            ErrorReason::Unavailable,
            format!("{name} has no leader: {cause}"),
        )
    }

    /// For an answer that writes nothing, which holds only if the leader's view was the latest.
    pub(crate) async fn confirm_view(&self, leadership: &Leadership) -> Result<(), Error> {
        let applied = leadership.barrier().await;
        applied.map_err(|_| self.not_leader(leadership.log()))?;
        Box::pin(leadership.confirm()).await.map_err(deposed)
    }

    /// The error for a call that only the leader of `log` can answer.
    pub(crate) fn not_leader(&self, log: LogNumber) -> Error {
        let message = format!(
            "node {} does not lead {}",
            self.id,
            self.catalog().name_of(log)
        );
        let leader = self.mesh().leader(log).filter(|&leader| leader != self.id);
        Error::new(ErrorReason::NotLeader, message).with_leader(leader)
    }
}
