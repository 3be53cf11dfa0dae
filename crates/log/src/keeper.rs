//! The thread that takes checkpoints, and gives memory back when the store comes to rest.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::checkpoint;
use crate::shared::{RETRY_AFTER, Shared};

const TICK: Duration = Duration::from_millis(500);
/// The store rests after this many ticks in which it has not used the disk.
const QUIET_TICKS: u32 = 4;

/// At rest, this much in memory or in the journal is worth a checkpoint.
const WORTH_CHECKPOINT: u64 = 1 << 20;

pub(crate) enum Call {
    Checkpoint,
    /// The store is no longer at rest.
    Activity,
}

pub(crate) fn run(shared: &Shared) {
    let journal = shared.journal.lock();
    // A checkpoint was under way when the store last stopped.
    let mut due = journal.checkpointed != journal.cursor.start;
    drop(journal);
    let (mut quiet_ticks, mut ticked) = (0, Instant::now());
    while shared.check_open().is_ok() {
        let timeout = if due {
            Some(RETRY_AFTER)
        } else {
            (quiet_ticks < QUIET_TICKS).then(|| TICK.saturating_sub(ticked.elapsed()))
        };
        match shared.keeper.pop(timeout) {
            Some(Call::Checkpoint) => due = true,
            Some(Call::Activity) => quiet_ticks = 0,
            None if due => {}
            None => {
                ticked = Instant::now();
                shared.read_buffers.trim();
                let was_active = shared.active.swap(false, Relaxed);
                quiet_ticks = if was_active { 0 } else { quiet_ticks + 1 };
                due = quiet_ticks == QUIET_TICKS
                    && shared.journal.lock().cursor.position > WORTH_CHECKPOINT;
            }
        }
        if due && shared.check_open().is_ok() {
            due = shared.with_reserve(|| checkpoint::take(shared)).is_err();
        }
        if quiet_ticks == QUIET_TICKS {
            shared.shrink_cache(0);
            shared.maps.clear();
            // No tick follows, so those that came back since the last one go too.
            shared.read_buffers.trim();
            shared.journal.lock().free_memory();
        }
    }
}
