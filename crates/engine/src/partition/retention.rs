//! Which of a partition's records may be deleted.

use stratalog_api::defaults;
use stratalog_api::v1::Retention;
use stratalog_api::v1::retention::Rule;

use super::PartitionState;
use crate::stored::{Pin, Trim};

/// A topic's rule about age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgeRule {
    pub age_ms: u64,
    /// Records also stay until the topic has a lasting group and all groups have finished.
    pub waits_for_groups: bool,
}

impl From<Option<Retention>> for AgeRule {
    fn from(retention: Option<Retention>) -> AgeRule {
        let (age_ms, waits_for_groups) = match retention.and_then(|retention| retention.rule) {
            Some(Rule::MaxAgeMs(age_ms)) => (age_ms, false),
            Some(Rule::ConsumedAfterMs(age_ms)) => (age_ms, true),
            None => (defaults::RETENTION_MS, true),
        };
        AgeRule {
            age_ms,
            waits_for_groups,
        }
    }
}

impl PartitionState {
    /// The offset before which nothing is held for a group.
    fn unheld_before(&self, waits_for_groups: bool) -> u64 {
        let pinned = self.pins().map(|pin| pin.offset);
        match waits_for_groups {
            true if self.pins().all(|pin| pin.ephemeral) => 0,
            true => pinned.fold(self.bounds.end, u64::min),
            false => self.bounds.end,
        }
    }

    /// Whether each group that has one of `pins`, in another partition, has one here too.
    pub fn has_groups_of(&self, pins: &[Pin]) -> bool {
        pins.iter().all(|pin| self.pins.contains_key(&pin.group))
    }

    /// An id is forgotten with its record, so a rule that is no hard limit waits for the window.
    pub fn keeping_ids(&self, rule: AgeRule, window_ms: u64) -> AgeRule {
        let keeps = rule.waits_for_groups && self.ids_end > self.bounds.start;
        let age_ms = rule.age_ms.max(if keeps { window_ms } else { 0 });
        AgeRule { age_ms, ..rule }
    }

    /// Records appended before the returned time are too old. `None` if none of them can go.
    pub fn expiry(&self, rule: AgeRule, now_ms: u64) -> Option<u64> {
        let cutoff = now_ms.checked_sub(rule.age_ms)?;
        let may_go = self.unheld_before(rule.waits_for_groups) > self.bounds.start;
        (may_go && self.oldest_ms < cutoff).then_some(cutoff)
    }

    /// As much of `wanted` as may be done, if any.
    pub fn trim(&self, wanted: Trim, waits_for_groups: bool) -> Option<Trim> {
        let start = wanted.start.min(self.unheld_before(waits_for_groups));
        let oldest_ms = if start == wanted.start {
            wanted.oldest_ms
        } else {
            0
        };
        (start > self.bounds.start).then_some(Trim { start, oldest_ms })
    }
}

/// The most that one partition may keep so that partitions of these `sizes` fit `max_bytes`
/// together. What a small partition does not use goes to the large ones.
pub fn fair_share(mut sizes: Vec<u64>, max_bytes: u64) -> Option<u64> {
    sizes.sort_unstable();
    let mut left = max_bytes;
    for (smaller, &size) in sizes.iter().enumerate() {
        let share = left / (sizes.len() - smaller) as u64;
        if size > share {
            return Some(share);
        }
        left -= size;
    }
    None
}
