//! Consuming in a group.
//!
//! One task, the [`session`], fills the [`inbox`] from a `Subscribe` stream and sends what gathers
//! in [`acks`]. The [`handler`] is built on the same [`Consumer`] that callers get.

mod acks;
mod delivery;
mod handler;
mod inbox;
mod outputs;
mod replies;
mod session;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use stratalog_api::{Error, v1};
use stratalog_api::{NewRecord, RecordView};
use tokio::sync::Notify;
use tokio::task::coop;

use crate::Client;
use acks::Acks;
pub use delivery::{Delivery, Lease};
pub use handler::{Message, Verdict};
use inbox::Inbox;

/// A member of a group, and a stream of what is leased to it.
///
/// It rejoins by itself when its node fails. Settling a lease only queues the settlement, which is
/// sent at once or with the next request; [`Acker::flush`] waits until it is confirmed. End with
/// [`Consumer::close`]. A consumer that is merely dropped still sends what it settled, but what
/// else it holds counts as a failed attempt, as after a crash.
///
/// ```no_run
/// # use stratalog_client::{Client, Error, v1};
/// # async fn example(client: Client) -> Result<(), Error> {
/// let request = v1::SubscribeRequest {
///     group: "billing".into(),
///     topics: vec!["orders".into()],
///     ..Default::default()
/// };
/// let mut consumer = client.consumer(request).await?;
/// while let Some(delivery) = consumer.recv().await? {
///     for (offset, record) in delivery.records() {
///         println!("{offset}: {:?}", record.value());
///     }
///     consumer.acker().ack(delivery.lease());
/// }
/// consumer.close().await
/// # }
/// ```
pub struct Consumer {
    acker: Acker,
}

/// Settles the leases of one [`Consumer`], from any task, for as long as that consumer lives.
///
/// In `ordered` and `broadcast` groups, settle each partition's records in order: acknowledging one
/// also finishes those before it, and after a retry or a release those after it come again.
#[derive(Clone)]
pub struct Acker {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_acks: Notify,
    has_answer: Notify,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    inbox: Inbox,
    acks: Acks,
}

impl Shared {
    /// Changes the state, and wakes the session if that gave it something to do.
    #[inline]
    fn update<T>(&self, change: impl FnOnce(&mut Inbox, &mut Acks) -> T) -> T {
        let State { inbox, acks } = &mut *self.state.lock();
        let (agenda, was_full) = ((acks.queued(), acks.is_closed), inbox.is_full());
        let result = change(inbox, acks);
        if agenda != (acks.queued(), acks.is_closed) {
            self.has_acks.notify_one();
        }
        if was_full && !inbox.is_full() {
            self.has_room.notify_one();
        }
        result
    }
}

impl Client {
    /// Joins a group, which is created if it does not exist, and returns once it is a member.
    pub async fn consumer(&self, mut request: v1::SubscribeRequest) -> Result<Consumer, Error> {
        request.short_offsets = true;
        let shared = Arc::<Shared>::default();
        let stream = session::subscribe(self, &request, &shared).await?;
        request.consumer = shared.state.lock().inbox.membership.consumer.clone();
        tokio::spawn(session::run(self.clone(), request, stream, shared.clone()));
        let acker = Acker { shared };
        Ok(Consumer { acker })
    }
}

impl Consumer {
    /// The next records. After an error there are no more, and it returns `None`. Nothing is lost
    /// if the future is dropped.
    pub async fn recv(&mut self) -> Result<Option<Delivery>, Error> {
        let next = poll_fn(|context| Pin::new(&mut *self).poll_next(context));
        next.await.transpose()
    }

    /// What settles this consumer's leases. Clone it for other tasks.
    #[inline]
    pub fn acker(&self) -> &Acker {
        &self.acker
    }

    /// The consumer's name, its group's mode and its partitions, as last heard.
    pub fn membership(&self) -> v1::Membership {
        self.acker.shared.state.lock().inbox.membership.clone()
    }

