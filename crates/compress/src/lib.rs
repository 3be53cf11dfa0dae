//! Compression: of a topic's [`stored`] batches, and of gRPC messages on the [`wire`], with
//! the [`framing`] that sets those apart.
//!
//! Nothing here allocates by a length that it has not bounded, and long work leaves the async workers.

mod decoded;
pub mod framing;
mod pool;
pub mod stored;
#[cfg(test)]
mod tests;
pub mod wire;
mod zstandard;

pub use decoded::is_crowded;
pub use pool::{compressing, decompressing};

/// Less than this has too little to gain.
const WORTH_COMPRESSING_BYTES: usize = 256;
