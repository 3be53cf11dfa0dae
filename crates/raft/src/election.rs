//! Choosing a leader for a log that has none.
//!
//! A replica stands only when no node that it can reach claims the log, and a canvass finds a
//! majority that sees none either. The canvass also picks one candidate, so votes rarely split.
//! None of this is needed for safety, which is Raft's.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::types::{Membership, RaftId, is_majority, raft_id};
use crate::wire::{Canvass, Stance, reply, request};
use crate::{Member, Replica};

const CANVASS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a candidate keeps others from standing.
const CANDIDACY: Duration = Duration::from_secs(2);

/// Whether this replica could lead: it votes, and reaches a majority.
pub(crate) fn can_lead(replica: &Replica, membership: &Membership) -> bool {
    membership
        .voter_ids()
        .any(|voter| voter == replica.0.member)
        && is_majority(membership, |voter| replica.0.mesh.is_up(voter.node))
}

/// Whether a node that is up leads in this replica's term or a later one.
pub(crate) fn has_leader(replica: &Replica) -> bool {
    let claim = replica.0.mesh.claim(replica.0.log);
    claim.is_some_and(|(term, node)| term >= replica.term() && node != replica.0.member.node)
}

fn own_canvass(replica: &Replica) -> Canvass {
    let (me, goal) = (replica.0.member, replica.0.goal.lock());
    let position = goal.voters.iter().position(|&voter| voter == me);
    Canvass {
        member: me.into(),
        term: replica.term(),
        last: replica.0.storage.log.last().map(|id| raft_id(id).into()),
        rank: match position {
            Some(position) if !replica.is_reluctant() => position as u32,
            _ => u32::MAX,
        },
    }
}

fn merit(canvass: &Canvass) -> (Option<RaftId>, Reverse<u32>, u64) {
    let last = canvass.last.map(Into::into);
    (last, Reverse(canvass.rank), canvass.member)
}

/// This replica's answer to another's canvass.
pub(crate) async fn stance(replica: &Replica, theirs: Canvass) -> Stance {
    let own = own_canvass(replica);
    // One that has stopped will never stand, so it must keep no other from it.
    let is_running = replica.0.failure.get().is_none();
    let able = is_running && can_lead(replica, replica.membership().membership());
    if able && replica.0.raft.is_leader() {
        if theirs.term > own.term {
            // Its answer deposes this leader, which nothing else would while the log is idle.
            let _ = replica.0.raft.trigger().heartbeat().await;
        }
        return Stance::Veto;
    }
    if has_leader(replica) {
        return Stance::Abstain;
    }
    let stood = *replica.0.stood_at.lock();
    if able && (merit(&own) > merit(&theirs) || stood.is_some_and(|at| at.elapsed() < CANDIDACY)) {
        replica.poke();
        return Stance::Veto;
    }
    match merit(&own).0 > merit(&theirs).0 {
        true => Stance::Abstain,
        false => Stance::Support,
    }
}

/// Whether to stand. With `patient`, it waits for a preferred replica that is still starting.
pub(crate) async fn canvass(replica: &Replica, membership: &Membership, patient: bool) -> bool {
    let me = replica.0.member;
    let own = own_canvass(replica);
    let ask = async |voter: Member| {
        let remote = replica.remote(voter);
        let asking = remote.ask(request::Kind::Canvass(own), Vec::new());
        match timeout(CANVASS_TIMEOUT, asking).await {
            Ok(Ok(reply::Kind::Stance(stance))) => (voter, Stance::try_from(stance).ok()),
            _ => (voter, None),
        }
    };
    let stances = join_all(membership.voter_ids().filter(|&voter| voter != me).map(ask)).await;
    let preferred = replica.0.goal.lock().voters.first().copied();
    let objects = |&(voter, stance): &(Member, Option<Stance>)| match stance {
        Some(stance) => stance == Stance::Veto,
        None => patient && Some(voter) == preferred && replica.0.mesh.is_up(voter.node),
    };
    let supports = |voter| voter == me || stances.contains(&(voter, Some(Stance::Support)));
    !stances.iter().any(objects) && is_majority(membership, supports)
}

/// Starts an election.
pub(crate) async fn stand(replica: &Replica) -> Result<(), String> {
    *replica.0.stood_at.lock() = Some(Instant::now());
    let started = replica.0.raft.trigger().elect(false).await;
    started.map_err(|error| error.to_string())
}

/// Stands at the request of the leader of `term`.
pub(crate) async fn take_over(replica: &Replica, term: u64) -> Result<(), String> {
    if replica.term() != term {
        return Err("it is in another term".into());
    }
    stand(replica).await
}
