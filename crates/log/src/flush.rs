//! Moves frames from a log's tail to its segments, in one of two ways.
//!
//! - **Behind** the journal: frames that it has taken go to the segment in large writes, and
//!   the next checkpoint syncs them.
//! - **In bulk**: when many bytes wait, they go to the segment alone and are synced there. The
//!   journal then gets the delta with the segment's new end in place of the frames. A round writes
//!   every log that waits before it syncs any, since the first sync flushes the disk for them all.
//!   A delta of nothing but new frames goes to the journal during that sync, as [`Unsynced`].

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::contents::bytes_of;
use crate::delta::Delta;
use crate::queue::Queue;
use crate::segment::{self, Segment};
use crate::shared::{CachedRun, RETRY_AFTER, Shared};
use crate::slot::{Commit, Live, Slot, Writing};
use crate::unsynced::Unsynced;
use crate::writer::{self, Route, Writer};
use crate::{Done, Error, Frame, LogId, read};

const FREE_MEMORY_AFTER: Duration = Duration::from_secs(1);
/// For this long after a reader needed a segment, a log's new segments use the page cache, so
/// that a consumer who is behind does not take the disk from producers.
const FOLLOWED_FOR: Duration = Duration::from_secs(1);

/// A round takes no further log once it has written this much.
const ROUND_BYTES: u64 = 2 << 20;

pub(crate) enum Behind {
    Log(Arc<Slot>),
    /// Too many bytes wait in all tails together.
    Sweep,
}

pub(crate) fn run_bulk(shared: &Shared) {
    run(&shared.bulk_writes, |first, writer| {
        let (mut slots, mut bytes) = (Vec::new(), 0);
        let mut next = Some(first);
        while let Some(slot) = next {
            bytes += slot.live.lock().contents.unwritten_bytes();
            slots.push(slot);
            next = (bytes < ROUND_BYTES)
                .then(|| shared.bulk_writes.try_pop())
                .flatten();
        }
        flush(shared, &slots, writer, true)
    });
}

pub(crate) fn run_behind(shared: &Shared) {
    run(&shared.writes_behind, |work, writer| match work {
        Behind::Sweep => sweep(shared, writer),
        Behind::Log(slot) => {
            slot.live.lock().write_behind_queued = false;
            shared.check_open()?;
            write_behind(shared, &slot, writer)
        }
    });
}

