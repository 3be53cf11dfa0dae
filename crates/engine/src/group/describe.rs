//! How far a group is, and what holds it up.

use std::collections::BTreeMap;

use stratalog_api::v1::{
    Blocker, Consumer, DescribeGroupResponse, GroupMode, GroupPartition, GroupSummary, Overflow,
    Redrive,
};

use super::members::takes;
use super::numbers::{ALL, one};
use super::settings::is_positional;
use super::{Group, LaneId, Source};

const BLOCKERS: usize = 100;
/// How many lines of one kind of stall are worth reading.
const STALLS: usize = 10;

/// A group's figures, for metrics.
#[derive(Default)]
pub struct Vitals {
    pub lag: u64,
    pub leased: u64,
    pub retrying: u64,
    pub consumers: usize,
    pub dead_lettered: u64,
    pub lost: u64,
    pub is_paused: bool,
    pub is_ephemeral: bool,
    /// The earliest unfinished offset of each partition that has one.
    pub waiting: BTreeMap<Source, u64>,
}

impl Group {
    pub fn vitals(&self) -> Vitals {
        let mut vitals = Vitals {
            lag: self.lag(),
            consumers: self.members.len(),
            dead_lettered: self.ledger.dead_lettered,
            lost: self.ledger.lost,
            is_paused: self.ledger.settings.paused(),
            is_ephemeral: self.ledger.definition.ephemeral,
            ..Vitals::default()
        };
        for (id, progress) in &self.ledger.lanes {
            let lane = &self.lanes[id];
            vitals.leased += lane.leased.len();
            vitals.retrying += lane.delayed.len();
            if !progress.is_redrive() && lane.lag(progress) > 0 {
                let earliest = vitals.waiting.entry(progress.source()).or_insert(u64::MAX);
                *earliest = progress.floor().min(*earliest);
            }
        }
        vitals
    }

    /// For each reader, its lanes and how many of their records it has yet to handle.
    pub(super) fn backlogs(&self) -> BTreeMap<String, Vec<(LaneId, u64)>> {
        let mut backlogs: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (id, progress) in self
            .ledger
            .lanes
            .iter()
            .filter(|(_, lane)| !lane.is_redrive())
        {
            let lane = &self.lanes[id];
            let mut backlog = lane.lag(progress) - lane.doomed.len();
            if self.filter().is_some() && (lane.is_scanning || self.wants_scan(*id)) {
                // The filter may yet leave these out.
                backlog -= lane.end(progress) - progress.cursor;
            }
            backlogs
                .entry(progress.key.reader.clone())
                .or_default()
                .push((*id, backlog));
        }
        backlogs
    }

    /// The unfinished records of the reader that has the most.
    fn lag(&self) -> u64 {
        let mut lags: BTreeMap<&str, u64> = BTreeMap::new();
        for (id, progress) in &self.ledger.lanes {
            *lags.entry(&progress.key.reader).or_default() += self.lanes[id].lag(progress);
        }
        lags.into_values().max().unwrap_or_default()
    }

    /// If the group refuses producers at its limit: the end at which each partition should. Each is
    /// offered all the room that is left, since the next records may all go to one.
    pub fn refusal_ends(&self) -> BTreeMap<Source, u64> {
        let settings = &self.ledger.settings;
        if settings.max_backlog() == 0 || settings.overflow() != Overflow::Refuse {
            return BTreeMap::new();
        }
        let room = settings.max_backlog().saturating_sub(self.lag());
        let lanes = self
            .ledger
            .lanes
            .iter()
            .filter(|(_, lane)| !lane.is_redrive());
        let ends =
            lanes.map(|(id, lane)| (lane.source(), self.lanes[id].end(lane).saturating_add(room)));
        ends.collect()
    }

    /// The group at a glance.
    pub fn summary(&self) -> GroupSummary {
        GroupSummary {
            group: Some(self.ledger.to_group()),
            consumers: self.members.len() as u32,
            lag: self.lag(),
            stale_since_ms: None,
        }
    }

    /// Everything but what only the records can tell: their keys and times.
    pub fn describe(&self) -> DescribeGroupResponse {
        let consumers = self.members.iter().map(|(&id, member)| Consumer {
            name: self.ledger.members[&id].name.clone(),
            streaming: member.is_stream,
            leased: member.held,
            idle_ms: self.now.steady_ms.saturating_sub(member.progress_ms),
            assigned: self.membership(id).assigned,
        });
        let lanes = self.lane_ids(|lane| !lane.is_redrive());
        let mut partitions: Vec<_> = lanes.iter().map(|&id| self.describe_lane(id)).collect();
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let mut blockers = Vec::new();
        for &id in &lanes {
            blockers.extend(self.blockers(id).take(BLOCKERS - blockers.len()));
        }
        let redrives = self
            .lane_ids(|lane| lane.is_redrive())
            .into_iter()
            .map(|id| {
                let progress = &self.ledger.lanes[&id];
                Redrive {
                    topic: self.topic_name(progress.key.topic).to_owned(),
                    consumer: progress.key.reader.clone(),
                    lag: self.lanes[&id].lag(progress),
                }
            });
        DescribeGroupResponse {
            redrives: redrives.collect(),
            group: Some(self.ledger.to_group()),
            lag: self.lag(),
            consumers: consumers.collect(),
            partitions,
            stalls: self.stalls(&lanes),
            blockers,
            dead_lettered: self.ledger.dead_lettered,
            lost: self.ledger.lost,
        }
    }

