//! The right to append to a log, and the one way to do so.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::ReadPolicy;
use openraft::impls::ProgressResponder;
use openraft::vote::leader_id_std::CommittedLeaderId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::types::Raft;
use crate::{Command, LogNumber, Records};

/// A leadership ended before it could answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Deposed {
    #[error("this node no longer leads the log; nothing was stored")]
    Refused,
    #[error("this node stopped leading the log before the write was confirmed")]
    OutcomeUnknown,
}

/// One unbroken spell as a log's leader.
#[derive(Clone)]
pub struct Leadership(Arc<Spell>);

struct Spell {
    raft: Raft,
    log: LogNumber,
    term: u64,
    records: Records,
    /// How many commands were proposed, and whether more may be.
    intake: Mutex<(u64, bool)>,
    /// How many of them are applied.
    applied: watch::Sender<u64>,
    ended: CancellationToken,
}

/// Resolves once a command is applied on the leader. Dropping it does not withdraw the command.
pub struct Proposal(BoxFuture<'static, Result<(), Deposed>>);

impl Future for Proposal {
    type Output = Result<(), Deposed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context)
    }
}

impl Leadership {
    pub(crate) fn begin(raft: Raft, log: LogNumber, term: u64, records: Records) -> Leadership {
        Leadership(Arc::new(Spell {
            raft,
            log,
            term,
            records,
            intake: Mutex::new((0, true)),
            applied: watch::Sender::new(0),
            ended: CancellationToken::new(),
        }))
    }

    pub fn log(&self) -> LogNumber {
        self.0.log
    }

    /// Never falls from one leadership of a log to the next, but may repeat on the same node.
    pub fn term(&self) -> u64 {
        self.0.term
    }

    pub fn records(&self) -> &Records {
        &self.0.records
    }

    /// Appends `command` after everything proposed before this call. If it fails, so do all later ones.
    pub fn propose(&self, command: Command) -> Proposal {
        let (responder, outcome) = ProgressResponder::complete_only();
        let mut intake = self.0.intake.lock();
        if !intake.1 {
            return refused();
        }
        let write = self.0.raft.write_many([(command, Some(responder))]);
        let write = write.with_leader(CommittedLeaderId::new(self.0.term));
        // Raft's inbox has no practical bound, so the send is ready unless Raft has stopped.
        let sent = tokio::task::unconstrained(write.into_future()).now_or_never();
        if !matches!(sent, Some(Ok(()))) {
            intake.1 = false;
            return refused();
        }
        intake.0 += 1;
        let leadership = self.clone();
        Proposal(Box::pin(async move {
            match leadership.while_leading(outcome).await {
                Some(Ok(Ok(_))) => Ok(()),
                _ => Err(Deposed::OutcomeUnknown),
            }
        }))
    }

    /// Resolves once everything proposed before this call is applied. It writes nothing.
    pub fn barrier(&self) -> Proposal {
        let (proposed, open) = *self.0.intake.lock();
        let leadership = self.clone();
        Proposal(Box::pin(async move {
            let mut applied = leadership.0.applied.subscribe();
            let reached = applied.wait_for(|&applied| applied >= proposed);
            // After closing, the caller's state may hold commands that were refused.
            match open && leadership.while_leading(reached).await.is_some() {
                true => Ok(()),
                false => Err(Deposed::OutcomeUnknown),
            }
        }))
    }

    /// Asks a majority whether this node still leads. If so, the applied state holds every
    /// write that anybody was told of before this call.
    pub async fn confirm(&self) -> Result<(), Deposed> {
        let read = self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        match self.while_leading(read).await {
            Some(Ok(_)) if !self.has_ended() => Ok(()),
            _ => Err(Deposed::Refused),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Runs `work` until it finishes or this leadership ends.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = self.ended() => None,
        }
    }

    /// Counts commands of this spell as applied.
    pub(crate) fn note_applied(&self, commands: usize) {
        self.0
            .applied
            .send_modify(|applied| *applied += commands as u64);
    }

    /// Refuses new commands, and lets those under way finish.
    pub(crate) fn close(&self) {
        self.0.intake.lock().1 = false;
    }

    pub(crate) fn end(&self) {
        self.close();
        self.0.ended.cancel();
    }
}

fn refused() -> Proposal {
    Proposal(Box::pin(std::future::ready(Err(Deposed::Refused))))
}
