use stratalog_api::v1::Retention;
use stratalog_api::v1::retention::Rule;

use super::retention::{AgeRule, fair_share};
use super::*;
use crate::stored::{Pins, Trim};

const DAY: u64 = 24 * 3600 * 1000;

fn sender(sequence: u64, layout: u32) -> Sender {
    Sender {
        producer: "p".into(),
        sequence,
        oldest_unanswered: sequence,
        layout,
    }
}

impl PartitionState {
    fn run(&mut self, kind: Kind, extent: Extent) {
        let kind = Some(kind);
        self.apply(
            &PartitionCommand {
                kind,
                ..PartitionCommand::default()
            },
            extent,
        );
        assert_eq!(PartitionState::restore(self.save()).as_ref(), Ok(&*self));
    }

    /// Sends ten records at `now_ms`, and returns their first offset.
    fn send(
        &mut self,
        sender: Sender,
        previous: Option<u64>,
        now_ms: u64,
    ) -> Result<u64, ErrorReason> {
        let checksum = sender.sequence as u32;
        if let Some(stored) = self
            .admit(&sender, previous, checksum, now_ms)
            .map_err(|e| e.reason())?
        {
            return Ok(stored.base_offset);
        }
        let extent = self.next_extent(10, checksum, now_ms);
        self.run(Kind::Produced(sender), extent);
        Ok(extent.base_offset)
    }

    fn pin(&mut self, offset: u64, refuse_at: Option<u64>) {
        let set = vec![Pin {
            group: 1,
            group_name: "g".into(),
            offset,
            refuse_at,
            term: 1,
            ephemeral: false,
        }];
        self.run(
            Kind::Pins(Pins {
                set,
                removed: vec![],
            }),
            Extent::default(),
        );
    }
}

#[test]
fn a_request_that_failed_is_stored_once_even_after_a_later_one() {
    let mut state = PartitionState::default();
    assert_eq!(state.send(sender(6, 4), None, 0), Ok(0));
    assert_eq!(state.send(sender(5, 4), None, 0), Ok(10));
    assert_eq!(state.send(sender(5, 4), None, 0), Ok(10));
    assert_eq!(state.send(sender(6, 4), None, 0), Ok(0));
    let reused = state.admit(&sender(6, 4), None, 99, 0).unwrap_err();
    assert_eq!(reused.reason(), ErrorReason::SequenceReused);
}

#[test]
fn a_forgotten_sequence_is_refused_and_never_taken_for_a_duplicate() {
    let mut state = PartitionState::default();
    for sequence in (0..40).step_by(2) {
        state.send(sender(sequence, 0), None, 0).unwrap();
    }
    for sequence in [2, 3] {
        let outcome = state.send(sender(sequence, 0), None, 0);
        assert_eq!(outcome, Err(ErrorReason::SequenceForgotten));
    }
}

#[test]
fn unanswered_sequences_are_remembered_for_the_retry_window() {
    let mut state = PartitionState::default();
    let pipelined = |sequence| Sender {
        oldest_unanswered: 0,
        ..sender(sequence, 0)
    };
    for sequence in 0..100 {
        state
            .send(pipelined(sequence), sequence.checked_sub(1), 0)
            .unwrap();
    }
    let other = |sequence| Sender {
        producer: "q".into(),
        ..sender(sequence, 0)
    };
    state.send(other(0), None, 15 * 60_000).unwrap();
    assert_eq!(state.send(pipelined(1), None, 15 * 60_000), Ok(10));
    state.send(other(1), None, 17 * 60_000).unwrap();
    assert_eq!(state.sequences.save().producers.len(), 1);
}

#[test]
fn too_many_producer_ids_are_refused_until_old_ones_are_forgotten() {
    let mut state = PartitionState::default();
    let numbered = |id: usize, sequence| Sender {
        producer: id.to_string().into(),
        ..sender(sequence, 0)
    };
    for id in 0..stratalog_api::limits::PRODUCER_IDS {
        (state.sequences).record(&numbered(id, 0), Extent::default(), None);
    }
    let refusal = state.admit(&sender(0, 0), None, 0, 0).unwrap_err();
    assert_eq!(refusal.reason(), ErrorReason::LimitExceeded);
    assert_eq!(state.admit(&numbered(7, 1), None, 0, 0), Ok(None));
    assert_eq!(state.send(sender(0, 0), None, 16 * 60_000), Ok(0));
    assert_eq!(state.sequences.save().producers.len(), 1);
}

#[test]
fn nothing_overtakes_its_predecessor_across_a_seal() {
    let mut state = PartitionState::default();
    assert_eq!(
        state.send(sender(2, 4), Some(1), 0),
        Err(ErrorReason::OutOfOrder)
    );
    assert_eq!(state.send(sender(1, 4), None, 0), Ok(0));
    state.run(Kind::Seal(8), Extent::default());
    assert_eq!(state.send(sender(1, 4), None, 0), Ok(0));
    assert_eq!(
        state.send(sender(2, 4), None, 0),
        Err(ErrorReason::StaleLayout)
    );
    assert_eq!(
        state.send(sender(2, 8), Some(1), 0),
        Err(ErrorReason::OutOfOrder)
    );
    assert_eq!(state.send(sender(1, 8), None, 0), Ok(10));
    assert_eq!(state.send(sender(2, 8), Some(1), 0), Ok(20));
    assert_eq!(state.sealed_at(), 10);
}

#[test]
fn append_times_never_fall() {
    let mut state = PartitionState::default();
    state.send(sender(0, 0), None, 5000).unwrap();
    assert_eq!(state.next_extent(1, 0, 1000).append_time_ms, 5000);
}

#[test]
fn a_full_backlog_refuses_new_records_but_answers_repeats() {
    let mut state = PartitionState::default();
    state.pin(0, Some(10));
    assert_eq!(state.send(sender(0, 0), None, 0), Ok(0));
    assert_eq!(
        state.send(sender(1, 0), None, 0),
        Err(ErrorReason::BacklogFull)
    );
    assert_eq!(state.send(sender(0, 0), None, 0), Ok(0));
}

#[test]
fn by_default_only_old_records_that_every_group_has_finished_go() {
    let mut state = PartitionState::default();
    state.send(sender(0, 0), None, DAY).unwrap();
    let default = AgeRule::from(None);
    assert_eq!(state.expiry(default, 100 * DAY), None, "it has no groups");
    let hard = AgeRule::from(Some(Retention {
        rule: Some(Rule::MaxAgeMs(DAY)),
    }));
    assert_eq!(state.expiry(hard, 3 * DAY), Some(2 * DAY));
    state.pin(4, None);
    assert_eq!(state.expiry(default, 8 * DAY), None, "it is not old enough");
    assert_eq!(state.expiry(default, 9 * DAY), Some(2 * DAY));
    let all = Trim {
        start: 10,
        oldest_ms: 2 * DAY,
    };
    assert_eq!(
        state.trim(all, true),
        Some(Trim {
            start: 4,
            oldest_ms: 0
        })
    );
    assert_eq!(state.trim(all, false), Some(all));
}

#[test]
fn a_size_limit_is_shared_by_need() {
    assert_eq!(fair_share(vec![10, 20, 30], 60), None);
    assert_eq!(fair_share(vec![0, 0, 500], 100), Some(100));
    assert_eq!(fair_share(vec![10, 500, 500], 100), Some(45));
}
