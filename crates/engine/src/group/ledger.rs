//! A group's durable state, which every replica holds and only a [`Change`] alters.
//!
//! A lane is the group's way through one partition. Each of its offsets is in one of four states:
//!
//! ```text
//!               before the cursor                          | from the cursor on
//!   finished | open: waiting, leased, failed or doomed     | unread
//!            | parked: at or after its key's resume offset |
//! ```

use std::collections::BTreeMap;

use foldhash::HashMap;
use stratalog_api::v1::{self, GroupMode, GroupSettings};

use super::leases::Leases;
use super::numbers::{ALL, Numbers, one, pack, unpack};
use super::settings::in_force;
use super::spans::{Span, unpack_spans};
use super::{LaneId, MemberId, Source};
pub(super) use crate::stored::group_change::Kind as Change;
use crate::stored::{
    FailureMark, GroupChange, GroupDefinition, GroupHistory, GroupMember, LaneAdvanced, LaneKey,
    LaneOpened, LeaseEnd, RecordsFailed,
};

/// About what a failed record and a parked key each take in memory.
const MARK_BYTES: usize = 96;
const PARKED_BYTES: usize = 32;

/// What a group must not forget.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(super) id: u64,
    pub(super) definition: GroupDefinition,
    /// With defaults filled in.
    pub(super) settings: GroupSettings,
    pub(super) members: BTreeMap<MemberId, GroupMember>,
    pub(super) lanes: HashMap<LaneId, Progress>,
    pub(super) leases: Leases,
    pub(super) next_member: MemberId,
    pub(super) next_lane: LaneId,
    pub(super) dead_lettered: u64,
    pub(super) lost: u64,
    /// The bytes that failed records and parked keys take.
    pub(super) weight: usize,
}

/// How far one lane is.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub key: LaneKey,
    pub cursor: u64,
    pub open: Numbers,
    pub marks: BTreeMap<u64, FailureMark>,
    /// Resume offsets by key hash.
    pub parked: HashMap<u64, u64>,
    /// How many records are parked.
    pub behind: u64,
    /// From here on, no record has finished before an earlier one of its key. Only such records
    /// can be parked, since a resume offset cannot skip any.
    pub disorder_end: u64,
    pub lost: u64,
}

impl Progress {
    /// Every record before this offset is finished.
    pub fn floor(&self) -> u64 {
        let unfinished = self.parked.values().copied().chain(self.open.first());
        unfinished.fold(self.cursor, u64::min)
    }

    /// The partition that holds the lane's records.
    pub fn source(&self) -> Source {
        let dead_letters = self.key.redrives.last().map(|pass| pass.topic);
        Source {
            topic: dead_letters.unwrap_or(self.key.topic),
            partition: self.key.partition,
        }
    }

    pub fn is_redrive(&self) -> bool {
        !self.key.redrives.is_empty()
    }

    pub fn attempts(&self, offset: u64) -> u32 {
        self.marks.get(&offset).map_or(0, |mark| mark.attempts)
    }

    /// The failed ones among some records. Most records are past them all, and need no search.
    #[inline]
    pub fn marks_in(&self, span: Span) -> impl Iterator<Item = (u64, &FailureMark)> {
        let near = (span.start < self.marked_end()).then(|| self.marks.range(span.hull()));
        let near = near.into_iter().flatten().map(|(&at, mark)| (at, mark));
        near.filter(move |&(at, _)| span.contains(at))
    }

