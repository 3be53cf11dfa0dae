//! Key order across added partitions.
//!
//! Adding partitions moves keys, and seals each old partition at the offset where that happened. In
//! every mode but `shared`, a reader passes no seal until it has finished with all that is before them.

use std::collections::BTreeMap;
use std::mem::take;

use stratalog_api::v1::GroupMode;

use super::Group;
use super::lane::Lane;
use super::ledger::Progress;

impl Group {
    /// Tells the group where a topic's partitions ended under each earlier partition count, oldest
    /// first. Call it before showing the group any record past them.
    pub fn set_seals(&mut self, topic: u64, seals: Vec<Vec<u64>>) {
        if self.seals.get(&topic).map_or(0, Vec::len) != seals.len() {
            self.seals.insert(topic, seals);
            self.may_pass_seals = true;
        }
    }

    pub(super) fn update_gates(&mut self) {
        if self.seals.is_empty() {
            return;
        }
        let is_at_gate = |(lane, progress): (&Lane, &Progress)| {
            lane.gate.is_some_and(|gate| gate <= progress.floor())
        };
        let stirred = self.stirred.iter();
        let mut stirred =
            stirred.filter_map(|id| self.lanes.get(id).zip(self.ledger.lanes.get(id)));
        if !take(&mut self.may_pass_seals) && !stirred.any(is_at_gate) {
            return;
        }
        let lanes =
            self.lane_ids(|lane| !lane.is_redrive() && self.seals.contains_key(&lane.key.topic));
        let seal_of = |lane: &Progress, stage: usize| {
            let seals = self.seals[&lane.key.topic].get(stage)?;
            Some(seals.get(lane.key.partition as usize).copied().unwrap_or(0))
        };
        // For each reader and topic, how many sets of seals all of its lanes have reached.
        let mut stages: BTreeMap<(&str, u64), usize> = BTreeMap::new();
        for lane in lanes.iter().map(|id| &self.ledger.lanes[id]) {
            let floor = lane.floor();
            let reached =
                (0..).take_while(|&stage| seal_of(lane, stage).is_some_and(|seal| seal <= floor));
            let stage = stages
                .entry((&lane.key.reader, lane.key.topic))
                .or_insert(usize::MAX);
            *stage = reached.count().min(*stage);
        }
        let gates = lanes.into_iter().map(|id| {
            let lane = &self.ledger.lanes[&id];
            let gate = seal_of(lane, stages[&(lane.key.reader.as_str(), lane.key.topic)]);
            (id, gate.filter(|_| self.mode() != GroupMode::Shared))
        });
        for (id, gate) in gates.collect::<Vec<_>>() {
            if std::mem::replace(&mut self.lane(id).0.gate, gate) != gate {
                self.stir(id);
            }
        }
    }
}
