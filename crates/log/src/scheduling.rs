//! Getting a reader's thread onto a busy core at once.
//!
//! It needs microseconds to start a read. If it had to wait for another thread's turn to end, the
//! disk would work only while the cores are idle, and not while they are busy.

use std::cell::Cell;

/// The shortest that Linux grants. Before 6.12 it ignores this.
const SLICE_NS: u64 = 100_000;

/// Gives this thread short turns, which come sooner. Its share of the cores stays the same.
pub(crate) fn take_short_turns() {
    thread_local!(static HAS_ASKED: Cell<bool> = const { Cell::new(false) });
    if HAS_ASKED.replace(true) {
        return;
    }
    #[allow(unsafe_code)]
    // SAFETY: zeros are a valid `sched_attr`, and each call gets one of the size that it is told.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
