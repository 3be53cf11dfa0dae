//! Turning a partition's frames into records, for every reader on a running node.
//!
//! A reader's limits are in bytes of records, so only the compressed blocks within them are decoded.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error};
use stratalog_compress::stored::{self, Block, Flaw, PLAIN};
use stratalog_compress::{decompressing, is_crowded};
use stratalog_log::Frame;

use super::Partition;

const WHOLE: usize = 1024;

/// Consecutive records of one frame.
pub(crate) struct Run {
    pub base_offset: u64,
    pub append_time_ms: u64,
    pub batch: Batch,
}

/// What compression saved in the frames that were last read, in parts of [`WHOLE`].
#[derive(Default)]
pub(super) struct Saving(AtomicUsize);

/// A block, with the base offset and the append time of its frame.
type Placed = (Block, u64, u64);

impl Partition {
    /// Whether a reply with its records should end now, since decoded ones take too much memory.
    pub fn is_crowded(&self) -> bool {
        self.saving.0.load(Relaxed) > 0 && is_crowded()
    }

    /// About how much of the log holds `bytes` of records. Reading more would verify it in vain.
    pub fn stored_size(&self, bytes: usize) -> usize {
        bytes - bytes * self.saving.0.load(Relaxed) / WHOLE
    }

    /// The run of `frames` that holds or follows `from`, and later ones up to either limit.
    pub async fn unpack(
        &self,
        frames: Vec<Frame>,
        from: u64,
        (max_records, max_bytes): (u32, usize),
    ) -> Result<Vec<Run>, Error> {
        if frames.iter().all(|frame| frame.encoding == PLAIN) {
            if self.saving.0.load(Relaxed) != 0 {
                self.saving.0.store(0, Relaxed);
            }
            let runs = frames.into_iter().map(|frame| Run {
                base_offset: frame.base_offset.0,
                append_time_ms: frame.append_time,
                batch: Batch::trusted(frame.body.into_bytes(), frame.count),
            });
            return Ok(runs.collect());
        }
        let undecodable = |(offset, flaw): (u64, Flaw)| {
            let name = self.node.catalog().name_of(self.log);
            let message = format!("{name}: the frame at offset {offset} is unreadable: {flaw}");
            Error::new(ErrorReason::Damaged, message)
        };
        let wanted = from..from.saturating_add(max_records.into());
        let max_bytes = if is_crowded() { 0 } else { max_bytes };
        let blocks = choose(frames, wanted, max_bytes).map_err(undecodable)?;
        let total = |size: fn(&Block) -> usize| blocks.iter().map(|(block, ..)| size(block)).sum();
        let plain: usize = total(|block| block.plain_bytes);
        let saved = plain.saturating_sub(total(Block::stored_bytes));
        self.saving.0.store(saved * WHOLE / plain.max(1), Relaxed);
        let runs = decompressing(plain, || blocks.into_iter().map(decode).collect());
        Result::map_err(runs.await, undecodable)
    }
}

fn choose(
    frames: Vec<Frame>,
    wanted: std::ops::Range<u64>,
    max_bytes: usize,
) -> Result<Vec<Placed>, (u64, Flaw)> {
    let (mut chosen, mut bytes) = (Vec::new(), 0);
    for frame in frames {
        let base_offset = frame.base_offset.0;
        let blocks = stored::blocks(frame.encoding, frame.body.into_bytes(), frame.count);
        for block in blocks.map_err(|flaw| (base_offset, flaw))? {
            let start = base_offset + u64::from(block.first);
            if start + u64::from(block.count) <= wanted.start {
                continue;
            }
            bytes += block.plain_bytes;
            if !chosen.is_empty() && (start >= wanted.end || bytes > max_bytes) {
                return Ok(chosen);
            }
            chosen.push((block, base_offset, frame.append_time));
        }
    }
    Ok(chosen)
}

fn decode((block, base_offset, append_time_ms): Placed) -> Result<Run, (u64, Flaw)> {
    Ok(Run {
        base_offset: base_offset + u64::from(block.first),
        append_time_ms,
        batch: block.decode().map_err(|flaw| (base_offset, flaw))?,
    })
}
