//! Frames that the journal names while their segment is still being synced, so that a write in bulk
//! waits for the disk once and not twice.
//!
//! A log gets no further delta until that sync is over. So only its last delta can be in doubt, and
//! recovery settles that by reading the frames. Like the journal's last write, they count as torn if
//! they do not match.

use crate::codec::fields;
use crate::contents::Contents;
use crate::disk::Disk;
use crate::frame::{CHECKED_FROM, HEADER_LEN};
use crate::scan::{Found, Scan};
use crate::{Error, Frame, LogIndex};

/// A log's frames from one on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unsynced {
    pub from: LogIndex,
    /// Of their headers, since sound frames of an earlier, unfinished write may lie in their place.
    checksum: u32,
}

fields!(Unsynced { from, checksum });

impl Unsynced {
    pub fn of(frames: &[Frame]) -> Option<Unsynced> {
        let mut hasher = crc32fast::Hasher::new();
        for frame in frames {
            hasher.update(&frame.encode_header()[CHECKED_FROM..]);
            hasher.update(&frame.meta);
        }
        Some(Unsynced {
            from: frames.first()?.id.index,
            checksum: hasher.finalize(),
        })
    }

    /// Drops the frames from `contents` unless all of them are in their files, and answers whether
    /// they are. Those files then count as not synced, since a process that is killed loses nothing.
    /// Frames that cannot be read stay.
    pub fn settle(self, disk: &Disk, contents: &mut Contents) -> Result<bool, Error> {
        let is_whole = self.is_whole(disk, contents);
        if is_whole == Ok(false) {
            contents.cut(self.from);
            contents.garbage.clear();
        }
        let segments = contents.segments.iter_mut();
        for segment in segments.filter(|segment| segment.end.index > self.from) {
            segment.synced = 0;
        }
        is_whole
    }

    fn is_whole(self, disk: &Disk, contents: &Contents) -> Result<bool, Error> {
        let mut hasher = crc32fast::Hasher::new();
        let segments = contents.segments.iter();
        for segment in segments.filter(|segment| segment.end.index > self.from) {
            let mut scan = Scan::new(disk, contents.log, segment, self.from)?;
            while let Some(found) = scan.next()? {
                match found {
                    Found::Frame(header, bytes) if header.id.index >= self.from => {
                        hasher.update(&bytes[CHECKED_FROM..HEADER_LEN + header.meta_len]);
                    }
                    Found::Gap(gap)
                        if gap.frames.end > self.from || segment.first() >= self.from =>
                    {
                        return scan.failure.map_or(Ok(false), Err);
                    }
                    _ => {}
                }
            }
        }
        Ok(hasher.finalize() == self.checksum)
    }
}
