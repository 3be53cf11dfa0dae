//! The names of nodes, logs and replicas.

use std::fmt;

use stratalog_log::LogId;

pub type NodeId = u32;

/// Names one replicated log in the whole cluster. Never reused.
pub type LogNumber = u32;

/// Names one replica of a log.
///
/// A replica that loses its data must not come back under its old name, or it could vote twice
/// and deny what it acknowledged. Its successor on the same node has another serial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub node: NodeId,
    pub serial: u32,
}

impl Member {
    /// Where this replica of `log` is kept in its node's store.
    pub fn stored_as(self, log: LogNumber) -> LogId {
        LogId(u64::from(self.serial) << 32 | u64::from(log))
    }

    /// The log and the serial of what a store keeps under `id`.
    pub fn stored_under(id: LogId) -> (LogNumber, u32) {
        (id.0 as u32, (id.0 >> 32) as u32)
    }
}

impl From<u64> for Member {
    fn from(packed: u64) -> Member {
        Member {
            node: packed as u32,
            serial: (packed >> 32) as u32,
        }
    }
}

impl From<Member> for u64 {
    fn from(member: Member) -> u64 {
        u64::from(member.serial) << 32 | u64::from(member.node)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.node, self.serial)
    }
}
