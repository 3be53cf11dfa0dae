//! The outbox that a replicated machine embeds: records that its log releases reach their topics
//! exactly once.
//!
//! The machine passes every command to [`Outbox::apply`], keeps [`Outbox::save`] in its snapshots,
//! and proposes only through the [`OutboxLead`], which gives out the log's offsets. Its metas are
//! protobuf messages whose field 15 is the outbox's.

mod backlog;
mod items;
mod relay;
mod ticker;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message;
use stratalog_engine::outbox::{Ledger, Parcel, pack};
use stratalog_engine::stored::{OutboxEntry, OutboxItem, OutboxMark, OutboxMeta};
use stratalog_raft::{Body, Command, Leadership, Offset, Proposal};
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use backlog::Backlogs;
pub(crate) use items::{items_at, items_of};
pub(crate) use ticker::Ticker;
pub(crate) use writes::{
    DELAY, HELD, UNDELIVERABLE, Wait, check_id, defer, digest_of, write_bytes, writes_of,
};

use self::relay::Notice;
use crate::Node;

/// How long an answer waits for its records to be relayed. They are safe either way.
const RELAY_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Outbox {
    applied: Mutex<Ledger>,
    /// The offset after the last committed item.
    end: watch::Sender<u64>,
}

impl Outbox {
    pub fn apply(&self, command: &Command) {
        let meta = OutboxMeta::decode(command.meta.clone());
        let meta = meta.expect("an outbox's entry that passed its checksum decodes");
        if let Some(entry) = meta.outbox {
            self.apply_entry(&entry, command);
        }
    }

    /// [`Outbox::apply`] for a machine that has decoded the outbox's field along with its own.
    pub fn apply_entry(&self, entry: &OutboxEntry, command: &Command) {
        let mut ledger = self.applied.lock();
        ledger.apply(entry, command.base_offset.0, command.append_time);
        if !entry.items.is_empty() {
            self.end.send_replace(ledger.next_offset());
        }
    }

    pub fn save(&self) -> Bytes {
        self.applied.lock().save()
    }

    pub fn restore(&self, saved: &[u8]) -> Result<(), String> {
        let ledger = Ledger::restore(saved)?;
        self.end.send_replace(ledger.next_offset());
        *self.applied.lock() = ledger;
        Ok(())
    }

    pub fn keep_from(&self) -> Offset {
        Offset(self.applied.lock().keep_from())
    }

    /// The offset after the last committed item.
    pub fn end(&self) -> u64 {
        *self.end.borrow()
    }

    /// Starts the relay, which runs until `leadership` ends. What it has relayed is freed.
    pub fn lead(&self, node: &Node, leadership: &Leadership) -> OutboxLead {
        self.start(node, leadership, u64::MAX)
    }

    /// Like [`Outbox::lead`], but nothing more is freed until [`OutboxLead::let_go`] says so.
    pub fn lead_keeping(&self, node: &Node, leadership: &Leadership) -> OutboxLead {
        self.start(node, leadership, self.keep_from().0)
    }

    fn start(&self, node: &Node, leadership: &Leadership, keep_from: u64) -> OutboxLead {
        let ledger = self.applied.lock().clone();
        let progress = ledger.progress();
        let (notices, noticed) = mpsc::unbounded_channel();
        let lead = OutboxLead {
            node: node.clone(),
            leadership: leadership.clone(),
            proposed: Arc::new(Mutex::new(ledger)),
            notices,
        };
        let relaying = relay::run(
            lead.clone(),
            progress,
            keep_from,
            self.end.subscribe(),
            noticed,
        );
        let leadership = leadership.clone();
        node.spawn(async move { _ = leadership.while_leading(relaying).await });
        lead
    }
}

/// An outbox while this node leads its log.
#[derive(Clone)]
pub(crate) struct OutboxLead {
    node: Node,
    leadership: Leadership,
    /// The ledger with everything proposed.
    proposed: Arc<Mutex<Ledger>>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl OutboxLead {
    /// Proposes a command. If it is committed, `parcels` reach their topics once, in the order of
    /// their proposals.
    pub fn propose(&self, meta: Bytes, parcels: Vec<Parcel>) -> Proposal {
        if parcels.is_empty() {
            return self.leadership.propose(Command {
                meta,
                ..Command::default()
            });
        }
        let mut entry = OutboxEntry::default();
        entry.items.push(OutboxItem::released(0, parcels));
        let body = Body::new(pack(&mut entry.items));
        self.propose_entry(meta.into(), entry, body, |_, _| ())
    }

    /// Proposes packed items after the machine's own `meta`. `observe` sees them with their append time.
    pub fn propose_entry(
        &self,
        mut meta: Vec<u8>,
        entry: OutboxEntry,
        body: Body,
        observe: impl FnOnce(&OutboxEntry, u64),
    ) -> Proposal {
        let mut ledger = self.proposed.lock();
        let base_offset = Offset(ledger.next_offset());
        let append_time = ledger.append_time(self.node.now_ms());
        let count = entry.items.len() as u32;
        ledger.apply(&entry, base_offset.0, append_time);
        observe(&entry, append_time);
        let own = OutboxMeta {
            outbox: Some(entry),
        };
        meta.reserve_exact(own.encoded_len());
        own.encode(&mut meta).expect("a Vec takes any bytes");
        self.leadership.propose(Command {
            base_offset,
            count,
            append_time,
            meta: meta.into(),
            body,
            ..Command::default()
        })
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// The mark that this outbox holds for another, with everything proposed.
    pub fn mark(&self, source: u64) -> OutboxMark {
        self.proposed.lock().mark(source)
    }

    /// Resolves when all that is proposed so far for these topics is in them, or for all topics if
    /// none is named. It gives up after a while, and when the leadership ends, and then answers false.
    pub fn relayed(&self, topics: &[u64]) -> impl Future<Output = bool> + Send + use<> {
        let end = self.proposed.lock().next_offset();
        let wait = |topic| {
            let (done, is_done) = oneshot::channel();
            let _ = self.notices.send(Notice::Awaited { topic, end, done });
            is_done
        };
        let waits: Vec<_> = match topics {
            [] => vec![wait(None)],
            _ => topics.iter().map(|&topic| wait(Some(topic))).collect(),
        };
        async {
            let answers = tokio::time::timeout(RELAY_WAIT, join_all(waits)).await;
            answers.is_ok_and(|answers| answers.iter().all(Result::is_ok))
        }
    }

    /// Says that no item that is proposed from now on refers to one before `start`.
    pub fn let_go(&self, start: u64) {
        let end = self.proposed.lock().next_offset();
        let _ = self.notices.send(Notice::LetGo { start, end });
    }
}
