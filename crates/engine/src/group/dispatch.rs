//! Leasing ready records to members that have room, at a cost that follows what has changed.
//!
//! Members that want records share what there is evenly, and lanes take turns.

use std::collections::BTreeSet;
use std::mem::{replace, take};

use stratalog_api::v1::GroupMode;

use super::ledger::Change;
use super::members::takes;
use super::numbers::{ALL, Run, one, pack};
use super::settings::is_positional;
use super::spans::Span;
use super::{Group, LaneId, MemberId};
use crate::stored::{Grant, RecordsLeased};

/// A member that takes this many records is fast, and gains from long runs of one lane. A slower one
/// gains from having many lanes to work on at once.
const BULK: u64 = 1_000;
/// How long a suspect waits for a stream that holds records and settles none.
const PATIENCE_MS: u64 = 1_000;

impl Group {
    /// Acts on all that has happened since the last call, and leases what can be leased.
    pub fn dispatch(&mut self) {
        self.release_due_retries();
        self.refresh();
        if self.ledger.settings.paused() {
            return;
        }
        if is_positional(self.mode()) {
            while let Some(id) = self.next_hungry() {
                while self.serve(id, u64::MAX) {}
            }
        } else {
            let mut unserved = Vec::new();
            while self.offered > 0 || !self.with_suspects.is_empty() {
                let share = self.offered.div_ceil(self.hungry.len().max(1) as u64);
                let mut turns = self.hungry.len();
                if turns == 0 {
                    break;
                }
                while turns > 0 && (self.offered > 0 || !self.with_suspects.is_empty()) {
                    turns -= 1;
                    match self.next_hungry() {
                        Some(id) if self.serve(id, share) => self.whet(id),
                        other => unserved.extend(other),
                    }
                }
            }
            unserved.into_iter().for_each(|id| self.whet(id));
        }
        self.refresh();
    }

    /// Puts a member in line, if it has room.
    pub(super) fn whet(&mut self, id: MemberId) {
        let spare = self.spare();
        if let Some(member) = self.members.get_mut(&id)
            && member.room(self.now.steady_ms, spare) > 0
            && !replace(&mut member.is_hungry, true)
        {
            self.hungry.push_back(id);
        }
    }

    /// How many records one member can take that no other would miss.
    fn spare(&self) -> u64 {
        match self.mode() {
            // It leaves plenty for those that are about to join too.
            GroupMode::Shared => self.offered / (4 * self.members.len().max(1) as u64),
            // A record that it holds also holds up its key.
            GroupMode::Keyed => 0,
            // Its partitions are no use to another.
            _ => u64::MAX,
        }
    }

    pub(super) fn whet_all(&mut self) {
        for id in self.members.keys().copied().collect::<Vec<_>>() {
            self.whet(id);
        }
    }

    fn next_hungry(&mut self) -> Option<MemberId> {
        loop {
            let id = self.hungry.pop_front()?;
            if let Some(member) = self.members.get_mut(&id) {
                member.is_hungry = false;
                return Some(id);
            }
        }
    }

    /// Looks at the lanes that have changed.
    fn refresh(&mut self) {
        if replace(&mut self.was_at_weight, false) && !self.is_at_weight() {
            self.is_unbalanced = true;
        }
        self.was_at_weight = self.is_at_weight();
        loop {
            if take(&mut self.is_unbalanced) {
                self.rebalance();
            }
            for index in 0..self.stirred.len() {
                let id = self.stirred[index];
                if self.lanes.contains_key(&id) {
                    self.follow_extent(id);
                }
            }
            self.update_gates();
            self.expire();
            self.enforce_backlog();
            if self.stirred.is_empty() {
                return;
            }
            for id in take(&mut self.stirred) {
                if let Some(lane) = self.lanes.get_mut(&id) {
                    lane.is_stirred = false;
                    self.refresh_lane(id);
                }
            }
        }
    }

