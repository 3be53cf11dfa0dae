//! The task that runs an outbox's relay on its leader: it reads, waits for due times and sends.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error};
use stratalog_engine::outbox::{Answer, Append, CatalogBehind, Relay};
use stratalog_engine::stored::{Mark, OutboxEntry, OutboxMark, RelayProgress, TopicKind};
use stratalog_raft::Body;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::OutboxLead;
use super::items::Reader;
use super::writes::UNDELIVERABLE;
use crate::Node;
use crate::wire::{RelayAppend, RelayAppended, RelayHold};

/// How often progress is stored. A new leader reads again what was relayed since.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// How long an append is tried before its lane is parked.
const APPEND_PATIENCE: Duration = Duration::from_secs(3);

/// The pause after a read that failed.
const READ_PAUSE: Duration = Duration::from_secs(1);

/// The pause when this node's catalog lacks what the log names.
const CATALOG_PAUSE: Duration = Duration::from_millis(10);

/// A reading goes on for about this many bytes before appends are sent.
const TURN_BYTES: usize = 1 << 20;

pub(super) enum Notice {
    /// Somebody waits for the items before `end` to be in a topic, or in all.
    Awaited {
        topic: Option<u64>,
        end: u64,
        done: oneshot::Sender<()>,
    },
    /// No item from `end` on refers to one before `start`.
    LetGo { start: u64, end: u64 },
}

/// Why a reading stopped.
enum Stop {
    /// It has nothing to read, or no room for it.
    Idle,
    /// It has had its turn.
    Turn,
    /// Its next item is due at this time.
    Due(u64),
    Pause(Duration),
}

struct Task {
    lead: OutboxLead,
    relay: Relay,
    began: Instant,
    appends: FuturesUnordered<BoxFuture<'static, (Append, Answer)>>,
    awaited: HashMap<Option<u64>, Vec<(u64, oneshot::Sender<()>)>>,
    /// Items that are still to be relayed may refer to those from here on.
    referred_from: u64,
    /// Later values of that, each after the offset from which it holds.
    letting_go: VecDeque<(u64, u64)>,
    stored: RelayProgress,
}

pub(super) async fn run(
    lead: OutboxLead,
    stored: RelayProgress,
    referred_from: u64,
    mut committed: watch::Receiver<u64>,
    mut notices: mpsc::UnboundedReceiver<Notice>,
) {
    let (node, source) = (lead.node.clone(), u64::from(lead.leadership.log()));
    let relay = loop {
        match Relay::resume(source, &stored, split, &*node.catalog()) {
            Ok(relay) => break relay,
            Err(CatalogBehind) => sleep(CATALOG_PAUSE).await,
        }
    };
    let mut head = Reader::new(lead.leadership.records());
    let mut behind = Reader::new(lead.leadership.records());
    let mut task = Task {
        lead,
        relay,
        began: Instant::now(),
        appends: FuturesUnordered::new(),
        awaited: HashMap::default(),
        referred_from,
        letting_go: VecDeque::new(),
        stored,
    };
    let mut store_at = None;
    loop {
        let end = *committed.borrow_and_update();
        while let Ok(notice) = notices.try_recv() {
            task.note(notice);
        }
        let look_at = task.relay.park_slow(task.elapsed_ms());
        let stops = [
            task.read(&mut head, Relay::wants_next, end).await,
            task.read(&mut behind, Relay::wants_again, end).await,
        ];
        task.send();
        task.tell_waiters();
        if store_at.is_some_and(|at| at <= Instant::now()) {
            task.store_progress();
            store_at = None;
        } else {
            store_at.get_or_insert_with(|| Instant::now() + PROGRESS_EVERY);
        }

        let look_at = look_at.map(|ms| task.began + Duration::from_millis(ms));
        let (mut wake_at, mut due_ms, mut has_more) = (earlier(store_at, look_at), None, false);
        for stop in stops {
            match stop {
                Stop::Idle => {}
                Stop::Turn => has_more = true,
                Stop::Due(time_ms) => due_ms = Some(time_ms),
                Stop::Pause(pause) => wake_at = earlier(wake_at, Some(Instant::now() + pause)),
            }
        }
        tokio::select! {
            biased;
            Some(answered) = task.appends.next() => task.take_answers(answered),
            () = tokio::task::yield_now(), if has_more => {}
            _ = committed.changed(), if task.relay.wants_next() >= Some(end) => {}
            Some(notice) = notices.recv() => task.note(notice),
            Some(()) = OptionFuture::from(due_ms.map(|due_ms| node.sleep_towards(due_ms))) => {}
            Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
        }
    }
}

fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

fn split(batch: &Batch, partitions: u32, seed: u64) -> Vec<(u32, Batch)> {
    let parts = stratalog_route::split(batch, partitions, seed).into_iter();
    parts.map(|part| (part.partition, part.batch)).collect()
}

