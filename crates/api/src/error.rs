//! The one error type of the broker and the client, sorted by what the caller can do next.

use std::fmt;
use std::sync::Arc;

use crate::v1::{self, ErrorReason};

/// Why a call failed, whether it may be sent again, and whether it may have taken effect.
#[derive(Clone, PartialEq)]
pub struct Error(Arc<v1::Error>);

impl Error {
    /// A failure that had no effect. It is safe to retry if `reason` is one that passes by itself:
    /// `NotLeader`, `Unavailable` or `OutOfOrder`. `SequenceForgotten` has an unknown outcome.
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        use ErrorReason::{NotLeader, OutOfOrder, SequenceForgotten, Unavailable};
        Self::from(v1::Error {
            reason: reason.into(),
            message: message.into(),
            retry_safe: matches!(reason, NotLeader | Unavailable | OutOfOrder),
            outcome_unknown: reason == SequenceForgotten,
            ..Default::default()
        })
    }

    /// The stable name of the failure.
    pub fn reason(&self) -> ErrorReason {
        self.0.reason()
    }

    /// The cause and the next step, for people.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the same call may succeed later, and cannot store anything twice.
    pub fn is_retry_safe(&self) -> bool {
        self.0.retry_safe
    }

    /// Whether the call may have taken effect all the same.
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.outcome_unknown
    }

    /// With `NotLeader`: the node that leads, if it is known.
    pub fn leader(&self) -> Option<u32> {
        self.0.leader
    }

    /// With a produce that failed in part: the records that were stored.
    pub fn stored(&self) -> &[v1::Placement] {
        &self.0.stored
    }

    /// With `OffsetOutOfRange`: the partition and its nearest valid offset.
    pub fn nearest(&self) -> Option<v1::Cursor> {
        self.0.nearest
    }

    /// With `LeaseLost`: the receipts that were refused.
    pub fn refused(&self) -> &[v1::Receipt] {
        &self.0.refused
    }

    /// Lists the receipts that an acknowledgement refused.
    #[must_use]
    pub fn with_refused(self, refused: Vec<v1::Receipt>) -> Self {
        self.with(|error| error.refused = refused)
    }

    /// Says that the call may have taken effect.
    #[must_use]
    pub fn outcome_unknown(self) -> Self {
        self.with(|error| error.outcome_unknown = true)
    }

    /// Says that sending the call again could store something twice, or cannot help.
    #[must_use]
    pub fn not_retry_safe(self) -> Self {
        self.with(|error| error.retry_safe = false)
    }

    /// For a call that must not take effect twice: it is not safe to retry if any of it may have.
    #[must_use]
    pub fn not_retry_safe_if_applied(self) -> Self {
        let may_have_applied = self.is_outcome_unknown() || !self.stored().is_empty();
        self.with(|error| error.retry_safe &= !may_have_applied)
    }

    /// Names the node that leads.
    #[must_use]
    pub fn with_leader(self, leader: Option<u32>) -> Self {
        self.with(|error| error.leader = leader)
    }

    /// Lists what a produce stored before it failed.
    #[must_use]
    pub fn with_stored(self, stored: Vec<v1::Placement>) -> Self {
        self.with(|error| error.stored = stored)
    }

    /// Names the valid offset that is nearest to the one asked for.
    #[must_use]
    pub fn with_nearest(self, nearest: v1::Cursor) -> Self {
        self.with(|error| error.nearest = Some(nearest))
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn with_context(self, context: impl fmt::Display) -> Self {
        self.with(|error| error.message = format!("{context}: {}", error.message))
    }

    fn with(mut self, change: impl FnOnce(&mut v1::Error)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        Self(Arc::new(error))
    }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        Arc::unwrap_or_clone(error.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Error {}
