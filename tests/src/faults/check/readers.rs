//! What readers saw during the faults, and what replicas hold after them, against the topic in the end.

use std::collections::HashMap;

use super::{Anomaly, Entry, Kind, Log, Place};

/// One step of a reader that began at offset 0 of every partition.
#[derive(Clone, Debug)]
pub enum Reading {
    Record(Entry),
    /// The broker said that the partition now starts here.
    Trimmed(Place),
}

pub fn reader(readings: &[Reading], log: &Log) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let mut next = vec![0; log.bounds.len()];
    for reading in readings {
        let (Reading::Record(Entry { place, .. }) | Reading::Trimmed(place)) = reading;
        let partition = place.partition as usize;
        let Some(bounds) = log.bounds.get(partition) else {
            found.push(Kind::Lost.because(format!("the partition of {reading:?}")));
            continue;
        };
        let detail = || format!("{reading:?} where offset {} was due", next[partition]);
        if place.offset < next[partition] {
            found.push(Kind::ReaderWentBack.because(detail()));
        }
        let Reading::Record(entry) = reading else {
            if place.offset > bounds.start {
                found.push(Kind::ReaderSkipped.because(detail()));
            }
            next[partition] = place.offset;
            continue;
        };
        if place.offset > next[partition] {
            found.push(Kind::ReaderSkipped.because(detail()));
        }
        next[partition] = place.offset + 1;
        match log.entries.get(place) {
            Some(kept) if kept != entry => {
                found.push(Kind::OffsetReused.because(format!("{entry:?}, later {kept:?}")));
            }
            None if place.offset >= bounds.start => {
                found.push(Kind::Lost.because(format!("{entry:?} was read, and is gone")));
            }
            _ => {}
        }
    }
    for (partition, (next, bounds)) in next.iter().zip(&log.bounds).enumerate() {
        if *next.max(&bounds.start) < bounds.end {
            let detail = format!("offsets {next}..{} of partition {partition}", bounds.end);
            found.push(Kind::NeverSeen.because(detail));
        }
    }
    found
}

/// The end of a partition, as it was given just after a write there was acknowledged.
#[derive(Clone, Debug)]
pub struct End {
    pub acknowledged: Place,
    pub end: u64,
}

pub fn ends(ends: &[End]) -> Vec<Anomaly> {
    let stale = ends.iter().filter(|it| it.end <= it.acknowledged.offset);
    (stale.map(|end| Kind::StaleEnd.because(format!("{end:?}")))).collect()
}

/// One node's own copy of a partition.
#[derive(Clone, Debug)]
pub struct Replica {
    pub topic: String,
    pub partition: u32,
    pub node: u32,
    pub entries: Vec<Entry>,
}

pub fn replicas(replicas: &[Replica]) -> Vec<Anomaly> {
    let mut firsts = HashMap::new();
    let mut found = Vec::new();
    for replica in replicas {
        let partition = (&replica.topic, replica.partition);
        let first = *firsts.entry(partition).or_insert(replica);
        let length = first.entries.len().max(replica.entries.len());
        let mut pairs = (0..length).map(|at| (first.entries.get(at), replica.entries.get(at)));
        if let Some((one, other)) = pairs.find(|(one, other)| one != other) {
            found.push(Kind::ReplicasDiffer.because(format!(
                "in {}, node {} has {one:?} and node {} has {other:?}",
                replica.topic, first.node, replica.node
            )));
        }
    }
    found
}