impl Task {
    fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Awaited { topic, end, done } => {
                self.awaited.entry(topic).or_default().push((end, done))
            }
            Notice::LetGo { start, end } => self.letting_go.push_back((end, start)),
        }
    }

    /// Offers the relay the items before `end` that it wants.
    async fn read(
        &mut self,
        reader: &mut Reader,
        wanted: fn(&Relay) -> Option<u64>,
        end: u64,
    ) -> Stop {
        let (node, elapsed_ms) = (&self.lead.node, self.elapsed_ms());
        let (catalog, now_ms, mut bytes) = (node.catalog(), node.now_ms(), 0);
        while let Some(offset) = wanted(&self.relay).filter(|&offset| offset < end) {
            if bytes >= TURN_BYTES {
                return Stop::Turn;
            }
            let Some((due_ms, parcels)) = reader.ready(offset) else {
                if let Err(error) = reader.read(offset).await {
                    let log = catalog.name_of(self.lead.leadership.log());
                    tracing::warn!("cannot relay from {log}: {error}");
                    return Stop::Pause(READ_PAUSE);
                }
                continue;
            };
            // What is before the head was due once, whatever the clock says now.
            if due_ms > now_ms && offset == self.relay.head() {
                return Stop::Due(due_ms);
            }
            if bytes == 0 && due_ms > 0 && offset == self.relay.head() {
                node.metrics.level_released(now_ms - due_ms);
            }
            bytes += 256
                + parcels
                    .iter()
                    .map(|parcel| parcel.batch.len())
                    .sum::<usize>();
            if self
                .relay
                .offer(offset, parcels, &*catalog, elapsed_ms)
                .is_err()
            {
                return Stop::Pause(CATALOG_PAUSE);
            }
        }
        if wanted(&self.relay).is_some() || self.appends.is_empty() {
            reader.clear();
        }
        Stop::Idle
    }

    fn send(&mut self) {
        while let Some(append) = self.relay.next_append() {
            let (node, source) = (self.lead.node.clone(), self.lead.leadership.log());
            self.appends.push(Box::pin(async move {
                if append.setbacks > 0 {
                    sleep(Duration::from_millis(1 << append.setbacks.min(8))).await;
                }
                let answer = match node.relay_append(source.into(), &append).await {
                    Ok(reply) if reply.sealed => Answer::Sealed(reply.mark),
                    Ok(reply) => Answer::Mark(reply.mark),
                    Err(error) => {
                        tracing::debug!(source, ticket = ?append.ticket, "a relay waits: {error}");
                        Answer::Failed
                    }
                };
                (append, answer)
            }));
        }
    }

    fn take_answers(&mut self, first: (Append, Answer)) {
        let catalog = self.lead.node.catalog();
        let more = std::iter::from_fn(|| self.appends.next().now_or_never().flatten());
        for (append, answer) in std::iter::once(first).chain(more) {
            self.relay.answered(&append, answer, &*catalog);
        }
    }

    fn tell_waiters(&mut self) {
        self.awaited.retain(|&topic, waiters| {
            let delivered = self.relay.delivered_before(topic);
            let is_over = |(end, done): &mut (u64, oneshot::Sender<()>)| {
                *end <= delivered || done.is_closed()
            };
            for (_, done) in waiters.extract_if(.., is_over) {
                let _ = done.send(());
            }
            !waiters.is_empty()
        });
    }

    fn store_progress(&mut self) {
        let mut progress = self.relay.progress();
        let is_relayed = |(end, _): &mut (u64, u64)| *end <= progress.keep_from;
        while let Some((_, start)) = self.letting_go.pop_front_if(is_relayed) {
            self.referred_from = start;
        }
        progress.keep_from = progress.keep_from.min(self.referred_from);
        if progress != self.stored {
            self.stored = progress.clone();
            let entry = OutboxEntry {
                progress: Some(progress),
                ..OutboxEntry::default()
            };
            // If it fails, the leadership is over, and so is this task.
            drop(
                self.lead
                    .propose_entry(Vec::new(), entry, Body::default(), |_, _| ()),
            );
        }
    }
}

impl Node {
    async fn relay_append(&self, source: u64, append: &Append) -> Result<RelayAppended, Error> {
        let (catalog, ticket) = (self.catalog(), append.ticket);
        let (topic, layout) = match ticket.is_undeliverable() {
            true => (catalog.topic(UNDELIVERABLE), 0),
            false => (catalog.topic_by_id(ticket.topic_id), ticket.layout),
        };
        let topic =
            topic.ok_or_else(|| Error::new(ErrorReason::TopicNotFound, "the topic was deleted"))?;
        let (log, give_up) = (
            topic.log(ticket.partition)?,
            Instant::now() + APPEND_PATIENCE,
        );
        let (expected, mark, batch) = (
            append.expected_mark,
            append.new_mark,
            append.batch.bytes().clone(),
        );
        if topic.kind() != TopicKind::Records {
            let mark = Some(OutboxMark {
                source,
                mark,
                beyond: 0,
            });
            return self
                .ask_leader(
                    log,
                    give_up,
                    RelayHold {
                        log,
                        mark,
                        expected,
                        batch,
                    },
                )
                .await;
        }
        let call = RelayAppend {
            log,
            mark: Some(Mark {
                source,
                lane: ticket.lane(),
                mark,
            }),
            expected,
            layout,
            batch,
            count: append.batch.count(),
        };
        self.ask_leader(log, give_up, call).await
    }
}