    /// Leaves the group once everything settled is confirmed, with the result of a last
    /// [`Acker::flush`]. What it still holds goes back with no attempt counted.
    pub async fn close(self) -> Result<(), Error> {
        self.acker.shared.update(|_, acks| acks.leave());
        self.acker.flush().await
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // A caller who never waits must not keep its own acknowledgements from being sent.
        let budget = ready!(coop::poll_proceed(context));
        let next = ready!(self.acker.shared.update(|inbox, _| inbox.poll(context)));
        budget.made_progress();
        Poll::Ready(next)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.acker.shared.update(|_, acks| acks.is_closed = true);
    }
}

impl Acker {
    /// Finished: never deliver these records again.
    #[inline]
    pub fn ack(&self, lease: Lease) {
        self.shared.update(|_, acks| acks.done(lease));
    }

    /// Finishes records and produces what was made of them: both, once, or neither. If the lease was
    /// lost, the records come again and nothing is produced. A full backlog or disk is
    /// waited out for up to the client's timeout, and any other refusal ends the consumer.
    ///
    /// In `ordered` and `broadcast` groups, name every record, in order. For those that yield
    /// nothing, pass no writes.
    pub fn ack_and_produce(&self, lease: Lease, writes: impl IntoIterator<Item = v1::Write>) {
        let writes = writes.into_iter().collect();
        self.shared.update(|_, acks| acks.done_with(lease, writes));
    }

    /// Finishes `request`, whose lease this is, and answers its caller. If it is no request, it is
    /// only finished. A reply that is past the limits on a record fails, and settles nothing.
    pub fn reply(
        &self,
        lease: Lease,
        request: RecordView<'_>,
        value: impl Into<Bytes>,
        headers: Vec<v1::Header>,
    ) -> Result<(), Error> {
        let Some(to) = request.reply_to().map(Bytes::copy_from_slice) else {
            self.ack(lease);
            return Ok(());
        };
        let value = value.into();
        NewRecord::new(&value).headers(&headers).check()?;
        let reply = v1::Reply { to, value, headers };
        self.shared
            .update(|_, acks| acks.done_with_reply(lease, reply));
        Ok(())
    }

    /// Failed: count an attempt, and deliver them again after `delay` or the group's back-off.
    pub fn retry(&self, lease: Lease, error: &str, delay: Option<Duration>) {
        self.shared.update(|inbox, acks| {
            acks.retry(lease, error, delay);
            inbox.give_up_after(lease, acks);
        });
    }

    /// Hopeless: dead-letter them now.
    pub fn reject(&self, lease: Lease, error: &str) {
        self.shared.update(|_, acks| acks.reject(lease, error));
    }

    /// Not begun: deliver them again at once, with no attempt counted.
    pub fn release(&self, lease: Lease) {
        self.shared.update(|inbox, acks| {
            acks.release(lease);
            inbox.give_up_after(lease, acks);
        });
    }

    /// Still at work: make the lease last `duration` from now. It is needed only when the consumer
    /// settles nothing for 15 minutes.
    pub fn extend(&self, lease: Lease, duration: Duration) {
        self.shared.update(|_, acks| acks.extend(lease, duration));
    }

    /// Whether to begin on these records. It turns false when the consumer has had to rejoin, or
    /// their partition was taken away or went back for a retry. Release those that are not begun.
    pub fn holds(&self, lease: Lease) -> bool {
        self.shared.state.lock().inbox.holds(lease)
    }

    /// Waits until all that was settled so far is on the disks of a majority. `LeaseLost` means
    /// that since the last flush some came too late and will be delivered again; the consumer goes on.
    pub async fn flush(&self) -> Result<(), Error> {
        let queued = self.shared.state.lock().acks.queued();
        loop {
            let answered = self.shared.has_answer.notified();
            if let Some(outcome) = self.shared.state.lock().acks.take_outcome(queued) {
                return outcome;
            }
            answered.await;
        }
    }
}
