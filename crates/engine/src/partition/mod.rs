//! The state on top of a partition's log: its bounds, producers, relay marks and pins.
//!
//! The leader asks it whether to admit something, and applies what it admits at once; the other
//! replicas apply the same commands when they are committed.

mod ids;
pub mod retention;
mod sequences;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::{Cursor, ErrorReason};

pub use ids::{Fingerprint, Ids, RecentIds, Sifted};
pub use sequences::{Extent, Sequences};

use crate::check_version;
use crate::stored::partition_command::Kind;
use crate::stored::{Bounds, Mark, PartitionCommand, Pin, SavedPartition, Sender, StoredSequence};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionState {
    bounds: Bounds,
    /// No retained record is older than this.
    oldest_ms: u64,
    newest_ms: u64,
    /// The offset of the last seal.
    sealed_at: u64,
    /// No frame from this offset on lists ids.
    ids_end: u64,
    sequences: Sequences,
    /// By source and lane.
    marks: BTreeMap<(u64, u64), u64>,
    /// By group.
    pins: BTreeMap<u64, Pin>,
}

impl Bounds {
    /// Refuses an offset that is no longer retained, or lies past the end.
    pub fn check(&self, partition: u32, offset: u64) -> Result<(), Error> {
        let nearest = offset.clamp(self.start, self.end);
        let fault = match offset.cmp(&nearest) {
            std::cmp::Ordering::Equal => return Ok(()),
            std::cmp::Ordering::Less => "was deleted: it starts at",
            std::cmp::Ordering::Greater => "does not exist yet: it ends at",
        };
        let message = format!("offset {offset} of partition {partition} {fault} {nearest}");
        Err(
            Error::new(ErrorReason::OffsetOutOfRange, message).with_nearest(Cursor {
                partition,
                offset: nearest,
            }),
        )
    }
}

/// Refuses producers if a partition that ends at `end` has reached a group's limit.
pub fn check_backlog<'a>(mut pins: impl Iterator<Item = &'a Pin>, end: u64) -> Result<(), Error> {
    let Some(full) = pins.find(|pin| pin.refuse_at.is_some_and(|limit| end >= limit)) else {
        return Ok(());
    };
    let message = format!(
        "the backlog of group {} is at its limit; let it catch up, or raise its --max-backlog",
        full.group_name
    );
    Err(Error::new(ErrorReason::BacklogFull, message))
}

impl PartitionState {
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    pub fn sealed_at(&self) -> u64 {
        self.sealed_at
    }

    pub fn ids_end(&self) -> u64 {
        self.ids_end
    }

    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.pins.values()
    }

    pub fn mark(&self, source: u64, lane: u64) -> u64 {
        self.marks.get(&(source, lane)).copied().unwrap_or(0)
    }

    /// Whether records that were placed by `layout` are refused.
    pub fn has_sealed(&self, layout: u32) -> bool {
        layout != 0 && layout < self.bounds.layout
    }

    /// Where a batch would be stored at `now_ms`. Append times never fall, whatever the clock does.
    pub fn next_extent(&self, count: u32, checksum: u32, now_ms: u64) -> Extent {
        Extent {
            base_offset: self.bounds.end,
            count,
            append_time_ms: now_ms.max(self.newest_ms),
            checksum,
        }
    }

    /// `None` if a producer's batch may be stored, or where it already is.
    pub fn admit(
        &self,
        sender: &Sender,
        previous: Option<u64>,
        checksum: u32,
        now_ms: u64,
    ) -> Result<Option<StoredSequence>, Error> {
        if let Some(stored) = self.sequences.find(sender, checksum)? {
            return Ok(Some(stored));
        }
        if self.has_sealed(sender.layout) {
            let (old, new) = (sender.layout, self.bounds.layout);
            let message = format!("the topic has gone from {old} partitions to {new}");
            return Err(Error::new(ErrorReason::StaleLayout, message));
        }
        self.sequences.check_order(sender, previous)?;
        self.sequences.check_room(sender, now_ms)?;
        check_backlog(self.pins(), self.bounds.end).map(|()| None)
    }

    pub fn apply(&mut self, command: &PartitionCommand, extent: Extent) {
        if extent.count > 0 {
            if self.bounds.start == self.bounds.end {
                self.oldest_ms = extent.append_time_ms;
            }
            self.newest_ms = extent.append_time_ms;
            self.bounds.end = extent.base_offset + u64::from(extent.count);
            if !command.ids.is_empty() {
                self.ids_end = self.bounds.end;
            }
            if command.has_ttl {
                self.bounds.ttl_end = self.bounds.end;
            }
        }
        match &command.kind {
            Some(Kind::Produced(sender)) => {
                let checksum = command.sent_checksum.unwrap_or(extent.checksum);
                let sent = Extent { checksum, ..extent };
                self.sequences.record(sender, sent, command.remark.clone());
            }
            Some(Kind::Relayed(mark)) => {
                self.marks.insert((mark.source, mark.lane), mark.mark);
            }
            Some(Kind::Trim(trim)) => {
                self.bounds.start = trim.start;
                self.oldest_ms = self.oldest_ms.max(trim.oldest_ms);
            }
            Some(Kind::Pins(pins)) => {
                self.pins.retain(|group, _| !pins.removed.contains(group));
                for pin in &pins.set {
                    if (self.pins.get(&pin.group)).is_none_or(|old| old.term <= pin.term) {
                        self.pins.insert(pin.group, pin.clone());
                    }
                }
            }
            Some(Kind::Seal(layout)) => {
                self.bounds.layout = *layout;
                self.sealed_at = self.bounds.end;
            }
            None => {}
        }
    }

    pub fn save(&self) -> Bytes {
        let marks = self.marks.iter();
        let saved = SavedPartition {
            version: VERSION,
            bounds: Some(self.bounds),
            oldest_ms: self.oldest_ms,
            newest_ms: self.newest_ms,
            sealed_at: self.sealed_at,
            ids_end: self.ids_end,
            sequences: Some(self.sequences.save()),
            marks: (marks.map(|(&(source, lane), &mark)| Mark { source, lane, mark })).collect(),
            pins: self.pins().cloned().collect(),
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: Bytes) -> Result<PartitionState, String> {
        let saved = SavedPartition::decode(saved).map_err(|error| error.to_string())?;
        check_version("partition", saved.version, VERSION)?;
        let marks = saved.marks.into_iter();
        Ok(PartitionState {
            bounds: saved.bounds.unwrap_or_default(),
            oldest_ms: saved.oldest_ms,
            newest_ms: saved.newest_ms,
            sealed_at: saved.sealed_at,
            ids_end: saved.ids_end,
            sequences: Sequences::restore(saved.sequences.unwrap_or_default()),
            marks: (marks.map(|mark| ((mark.source, mark.lane), mark.mark))).collect(),
            pins: saved.pins.into_iter().map(|pin| (pin.group, pin)).collect(),
        })
    }
}
