//! Where the work runs: at once if it is short, and else on a thread for each core, in turn.
//!
//! More threads would only crowd out the async workers. Readers have their own, so that they never
//! queue behind producers.

use std::future::ready;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Each is about a tenth of a millisecond of zstd.
const SHORT_COMPRESSION_BYTES: usize = 32 << 10;
pub(crate) const SHORT_DECOMPRESSION_BYTES: usize = 128 << 10;

static COMPRESSORS: LazyLock<Runtime> = LazyLock::new(|| pool("compress"));
static DECOMPRESSORS: LazyLock<Runtime> = LazyLock::new(|| pool("decompress"));

fn pool(name: &str) -> Runtime {
    Builder::new_current_thread()
        .max_blocking_threads(available_parallelism().map_or(1, usize::from))
        .thread_name(name)
        .build()
        .expect("a runtime without drivers takes nothing from the system")
}

/// Starts `work`, which compresses `bytes`. Dropping the future cancels it, unless it has begun.
pub fn compressing<T: Send + 'static, Work: FnOnce() -> T + Send + 'static>(
    bytes: usize,
    work: Work,
) -> impl Future<Output = T> + Send + use<T, Work> {
    start(&COMPRESSORS, bytes <= SHORT_COMPRESSION_BYTES, work)
}

/// Like [`compressing`], for work that decompresses to `bytes`.
pub fn decompressing<T: Send + 'static, Work: FnOnce() -> T + Send + 'static>(
    bytes: usize,
    work: Work,
) -> impl Future<Output = T> + Send + use<T, Work> {
    start(&DECOMPRESSORS, bytes <= SHORT_DECOMPRESSION_BYTES, work)
}

fn start<T: Send + 'static, Work: FnOnce() -> T + Send + 'static>(
    pool: &LazyLock<Runtime>,
    is_short: bool,
    work: Work,
) -> impl Future<Output = T> + Send + use<T, Work> {
    if is_short {
        return Either::Left(ready(work()));
    }
    let running = AbortOnDropHandle::new(pool.spawn_blocking(work));
    Either::Right(running.map(|ended| ended.expect("the pool never stops")))
}