    #[inline]
    fn marked_end(&self) -> u64 {
        self.marks.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// Splits spans wherever the number of failed attempts changes.
    pub fn by_attempts(&self, spans: impl Iterator<Item = Span>) -> Vec<(u32, Vec<Span>)> {
        let mut parts: Vec<(u32, Vec<Span>)> = Vec::new();
        let mut add = |attempts: u32, span: Span| match parts.last_mut() {
            _ if span.is_empty() => {}
            Some((last, spans)) if *last == attempts => spans.push(span),
            _ => parts.push((attempts, vec![span])),
        };
        for mut span in spans {
            for (offset, mark) in self.marks_in(span) {
                add(0, span.split(offset).0);
                add(mark.attempts, one(offset).into());
                span = span.split(offset + 1).1;
            }
            add(0, span);
        }
        parts
    }

    /// Returns the weight that this frees.
    fn close(&mut self, spans: impl Iterator<Item = Span>) -> usize {
        let mut freed = 0;
        let marked_end = self.marked_end();
        let spans = spans.inspect(|span| {
            if span.start < marked_end {
                let closed = (self.marks).extract_if(span.hull(), |&at, _| span.contains(at));
                freed += closed.map(|(_, mark)| weight_of(&mark)).sum::<usize>();
            }
        });
        self.open.remove_all(spans);
        freed
    }

    fn weight(&self) -> usize {
        self.marks.values().map(weight_of).sum::<usize>() + self.parked.len() * PARKED_BYTES
    }
}

fn weight_of(mark: &FailureMark) -> usize {
    MARK_BYTES + mark.error.len()
}

impl Ledger {
    /// The state before the first change.
    pub fn new(id: u64) -> Self {
        Self {
            id,
            leases: Leases::new(id),
            ..Self::default()
        }
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The group's topics and settings, as they were given.
    pub fn definition(&self) -> &GroupDefinition {
        &self.definition
    }

    /// The settings in force.
    pub fn settings(&self) -> &GroupSettings {
        &self.settings
    }

    /// The group as users see it.
    pub fn to_group(&self) -> v1::Group {
        let topics = self.definition.topics.iter();
        v1::Group {
            name: self.definition.name.clone(),
            id: self.id,
            topics: topics.map(|topic| topic.name.clone()).collect(),
            settings: Some(self.settings.clone()),
            ephemeral: self.definition.ephemeral,
        }
    }

    /// The first offset that the group still needs in each partition.
    pub fn floors(&self) -> BTreeMap<Source, u64> {
        let mut floors = BTreeMap::new();
        for lane in self.lanes.values() {
            // Dead letters that a redrive passes over must not count as consumed.
            let floor = if lane.is_redrive() { 0 } else { lane.floor() };
            let lowest = floors.entry(lane.source()).or_insert(floor);
            *lowest = floor.min(*lowest);
        }
        for topic in &self.definition.topics {
            for (partition, &start) in (0..).zip(&topic.starts) {
                let topic = topic.id;
                floors.entry(Source { topic, partition }).or_insert(start);
            }
        }
        floors
    }

    /// Applies a change that a [`Group`](super::Group) made to an equal ledger.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Defined(definition) => self.define(definition),
            Change::Joined(member) => {
                self.next_member = self.next_member.max(member.id + 1);
                self.members.insert(member.id, member.clone());
            }
            Change::Parted(member) => drop(self.members.remove(member)),
            Change::LaneOpened(opened) => {
                let progress = Progress {
                    key: opened.key.clone().unwrap_or_default(),
                    cursor: opened.cursor,
                    disorder_end: opened.disorder_end,
                    lost: opened.lost,
                    ..Progress::default()
                };
                self.next_lane = self.next_lane.max(opened.lane + 1);
                let old = self.lanes.insert(opened.lane, progress);
                self.weight -= old.map_or(0, |old| old.weight());
            }
            Change::LaneClosed(lane) => {
                self.weight -= self.lanes.remove(lane).map_or(0, |old| old.weight());
            }
            Change::Advanced(advanced) => self.advance(advanced),
            Change::Leased(leased) => self.leases.add(leased),
            Change::Extended(extended) => self.leases.extend(extended),
            Change::Ended(ended) => {
                let is_done = ended.end() == LeaseEnd::Done;
                self.leases.end(ended, |lease, tags| {
                    if is_done {
                        let lane = lane_of(&mut self.lanes, lease.lane);
                        self.weight -= lane.close(lease.offsets(tags));
                    }
                });
            }
            Change::Failed(failed) => {
                let lane = lane_of(&mut self.lanes, failed.lane);
                let mark = failed.mark.clone().unwrap_or_default();
                for offset in unpack(&failed.offsets).flatten() {
                    self.weight += weight_of(&mark);
                    let old = lane.marks.insert(offset, mark.clone());
                    self.weight -= old.as_ref().map_or(0, weight_of);
                }
            }
            Change::Finished(finished) => {
                let lane = lane_of(&mut self.lanes, finished.lane);
                for run in unpack(&finished.offsets) {
                    if finished.out_of_order {
                        lane.disorder_end = lane.disorder_end.max(run.end);
                    }
                    if finished.lost {
                        lane.lost += run.end - run.start;
                        self.lost += run.end - run.start;
                    } else {
                        self.dead_lettered += run.end - run.start;
                    }
                }
                self.weight -= lane.close(unpack_spans(&finished.offsets));
            }
            Change::History(history) => {
                self.leases.restore(history);
                self.dead_lettered = history.dead_lettered;
                self.lost = history.lost;
                self.next_member = history.next_member;
                self.next_lane = history.next_lane;
            }
        }
    }

