//! The checker: plain functions from what clients recorded to the promises that were broken.
//!
//! Every record has a value of its own, so a value names one write wherever it turns up.

mod readers;
mod writes;

use std::fmt;

pub use readers::{End, Reading, Replica, ends, reader, replicas};
pub use writes::{Log, Write, writes};

/// What a caller knows of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    /// The broker said that it had no effect.
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub partition: u32,
    pub offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.partition, self.offset)
    }
}

/// A record as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub place: Place,
    pub value: String,
    pub append_time_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// An acknowledged record is not in its topic.
    Lost,
    /// A stored record never reached a reader.
    NeverSeen,
    /// One value is at two offsets.
    Doubled,
    /// Two values were seen or promised at one offset.
    OffsetReused,
    /// A record that was refused, rolled back or cancelled is in its topic.
    RefusedButStored,
    /// A record that nobody sent, such as one with damaged bytes.
    NeverWritten,
    KeyOrder,
    TimeWentBack,
    ReaderSkipped,
    ReaderWentBack,
    /// The end of a partition was said to be before a record that was already acknowledged.
    StaleEnd,
    ReplicasDiffer,
    /// A node panicked, or stopped without a cause.
    Crash,
    /// After healing, the cluster does not settle or a call does not succeed.
    NoProgress,
}

impl Kind {
    pub fn because(self, detail: impl Into<String>) -> Anomaly {
        let detail = detail.into();
        Anomaly { kind: self, detail }
    }
}

/// A broken promise.
#[derive(Clone, Debug)]
pub struct Anomaly {
    pub kind: Kind,
    pub detail: String,
}

impl fmt::Display for Anomaly {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.detail)
    }
}
