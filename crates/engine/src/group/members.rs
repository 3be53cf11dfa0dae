//! Who is in a group, how much each can take, and when a member or its leases have had their time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use stratalog_api::v1::{ErrorReason, GroupMode};
use stratalog_api::{Error, defaults, limits};

use super::ledger::Change;
use super::numbers::{ALL, Run, one};
use super::{Group, LaneId, MemberId};
use crate::stored::{GroupMember, LeaseEnd};

/// How long a stream keeps its leases without settling any.
const STALLED_STREAM_MS: u64 = 15 * 60 * 1_000;
/// However short the group's lease, a stream has this long to find a new leader.
const SILENT_STREAM_MS: u64 = 10_000;
/// A stream with no prefetch of its own holds what it settled in the last one to two periods.
const PACE_PERIOD_MS: u64 = 100;
/// After a period in which it settled nothing, a stream may get up to this many times what it has settled.
const RAMP: u64 = 16;
const FAST_PREFETCH: u64 = 50_000;
const LEAVERS_REMEMBERED: usize = 1_024;

#[derive(Debug, Default)]
pub(super) struct Member {
    pub is_stream: bool,
    prefetch: u64,
    /// Its stream has been heard from by this leader.
    is_attached: bool,
    pub is_hungry: bool,
    /// Calls of `Receive` that wait: ticket and record count.
    pub wants: VecDeque<(u64, u64)>,
    pub held: u64,
    /// The first tag of each lease, and when it began.
    pub leases: BTreeMap<u64, u64>,
    /// The tag of the suspect that it must settle before it gets more, and when it got it.
    pub alone: Option<(u64, u64)>,
    pub lanes: BTreeSet<LaneId>,
    /// Changes whenever its membership does.
    pub version: u64,
    pub seen_ms: u64,
    pub progress_ms: u64,
    /// A period, and how many records it settled in that one and the one before.
    pace: (u64, [u64; 2]),
    /// What it last settled, it had held for less than two periods.
    is_quick: bool,
}

impl Member {
    /// How many more records it takes now. No other member would miss `spare` of them.
    pub fn room(&self, steady_ms: u64, spare: u64) -> u64 {
        if !self.is_stream {
            return self.wants.front().map_or(0, |&(_, count)| count);
        }
        let limit = match self.prefetch {
            _ if !self.is_attached => 0,
            0 => {
                let may_ramp = self.is_quick || !self.lanes.is_empty();
                let settled = match self.pace_in(steady_ms / PACE_PERIOD_MS) {
                    [first, 0] if first >= defaults::PREFETCH && may_ramp => {
                        spare.clamp(first, first * RAMP)
                    }
                    [current, last] => current + last,
                };
                let limit = settled.clamp(defaults::PREFETCH, limits::PREFETCH.into());
                // A fast stream is topped up in large steps, since each one cuts a stored batch.
                if limit > FAST_PREFETCH && self.held > limit - limit / 4 {
                    0
                } else {
                    limit
                }
            }
            prefetch => prefetch,
        };
        limit.saturating_sub(self.held)
    }

    pub fn note_done(&mut self, first_tag: u64, count: u64, steady_ms: u64) {
        let began_ms = self.leases.get(&first_tag);
        self.is_quick = began_ms.is_some_and(|began_ms| steady_ms < began_ms + 2 * PACE_PERIOD_MS);
        let period = steady_ms / PACE_PERIOD_MS;
        let [current, last] = self.pace_in(period);
        self.pace = (period, [current + count, last]);
    }

    fn pace_in(&self, period: u64) -> [u64; 2] {
        match period.saturating_sub(self.pace.0) {
            0 => self.pace.1,
            1 => [0, self.pace.1[0]],
            _ => [0, 0],
        }
    }
}

/// What has become of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Member(MemberId),
    /// It asked to leave.
    Left,
    /// Another consumer has its name.
    Replaced,
    /// It was silent, or settled nothing, for too long.
    Dropped,
}

