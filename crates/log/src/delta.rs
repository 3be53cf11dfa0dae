//! What changed in one log between two instants: the unit of the journal and of the checkpoint.
//!
//! A delta becomes durable whole or not at all, so a recovered log is always as it was at some
//! instant. Its fields take effect in the order in which they are declared and stored.

use bytes::{Buf, BufMut, Bytes};

use crate::codec::{Codec, fields};
use crate::frame::Header;
use crate::segment::Segment;
use crate::state::SavedState;
use crate::unsynced::Unsynced;
use crate::{EntryId, Frame, LogId, LogIndex, Vote};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Delta {
    pub log: LogId,
    /// Rises with each delta of a log. A checkpoint holds the last one that it includes.
    pub sequence: u64,
    /// Start from an empty log.
    pub reset: bool,
    pub vote: Option<Vote>,
    pub state: Option<SavedState>,
    /// Drop the frames from this one on.
    pub cut: Option<LogIndex>,
    pub floor: Option<EntryId>,
    /// The log's last segments. They replace whatever it held from their start on.
    pub segments: Vec<Segment>,
    /// All of them is synced but this.
    pub unsynced: Option<Unsynced>,
    /// They replace whatever the log held from their start on.
    pub frames: Vec<Frame>,
}

fields!(Delta {
    log,
    sequence,
    reset,
    vote,
    state,
    cut,
    floor,
    segments,
    unsynced,
    frames
});

impl Delta {
    pub fn segments_mut(&mut self) -> impl Iterator<Item = (LogId, &mut Segment)> {
        std::iter::repeat(self.log).zip(&mut self.segments)
    }

    pub fn changes_only_frames(&self) -> bool {
        let keeps_frames = !self.reset && self.cut.is_none() && self.floor.is_none();
        keeps_frames && self.vote.is_none() && self.state.is_none()
    }

    /// At least the stored length, and close to it.
    pub fn len_bound(&self) -> usize {
        let state = match self.state.as_ref().map(|state| &state.place) {
            Some(crate::state::Place::Inline(bytes)) => bytes.len(),
            _ => 0,
        };
        let segment = |segment: &Segment| 50 + 16 * segment.terms.len() + 32 * segment.marks.len();
        let segments: usize = self.segments.iter().map(segment).sum();
        let frames: usize = self.frames.iter().map(Frame::encoded_len).sum();
        144 + state + segments + frames
    }
}

impl Codec for Frame {
    fn put(&self, out: &mut impl BufMut) {
        self.encode(out);
    }

    /// Copies the frame, so that one which stays in memory pins nothing else.
    fn take(from: &mut &[u8]) -> Option<Frame> {
        let header = Header::read(from).ok()?;
        let bytes = Bytes::copy_from_slice(&from[..header.frame_len()]);
        from.advance(bytes.len());
        header.frame(&bytes, 0).ok()
    }
}
