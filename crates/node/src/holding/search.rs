//! Looking for records among those that a delay level or a held shard keeps back.

use stratalog_api::Error;
use stratalog_api::v1::find_request::By;
use stratalog_api::v1::found_record::Place;
use stratalog_api::v1::{FoundRecord, Holder};
use stratalog_engine::outbox::Parcel;
use stratalog_engine::stored::outbox_item::Role;
use stratalog_engine::stored::{Delayed, OutboxItem};

use super::Holding;
use crate::find::{found, is_sought};
use crate::outbox::items_at;
use crate::wire::Searched;

/// The bounds on one stretch: offsets looked at in the index, items read, and bytes of records read.
const OFFSETS: u64 = 1 << 18;
const ITEMS: usize = 4096;
const BYTES: usize = 8 << 20;

/// The parcels within `parcel` that go to `topic`, each with the exchange that routed it.
fn parcels_for(topic: u64, mut parcel: Parcel) -> Vec<(Parcel, String)> {
    if parcel.wrapped {
        let delayed = Delayed::unwrap_all(&parcel.batch).unwrap_or_default();
        let inner = delayed.into_iter().flat_map(|delayed| delayed.parcels);
        return inner.flat_map(|inner| parcels_for(topic, inner)).collect();
    }
    let (_, exchange) = parcel.addressee();
    parcel.routes.retain(|route| route.topic_id == topic);
    let own = parcel
        .spread()
        .into_iter()
        .filter(|parcel| parcel.topic_id == topic);
    own.map(|parcel| (parcel, exchange.clone())).collect()
}

impl Holding {
    pub(crate) async fn search(&self, from: u64, topic: u64, by: &By) -> Result<Searched, Error> {
        let held = self.decide(|lead| {
            let (start, end) = (from.max(self.outbox.keep_from().0), self.outbox.end());
            let limit = end.min(start.saturating_add(OFFSETS));
            let is_held = |&offset: &u64| {
                !lead.is_indexed || offset >= lead.index.start() && lead.index.is_pending(offset)
            };
            let mut held = (start..limit).filter(is_held);
            let offsets: Vec<u64> = held.by_ref().take(ITEMS).collect();
            let next = held.next().or((limit < end).then_some(limit));
            Ok((offsets, next, lead.outbox.leadership().records().clone()))
        });
        let (offsets, next, records) = held.await?;
        let mut searched = Searched {
            next,
            ..Searched::default()
        };
        let (mut wanted, mut bytes, now_ms) = (Vec::new(), 0, self.node.now_ms());
        for (item, &offset) in items_at(&records, &offsets, false)
            .await?
            .iter()
            .zip(&offsets)
        {
            if bytes >= BYTES {
                searched.next = Some(offset);
                break;
            }
            let may_hold =
                |parcel: &Parcel| parcel.wrapped || parcel.topic_ids().any(|id| id == topic);
            if (self.is_indexed || item.due_ms > now_ms) && item.parcels.iter().any(may_hold) {
                wanted.push(offset);
                bytes += item.record_bytes();
            }
        }
        for (item, &offset) in items_at(&records, &wanted, true)
            .await?
            .into_iter()
            .zip(&wanted)
        {
            if let Some(found) = self.look_in(item, topic, by, &mut searched.scanned)
                && !searched.add(offset, found)
            {
                break;
            }
        }
        Ok(searched)
    }

    /// The first of an item's records that is sought.
    fn look_in(
        &self,
        item: OutboxItem,
        topic: u64,
        by: &By,
        scanned: &mut u64,
    ) -> Option<FoundRecord> {
        let parcels = item
            .parcels
            .into_iter()
            .flat_map(|parcel| parcels_for(topic, parcel));
        let batches: Vec<_> = parcels
            .map(|(parcel, exchange)| (parcel.records(), exchange))
            .collect();
        *scanned += batches
            .iter()
            .map(|(batch, _)| u64::from(batch.count()))
            .sum::<u64>();
        let mut sought = batches.iter().flat_map(|(batch, exchange)| {
            let sought = batch.records().filter(|&record| is_sought(by, record));
            sought.map(move |record| (record, exchange))
        });
        let (record, exchange) = sought.next()?;
        let mut holder = Holder {
            exchange: exchange.clone(),
            due_time_ms: Some(item.due_ms),
            more: sought.count() as u32,
            ..Holder::default()
        };
        match item.role {
            Some(Role::Timer(name)) => holder.timer_id = name.id,
            Some(Role::Transaction(open)) => {
                (holder.transaction_id, holder.due_time_ms) = (open.id, None)
            }
            _ => holder.delay_level = self.node.catalog().partition_of(self.log)?.1 + 1,
        }
        Some(found(record, Place::Held(holder)))
    }
}
