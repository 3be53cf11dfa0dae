//! The thread that takes checkpoints, and gives memory back when the store comes to rest.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::checkpoint;
use crate::shared::{RETRY_AFTER, Shared};

const REST_AFTER: Duration = Duration::from_secs(2);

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
    let mut resting = false;
    while shared.check_open().is_ok() {
        let timeout = if due {
            Some(RETRY_AFTER)
        } else {
            (!resting).then_some(REST_AFTER)
        };
        match shared.keeper.pop(timeout) {
            Some(Call::Checkpoint) => due = true,
            Some(Call::Activity) => resting = false,
            None if due || shared.active.swap(false, Relaxed) => {}
            None => {
                resting = true;
                due = shared.journal.lock().cursor.position > WORTH_CHECKPOINT;
            }
        }
        if due && shared.check_open().is_ok() {
            due = shared.with_reserve(|| checkpoint::take(shared)).is_err();
        }
        if resting {
            shared.shrink_cache(0);
            shared.maps.clear();
            shared.read_buffers.free_memory();
            shared.journal.lock().free_memory();
        }
    }
}
