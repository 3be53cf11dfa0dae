//! Makes a damaged store sound, at the price of what [`Inspection`] has reported.
//!
//! A journal is given up from its first unreadable write on. In a log, each unreadable frame is
//! replaced by a blank one, so that every other frame keeps its index and every other record its
//! offset. The files that are given up move to [`DAMAGED_DIR`]. After a crash, run it again.

use std::fs;
use std::ops::ControlFlow;

use super::{Check, Inspection, Piece, Verdict};
use crate::checkpoint::Checkpoint;
use crate::contents::Contents;
use crate::delta::Delta;
use crate::disk::{Disk, LogFile};
use crate::journal::{self, Journal, Start};
use crate::recovery::Recovered;
use crate::{
    Body, EntryId, Error, Frame, FrameKind, Log, LogIndex, Offset, Options, Store, writer,
};

/// Inside the store's directory. The store never reads it or deletes from it.
pub const DAMAGED_DIR: &str = "damaged";

/// More writes than a journal can hold, so that none of the old ones can be taken for new.
const SERIAL_JUMP: u64 = 1 << 32;
const COPY_BYTES: usize = 4 << 20;

impl Inspection {
    /// Mends the journal if it is damaged, and the logs of `verdicts` that can be. Each log is
    /// copied, so the disk needs room for it. `progress` gets the size of each frame.
    pub fn salvage(self, verdicts: &[Verdict], mut progress: impl FnMut(u64)) -> Result<(), Error> {
        let Inspection {
            disk,
            recovered,
            lock,
            check,
        } = self;
        let folder = format!("{DAMAGED_DIR}/{}", next_folder(&disk));
        let keep = |name: &str| keep(&disk, &folder, name);
        if recovered.cursor.is_err() {
            // Opening the store removes the segments that only the lost writes named.
            recovered
                .orphans
                .iter()
                .try_for_each(|file| keep(&file.name()))?;
            journal::NAMES.into_iter().try_for_each(keep)?;
            restart_journal(&disk, &recovered)?;
        }
        let options = Options {
            scrub_bytes_per_second: 0,
            ..Options::default()
        };
        let store = Store::open_locked(disk.clone(), lock, options)?;
        for verdict in verdicts
            .iter()
            .filter(|it| it.salvageable && !it.is_sound())
        {
            let Some(contents) = recovered.logs.get(&verdict.log).map(|log| &log.contents) else {
                return Err(Error::Invalid(format!(
                    "the store holds no log {}",
                    verdict.log
                )));
            };
            let touched = |first: LogIndex, end: LogIndex| {
                verdict
                    .gaps
                    .iter()
                    .any(|gap| (first..end).contains(&gap.frames.start))
            };
            for segment in contents
                .segments
                .iter()
                .filter(|it| touched(it.first(), it.end.index))
            {
                keep(&LogFile::Segment(verdict.log, segment.number).name())?;
            }
            let state = match (&contents.state, &verdict.state_damage) {
                (Some(state), None) => Some((state.at, state.load(&disk, verdict.log)?)),
                (Some(state), Some(_)) => {
                    state
                        .file(verdict.log)
                        .map(|file| keep(&file.name()))
                        .transpose()?;
                    None
                }
                (None, _) => None,
            };
            let log = store.log(verdict.log);
            log.replace(copy(&disk, contents, check, &log, &mut progress)?, state)?;
        }
        store.close();
        Ok(())
    }
}

fn next_folder(disk: &Disk) -> usize {
    (1..)
        .find(|run| !disk.path(&format!("{DAMAGED_DIR}/{run}")).exists())
        .unwrap_or_default()
}

/// Gives the file a second name, so that it outlives its removal.
fn keep(disk: &Disk, folder: &str, name: &str) -> Result<(), Error> {
    let from = disk.path(name);
    let Some(file_name) = from.file_name().filter(|_| from.exists()) else {
        return Ok(());
    };
    let to = disk.path(folder);
    let linked = fs::create_dir_all(&to).and_then(|()| fs::hard_link(&from, to.join(file_name)));
    linked.map_err(|cause| disk.error("keep", name, &cause))?;
    [folder, DAMAGED_DIR, ""]
        .into_iter()
        .try_for_each(|dir| disk.sync_dir(dir))
}

fn restart_journal(disk: &Disk, recovered: &Recovered) -> Result<(), Error> {
    let serial = recovered.checkpointed.serial + SERIAL_JUMP;
    let logs = recovered
        .logs
        .values()
        .map(|log| log.contents.snapshot(log.sequence));
    let mut logs: Vec<Delta> = logs.collect();
    writer::sync(disk, logs.iter_mut().flat_map(Delta::segments_mut))?;
    let checkpoint = Checkpoint {
        store_id: recovered.store_id,
        journal: Start {
            second_file: false,
            serial,
        },
        logs,
    };
    checkpoint.write(disk)?;
    journal::NAMES
        .into_iter()
        .try_for_each(|name| disk.remove(name))?;
    Journal::create(disk, recovered.store_id)?;
    disk.sync_dir("")
}

fn copy(
    disk: &Disk,
    contents: &Contents,
    check: Check,
    log: &Log,
    progress: &mut impl FnMut(u64),
) -> Result<crate::Staging, Error> {
    let mut staging = log.stage(contents.floor)?;
    let terms = contents.term_starts();
    let (mut frames, mut bytes) = (Vec::new(), 0);
    let mut add = |frame: Frame| {
        progress(frame.encoded_len() as u64);
        bytes += frame.encoded_len();
        frames.push(frame);
        if bytes >= COPY_BYTES {
            bytes = 0;
            if let Err(error) = staging.append(&std::mem::take(&mut frames)) {
                return ControlFlow::Break(error);
            }
        }
        ControlFlow::Continue(())
    };
    let copied = super::read(disk, contents, LogIndex(0), check, |piece| match piece {
        Piece::Frame(frame) => add(frame),
        Piece::Gap(gap) => (gap.frames.start.0..gap.frames.end.0).try_for_each(|index| {
            let start = terms.iter().rfind(|start| start.index.0 <= index);
            add(blank(EntryId {
                term: start.map_or(0, |start| start.term),
                index: LogIndex(index),
            }))
        }),
    })?;
    if let ControlFlow::Break(error) = copied {
        return Err(error);
    }
    staging.append(&frames)?;
    Ok(staging)
}

fn blank(id: EntryId) -> Frame {
    Frame {
        id,
        kind: FrameKind::Blank,
        encoding: 0,
        base_offset: Offset(0),
        count: 0,
        append_time: 0,
        meta: bytes::Bytes::new(),
        body: Body::default(),
    }
}
