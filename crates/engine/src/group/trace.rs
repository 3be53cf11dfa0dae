//! What a group has done with one record.

use stratalog_api::RecordView;
use stratalog_api::v1::{Cursor, DeadLetter, DeadReason, RecordState, RecordTrace};

use super::numbers::one;
use super::{Death, Group, LaneId, Origin, Source, key_hash};
use crate::routing::Filter;
use crate::stored::{DeadLetterSelector, RedrivePass};

impl Group {
    /// One trace for each reader of the record's partition. A group does not remember which of its
    /// finished records it dead-lettered: [`Self::trace_letter`] tells that.
    pub fn trace(&self, source: Source, offset: u64, record: RecordView<'_>) -> Vec<RecordTrace> {
        let is_left_out = (self.filter()).is_some_and(|filter| !Filter::new(filter).takes(record));
        let lanes = self
            .lanes_on(source)
            .filter(|id| !self.ledger.lanes[id].is_redrive());
        let trace = |id| {
            let mut trace = self.trace_in(id, offset, record);
            if is_left_out && !self.ledger.lanes[&id].open.contains(offset) {
                trace.set_state(RecordState::Filtered);
            }
            trace
        };
        lanes.map(trace).collect()
    }

    /// Whether any finished record may have a dead letter.
    pub fn has_dead_lettered(&self) -> bool {
        self.ledger.dead_lettered > 0
    }

    /// If this group wrote `letter`, which is `at` a place in the topic with id `topic`: the reader
    /// that gave the record up, and what has become of it since.
    pub fn trace_letter(
        &self,
        letter: RecordView<'_>,
        topic: u64,
        at: Cursor,
        append_time_ms: u64,
    ) -> Option<(String, RecordTrace)> {
        let death = Death::of(letter).filter(|death| death.group == self.ledger.name())?;
        let owner = (Origin::of(letter)?.topic, death.reader.as_str());
        let is_taken_by = |redrives: &[RedrivePass]| {
            let selector = DeadLetterSelector {
                group: death.group.clone(),
                redrives: redrives.to_vec(),
                ..DeadLetterSelector::default()
            };
            redrives.last().is_some_and(|pass| pass.topic == topic)
                && selector
                    .owner(letter, at.partition, at.offset, append_time_ms)
                    .is_some()
        };
        let partition = at.partition;
        let redriving = self.lanes_on(Source { topic, partition }).find(|id| {
            let key = &self.ledger.lanes[id].key;
            (self.topic_name(key.topic), key.reader.as_str()) == owner && is_taken_by(&key.redrives)
        });
        let mut trace = match redriving {
            Some(id) => self.trace_in(id, at.offset, letter),
            None if self.ledger.definition.redrives.chunks(1).any(is_taken_by) => {
                self.blank_trace(&death.reader, RecordState::Finished)
            }
            None => RecordTrace {
                attempts: death.attempts,
                last_error: String::from_utf8_lossy(&death.error).into_owned(),
                ..self.blank_trace(&death.reader, RecordState::DeadLettered)
            },
        };
        trace.dead_letter = Some(DeadLetter {
            topic: self.ledger.settings.dead_letter_topic().to_owned(),
            at: Some(at),
            reason: death.reason.into(),
            append_time_ms,
        });
        Some((death.reader, trace))
    }

    fn lanes_on(&self, source: Source) -> impl Iterator<Item = LaneId> {
        let lanes = self.sources.get(&source).map(|(_, lanes)| lanes);
        lanes.into_iter().flatten().copied()
    }

    fn blank_trace(&self, reader: &str, state: RecordState) -> RecordTrace {
        RecordTrace {
            group: self.ledger.name().to_owned(),
            consumer: reader.to_owned(),
            state: state.into(),
            ..RecordTrace::default()
        }
    }

    fn trace_in(&self, id: LaneId, offset: u64, record: RecordView<'_>) -> RecordTrace {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let mut trace = self.blank_trace(&progress.key.reader, RecordState::Waiting);
        if !progress.open.contains(offset) {
            let resume = progress.parked.get(&key_hash(record.key()));
            if offset < *resume.unwrap_or(&progress.cursor) {
                trace.set_state(RecordState::Finished);
            }
            return trace;
        }
        let mark = progress.marks.get(&offset).cloned().unwrap_or_default();
        trace.attempts = mark.attempts;
        trace.last_error = String::from_utf8_lossy(&mark.error).into_owned();
        let tag = self.tag_of(id, offset);
        if let Some((lease, _)) = tag.and_then(|tag| self.ledger.leases.held(one(tag)).next()) {
            trace.set_state(RecordState::Leased);
            trace
                .consumer
                .clone_from(&self.ledger.members[&lease.member].name);
        } else if lane.doomed.contains(offset) || mark.doom() != DeadReason::Unspecified {
            trace.set_state(RecordState::DeadLettered);
        } else if mark.due_ms > self.now.wall_ms {
            trace.set_state(RecordState::Retrying);
            trace.retry_time_ms = Some(mark.due_ms);
        }
        trace
    }
}
