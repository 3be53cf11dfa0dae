//! The disk reserve.
//!
//! Records are admitted while the file system has room for them, for what is in memory already and
//! for a margin. Since other programs fill disks too, the reserve is also held as a file. It is
//! removed when a write finds the disk full, and records are refused until it is back.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Error;
use crate::disk::{Access, Disk};

const RESERVE_FILE: &str = "reserve";
const MEASURE_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Space {
    disk: Disk,
    total_bytes: u64,
    reserve_bytes: u64,
    gauge: Mutex<Gauge>,
}

#[derive(Default)]
struct Gauge {
    reserve_held: bool,
    measured: Option<Instant>,
    /// What was free for records when it was measured, less what was admitted since.
    room: u64,
}

impl Space {
    pub fn new(disk: &Disk, reserve_bytes: u64) -> Result<Space, Error> {
        let (_, total_bytes) = disk.capacity()?;
        let reserve_bytes = reserve_bytes.min(total_bytes / 16).max(1);
        let held = disk
            .open(RESERVE_FILE, Access::READ)?
            .map(|file| file.len());
        let gauge = Gauge {
            reserve_held: held.transpose()?.is_some_and(|len| len >= reserve_bytes),
            ..Gauge::default()
        };
        let space = Space {
            disk: disk.clone(),
            total_bytes,
            reserve_bytes,
            gauge: Mutex::new(gauge),
        };
        space.has_room(0, 0);
        Ok(space)
    }

    /// The size of the file system.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub fn reserve_bytes(&self) -> u64 {
        self.reserve_bytes
    }

    pub fn is_reserve_spent(&self) -> bool {
        !self.gauge.lock().reserve_held
    }

    /// `unwritten` is what the store has yet to write for the frames that it has accepted.
    pub fn has_room(&self, bytes: u64, unwritten: u64) -> bool {
        // Each byte may be written twice, to the journal and to a segment.
        let needed = bytes.saturating_mul(2);
        let mut gauge = self.gauge.lock();
        let stale = gauge.measured.is_none_or(|at| at.elapsed() > MEASURE_EVERY);
        if stale || (gauge.reserve_held && gauge.room <= needed) {
            gauge.room = self.measure(&mut gauge, unwritten).unwrap_or(0);
            gauge.measured = Some(Instant::now());
        }
        let fits = gauge.room > needed;
        if fits {
            gauge.room -= needed;
        }
        fits
    }

    fn measure(&self, gauge: &mut Gauge, unwritten: u64) -> Result<u64, Error> {
        let (free, _) = self.disk.capacity()?;
        let mut room = free.saturating_sub(unwritten + self.reserve_bytes);
        if !gauge.reserve_held {
            room = room.saturating_sub(self.reserve_bytes);
            if room > 0 {
                let file = self.disk.create_and_open(RESERVE_FILE, Access::WRITE)?;
                file.allocate(self.reserve_bytes)
                    .inspect_err(|_| _ = self.disk.remove(RESERVE_FILE))?;
                gauge.reserve_held = true;
            }
        }
        Ok(room)
    }

    pub fn spend_reserve(&self, cause: &Error) {
        let mut gauge = self.gauge.lock();
        gauge.room = 0;
        gauge.measured = Some(Instant::now());
        if std::mem::take(&mut gauge.reserve_held) {
            tracing::warn!("{cause}; records are refused until space is freed");
        }
        _ = self.disk.remove(RESERVE_FILE);
    }
}
