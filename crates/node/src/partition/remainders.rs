//! What readers by position are about to ask for.
//!
//! Without the unread ends of frames, reading a large frame in small steps would verify, decode and
//! walk all of it at every step. Without early reads, a reader and the disk would wait for each other.

use std::collections::VecDeque;

use parking_lot::Mutex;
use stratalog_raft::LogNumber;
use tokio_util::task::AbortOnDropHandle;

use super::unpack::Run;

const KEPT_BYTES: usize = 64 << 20;
const MOST_KEPT: usize = 64;
/// Each is about one reply. Readers beyond these keep the disk busy between them.
const MOST_EARLY: usize = 8;

/// Committed runs in order, each with the size of the frame that it holds in memory.
pub(super) type Runs = Vec<(Run, usize)>;

/// A log, and an offset in it.
type Place = (LogNumber, u64);

#[derive(Default)]
pub(crate) struct Remainders {
    /// Oldest first, with their weights.
    kept: Mutex<VecDeque<(Place, Runs, usize)>>,
    early: Mutex<Vec<(Place, AbortOnDropHandle<Runs>)>>,
}

impl Remainders {
    /// The runs from `place` on, if some were kept or are being read.
    pub(super) async fn take(&self, place: Place) -> Option<Runs> {
        if let Some(runs) = self.take_kept(place) {
            return Some(runs);
        }
        let (_, reading) = (self.early.lock().extract_if(.., |(at, _)| *at == place)).next()?;
        reading.await.ok().filter(|runs| !runs.is_empty())
    }

    fn take_kept(&self, place: Place) -> Option<Runs> {
        let mut kept = self.kept.lock();
        let index = kept.iter().position(|(at, ..)| *at == place)?;
        kept.remove(index).map(|(_, runs, _)| runs)
    }

    pub(super) fn keep(&self, log: LogNumber, runs: Runs) {
        let Some((first, _)) = runs.first() else {
            return;
        };
        let (place, weight) = ((log, first.base_offset), runs.iter().map(|run| run.1).sum());
        let mut kept = self.kept.lock();
        kept.push_back((place, runs, weight));
        while kept.len() > MOST_KEPT || kept.iter().map(|kept| kept.2).sum::<usize>() > KEPT_BYTES {
            kept.pop_front();
        }
    }

    /// Starts `read` of the runs from `place` on, unless it or too many others are under way.
    pub(super) fn start_early(
        &self,
        place: Place,
        read: impl Future<Output = Runs> + Send + 'static,
    ) {
        let mut early = self.early.lock();
        if early.len() < MOST_EARLY && early.iter().all(|(at, _)| *at != place) {
            early.push((place, AbortOnDropHandle::new(tokio::spawn(read))));
        }
    }

    /// Lets go of the frames, whose segments may have been deleted.
    pub fn clear(&self) {
        self.kept.lock().clear();
        self.early.lock().clear();
    }
}
