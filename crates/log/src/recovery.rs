//! Rebuilds every log from the checkpoint and the journal. It changes nothing, and opens only the
//! segments that were being synced.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};

use crate::checkpoint::{self, Checkpoint};
use crate::contents::Contents;
use crate::delta::Delta;
use crate::disk::{Disk, LogFile};
use crate::journal::{self, Cursor, Journal, Start};
use crate::unsynced::Unsynced;
use crate::{Error, LogId};

pub(crate) struct RecoveredLog {
    pub contents: Contents,
    pub sequence: u64,
    pub damage: Option<Error>,
    /// What its last delta left in doubt, and whether that proved torn and was dropped.
    pub unsynced: Option<Unsynced>,
    pub is_torn: bool,
}

pub(crate) struct Recovered {
    pub store_id: u64,
    pub checkpointed: Start,
    /// Or why the journal is damaged; `logs` are then as they were before that place.
    pub cursor: Result<Cursor, String>,
    pub logs: HashMap<LogId, RecoveredLog>,
    /// Files that no log names: their log let go of them, or never came to name them.
    pub orphans: Vec<LogFile>,
    pub next_sequence: u64,
    pub next_file: u64,
}

/// Present from before a new store's first file until its first checkpoint is durable.
const CREATING: &str = "creating";

/// Makes an empty store, unless the directory holds any part of one.
pub(crate) fn create_if_new(disk: &Disk) -> Result<(), Error> {
    let exists = |name: &str| disk.path(name).exists();
    let begun = journal::NAMES.into_iter().any(exists) && !exists(CREATING);
    if !exists(checkpoint::NAME) && !begun && disk.log_files()?.is_empty() {
        disk.create(CREATING)?;
        disk.sync_dir("")?;
        let store_id = std::hash::RandomState::new().hash_one(std::time::SystemTime::now());
        Journal::create(disk, store_id)?;
        disk.sync_dir("")?;
        let (journal, logs) = (Start::default(), Vec::new());
        Checkpoint {
            store_id,
            journal,
            logs,
        }
        .write(disk)?;
    }
    disk.remove(CREATING)?;
    // A process that was killed may have renamed a checkpoint and not synced that.
    disk.sync_dir("")
}

pub(crate) fn recover(disk: &Disk) -> Result<Recovered, Error> {
    let missing = || Error::StoreDamaged(format!("{} is missing", checkpoint::NAME));
    let checkpoint = Checkpoint::read(disk)?.ok_or_else(missing)?;
    let mut logs = HashMap::default();
    checkpoint
        .logs
        .into_iter()
        .for_each(|delta| apply(&mut logs, delta));
    let replay = |delta: Delta| apply(&mut logs, delta);
    let cursor = match journal::replay(disk, checkpoint.store_id, checkpoint.journal, replay) {
        Err(Error::StoreDamaged(detail)) => Err(detail),
        cursor => Ok(cursor?),
    };

    let mut files: HashSet<LogFile> = disk.log_files()?.into_iter().collect();
    let named = logs.values().flat_map(|log| log.contents.files());
    let last_file = named
        .chain(files.iter().copied())
        .map(LogFile::number)
        .max();
    for (id, log) in &mut logs {
        if let Some(unsynced) = log.unsynced.filter(|_| log.damage.is_none()) {
            match unsynced.settle(disk, &mut log.contents) {
                Ok(is_whole) => log.is_torn = !is_whole,
                Err(error) => {
                    let detail = error.to_string();
                    log.damage = Some(Error::Damaged { log: *id, detail });
                }
            }
        }
        for file in log.contents.files() {
            if !files.remove(&file) {
                let detail = format!("{} is missing", file.name());
                log.damage
                    .get_or_insert(Error::Damaged { log: *id, detail });
            }
        }
    }
    let last_sequence = logs.values().map(|log| log.sequence).max();
    Ok(Recovered {
        store_id: checkpoint.store_id,
        checkpointed: checkpoint.journal,
        cursor,
        orphans: files.into_iter().collect(),
        next_sequence: last_sequence.unwrap_or(0).saturating_add(1),
        next_file: last_file.unwrap_or(0).saturating_add(1),
        logs,
    })
}

fn apply(logs: &mut HashMap<LogId, RecoveredLog>, delta: Delta) {
    let id = delta.log;
    if logs
        .get(&id)
        .is_some_and(|log| log.sequence >= delta.sequence)
    {
        return;
    }
    let log = logs.entry(id).or_insert_with(|| RecoveredLog {
        contents: Contents::new(id),
        sequence: 0,
        damage: None,
        unsynced: None,
        is_torn: false,
    });
    (log.sequence, log.unsynced) = (delta.sequence, delta.unsynced);
    // A log that was deleted while the checkpoint was taken has deltas that follow from nothing,
    // and then a reset.
    if delta.reset {
        log.damage = None;
    }
    if let Err(error) = log.contents.replay(delta) {
        let detail = error.to_string();
        log.damage.get_or_insert(Error::Damaged { log: id, detail });
    }
}
