//! Moves frames from a log's tail to its segments, in one of two ways.
//!
//! - **Behind** the journal: frames that it has taken go to the page cache in large writes, and
//!   the next checkpoint syncs them.
//! - **In bulk**: when many bytes wait, they go to the segment alone and are synced there. The
//!   journal then gets the delta with the segment's new end in place of the frames.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::contents::bytes_of;
use crate::disk::Access;
use crate::queue::Queue;
use crate::segment::Segment;
use crate::shared::{CachedRun, Shared};
use crate::slot::{Slot, Writing};
use crate::writer::{self, Writer};
use crate::{Error, Frame, LogId, read};

const FREE_MEMORY_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) enum Flush {
    Bulk(Arc<Slot>),
    Behind(Arc<Slot>),
    /// Too many bytes wait in all tails together.
    Sweep,
}

pub(crate) fn run(shared: &Shared, queue: &Queue<Flush>) {
    let mut writer = Writer::default();
    while !queue.is_finished() {
        let result = match queue.pop(writer.holds_memory().then_some(FREE_MEMORY_AFTER)) {
            Some(Flush::Bulk(slot)) => flush(shared, &slot, &mut writer, true),
            Some(Flush::Behind(slot)) => {
                slot.live.lock().write_behind_queued = false;
                match shared.check_open() {
                    Ok(()) => flush(shared, &slot, &mut writer, false),
                    Err(_) => Ok(()),
                }
            }
            Some(Flush::Sweep) => sweep(shared, &mut writer),
            None => {
                writer = Writer::default();
                Ok(())
            }
        };
        if matches!(result, Err(Error::Full(_) | Error::Io(_))) {
            std::thread::sleep(RETRY_AFTER);
        }
    }
}

/// Writes the longer tails, which frees at least half of the memory.
fn sweep(shared: &Shared, writer: &mut Writer) -> Result<(), Error> {
    let slots = shared.all_slots();
    let least = shared.options.tail_bytes / 2 / slots.len().max(1) as u64;
    let mut long = slots
        .iter()
        .filter(|slot| slot.live.lock().journalled_bytes() > least);
    let result = long.try_for_each(|slot| match flush(shared, slot, writer, false) {
        Err(Error::Damaged { .. }) => Ok(()),
        result => result,
    });
    shared.sweep_queued.store(false, Relaxed);
    result
}

/// After an error nothing is lost: the frames stay in the tail, and go through the journal.
pub(crate) fn flush(
    shared: &Shared,
    slot: &Arc<Slot>,
    writer: &mut Writer,
    bulk: bool,
) -> Result<(), Error> {
    let segment_lock = slot.segment_lock.lock();
    let mut live = slot.live.lock();
    let mut count = live.contents.unwritten().len();
    let commit = if bulk {
        live.bulk_queued = false;
        Some(live.take_commit(shared))
    } else {
        count -= live.pending.delta.frames.len();
        None
    };
    let frames: Vec<Frame> = live.contents.unwritten().take(count).cloned().collect();
    // A bulk delta names every segment that the journal does not know as it is.
    let known = match bulk && !commit.as_ref().is_some_and(|commit| commit.delta.reset) {
        true => live
            .contents
            .segments
            .iter()
            .rposition(|segment| segment.journalled)
            .map_or(0, |at| at + 1),
        false if bulk => 0,
        false => usize::MAX,
    };
    let from = known.min(live.contents.segments.len().saturating_sub(1));
    let mut segments: Vec<Segment> = live.contents.segments.range(from..).cloned().collect();
    let (epoch, damage) = (live.epoch, live.damage.clone());
    live.writing = Some(Writing { bulk, cut: None });
    drop(live);

    let mut result = shared.check_sound().and(damage.map_or(Ok(()), Err));
    result = result.and_then(|()| write(shared, slot.log, writer, &mut segments, &frames, bulk));
    // Whatever was written is adopted, even if it could not be synced.
    let synced = match bulk && result.is_ok() {
        true => writer::sync(
            shared,
            segments.iter_mut().map(|segment| (slot.log, segment)),
        ),
        false => Ok(()),
    };
    match result.as_ref().and(synced.as_ref()) {
        Err(damage @ Error::Damaged { .. }) => _ = shared.report_damage(slot, epoch, damage),
        Err(error) => shared.react(error),
        Ok(()) => {}
    }

    let commit = commit.map(|mut commit| {
        if result.is_ok() && synced.is_ok() {
            segments
                .iter_mut()
                .for_each(|segment| segment.journalled = true);
            let thinned = segments
                .iter()
                .enumerate()
                .map(|(at, it)| it.thinned(at + 1 == segments.len()));
            commit.delta.segments = thinned.collect();
            commit.delta.frames.clear();
        }
        commit
    });
    let mut live = slot.live.lock();
    let cut = live.writing.take().and_then(|writing| writing.cut);
    if result.is_ok() {
        live.contents.adopt(segments, cut);
    }
    live.ready.extend(commit);
    let end = live.contents.written_end().index;
    slot.schedule(&mut live, shared);
    drop((live, segment_lock));

    if result.is_ok() && !frames.is_empty() {
        let bytes = bytes_of(&frames) + size_of_val(&frames[..]) as u64;
        let slot = Arc::downgrade(slot);
        shared.cache_run(CachedRun { slot, end, bytes });
    }
    result.and(synced)
}

fn write(
    shared: &Shared,
    log: LogId,
    writer: &mut Writer,
    segments: &mut Vec<Segment>,
    frames: &[Frame],
    bulk: bool,
) -> Result<(), Error> {
    if let Some(last) = segments.last_mut().filter(|last| last.unmeasured) {
        last.end = read::measure(shared, log, last)?;
        last.unmeasured = false;
        last.journalled = false;
    }
    let access = if bulk {
        Access::WRITE_DIRECT
    } else {
        Access::WRITE
    };
    writer.append(shared, log, segments, frames, access)
}
