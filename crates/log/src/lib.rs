//! Stratalog's storage: one journal, and segments for each log.

mod error;
mod frame;
mod ids;

pub use error::{Done, Error};
pub use frame::{Body, Frame, FrameKind};
pub use ids::{EntryId, LogId, LogIndex, Offset, Vote};
