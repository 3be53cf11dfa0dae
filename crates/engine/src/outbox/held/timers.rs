//! Setting, cancelling and firing timers.

use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;

use super::slots::{Fingerprint, State};
use super::{DueKey, Held, outcome_of};
use crate::stored::{HeldOutcome, OutboxItem, TimerName};

/// One item fires further timers until their copies weigh this much: the relay takes an item whole.
const FIRING_BYTES: u64 = 1 << 20;

impl Held {
    pub(super) fn timer_fingerprint(&self, name: &TimerName) -> Fingerprint {
        self.slots
            .fingerprint(Some((name.owner, &name.exchange)), &name.id)
    }

    /// A pending timer's place in the order, and its offset.
    pub fn pending_timer(&self, name: &TimerName) -> Option<(DueKey, u64)> {
        let (offset, state) = self.find(self.timer_fingerprint(name))?;
        let key = DueKey::of(offset, self.slots.get(offset).time_ms());
        (state == State::Timer).then_some((key, offset))
    }

    /// Refuses an id that is pending. One that fired or was cancelled can be taken again.
    pub fn check_timer(&self, name: &TimerName) -> Result<(), Error> {
        if self.pending_timer(name).is_none() {
            return Ok(());
        }
        let id = &name.id;
        let message =
            format!("timer {id:?} is already pending; cancel it first, or use another id");
        Err(Error::new(ErrorReason::TimerExists, message))
    }

    /// What becomes or became of a timer, if it is known, and the item to append for that.
    pub fn cancel(&self, name: &TimerName) -> (Option<HeldOutcome>, Option<OutboxItem>) {
        match self.find(self.timer_fingerprint(name)) {
            Some((offset, State::Timer)) => {
                let item = OutboxItem::decision(HeldOutcome::Cancelled, vec![offset]);
                (Some(HeldOutcome::Cancelled), Some(item))
            }
            found => (found.and_then(|(_, state)| outcome_of(state)), None),
        }
    }

    /// Up to `count` pending timers and their offsets, in the order they fall due.
    pub fn timers_from(&mut self, first: DueKey, count: usize) -> Vec<(DueKey, u64)> {
        let keys = self.due.page(first, count, &self.slots).into_iter();
        keys.map(|key| (key, self.slots.widen(key.tie))).collect()
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.due.earliest().next().map(|key| key.due_ms)
    }

    /// The item that fires the earliest of the timers that are due.
    pub fn fire(&self, now_ms: u64) -> Option<OutboxItem> {
        let (mut offsets, mut bytes) = (Vec::new(), 0);
        for key in self.due.earliest() {
            if key.due_ms > now_ms || bytes >= FIRING_BYTES {
                break;
            }
            let offset = self.slots.widen(key.tie);
            bytes += self.slots.get(offset).released_weight();
            offsets.push(offset);
        }
        (!offsets.is_empty()).then(|| OutboxItem::decision(HeldOutcome::Fired, offsets))
    }
}
