//! Running a function on each record, many at once, as far as the group's mode allows: anything in
//! `shared` and `keyed` groups, and one record of each partition in the others.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Error, RecordView, Records, defaults, limits};

use super::{Acker, Delivery};
use crate::Client;

const MOST_PREFETCH: usize = limits::PREFETCH as usize;

/// One leased record, for a handler.
#[derive(Clone, Debug)]
pub struct Message {
    delivery: Arc<Delivery>,
    index: usize,
    /// Where the record starts in the delivery's bytes.
    position: usize,
}

impl Message {
    /// The record.
    #[inline]
    pub fn record(&self) -> RecordView<'_> {
        let rest = &self.delivery.batch.bytes()[self.position..];
        Records::new(rest).next().unwrap_or_default()
    }

    /// Its offset.
    pub fn offset(&self) -> u64 {
        self.delivery.offsets[self.index]
    }

    /// What it shares with the records that came with it: topic, partition, attempt and time.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    fn exists(&self) -> bool {
        self.index < self.delivery.offsets.len()
    }

    fn following(&self) -> Self {
        Self {
            delivery: self.delivery.clone(),
            index: self.index + 1,
            position: self.position + self.record().raw().len(),
        }
    }
}

/// What a handler made of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Finished.
    Done,
    /// Finished, with this reply to whoever sent the record with `request`.
    Reply(Bytes),
    /// Finished, with this output: see [`Acker::ack_and_produce`].
    Produce(Vec<v1::Write>),
    /// Failed with this error: deliver it again after the group's back-off.
    Retry(String),
    /// Failed with this error: deliver it again after this long.
    RetryAfter(Duration, String),
    /// Hopeless for this reason: dead-letter it now.
    Reject(String),
    /// Not begun: deliver it again at once, with no attempt counted.
    Release,
}

impl Client {
    /// Joins a group and runs `handler` on each record, up to `concurrency` at once, until `stop`
    /// resolves. Then it waits for the handlers that have begun, and leaves the group.
    ///
    /// The handlers share the calling task, so one that computes for long should spawn its work.
    ///
    /// ```no_run
    /// # use std::num::NonZeroUsize;
    /// # use stratalog_client::{Client, Error, Message, Verdict, v1};
    /// # async fn send_mail(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: Client, request: v1::SubscribeRequest) -> Result<(), Error> {
    /// let handler = |message: Message| async move {
    ///     match send_mail(message.record().value()).await {
    ///         Ok(()) => Verdict::Done,
    ///         Err(error) => Verdict::Retry(error.to_string()),
    ///     }
    /// };
    /// let concurrency = NonZeroUsize::new(32).unwrap();
    /// client.handle(request, concurrency, tokio::signal::ctrl_c(), handler).await
    /// # }
    /// ```
    pub async fn handle<Handling: Future<Output = Verdict>>(
        &self,
        mut request: v1::SubscribeRequest,
        concurrency: NonZeroUsize,
        stop: impl Future,
        mut handler: impl FnMut(Message) -> Handling,
    ) -> Result<(), Error> {
        let concurrency = concurrency.get().min(MOST_PREFETCH);
        if request.prefetch == 0 && concurrency as u64 > defaults::PREFETCH {
            request.prefetch = (2 * concurrency).min(MOST_PREFETCH) as u32;
        }
        let mut consumer = self.consumer(request).await?;
        let acker = consumer.acker().clone();
        let mut schedule = Schedule::default();
        let mut running = FuturesUnordered::new();
        let mut stop = pin!(stop.map(drop));
        let mut ending = None;
        loop {
            while ending.is_none()
                && running.len() < concurrency
                && let Some((message, following)) = schedule.next(&acker)
            {
                let handling = handler(message.clone());
                running.push(handling.map(move |verdict| (message, verdict, following)));
            }
            tokio::select! {
                biased;
                () = &mut stop, if ending.is_none() => ending = Some(Ok(())),
                Some((message, verdict, following)) = running.next() => {
                    settle(&acker, &message, verdict);
                    schedule.ready.extend(following);
                    tokio::task::coop::consume_budget().await;
                }
                next = consumer.next(), if ending.is_none() && running.len() < concurrency => {
                    match next {
                        Some(Ok(delivery)) => schedule.add(delivery),
                        last => ending = Some(last.transpose().map(drop)),
                    }
                }
                else => break,
            }
        }
        ending.transpose()?;
        match consumer.close().await {
            // Those records are delivered again, which a handler has to expect anyway.
            Err(error) if error.reason() == ErrorReason::LeaseLost => Ok(()),
            closed => closed,
        }
    }
}

fn settle(acker: &Acker, message: &Message, verdict: Verdict) {
    let lease = message.delivery.lease_of(message.index);
    match verdict {
        Verdict::Done => acker.ack(lease),
        Verdict::Reply(value) => {
            if let Err(error) = acker.reply(lease, message.record(), value, Vec::new()) {
                acker.reject(lease, &format!("its reply cannot be sent: {error}"));
            }
        }
        Verdict::Produce(writes) => acker.ack_and_produce(lease, writes),
        Verdict::Retry(error) => acker.retry(lease, &error, None),
        Verdict::RetryAfter(delay, error) => acker.retry(lease, &error, Some(delay)),
        Verdict::Reject(error) => acker.reject(lease, &error),
        Verdict::Release => acker.release(lease),
    }
}

/// Each delivery's first record that is not begun.
#[derive(Default)]
struct Schedule {
    ready: VecDeque<Message>,
    /// For each partition that has a delivery under way in order: the deliveries behind it.
    behind: HashMap<u32, VecDeque<Message>>,
}

impl Schedule {
    fn add(&mut self, delivery: Delivery) {
        let lane = delivery.lease().lane;
        let first = Message {
            delivery: Arc::new(delivery),
            index: 0,
            position: 0,
        };
        match lane.map(|lane| self.behind.entry(lane)) {
            Some(Entry::Occupied(mut behind)) => return behind.get_mut().push_back(first),
            Some(Entry::Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.ready.push_back(first);
    }

    /// A record to begin, and what becomes ready only when it is settled.
    fn next(&mut self, acker: &Acker) -> Option<(Message, Option<Message>)> {
        loop {
            let message = self.ready.pop_front()?;
            let Message {
                delivery, index, ..
            } = &message;
            let rest = delivery.lease_of_range(*index..delivery.offsets.len());
            if message.exists() && acker.holds(rest) {
                let following = message.following();
                if rest.lane.is_some() {
                    return Some((message, Some(following)));
                }
                self.ready.push_front(following);
                return Some((message, None));
            }
            if message.exists() {
                acker.release(rest);
            }
            if let Some(Entry::Occupied(mut behind)) = rest.lane.map(|lane| self.behind.entry(lane))
            {
                match behind.get_mut().pop_front() {
                    Some(next) => self.ready.push_back(next),
                    None => drop(behind.remove()),
                }
            }
        }
    }
}
