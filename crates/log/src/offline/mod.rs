//! Looking into the store of a stopped node, and salvaging it.

mod salvage;

use std::ops::{ControlFlow, Range};
use std::path::Path;

use bytes::Bytes;

use crate::contents::Contents;
use crate::disk::{Disk, Lock};
use crate::recovery::{self, Recovered};
use crate::scan::{Found, Gap, Scan};
use crate::{EntryId, Error, Frame, LogId, LogIndex, Offset, Vote, checkpoint, journal};

pub use salvage::DAMAGED_DIR;

/// A stopped store, as recovery would find it. It is locked, and only `salvage` changes it.
pub struct Inspection {
    disk: Disk,
    recovered: Recovered,
    lock: Lock,
    check: Check,
}

/// Says what is wrong with a frame whose checksums hold, if anything is.
pub type Check = fn(&Frame) -> Result<(), String>;

/// What the checkpoint and the journal say of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub log: LogId,
    pub vote: Option<Vote>,
    pub state: Option<EntryId>,
    pub floor: Option<EntryId>,
    pub first_index: Option<LogIndex>,
    pub last: Option<EntryId>,
    pub segments: usize,
    pub bytes: u64,
}

/// What reading all of a log has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub log: LogId,
    /// How many frames, and records in them, are sound.
    pub frames: u64,
    pub records: u64,
    pub gaps: Vec<Gap>,
    /// Why the saved state cannot be read.
    pub state_damage: Option<String>,
    /// False if the state is damaged and the frames to build it again were released.
    pub salvageable: bool,
}

impl Verdict {
    pub fn is_sound(&self) -> bool {
        self.gaps.is_empty() && self.state_damage.is_none()
    }
}

/// The journal cannot be read to its end. Everything else describes the store just before that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalDamage {
    pub detail: String,
    /// The logs that the readable writes after the damage would have changed, each with the
    /// offsets that it would have gained. What the unreadable writes held is not known.
    pub later: Vec<(LogId, Range<Offset>)>,
}

/// One step of reading a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Frame(Frame),
    Gap(Gap),
}

impl Inspection {
    /// Fails with [`Error::StoreDamaged`] only if the checkpoint cannot be read.
    pub fn open(dir: &Path) -> Result<Inspection, Error> {
        let disk = Disk::new(dir);
        let exists = |name: &str| disk.path(name).exists();
        if !exists(checkpoint::NAME) && !journal::NAMES.into_iter().any(exists) {
            return Err(Error::Invalid(format!("{} holds no store", dir.display())));
        }
        let lock = disk.lock()?;
        let recovered = recovery::recover(&disk)?;
        Ok(Inspection {
            disk,
            recovered,
            lock,
            check: |_| Ok(()),
        })
    }

    /// From now on, a frame that fails `check` is a gap, as one that fails its checksum is.
    pub fn checking(self, check: Check) -> Inspection {
        Inspection { check, ..self }
    }

    pub fn journal_damage(&self) -> Result<Option<JournalDamage>, Error> {
        let Err(damage) = &self.recovered.cursor else {
            return Ok(None);
        };
        let mut later = std::collections::BTreeMap::new();
        journal::read_all(&self.disk, self.recovered.store_id, |delta| {
            let known = self.recovered.logs.get(&delta.log);
            if delta.sequence >= self.recovered.next_sequence
                || known.is_some_and(|log| log.sequence < delta.sequence)
            {
                let start = known
                    .map(|log| log.contents.end_offset())
                    .unwrap_or_default();
                let framed = delta
                    .frames
                    .iter()
                    .rfind(|frame| frame.count > 0)
                    .map(Frame::end_offset);
                let end = framed.or(delta.segments.last().map(|last| last.end.offset));
                let offsets = later.entry(delta.log).or_insert(start..start);
                offsets.end = offsets.end.max(end.unwrap_or_default());
            }
        })?;
        Ok(Some(JournalDamage {
            detail: damage.to_string(),
            later: later.into_iter().collect(),
        }))
    }

