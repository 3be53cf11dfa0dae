//! Writing to a topic or an exchange: batched, pipelined, and stored once however often it is sent.
//!
//! Callers encode records straight into [`lanes`], which decides what is sent when. One task, the
//! [`sender`], sends those batches and settles their [`receipt`]s.

mod answer;
mod lanes;
mod receipt;
mod sender;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stratalog_api::limits::PARTITIONS;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error, NewRecord, delay_of_level};
use tokio::sync::Notify;

use crate::Client;
use lanes::Lanes;
pub use receipt::{BatchReceipt, Receipt, Stored};

/// Settings of a [`Producer`].
#[derive(Clone, Debug)]
pub struct ProducerOptions {
    /// Sending waits while this many bytes are gathered or in flight. 32 MiB by default.
    pub buffer_bytes: usize,
    /// A batch takes no more records once it has this many bytes. 1 MiB by default, 8 MiB at most.
    pub batch_bytes: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            buffer_bytes: 32 << 20,
            batch_bytes: 1 << 20,
        }
    }
}

/// Where in the topic records go, and when. By default their keys place them, at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// This partition, whatever their keys.
    pub partition: Option<u32>,
    /// 1 to 18 hold them back for 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h.
    pub delay_level: u32,
}

impl Target {
    /// This partition, at once.
    pub fn partition(partition: u32) -> Self {
        Self {
            partition: Some(partition),
            delay_level: 0,
        }
    }

    /// By key, after the delay of this level.
    pub fn delay_level(delay_level: u32) -> Self {
        Self {
            partition: None,
            delay_level,
        }
    }

    #[inline]
    fn check(self) -> Result<(), Error> {
        if let Some(partition @ PARTITIONS..) = self.partition {
            let message =
                format!("there is no partition {partition}: no topic has over {PARTITIONS}");
            return Err(Error::new(ErrorReason::PartitionNotFound, message));
        }
        if self.delay_level > 0 {
            delay_of_level(self.delay_level)?;
        }
        Ok(())
    }
}

/// Writes records to one topic. Those that go to one partition are stored in the order they were
/// sent. Clones share the batches and the order.
///
/// No timer holds a record back: a batch is what gathered while earlier ones were in flight.
/// Sending waits only for room in the buffer, and if its future is dropped, the records were
/// either all taken or none was. Call [`Producer::flush`] before the program ends.
///
/// ```no_run
/// # use stratalog_client::{Client, Error, NewRecord, Target};
/// # async fn example(client: Client) -> Result<(), Error> {
/// let producer = client.producer("orders").await?;
///
/// // Wait for each.
/// let stored = producer.send(NewRecord::new("a").key("k")).await?.await?;
///
/// // Wait later.
/// let receipt = producer.send_to(Target::delay_level(3), NewRecord::new("b")).await?;
/// let delayed = receipt.await?;
///
/// // Fire and forget: a failure surfaces at the flush.
/// for number in 0..1_000_000_u32 {
///     producer.enqueue(NewRecord::new(&number.to_be_bytes())).await?;
/// }
/// producer.flush().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    _keep_open: Arc<KeepOpen>,
}

/// What a producer writes to, by name.
enum Destination {
    Topic(String),
    Exchange(String),
}

/// Times the topics that a batch goes to, it must stay under the limit on copies.
const PUBLISHED_BATCH_BYTES: usize = 256 << 10;

/// What callers and the sender share.
struct Shared {
    lanes: Mutex<Lanes>,
    has_work: Notify,
    has_room: Notify,
}

/// Lets the sender finish and stop once the last clone is gone.
struct KeepOpen(Arc<Shared>);

impl Drop for KeepOpen {
    fn drop(&mut self) {
        self.0.lanes.lock().is_closed = true;
        self.0.has_work.notify_one();
    }
}

impl Client {
    /// A producer for `topic`, which must exist.
    pub async fn producer(&self, topic: &str) -> Result<Producer, Error> {
        self.producer_with(topic, ProducerOptions::default()).await
    }

    /// [`Client::producer`] with other settings.
    pub async fn producer_with(
        &self,
        topic: &str,
        options: ProducerOptions,
    ) -> Result<Producer, Error> {
        let leaders = self.leaders(topic).await?;
        Ok(self.start_producer(Destination::Topic(topic.into()), leaders, &options))
    }

    /// A producer whose records go to the topics that `exchange` routes them to, in the order they
    /// were sent. One that no binding takes fails with `Unroutable`, and the others go on.
    pub async fn publisher(&self, exchange: &str) -> Result<Producer, Error> {
        let options = ProducerOptions {
            batch_bytes: PUBLISHED_BATCH_BYTES,
            ..ProducerOptions::default()
        };
        self.publisher_with(exchange, options).await
    }

