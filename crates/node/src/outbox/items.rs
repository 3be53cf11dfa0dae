//! Reading an outbox's items back from its log.

use std::collections::VecDeque;

use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_engine::outbox::{Parcel, unpack};
use stratalog_engine::stored::{OutboxItem, OutboxMeta};
use stratalog_raft::{Frame, Offset, Records};

use crate::storage_error;

const READ_BYTES: usize = 1 << 20;

/// How much of a gap in the offsets is passed at a time.
const GAP_ITEMS: u64 = 4096;

/// A frame's items. Their parcels have their batches if the frame has its body.
pub(crate) fn items_of(frame: Frame) -> Vec<OutboxItem> {
    let meta = OutboxMeta::decode(frame.meta);
    let meta = meta.expect("an outbox's entry that passed its checksum decodes");
    let mut items = meta.outbox.unwrap_or_default().items;
    if !frame.body.bytes().is_empty() {
        unpack(&mut items, frame.body.into_bytes());
    }
    items
}

/// The committed items at distinct `offsets`, in that order. One that the log no longer has is empty.
pub(crate) async fn items_at(
    records: &Records,
    offsets: &[u64],
    bodies: bool,
) -> Result<Vec<OutboxItem>, Error> {
    let mut rising: Vec<(u64, usize)> = offsets.iter().copied().zip(0..).collect();
    rising.sort_unstable();
    let wanted = rising.iter().map(|&(offset, _)| Offset(offset)).collect();
    let frames = records
        .read_each(wanted, bodies)
        .await
        .map_err(storage_error)?;
    let mut found = vec![OutboxItem::default(); offsets.len()];
    for frame in frames {
        let offsets = frame.base_offset.0..;
        for (offset, item) in offsets.zip(items_of(frame)) {
            if let Ok(at) = rising.binary_search_by_key(&offset, |wanted| wanted.0) {
                found[rising[at].1] = item;
            }
        }
    }
    Ok(found)
}

/// Reads what items release, one after another.
pub(super) struct Reader {
    records: Records,
    /// What was read ahead, with offsets.
    items: VecDeque<(u64, OutboxItem)>,
}

impl Reader {
    pub fn new(records: &Records) -> Reader {
        let (records, items) = (records.clone(), VecDeque::new());
        Reader { records, items }
    }

    /// The due time and the parcels of the item at `offset`, if that is read already.
    pub fn ready(&mut self, offset: u64) -> Option<(u64, &[Parcel])> {
        while self.items.pop_front_if(|item| item.0 < offset).is_some() {}
        let (_, item) = self.items.front_mut().filter(|item| item.0 == offset)?;
        if item.parcels.iter().any(|parcel| parcel.is_routed) {
            item.parcels = item.parcels.drain(..).flat_map(Parcel::spread).collect();
        }
        item.role.is_none().then_some((item.due_ms, &item.parcels))
    }

    /// Makes the committed item at `offset` ready, and as many after it as is cheap.
    pub async fn read(&mut self, offset: u64) -> Result<(), Error> {
        if self.items.front().is_none_or(|item| item.0 != offset) {
            self.read_frames(offset).await?;
        }
        // An item that fires timers can release much, so only the first one is looked up.
        let item = &mut self.items[0].1;
        if !item.releases().is_empty() {
            let released = items_at(&self.records, item.releases(), true).await?;
            let parcels = released.into_iter().flat_map(|item| item.parcels);
            *item = OutboxItem::released(0, parcels.collect());
        }
        Ok(())
    }

    async fn read_frames(&mut self, from: u64) -> Result<(), Error> {
        self.items.clear();
        let frames = self.records.read(Offset(from), READ_BYTES).await;
        for frame in frames.map_err(storage_error)? {
            let offsets = frame.base_offset.0..;
            let items = offsets.zip(items_of(frame)).filter(|item| item.0 >= from);
            self.items.extend(items.map(|(offset, item)| {
                let holds_back = item.role.is_some() && item.releases().is_empty();
                (
                    offset,
                    if holds_back {
                        OutboxItem::default()
                    } else {
                        item
                    },
                )
            }));
        }
        let Some(&(first, _)) = self.items.front() else {
            let message = format!("the log has no item from offset {from} on");
            return Err(Error::new(ErrorReason::Damaged, message));
        };
        // Salvage leaves gaps, and has said what they held.
        for lost in (from..first.min(from + GAP_ITEMS)).rev() {
            self.items.push_front((lost, OutboxItem::default()));
        }
        Ok(())
    }

    /// Lets go of the frames that it holds.
    pub fn clear(&mut self) {
        self.items = VecDeque::new();
    }
}
