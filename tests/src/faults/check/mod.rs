//! The checker: plain functions from what clients recorded to the promises that were broken.
//!
//! Every record has a value of its own, so a value names one write wherever it turns up.

mod groups;
mod held;
mod readers;
mod writes;

use std::fmt;

use stratalog_client::Error;

pub use groups::{Group, Lease, Settled, Verdict, group};
pub use held::{all_or_none, never_early};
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

impl Outcome {
    pub fn of<T>(answer: &Result<T, Error>) -> Self {
        match answer {
            Ok(_) => Self::Succeeded,
            Err(error) if error.is_outcome_unknown() => Self::Unknown,
            Err(_) => Self::Failed,
        }
    }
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
    /// A group delivered a record again after confirming that it was finished.
    Redelivered,
    /// Two live leases on one record, or on one key.
    TwoLeases,
    /// A group finished with a record that was neither acknowledged nor dead-lettered.
    Undelivered,
    /// A delayed record was read before its time.
    Early,
    HalfTransaction,
    ReplicasDiffer,
    /// A node panicked, or stopped without a cause.
    Crash,
    /// After healing, the cluster does not settle or a call does not succeed.
    NoProgress,
}

impl Kind {
    /// Whether records that are still on their way could explain it.
    pub fn may_pass(self) -> bool {
        use Kind::{HalfTransaction, Lost, NeverSeen, Undelivered};
        matches!(self, Lost | NeverSeen | Undelivered | HalfTransaction)
    }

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

impl Anomaly {
    /// Says whose it is.
    pub fn of(self, owner: &str) -> Self {
        self.kind.because(format!("{owner}: {}", self.detail))
    }
}

impl fmt::Display for Anomaly {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.detail)
    }
}
