//! Stratalog's storage: one journal, and segments for each log.
//!
//! A write changes a log's `contents` in memory and joins its pending `delta`. The `commit`
//! thread makes the deltas of all logs durable with one write to the `journal`. Frames reach
//! their `segment` later, or first if they are many (`flush`). A `checkpoint` frees the
//! journal, and `recovery` replays the journal over it. `docs/storage-format.md` has the bytes.

mod buffer;
mod checkpoint;
mod chores;
mod codec;
mod commit;
mod contents;
mod cursor;
mod delta;
mod direct;
mod disk;
mod error;
mod flush;
mod frame;
mod ids;
mod journal;
mod keeper;
mod log;
mod maps;
pub mod offline;
mod options;
mod queue;
mod read;
mod read_buffers;
mod recovery;
mod scan;
mod scheduling;
mod scrub;
mod segment;
mod shared;
mod slot;
mod space;
mod staging;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod unsynced;
mod writer;

pub use error::{Done, Error};
pub use frame::{Body, Frame, FrameKind};
pub use ids::{EntryId, LogId, LogIndex, Offset, Vote};
pub use log::Log;
pub use options::Options;
pub use read_buffers::{Joiner, ReadBuffers};
pub use scan::Gap;
pub use staging::Staging;
pub use store::Store;
