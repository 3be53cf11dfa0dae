//! A log's replacement, while it is being copied from a peer.

use std::sync::Arc;

use crate::contents::check_follows;
use crate::disk::LogFile;
use crate::segment::Segment;
use crate::shared::Shared;
use crate::writer::{self, Route, Writer};
use crate::{EntryId, Error, Frame, LogId, chores};

/// Frames that no reader sees until [`crate::Log::replace`]. A drop or a crash discards them.
pub struct Staging {
    shared: Arc<Shared>,
    writer: Writer,
    pub(crate) log: LogId,
    pub(crate) floor: Option<EntryId>,
    pub(crate) segments: Vec<Segment>,
    /// The last frames, while they are too few to be worth a file.
    pub(crate) unwritten: Vec<Frame>,
}

impl Staging {
    pub(crate) fn new(shared: Arc<Shared>, log: LogId, floor: Option<EntryId>) -> Staging {
        Staging {
            shared,
            writer: Writer::default(),
            log,
            floor,
            segments: Vec::new(),
            unwritten: Vec::new(),
        }
    }

    /// The last frame, else the floor.
    pub fn last(&self) -> Option<EntryId> {
        let unwritten = self.unwritten.last().map(|frame| frame.id);
        unwritten
            .or(self.segments.last().map(Segment::last))
            .or(self.floor)
    }

    /// Blocks. It never takes from the disk reserve, and after an error it has added nothing.
    pub fn append(&mut self, frames: &[Frame]) -> Result<(), Error> {
        let shared = &*self.shared;
        shared.check_open()?;
        check_follows(self.log, self.last(), frames)?;
        let all = [&self.unwritten, frames].concat();
        let bytes = crate::contents::bytes_of(&all);
        if bytes <= shared.options.inline_frame_bytes() {
            self.unwritten = crate::frame::detached(all);
            return Ok(());
        }
        if !shared.has_room(bytes) {
            return Err(Error::Full(format!(
                "no room for a copy of log {}",
                self.log
            )));
        }
        let written = self
            .writer
            .append(shared, self.log, &mut self.segments, &all, Route::Direct);
        written.inspect_err(|error| shared.react(error))?;
        self.unwritten.clear();
        Ok(())
    }

    pub(crate) fn sync(&mut self) -> Result<(), Error> {
        let segments = self.segments.iter_mut().map(|segment| (self.log, segment));
        writer::sync(&self.shared.disk, segments).inspect_err(|error| self.shared.react(error))
    }

    pub(crate) fn is_of(&self, shared: &Arc<Shared>, log: LogId) -> bool {
        Arc::ptr_eq(&self.shared, shared) && self.log == log
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let files = self
            .segments
            .iter()
            .map(|segment| LogFile::Segment(self.log, segment.number));
        // A closed store's directory is no longer ours; whoever opens it removes the files.
        _ = self
            .shared
            .chores
            .push(chores::Chore::Remove(files.collect(), Vec::new()));
    }
}
