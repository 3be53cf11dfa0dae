//! Buffers that are used again, for what is read past the page cache and for large copies of it.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::buffer::{Aligned, HUGE_PAGE};

/// A frame of this size is handed out in its buffer, and not as a copy.
const WORTH_SHARING: usize = HUGE_PAGE / 4;
/// Readers may keep what they get for long. While they hold this much they get copies, which waste
/// no room, and at the limit the page cache serves them instead.
const SHARE_UP_TO: usize = 112 << 20;
const MOST_HELD: usize = 160 << 20;
/// A larger buffer is freed after use.
const LARGEST_KEPT: usize = 2 * HUGE_PAGE;

/// The memory that a store reads into.
#[derive(Clone, Default)]
pub struct ReadBuffers(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    /// Kept for a while, since the kernel takes longer to clear a new one than to fill it.
    free: Vec<Aligned>,
    /// How many at the front of `free` have not been lent since the last trim.
    unused: usize,
    held_bytes: usize,
}

impl ReadBuffers {
    /// Room for pieces of at most `len` bytes in all. If that is much, it is a buffer from here,
    /// since the allocator's pages would have to be faulted in.
    pub fn joiner(&self, len: usize) -> Joiner {
        let lent = self.may_share(len).then(|| self.lend(len)).flatten();
        Joiner(match lent {
            Some(loan) => Room::Lent(loan, 0),
            None => Room::Own(Vec::with_capacity(len)),
        })
    }

    /// Part of a loan, for a reader to keep.
    pub(crate) fn share_or_copy(&self, bytes: Bytes) -> Bytes {
        match self.may_share(bytes.len()) {
            true => bytes,
            false => Bytes::from_owner(Copied {
                _claim: self.claim(bytes.len()),
                bytes: bytes.to_vec(),
            }),
        }
    }

    fn may_share(&self, len: usize) -> bool {
        len >= WORTH_SHARING && self.0.lock().held_bytes <= SHARE_UP_TO
    }

    pub(crate) fn lend(&self, len: usize) -> Option<Loan> {
        let mut buffer = {
            let mut pool = self.0.lock();
            if pool.held_bytes >= MOST_HELD {
                return None;
            }
            let is_long = |len: usize| len > HUGE_PAGE;
            let suits = |free: &Aligned| is_long(free.all().len()) == is_long(len);
            let last = pool.free.len().checked_sub(1);
            let at = pool.free.iter().rposition(suits).or(last);
            pool.unused -= usize::from(at.is_some_and(|at| at < pool.unused));
            at.map(|at| pool.free.remove(at)).unwrap_or_default()
        };
        buffer.get(len.max(HUGE_PAGE)).ok()?;
        let claim = self.claim(buffer.all().len());
        Some(Loan { buffer, claim })
    }

    fn claim(&self, bytes: usize) -> Claim {
        self.0.lock().held_bytes += bytes;
        let buffers = self.clone();
        Claim { buffers, bytes }
    }

    /// Frees the buffers that nobody has needed since the last call.
    pub(crate) fn trim(&self) {
        let mut pool = self.0.lock();
        let Pool { free, unused, .. } = &mut *pool;
        let freed: Vec<Aligned> = free.drain(..*unused).collect();
        *unused = free.len();
        drop((pool, freed));
    }
}

/// Bytes that count as held until this is dropped.
struct Claim {
    buffers: ReadBuffers,
    bytes: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.buffers.0.lock().held_bytes -= self.bytes;
    }
}

pub(crate) struct Loan {
    buffer: Aligned,
    claim: Claim,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.all()
    }
}

impl AsMut<[u8]> for Loan {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        self.buffer.all_mut()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let pool = &mut *self.claim.buffers.0.lock();
        let free_bytes: usize = pool.free.iter().map(|free| free.all().len()).sum();
        if self.claim.bytes <= LARGEST_KEPT && pool.held_bytes + free_bytes <= MOST_HELD {
            pool.free.push(mem::take(&mut self.buffer));
        }
    }
}

/// Puts pieces of what was read side by side.
pub struct Joiner(Room);

enum Room {
    /// With the bytes that are filled.
    Lent(Loan, usize),
    Own(Vec<u8>),
}

impl Joiner {
    #[inline(always)]
    pub fn push(&mut self, piece: &[u8]) {
        match &mut self.0 {
            Room::Lent(loan, len) => {
                loan.as_mut()[*len..][..piece.len()].copy_from_slice(piece);
                *len += piece.len();
            }
            Room::Own(bytes) => bytes.extend_from_slice(piece),
        }
    }

    pub fn finish(self) -> Bytes {
        match self.0 {
            Room::Lent(loan, len @ WORTH_SHARING..) => Bytes::from_owner(loan).slice(..len),
            Room::Lent(loan, len) => Bytes::copy_from_slice(&loan.as_ref()[..len]),
            Room::Own(bytes) => bytes.into_boxed_slice().into(),
        }
    }
}

struct Copied {
    bytes: Vec<u8>,
    _claim: Claim,
}

impl AsRef<[u8]> for Copied {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_frees_only_the_buffers_that_were_not_lent_since_the_last() {
        let buffers = ReadBuffers::default();
        let free_after_trim = |lent: &[usize]| {
            drop(Vec::from_iter(lent.iter().map(|&len| buffers.lend(len))));
            buffers.trim();
            Vec::from_iter(buffers.0.lock().free.iter().map(|free| free.all().len()))
        };
        let (short, long) = (HUGE_PAGE, LARGEST_KEPT);
        assert_eq!(free_after_trim(&[long, short, short]), [long, short, short]);
        assert_eq!(free_after_trim(&[long, short]), [long, short]);
        assert_eq!(free_after_trim(&[short]), [short]);
        assert_eq!(free_after_trim(&[]), []);
    }
}
