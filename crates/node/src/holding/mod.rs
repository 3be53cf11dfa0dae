//! The logs that hold records back: the 18 delay levels, and the held shards with their timers,
//! transactions and atomic produces.
//!
//! Both are an outbox and a memory of producers. A held shard's leader also has an index, which it
//! builds from the log before it takes any call.

mod checks;
mod hold;
mod search;
mod timers;
mod transactions;
mod upkeep;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_engine::outbox::{Census, Held, pack};
use stratalog_engine::partition::{Extent, Sequences};
use stratalog_engine::stored::{Bounds, OutboxEntry, OutboxItem};
use stratalog_raft::{Body, Command, Leadership, LogNumber, Machine, Offset, Proposal};
use tokio::sync::Notify;

pub(crate) use hold::Holdback;

use crate::machines::Hosted;
use crate::outbox::{Outbox, OutboxLead};
use crate::wire::{HoldingCommand, SavedHolding};
use crate::{Node, deposed, invalid};

pub(crate) struct Holding {
    node: Node,
    log: LogNumber,
    is_indexed: bool,
    outbox: Outbox,
    sequences: Mutex<Sequences>,
    lead: Mutex<Option<Lead>>,
}

/// The leader's view: the state with everything that it has proposed.
struct Lead {
    outbox: OutboxLead,
    sequences: Sequences,
    /// Empty for a delay level.
    index: Held,
    is_indexed: bool,
    /// Wakes the task that fires timers and compacts.
    changed: Arc<Notify>,
    /// What the decision in progress waits for.
    proposal: Option<Proposal>,
}

impl Lead {
    fn propose(&mut self, mut items: Vec<OutboxItem>) {
        let body = Body::new(pack(&mut items));
        let entry = OutboxEntry {
            items,
            ..OutboxEntry::default()
        };
        self.propose_packed(HoldingCommand::default(), entry, body);
    }

    fn propose_packed(&mut self, command: HoldingCommand, entry: OutboxEntry, body: Body) {
        let agenda = |index: &Held| (index.next_due_ms().unwrap_or(u64::MAX), index.is_large());
        let (next_due_ms, was_large) = agenda(&self.index);
        let observe = |entry: &OutboxEntry, append_time: u64| {
            remember(&mut self.sequences, &command, entry, append_time);
            if self.is_indexed {
                entry
                    .items
                    .iter()
                    .for_each(|item| self.index.fold(item, append_time));
            }
        };
        self.proposal =
            Some(
                self.outbox
                    .propose_entry(command.encode_to_vec(), entry, body, observe),
            );
        let (due_ms, is_large) = agenda(&self.index);
        if due_ms < next_due_ms || is_large != was_large {
            self.changed.notify_waiters();
        }
    }
}

/// A repeated request is answered with its due time, so that is kept where a partition keeps an offset.
fn remember(
    sequences: &mut Sequences,
    command: &HoldingCommand,
    entry: &OutboxEntry,
    append_time_ms: u64,
) {
    if let Some(sender) = &command.sender {
        let extent = Extent {
            base_offset: entry.items[0].due_ms,
            count: 1,
            append_time_ms,
            checksum: command.digest,
        };
        sequences.record(sender, extent, command.remark.clone());
    }
}

impl Holding {
    pub fn level(node: Node, log: LogNumber) -> Arc<Holding> {
        Holding::new(node, log, false)
    }

    pub fn shard(node: Node, log: LogNumber) -> Arc<Holding> {
        Holding::new(node, log, true)
    }

    fn new(node: Node, log: LogNumber, is_indexed: bool) -> Arc<Holding> {
        Arc::new(Holding {
            node,
            log,
            is_indexed,
            outbox: Outbox::default(),
            sequences: Mutex::default(),
            lead: Mutex::default(),
        })
    }

    /// What a held shard holds, if this node leads it.
    pub fn census(&self) -> Option<Census> {
        self.with_lead(|lead| lead.index.census()).ok()
    }

