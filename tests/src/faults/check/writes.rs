//! A topic in the end, against what its producers were told.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jiff::Timestamp;

use super::{Anomaly, Entry, Kind, Outcome, Place};
use crate::faults::history::now;

/// One record that a producer tried to store.
#[derive(Clone, Debug)]
pub struct Write {
    pub value: String,
    /// The key, if the record was sent in a way that promises the order of its key.
    pub ordered_by: Option<String>,
    pub outcome: Outcome,
    /// Where the broker said that it is.
    pub place: Option<Place>,
    /// A time before it was first sent.
    pub made: Timestamp,
}

impl Write {
    pub fn new(value: impl Into<String>) -> Self {
        Self {
            value: value.into(),
            ordered_by: None,
            outcome: Outcome::Unknown,
            place: None,
            made: now(),
        }
    }
}

/// A whole topic, read after healing.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The retained offsets of each partition.
    pub bounds: Vec<Range<u64>>,
    pub entries: BTreeMap<Place, Entry>,
}

impl Log {
    pub fn values(&self) -> HashSet<&String> {
        self.entries.values().map(|entry| &entry.value).collect()
    }

    fn has_trimmed(&self, place: Place) -> bool {
        let bounds = self.bounds.get(place.partition as usize);
        bounds.is_some_and(|bounds| place.offset < bounds.start)
    }
}

/// `writes` has each key's records in the order that they were sent.
pub fn writes(writes: &[Write], log: &Log) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let sent: HashSet<&str> = writes.iter().map(|write| &*write.value).collect();
    let mut places: HashMap<&str, Place> = HashMap::new();
    let mut before: Option<&Entry> = None;
    for entry in log.entries.values() {
        let Entry { value, place, .. } = entry;
        if !sent.contains(&**value) {
            found.push(Kind::NeverWritten.because(format!("{value} at {place}")));
        }
        if let Some(first) = places.insert(value, *place) {
            found.push(Kind::Doubled.because(format!("{value} at {first} and {place}")));
        }
        if let Some(before) = before.replace(entry)
            && before.place.partition == place.partition
            && before.append_time_ms > entry.append_time_ms
        {
            found.push(Kind::TimeWentBack.because(format!("{before:?}, then {entry:?}")));
        }
    }

    let mut promised: HashMap<Place, &str> = HashMap::new();
    let mut last_of_key = HashMap::new();
    for write in writes {
        let value = &*write.value;
        let stored = places.get(value).copied();
        if let Some(place) = write.place {
            let read = log.entries.get(&place).map(|entry| &*entry.value);
            let others = [promised.insert(place, value), read].into_iter().flatten();
            if let Some(other) = { others }.find(|&other| other != value) {
                found.push(Kind::OffsetReused.because(format!("{value} and {other} at {place}")));
            }
        }
        match (write.outcome, write.place, stored) {
            (Outcome::Failed, _, Some(stored)) => {
                found.push(Kind::RefusedButStored.because(format!("{value} at {stored}")));
            }
            (_, Some(place), Some(stored)) if place != stored => {
                let detail = format!("{value} was promised at {place}, and is at {stored}");
                found.push(Kind::Doubled.because(detail));
            }
            (Outcome::Succeeded, place, None) if !place.is_some_and(|at| log.has_trimmed(at)) => {
                found.push(Kind::Lost.because(format!("{write:?}")));
            }
            _ => {}
        }
        // A write with an unknown outcome may land at any time. Order across added partitions
        // shows only in a group.
        if let (Outcome::Succeeded, Some(key), Some(at)) =
            (write.outcome, &write.ordered_by, stored.or(write.place))
            && let Some((earlier, earlier_at)) =
                last_of_key.insert((key, at.partition), (value, at))
            && earlier_at > at
        {
            let detail = format!("{earlier} at {earlier_at} was sent before {value} at {at}");
            found.push(Kind::KeyOrder.because(detail));
        }
    }
    found
}
