//! A group's pins in its partitions' logs, which retention and backlog limits read.
//!
//! A pin is never above what the group has committed. It is lowered before a seek, raised lazily, and
//! removed before its group is deleted, so a crash at any point leaves too much kept, for a moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stratalog_api::Error;
use stratalog_api::v1::{ErrorReason, Overflow};
use stratalog_engine::group::{Group, Ledger, Source};
use stratalog_engine::stored::{Pin, Pins};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::leader::Leader;
use super::log_of;
use crate::deadline;
use crate::wire::SetPins;

const PINS_AT_ONCE: usize = 512;
/// Pins follow this often, and those that refuse producers more often.
const PERIOD: Duration = Duration::from_secs(1);
const LIMITED_PERIOD: Duration = Duration::from_millis(50);
/// A pin is an entry in each partition's log, so a group with very many of them takes longer.
const PINS_PER_PERIOD: u32 = 100;

/// A pin's offset, and the end at which it refuses producers.
type Hold = (u64, Option<u64>);

/// The pins that a group may have. `None` is one whose state is not known.
pub(super) struct Pinned {
    holds: BTreeMap<Source, Option<Hold>>,
    hurried: Arc<Notify>,
}

impl Pinned {
    pub fn new(ledger: &Ledger) -> Self {
        let redriven = ledger.definition().redrives.iter().flat_map(|pass| {
            (0..pass.ends.len() as u32).map(|partition| Source {
                topic: pass.topic,
                partition,
            })
        });
        let sources = ledger.floors().into_keys().chain(redriven);
        Self {
            holds: sources.map(|source| (source, None)).collect(),
            hurried: Arc::default(),
        }
    }

    /// Has the pins looked at now.
    pub fn hurry(&self) {
        self.hurried.notify_one();
    }

    /// Pins that are only behind can wait: raising them writes to every partition.
    pub fn hurry_if_sources_changed(&self, group: &Group) {
        let known = self
            .holds
            .iter()
            .map(|(&source, hold)| hold.map(|_| source));
        if !known.eq(group.ledger().floors().into_keys().map(Some)) {
            self.hurry();
        }
    }
}

fn wanted(group: &Group) -> BTreeMap<Source, Hold> {
    let ends = group.refusal_ends();
    let floors = group.ledger().floors().into_iter();
    floors
        .map(|(source, floor)| (source, (floor, ends.get(&source).copied())))
        .collect()
}

impl Leader {
    /// Keeps a group's pins up to date, and deletes the group once it is abandoned.
    pub async fn keep_pins(self: Arc<Self>, id: u64) {
        while let Ok((name, period, hurried)) = self.peek(id, |live| {
            let ledger = live.group.ledger();
            let settings = ledger.settings();
            let is_limited = settings.max_backlog() > 0 && settings.overflow() == Overflow::Refuse;
            let period = if is_limited { LIMITED_PERIOD } else { PERIOD };
            let periods = (live.pinned.holds.len() as u32)
                .div_ceil(PINS_PER_PERIOD)
                .max(1);
            (
                ledger.name().to_owned(),
                period * periods,
                live.pinned.hurried.clone(),
            )
        }) {
            let _ = timeout(period, hurried.notified()).await;
            let _held = self.lock(&name).await;
            let outcome = match self.peek(id, |live| live.group.is_abandoned()) {
                Ok(true) => self.unpin_and_delete(id, Group::is_abandoned).await,
                _ => self.update_pins(id, Instant::now() + PERIOD).await,
            };
            if let Err(error) = outcome {
                tracing::debug!("the pins of group {name} are behind: {error}");
            }
        }
    }

    /// Moves a group's pins to where it is. The caller holds its lock.
    pub async fn update_pins(self: &Arc<Self>, id: u64, give_up: Instant) -> Result<(), Error> {
        self.renew_pins(id, |known, wanted| known == wanted, give_up)
            .await
    }

    /// Makes sure that a group has its pins, and leaves those that are only behind. The caller holds its lock.
    pub async fn place_pins(self: &Arc<Self>, id: u64) -> Result<(), Error> {
        let will_do = |known: Hold, wanted: Hold| known.0 <= wanted.0 && known.1 == wanted.1;
        self.renew_pins(id, will_do, deadline()).await
    }

