//! Records that one log holds until a time or a decision, and their move into topics exactly once.
//!
//! An outbox is a run of *items* in a replicated log, one offset each. An item carries *parcels*,
//! or decides about earlier items that do. The offset at which a parcel is released is the same on
//! every replica, so "all released before this offset" is a mark that a target can hold and any
//! later leader can resume from.
//!
//! - [`Ledger`] is all that replicas keep. It does not grow with what is pending.
//! - [`Relay`] turns released parcels into appends, on the leader.
//! - [`Held`] indexes timers and transactions, on the leader, and is rebuilt from the log.

mod held;
mod item;
mod ledger;
mod parcel;
mod relay;
mod routes;

pub use held::{Census, DueKey, Held, Loading, OpenTransaction};
pub use item::{into_frames, pack, unpack};
pub use ledger::Ledger;
pub use relay::{Answer, Append, CatalogBehind, Relay, Split, Ticket, TopicStatus, Topics};

pub use crate::stored::Parcel;
