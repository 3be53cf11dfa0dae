//! What the handles and the threads of one open store have in common.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::chores::Chore;
use crate::disk::Disk;
use crate::flush::Behind;
use crate::journal::Journal;
use crate::keeper::Call;
use crate::maps::Maps;
use crate::queue::Queue;
use crate::read_buffers::ReadBuffers;
use crate::slot::{Live, Slot};
use crate::space::Space;
use crate::{Error, LogId, LogIndex, Options};

/// How long a thread waits before it tries again what a full disk has refused.
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) type FailureHandler = Box<dyn FnOnce(Error) + Send>;
pub(crate) type DamageHandler = Arc<dyn Fn(LogId) + Send + Sync>;

pub(crate) struct Shared {
    pub options: Options,
    pub disk: Disk,
    pub space: Space,
    pub maps: Maps,
    pub read_buffers: ReadBuffers,
    pub journal: Mutex<Journal>,
    /// How much of its current file is written, for those who cannot wait for its lock.
    pub journal_position: AtomicU64,
    pub slots: Mutex<HashMap<LogId, Arc<Slot>>>,
    pub next_sequence: AtomicU64,
    pub next_file: AtomicU64,
    /// The size of all frames that are in no segment yet: before the journal takes them, and after.
    pub unjournalled_bytes: AtomicU64,
    pub journalled_bytes: AtomicU64,
    pub cache: Mutex<Cache>,

    pub commits: Queue<Arc<Slot>>,
    pub bulk_writes: Queue<Arc<Slot>>,
    pub writes_behind: Queue<Behind>,
    pub chores: Queue<Chore>,
    pub keeper: Queue<Call>,
    /// Only ever closed, which wakes the scrub.
    pub scrub_alarm: Queue<()>,
    pub sweep_queued: AtomicBool,
    /// Set by each write and read from disk; the keeper clears it to see whether the store rests.
    pub active: AtomicBool,

    pub closed: AtomicBool,
    pub failure: OnceLock<Error>,
    pub on_failure: Mutex<Vec<FailureHandler>>,
    pub on_damage: Mutex<Vec<DamageHandler>>,
}

/// The frames that stay in their tails after they were written to segments, oldest first.
#[derive(Default)]
pub(crate) struct Cache {
    runs: VecDeque<CachedRun>,
    bytes: u64,
}

pub(crate) struct CachedRun {
    pub slot: Weak<Slot>,
    pub end: LogIndex,
    pub bytes: u64,
}

impl Shared {
    pub fn all_slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    pub fn new_file_number(&self) -> u64 {
        self.next_file.fetch_add(1, Relaxed)
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        let unjournalled = self.unjournalled_bytes.load(Relaxed);
        self.space.has_room(
            bytes,
            2 * unjournalled + self.journalled_bytes.load(Relaxed),
        )
    }

    /// How much may wait for segments. Should the disk fill, the reserve has to take it.
    pub fn journalled_limit(&self) -> u64 {
        self.options.tail_bytes.min(self.space.reserve_bytes() / 2)
    }

    /// How many waiting bytes of one log skip the journal. It takes more while many logs are written,
    /// since syncing a file costs the disk three to five writes and they would use up its rate.
    pub fn bulk_bytes(&self) -> u64 {
        let is_busy = self.journalled_bytes.load(Relaxed) > self.journalled_limit() / 8;
        (self.options.bulk_bytes).saturating_mul(if is_busy { 2 } else { 1 })
    }

    /// Whether the store takes writes.
    pub fn check_open(&self) -> Result<(), Error> {
        self.check_sound()?;
        match self.closed.load(Relaxed) {
            true => Err(Error::Closed),
            false => Ok(()),
        }
    }

    pub fn check_sound(&self) -> Result<(), Error> {
        self.failure
            .get()
            .map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn note_activity(&self) {
        if !self.active.load(Relaxed) && !self.active.swap(true, Relaxed) {
            _ = self.keeper.push(Call::Activity);
        }
    }

    /// Does what an error from the disk calls for: stops the store, or gives up the reserve.
    pub fn react(&self, error: &Error) {
        match error {
            Error::Failed(_) if self.failure.set(error.clone()).is_ok() => {
                tracing::error!("{error}");
                let handlers = std::mem::take(&mut *self.on_failure.lock());
                handlers
                    .into_iter()
                    .for_each(|handler| handler(error.clone()));
            }
            Error::Full(_) => self.space.spend_reserve(error),
            Error::Io(_) => tracing::warn!("{error}"),
            _ => {}
        }
    }

    /// Runs `attempt`, and once more with the reserve if the disk is full.
    pub fn with_reserve<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut run = || attempt().inspect_err(|error| self.react(error));
        match run() {
            Err(Error::Full(_)) => run(),
            result => result,
        }
    }

    /// Records damage and answers true, unless the log has changed so that it no longer `applies`.
    pub fn report_damage(
        &self,
        slot: &Slot,
        damage: &Error,
        applies: impl FnOnce(&mut Live) -> bool,
    ) -> bool {
        let mut live = slot.live.lock();
        if !applies(&mut live) {
            return false;
        }
        if live.damage.is_none() {
            live.damage = Some(damage.clone());
            drop(live);
            tracing::error!("{damage}");
            let handlers = self.on_damage.lock().clone();
            handlers.iter().for_each(|handler| handler(slot.log));
        }
        true
    }

    pub fn cache_run(&self, run: CachedRun) {
        let mut cache = self.cache.lock();
        cache.bytes += run.bytes;
        cache.runs.push_back(run);
        drop(cache);
        self.shrink_cache(self.options.tail_bytes / 2);
    }

    pub fn shrink_cache(&self, limit: u64) {
        loop {
            let mut cache = self.cache.lock();
            let over = cache.bytes > limit;
            let Some(run) = cache.runs.pop_front_if(|_| over) else {
                return;
            };
            cache.bytes -= run.bytes;
            drop(cache);
            if let Some(slot) = run.slot.upgrade() {
                slot.live.lock().contents.evict(run.end);
            }
        }
    }
}
