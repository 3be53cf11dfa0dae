//! Group commit: the thread that makes all that arrived during one journal write durable with the
//! next. No timer delays a write.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::Error;
use crate::chores::{self, Chore};
use crate::delta::Delta;
use crate::flush::Behind;
use crate::keeper::Call;
use crate::shared::{RETRY_AFTER, Shared};
use crate::slot::{Commit, Slot};

/// How long after the last write an empty one vouches for it.
const IDLE_AFTER: Duration = Duration::from_millis(100);

const POLL: Duration = Duration::from_millis(1);
/// If no checkpoint succeeds in this time, the journal takes what space there is.
const LONGEST_CHECKPOINT: Duration = Duration::from_secs(10);
const LONGEST_BRAKE: Duration = Duration::from_millis(50);
/// A write takes no further log once it has this size.
const WRITE_BYTES: usize = 4 << 20;
/// A checkpoint may sync a file for each log, so each log earns this much more journal.
const JOURNAL_BYTES_PER_LOG: u64 = 512 << 10;

pub(crate) fn run(shared: &Shared) {
    let mut commits = Vec::new();
    let mut vouched = shared.journal.lock().is_empty();
    loop {
        let first = shared.commits.pop((!vouched).then_some(IDLE_AFTER));
        if first.is_some() || !commits.is_empty() {
            let is_idle = first.is_none();
            gather(shared, first, &mut commits);
            vouched &= commits.is_empty();
            // Those that only confirm a write in bulk are not worth a sync of their own.
            if is_idle || commits.iter().any(Commit::is_awaited) {
                let result = write(shared, &commits);
                commits
                    .drain(..)
                    .for_each(|commit| finish(shared, commit, &result));
                shared.note_activity();
                sweep_if_needed(shared);
            }
        } else if !vouched {
            if shared.check_sound().is_ok() {
                // Nothing waits for it, so on a full disk it is left out.
                let written = shared.journal.lock().write([].iter());
                _ = written.inspect_err(|error| shared.react(error));
            }
            vouched = true;
        } else if shared.commits.is_finished() {
            return;
        }
    }
}

fn gather(shared: &Shared, mut next: Option<Arc<Slot>>, commits: &mut Vec<Commit>) {
    let mut bytes = 0;
    while let Some(slot) = next {
        let mut live = slot.live.lock();
        live.in_commit_queue = false;
        commits.append(&mut live.ready);
        if live.can_commit() {
            let commit = live.take_commit(shared);
            bytes += commit.delta.len_bound();
            commits.push(commit);
            slot.schedule(&mut live, shared);
        }
        drop(live);
        next = (bytes < WRITE_BYTES)
            .then(|| shared.commits.try_pop())
            .flatten();
    }
}

/// Waits for space if even the reserve is not enough. Any other error stops the store, since later
/// deltas build on these.
fn write(shared: &Shared, commits: &[Commit]) -> Result<(), Error> {
    let deltas = commits.iter().map(|commit| &commit.delta);
    let mut refusals = 0;
    loop {
        spare_the_reserve(shared, || deltas.clone().map(Delta::len_bound).sum());
        shared.check_sound()?;
        let written = shared.journal.lock().write(deltas.clone());
        match written {
            Ok(()) => break,
            Err(full @ Error::Full(_)) if refusals == 0 || !shared.closed.load(Relaxed) => {
                shared.react(&full);
                if refusals > 0 {
                    std::thread::sleep(RETRY_AFTER);
                }
                refusals += 1;
            }
            Err(failure @ Error::Failed(_)) => shared.react(&failure),
            Err(error) => shared.react(&Error::Failed(error.to_string())),
        }
    }
    call_checkpoint(shared, journal_limit(shared));
    Ok(())
}

/// On a full disk, waits for a checkpoint rather than grow into the space that checkpoints need.
fn spare_the_reserve(shared: &Shared, payload_len: impl FnOnce() -> usize) {
    if !shared.space.is_reserve_spent() {
        return;
    }
    let (start, payload_len, limit) = (
        Instant::now(),
        payload_len(),
        shared.space.reserve_bytes() / 16,
    );
    while shared.journal.lock().would_outgrow(payload_len, limit)
        && shared.check_open().is_ok()
        && start.elapsed() < LONGEST_CHECKPOINT
    {
        call_checkpoint(shared, 0);
        std::thread::sleep(POLL);
    }
}

/// How far a journal file is filled before a checkpoint. A small disk allows less.
pub(crate) fn journal_limit(shared: &Shared) -> u64 {
    let (usual, reserve) = (shared.options.journal_bytes, shared.space.reserve_bytes());
    let least = usual.min(reserve / 2);
    let earned = shared.slots.lock().len() as u64 * JOURNAL_BYTES_PER_LOG;
    let most = (least.saturating_mul(16)).min(shared.space.total_bytes() / 32);
    earned.min(most).max(least)
}

fn call_checkpoint(shared: &Shared, from_position: u64) {
    let mut journal = shared.journal.lock();
    (shared.journal_position).store(journal.cursor.position, Relaxed);
    if journal.cursor.position >= from_position && !journal.checkpoint_called {
        journal.checkpoint_called = true;
        _ = shared.keeper.push(Call::Checkpoint);
    }
}

fn finish(shared: &Shared, commit: Commit, result: &Result<(), Error>) {
    if let Err(error) = result {
        return commit.refuse(error);
    }
    let frees = commit.frees();
    commit.dones.into_iter().for_each(|done| done(Ok(())));
    if frees {
        let chore = Chore::Remove(commit.garbage, commit.freed);
        if let Err(chore) = shared.chores.push(chore) {
            chores::perform(shared, chore);
        }
    }
}

/// Bounds the frames that wait in memory, by slowing down if the segments are slower than the journal.
fn sweep_if_needed(shared: &Shared) {
    let over =
        |times: u64| shared.journalled_bytes.load(Relaxed) > shared.journalled_limit() * times;
    if over(1) && !shared.sweep_queued.swap(true, Relaxed) {
        _ = shared.writes_behind.push(Behind::Sweep);
    }
    let start = Instant::now();
    while over(3) && start.elapsed() < LONGEST_BRAKE && !shared.space.is_reserve_spent() {
        std::thread::sleep(POLL);
    }
}