    fn describe_lane(&self, id: LaneId) -> GroupPartition {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let owner = lane.owner.and_then(|owner| self.ledger.members.get(&owner));
        GroupPartition {
            topic: self.topic_name(progress.key.topic).to_owned(),
            partition: progress.key.partition,
            consumer: owner
                .map_or(&progress.key.reader, |owner| &owner.name)
                .clone(),
            committed_offset: progress.floor(),
            end_offset: lane.end(progress),
            lag: lane.lag(progress),
            leased: lane.leased.len(),
            retrying: lane.delayed.len(),
            oldest_time_ms: None,
            lost: progress.lost,
        }
    }

    fn blockers(&self, id: LaneId) -> impl Iterator<Item = Blocker> + '_ {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let waiting_for = move |offset: u64| match lane.keys.company(offset) {
            Some((key, queued)) => {
                let parked = match progress.parked.len() {
                    _ if !progress.parked.contains_key(&key) => 0,
                    1 => progress.behind,
                    _ => 1,
                };
                u64::from(queued) + parked
            }
            None if is_positional(self.mode()) && progress.open.first() == Some(offset) => {
                lane.lag(progress) - 1
            }
            None => 0,
        };
        let is_keyed = self.mode() == GroupMode::Keyed;
        let leased = lane
            .leased
            .runs(ALL)
            .take_while(move |_| is_keyed)
            .flatten();
        let holding_up = leased.filter(move |&offset| waiting_for(offset) > 0);
        let mut offsets: Vec<u64> = progress.marks.keys().copied().take(BLOCKERS).collect();
        offsets.extend(holding_up.take(BLOCKERS));
        offsets.sort_unstable();
        offsets.dedup();
        offsets.into_iter().map(move |offset| {
            let mark = progress.marks.get(&offset).cloned().unwrap_or_default();
            let tag = self.tag_of(id, offset);
            let lease = tag.and_then(|tag| self.ledger.leases.held(one(tag)).next());
            let holder = lease.map(|(lease, _)| &self.ledger.members[&lease.member].name);
            Blocker {
                topic: self.topic_name(progress.key.topic).to_owned(),
                partition: progress.key.partition,
                offset,
                key: None,
                attempts: progress.attempts(offset),
                last_error: String::from_utf8_lossy(&mark.error).into_owned(),
                retry_time_ms: lane.delayed.contains(offset).then_some(mark.due_ms),
                consumer: holder.cloned().unwrap_or_default(),
                waiting: waiting_for(offset),
            }
        })
    }

    fn stalls(&self, lanes: &[LaneId]) -> Vec<String> {
        let mut stalls = Vec::new();
        if self.ledger.settings.paused() {
            stalls.push("the group is paused: resume it".to_owned());
        }
        for topic in &self.ledger.definition.topics {
            let mut lanes = self
                .ledger
                .lanes
                .iter()
                .filter(|(_, lane)| lane.key.topic == topic.id);
            let has_lag = lanes.any(|(id, lane)| self.lanes[id].lag(lane) > 0);
            if has_lag
                && !self
                    .ledger
                    .members
                    .values()
                    .any(|member| takes(member, topic.id))
            {
                stalls.push(format!(
                    "no consumer is taking the records of {}",
                    topic.name
                ));
            }
        }
        if self.is_at_weight() {
            stalls.push(format!(
                "failed records and blocked keys take {} MiB, the limit, so no new records are read \
                 until some succeed or are skipped",
                self.bounds.weight >> 20
            ));
        }
        let limit = self.ledger.settings.max_backlog();
        if self.ledger.settings.overflow() == Overflow::Refuse && (1..=self.lag()).contains(&limit)
        {
            stalls.push(format!(
                "the backlog is at its limit of {limit}, so producers are refused"
            ));
        }
        let idle = self.members.iter().filter_map(|(id, member)| {
            let idle_ms = self.now.steady_ms.saturating_sub(member.progress_ms);
            let (name, held, seconds) =
                (&self.ledger.members[id].name, member.held, idle_ms / 1_000);
            (held > 0 && idle_ms >= self.lease_ms()).then(|| {
                format!(
                    "consumer {name:?} holds {held} records and has settled none for {seconds} s"
                )
            })
        });
        stalls.extend(idle.take(STALLS));
        stalls.extend(
            lanes
                .iter()
                .filter_map(|&id| self.lane_stall(id))
                .take(STALLS),
        );
        let redrives = self.ledger.lanes.values().filter(|lane| lane.is_redrive());
        match redrives.map(|lane| lane.marks.len()).sum::<usize>() {
            0 => {}
            failed => stalls.push(format!("{failed} redriven records have failed again")),
        }
        stalls
    }

    fn lane_stall(&self, id: LaneId) -> Option<String> {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let delayed = lane.delayed.first();
        let cause = if lane.extent.is_none() {
            "has not answered yet".to_owned()
        } else if self.handovers.contains_key(&id) {
            "waits for its former owner to settle what it holds".to_owned()
        } else if lane.gate.is_some()
            && lane.lag(progress) > 0
            && lane.reach(progress) == progress.floor()
        {
            "waits until the records from before partitions were added are finished".to_owned()
        } else if let Some(offset) = delayed.filter(|_| is_positional(self.mode())) {
            format!("waits for the retry of offset {offset}: fix its consumer, or skip it")
        } else if delayed.is_some() && self.mode() == GroupMode::Keyed {
            match lane.delayed.len() {
                1 => {
                    "has a key that waits for a retry: fix its consumer, or skip the record".into()
                }
                keys => format!(
                    "has {keys} keys that wait for a retry: fix their consumer, or skip the records"
                ),
            }
        } else {
            return None;
        };
        let (topic, partition) = (self.topic_name(progress.key.topic), progress.key.partition);
        Some(format!("partition {partition} of {topic} {cause}"))
    }
}
