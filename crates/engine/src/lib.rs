//! Stratalog's rules, with no I/O and no clock.

pub mod access;
pub mod catalog;
pub mod group;
pub mod outbox;
pub mod partition;
pub mod routing;

/// What the logs and their snapshots hold, generated from `proto/stratalog/internal/engine`.
#[allow(clippy::all)]
pub mod stored {
    include!("generated/stratalog.internal.engine.rs");
}

/// Refuses a saved state whose format this release does not know.
pub fn check_version(what: &str, found: u32, known: u32) -> Result<(), String> {
    match found == known {
        true => Ok(()),
        false => Err(format!(
            "the {what} was saved in format version {found}, and this release reads version {known}"
        )),
    }
}
