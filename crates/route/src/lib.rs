//! Gets batches to their partitions' leaders, in order and once.
//!
//! The Rust client, a node that forwards a request, and the relay all do this the same way:
//! [`split`] a batch by partition, and send each part through its log's [`Pipeline`]. A call that
//! needs no order uses [`retry`]. How a try reaches a leader is the caller's business.

mod pipeline;
mod retry;
mod split;

pub use pipeline::Pipeline;
pub use retry::{Backoff, retry};
pub use split::{Part, seed_of, split};