    fn refresh_lane(&mut self, id: LaneId) {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        if progress.is_redrive() && lane.lag(progress) == 0 {
            return self.close_lane(id);
        }
        if self.handovers.contains_key(&id) && self.foreign_leases(id).next().is_none() {
            self.handovers.remove(&id);
        }
        let (has_doomed, wants_scan) = (!lane.doomed.is_empty(), self.wants_scan(id));
        include(&mut self.with_doomed, id, has_doomed);
        include(&mut self.to_scan, id, wants_scan);
        self.update_offer(id);
    }

    fn update_offer(&mut self, id: LaneId) {
        let lane = &self.lanes[&id];
        let all = lane.ready.len() + self.openable(id);
        let (count, has_suspect) = if is_positional(self.mode()) {
            // A reply to `Receive` can be lost, and a later one must not overtake it.
            let owner = lane.owner.and_then(|owner| self.members.get(&owner));
            let is_free = owner.is_some_and(|owner| owner.is_stream || lane.leases.is_empty())
                && !self.handovers.contains_key(&id);
            match lane.barrier() {
                _ if !is_free => (0, false),
                u64::MAX => (all, false),
                barrier => {
                    let before = lane.ready.count(0..barrier);
                    (before, before == 0 && lane.suspects.contains(barrier))
                }
            }
        } else {
            (all, !lane.suspects.is_empty())
        };
        include(&mut self.with_suspects, id, has_suspect);
        let lane = self.lane(id).0;
        let (owner, old) = (lane.owner, replace(&mut lane.offered, count));
        if count > 0 && !replace(&mut lane.is_offering, true) {
            self.offers.entry(owner).or_default().push_back(id);
        }
        self.offered = self.offered - old + count;
        if let Some(owner) = owner.filter(|_| count > 0 || has_suspect) {
            self.whet(owner);
        }
    }

    fn may_take(&self, member: MemberId, id: LaneId) -> bool {
        match self.lanes[&id].owner {
            Some(owner) => owner == member,
            None => takes(
                &self.ledger.members[&member],
                self.ledger.lanes[&id].key.topic,
            ),
        }
    }

    /// Leases up to `share` records to a member, and answers whether there were any.
    fn serve(&mut self, id: MemberId, share: u64) -> bool {
        let (now, member) = (self.now.steady_ms, &self.members[&id]);
        let room = member.room(now, self.spare());
        let is_alone = member.alone.is_some_and(|(tag, since)| {
            self.ledger.leases.live.contains(tag) && now < since + self.lease_ms()
        });
        if room == 0 || is_alone {
            return false;
        }
        let first = self.ledger.leases.issued.end;
        let suspect_in = self
            .with_suspects
            .iter()
            .find(|&&lane| self.may_take(id, lane));
        if let Some(&lane) = suspect_in {
            let is_draining = member.held > 0 && now < member.progress_ms + PATIENCE_MS;
            if member.is_stream && is_draining {
                return false;
            }
            let suspect = self.lanes[&lane].suspects.first().map(one);
            self.member(id).alone = member.is_stream.then_some((first, now));
            self.lease(id, lane, suspect.into_iter().map(Span::from).collect());
        } else {
            self.serve_offers(id, room.min(share));
        }
        let tags = first..self.ledger.leases.issued.end;
        if tags.is_empty() {
            return false;
        }
        match self.member(id).wants.pop_front() {
            Some((ticket, _)) => self.news.served.push((ticket, tags)),
            None => self.news.woken.push(id),
        }
        true
    }

