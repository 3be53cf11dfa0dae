//! The replicated state of an outbox.

use bytes::Bytes;
use prost::Message;

use crate::check_version;
use crate::stored::{OutboxEntry, OutboxState, RelayProgress};

const VERSION: u32 = 1;

/// Where an outbox ends, how far it is relayed, and what it has taken from other outboxes.
/// A leader applies its proposals to a copy, to know what the next one must follow.
#[derive(Clone, Debug, Default)]
pub struct Ledger(OutboxState);

impl Ledger {
    pub fn apply(&mut self, entry: &OutboxEntry, append_time: u64) {
        self.0.next_offset += entry.items.len() as u64;
        self.0.append_time = self.0.append_time.max(append_time);
        if let Some(progress) = &entry.progress {
            self.0.progress = Some(progress.clone());
        }
        if let Some(mark) = entry.mark {
            self.0.marks.insert(mark.source, mark.mark);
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
    pub fn mark(&self, source: u64) -> u64 {
        self.0.marks.get(&source).copied().unwrap_or(0)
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
