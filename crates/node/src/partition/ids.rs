//! Getting a batch with record ids ready for its partition's leader to sift.
//!
//! Two things can make it wait: a new leader has yet to read the recent ids from its log, or
//! partitions were added lately, so that the first record with an id may be where its key used to go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error, partition_for_key};
use stratalog_engine::partition::{Extent, Fingerprint, Ids, PartitionState, RecentIds, Sifted};
use stratalog_engine::stored::{DuplicateRun, Remark, Topic};
use stratalog_raft::{Deposed, LogNumber, Offset};
use tokio::sync::MutexGuard;

use super::{Lead, Partition};
use crate::calls::Call;
use crate::machines::Hosted;
use crate::wire::FindIds;
use crate::{Node, deposed};

const FRAMES_AT_ONCE: usize = 64;

/// A leader's index of recent ids.
pub(super) struct IdIndex {
    recent: RecentIds,
    /// The records from before this leadership whose ids it lacks.
    unread: Range<u64>,
}

impl IdIndex {
    pub fn new(state: &PartitionState) -> IdIndex {
        IdIndex {
            recent: RecentIds::default(),
            unread: state.bounds().start..state.ids_end(),
        }
    }
}

/// A batch's ids, and all that is needed to judge them without waiting.
pub(super) struct Screening<'a> {
    ids: Ids,
    elsewhere: Vec<DuplicateRun>,
    partition: u32,
    window_ms: u64,
    /// Held until the batch is decided, so that those which waited keep their order.
    _turn: MutexGuard<'a, ()>,
}

/// Each duplicate once, by rising index.
fn merged<'a>(runs: impl Iterator<Item = &'a DuplicateRun>) -> Vec<DuplicateRun> {
    let firsts: BTreeMap<_, _> = runs.flat_map(DuplicateRun::each).collect();
    let single = |(index, (partition, offset))| DuplicateRun {
        index,
        count: 1,
        partition,
        offset,
    };
    firsts.into_iter().map(single).collect()
}

impl Lead {
    /// Takes the duplicates out of a batch that would be stored at `extent`.
    pub(super) fn sift(
        &mut self,
        batch: Batch,
        screening: Screening<'_>,
        extent: Extent,
    ) -> Result<Sifted, Error> {
        let Screening { ids, partition, .. } = screening;
        let recent = self.recent_ids(extent.append_time_ms, screening.window_ms)?;
        recent.check_room()?;
        Ok(recent.sift(batch, ids, &screening.elsewhere, partition, extent))
    }

    fn recent_ids(&mut self, now_ms: u64, window_ms: u64) -> Result<&mut RecentIds, Error> {
        if !self.ids.unread.is_empty() {
            // This is a later leadership than the one that read them.
            return Err(deposed(Deposed::Refused));
        }
        let start = self.state.bounds().start;
        self.ids
            .recent
            .forget(now_ms.saturating_sub(window_ms), start);
        Ok(&mut self.ids.recent)
    }
}

