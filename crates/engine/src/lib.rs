//! Stratalog's rules, with no I/O and no clock.

pub mod outbox;

/// What the logs and their snapshots hold, generated from `proto/stratalog/internal/engine`.
#[allow(clippy::all)]
pub mod stored {
    include!("generated/stratalog.internal.engine.rs");
}
