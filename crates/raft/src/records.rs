//! Reading a replica's committed records without blocking an async worker.

use stratalog_log::{Error, Frame, Log, Offset};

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
