//! What can go wrong, sorted by what the caller does next.

use std::path::PathBuf;

use crate::LogId;

/// Called once everything that a log was given up to this write is durable, or never will be.
///
/// It runs on one of the store's threads or inside the call that was given it, so it must be quick.
pub type Done = Box<dyn FnOnce(Result<(), Error>) + Send>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Stop the other process, or choose another directory.
    #[error("the data directory {} is in use by another process", .0.display())]
    Locked(PathBuf),
    /// Fix the call or its input. Nothing was stored.
    #[error("{0}")]
    Invalid(String),
    /// Free some space and try again. Nothing was harmed.
    #[error("the disk is full: {0}")]
    Full(String),
    /// Try again. Nothing was harmed.
    #[error("{0}")]
    Io(String),
    /// Drop the handle.
    #[error("log {0} was deleted")]
    Deleted(LogId),
    /// Drop the handle.
    #[error("the store is closed")]
    Closed,
    /// Repair this log from a peer, or salvage or delete it. The other logs are sound.
    #[error("log {log} is damaged: {detail}")]
    Damaged { log: LogId, detail: String },
    /// Votes or acknowledged frames of any log may be missing: rejoin as a new node, or salvage.
    #[error("the store is damaged: {0}")]
    StoreDamaged(String),
    /// Restart the process, which recovers everything that was acknowledged.
    #[error("the store has stopped: {0}")]
    Failed(String),
}
