//! What a replica does with messages from the other members of its log.

use std::io;

use openraft::raft::{AppendEntriesRequest, AppendError, VoteRequest};
use stratalog_log::{Frame, LogIndex};

use crate::types::{entry_of, raft_id, raft_vote};
use crate::wire::{self, reply, request};
use crate::{Replica, election};

pub(crate) async fn handle(
    replica: &Replica,
    request: request::Kind,
    frames: Vec<Frame>,
) -> Result<reply::Kind, String> {
    let (log, incoming) = (&replica.0.storage.log, &replica.0.incoming);
    let done = |()| reply::Kind::Done(true);
    // The rare and large futures are boxed, so that an append's task stays small.
    match request {
        request::Kind::Append(append) => append_entries(replica, append, frames).await,
        request::Kind::Ballot(ballot) => Box::pin(vote(replica, ballot)).await,
        request::Kind::Canvass(canvass) => {
            let stance = Box::pin(election::stance(replica, canvass)).await;
            Ok(reply::Kind::Stance(stance.into()))
        }
        request::Kind::TakeOver(_) if replica.is_reluctant() => Err("it is reluctant".into()),
        request::Kind::TakeOver(term) | request::Kind::Relieve(term) => {
            Box::pin(election::take_over(replica, term)).await.map(done)
        }
        request::Kind::AskLast(_) => Ok(reply::Kind::Matched(wire::Matched {
            last: log.last().map(|last| raft_id(last).into()),
        })),
        request::Kind::CopyStart(start) => {
            replica.make_room(start.floor.map(|floor| LogIndex(floor.index)));
            Box::pin(incoming.start(log, start)).await.map(done)
        }
        request::Kind::CopyFrames(id) => Box::pin(incoming.add(log, id, frames)).await.map(done),
        request::Kind::CopyFinish(finish) => {
            let vote = Box::pin(incoming.finish(&replica.0.raft, finish)).await?;
            Ok(reply::Kind::Vote(vote.into()))
        }
    }
}

async fn append_entries(
    replica: &Replica,
    append: wire::Append,
    frames: Vec<Frame>,
) -> Result<reply::Kind, String> {
    let entries: io::Result<_> = frames.into_iter().map(entry_of).collect();
    let request = AppendEntriesRequest {
        vote: append.vote.unwrap_or_default().into(),
        prev_log_id: append.previous.map(Into::into),
        entries: entries.map_err(|error| error.to_string())?,
        leader_commit: append.committed.map(Into::into),
    };
    let appended = replica.0.raft.append_entries(request).await;
    Ok(match appended.map_err(|error| error.to_string())? {
        Ok(last) => reply::Kind::Matched(wire::Matched {
            last: last.map(Into::into),
        }),
        Err(AppendError::HigherVote(vote)) => reply::Kind::Vote(vote.into()),
        Err(AppendError::Conflict { log_id, hint }) => {
            let hint = hint.into_iter().flat_map(|hint| hint.log_ids);
            reply::Kind::Conflict(wire::Conflict {
                at: Some(log_id.into()),
                hint: hint.map(Into::into).collect(),
            })
        }
    })
}

async fn vote(replica: &Replica, ballot: wire::Ballot) -> Result<reply::Kind, String> {
    // Raft's leader lease never runs out here, since idle leaders renew nothing. The canvass
    // does its job, so the lease is waived as for a transfer. No read relies on it.
    let own = replica.0.storage.log.vote();
    let request = VoteRequest {
        vote: ballot.vote.unwrap_or_default().into(),
        last_log_id: ballot.last.map(Into::into),
        leadership_transfer_from: own.map(|own| raft_vote(own.term, own.node, own.committed)),
    };
    let voted = replica.0.raft.vote(request).await;
    let voted = voted.map_err(|error| error.to_string())?;
    Ok(reply::Kind::Voted(wire::Voted {
        vote: Some(voted.vote.into()),
        granted: voted.vote_granted,
        last: voted.last_log_id.map(Into::into),
    }))
}
