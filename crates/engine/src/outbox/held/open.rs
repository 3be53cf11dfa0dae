//! Undecided transactions, and when their producers are next asked about them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use stratalog_api::limits::TRANSACTION_CHECKS;

use crate::stored::HeldTransaction;

#[derive(Clone, Debug)]
pub struct OpenTransaction {
    pub stored: HeldTransaction,
    pub next_check_ms: u64,
}

impl OpenTransaction {
    /// Whether it is left to an operator.
    pub fn is_stuck(&self) -> bool {
        self.stored.checks >= TRANSACTION_CHECKS
    }
}

#[derive(Default)]
pub(super) struct Open {
    by_offset: BTreeMap<u64, OpenTransaction>,
    /// For each producer group, the next check time and offset of those that are not stuck.
    checks: HashMap<String, BTreeSet<(u64, u64)>>,
}

impl Open {
    pub fn all(&self) -> &BTreeMap<u64, OpenTransaction> {
        &self.by_offset
    }

    pub fn insert(&mut self, offset: u64, open: OpenTransaction) {
        if !open.is_stuck() {
            let checks = self.checks.entry(open.stored.producer_group.clone());
            checks.or_default().insert((open.next_check_ms, offset));
        }
        self.by_offset.insert(offset, open);
    }

    pub fn remove(&mut self, offset: u64) -> Option<OpenTransaction> {
        let open = self.by_offset.remove(&offset)?;
        let group = &open.stored.producer_group;
        if let Some(checks) = self.checks.get_mut(group) {
            checks.remove(&(open.next_check_ms, offset));
            if checks.is_empty() {
                self.checks.remove(group);
            }
        }
        Some(open)
    }

    pub fn change(&mut self, offset: u64, change: impl FnOnce(&mut OpenTransaction)) {
        if let Some(mut open) = self.remove(offset) {
            change(&mut open);
            self.insert(offset, open);
        }
    }

    /// The time and offset of a group's next check.
    pub fn next_check(&self, group: &str) -> Option<(u64, u64)> {
        self.checks.get(group)?.first().copied()
    }
}
