//! The task that looks after one replica. It sleeps until it is poked, then does whatever the
//! replica's state calls for: stand for election, open or end a leadership, reconfigure, save.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use openraft::errors::Fatal;
use openraft::{RaftMetrics, ServerState};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::reconfigure::{self, Failed, Step};
use crate::stranded::Stall;
use crate::types::{RaftId, StoredMembership, Types, Vote, entry_id};
use crate::{Leadership, Records, Replica, election};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// After voting for a node that is up, how long to wait for its claim.
const AFTER_VOTING: Duration = Duration::from_millis(300);
/// How long a log without a leader waits for its preferred replica to start.
const PATIENCE: Duration = Duration::from_secs(3);
const SAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// What Raft knows at one moment.
struct View {
    leads: bool,
    vote: Vote,
    last: Option<RaftId>,
    membership: Arc<StoredMembership>,
}

pub(crate) struct Steward {
    replica: Replica,
    /// Limits the elections and hand-overs under way on this node, so that each is quick.
    turns: Arc<Semaphore>,
    /// Tries since the replica last came to rest.
    tries: u32,
    /// Elections that it has stood in since the log last had a leader.
    elections: u32,
    /// The vote at the last look, and when it was first seen.
    voted: Option<(Vote, Instant)>,
    leaderless_since: Option<Instant>,
    failed_hand_over: Option<Failed>,
    stall: Stall,
    peers: tokio::sync::watch::Receiver<()>,
}

/// When to look again, if nothing pokes.
type Next = Result<Option<Duration>, Fatal<Types>>;

impl Steward {
    pub fn new(replica: Replica, turns: Arc<Semaphore>) -> Steward {
        Steward {
            peers: replica.0.mesh.peer_changes(),
            replica,
            turns,
            tries: 0,
            elections: 0,
            voted: None,
            leaderless_since: None,
            failed_hand_over: None,
            stall: Stall::default(),
        }
    }

    pub async fn run(mut self) {
        let replica = self.replica.clone();
        // A step's future is boxed, so that a resting steward is small.
        let cause = loop {
            let poked = replica.0.storage.poke.notified();
            match Box::pin(self.step()).await {
                Ok(Some(pause)) => drop(timeout(pause, poked).await),
                Ok(None) => {
                    self.tries = 0;
                    poked.await;
                }
                Err(cause) => break cause,
            }
        };
        self.step_down();
        tracing::error!("log {} has stopped on this node: {cause}", replica.0.log);
        let _ = replica.0.failure.set(cause.to_string());
    }

    async fn step(&mut self) -> Next {
        let replica = self.replica.clone();
        if replica.0.storage.wants_save.load(Relaxed) {
            self.save().await?;
        }
        let view = replica.0.raft.with_raft_state(|state| View {
            leads: state.server_state == ServerState::Leader,
            vote: *state.vote_ref(),
            last: state.log_ids.last().copied(),
            membership: state.membership_state.effective().clone(),
        });
        let view = view.await?;
        if !view.leads {
            self.step_down();
            return self.follow(view).await;
        }
        (self.leaderless_since, self.elections) = (None, 0);
        replica.0.stood_at.lock().take();
        let (membership, term) = (view.membership.membership(), view.vote.leader_id.term);
        let last = view.last.map(entry_id);
        let watch_again = self.stall.watch(&replica, membership, term, last).await;
        Ok(self.lead(view).await?.or(watch_again))
    }

    fn step_down(&self) {
        let replica = &self.replica.0;
        replica.storage.end_leadership();
        replica.storage.awaits_apply.store(false, Relaxed);
        replica.mesh.set_claim(replica.log, None);
    }

    fn retry(&mut self) -> Next {
        self.tries += 1;
        let pause = LAST_RETRY.min(FIRST_RETRY * (1 << self.tries.min(8)) / 2);
        Ok(Some(pause.mul_f32(1.0 + fastrand::f32() / 2.0)))
    }

