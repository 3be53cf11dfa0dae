//! A count of the decoded blocks that are in memory.
//!
//! Plain records can be served from the page cache, and these cannot. Nothing waits on the count, since
//! a stalled reader can hold its share for ever; readers take less while it is high.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// More than a node's caches hold.
const CROWDED_BYTES: usize = 160 << 20;

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Whether a reader should decode one block at a time, and hand on what it has.
pub fn is_crowded() -> bool {
    BYTES.load(Relaxed) > CROWDED_BYTES
}

/// `plain`, which counts until its last slice is dropped.
pub(crate) fn counted(plain: Vec<u8>) -> Bytes {
    BYTES.fetch_add(plain.capacity(), Relaxed);
    Bytes::from_owner(Counted(plain))
}

struct Counted(Vec<u8>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        BYTES.fetch_sub(self.0.capacity(), Relaxed);
    }
}