impl Partition {
    /// `None` if the batch needs no sifting. `layout` is the partition count that placed it, or 0.
    pub(super) async fn screen(
        &self,
        batch: &Batch,
        layout: u32,
    ) -> Result<Option<Screening<'_>>, Error> {
        let (mut topic, window_ms) = self.topic_and_window()?;
        if window_ms == 0 {
            return Ok(None);
        }
        let ids = Ids::of(batch);
        if ids.is_empty() {
            return Ok(None);
        }
        let turn = self.id_turn.lock().await;
        self.read_ids(window_ms).await?;
        if layout > topic.layout {
            self.node.fresh_catalog().await?;
            (topic, _) = self.topic_and_window()?;
        }
        let asked = self.former_homes(&topic, batch, &ids, layout);
        let ask = |((log, layout), ids): (_, Vec<_>)| {
            let Ids(ids) = ids.into_iter().collect();
            self.node.call_leader(log, FindIds { log, ids, layout })
        };
        let found = try_join_all(asked.into_iter().map(ask)).await;
        // Nothing is stored yet, and it is not this partition's leader that is elsewhere.
        let found = found.map_err(|error| Error::new(ErrorReason::Unavailable, error.message()))?;
        Ok(Some(Screening {
            ids,
            elsewhere: merged(found.iter().flat_map(|found| &found.duplicates)),
            partition: self.partition,
            window_ms,
            _turn: turn,
        }))
    }

    /// What [`Lead::sift`] would leave of `batch` now. It remembers nothing.
    pub(super) fn foresee(&self, batch: Batch, screening: &Screening<'_>) -> Result<Batch, Error> {
        let (ids, now_ms) = (screening.ids.clone(), self.node.now_ms());
        let here = self.with_lead(|lead| {
            let recent = lead.recent_ids(now_ms, screening.window_ms)?;
            Ok::<_, Error>(recent.find(&ids, self.partition))
        })??;
        let known = merged(here.iter().chain(&screening.elsewhere));
        let sifted = RecentIds::default().sift(batch, ids, &known, 0, Extent::default());
        Ok(sifted.batch)
    }

    fn topic_and_window(&self) -> Result<(Arc<Topic>, u64), Error> {
        let catalog = self.node.catalog();
        let found = catalog.partition_of(self.log);
        let (topic, _) = found.ok_or_else(|| self.node.not_leader(self.log))?;
        Ok((topic.clone(), topic.id_window_ms()))
    }

    /// The other logs that these ids' records went to, with their layouts, which ended within the window.
    fn former_homes(
        &self,
        topic: &Topic,
        batch: &Batch,
        ids: &Ids,
        layout: u32,
    ) -> BTreeMap<(LogNumber, u32), Vec<(Fingerprint, u32)>> {
        let cutoff_ms = self.node.now_ms().saturating_sub(topic.id_window_ms());
        let mut homes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for past in &topic.past_layouts {
            if past.layout >= layout || past.ended_ms < cutoff_ms {
                continue;
            }
            let mut ids = ids.iter().peekable();
            for (record, index) in batch.records().zip(0..) {
                if let Some(id) = ids.next_if(|&(_, at)| at == index)
                    && let key = record.placement_key().unwrap_or_default()
                    && let home = partition_for_key(key, past.layout)
                    && home != self.partition
                {
                    let log = topic.placements[home as usize].log;
                    homes.entry((log, past.layout)).or_default().push(id);
                }
            }
        }
        homes
    }

    /// Completes the index. What it has read stays read if the caller gives up.
    async fn read_ids(&self, window_ms: u64) -> Result<(), Error> {
        let unread = || self.with_lead(|lead| lead.ids.unread.clone());
        if unread()?.is_empty() {
            return Ok(());
        }
        let cutoff_ms = self.node.now_ms().saturating_sub(window_ms);
        let first = self.offset_at_time(cutoff_ms, self.bounds()).await?;
        while let wanted = unread()?
            && !wanted.is_empty()
        {
            let from = Offset(wanted.start.max(first));
            let frames = self.records()?.read_headers(from, FRAMES_AT_ONCE).await;
            let mut frames = frames.map_err(|cause| self.unreadable(cause))?;
            frames.retain(|frame| frame.base_offset.0 < wanted.end);
            self.with_lead(|lead| {
                let IdIndex { recent, unread } = &mut lead.ids;
                if *unread != wanted {
                    return;
                }
                unread.start = unread.end;
                for frame in frames {
                    let meta = super::command_in(frame.meta);
                    let extent = Extent {
                        base_offset: frame.base_offset.0,
                        count: frame.count,
                        append_time_ms: frame.append_time,
                        checksum: 0,
                    };
                    recent.note(&Ids(meta.ids), extent);
                    unread.start = extent.base_offset + u64::from(extent.count);
                }
            })?;
        }
        Ok(())
    }

    /// Frees the ids that have left the window, also when no more arrive.
    pub fn forget_old_ids(&self, window_ms: u64) {
        let now_ms = self.node.now_ms();
        let _ = self.with_lead(|lead| drop(lead.recent_ids(now_ms, window_ms)));
    }
}

impl Call for FindIds {
    type Reply = Remark;

    async fn serve(self, node: Node) -> Result<Remark, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let (_, window_ms) = partition.topic_and_window()?;
        partition.read_ids(window_ms).await?;
        let found = partition.decide(|lead| {
            // A leader that has the seal has every record before it, even if it is deposed.
            let is_sealed = lead.state.has_sealed(self.layout);
            let recent = lead.recent_ids(node.now_ms(), window_ms)?;
            let duplicates = recent.find(&Ids(self.ids), partition.partition);
            is_sealed
                .then_some(duplicates)
                .ok_or_else(|| node.not_leader(self.log))
        });
        Ok(Remark {
            duplicates: found.await?,
            ..Remark::default()
        })
    }
}
