//! Freeing a log whose last entries no majority has room for.
//!
//! A leader hears of a full disk a moment late, so it can hold records that its followers refuse.
//! Nothing behind those can commit, not even the trim that would make room. So it asks the full
//! followers to elect one of themselves, whose log then replaces the uncommitted end of its own.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use stratalog_log::EntryId;
use tokio::time::timeout;

use crate::types::{Membership, RaftId, is_majority};
use crate::wire::{reply, request};
use crate::{Member, Replica};

/// Entries that have not moved for this long are stranded.
const STALL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// What a leader had applied, and since when it has had more than that.
#[derive(Default)]
pub(crate) struct Stall(Option<(Option<EntryId>, Instant)>);

impl Stall {
    /// Looks at the leader of `term`, whose log ends at `last`. Returns when to look again.
    pub async fn watch(
        &mut self,
        replica: &Replica,
        membership: &Membership,
        term: u64,
        last: Option<EntryId>,
    ) -> Option<Duration> {
        let seen = self.0.take();
        let full = replica.0.mesh.full_peers();
        let is_full = |voter: Member| full.contains(&voter.node);
        if !is_majority(membership, is_full) {
            return None;
        }
        let applied = replica.0.storage.progress.lock().applied;
        match seen.filter(|(before, _)| *before == applied) {
            _ if applied >= last => {}
            Some((_, since)) if since.elapsed() >= STALL => {
                let voters = membership.voter_ids().filter(|&voter| is_full(voter));
                let _ = timeout(ANSWER_TIMEOUT, call_relief(replica, voters.collect(), term)).await;
            }
            seen => self.0 = seen.or(Some((applied, Instant::now()))),
        }
        Some(STALL)
    }
}

/// Asks the one of `voters` with the best log to stand, since the others would vote for no worse.
async fn call_relief(replica: &Replica, voters: Vec<Member>, term: u64) -> Option<reply::Kind> {
    let ask = async |voter, request| replica.remote(voter).ask(request, Vec::new()).await.ok();
    let lasts = (voters.iter()).map(|&voter| ask(voter, request::Kind::AskLast(true)));
    let mut best = None;
    for (answer, &voter) in join_all(lasts).await.into_iter().zip(&voters) {
        let reply::Kind::Matched(matched) = answer? else {
            return None;
        };
        best = best.max(Some((matched.last.map(RaftId::from), voter)));
    }
    ask(best?.1, request::Kind::Relieve(term)).await
}
