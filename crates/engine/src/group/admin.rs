//! What operators do to a group: change its topics and settings, seek, skip and redrive.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use stratalog_api::Error;
use stratalog_api::v1::{DeadReason, ErrorReason, GroupMode, GroupSettings, Move};

use super::ledger::{Change, Progress};
use super::members::takes;
use super::numbers::one;
use super::retry::Fault;
use super::settings::merge;
use super::{Group, LaneId, Source};
use crate::stored::{GroupDefinition, GroupTopic, LaneKey, LaneOpened, LeaseEnd, RedrivePass};

/// Which lanes an operator means. What is not set matches all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target<'a> {
    pub topic: Option<u64>,
    pub partition: Option<u32>,
    pub reader: Option<&'a str>,
}

impl Target<'_> {
    fn matches(&self, lane: &Progress) -> bool {
        self.topic.is_none_or(|topic| topic == lane.key.topic)
            && self
                .partition
                .is_none_or(|partition| partition == lane.key.partition)
            && self.reader.is_none_or(|reader| reader == lane.key.reader)
    }
}

fn refusal<T>(message: String) -> Result<T, Error> {
    Err(Error::new(ErrorReason::FailedPrecondition, message))
}

impl Group {
    pub(super) fn topic_name(&self, id: u64) -> &str {
        let topic = self
            .ledger
            .definition
            .topics
            .iter()
            .find(|topic| topic.id == id);
        topic.map_or("", |topic| &topic.name)
    }

    fn redefine(&mut self, change: impl FnOnce(&mut GroupDefinition)) {
        let mut definition = self.ledger.definition.clone();
        change(&mut definition);
        if definition != self.ledger.definition {
            self.record(Change::Defined(definition));
        }
    }

    /// Adds a topic, or the partitions of it that the group lacks.
    pub fn add_topic(&mut self, topic: GroupTopic) {
        self.redefine(|definition| {
            match definition
                .topics
                .iter_mut()
                .find(|known| known.id == topic.id)
            {
                Some(known) => {
                    let added = topic.starts.into_iter().skip(known.starts.len());
                    known.starts.extend(added);
                }
                None => definition.topics.push(topic),
            }
        });
        self.open_missing_lanes();
    }

    /// Forgets a topic that has been deleted, whether the group read it or redrove from it.
    pub fn drop_topic(&mut self, id: u64) {
        for lane in self.lane_ids(|lane| lane.key.topic == id || lane.source().topic == id) {
            self.close_lane(lane);
        }
        self.sources.retain(|source, _| source.topic != id);
        self.redefine(|definition| definition.topics.retain(|topic| topic.id != id));
        self.news.woken.extend(self.members.keys());
    }

    pub(super) fn open_missing_lanes(&mut self) {
        let lanes = self.ledger.lanes.values().filter(|lane| !lane.is_redrive());
        let open: BTreeSet<_> = lanes
            .map(|lane| (lane.key.reader.as_str(), lane.source()))
            .collect();
        let mut missing = Vec::new();
        for topic in &self.ledger.definition.topics {
            let takers = self
                .ledger
                .members
                .values()
                .filter(|member| takes(member, topic.id));
            let readers = match self.mode() {
                GroupMode::Broadcast => {
                    // A name that is away needs added partitions to be kept for it too.
                    let known = open.iter().filter(|(_, source)| source.topic == topic.id);
                    let present = takers.map(|member| member.name.as_str());
                    present.chain(known.map(|&(reader, _)| reader)).collect()
                }
                _ => BTreeSet::from([""]),
            };
            for reader in readers {
                for (partition, &start) in (0..).zip(&topic.starts) {
                    let topic = topic.id;
                    if !open.contains(&(reader, Source { topic, partition })) {
                        let reader = reader.to_owned();
                        missing.push((
                            LaneKey {
                                topic,
                                partition,
                                reader,
                                redrives: Vec::new(),
                            },
                            start,
                        ));
                    }
                }
            }
        }
        for (key, start) in missing {
            self.open_lane(key, start);
        }
    }