impl Group {
    /// Adds a consumer, or renews it if it has joined in this way before. Its topics are the group's.
    pub fn join(&mut self, mut joining: GroupMember) -> Result<MemberId, Error> {
        let known = self.names.get(&joining.name).copied();
        match known.map(|id| &self.ledger.members[&id]) {
            Some(old) if old.session == joining.session => joining.id = old.id,
            Some(_) if joining.session == 0 => {
                let message = format!(
                    "consumer {:?} has an open Subscribe stream: close it, or use another name",
                    joining.name
                );
                return Err(Error::new(ErrorReason::FailedPrecondition, message));
            }
            Some(old) => {
                joining.id = self.ledger.next_member;
                self.expel(old.id, "its consumer was replaced under the same name");
            }
            None if self.members.len() >= limits::CONSUMERS => {
                let message = format!("the group has {} consumers, the limit", limits::CONSUMERS);
                return Err(Error::new(ErrorReason::LimitExceeded, message));
            }
            None if self.is_name_too_many(&joining.name) => {
                let message = format!(
                    "the group keeps positions for {} names, the limit: delete those that are unused",
                    limits::CONSUMERS
                );
                return Err(Error::new(ErrorReason::LimitExceeded, message));
            }
            None => joining.id = self.ledger.next_member,
        }
        let id = joining.id;
        if self.ledger.members.get(&id) != Some(&joining) {
            self.record(Change::Joined(joining));
            self.seat(id);
            if self.mode() == GroupMode::Broadcast {
                self.open_missing_lanes();
            }
        }
        self.hear(id);
        Ok(id)
    }

    /// Whether a broadcast group has no position for `name`, and no room for one.
    fn is_name_too_many(&self, name: &str) -> bool {
        if self.mode() != GroupMode::Broadcast || self.lanes.len() < limits::CONSUMERS {
            return false;
        }
        let lanes = self.ledger.lanes.values();
        let names: BTreeSet<&str> = lanes.map(|lane| lane.key.reader.as_str()).collect();
        names.len() >= limits::CONSUMERS && !names.contains(name)
    }

    pub(super) fn seat(&mut self, id: MemberId) {
        let stored = &self.ledger.members[&id];
        self.names.insert(stored.name.clone(), id);
        let member = self.members.entry(id).or_default();
        member.is_stream = stored.session != 0;
        member.prefetch = stored.prefetch.into();
        member.seen_ms = self.now.steady_ms;
        member.progress_ms = self.now.steady_ms;
        self.expecting_ms = None;
        self.is_unbalanced = true;
    }

    /// Notes a sign of life.
    pub fn hear(&mut self, id: MemberId) {
        if let Some(member) = self.members.get_mut(&id) {
            member.seen_ms = self.now.steady_ms;
            member.is_attached = true;
            self.whet(id);
        }
    }

    /// What has become of the stream `session`, which joined as `name`.
    pub fn standing(&self, name: &str, session: u64) -> Standing {
        match self.names.get(name) {
            Some(id) if self.ledger.members[id].session == session => Standing::Member(*id),
            _ if self.left.contains(&session) => Standing::Left,
            Some(_) => Standing::Replaced,
            None => Standing::Dropped,
        }
    }

    /// The member whose stream this is.
    pub fn member_by_session(&self, session: u64) -> Option<MemberId> {
        let member = self
            .ledger
            .members
            .values()
            .find(|member| member.session == session);
        member.map(|member| member.id)
    }

    /// A member's name, if it still is one.
    pub fn name_of(&self, id: MemberId) -> &str {
        self.ledger
            .members
            .get(&id)
            .map_or("", |member| &member.name)
    }

    /// Takes back tags that never reached their member.
    pub fn take_back(&mut self, tags: Run) {
        self.return_tags(vec![tags], LeaseEnd::Taken);
    }

    /// Whether all the topics that a member asked for have been deleted.
    pub fn has_lost_topics(&self, id: MemberId) -> bool {
        let wanted = &self.ledger.members[&id];
        !self
            .ledger
            .definition
            .topics
            .iter()
            .any(|topic| takes(wanted, topic.id))
    }

    /// Asks for up to `count` records for a member that uses `Receive`. The news tell when it has them.
    pub fn want(&mut self, id: MemberId, ticket: u64, count: u64) {
        if let Some(member) = self.members.get_mut(&id) {
            member.wants.push_back((ticket, count));
            self.whet(id);
        }
    }

    /// Withdraws a want, if it has not been served.
    pub fn withdraw(&mut self, id: MemberId, ticket: u64) {
        if let Some(member) = self.members.get_mut(&id) {
            member.wants.retain(|&(other, _)| other != ticket);
            self.hear(id);
        }
    }

    /// Whether the group is ephemeral, and should be deleted now.
    pub fn is_abandoned(&self) -> bool {
        let is_early = |since: u64| self.now.steady_ms < since + self.lease_ms();
        self.ledger.definition.ephemeral
            && self.members.is_empty()
            && self.with_doomed.is_empty()
            && !self.expecting_ms.is_some_and(is_early)
    }

