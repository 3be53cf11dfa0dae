//! What a replicated log asks of the state on top of it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use stratalog_log::{Body, Offset};

use crate::Leadership;

/// One entry, as the state on top of a log sees it.
///
/// Among a log's commands with records, offsets must rise and append times must never fall.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub base_offset: Offset,
    /// How many records `body` holds. Only commands with records can be read back by offset.
    pub count: u32,
    /// Unix time in milliseconds.
    pub append_time: u64,
    pub encoding: u8,
    /// All that [`Machine::apply`] needs to know.
    pub meta: Bytes,
    pub body: Body,
}

impl Command {
    /// A command without records.
    pub fn of(meta: &impl prost::Message) -> Command {
        Command {
            meta: meta.encode_to_vec().into(),
            ..Command::default()
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records at {}", self.count, self.base_offset)
    }
}

/// The state on top of one replica. Its methods run on async workers, so they must not block.
pub trait Machine: Send + Sync + 'static {
    /// Takes committed commands in log order. Their bodies are empty, with the checksum kept.
    fn apply(&self, commands: &[Command]);

    /// The state after everything applied so far.
    fn save(&self) -> Bytes;

    /// Replaces the state with a saved one, from this replica or another.
    fn restore(&self, saved: Bytes) -> Result<(), String>;

    /// The first record that is still needed. Segments before it are freed.
    fn keep_from(&self) -> Offset;

    /// Whether somebody waits on followers for new commits, so that news of them must not be held back.
    fn is_awaited(&self) -> bool {
        false
    }

    /// This replica leads, and has applied every earlier command.
    ///
    /// Until `leadership` ends, the log gets exactly what is proposed through it, in that order.
    /// So a leader can decide against a state that runs ahead of what is applied.
    fn lead(self: Arc<Self>, leadership: Leadership);
}
