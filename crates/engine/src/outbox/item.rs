//! Items in a frame. Batches lie in the body, so that the metas alone say what is pending.
//!
//! ```text
//! meta: | the embedding machine's fields | field 15: OutboxEntry { items { parcels { length } } } |
//! body: | first item's first batch | its second batch | second item's first batch | ...
//! ```

use std::mem;

use bytes::Bytes;

use crate::stored::outbox_item::Role;
use crate::stored::{HeldDecision, HeldOutcome, OutboxItem, Parcel};

/// Firing a timer reads its whole frame, so items share one only up to these limits.
const FRAME_ITEMS: usize = 16;
const FRAME_BYTES: usize = 16 << 10;

/// Divides items that will be read one at a time among frames. With no items, there is one empty frame.
pub fn into_frames(items: impl IntoIterator<Item = OutboxItem>) -> Vec<Vec<OutboxItem>> {
    let (mut frames, mut frame, mut bytes) = (Vec::new(), Vec::new(), 0);
    for item in items {
        bytes += item.record_bytes();
        if frame.len() == FRAME_ITEMS || (bytes > FRAME_BYTES && !frame.is_empty()) {
            frames.push(mem::take(&mut frame));
            bytes = item.record_bytes();
        }
        frame.push(item);
    }
    frames.push(frame);
    frames
}

/// Takes the batches out of `items`, and returns them as a frame's body.
pub fn pack(items: &mut [OutboxItem]) -> Bytes {
    let mut batches = Vec::new();
    for parcel in items.iter_mut().flat_map(|item| &mut item.parcels) {
        parcel.length = parcel.batch.len() as u32;
        batches.push(mem::take(&mut parcel.batch));
    }
    match <[Bytes; 1]>::try_from(batches) {
        Ok([only]) => only,
        Err(batches) => batches.concat().into(),
    }
}

/// Puts the batches back, without copying. `body` is the one that [`pack`] returned.
pub fn unpack(items: &mut [OutboxItem], mut body: Bytes) {
    for parcel in items.iter_mut().flat_map(|item| &mut item.parcels) {
        parcel.batch = body.split_to(mem::take(&mut parcel.length) as usize);
    }
}

impl OutboxItem {
    /// Parcels that wait for nothing but `due_ms`.
    pub fn released(due_ms: u64, parcels: Vec<Parcel>) -> OutboxItem {
        OutboxItem {
            due_ms,
            parcels,
            role: None,
        }
    }

    pub(super) fn decision(outcome: HeldOutcome, offsets: Vec<u64>) -> OutboxItem {
        let outcome = outcome.into();
        OutboxItem {
            role: Some(Role::Decision(HeldDecision { outcome, offsets })),
            ..OutboxItem::default()
        }
    }

    /// The offsets of the earlier items whose parcels this one releases.
    pub fn releases(&self) -> &[u64] {
        use HeldOutcome::{Committed, Fired};
        match &self.role {
            Some(Role::Decision(decision)) if matches!(decision.outcome(), Fired | Committed) => {
                &decision.offsets
            }
            _ => &[],
        }
    }

    /// The bytes of its records, whether it is packed or not.
    pub fn record_bytes(&self) -> usize {
        let bytes = |parcel: &Parcel| parcel.batch.len() + parcel.length as usize;
        self.parcels.iter().map(bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacking_undoes_packing() {
        let parcel = |text: &'static str| Parcel {
            batch: text.into(),
            ..Parcel::default()
        };
        let items = vec![
            OutboxItem::released(1, vec![parcel("one"), parcel(""), parcel("three")]),
            OutboxItem::decision(HeldOutcome::Fired, vec![0]),
            OutboxItem::released(2, vec![parcel("four")]),
        ];
        let mut packed = items.clone();
        let body = pack(&mut packed);
        assert_eq!(body, "onethreefour");
        assert_eq!(packed[0].record_bytes(), 8);
        unpack(&mut packed, body);
        assert_eq!(packed, items);
    }
}
