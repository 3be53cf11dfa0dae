//! The handle to a directory of logs, and the life of its threads.

use std::iter::repeat_n;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::contents::Contents;
use crate::disk::{Disk, Lock};
use crate::journal::Journal;
use crate::read_buffers::ReadBuffers;
use crate::recovery::RecoveredLog;
use crate::shared::Shared;
use crate::slot::Slot;
use crate::space::Space;
use crate::{
    Done, Error, Log, LogId, Options, checkpoint, chores, commit, flush, keeper, recovery, scrub,
    writer,
};

/// It closes when it and all its logs have been dropped.
#[derive(Clone)]
pub struct Store(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    running: Mutex<Option<Running>>,
}

struct Running {
    /// In the order in which they stop: each hands work only to later ones, or can do without.
    threads: Vec<(&'static Worker, JoinHandle<()>)>,
    _lock: Lock,
}

struct Worker {
    name: &'static str,
    threads: usize,
    run: fn(&Shared),
    stop: fn(&Shared),
}

static WORKERS: [Worker; 6] = [
    Worker {
        name: "log-scrub",
        threads: 1,
        run: scrub::run,
        stop: |shared| shared.scrub_alarm.close(),
    },
    Worker {
        name: "log-keeper",
        threads: 1,
        run: keeper::run,
        stop: |shared| shared.keeper.close(),
    },
    Worker {
        name: "log-bulk",
        // A disk is kept busy only if some copy while the others wait for it.
        threads: 6,
        run: flush::run_bulk,
        stop: |shared| shared.bulk_writes.close(),
    },
    Worker {
        name: "log-behind",
        threads: 1,
        run: flush::run_behind,
        stop: |shared| shared.writes_behind.close(),
    },
    Worker {
        name: "log-chores",
        threads: 1,
        run: chores::run,
        stop: |shared| shared.chores.close(),
    },
    Worker {
        name: "log-journal",
        threads: 1,
        run: commit::run,
        stop: |shared| shared.commits.close(),
    },
];

impl Store {
    /// Locks the directory, which is created if need be, and recovers it.
    pub fn open(dir: &Path, options: Options) -> Result<Store, Error> {
        Store::open_disk(Disk::new(dir), options)
    }

    pub(crate) fn open_disk(disk: Disk, options: Options) -> Result<Store, Error> {
        disk.create_dirs()?;
        let lock = disk.lock()?;
        Store::open_locked(disk, lock, options)
    }

    pub(crate) fn open_locked(disk: Disk, lock: Lock, options: Options) -> Result<Store, Error> {
        recovery::create_if_new(&disk)?;
        let recovered = recovery::recover(&disk)?;
        let cursor = recovered.cursor.map_err(Error::StoreDamaged)?;
        let journal = Journal::open(&disk, recovered.store_id, recovered.checkpointed, cursor)?;
        recovered
            .orphans
            .iter()
            .try_for_each(|file| disk.remove(&file.name()))?;

        let shared = Arc::new(Shared {
            space: Space::new(&disk, options.reserve_bytes)?,
            options,
            disk,
            maps: Default::default(),
            read_buffers: Default::default(),
            journal: Mutex::new(journal),
            journal_position: Default::default(),
            slots: Default::default(),
            next_sequence: recovered.next_sequence.into(),
            next_file: recovered.next_file.into(),
            journalled_bytes: Default::default(),
            cache: Default::default(),
            commits: Default::default(),
            bulk_writes: Default::default(),
            writes_behind: Default::default(),
            chores: Default::default(),
            keeper: Default::default(),
            scrub_alarm: Default::default(),
            unjournalled_bytes: Default::default(),
            sweep_queued: Default::default(),
            active: Default::default(),
            closed: Default::default(),
            failure: Default::default(),
            on_failure: Default::default(),
            on_damage: Default::default(),
        });
        for (id, log) in recovered.logs {
            if !log.contents.is_empty() || log.unsynced.is_some() {
                let slot = resume(&shared, log)?;
                shared.slots.lock().insert(id, slot);
            }
        }

        let mut running = Running {
            threads: Vec::new(),
            _lock: lock,
        };
        for worker in WORKERS.iter().flat_map(|it| repeat_n(it, it.threads)) {
            let theirs = shared.clone();
            match thread::Builder::new()
                .name(worker.name.into())
                .spawn(move || (worker.run)(&theirs))
            {
                Ok(thread) => running.threads.push((worker, thread)),
                Err(cause) => {
                    running.stop(&shared);
                    return Err(Error::Io(format!("cannot start a thread: {cause}")));
                }
            }
        }
        let running = Mutex::new(Some(running));
        Ok(Store(Arc::new(Owner { shared, running })))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// The logs that hold anything, in order.
    pub fn logs(&self) -> Vec<LogId> {
        self.logs_where(|live| !live.contents.is_empty() || live.saving.is_some())
    }

    fn logs_where(&self, wanted: impl Fn(&crate::slot::Live) -> bool) -> Vec<LogId> {
        let slots = self.shared().all_slots();
        let mut logs: Vec<LogId> = slots
            .iter()
            .filter(|slot| wanted(&slot.live.lock()))
            .map(|slot| slot.log)
            .collect();
        logs.sort_unstable();
        logs
    }

    /// The existing log, or a new and empty one. No I/O.
    pub fn log(&self, id: LogId) -> Log {
        let mut slots = self.shared().slots.lock();
        let slot = slots
            .entry(id)
            .or_insert_with(|| Slot::new(Contents::new(id), 0))
            .clone();
        Log {
            store: self.clone(),
            slot,
        }
    }

    /// Deletes a log and its files. Its handles refuse writes from now on, and after `done` the id
    /// may be used again.
    pub fn delete(&self, id: LogId, done: Done) {
        let log = self.log(id);
        let (shared, slot) = (self.shared().clone(), Arc::downgrade(&log.slot));
        let forget: Done = Box::new(move |result| {
            let mut slots = shared.slots.lock();
            if result.is_ok()
                && slots
                    .get(&id)
                    .is_some_and(|it| Arc::as_ptr(it) == slot.as_ptr())
            {
                slots.remove(&id);
            }
            drop(slots);
            done(result);
        });
        let mut live = log.slot.live.lock();
        if let Err(error) = self.shared().check_open() {
            drop(live);
            return forget(Err(error));
        }
        // A second call, while the first is under way, must not reset the id's next log.
        if mem::replace(&mut live.deleted, true) {
            match &mut live.also_deleting {
                Some(waiting) => waiting.push(forget),
                None => {
                    drop(live);
                    forget(Ok(()));
                }
            }
            return;
        }
        live.clear();
        live.contents.vote = None;
        live.also_deleting = Some(Vec::new());
        let slot = log.slot.clone();
        live.pending.freed.push(Box::new(move |result| {
            let others = slot.live.lock().also_deleting.take().unwrap_or_default();
            forget(result.clone());
            others.into_iter().for_each(|done| done(result.clone()));
        }));
        log.slot.schedule(&mut live, self.shared());
    }

    /// Whether the disk can take this many more bytes of records and keep its reserve. Cheap.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.shared().has_room(bytes)
    }