    /// The logs that hold anything, in order.
    pub fn logs(&self) -> Vec<Summary> {
        let all = self.recovered.logs.values().map(|log| &log.contents);
        let summary = |contents: &Contents| Summary {
            log: contents.log,
            vote: contents.vote,
            state: contents.state.as_ref().map(|state| state.at),
            floor: contents.floor,
            first_index: contents.first_index(),
            last: contents.last(),
            segments: contents.segments.len(),
            bytes: contents.size(),
        };
        let mut logs: Vec<Summary> = all.filter(|it| !it.is_empty()).map(summary).collect();
        logs.sort_unstable_by_key(|summary| summary.log);
        logs
    }

    fn contents(&self, log: LogId) -> Result<&Contents, Error> {
        let contents = self.recovered.logs.get(&log).map(|log| &log.contents);
        let none = || Error::Invalid(format!("the store holds no log {log}"));
        contents
            .filter(|contents| !contents.is_empty())
            .ok_or_else(none)
    }

    /// `None` if the log has none.
    pub fn saved_state(&self, log: LogId) -> Result<Option<(EntryId, Bytes)>, Error> {
        let saved = self.contents(log)?.state.as_ref();
        saved
            .map(|saved| Ok((saved.at, saved.load(&self.disk, log)?)))
            .transpose()
    }

    /// Visits the frames from `from` on, and the gaps between them.
    pub fn read<B>(
        &self,
        log: LogId,
        from: LogIndex,
        visit: impl FnMut(Piece) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>, Error> {
        read(&self.disk, self.contents(log)?, from, self.check, visit)
    }

    /// Reads all of a log. `progress` gets the size of each sound frame.
    pub fn verify(&self, log: LogId, mut progress: impl FnMut(u64)) -> Result<Verdict, Error> {
        let mut verdict = Verdict {
            log,
            ..Verdict::default()
        };
        _ = self.read(log, LogIndex(0), |piece| {
            match piece {
                Piece::Gap(gap) => verdict.gaps.push(gap),
                Piece::Frame(frame) => {
                    verdict.frames += 1;
                    verdict.records += u64::from(frame.count);
                    progress(frame.encoded_len() as u64);
                }
            }
            ControlFlow::<()>::Continue(())
        })?;
        match self.saved_state(log) {
            Err(Error::Damaged { detail, .. }) => verdict.state_damage = Some(detail),
            other => _ = other?,
        }
        verdict.salvageable = verdict.state_damage.is_none() || self.contents(log)?.floor.is_none();
        Ok(verdict)
    }
}

fn read<B>(
    disk: &Disk,
    contents: &Contents,
    from: LogIndex,
    check: Check,
    mut visit: impl FnMut(Piece) -> ControlFlow<B>,
) -> Result<ControlFlow<B>, Error> {
    let from = from.max(contents.lowest());
    for segment in contents
        .segments
        .iter()
        .filter(|segment| segment.end.index > from)
    {
        let mut scan = Scan::new(disk, contents.log, segment, from)?;
        while let Some(found) = scan.next()? {
            let piece = match found {
                Found::Frame(header, _) if header.id.index < from => continue,
                Found::Frame(_, bytes) => {
                    checked(Frame::decode(&mut Bytes::copy_from_slice(bytes))?, check)
                }
                Found::Gap(mut gap) => {
                    gap.frames = gap.frames.start.max(from)..gap.frames.end.max(from);
                    if gap.frames.is_empty() {
                        gap.offsets.start = gap.offsets.end;
                    }
                    Piece::Gap(gap)
                }
            };
            if let stop @ ControlFlow::Break(_) = visit(piece) {
                return Ok(stop);
            }
        }
    }
    let mut unwritten = contents.unwritten().filter(|frame| frame.id.index >= from);
    Ok(unwritten.try_for_each(|frame| visit(checked(frame.clone(), check))))
}

fn checked(frame: Frame, check: Check) -> Piece {
    let index = frame.id.index;
    match check(&frame) {
        Ok(()) => Piece::Frame(frame),
        Err(why) => Piece::Gap(Gap {
            frames: index..LogIndex(index.0 + 1),
            offsets: frame.base_offset..frame.end_offset(),
            detail: format!("frame {index}: {why}"),
        }),
    }
}
