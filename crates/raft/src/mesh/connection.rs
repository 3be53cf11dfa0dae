//! Requests and answers over one connection: many in flight, started in the order they were sent.

use std::future::Future;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stratalog_tls::Stream;
use tokio::io::BufReader;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::{JoinSet, unconstrained};
use tokio_util::task::AbortOnDropHandle;

use super::wire::{self, BUFFER_BYTES, PAYLOAD_BYTES, Packet};

/// Answers a request from another node.
///
/// Its future is first polled before the next request is looked at, and is dropped if the caller
/// stops waiting.
pub type Handler = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Vec<Bytes>> + Send + Sync>;

/// Why a request to another node has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lost {
    #[error("it cannot be reached")]
    Unsent,
    #[error("the connection to it broke")]
    Unanswered,
}

struct Waiter {
    answer: oneshot::Sender<Bytes>,
    _credit: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Waiters {
    last_id: u64,
    closed: bool,
    by_id: HashMap<u64, Waiter>,
}

/// The asking end of a connection.
pub(super) struct Caller {
    packets: mpsc::UnboundedSender<Packet>,
    waiters: Mutex<Waiters>,
}

impl Caller {
    /// The caller, and the future that drives it until the connection fails.
    pub fn over(stream: Stream) -> (Arc<Caller>, impl Future<Output = io::Result<()>>) {
        let (packets, outgoing) = mpsc::unbounded_channel();
        let waiters = Mutex::default();
        let caller = Arc::new(Caller { packets, waiters });
        let (from, to) = stream.split();
        let answered = caller.clone();
        let reading = async move {
            let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
            loop {
                let (id, payload) = wire::read(&mut from, PAYLOAD_BYTES).await?;
                let waiter = answered.waiters.lock().by_id.remove(&id);
                if let Some(waiter) = waiter {
                    let _ = waiter.answer.send(payload.unwrap_or_default());
                }
            }
        };
        (caller, both(reading, wire::write_all(to, outgoing)))
    }

    /// Sends at once. `credit` is returned when the answer arrives.
    pub fn ask(
        self: &Arc<Self>,
        parts: Vec<Bytes>,
        credit: Option<OwnedSemaphorePermit>,
    ) -> Answer {
        let mut waiters = self.waiters.lock();
        if waiters.closed {
            return Answer(None);
        }
        waiters.last_id += 1;
        let id = waiters.last_id;
        let (answer, arrival) = oneshot::channel();
        let _credit = credit;
        waiters.by_id.insert(id, Waiter { answer, _credit });
        let parts = Some(parts);
        let _ = self.packets.send(Packet { id, parts });
        Answer(Some((self.clone(), id, arrival)))
    }

    /// Fails what is unanswered, and everything after.
    pub fn close(&self) {
        let mut waiters = self.waiters.lock();
        waiters.closed = true;
        waiters.by_id.clear();
    }
}

/// The answer to a request that is already on its way. Dropping it cancels the handler.
pub struct Answer(Option<(Arc<Caller>, u64, oneshot::Receiver<Bytes>)>);

impl Answer {
    pub(super) fn unsent() -> Answer {
        Answer(None)
    }
}

impl Future for Answer {
    type Output = Result<Bytes, Lost>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((_, _, arrival)) = &mut self.0 else {
            return Poll::Ready(Err(Lost::Unsent));
        };
        let answer = ready!(arrival.poll_unpin(context));
        self.0 = None;
        Poll::Ready(answer.map_err(|_| Lost::Unanswered))
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some((caller, id, _)) = self.0.take()
            && caller.waiters.lock().by_id.remove(&id).is_some()
        {
            let _ = caller.packets.send(Packet { id, parts: None });
        }
    }
}

/// Answers requests until the connection fails.
pub(super) async fn serve(stream: Stream, handler: Handler) -> io::Result<()> {
    let (packets, outgoing) = mpsc::unbounded_channel();
    let (from, to) = stream.split();
    let reading = async move {
        let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
        let mut tasks = JoinSet::new();
        let mut running = HashMap::default();
        loop {
            let (id, payload) = wire::read(&mut from, PAYLOAD_BYTES).await?;
            while let Some(finished) = tasks.try_join_next() {
                finished.ok().and_then(|id| running.remove(&id));
            }
            let Some(payload) = payload else {
                running.remove(&id).inspect(tokio::task::AbortHandle::abort);
                continue;
            };
            let mut work = handler(payload);
            if let Some(parts) = unconstrained(&mut work).now_or_never() {
                let parts = Some(parts);
                let _ = packets.send(Packet { id, parts });
                continue;
            }
            let packets = packets.clone();
            let task = tasks.spawn(async move {
                let parts = Some(work.await);
                let _ = packets.send(Packet { id, parts });
                id
            });
            running.insert(id, task);
        }
    };
    both(reading, wire::write_all(to, outgoing)).await
}

/// Runs each direction as a task of its own, until either ends.
async fn both(
    reading: impl Future<Output = io::Result<()>> + Send + 'static,
    writing: impl Future<Output = io::Result<()>> + Send + 'static,
) -> io::Result<()> {
    tokio::select! {
        ended = AbortOnDropHandle::new(tokio::spawn(reading)) => ended?,
        ended = AbortOnDropHandle::new(tokio::spawn(writing)) => ended?,
    }
}