    /// Changes the settings that are set. They have passed [`check_settings`](super::check_settings).
    pub fn alter(&mut self, change: GroupSettings) -> Result<(), Error> {
        let old = self.ledger.settings.clone();
        let is_broadcast = |mode| mode == GroupMode::Broadcast;
        if change.mode != 0 && is_broadcast(change.mode()) != is_broadcast(old.mode()) {
            return refusal(
                "a group cannot change to or from broadcast mode, which keeps a position for each \
                 consumer: create another group, and seek it"
                    .to_owned(),
            );
        }
        let is_refiltered = change.filter.is_some() && change.filter != old.filter;
        if is_refiltered
            && self
                .ledger
                .lanes
                .values()
                .any(|lane| !lane.parked.is_empty())
        {
            return refusal(
                "the filter cannot change while keys have long queues of records that it took: let \
                 the group catch up, or seek it"
                    .to_owned(),
            );
        }
        self.redefine(|definition| {
            let set = definition.settings.take().unwrap_or_default();
            definition.settings = Some(merge(set, change));
        });
        let new = &self.ledger.settings;
        let is_reindexed = is_refiltered || (new.mode, new.ttl_ms) != (old.mode, old.ttl_ms);
        for id in self.lane_ids(|_| true) {
            self.lane(id).0.is_overflowing = false;
            if is_reindexed {
                self.reindex(id);
            }
        }
        for (&id, member) in &mut self.members {
            member.version += 1;
            self.news.woken.push(id);
        }
        (self.is_unbalanced, self.may_overflow) = (true, true);
        self.whet_all();
        Ok(())
    }

    /// Checks that a name that an operator gave has a position of its own.
    pub fn check_reader(&self, reader: &str) -> Result<(), Error> {
        if self.mode() != GroupMode::Broadcast {
            return refusal("only a broadcast group has a position for each consumer".to_owned());
        }
        if !self
            .ledger
            .lanes
            .values()
            .any(|lane| lane.key.reader == reader)
        {
            return refusal(format!(
                "the group has no position for a consumer named {reader:?}"
            ));
        }
        Ok(())
    }

    /// Forgets a name of a broadcast group.
    pub fn drop_reader(&mut self, reader: &str) {
        if let Some(&id) = self.names.get(reader) {
            self.leave(id);
        }
        for id in self.lane_ids(|lane| lane.key.reader == reader) {
            self.close_lane(id);
        }
    }

    /// Moves the lanes of some partitions, all of them or one reader's.
    pub fn seek(
        &mut self,
        to: &BTreeMap<Source, u64>,
        reader: Option<&str>,
        is_dry: bool,
    ) -> Vec<Move> {
        let target = Target {
            reader,
            ..Target::default()
        };
        let mut moves = Vec::new();
        for id in self.lane_ids(|lane| !lane.is_redrive() && target.matches(lane)) {
            let progress = &self.ledger.lanes[&id];
            let Some(&cursor) = to.get(&progress.source()) else {
                continue;
            };
            moves.push(Move {
                topic: self.topic_name(progress.key.topic).to_owned(),
                partition: progress.key.partition,
                consumer: progress.key.reader.clone(),
                from_offset: progress.floor(),
                to_offset: cursor,
            });
            if !is_dry {
                let (key, lost) = (Some(progress.key.clone()), progress.lost);
                self.recall_lane(id);
                self.record(Change::LaneOpened(LaneOpened {
                    lane: id,
                    key,
                    cursor,
                    lost,
                    disorder_end: 0,
                }));
                self.reindex(id);
            }
        }
        if !is_dry && reader.is_none() {
            self.redefine(|definition| {
                for topic in &mut definition.topics {
                    for (partition, start) in (0..).zip(&mut topic.starts) {
                        *start = *to
                            .get(&Source {
                                topic: topic.id,
                                partition,
                            })
                            .unwrap_or(start);
                    }
                }
            });
        }
        self.may_overflow = true;
        moves
    }

