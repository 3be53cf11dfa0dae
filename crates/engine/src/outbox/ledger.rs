//! The replicated state of an outbox.

use bytes::Bytes;
use prost::Message;

use crate::check_version;
use crate::stored::{OutboxEntry, OutboxMark, OutboxState, RelayProgress};

const VERSION: u32 = 1;

/// Where an outbox ends, how far it is relayed, and what it has taken from other outboxes.
/// A leader applies its proposals to a copy, to know what the next one must follow.
#[derive(Clone, Debug, Default)]
pub struct Ledger(OutboxState);

impl Ledger {
    pub fn apply(&mut self, entry: &OutboxEntry, base_offset: u64, append_time: u64) {
        let end = base_offset + entry.items.len() as u64;
        self.0.next_offset = self.0.next_offset.max(end);
        self.0.append_time = self.0.append_time.max(append_time);
        if let Some(progress) = &entry.progress {
            self.0.progress = Some(progress.clone());
        }
        if let Some(mark) = entry.mark {
            self.0.marks.insert(mark.source, mark);
        }
    }

    pub fn next_offset(&self) -> u64 {
        self.0.next_offset
    }

    /// The append time for an entry proposed at `now_ms`. It never falls.
    pub fn append_time(&self, now_ms: u64) -> u64 {
        self.0.append_time.max(now_ms)
    }

    pub fn progress(&self) -> RelayProgress {
        self.0.progress.clone().unwrap_or_default()
    }

    /// The first offset that is still needed.
    pub fn keep_from(&self) -> u64 {
        self.0.progress.as_ref().map_or(0, |kept| kept.keep_from)
    }

    /// Everything that `source` released for this outbox before the mark is here.
    pub fn mark(&self, source: u64) -> OutboxMark {
        let held = self.0.marks.get(&source).copied();
        held.unwrap_or(OutboxMark {
            source,
            ..OutboxMark::default()
        })
    }

    pub fn save(&self) -> Bytes {
        let saved = OutboxState {
            version: VERSION,
            ..self.0.clone()
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: &[u8]) -> Result<Ledger, String> {
        let saved = OutboxState::decode(saved).map_err(|error| error.to_string())?;
        check_version("outbox", saved.version, VERSION)?;
        Ok(Ledger(saved))
    }
}

impl OutboxMark {
    /// The mark once the first `stored` are here, of `count` items that lead from this one to `next`.
    pub fn after(self, stored: u64, count: u64, next: u64) -> OutboxMark {
        let (mark, beyond) = match stored < count {
            true => (self.mark, stored),
            false => (next, self.beyond.saturating_sub(count)),
        };
        OutboxMark {
            mark,
            beyond,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appends_of_any_length_that_are_cut_short_store_each_item_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut held, mut stored) = (OutboxMark::default(), Vec::new());
        // Three items are released at each offset.
        while held.mark < 500 {
            let (start, next) = (held, held.mark + rng.u64(1..5));
            let count = 3 * (next - start.mark);
            let first = start.beyond.min(count);
            let end = if rng.bool() {
                count
            } else {
                rng.u64(first..=count)
            };
            stored.extend((first..end).map(|index| 3 * start.mark + index));
            held = start.after(end, count, next);
        }
        assert!(stored.into_iter().eq(0..3 * held.mark + held.beyond));
    }
}
