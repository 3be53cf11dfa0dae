//! The saved state of a log's machine. A small one travels in deltas; a large one is a file of a
//! [`FileHeader`] and the state's bytes, which a delta names with its length and checksum.

use bytes::{BufMut, Bytes};

use crate::codec::{Codec, FileHeader, fields};
use crate::disk::{Disk, LOGS_DIR, LogFile};
use crate::shared::Shared;
use crate::slot::{Live, Slot};
use crate::{EntryId, Error, LogId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SavedState {
    pub at: EntryId,
    pub place: Place,
}

fields!(SavedState { at, place });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Inline(Bytes),
    File(StateFile),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StateFile {
    pub number: u64,
    pub len: u64,
    pub checksum: u32,
}

fields!(StateFile {
    number,
    len,
    checksum
});

impl Codec for Place {
    fn put(&self, out: &mut impl BufMut) {
        matches!(self, Place::File(_)).put(out);
        match self {
            Place::File(file) => file.put(out),
            Place::Inline(bytes) => {
                (bytes.len() as u64).put(out);
                out.put_slice(bytes);
            }
        }
    }

    fn take(from: &mut &[u8]) -> Option<Place> {
        if bool::take(from)? {
            return StateFile::take(from).map(Place::File);
        }
        let len = usize::try_from(u64::take(from)?).ok()?;
        Some(Place::Inline(Bytes::copy_from_slice(
            from.split_off(..len)?,
        )))
    }
}

impl SavedState {
    pub fn file(&self, log: LogId) -> Option<LogFile> {
        match self.place {
            Place::Inline(_) => None,
            Place::File(file) => Some(LogFile::State(log, file.number)),
        }
    }

    pub fn load(&self, disk: &Disk, log: LogId) -> Result<Bytes, Error> {
        let file = match &self.place {
            Place::Inline(bytes) => return Ok(bytes.clone()),
            Place::File(file) => file,
        };
        let name = LogFile::State(log, file.number).name();
        let damaged = |what: &str| Error::Damaged {
            log,
            detail: format!("{name} {what}"),
        };
        let bytes = Bytes::from(
            disk.read_file(&name)?
                .ok_or_else(|| damaged("is missing"))?,
        );
        match bytes.strip_prefix(&file_header(log, file.number)) {
            Some(state)
                if state.len() as u64 == file.len && crc32fast::hash(state) == file.checksum =>
            {
                Ok(bytes.slice_ref(state))
            }
            _ => Err(damaged("does not match its checksum")),
        }
    }
}

/// The log's newest state, durable or not.
pub(crate) fn read(shared: &Shared, slot: &Slot) -> Result<Option<(EntryId, Bytes)>, Error> {
    loop {
        let live = slot.live.lock();
        if let Some(saving) = &live.saving {
            return Ok(Some((saving.at, saving.bytes.clone())));
        }
        let Some(saved) = live.contents.state.clone() else {
            return Ok(None);
        };
        drop(live);
        let current = |live: &mut Live| live.contents.state.as_ref() == Some(&saved);
        match saved.load(&shared.disk, slot.log) {
            Err(damage @ Error::Damaged { .. })
                if !shared.report_damage(slot, &damage, current) => {}
            loaded => return loaded.map(|bytes| Some((saved.at, bytes))),
        }
    }
}

/// Stores a large state durably.
pub(crate) fn write(disk: &Disk, log: LogId, number: u64, state: &[u8]) -> Result<Place, Error> {
    let name = LogFile::State(log, number).name();
    disk.write_file(&name, &[&file_header(log, number), state])?;
    disk.sync_dir(LOGS_DIR)?;
    Ok(Place::File(StateFile {
        number,
        len: state.len() as u64,
        checksum: crc32fast::hash(state),
    }))
}

fn file_header(log: LogId, number: u64) -> [u8; FileHeader::LEN] {
    let (magic, name) = (*b"STRLSTAT", [log.0, number]);
    FileHeader { magic, name }.encode()
}