    /// Dooms the record at `offset`, or else every record that has failed. Returns how many.
    pub fn skip(&mut self, target: Target<'_>, offset: Option<u64>) -> Result<u64, Error> {
        let is_narrow = offset.is_some() || target.partition.is_some();
        let lanes = self.lane_ids(|lane| target.matches(lane) && !(is_narrow && lane.is_redrive()));
        let mut skipped = 0;
        for &id in &lanes {
            let offsets = match offset {
                Some(_) if lanes.len() > 1 => {
                    let message = "an offset needs its topic and partition, and in a broadcast group its consumer";
                    return Err(Error::new(ErrorReason::InvalidArgument, message));
                }
                Some(offset) => vec![self.reach(id, offset)?],
                None => self.ledger.lanes[&id].marks.keys().copied().collect(),
            };
            for offset in offsets {
                let mark = self.ledger.lanes[&id]
                    .marks
                    .get(&offset)
                    .cloned()
                    .unwrap_or_default();
                if mark.doom() == DeadReason::Unspecified
                    && !self.lanes[&id].doomed.contains(offset)
                {
                    let tag = self.tag_of(id, offset).map(one);
                    self.end_tags(tag.into_iter().collect(), LeaseEnd::Taken);
                    let error = Some(mark.error).filter(|error| !error.is_empty());
                    let error = error.unwrap_or(Bytes::from_static(b"skipped by an operator"));
                    let fault = Fault::Doomed {
                        reason: DeadReason::Rejected,
                        counts: false,
                    };
                    self.mark(id, vec![one(offset)], fault, &error);
                    skipped += 1;
                }
            }
        }
        Ok(skipped)
    }

    /// Makes sure that a record is open.
    fn reach(&mut self, id: LaneId, offset: u64) -> Result<u64, Error> {
        let (lane, progress) = self.lane(id);
        let (end, ahead) = (
            lane.end(progress),
            (offset.saturating_add(1)).saturating_sub(progress.cursor),
        );
        if offset < end && ahead <= self.lane_window() {
            self.open_plainly(id, ahead);
            self.stir(id);
        }
        let progress = &self.ledger.lanes[&id];
        match offset {
            _ if progress.open.contains(offset) => Ok(offset),
            _ if offset >= end => refusal(format!(
                "there is no record at offset {offset}: the partition ends at {end}"
            )),
            _ if offset < progress.floor() => {
                refusal(format!("the group has finished with offset {offset}"))
            }
            _ => refusal(format!(
                "offset {offset} is not in the group's way: it is finished, or has not been reached"
            )),
        }
    }

    /// The live tag of a leased record.
    pub(super) fn tag_of(&self, id: LaneId, offset: u64) -> Option<u64> {
        let (lane, leases) = (&self.lanes[&id], &self.ledger.leases);
        let candidates = lane.leases.iter().filter(|_| lane.leased.contains(offset));
        candidates
            .filter_map(|&tag| leases.get(tag))
            .find_map(|lease| {
                let tag = lease.tags_before(offset).end;
                (lease.tags_before(offset + 1).end > tag && leases.live.contains(tag))
                    .then_some(tag)
            })
    }

    /// Starts a redrive. `found` has the first offset of the dead letters that it takes, by their topic's
    /// name, their reader and their partition in the dead-letter topic.
    pub fn redrive(&mut self, pass: RedrivePass, found: &BTreeMap<(String, String, u32), u64>) {
        let takes_all =
            pass.reasons.is_empty() && pass.since_ms.is_none() && pass.until_ms.is_none();
        let mut redrives = self.ledger.definition.redrives.clone();
        redrives.push(pass.clone());
        for ((name, reader, partition), &first) in found {
            let topics = &self.ledger.definition.topics;
            if let Some(topic) = topics.iter().find(|topic| topic.name == *name) {
                let key = LaneKey {
                    topic: topic.id,
                    partition: *partition,
                    reader: reader.clone(),
                    redrives: redrives.clone(),
                };
                self.open_lane(key, first);
            }
        }
        self.redefine(|definition| {
            definition
                .redrives
                .retain(|earlier| !takes_all || earlier.topic != pass.topic);
            definition.redrives.push(pass);
        });
    }
}
