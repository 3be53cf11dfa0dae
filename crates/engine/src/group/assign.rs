//! Which member owns which lane, in the modes where one does.
//!
//! Loads end up within one of each other, as far as the members' topics allow, and a lane moves only
//! to get there. Its new owner gets nothing until the old one's leases on it have ended.

use std::collections::{BTreeMap, BTreeSet};

use stratalog_api::v1::{GroupMode, Membership, TopicPartitions};

use super::members::takes;
use super::{Group, LaneId, MemberId};

type Owners = BTreeMap<LaneId, MemberId>;

impl Group {
    pub(super) fn rebalance(&mut self) {
        let owners = match self.mode() {
            GroupMode::Ordered => self.balanced_owners(),
            GroupMode::Broadcast => {
                let owned = self.ledger.lanes.iter().filter_map(|(&id, lane)| {
                    let owner = *self.names.get(&lane.key.reader)?;
                    takes(&self.ledger.members[&owner], lane.key.topic).then_some((id, owner))
                });
                owned.collect()
            }
            _ => Owners::new(),
        };
        let mut shares: BTreeMap<MemberId, BTreeSet<LaneId>> = BTreeMap::new();
        self.offers.clear();
        for id in self.lane_ids(|_| true) {
            let owner = owners.get(&id).copied();
            let lane = self.lane(id).0;
            (lane.owner, lane.is_offering) = (owner, false);
            match owner {
                Some(owner) => {
                    shares.entry(owner).or_default().insert(id);
                    self.handovers.entry(id).or_insert(self.now.steady_ms);
                }
                None => drop(self.handovers.remove(&id)),
            }
            self.stir(id);
        }
        for (id, member) in &mut self.members {
            let share = shares.remove(id).unwrap_or_default();
            if member.lanes != share {
                member.lanes = share;
                member.version += 1;
                self.news.woken.push(*id);
            }
        }
    }

    fn balanced_owners(&self) -> Owners {
        let mut owners = Owners::new();
        let mut loads: BTreeMap<MemberId, usize> = self.members.keys().map(|&id| (id, 0)).collect();
        let mut by_topic: BTreeMap<u64, Vec<LaneId>> = BTreeMap::new();
        for id in self.lane_ids(|_| true) {
            let (lane, topic) = (&self.lanes[&id], self.ledger.lanes[&id].key.topic);
            by_topic.entry(topic).or_default().push(id);
            // After a change of leader or of mode, whoever holds its records is the owner.
            let holder = lane
                .leases
                .last()
                .and_then(|&tag| self.ledger.leases.get(tag));
            let owner = lane.owner.or(holder.map(|lease| lease.member));
            let member = owner.and_then(|owner| self.ledger.members.get(&owner));
            if let Some(member) = member.filter(|member| takes(member, topic)) {
                owners.insert(id, member.id);
                *loads.entry(member.id).or_default() += 1;
            }
        }
        // The first round places every lane, so that no move is made on loads that are incomplete.
        for round in 0.. {
            let mut has_moved = false;
            for (&topic, lanes) in &by_topic {
                has_moved |= self.level(topic, lanes, &mut owners, &mut loads, round > 0);
            }
            if round > 0 && !has_moved {
                break;
            }
        }
        owners
    }

    /// Gives a topic's lanes that have no owner to the least loaded members. If `may_move`, it also
    /// moves lanes from the most loaded.
    fn level(
        &self,
        topic: u64,
        lanes: &[LaneId],
        owners: &mut Owners,
        loads: &mut BTreeMap<MemberId, usize>,
        may_move: bool,
    ) -> bool {
        let takers = self
            .ledger
            .members
            .values()
            .filter(|member| takes(member, topic));
        let mut takers: BTreeSet<_> = takers
            .map(|member| (loads[&member.id], member.id))
            .collect();
        let mut owned: BTreeMap<Option<MemberId>, Vec<LaneId>> = BTreeMap::new();
        // Lanes with no leases come last, to be the first that move.
        let (idle, busy): (Vec<_>, Vec<_>) = lanes
            .iter()
            .partition(|id| self.lanes[*id].leases.is_empty());
        for &id in busy.into_iter().chain(idle) {
            owned.entry(owners.get(&id).copied()).or_default().push(id);
        }
        let mut has_moved = false;
        while let Some(&(least, taker)) = takers.first() {
            let has_lanes = |owner| owned.get(&owner).is_some_and(|lanes| !lanes.is_empty());
            let givers = takers
                .iter()
                .rev()
                .take_while(|&&(load, _)| may_move && load > least + 1);
            let givers = givers.map(|&(_, giver)| Some(giver));
            let Some(giver) = [None]
                .into_iter()
                .chain(givers)
                .find(|&owner| has_lanes(owner))
            else {
                break;
            };
            owners.extend(
                owned
                    .get_mut(&giver)
                    .and_then(Vec::pop)
                    .map(|id| (id, taker)),
            );
            for (member, step) in giver
                .map(|giver| (giver, -1))
                .into_iter()
                .chain([(taker, 1)])
            {
                let load = loads.entry(member).or_default();
                takers.remove(&(*load, member));
                *load = load.saturating_add_signed(step);
                takers.insert((*load, member));
            }
            has_moved = true;
        }
        has_moved
    }

    /// The first tags of a lane's leases that its owner has to wait for.
    pub(super) fn foreign_leases(&self, id: LaneId) -> impl Iterator<Item = &u64> {
        let lane = &self.lanes[&id];
        lane.leases.iter().filter(move |&&tag| {
            let lease = self.ledger.leases.get(tag);
            lease.is_some_and(|lease| Some(lease.member) != lane.owner || lease.mode != self.mode())
        })
    }

    /// Fences former owners that have had a whole lease's time to finish.
    pub(super) fn force_handovers(&mut self) {
        let is_due = |since: u64| self.now.steady_ms >= since + self.lease_ms();
        let due = self.handovers.iter().filter(|&(_, &since)| is_due(since));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.recall_lane(id);
        }
    }

    /// A number that changes whenever a member's membership does, under this leader.
    pub fn membership_version(&self, id: MemberId) -> u64 {
        self.members[&id].version
    }

    /// A member's place in the group.
    pub fn membership(&self, id: MemberId) -> Membership {
        let mut by_topic: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        let lanes = self.members[&id].lanes.iter();
        for lane in lanes.filter_map(|lane| self.ledger.lanes.get(lane)) {
            if !lane.is_redrive() {
                let topic = self.topic_name(lane.key.topic);
                by_topic.entry(topic).or_default().push(lane.key.partition);
            }
        }
        let assigned = by_topic
            .into_iter()
            .map(|(topic, partitions)| TopicPartitions {
                topic: topic.to_owned(),
                partitions,
            });
        Membership {
            consumer: self.ledger.members[&id].name.clone(),
            mode: self.mode().into(),
            lease_ms: self.lease_ms(),
            assigned: assigned.collect(),
        }
    }
}