    /// Removes a member whose stream has closed. Its tags from `unused_from` on count no attempt.
    pub fn close(&mut self, id: MemberId, unused_from: u64) {
        let unused = self.tags_of(self.members[&id].leases.keys(), unused_from..u64::MAX);
        self.return_tags(unused, LeaseEnd::Taken);
        self.expel(id, "its consumer's stream closed");
    }

    /// Removes a member whose stream the broker has ended. It is not at fault, and may well come back.
    pub fn dismiss(&mut self, id: MemberId) {
        self.close(id, 0);
        self.expecting_ms = Some(self.now.steady_ms);
    }

    /// Removes a member that did not say goodbye. Each record that it holds has failed, for `cause`.
    fn expel(&mut self, id: MemberId, cause: &'static str) {
        let tags = self.tags_of(self.members[&id].leases.keys(), ALL);
        self.lose(id, tags, cause);
        self.part(id);
    }

    pub(super) fn leave(&mut self, id: MemberId) {
        let tags = self.tags_of(self.members[&id].leases.keys(), ALL);
        self.return_tags(tags, LeaseEnd::Taken);
        if self.left.len() == LEAVERS_REMEMBERED {
            self.left.pop_front();
        }
        self.left.push_back(self.ledger.members[&id].session);
        self.part(id);
    }

    fn part(&mut self, id: MemberId) {
        self.names.remove(&self.ledger.members[&id].name);
        self.members.remove(&id);
        self.record(Change::Parted(id));
        self.news.woken.push(id);
        self.is_unbalanced = true;
    }

    pub(super) fn end_overdue_leases(&mut self) {
        let (now, lease_ms) = (self.now.steady_ms, self.lease_ms());
        let leases = &self.ledger.leases;
        self.extended_at
            .retain(|tag, _| leases.extended.contains_key(tag));
        let mut overdue: BTreeMap<MemberId, Vec<Run>> = BTreeMap::new();
        for (&id, member) in self.members.iter().filter(|(_, member)| !member.is_stream) {
            let old = member
                .leases
                .iter()
                .take_while(|&(_, &began)| now >= began + lease_ms);
            for mut run in self.tags_of(old.map(|(tag, _)| tag), ALL) {
                let tags = overdue.entry(id).or_default();
                for (&extended, _) in leases.extended.range(run.clone()) {
                    tags.push(run.start..extended);
                    run.start = extended + 1;
                }
                tags.push(run);
            }
        }
        for tag in leases
            .extended
            .keys()
            .copied()
            .filter(|&tag| !self.is_extended(tag))
        {
            let holders = leases.held(one(tag)).map(|(lease, _)| lease.member);
            for id in holders.filter(|id| !self.members[id].is_stream) {
                overdue.entry(id).or_default().push(one(tag));
            }
        }
        for (id, tags) in overdue {
            self.lose(id, tags, "its lease ran out");
        }
    }

    fn is_extended(&self, tag: u64) -> bool {
        let since = self.extended_at.get(&tag).unwrap_or(&self.began_ms);
        let duration = self.ledger.leases.extended.get(&tag);
        duration.is_some_and(|duration| self.now.steady_ms < since + duration)
    }

    pub(super) fn end_silent_members(&mut self) {
        let (now, lease_ms) = (self.now.steady_ms, self.lease_ms());
        let cause_of = |member: &Member| {
            let silence = now.saturating_sub(member.seen_ms);
            if !member.is_stream {
                let is_gone = member.held == 0 && member.wants.is_empty() && silence >= lease_ms;
                return is_gone.then_some("its consumer stopped calling");
            }
            if silence >= lease_ms.max(SILENT_STREAM_MS) {
                return Some("its consumer's node stopped answering");
            }
            let held = || {
                self.tags_of(member.leases.keys(), ALL)
                    .into_iter()
                    .flatten()
            };
            let is_stalled = member.held > 0
                && now >= member.progress_ms + lease_ms.max(STALLED_STREAM_MS)
                && !held().any(|tag| self.is_extended(tag));
            is_stalled.then_some("its consumer settled nothing for 15 minutes")
        };
        let members = self.members.iter();
        let gone = members.filter_map(|(&id, member)| Some((id, cause_of(member)?)));
        for (id, cause) in gone.collect::<Vec<_>>() {
            self.expel(id, cause);
        }
    }
}

/// Whether a member takes the records of a topic.
pub(super) fn takes(member: &GroupMember, topic: u64) -> bool {
    member.topics.is_empty() || member.topics.contains(&topic)
}
