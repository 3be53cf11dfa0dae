//! Runs real `stratalog` processes for tests.
//!
//! ```no_run
//! let mut cluster = stratalog_tests::Cluster::start(3);
//! cluster.cli("topic create orders").ok();
//! cluster.cli("produce orders").stdin("a\nb\n").ok();
//! cluster.node_mut(1).kill();
//! assert_eq!(cluster.cli("consume orders -n 2").ok(), "a\nb\n");
//! ```
//!
//! Whatever goes wrong panics, and a panic prints the end of each node's log. Nothing waits longer than
//! [`PATIENCE`]. Processes and directories go when their owner is dropped.
//!
//! The binary is built on first use, unless `STRATALOG_TEST_BINARY` names one.

mod binary;
mod cli;
mod client;
mod cluster;
mod damage;
mod disk;
pub mod faults;
mod http;
mod network;
mod node;
mod optional;
mod port;
mod process;
pub mod raw;
mod rig;
mod shim;
mod wait;

pub use binary::{binary, repository};
pub use cli::{Cli, cli};
pub use client::connect;
pub use cluster::Cluster;
pub use damage::{Damage, files_under, flip_bit_in};
pub use disk::Disk;
pub use http::curl;
pub use network::{CLIENTS, Flow, Network};
pub use node::Node;
pub use optional::{did_not_run, python};
pub use port::Port;
pub use process::{Finished, Process, allow_most_files};
pub use rig::Rig;
pub use rustix::process::Signal;
pub use shim::Shim;
pub use wait::{PATIENCE, eventually, wait_until};
