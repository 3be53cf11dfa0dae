//! Records that the broker holds back until a time or a decision. That each arrives once, or never
//! if it was called off, is checked by [`writes`](super::writes).

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{Anomaly, Kind, Log};

/// `due` is each value's earliest time, and `seen` when a reader first had it, both by the true clock.
pub fn never_early(
    due: &HashMap<String, Timestamp>,
    seen: &HashMap<String, Timestamp>,
) -> Vec<Anomaly> {
    let early = seen.iter().filter_map(|(value, seen)| {
        let due = due.get(value).filter(|&due| seen < due)?;
        Some(Kind::Early.because(format!("{value} was due at {due}, and read at {seen}")))
    });
    early.collect()
}

/// Of each of `units`, all values are in `logs` or none is.
pub fn all_or_none(units: &[Vec<String>], logs: &[Log]) -> Vec<Anomaly> {
    let stored: HashSet<&String> = logs.iter().flat_map(Log::values).collect();
    let halves = units.iter().filter_map(|unit| {
        let (present, absent): (Vec<_>, Vec<_>) = unit.iter().partition(|it| stored.contains(it));
        let is_half = !present.is_empty() && !absent.is_empty();
        is_half.then(|| Kind::HalfTransaction.because(format!("{present:?} without {absent:?}")))
    });
    halves.collect()
}
