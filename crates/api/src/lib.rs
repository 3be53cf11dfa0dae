//! Stratalog's public types, batch format, partitioner, limits and errors.
//!
//! The broker and the Rust client share everything here. [`v1`] is generated from `proto/`; in it a
//! `Batch` field is a `Vec<Bytes>` of still encoded records, which [`Batch::check`] reads and
//! [`Batch::into_field`] makes.

mod batch;
pub mod defaults;
mod delay;
mod duration;
mod error;
pub mod limits;
mod name;
mod partitioner;
mod position;
mod routing;
mod spelling;
mod status;
mod write;

/// The messages and services of the gRPC package `stratalog.v1`.
#[allow(clippy::all)]
pub mod v1 {
    include!("generated/stratalog.v1.rs");
}

pub use batch::{Batch, BatchBuilder, NewRecord, RecordView, Records, Traits};
pub use delay::{DELAY_LEVELS, delay_of_level};
pub use duration::duration_text;
pub use error::Error;
pub use name::{check_name, transaction_id};
pub use partitioner::{murmur2, partition_for_key};
pub use routing::{REPLY_TO, REPLY_TO_BYTES};

/// The encoded descriptors of `stratalog.v1` as `proto/` defines it, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("generated/descriptors.bin");
