//! Reading a replica's committed records without blocking an async worker.

use stratalog_log::{Error, Frame, Log, Offset};

/// Offsets this close are read in one pass, on the guess that their frames are this small.
const NEAR_OFFSETS: u64 = 16;
const SMALL_FRAME_BYTES: usize = 512;

/// The committed records of one replica.
#[derive(Clone)]
pub struct Records(pub(crate) Log);

impl Records {
    /// Frames with records, from the one that holds `from`; at least one if there is one.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Vec<Frame>, Error> {
        match self.0.cached_records(from, max_bytes) {
            Some(frames) => Ok(frames),
            None => on_disk(&self.0, move |log| log.records(from, max_bytes)).await,
        }
    }

    /// Like [`Records::read`], without the frames' bodies.
    pub async fn read_headers(&self, from: Offset, max_frames: usize) -> Result<Vec<Frame>, Error> {
        on_disk(&self.0, move |log| log.record_headers(from, max_frames)).await
    }

    /// The frames that hold these rising offsets. Without `bodies` they may lack theirs.
    pub async fn read_each(&self, offsets: Vec<Offset>, bodies: bool) -> Result<Vec<Frame>, Error> {
        let cached = |from, _| self.0.cached_records(from, 0).ok_or(());
        if let Ok(frames) = gather(&offsets, cached) {
            return Ok(frames);
        }
        on_disk(&self.0, move |log| {
            gather(&offsets, |from, span| match bodies {
                true => log.records(from, span * SMALL_FRAME_BYTES),
                false => log.record_headers(from, span + 1),
            })
        })
        .await
    }

    /// The first record that was appended at or after `time_ms`.
    pub async fn offset_at_time(&self, time_ms: u64) -> Result<Option<Offset>, Error> {
        on_disk(&self.0, move |log| log.offset_at_time(time_ms)).await
    }

    /// Where to start so that at most `bytes` are kept; `None` if the log is smaller.
    pub async fn offset_keeping(&self, bytes: u64) -> Result<Option<Offset>, Error> {
        on_disk(&self.0, move |log| log.offset_keeping(bytes)).await
    }

    /// Bytes on this node's disk.
    pub fn size(&self) -> u64 {
        self.0.size()
    }
}

/// Calls `read` for each offset that no earlier call covered, with how many further offsets are
/// worth reading in passing.
fn gather<E>(
    mut offsets: &[Offset],
    read: impl Fn(Offset, usize) -> Result<Vec<Frame>, E>,
) -> Result<Vec<Frame>, E> {
    let (mut frames, mut near) = (Vec::new(), 0);
    while let [first, ..] = offsets {
        if near == 0 {
            let is_near = |pair: &&[Offset]| pair[1].0 - pair[0].0 <= NEAR_OFFSETS;
            near = 1 + offsets.windows(2).take_while(is_near).count();
        }
        let mut found = read(*first, (offsets[near - 1].0 - first.0) as usize)?;
        let end = |frame: &Frame| frame.base_offset.0 + u64::from(frame.count);
        let covered = found.last().map_or(0, end);
        let (done, rest) =
            offsets.split_at(offsets.partition_point(|offset| offset.0 < covered).max(1));
        found.retain(|frame| {
            let next = done.get(done.partition_point(|&offset| offset < frame.base_offset));
            next.is_some_and(|offset| offset.0 < end(frame))
        });
        frames.append(&mut found);
        (offsets, near) = (rest, near.saturating_sub(done.len()));
    }
    Ok(frames)
}

/// Runs work that may wait for the disk.
pub(crate) async fn on_disk<T: Send + 'static>(
    log: &Log,
    work: impl FnOnce(&Log) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let log = log.clone();
    let outcome = tokio::task::spawn_blocking(move || work(&log)).await;
    outcome.unwrap_or(Err(Error::Closed))
}

/// Starts a write, and waits until it is durable.
pub async fn durably(write: impl FnOnce(stratalog_log::Done)) -> Result<(), Error> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    write(Box::new(|result| drop(done.send(result))));
    outcome.await.unwrap_or(Err(Error::Closed))
}
