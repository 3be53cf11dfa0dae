//! The sizes and rates of a store.

use std::time::Duration;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

#[derive(Clone, Debug)]
pub struct Options {
    /// A segment takes no more frames once it has this size. Retention frees whole segments.
    pub segment_bytes: u64,
    /// How much journal calls for a checkpoint. A store with many logs allows up to 16 times this.
    pub journal_bytes: u64,
    /// This many waiting bytes of one log skip the journal.
    pub bulk_bytes: u64,
    /// How many bytes of frames wait in memory for their segments. Half as many stay afterwards.
    pub tail_bytes: u64,
    /// A state up to this size is kept in the journal and the checkpoint, and so are a log's last
    /// frames up to an eighth of it. A log needs no file of its own until it has more.
    pub inline_bytes: u64,
    /// Disk space that records never use; at most a sixteenth of the file system.
    pub reserve_bytes: u64,
    /// How fast the background scrub reads. 0 turns it off.
    pub scrub_bytes_per_second: u64,
    /// How long the scrub rests between passes.
    pub scrub_pause: Duration,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            segment_bytes: 64 * MIB,
            journal_bytes: 32 * MIB,
            bulk_bytes: 128 * KIB,
            tail_bytes: 32 * MIB,
            inline_bytes: 32 * KIB,
            reserve_bytes: 64 * MIB,
            scrub_bytes_per_second: 8 * MIB,
            scrub_pause: Duration::from_secs(3600),
        }
    }
}

impl Options {
    pub(crate) fn inline_frame_bytes(&self) -> u64 {
        self.inline_bytes / 8
    }

    /// How large a write in bulk must be to bypass the page cache.
    pub(crate) fn direct_bytes(&self) -> u64 {
        self.bulk_bytes.saturating_mul(4)
    }

    /// How many journalled bytes of one log are worth a write to its segment.
    pub(crate) fn write_behind_bytes(&self) -> u64 {
        self.segment_bytes.min(self.bulk_bytes.saturating_mul(2))
    }
}
