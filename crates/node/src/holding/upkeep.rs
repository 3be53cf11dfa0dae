//! What a held shard's leader does by itself: it builds the index, fires timers and compacts.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_engine::outbox::{Loading, into_frames};
use stratalog_engine::stored::OutboxItem;
use stratalog_raft::{Offset, Records};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Holding;
use crate::outbox::{OutboxLead, items_at, items_of};
use crate::storage_error;

/// How many frames are indexed between two chances for other tasks to run.
const LOAD_FRAMES: usize = 2048;

/// The pause between two looks at whether to compact, and after a failure.
const PAUSE: Duration = Duration::from_secs(1);

impl Holding {
    /// Runs for as long as this node leads. `items` is all that the log holds.
    pub(super) async fn keep_up(&self, outbox: OutboxLead, items: Range<u64>) {
        let (records, began) = (outbox.leadership().records().clone(), Instant::now());
        let name = self.node.catalog().name_of(self.log);
        let mut index = Loading::new(items.start, items.end);
        while index.end() < items.end {
            if let Err(error) = load_more(&mut index, &records, items.end).await {
                tracing::warn!("cannot read {name}: {error}");
                sleep(PAUSE).await;
            }
        }
        while index.build_table() {
            tokio::task::yield_now().await;
        }
        if began.elapsed() >= Duration::from_millis(100) {
            let count = items.end - items.start;
            tracing::info!("indexed {count} items of {name} in {:.2?}", began.elapsed());
        }
        let changed = Arc::new(Notify::new());
        self.open(outbox, index.finish(), changed.clone());
        // Either fails only when the leadership ends.
        let _ = tokio::try_join!(self.fire(&changed), self.compact(&changed, &records));
    }

    async fn fire(&self, changed: &Notify) -> Result<(), Error> {
        loop {
            let changed = changed.notified();
            let (proposal, next_due_ms) = self.with_lead(|lead| {
                let now_ms = self.node.now_ms();
                if let Some(firing) = lead.index.fire(now_ms) {
                    let due_ms = lead.index.next_due_ms().unwrap_or(now_ms);
                    (self.node.metrics).timers_fired(now_ms.saturating_sub(due_ms));
                    lead.propose(vec![firing]);
                }
                (lead.proposal.take(), lead.index.next_due_ms())
            })?;
            if let Some(proposal) = proposal {
                proposal.await.map_err(crate::deposed)?;
                continue;
            }
            tokio::select! {
                Some(()) = OptionFuture::from(next_due_ms.map(|due_ms| self.node.sleep_towards(due_ms))) => {}
                () = changed => {}
            }
        }
    }

    async fn compact(&self, changed: &Notify, records: &Records) -> Result<(), Error> {
        loop {
            let changed = changed.notified();
            if !self.with_lead(|lead| lead.index.is_large())? {
                changed.await;
                continue;
            }
            // What is newer than the pause is likely to end by itself, so it is not worth carrying.
            let limit = self.outbox.end();
            sleep(PAUSE).await;
            while let Some((carried, start)) =
                self.with_lead(|lead| lead.index.compaction(limit, self.node.now_ms()))?
            {
                if let Err(error) = self.carry(records, &carried, start).await {
                    tracing::debug!(self.log, "compaction waits: {error}");
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    /// Appends again what is needed of the items at `offsets`, and moves the index's start.
    async fn carry(&self, records: &Records, offsets: &[u64], start: u64) -> Result<(), Error> {
        let is_pending =
            |lead: &mut super::Lead| offsets.iter().any(|&offset| lead.index.is_pending(offset));
        let items = items_at(records, offsets, self.with_lead(is_pending)?).await?;
        if items.iter().any(|item| item.role.is_none()) {
            return Err(Error::new(
                ErrorReason::Damaged,
                "an item that is still needed is missing",
            ));
        }
        let proposal = self.with_lead(|lead| {
            let carried = offsets.iter().zip(items);
            let carried: Vec<_> = carried
                .filter_map(|(&offset, item)| lead.index.carry(offset, item))
                .collect();
            let bytes = carried.iter().map(OutboxItem::record_bytes).sum();
            if bytes > 0 {
                self.node.check_room(self.log, bytes)?;
            }
            if !carried.is_empty() {
                into_frames(carried)
                    .into_iter()
                    .for_each(|items| lead.propose(items));
            }
            lead.index.advance(start);
            lead.outbox.let_go(start);
            Ok::<_, Error>(lead.proposal.take())
        })??;
        OptionFuture::from(proposal)
            .await
            .unwrap_or(Ok(()))
            .map_err(crate::deposed)
    }
}

async fn load_more(index: &mut Loading, records: &Records, end: u64) -> Result<(), Error> {
    // Salvage leaves gaps, and has said what they held.
    let skip_to = |index: &mut Loading, offset| {
        (index.end()..offset).for_each(|_| index.fold(&OutboxItem::default(), 0))
    };
    let frames = records.read_headers(Offset(index.end()), LOAD_FRAMES).await;
    let frames = frames.map_err(storage_error)?;
    if frames.is_empty() {
        skip_to(index, end);
    }
    for frame in frames {
        let (first, append_time) = (frame.base_offset.0, frame.append_time);
        skip_to(index, first);
        for item in items_of(frame).iter().skip((index.end() - first) as usize) {
            index.fold(item, append_time);
        }
    }
    Ok(())
}
