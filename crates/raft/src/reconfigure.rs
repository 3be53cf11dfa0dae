//! What a leader does to bring its log's members, and the leadership, to the goal.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, RaftMetrics};
use tokio::time::timeout;

use crate::types::{Membership, Types, is_majority};
use crate::wire::request;
use crate::{Leadership, Member, Replica};

/// A busy log's followers are always a few entries behind.
const CLOSE_ENOUGH: u64 = 64;
/// How long a node must have been back before it is given leaderships that others hold.
const STEADY: Duration = Duration::from_secs(3);
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// A hand-over stops writes while it lasts, so after one that failed they get this long.
const AFTER_FAILED_HAND_OVER: Duration = Duration::from_secs(2);

fn matched(metrics: &RaftMetrics<Types>, member: Member) -> Option<u64> {
    Some((*metrics.replication.as_ref()?.get(&member)?)?.index)
}

/// Whether the leader `replica` knows `member` to be up and to hold about all that it holds.
pub(crate) fn is_in_sync(replica: &Replica, member: Member) -> bool {
    let metrics = replica.0.raft.metrics();
    let metrics = metrics.borrow_watched();
    let committed = metrics.local_committed.map_or(0, |id| id.index);
    // One that is behind the floor needs a whole copy, however few entries it lacks.
    let floor = metrics.purged.map_or(0, |id| id.index);
    // A new one must have got past all that preceded it, which damage here may prevent.
    let joined = (metrics.committed_membership_config.log_id()).map_or(0, |id| id.index);
    let least = committed
        .saturating_sub(CLOSE_ENOUGH)
        .max(floor)
        .max(joined);
    // Raft refuses writes under voters of whom no majority has answered this leader.
    let answered = metrics
        .heartbeat
        .as_ref()
        .and_then(|times| *times.get(&member)?);
    member == replica.0.member
        || replica.0.mesh.is_up(member.node)
            && answered.is_some()
            && matched(&metrics, member).is_some_and(|index| index >= least)
}

/// The voters that could succeed this leader, best first. A reluctant leader also takes one that is
/// on its way out, which may have the only sound copy to fill the new ones from.
pub(crate) fn successors(replica: &Replica, membership: &Membership) -> Vec<Member> {
    let goal = replica.0.goal.lock().voters.clone();
    let rank = |member: &Member| goal.iter().position(|wanted| wanted == member);
    let mut voters = Vec::from_iter(membership.voter_ids().filter(|voter| {
        (rank(voter).is_some() || replica.is_reluctant())
            && replica.0.mesh.willing_since(voter.node).is_some()
    }));
    voters.sort_by_key(|voter| rank(voter).unwrap_or(usize::MAX));
    voters
}

/// A hand-over that did not succeed.
#[derive(Clone, Copy)]
pub(crate) struct Failed {
    pub successor: Member,
    pub at: Instant,
}

pub(crate) enum Step {
    /// Nothing can be done until something changes.
    Rest,
    /// Look again soon.
    Wait,
    HandOver(Member),
    Change(ChangeMembers<Member, EmptyNode>),
}

/// The leader's next step, given its last hand-over if that `failed`.
pub(crate) fn plan(replica: &Replica, membership: &Membership, failed: Option<Failed>) -> Step {
    let me = replica.0.member;
    let goal = replica.0.goal.lock().clone();
    let mut members = membership.nodes().map(|(&member, _)| member);
    if goal.voters.is_empty() || members.any(|member| member.serial > goal.last_serial) {
        return Step::Rest;
    }

    let must_leave = replica.is_reluctant() || !goal.voters.contains(&me);
    let mut successors = successors(replica, membership);
    successors.retain(|&member| must_leave || member == goal.voters[0]);
    let tried = failed.and_then(|failed| successors.iter().position(|&it| it == failed.successor));
    successors.rotate_left(tried.map_or(0, |position| position + 1));
    let is_steady = |member: &Member| {
        let since = replica.0.mesh.willing_since(member.node);
        must_leave || since.is_some_and(|since| since.elapsed() >= STEADY)
    };
    let mut ready = successors.iter().copied().filter(is_steady);
    if failed.is_none_or(|failed| failed.at.elapsed() >= AFTER_FAILED_HAND_OVER)
        && let Some(successor) = ready.find(|&member| is_in_sync(replica, member))
    {
        return Step::HandOver(successor);
    }

    // A leader never removes itself: it hands over, and its successor removes it.
    let wanted: BTreeSet<Member> = goal.voters.iter().copied().chain([me]).collect();
    let is_member = |member: &Member| membership.get_node(member).is_some();
    let is_voter = |member: &Member| membership.voter_ids().any(|voter| voter == *member);
    let kept: BTreeSet<Member> = wanted.iter().chain(&goal.learners).copied().collect();
    let new: Vec<Member> = kept.iter().copied().filter(|m| !is_member(m)).collect();
    let unwanted: BTreeSet<Member> = membership.non_write_voter_ids().collect();
    let unwanted = &unwanted - &kept;
    if !new.is_empty() {
        let learners = new.into_iter().map(|member| (member, EmptyNode {}));
        return Step::Change(ChangeMembers::AddNodes(learners.collect()));
    }
    if !unwanted.is_empty() {
        return Step::Change(ChangeMembers::RemoveNodes(unwanted));
    }
    if *membership.get_joint_config() == [wanted.clone()] {
        return match successors.is_empty() {
            true => Step::Rest,
            false => Step::Wait,
        };
    }
    let after = Membership::new_with_defaults(vec![wanted.clone()], []);
    let filled = |member: &Member| is_voter(member) || is_in_sync(replica, *member);
    if wanted.iter().all(filled) && is_majority(&after, |member| is_in_sync(replica, member)) {
        return Step::Change(ChangeMembers::ReplaceAllVoters(wanted));
    }
    Step::Wait
}

/// Commits one change of members. A change that is left half done is finished by the next.
pub(crate) async fn change(replica: &Replica, change: ChangeMembers<Member, EmptyNode>) -> bool {
    let changing = replica.0.raft.change_membership(change, false);
    matches!(timeout(STEP_TIMEOUT, changing).await, Ok(Ok(_)))
}

/// Finishes what was proposed, ends `leadership`, and asks `successor` to stand.
///
/// Raft's own transfer is not used: without ticks, one that fails would block writes for good.
pub(crate) async fn hand_over(replica: &Replica, leadership: &Leadership, successor: Member) {
    let raft = &replica.0.raft;
    leadership.close();
    let handing_over = async {
        let last = raft.with_raft_state(|state| state.log_ids.last().map(|id| id.index));
        let last = last.await.ok()?;
        let drained = |metrics: &RaftMetrics<Types>| {
            metrics.last_applied.map(|id| id.index) >= last && matched(metrics, successor) >= last
        };
        raft.wait(None).metrics(drained, "drained").await.ok()?;
        replica.0.storage.end_leadership();
        let take_over = request::Kind::TakeOver(leadership.term());
        let remote = replica.remote(successor);
        remote.ask(take_over, Vec::new()).await.ok()?;
        let deposed = |metrics: &RaftMetrics<Types>| metrics.current_term > leadership.term();
        raft.wait(None).metrics(deposed, "deposed").await.ok()
    };
    let _ = timeout(STEP_TIMEOUT, handing_over).await;
    replica.0.storage.end_leadership();
}