    /// Begins to take calls.
    fn open(&self, outbox: OutboxLead, index: Held, changed: Arc<Notify>) {
        let sequences = self.sequences.lock().clone();
        let mut lead = self.lead.lock();
        if !outbox.leadership().has_ended() {
            *lead = Some(Lead {
                outbox,
                sequences,
                index,
                is_indexed: self.is_indexed,
                changed,
                proposal: None,
            });
        }
    }

    fn with_lead<T>(&self, work: impl FnOnce(&mut Lead) -> T) -> Result<T, Error> {
        let mut lead = self.lead.lock();
        let outcome = lead
            .as_mut()
            .filter(|lead| !lead.outbox.leadership().has_ended())
            .map(work);
        drop(lead);
        outcome.ok_or_else(
            || match self.node.mesh().leader(self.log) == Some(self.node.id) {
                true => {
                    let message = format!(
                        "the new leader of {} is still reading it",
                        self.node.catalog().name_of(self.log)
                    );
                    Error::new(ErrorReason::Unavailable, message)
                }
                false => self.node.not_leader(self.log),
            },
        )
    }

    /// On the leader: runs `decide`, and returns its verdict once all that it rests on is committed.
    async fn decide<T>(
        &self,
        decide: impl FnOnce(&mut Lead) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (verdict, proposal) = self.with_lead(|lead| {
            let verdict = decide(lead);
            let proposal = lead.proposal.take();
            (
                verdict,
                proposal.ok_or_else(|| lead.outbox.leadership().clone()),
            )
        })?;
        match proposal {
            Ok(proposal) => proposal.await.map_err(deposed)?,
            Err(leadership) => self.node.confirm_view(&leadership).await?,
        }
        verdict
    }
}

impl Hosted for Holding {
    fn bounds(&self) -> Bounds {
        Bounds {
            start: self.outbox.keep_from().0,
            end: self.outbox.end(),
            ..Bounds::default()
        }
    }
}

impl Machine for Holding {
    fn apply(&self, commands: &[Command]) {
        let mut sequences = self.sequences.lock();
        for command in commands {
            let meta = HoldingCommand::decode(command.meta.clone());
            let meta = meta.expect("an outbox's entry that passed its checksum decodes");
            if let Some(entry) = &meta.outbox {
                remember(&mut sequences, &meta, entry, command.append_time);
                self.outbox.apply_entry(entry, command);
            }
        }
    }

    fn save(&self) -> Bytes {
        let saved = SavedHolding {
            sequences: Some(self.sequences.lock().save()),
            outbox: self.outbox.save(),
        };
        saved.encode_to_vec().into()
    }

    fn restore(&self, saved: Bytes) -> Result<(), String> {
        let saved = SavedHolding::decode(saved).map_err(|error| error.to_string())?;
        self.outbox.restore(&saved.outbox)?;
        *self.sequences.lock() = Sequences::restore(saved.sequences.unwrap_or_default());
        Ok(())
    }

    fn keep_from(&self) -> Offset {
        self.outbox.keep_from()
    }

    fn lead(self: Arc<Self>, leadership: Leadership) {
        let node = self.node.clone();
        if !self.is_indexed {
            return self.open(
                self.outbox.lead(&node, &leadership),
                Held::new(0),
                Arc::default(),
            );
        }
        let outbox = self.outbox.lead_keeping(&node, &leadership);
        let items = self.outbox.keep_from().0..self.outbox.end();
        node.spawn(async move {
            leadership.while_leading(self.keep_up(outbox, items)).await;
            let ended = self
                .lead
                .lock()
                .take_if(|lead| lead.outbox.leadership().has_ended());
            drop(ended);
        });
    }
}

/// How many entries a page of a list has.
fn page_size(asked: u32) -> u32 {
    match asked {
        0 => 1_000,
        _ => asked.min(5_000),
    }
}

/// The numbers of a page token, which are all 0 on the first page.
pub(crate) fn parse_page_token<const N: usize>(token: &str) -> Result<[u64; N], Error> {
    if token.is_empty() {
        return Ok([0; N]);
    }
    let numbers: Option<Vec<u64>> = token.split('.').map(|number| number.parse().ok()).collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or_else(|| invalid("the page token is not one that this call gave out"))
}