    fn serve_offers(&mut self, member: MemberId, mut room: u64) {
        let is_in_order = is_positional(self.mode());
        let pool = is_in_order.then_some(member);
        let capacity = self.members[&member].held + room;
        let least_turn = if capacity >= BULK { capacity / 4 } else { 1 };
        let mut passed = Vec::new();
        let mut turns = self.offers.get(&pool).map_or(0, |lanes| lanes.len()) as u64;
        while room > 0
            && turns > 0
            && let Some(id) = self
                .offers
                .get_mut(&pool)
                .and_then(|lanes| lanes.pop_front())
        {
            let turn = room.div_ceil(turns).max(least_turn).min(room);
            turns -= 1;
            if !is_in_order && self.lanes.contains_key(&id) && !self.may_take(member, id) {
                passed.push(id);
                continue;
            }
            let Some(lane) = self.lanes.get_mut(&id) else {
                continue;
            };
            lane.is_offering = false;
            let (count, ready) = (lane.offered.min(turn), lane.ready.len());
            if count == 0 || !self.may_take(member, id) {
                self.update_offer(id);
                continue;
            }
            self.open_plainly(id, count.saturating_sub(ready));
            let offsets = self.lanes[&id].ready.lowest(count);
            room -= self.lease(member, id, offsets);
        }
        // They keep their places, or other members would always begin at the same lane.
        for id in passed.into_iter().rev() {
            self.offers.entry(pool).or_default().push_front(id);
        }
    }

    fn lease(&mut self, member: MemberId, id: LaneId, offsets: Vec<Span>) -> u64 {
        let (tag, now) = (self.ledger.leases.issued.end, self.now.steady_ms);
        if let (Some(first), Some(last)) = (offsets.first(), offsets.last()) {
            let lane = self.lane(id).0;
            // They are the lowest of the set that they come from, so all between them go too.
            let is_suspect = lane.suspects.contains(first.start);
            let set = if is_suspect {
                &mut lane.suspects
            } else {
                &mut lane.ready
            };
            set.remove(first.start..last.end);
            self.record(Change::Leased(RecordsLeased {
                tag,
                member,
                lane: id,
                offsets: pack(offsets),
                mode: self.mode().into(),
            }));
            if self.members[&member].held == 0 {
                self.member(member).progress_ms = now;
            }
            self.index_lease(tag);
            self.stir(id);
        }
        self.update_offer(id);
        self.ledger.leases.issued.end - tag
    }

    fn index_lease(&mut self, tag: u64) {
        let leases = &self.ledger.leases;
        let lease = leases.get(tag).expect("the lease is live");
        let lane = self.lanes.get_mut(&lease.lane).expect("a lease has a lane");
        let member = self
            .members
            .get_mut(&lease.member)
            .expect("a lease has a member");
        lane.leases.insert(tag);
        member.leases.insert(tag, self.now.steady_ms);
        for tags in leases.live.runs(lease.tags.clone()) {
            member.held += tags.end - tags.start;
            lane.leased.insert_all(lease.offsets(tags));
        }
    }

    pub(super) fn resume_leases(&mut self) {
        let leases = self.ledger.leases.iter();
        for tag in leases.map(|lease| lease.tags.start).collect::<Vec<_>>() {
            self.index_lease(tag);
        }
    }

    /// What a member holds under some tags, for its node to read.
    pub fn grants(&self, id: MemberId, tags: Run) -> Vec<Grant> {
        let Some(member) = self.members.get(&id) else {
            return Vec::new();
        };
        let mut grants = Vec::new();
        let leases = member.leases.range(tags).map(|(tag, _)| tag);
        for run in self.tags_of(leases, ALL) {
            for (lease, tags) in self.ledger.leases.held(run) {
                let progress = &self.ledger.lanes[&lease.lane];
                let (source, mut tag) = (progress.source(), tags.start);
                for (attempts, spans) in progress.by_attempts(lease.offsets(tags)) {
                    let count: u64 = spans.iter().map(|span| span.len()).sum();
                    grants.push(Grant {
                        tag,
                        topic: source.topic,
                        partition: source.partition,
                        offsets: pack(spans),
                        attempt: attempts.saturating_add(1),
                        mode: lease.mode.into(),
                        redriven: progress.is_redrive(),
                        lane: lease.lane,
                    });
                    tag += count;
                }
            }
        }
        grants
    }

    /// The tag that the next lease will start at.
    pub fn next_tag(&self) -> u64 {
        self.ledger.leases.issued.end
    }
}

fn include(set: &mut BTreeSet<LaneId>, id: LaneId, is_in: bool) {
    if is_in {
        set.insert(id);
    } else {
        set.remove(&id);
    }
}
