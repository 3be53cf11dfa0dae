//! The leader's index of a lane: what each open record is doing.
//!
//! An open record is in at most one of `leased`, `ready`, `suspects`, `delayed` and `doomed`. One that
//! is in none is either `unindexed`, or waits for an earlier record of its key.

use std::collections::BTreeSet;

use foldhash::HashSet;
use stratalog_api::v1::DeadReason;

use super::keys::Keys;
use super::ledger::{Change, Progress};
use super::numbers::{ALL, Numbers, Run, one};
use super::queueing::Sieve;
use super::spans::Span;
use super::{Extent, Group, LaneId, MemberId, Source};
use crate::stored::{LaneKey, LaneOpened, LeaseEnd};

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub epoch: u64,
    pub extent: Option<Extent>,
    /// The seal that the cursor waits at.
    pub gate: Option<u64>,
    pub owner: Option<MemberId>,
    /// The first tags of its leases.
    pub leases: BTreeSet<u64>,

    pub leased: Numbers,
    pub ready: Numbers,
    /// Ready, but to be delivered alone.
    pub suspects: Numbers,
    /// Waiting for a retry.
    pub delayed: Numbers,
    /// On their way to the dead-letter topic.
    pub doomed: Numbers,
    /// Open records whose key and expiry time are not known yet.
    pub unindexed: Numbers,
    pub expired: Numbers,
    pub keys: Keys,
    /// Parked keys that have no open record left.
    pub starved: HashSet<u64>,

    pub offered: u64,
    pub is_offering: bool,
    pub is_stirred: bool,
    pub is_scanning: bool,
    pub rescanned_last: bool,
    pub is_overflowing: bool,
    /// It has not seen its partition yet, so what is already deleted is no loss to it.
    pub is_new: bool,
}

impl Lane {
    /// Files open records that are not out under what they now wait for.
    pub fn file(&mut self, progress: &Progress, run: Run, wall_ms: u64) {
        let is_plain = self.keys.is_empty()
            && self.unindexed.is_empty()
            && !self.expired.intersects(run.clone())
            && progress.marks.range(run.clone()).next().is_none();
        if is_plain {
            return self.ready.insert(run);
        }
        for offset in run {
            let is_head = self.keys.previous(offset).is_none();
            self.file_one(progress, offset, is_head, wall_ms);
        }
    }

    #[inline]
    pub fn file_one(&mut self, progress: &Progress, offset: u64, is_head: bool, wall_ms: u64) {
        let set = match progress.marks.get(&offset) {
            _ if self.unindexed.contains(offset) => return,
            _ if self.expired.contains(offset) => &mut self.doomed,
            Some(mark) if mark.doom() != DeadReason::Unspecified => &mut self.doomed,
            Some(mark) if mark.due_ms > wall_ms => &mut self.delayed,
            _ if !is_head => return,
            Some(mark) if mark.suspect => &mut self.suspects,
            _ => &mut self.ready,
        };
        set.insert(one(offset));
    }

    /// Takes records out of the sets that lead to a delivery.
    pub fn unfile(&mut self, run: Run) {
        self.ready.remove(run.clone());
        self.suspects.remove(run.clone());
        self.delayed.remove(run);
    }

    pub fn doom(&mut self, run: Run) {
        self.unfile(run.clone());
        self.doomed.insert(run);
    }

    /// Drops records that are finished, and lets the next of each key go. Answers whether any of them
    /// had an earlier record of its key before it.
    pub fn forget(&mut self, progress: &Progress, spans: &[Span], wall_ms: u64) -> bool {
        self.unindexed.remove_all(spans.iter().copied());
        self.expired.remove_all(spans.iter().copied());
        if self.keys.is_empty() {
            return false;
        }
        let sieve = Sieve::of_parked(progress);
        let removed = self.keys.remove(spans, |key| {
            if sieve.may_have(key) && progress.parked.contains_key(&key) {
                self.starved.insert(key);
            }
        });
        let mut ready = Vec::with_capacity(removed.heads.len());
        for (index, bits) in removed.heads {
            // A head may be leased since before the group was keyed.
            let mut bits = bits & !self.leased.word(index) & !self.doomed.word(index);
            for (head, _) in progress.marks_in(Span::of_word(index, bits)) {
                self.file_one(progress, head, true, wall_ms);
                bits &= !(1 << (head % 64));
            }
            ready.push(Span::of_word(index, bits));
        }
        self.ready.insert_all(ready);
        removed.has_overtaken
    }