    fn define(&mut self, definition: &GroupDefinition) {
        let set = definition.settings.clone().unwrap_or_default();
        // A rescan under another filter would not find the same records again.
        let is_refiltered = set.filter.is_some() && set.filter != self.settings.filter;
        if self.settings.mode() != GroupMode::Keyed || is_refiltered {
            for lane in self.lanes.values_mut() {
                lane.disorder_end = lane.cursor;
            }
        }
        self.settings = in_force(&definition.name, &set);
        self.definition = definition.clone();
    }

    fn advance(&mut self, advanced: &LaneAdvanced) {
        let lane = lane_of(&mut self.lanes, advanced.lane);
        lane.cursor = advanced.cursor;
        lane.behind = advanced.behind;
        lane.lost += advanced.lost;
        self.lost += advanced.lost;
        lane.open.insert_all(unpack_spans(&advanced.opened));
        lane.open.remove_all(unpack_spans(&advanced.evicted));
        self.weight -= lane.parked.len() * PARKED_BYTES;
        lane.parked.extend(&advanced.parked);
        for key in &advanced.unparked {
            lane.parked.remove(key);
        }
        self.weight += lane.parked.len() * PARKED_BYTES;
    }

    /// The changes that build this state from nothing.
    pub fn save(&self) -> Vec<GroupChange> {
        let mut changes = vec![Change::Defined(self.definition.clone())];
        changes.extend(self.members.values().cloned().map(Change::Joined));
        for (&id, lane) in self.lanes.iter().collect::<BTreeMap<_, _>>() {
            changes.push(Change::LaneOpened(LaneOpened {
                lane: id,
                key: Some(lane.key.clone()),
                cursor: lane.cursor,
                lost: lane.lost,
                disorder_end: lane.disorder_end,
            }));
            changes.push(Change::Advanced(LaneAdvanced {
                lane: id,
                cursor: lane.cursor,
                opened: pack(lane.open.runs(ALL)),
                parked: lane.parked.iter().map(|(&key, &at)| (key, at)).collect(),
                behind: lane.behind,
                ..LaneAdvanced::default()
            }));
            let marks: Vec<_> = lane.marks.iter().collect();
            changes.extend(marks.chunk_by(|a, b| a.1 == b.1).map(|alike| {
                Change::Failed(RecordsFailed {
                    lane: id,
                    offsets: pack(alike.iter().map(|&(&offset, _)| one(offset))),
                    mark: Some(alike[0].1.clone()),
                })
            }));
        }
        let history = self.leases.save(&mut changes);
        changes.push(Change::History(GroupHistory {
            dead_lettered: self.dead_lettered,
            lost: self.lost,
            next_member: self.next_member,
            next_lane: self.next_lane,
            ..history
        }));
        let wrap = |kind| GroupChange { kind: Some(kind) };
        changes.into_iter().map(wrap).collect()
    }
}

fn lane_of(lanes: &mut HashMap<LaneId, Progress>, lane: LaneId) -> &mut Progress {
    lanes.get_mut(&lane).expect("a change names an open lane")
}