    async fn follow(&mut self, view: View) -> Next {
        let replica = self.replica.clone();
        let voted_at = match self.voted {
            Some((vote, at)) if vote == view.vote => Some(at),
            known => known.map(|_| Instant::now()),
        };
        let long_ago = || {
            Instant::now()
                .checked_sub(AFTER_VOTING)
                .unwrap_or_else(Instant::now)
        };
        let voted_at = voted_at.unwrap_or_else(long_ago);
        self.voted = Some((view.vote, voted_at));
        let chosen = view.vote.leader_id.voted_for;
        if chosen != replica.0.member {
            replica.0.stood_at.lock().take();
        }
        let membership = view.membership.membership();
        if election::has_leader(&replica) || !election::can_lead(&replica, membership) {
            (self.leaderless_since, self.elections) = (None, 0);
            return Ok(None);
        }
        let stood_at = *replica.0.stood_at.lock();
        let awaited = match chosen == replica.0.member {
            true => stood_at,
            false => replica.0.mesh.is_up(chosen.node).then_some(voted_at),
        };
        if let Some(left) = awaited.and_then(|at| AFTER_VOTING.checked_sub(at.elapsed())) {
            return Ok(Some(left));
        }

        // After a split vote, two candidates would otherwise veto each other.
        replica.0.stood_at.lock().take();

        let since = *self.leaderless_since.get_or_insert_with(Instant::now);
        let turns = self.turns.clone();
        let _turn = turns.acquire().await;
        let term = view.vote.leader_id.term;
        let is_open = || !election::has_leader(&replica) && replica.term() <= term;
        if !is_open()
            || !election::canvass(&replica, membership, since.elapsed() < PATIENCE).await
            || !is_open()
            || election::stand(&replica).await.is_err()
        {
            return self.retry();
        }
        let decided = |metrics: &RaftMetrics<Types>| {
            let vote = metrics.vote;
            vote.leader_id.term > term
                && (vote.committed || vote.leader_id.voted_for != replica.0.member)
        };
        // Longer with each one, so that an election ends even when syncs are very slow.
        self.elections += 1;
        let allowed = AFTER_VOTING * (1 << self.elections.min(5));
        let waiting = replica.0.raft.wait(Some(allowed));
        let _ = waiting.metrics(decided, "decided").await;
        self.retry()
    }

    async fn lead(&mut self, view: View) -> Next {
        let replica = self.replica.clone();
        let (raft, mesh, log) = (&replica.0.raft, &replica.0.mesh, replica.0.log);
        let membership = view.membership.membership();
        let term = view.vote.leader_id.term;
        let is_outdated = mesh.claim(log).is_some_and(|(claimed, _)| claimed > term);
        let peers_changed = self.peers.has_changed().unwrap_or(false);
        if peers_changed || is_outdated || replica.0.eager {
            // A follower that is back learns what is committed, and a deposed leader that it is.
            self.peers.mark_unchanged();
            let members = membership.nodes().map(|(&member, _)| member);
            let up: Vec<_> = members.filter(|member| mesh.is_up(member.node)).collect();
            raft.trigger().reset_backoff(up).await?;
            raft.trigger().heartbeat().await?;
        }
        if is_outdated {
            self.step_down();
            return self.retry();
        }
        if !election::can_lead(&replica, membership) {
            self.step_down();
            return Ok(None);
        }
        let Some(leadership) = self.leadership(&view).await? else {
            return Ok(Some(LAST_RETRY));
        };
        match reconfigure::plan(&replica, membership, self.failed_hand_over) {
            Step::Rest => Ok(replica.0.eager.then_some(LAST_RETRY)),
            Step::HandOver(successor) => {
                let _turn = self.turns.acquire().await;
                reconfigure::hand_over(&replica, &leadership, successor).await;
                let at = Instant::now();
                self.failed_hand_over =
                    (replica.term() == term).then_some(Failed { successor, at });
                Ok(Some(Duration::ZERO))
            }
            Step::Change(change) => {
                if reconfigure::change(&replica, change).await {
                    self.tries = 0;
                }
                self.retry()
            }
            Step::Wait => self.retry(),
        }
    }

    /// The open leadership. A new one begins once all that Raft holds is applied.
    async fn leadership(&mut self, view: &View) -> Result<Option<Leadership>, Fatal<Types>> {
        let replica = &self.replica.0;
        let storage = &replica.storage;
        if let Some(leadership) = &*storage.leadership.lock() {
            return Ok(Some(leadership.clone()));
        }
        storage.awaits_apply.store(true, SeqCst);
        if storage.progress.lock().applied < view.last.map(entry_id) {
            return Ok(None);
        }
        storage.awaits_apply.store(false, Relaxed);
        let term = view.vote.leader_id.term;
        let records = Records(storage.log.clone());
        let leadership = Leadership::begin(replica.raft.clone(), replica.log, term, records);
        *storage.leadership.lock() = Some(leadership.clone());
        // From here on a new vote ends it; one since `view` was taken shows now.
        let vote = replica.raft.with_raft_state(|state| *state.vote_ref());
        if vote.await? != view.vote {
            storage.end_leadership();
            return Ok(None);
        }
        storage.machine.clone().lead(leadership.clone());
        replica.mesh.set_claim(replica.log, Some(term));
        tracing::debug!("this node leads log {} in term {term}", replica.log);
        self.tries = 0;
        Ok(Some(leadership))
    }

    /// Saves the machine's state, and frees the segments that it no longer needs.
    async fn save(&self) -> Result<(), Fatal<Types>> {
        let replica = &self.replica;
        let _ = timeout(SAVE_TIMEOUT, replica.save()).await;
        replica.0.storage.wants_save.store(false, Relaxed);
        match replica.0.storage.release() {
            Some(through) => replica.0.raft.trigger().purge_log(through.index.0).await,
            None => Ok(()),
        }
    }
}