    /// In order, nothing passes the first record that is not simply ready.
    pub fn barrier(&self) -> u64 {
        let firsts = [&self.delayed, &self.suspects, &self.unindexed].map(Numbers::first);
        firsts.into_iter().flatten().fold(u64::MAX, u64::min)
    }

    /// The open records that take room in the window. Those that wait for a retry have a bound of their own.
    pub fn waiting(&self, progress: &Progress) -> u64 {
        progress.open.len() - self.leased.len() - self.delayed.len()
    }

    pub fn end(&self, progress: &Progress) -> u64 {
        let redrive = progress.key.redrives.last();
        let end = redrive.map(|pass| pass.ends[progress.key.partition as usize]);
        let end = end.or(self.extent.map(|extent| extent.end));
        end.unwrap_or_default().max(progress.cursor)
    }

    /// How far the cursor may go.
    pub fn reach(&self, progress: &Progress) -> u64 {
        let gate = self.gate.unwrap_or(u64::MAX).max(progress.cursor);
        self.end(progress).min(gate)
    }

    pub fn lag(&self, progress: &Progress) -> u64 {
        self.end(progress) - progress.cursor + progress.open.len() + progress.behind
    }
}

impl Group {
    /// The partitions whose extents the group must be told.
    pub fn sources(&self) -> impl Iterator<Item = Source> + '_ {
        self.sources.keys().copied()
    }

    /// Notes that a lane has changed, for the next dispatch.
    pub(super) fn stir(&mut self, id: LaneId) {
        if !std::mem::replace(&mut self.lane(id).0.is_stirred, true) {
            self.stirred.push(id);
        }
    }

    pub(super) fn open_lane(&mut self, key: LaneKey, cursor: u64) {
        let id = self.ledger.next_lane;
        self.record(Change::LaneOpened(LaneOpened {
            lane: id,
            key: Some(key),
            cursor,
            ..LaneOpened::default()
        }));
        self.attach_lane(id);
        self.lane(id).0.is_new = true;
    }

    pub(super) fn attach_lane(&mut self, id: LaneId) {
        let source = self.ledger.lanes[&id].source();
        self.sources.entry(source).or_default().1.push(id);
        self.lanes.insert(id, Lane::default());
        self.is_unbalanced = true;
        self.reindex(id);
    }

    /// Throws away what is known of a lane's open records, to learn it again.
    pub(super) fn reindex(&mut self, id: LaneId) {
        self.may_pass_seals = true;
        self.epoch += 1;
        let epoch = self.epoch;
        let (lane, progress) = self.lane(id);
        let old = std::mem::take(lane);
        *lane = Lane {
            epoch,
            unindexed: progress.open.clone(),
            starved: progress.parked.keys().copied().collect(),
            owner: old.owner,
            leases: old.leases,
            leased: old.leased,
            offered: old.offered,
            is_offering: old.is_offering,
            is_new: old.is_new,
            ..Lane::default()
        };
        let marks = self.ledger.lanes[&id].marks.iter();
        let pending = marks.filter(|(_, mark)| mark.due_ms > 0);
        self.retries
            .extend(pending.map(|(&offset, mark)| (mark.due_ms, id, offset)));
        self.stir(id);
    }

    /// Takes back every lease of a lane, with no attempt counted.
    pub(super) fn recall_lane(&mut self, id: LaneId) {
        let tags = self.tags_of(self.lanes[&id].leases.iter(), ALL);
        self.return_tags(tags, LeaseEnd::Taken);
    }

    pub(super) fn close_lane(&mut self, id: LaneId) {
        self.recall_lane(id);
        let source = self.ledger.lanes[&id].source();
        if let Some((_, lanes)) = self.sources.get_mut(&source) {
            lanes.retain(|&other| other != id);
        }
        self.record(Change::LaneClosed(id));
        self.offered -= self.lanes.remove(&id).map_or(0, |lane| lane.offered);
        for set in [
            &mut self.with_suspects,
            &mut self.with_doomed,
            &mut self.to_scan,
        ] {
            set.remove(&id);
        }
        self.handovers.remove(&id);
        self.is_unbalanced = true;
    }
}