    /// For copies of what was read. Their memory goes back once it is no longer needed.
    pub fn read_buffers(&self) -> &ReadBuffers {
        self.shared().note_activity();
        &self.shared().read_buffers
    }

    /// The size of the frames that wait in memory for a write to begin.
    pub fn waiting_bytes(&self) -> u64 {
        self.shared().unjournalled_bytes.load(Relaxed)
    }

    /// Called when a write or sync has failed. The store then refuses all writes, and the process
    /// must stop: only recovery can tell what the disk holds.
    pub fn on_failure(&self, handler: impl FnOnce(Error) + Send + 'static) {
        let mut handlers = self.shared().on_failure.lock();
        match self.shared().check_sound() {
            Ok(()) => handlers.push(Box::new(handler)),
            Err(failure) => {
                drop(handlers);
                handler(failure);
            }
        }
    }

    /// Called for each log that is damaged now, and for each that is found so later, on the thread
    /// that found it. See [`Log::damage`].
    pub fn on_damage(&self, handler: impl Fn(LogId) + Send + Sync + 'static) {
        let handler = Arc::new(handler);
        self.shared().on_damage.lock().push(handler.clone());
        self.logs_where(|live| live.damage.is_some())
            .into_iter()
            .for_each(&*handler);
    }

    /// Finishes the writes that were accepted, takes a checkpoint, stops the threads and unlocks
    /// the directory. Blocks, so it must not be called from a [`Done`].
    pub fn close(&self) {
        let mut running = self.0.running.lock();
        if let Some(running) = running.take() {
            running.stop(self.shared());
        }
    }
}

/// Its first delta says what became of the frames that were in doubt.
fn resume(shared: &Shared, mut log: RecoveredLog) -> Result<Arc<Slot>, Error> {
    let id = log.contents.log;
    if log.damage.is_none() {
        writer::sync(
            &shared.disk,
            log.contents.segments.iter_mut().map(|it| (id, it)),
        )?;
    }
    let slot = Slot::new(log.contents, log.sequence);
    let mut live = slot.live.lock();
    live.damage = log.damage.inspect(|damage| tracing::error!("{damage}"));
    if let Some(unsynced) = log.unsynced {
        live.pending.delta.cut = log.is_torn.then_some(unsynced.from);
        live.pending.dones.push(Box::new(drop));
    }
    slot.schedule(&mut live, shared);
    drop(live);
    Ok(slot)
}

impl Running {
    fn stop(self, shared: &Shared) {
        shared.closed.store(true, Relaxed);
        // A write that saw the store open has been queued once its log's lock is free.
        shared
            .all_slots()
            .iter()
            .for_each(|slot| drop(slot.live.lock()));
        for (worker, thread) in self.threads {
            (worker.stop)(shared);
            if thread.join().is_err() {
                shared.react(&Error::Failed(format!(
                    "the thread {} panicked",
                    worker.name
                )));
            }
        }
        // The first may only finish one that was under way.
        for _ in 0..2 {
            if !shared.journal.lock().is_empty()
                && let Err(error) = shared.with_reserve(|| checkpoint::take(shared))
            {
                tracing::warn!("no checkpoint was taken on closing: {error}");
                break;
            }
        }
        shared.on_failure.lock().clear();
        shared.on_damage.lock().clear();
        shared.maps.clear();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(running) = self.running.get_mut().take() else {
            return;
        };
        let (shared, current) = (self.shared.clone(), thread::current().id());
        if running
            .threads
            .iter()
            .any(|(_, thread)| thread.thread().id() == current)
        {
            thread::spawn(move || running.stop(&shared));
        } else {
            running.stop(&shared);
        }
    }
}
