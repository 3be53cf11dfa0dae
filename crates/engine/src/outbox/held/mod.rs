//! The index of a held shard: its timers, its transactions and what became of recent ones.
//!
//! It changes only by [`Held::fold`], one item of the log after another. A leader builds it from
//! the log, then asks it what to append and folds that in as it proposes it. So the index is ahead
//! of what is committed, and an answer drawn from it holds once all that was proposed is committed.
//! Records stay on disk.

mod compact;
mod due;
mod load;
mod open;
mod slots;
#[cfg(test)]
mod tests;
mod timers;
mod transactions;

use stratalog_api::Error;
use stratalog_api::limits::HELD_IDS;
use stratalog_api::v1::ErrorReason;

pub use self::due::DueKey;
pub use self::load::Loading;
pub use self::open::OpenTransaction;

use self::compact::{ENDING_BYTES, Usage};
use self::due::DueOrder;
use self::open::Open;
use self::slots::{Fingerprint, Label, Slot, Slots, State};
use crate::stored::held_ending::Name;
use crate::stored::outbox_item::Role;
use crate::stored::{HeldDecision, HeldOutcome, OutboxItem, Parcel};

/// About what an item takes in the log besides its records.
const ITEM_BYTES: u64 = 128;

pub struct Held {
    slots: Slots,
    due: DueOrder,
    open: Open,
    usage: Usage,
    timers: usize,
}

/// What a shard holds, for metrics.
pub struct Census {
    pub timers: usize,
    pub next_due_ms: Option<u64>,
    pub undecided: usize,
    pub stuck: usize,
    pub oldest_prepared_ms: Option<u64>,
}

impl Held {
    /// An index whose first item will be the one at `start`.
    pub fn new(start: u64) -> Held {
        Held {
            slots: Slots::new(start),
            due: DueOrder::default(),
            open: Open::default(),
            usage: Usage::default(),
            timers: 0,
        }
    }

    pub fn census(&self) -> Census {
        let open = || self.open.all().values();
        Census {
            timers: self.timers,
            next_due_ms: self.next_due_ms(),
            undecided: open().len(),
            stuck: open().filter(|open| open.is_stuck()).count(),
            oldest_prepared_ms: open().map(|open| open.stored.prepared_ms).min(),
        }
    }

    /// No earlier item is pending or remembered.
    pub fn start(&self) -> u64 {
        self.slots.start()
    }

    /// The offset of the next item to fold.
    pub fn end(&self) -> u64 {
        self.slots.end()
    }

    /// Whether the item at `offset` is a pending timer or an open transaction.
    pub fn is_pending(&self, offset: u64) -> bool {
        matches!(self.slots.get(offset).state(), State::Timer | State::Open)
    }

    pub fn fold(&mut self, item: &OutboxItem, append_time: u64) {
        if let Some((table, label)) = self.add(item, append_time)
            && let Some(earlier) = self.slots.name(table, label)
        {
            self.set(earlier, State::Spent, 0);
        }
    }

    /// Folds in all of an item but its id. If it has one, that is returned with its table.
    fn add(&mut self, item: &OutboxItem, append_time: u64) -> Option<(usize, Label)> {
        let bytes = ITEM_BYTES + item.record_bytes() as u64;
        let (fingerprint, state, bytes) = match &item.role {
            None => (Fingerprint::default(), State::Spent, bytes),
            Some(Role::Timer(name)) => (self.timer_fingerprint(name), State::Timer, bytes),
            Some(Role::Transaction(open)) => {
                (self.slots.fingerprint(None, &open.id), State::Open, bytes)
            }
            Some(Role::Decision(decision)) => {
                self.fold_decision(decision, item.due_ms, append_time);
                (Fingerprint::default(), State::Spent, bytes)
            }
            Some(Role::Ended(ending)) => {
                let fingerprint = match &ending.name {
                    Some(Name::Timer(name)) => self.timer_fingerprint(name),
                    Some(Name::Transaction(id)) => self.slots.fingerprint(None, id),
                    None => Fingerprint::default(),
                };
                (fingerprint, state_after(ending.outcome()), ENDING_BYTES)
            }
        };
        let copies = item.parcels.iter().map(Parcel::most_copies).max();
        let slot = Slot::new(fingerprint, bytes, copies.unwrap_or(1));
        let offset = self.slots.push(slot);
        self.usage.total += slot.weight();
        if state == State::Spent {
            return None;
        }
        self.set(offset, state, item.due_ms);
        if let Some(Role::Transaction(stored)) = &item.role {
            let open = OpenTransaction {
                stored: stored.clone(),
                next_check_ms: item.due_ms,
            };
            self.open.insert(offset, open);
        }
        Some(fingerprint.label(offset))
    }

    fn fold_decision(&mut self, decision: &HeldDecision, checked_ms: u64, append_time: u64) {
        for &offset in &decision.offsets {
            // What lay before the start has been appended again, with this decision taken into account.
            if offset < self.start() || !self.is_pending(offset) {
                continue;
            }
            match decision.outcome() {
                // Append times stay ahead after the clock has stepped back, and checks must not.
                HeldOutcome::Checked => self.open.change(offset, |open| {
                    open.stored.checks += 1;
                    open.next_check_ms = checked_ms + open.stored.check_interval_ms;
                }),
                outcome => self.set(offset, state_after(outcome), append_time),
            }
        }
    }

    /// Changes a slot, and all that is derived from slots.
    fn set(&mut self, offset: u64, state: State, time_ms: u64) {
        let key = |due_ms| DueKey::of(offset, due_ms);
        let old = self.slots.get(offset);
        self.usage.replace(old, old.with(state, time_ms));
        self.slots.set(offset, state, time_ms);
        self.timers += usize::from(state == State::Timer);
        self.timers -= usize::from(old.state() == State::Timer);
        match old.state() {
            State::Timer => self.due.remove(key(old.time_ms()), &self.slots),
            State::Open => drop(self.open.remove(offset)),
            _ => {}
        }
        if state == State::Timer {
            self.due.insert(key(time_ms), &self.slots);
        }
    }

    fn find(&self, fingerprint: Fingerprint) -> Option<(u64, State)> {
        let offset = self.slots.find(fingerprint)?;
        Some((offset, self.slots.get(offset).state()))
    }

    /// Refuses a new id if the shard has too many.
    pub fn check_room(&self) -> Result<(), Error> {
        if self.slots.named() < HELD_IDS {
            return Ok(());
        }
        let message = format!(
            "a held shard has {HELD_IDS} timers and transactions that are pending or ended in the \
             last 15 minutes, which is the limit; put more records in each, or try again later"
        );
        Err(Error::new(ErrorReason::LimitExceeded, message))
    }
}

fn state_after(outcome: HeldOutcome) -> State {
    match outcome {
        HeldOutcome::Fired => State::Fired,
        HeldOutcome::Cancelled => State::Cancelled,
        HeldOutcome::Committed => State::Committed,
        HeldOutcome::RolledBack => State::RolledBack,
        HeldOutcome::Checked | HeldOutcome::Unspecified => State::Spent,
    }
}

fn outcome_of(state: State) -> Option<HeldOutcome> {
    match state {
        State::Fired => Some(HeldOutcome::Fired),
        State::Cancelled => Some(HeldOutcome::Cancelled),
        State::Committed => Some(HeldOutcome::Committed),
        State::RolledBack => Some(HeldOutcome::RolledBack),
        State::Spent | State::Timer | State::Open => None,
    }
}