fn run<T>(queue: &Queue<T>, mut work: impl FnMut(T, &mut Writer) -> Result<(), Error>) {
    let mut writer = Writer::default();
    while !queue.is_finished() {
        match queue.pop(writer.holds_memory().then_some(FREE_MEMORY_AFTER)) {
            None => writer = Writer::default(),
            Some(item) => {
                if let Err(Error::Full(_) | Error::Io(_)) = work(item, &mut writer) {
                    std::thread::sleep(RETRY_AFTER);
                }
            }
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
    let result = long.try_for_each(|slot| write_behind(shared, slot, writer));
    shared.sweep_queued.store(false, Relaxed);
    result
}

pub(crate) fn write_behind(
    shared: &Shared,
    slot: &Arc<Slot>,
    writer: &mut Writer,
) -> Result<(), Error> {
    flush(shared, std::slice::from_ref(slot), writer, false)
}

/// After an error nothing is lost: the frames stay in the tail, and go through the journal.
/// Only bulk rounds hold the locks of several logs, and a log is in one round at a time.
fn flush(
    shared: &Shared,
    slots: &[Arc<Slot>],
    writer: &mut Writer,
    bulk: bool,
) -> Result<(), Error> {
    let segment_locks: Vec<_> = slots.iter().map(|slot| slot.segment_lock.lock()).collect();
    let mut result = Ok(());
    let mut note = |step: Result<(), Error>| {
        step.inspect_err(|error| {
            shared.react(error);
            result = Err(error.clone());
        })
        .is_ok()
    };
    let mut plans = Vec::new();
    for slot in slots {
        let mut plan = Plan::take(shared, &mut slot.live.lock(), bulk);
        plan.written = note(
            shared
                .check_sound()
                .and_then(|()| plan.write(shared, slot, writer)),
        );
        plan.announce(shared, slot);
        plans.push(plan);
    }
    if bulk {
        let written = slots
            .iter()
            .zip(&mut plans)
            .filter(|(_, plan)| plan.written);
        let segments =
            written.flat_map(|(slot, plan)| plan.segments.iter_mut().map(|it| (slot.log, it)));
        // Another thread's sync of the same file may have taken the news of a failure.
        if note(writer::sync(&shared.disk, segments).and_then(|()| shared.check_sound())) {
            plans.iter_mut().for_each(Plan::describe);
        }
    }
    let runs: Vec<_> = slots
        .iter()
        .zip(plans)
        .filter_map(|(slot, plan)| plan.finish(shared, slot))
        .collect();
    drop(segment_locks);
    runs.into_iter().for_each(|run| shared.cache_run(run));
    result
}

/// One flush, which works on copies so that the log is free meanwhile.
struct Plan {
    frames: Vec<Frame>,
    /// The log's last segment; in bulk, also the others that the journal does not know as they are.
    segments: Vec<Segment>,
    /// In bulk, the commit that `frames` end with.
    commit: Option<Commit>,
    /// In bulk, what goes before that commit if its frames are all that is not durable.
    announcement: Option<Commit>,
    on_sync: Option<Done>,
    route: Route,
    written: bool,
}

impl Plan {
    fn take(shared: &Shared, live: &mut Live, bulk: bool) -> Plan {
        let mut commit = bulk.then(|| live.take_commit(shared));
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
        let is_followed = (live.reader_behind).is_some_and(|at| at.elapsed() < FOLLOWED_FOR);
        let is_large = contents.unwritten_bytes() >= shared.options.direct_bytes();
        let frames: Vec<Frame> = unwritten.take(count).cloned().collect();
        let segments: Vec<Segment> = contents.segments.range(from..).cloned().collect();
        let is_plain = |commit: &&mut Commit| {
            commit.delta.changes_only_frames()
                && !commit.frees()
                && (1..=commit.delta.frames.len()).contains(&frames.len())
                && segments.iter().all(Segment::is_synced)
        };
        let announcement = commit.as_mut().filter(is_plain).map(|commit| {
            let delta = Delta {
                log: commit.delta.log,
                sequence: commit.delta.sequence,
                unsynced: Unsynced::of(&frames),
                ..Delta::default()
            };
            commit.delta.sequence = live.next_sequence(shared);
            Commit {
                delta,
                ..Commit::default()
            }
        });
        Plan {
            route: match bulk {
                false => Route::Lazy,
                true if is_large && !is_followed => Route::Direct,
                true => Route::Urgent,
            },
            frames,
            segments,
            commit,
            announcement,
            on_sync: None,
            written: false,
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
        writer.append(shared, log, &mut self.segments, &self.frames, self.route)
    }

    /// Gives the journal the written segments before they are synced. Whoever waits is then told
    /// when both are durable, and the commit only confirms that.
    fn announce(&mut self, shared: &Shared, slot: &Arc<Slot>) {
        let announcement = self.announcement.take().filter(|_| self.written);
        let Some((mut announcement, commit)) = announcement.zip(self.commit.as_mut()) else {
            return;
        };
        let [journalled, synced] = after_both(mem::take(&mut commit.dones));
        announcement.delta.segments = segment::thinned(self.segments.iter());
        announcement.dones.push(journalled);
        self.on_sync = Some(synced);
        let mut live = slot.live.lock();
        live.ready.push(announcement);
        slot.schedule(&mut live, shared);
    }

    /// Puts the segments, which are synced, in the commit in place of its frames.
    fn describe(&mut self) {
        if let Some(commit) = self.commit.as_mut().filter(|_| self.written) {
            self.segments
                .iter_mut()
                .for_each(|segment| segment.journalled = true);
            commit.delta.frames.clear();
            match self.on_sync.take() {
                Some(synced) => synced(Ok(())),
                None => commit.delta.segments = segment::thinned(self.segments.iter()),
            }
        }
    }

    fn finish(mut self, shared: &Shared, slot: &Arc<Slot>) -> Option<CachedRun> {
        if let Some(commit) = &mut self.commit {
            // With no sync, the frames become durable in the journal.
            commit.dones.extend(self.on_sync);
        }
        let mut live = slot.live.lock();
        let cut = live.writing.take().and_then(|writing| writing.cut);
        if self.written {
            live.contents.adopt(self.segments, cut);
        }
        live.ready.extend(self.commit);
        slot.schedule(&mut live, shared);
        (self.written && !self.frames.is_empty()).then(|| CachedRun {
            slot: Arc::downgrade(slot),
            end: live.contents.written_end().index,
            bytes: bytes_of(&self.frames) + size_of_val(&self.frames[..]) as u64,
        })
    }
}

/// Two calls, the later of which passes their outcome on to `dones`.
fn after_both(dones: Vec<Done>) -> [Done; 2] {
    let waiting = Arc::new(Mutex::new((dones, None)));
    [waiting.clone(), waiting].map(|waiting| -> Done {
        Box::new(move |result| {
            let (dones, first) = &mut *waiting.lock();
            if let Some(first) = first.replace(result.clone()) {
                let outcome = Result::and(first, result);
                dones.drain(..).for_each(|done| done(outcome.clone()));
            }
        })
    })
}
