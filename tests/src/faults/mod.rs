//! The fault suite. `docs/testing.md` says how to run and extend it.
//!
//! In a [`Round`], every [`Workload`] makes calls and records their outcomes while the nemesis
//! strikes with [`Fault`]s. Then all is healed and drained, and the functions of [`check`] read
//! what was recorded.

pub mod check;
mod health;
mod history;
mod nemesis;
mod plan;
mod round;
mod stage;
mod workload;

pub use health::{read_replicas, unrest};
pub use history::Calls;
pub use plan::{Episode, Fault, Plan, Settings};
pub use round::{Report, Round};
pub use workload::Workload;
