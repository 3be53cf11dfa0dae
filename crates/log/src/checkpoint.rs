//! The checkpoint file: every log as one delta, and where in the journal to go on from.
//!
//! ```text
//! FileHeader (the store's id) │ journal start │ u32 count │ deltas │ u32 checksum of all before
//! ```
//!
//! Writes go on while it is taken. Each log is captured at an instant of its own, after the journal
//! has turned to its other file, and recovery skips the deltas that a capture includes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BufMut;

use crate::codec::{Codec, FileHeader, VERSION};
use crate::delta::Delta;
use crate::disk::Disk;
use crate::journal::Start;
use crate::shared::Shared;
use crate::writer::{self, Writer};
use crate::{Error, commit, flush};

pub(crate) const NAME: &str = "checkpoint";
const NEW_NAME: &str = "checkpoint.new";
const MAGIC: [u8; 8] = *b"STRLCKPT";
/// A checkpoint rests in steps of this, up to the longest for one file and for all together.
const REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(50);
const ALL_RESTS: Duration = Duration::from_secs(30);
/// One that is behind still rests while the journal grows by less than this.
const LEAST_JOURNAL_PER_FILE: u64 = 16 << 10;

pub(crate) struct Checkpoint {
    pub store_id: u64,
    pub journal: Start,
    pub logs: Vec<Delta>,
}

impl Checkpoint {
    pub fn read(disk: &Disk) -> Result<Option<Checkpoint>, Error> {
        let Some(bytes) = disk.read_file(NAME)? else {
            return Ok(None);
        };
        let damaged = || Error::StoreDamaged(format!("{NAME} does not match its checksum"));
        let (header, version) = FileHeader::decode(&bytes).ok_or_else(damaged)?;
        if version != VERSION {
            return Err(Error::Invalid(format!(
                "{} has format version {version}, and this build reads only version {VERSION}",
                disk.path(NAME).display()
            )));
        }
        let decode = || {
            let (covered, checksum) = bytes.split_last_chunk()?;
            let sound =
                header.magic == MAGIC && crc32fast::hash(covered).to_le_bytes() == *checksum;
            let mut from = covered.get(FileHeader::LEN..).filter(|_| sound)?;
            Some(Checkpoint {
                store_id: header.name[0],
                journal: Codec::take(&mut from)?,
                logs: Codec::take(&mut from)?,
            })
        };
        decode().map(Some).ok_or_else(damaged)
    }

    /// Replaces the file, atomically and durably.
    pub fn write(&self, disk: &Disk) -> Result<(), Error> {
        let mut bytes =
            Vec::with_capacity(64 + self.logs.iter().map(Delta::len_bound).sum::<usize>());
        let name = [self.store_id, 0];
        bytes.put_slice(&FileHeader { magic: MAGIC, name }.encode());
        self.journal.put(&mut bytes);
        self.logs.put(&mut bytes);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        disk.write_file(NEW_NAME, &[&bytes])?;
        disk.rename(NEW_NAME, NAME)?;
        disk.sync_dir("")
    }
}

/// Takes a checkpoint, which frees one journal file. Only one runs at a time.
pub(crate) fn take(shared: &Shared) -> Result<(), Error> {
    shared.check_sound()?;
    let mut journal = shared.journal.lock();
    let (store_id, start) = (journal.store_id, journal.rotate());
    (shared.journal_position).store(journal.cursor.position, Relaxed);
    drop(journal);

    let slots = shared.all_slots();
    let mut writer = Writer::default();
    let mut logs = Vec::with_capacity(slots.len());
    for slot in &slots {
        if slot.live.lock().journalled_bytes() > shared.options.inline_frame_bytes() {
            // Frames that cannot be written to a segment stay in the checkpoint.
            _ = flush::write_behind(shared, slot, &mut writer);
        }
        let _segments = slot.segment_lock.lock();
        let mut live = slot.live.lock();
        let delta = live.contents.snapshot(live.sequence);
        // The marks that are not worth storing are not worth their memory either.
        let older = live
            .contents
            .segments
            .iter_mut()
            .zip(&delta.segments)
            .rev()
            .skip(1);
        for (segment, thinned) in older.filter(|(it, thinned)| it.marks.len() > thinned.marks.len())
        {
            segment.marks = thinned.marks.clone();
        }
        logs.push(delta);
    }

    let segments = logs.iter_mut().flat_map(Delta::segments_mut);
    let unsynced = segments.filter(|(_, segment)| !segment.is_synced());
    writer::sync(&shared.disk, spread(shared, unsynced.collect()))?;
    for (slot, delta) in slots.iter().zip(&logs) {
        let mut live = slot.live.lock();
        for synced in &delta.segments {
            if let Some(segment) = live.contents.segment_mut(synced.number) {
                segment.synced = segment.synced.max(synced.synced);
            }
        }
    }

    // Another thread's failed sync may have hidden a failure from the syncs above.
    shared.check_sound()?;
    Checkpoint {
        store_id,
        journal: start,
        logs,
    }
    .write(&shared.disk)?;
    let mut journal = shared.journal.lock();
    journal.checkpointed = start;
    journal.checkpoint_called = false;
    Ok(())
}

/// Yields the files to sync with rests between them while the store is in use, which leave the disk
/// and the cores to those who wait. It keeps pace with the journal, so as to end before the next file
/// is three quarters full.
fn spread<T>(shared: &Shared, files: Vec<T>) -> impl Iterator<Item = T> {
    let (count, room) = (files.len() as u32, commit::journal_limit(shared) / 4 * 3);
    let longest_rest = (ALL_RESTS / count.max(1)).min(LONGEST_REST);
    let position = || shared.journal_position.load(Relaxed);
    let (mut last_at, mut allowed) = (0, Duration::ZERO);
    (1..=count).rev().zip(files).map(move |(left, file)| {
        let share = room.saturating_sub(last_at) / u64::from(left);
        allowed += longest_rest;
        let may_rest = || {
            position() < last_at + share.max(LEAST_JOURNAL_PER_FILE)
                && shared.check_open().is_ok()
                && !shared.space.is_reserve_spent()
                && shared.active.swap(false, Relaxed)
        };
        while allowed >= REST && may_rest() {
            std::thread::sleep(REST);
            allowed -= REST;
        }
        allowed = allowed.min(REST);
        last_at = position();
        file
    })
}
