//! Reading the records at given offsets, which may be few and scattered.
//!
//! A frame that is wanted whole is passed on as it is. One that is scanned, or wanted in part, is
//! cached until the rest has been taken: it is read, verified, decoded and walked once for all of that.

mod cache;
mod frame;
mod reader;

pub(crate) use cache::FrameCache;
pub(super) use frame::Frame;
pub(super) use reader::{Found, Purpose, READ_BYTES, Reader, Sizes};