    /// [`Client::publisher`] with other settings.
    pub async fn publisher_with(
        &self,
        exchange: &str,
        options: ProducerOptions,
    ) -> Result<Producer, Error> {
        // A page past the last one says whether it exists, and brings no bindings.
        self.exchange_page(exchange, u32::MAX.to_string()).await?;
        Ok(self.start_producer(Destination::Exchange(exchange.into()), Vec::new(), &options))
    }

    /// An exchange has no `leaders`: its records all take one lane, to one log.
    fn start_producer(
        &self,
        destination: Destination,
        leaders: Vec<u32>,
        options: &ProducerOptions,
    ) -> Producer {
        let shared = Arc::new(Shared {
            lanes: Mutex::new(Lanes::new(leaders.len().max(1) as u32, options)),
            has_work: Notify::new(),
            has_room: Notify::new(),
        });
        let mut client = self.clone();
        client.timeout = self.produce_timeout();
        tokio::spawn(sender::run(client, destination, leaders, shared.clone()));
        let _keep_open = Arc::new(KeepOpen(shared.clone()));
        Producer { shared, _keep_open }
    }
}

impl Producer {
    /// How many partitions the topic has, as far as the producer knows.
    pub fn partitions(&self) -> u32 {
        self.shared.lanes.lock().partitions()
    }

    /// Takes a record. The receipt says where it was stored, and need not be awaited.
    #[inline]
    pub fn send(&self, record: NewRecord<'_>) -> impl Future<Output = Result<Receipt, Error>> {
        self.send_to(Target::default(), record)
    }

    /// [`Producer::send`] to a chosen partition, or with a delay.
    #[inline]
    pub fn send_to(
        &self,
        target: Target,
        record: NewRecord<'_>,
    ) -> impl Future<Output = Result<Receipt, Error>> {
        self.until_taken(move || {
            target.check()?;
            record.check()?;
            Ok(self.try_push(|lanes| lanes.push(target, &record, Receipt::new)))
        })
    }

    /// [`Producer::send`] without a receipt, which is a little faster.
    #[inline]
    pub fn enqueue(&self, record: NewRecord<'_>) -> impl Future<Output = Result<(), Error>> {
        self.until_taken(move || {
            record.check()?;
            Ok(self.try_push(|lanes| lanes.push(Target::default(), &record, |_, _| ())))
        })
    }

    /// Takes records that are already encoded, in a batch of any size, with one receipt for all.
    /// A large batch that goes to one partition is not copied.
    pub async fn send_batch(&self, target: Target, batch: Batch) -> Result<BatchReceipt, Error> {
        target.check()?;
        // A record past a limit would take the rest of its request down with it.
        let batch = Batch::check(batch.into_field())?;
        let offer = || Ok(self.try_push(|lanes| lanes.push_batch(target, &batch)));
        self.until_taken(offer).await.map(BatchReceipt::new)
    }

    /// Waits until every record taken so far is stored or has failed. It returns the first failure
    /// since the last flush, whether or not a receipt also reported it.
    pub async fn flush(&self) -> Result<(), Error> {
        let unsettled = self.shared.lanes.lock().unsettled();
        receipt::all_settled(unsettled).await;
        self.shared.lanes.lock().take_failure()
    }

    /// Repeats `offer` until it finds room. Nested `async fn`s would copy the record at each
    /// level, which costs about as much as encoding it.
    #[inline]
    fn until_taken<T>(
        &self,
        offer: impl Fn() -> Result<Option<T>, Error>,
    ) -> impl Future<Output = Result<T, Error>> {
        let mut waiting: Option<BoxFuture<'_, ()>> = None;
        poll_fn(move |context| {
            loop {
                if let Some(way) = &mut waiting {
                    ready!(way.as_mut().poll(context));
                }
                if let Some(taken) = offer()? {
                    return Poll::Ready(Ok(taken));
                }
                waiting = Some(Box::pin(self.make_way()));
            }
        })
    }

    #[inline]
    fn try_push<T>(&self, push: impl FnOnce(&mut Lanes) -> T) -> Option<T> {
        let mut lanes = self.shared.lanes.lock();
        if !lanes.has_room() || lanes.take_turn_to_yield() {
            return None;
        }
        let pushed = push(&mut lanes);
        let has_news = lanes.take_news();
        drop(lanes);
        if has_news {
            self.shared.has_work.notify_one();
        }
        Some(pushed)
    }

    /// Waits for room, or else yields, so that a caller who never waits cannot starve the sender.
    async fn make_way(&self) {
        let room = self.shared.has_room.notified();
        if self.shared.lanes.lock().has_room() {
            tokio::task::yield_now().await;
        } else {
            room.await;
        }
    }
}
