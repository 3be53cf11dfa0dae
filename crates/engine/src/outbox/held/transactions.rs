//! Preparing, deciding and checking transactions. The first decision stands.

use stratalog_api::Error;
use stratalog_api::limits::OPEN_TRANSACTIONS;
use stratalog_api::v1::ErrorReason;

use super::slots::State;
use super::{Held, OpenTransaction};
use crate::stored::held_ending::Name;
use crate::stored::outbox_item::Role;
use crate::stored::{HeldEnding, HeldOutcome, HeldTransaction, OutboxItem};

/// A check that was handed out is handed out again after this long, unless it reached a producer.
const HANDOVER_MS: u64 = 5_000;

impl Held {
    fn transaction(&self, id: &str) -> Option<(u64, State)> {
        self.find(self.slots.fingerprint(None, id))
    }

    pub fn open_transaction(&self, id: &str) -> Option<&OpenTransaction> {
        self.open.all().get(&self.transaction(id)?.0)
    }

    /// Whether a transaction is to be appended: not if the same one is already open.
    pub fn check_prepare(&self, new: &HeldTransaction) -> Result<bool, Error> {
        let id = &new.id;
        match self.transaction(id) {
            None if self.open.all().len() >= OPEN_TRANSACTIONS => {
                let message = format!(
                    "a held shard has {OPEN_TRANSACTIONS} open transactions, which is the limit; \
                     see them with `stratalog transaction list`, and decide some"
                );
                Err(Error::new(ErrorReason::LimitExceeded, message))
            }
            None => self.check_room().map(|()| true),
            Some((offset, State::Open)) if self.open.all()[&offset].stored.digest == new.digest => {
                Ok(false)
            }
            Some((_, State::Open)) => {
                let message =
                    format!("transaction {id:?} is open with other records; use another id");
                Err(Error::new(ErrorReason::TransactionExists, message))
            }
            Some((_, state)) => Err(decided(id, state, "its id cannot be prepared again")),
        }
    }

    /// The item that commits a transaction; none if it is committed.
    pub fn commit(&self, id: &str) -> Result<Option<OutboxItem>, Error> {
        match self.transaction(id) {
            Some((offset, State::Open)) => Ok(Some(OutboxItem::decision(
                HeldOutcome::Committed,
                vec![offset],
            ))),
            Some((_, State::Committed)) => Ok(None),
            Some((_, state)) => Err(decided(id, state, "its records are discarded")),
            None => {
                let message = format!(
                    "there is no transaction {id:?}: it was never prepared, or was decided over \
                     15 minutes ago"
                );
                Err(Error::new(ErrorReason::TransactionNotFound, message))
            }
        }
    }

    /// The item that rolls a transaction back; none if it is rolled back. An unknown id is
    /// remembered as rolled back, in case its `Prepare` is still on the way.
    pub fn rollback(&self, id: &str, now_ms: u64) -> Result<Option<OutboxItem>, Error> {
        match self.transaction(id) {
            Some((offset, State::Open)) => Ok(Some(OutboxItem::decision(
                HeldOutcome::RolledBack,
                vec![offset],
            ))),
            Some((_, State::RolledBack)) => Ok(None),
            Some((_, state)) => Err(decided(id, state, "its records are published")),
            None => {
                self.check_room()?;
                let ending = HeldEnding {
                    outcome: HeldOutcome::RolledBack.into(),
                    name: Some(Name::Transaction(id.to_owned())),
                };
                Ok(Some(OutboxItem {
                    due_ms: now_ms,
                    parcels: Vec::new(),
                    role: Some(Role::Ended(ending)),
                }))
            }
        }
    }

    /// The open transactions from an offset on, with their offsets.
    pub fn transactions_from(&self, offset: u64) -> impl Iterator<Item = (u64, &OpenTransaction)> {
        let open = self.open.all().range(offset..);
        open.map(|(&offset, open)| (offset, open))
    }

    pub fn next_check_ms(&self, group: &str) -> Option<u64> {
        self.open.next_check(group).map(|(time_ms, _)| time_ms)
    }

    /// A transaction to ask a producer of `group` about. It counts once it is [`Held::checked`].
    pub fn take_check(&mut self, group: &str, now_ms: u64) -> Option<(u64, &OpenTransaction)> {
        let (_, offset) = self
            .open
            .next_check(group)
            .filter(|next| next.0 <= now_ms)?;
        (self.open).change(offset, |open| open.next_check_ms = now_ms + HANDOVER_MS);
        Some((offset, &self.open.all()[&offset]))
    }

    /// The item that counts a transaction's check with this number, unless it is counted.
    pub fn checked(&self, id: &str, check: u32, now_ms: u64) -> Option<OutboxItem> {
        let (offset, _) = self.transaction(id)?;
        let is_next = self.open.all().get(&offset)?.stored.checks + 1 == check;
        is_next.then(|| OutboxItem {
            due_ms: now_ms,
            ..OutboxItem::decision(HeldOutcome::Checked, vec![offset])
        })
    }
}

fn decided(id: &str, state: State, consequence: &str) -> Error {
    let (reason, how) = match state {
        State::Committed => (ErrorReason::TransactionCommitted, "committed"),
        _ => (ErrorReason::TransactionRolledBack, "rolled back"),
    };
    Error::new(
        reason,
        format!("transaction {id:?} was already {how}, and {consequence}"),
    )
}
