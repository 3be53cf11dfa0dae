//! What a group's consumers were given and what they were told, against its topic in the end.
//!
//! A group numbers its deliveries with tags, so tags order leases as the broker saw them.

use std::collections::HashMap;

use jiff::Timestamp;
use stratalog_client::v1::GroupMode;

use super::{Anomaly, Kind, Log, Outcome, Place, Write, writes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Retry,
    Reject,
}

/// One record, as one consumer got it once.
#[derive(Clone, Debug)]
pub struct Lease {
    pub consumer: String,
    pub tag: u64,
    pub value: String,
    pub place: Place,
    pub received: Timestamp,
    pub settled: Option<Settled>,
}

#[derive(Clone, Copy, Debug)]
pub struct Settled {
    pub verdict: Verdict,
    /// When the consumer first sent it.
    pub began: Timestamp,
    pub outcome: Outcome,
}

impl Lease {
    fn is_confirmed(&self, verdict: Verdict) -> bool {
        (self.settled).is_some_and(|it| (it.verdict, it.outcome) == (verdict, Outcome::Succeeded))
    }

    fn may_be_done(&self) -> bool {
        (self.settled)
            .is_some_and(|it| it.verdict == Verdict::Done && it.outcome != Outcome::Failed)
    }

    /// Whether the broker confirmed this lease as live at a time after `other` was received.
    fn outlived_the_start_of(&self, other: &Lease) -> bool {
        let is_finished = self.is_confirmed(Verdict::Done) || self.is_confirmed(Verdict::Reject);
        is_finished && self.settled.is_some_and(|it| it.began > other.received)
    }
}

/// A group that has finished with its topic. A `broadcast` group is one for each consumer.
pub struct Group<'a> {
    pub mode: GroupMode,
    /// What was produced, with each key's records in the order that they were sent.
    pub writes: &'a [Write],
    pub log: &'a Log,
    pub leases: &'a [Lease],
    pub dead_letters: &'a Log,
}

pub fn group(group: &Group) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let mut leases = Vec::from_iter(group.leases);
    leases.sort_by_key(|lease| lease.tag);
    let mut by_value: HashMap<&str, Vec<&Lease>> = HashMap::new();
    for lease in leases {
        let stored = group.log.entries.get(&lease.place);
        if stored.is_none_or(|entry| entry.value != lease.value) {
            found.push(Kind::OffsetReused.because(format!("{lease:?}, later {stored:?}")));
        }
        let earlier = by_value.entry(&lease.value).or_default();
        let finished = earlier.iter().find(|earlier| {
            earlier.is_confirmed(Verdict::Done) || earlier.is_confirmed(Verdict::Reject)
        });
        if let Some(finished) = finished {
            let kind = match finished.outlived_the_start_of(lease) {
                true => Kind::TwoLeases,
                false => Kind::Redelivered,
            };
            found.push(kind.because(format!("{finished:?}, then {lease:?}")));
        }
        earlier.push(lease);
    }
    found.extend(fates(group, &by_value));
    if group.mode != GroupMode::Shared {
        found.extend(key_order(group, &by_value));
    }
    found
}

/// Each record was acknowledged, or else is a dead letter, once.
fn fates(group: &Group, by_value: &HashMap<&str, Vec<&Lease>>) -> Vec<Anomaly> {
    let dead_letter = |value: &String| {
        let leases = by_value.get(&**value).map_or(&[][..], Vec::as_slice);
        let outcome = if leases.iter().any(|it| it.is_confirmed(Verdict::Done)) {
            Outcome::Failed
        } else if leases.iter().any(|it| it.may_be_done()) {
            Outcome::Unknown
        } else {
            Outcome::Succeeded
        };
        Write {
            outcome,
            ..Write::new(value)
        }
    };
    let expected = group.log.entries.values();
    let expected = Vec::from_iter(expected.map(|entry| dead_letter(&entry.value)));
    let mut found = writes(&expected, group.dead_letters);
    for anomaly in &mut found {
        anomaly.detail = format!("as a dead letter, {}", anomaly.detail);
        if anomaly.kind == Kind::Lost {
            anomaly.kind = Kind::Undelivered;
        }
    }
    found
}

fn key_order(group: &Group, by_value: &HashMap<&str, Vec<&Lease>>) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let mut last_of_key: HashMap<&str, &Lease> = HashMap::new();
    for write in group.writes {
        let (Outcome::Succeeded, Some(key), Some(leases)) = (
            write.outcome,
            &write.ordered_by,
            by_value.get(&*write.value),
        ) else {
            continue;
        };
        let last = leases[leases.len() - 1];
        let Some(before) = last_of_key.insert(key, last) else {
            continue;
        };
        // The owner of a partition holds many of its records, and after a failure gets them all again.
        let is_keyed = group.mode == GroupMode::Keyed;
        let lease = if is_keyed { leases[0] } else { last };
        let detail = || format!("key {key}: {before:?}, then {lease:?}");
        if lease.tag < before.tag {
            found.push(Kind::KeyOrder.because(detail()));
        } else if (is_keyed || lease.consumer != before.consumer)
            && before.outlived_the_start_of(lease)
        {
            found.push(Kind::TwoLeases.because(detail()));
        }
    }
    found
}
