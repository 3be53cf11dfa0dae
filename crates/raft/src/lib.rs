//! Stratalog's replicated logs: openraft groups over segments, on one shared transport.
//!
//! A [`Host`] runs this node's [`Replica`]s. Each feeds its committed commands to a [`Machine`],
//! and gives it a [`Leadership`] while it leads. An idle log sends nothing: the [`Mesh`] tells
//! every node who is up and who leads what, and that alone starts elections.

mod copy;
mod election;
mod host;
mod inbound;
mod leadership;
mod machine;
mod member;
mod mesh;
mod network;
mod reconfigure;
mod records;
mod replica;
mod steward;
mod store;
mod stranded;
mod types;

mod wire {
    include!("generated/stratalog.internal.raft.rs");
}

pub use host::Host;
pub use leadership::{Deposed, Leadership, Proposal};
pub use machine::{Command, Machine};
pub use member::{LogNumber, Member, NodeId};
pub use mesh::{Answer, Clock, Greeter, Handler, Lost, Mesh, greet};
pub use records::{Records, durably};
pub use replica::{Goal, Replica, ReplicaSpec};
pub use store::machine_state;
pub use stratalog_log::{Body, Frame, Offset};