    /// Sets the pins that are not known to be ones that `will_do`, and removes those that are not wanted.
    async fn renew_pins(
        self: &Arc<Self>,
        id: u64,
        will_do: fn(Hold, Hold) -> bool,
        give_up: Instant,
    ) -> Result<(), Error> {
        let changes: Vec<_> = self.peek(id, |live| {
            let (wanted, holds) = (wanted(&live.group), &live.pinned.holds);
            let unwanted = holds.keys().filter(|source| !wanted.contains_key(source));
            let moved = wanted.iter().filter(|&(source, &hold)| {
                let known = holds.get(source).copied().flatten();
                !known.is_some_and(|known| will_do(known, hold))
            });
            let moved = moved.map(|(&source, &hold)| (source, Some(hold)));
            moved
                .chain(unwanted.map(|&source| (source, None)))
                .collect()
        })?;
        if changes.is_empty() {
            return Ok(());
        }
        self.confirmed().await?;
        self.set_pins(id, changes, true, give_up).await
    }

    /// Makes partitions keep their records from some offsets on, or fails if they are gone.
    /// The caller holds the group's lock until it has moved the group there.
    pub async fn lower_pins(
        self: &Arc<Self>,
        id: u64,
        to: &BTreeMap<Source, u64>,
    ) -> Result<(), Error> {
        let holds = self.peek(id, |live| wanted(&live.group))?.into_iter();
        let lowered = holds.filter_map(|(source, (floor, end))| {
            let offset = *to.get(&source).filter(|&&offset| offset < floor)?;
            Some((source, Some((offset, end))))
        });
        self.set_pins(id, lowered.collect(), false, deadline())
            .await
    }

    /// The caller holds the group's lock.
    pub async fn unpin_and_delete(
        self: &Arc<Self>,
        id: u64,
        is_due: impl FnOnce(&Group) -> bool,
    ) -> Result<(), Error> {
        let pinned = self.peek(id, |live| {
            live.pinned
                .holds
                .keys()
                .map(|&source| (source, None))
                .collect()
        })?;
        self.confirmed().await?;
        self.set_pins(id, pinned, true, deadline()).await?;
        self.delete(id, is_due);
        self.committed().await
    }

    /// Sets or removes pins. It tries all of them, and returns the first failure.
    async fn set_pins(
        self: &Arc<Self>,
        id: u64,
        changes: Vec<(Source, Option<Hold>)>,
        clamp: bool,
        give_up: Instant,
    ) -> Result<(), Error> {
        let (name, ephemeral) = self.peek(id, |live| {
            live.pinned
                .holds
                .extend(changes.iter().map(|&(source, _)| (source, None)));
            let ledger = live.group.ledger();
            (ledger.name().to_owned(), ledger.definition().ephemeral)
        })?;
        let (name, term) = (&name, self.leadership.term());
        let set = |(source, hold): (Source, Option<Hold>)| async move {
            let pin = |(offset, refuse_at)| Pin {
                group: id,
                group_name: name.clone(),
                offset,
                refuse_at,
                term,
                ephemeral,
            };
            let pins = Pins {
                set: hold.map(pin).into_iter().collect(),
                removed: hold.is_none().then_some(id).into_iter().collect(),
            };
            let sent = async {
                let log = log_of(&self.node.catalog(), source)?;
                let call = SetPins {
                    log,
                    pins: Some(pins),
                    clamp,
                };
                Ok::<_, Error>((log, self.node.ask_leader(log, give_up, call).await?))
            };
            match sent.await {
                Ok(bounds) => self.observe([bounds]),
                Err(error) if error.reason() == ErrorReason::TopicNotFound => {}
                Err(error) => return Err(error),
            }
            self.peek(id, |live| match hold {
                Some(hold) => drop(live.pinned.holds.insert(source, Some(hold))),
                None => drop(live.pinned.holds.remove(&source)),
            })
        };
        let outcomes = stream::iter(changes)
            .map(set)
            .buffer_unordered(PINS_AT_ONCE);
        outcomes.collect::<Vec<_>>().await.into_iter().collect()
    }
}
