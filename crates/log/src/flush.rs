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
use crate::segment::{self, Segment};
use crate::shared::{CachedRun, RETRY_AFTER, Shared};
use crate::slot::{Commit, Live, Slot, Writing};
use crate::writer::{self, Writer};
use crate::{Error, Frame, LogId, read};

const FREE_MEMORY_AFTER: Duration = Duration::from_secs(1);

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
    let least = shared.journalled_limit() / 2 / slots.len().max(1) as u64;
    let mut long = slots
        .iter()
        .filter(|slot| slot.live.lock().journalled_bytes() > least);
    let result = long.try_for_each(|slot| flush(shared, slot, writer, false));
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
    let mut plan = Plan::take(shared, &mut slot.live.lock(), bulk);
    let written = shared
        .check_sound()
        .and_then(|()| plan.write(shared, slot, writer));
    let result = written
        .clone()
        .and_then(|()| plan.sync_and_describe(shared, slot.log));
    if let Err(error) = &result {
        shared.react(error);
    }

    let mut live = slot.live.lock();
    let cut = live.writing.take().and_then(|writing| writing.cut);
    if written.is_ok() {
        live.contents.adopt(plan.segments, cut);
    }
    live.ready.extend(plan.commit);
    let end = live.contents.written_end().index;
    slot.schedule(&mut live, shared);
    drop((live, segment_lock));

    if written.is_ok() && !plan.frames.is_empty() {
        let bytes = bytes_of(&plan.frames) + size_of_val(&plan.frames[..]) as u64;
        let slot = Arc::downgrade(slot);
        shared.cache_run(CachedRun { slot, end, bytes });
    }
    result
}

/// One flush, which works on copies so that the log is free meanwhile.
struct Plan {
    frames: Vec<Frame>,
    /// The log's last segment; in bulk, also the others that the journal does not know as they are.
    segments: Vec<Segment>,
    /// In bulk, the commit that `frames` end with.
    commit: Option<Commit>,
}

impl Plan {
    fn take(shared: &Shared, live: &mut Live, bulk: bool) -> Plan {
        let commit = bulk.then(|| live.take_commit(shared));
        live.bulk_queued &= !bulk;
        live.writing = Some(Writing { bulk, cut: None });
        let (contents, pending) = (&live.contents, live.pending.delta.frames.len());
        let unwritten = contents.unwritten();
        let count = unwritten.len() - pending;
        let unknown = contents
            .segments
            .iter()
            .rev()
            .take_while(|it| bulk && !it.journalled)
            .count();
        let from = contents.segments.len().saturating_sub(unknown.max(1));
        Plan {
            frames: unwritten.take(count).cloned().collect(),
            segments: contents.segments.range(from..).cloned().collect(),
            commit,
        }
    }

    /// A last segment that proves damaged is reported and sealed, and the log goes on in a new one.
    fn write(&mut self, shared: &Shared, slot: &Slot, writer: &mut Writer) -> Result<(), Error> {
        let result = self.try_write(shared, slot.log, writer);
        let (Err(damage @ Error::Damaged { .. }), Some(last)) = (&result, self.segments.last_mut())
        else {
            return result;
        };
        shared.report_damage(slot, damage, |live| {
            live.contents.segment_mut(last.number).is_some()
        });
        (last.sealed, last.unmeasured, last.journalled) = (true, false, false);
        self.try_write(shared, slot.log, writer)
    }

    fn try_write(&mut self, shared: &Shared, log: LogId, writer: &mut Writer) -> Result<(), Error> {
        if let Some(last) = self.segments.last_mut().filter(|last| last.unmeasured) {
            last.end = read::measure(shared, log, last)?;
            (last.unmeasured, last.journalled) = (false, false);
        }
        let access = if self.commit.is_some() {
            Access::WRITE_DIRECT
        } else {
            Access::WRITE
        };
        writer.append(shared, log, &mut self.segments, &self.frames, access)
    }

    /// In bulk, puts the segments in the commit in place of its frames.
    fn sync_and_describe(&mut self, shared: &Shared, log: LogId) -> Result<(), Error> {
        let Some(commit) = &mut self.commit else {
            return Ok(());
        };
        writer::sync(
            shared,
            self.segments.iter_mut().map(|segment| (log, segment)),
        )?;
        self.segments
            .iter_mut()
            .for_each(|segment| segment.journalled = true);
        commit.delta.segments = segment::thinned(self.segments.iter());
        commit.delta.frames.clear();
        Ok(())
    }
}
