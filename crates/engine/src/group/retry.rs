//! Records that fail, expire or overflow: when they come again, and when they are dead-lettered.
//!
//! A record bound for the dead-letter topic is first *doomed*: it stays open, so its bytes are kept,
//! until the caller has read it and replicates its copy in the same entry that finishes it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use bytes::Bytes;
use stratalog_api::v1::{DeadReason, Overflow};

use super::lane::Lane;
use super::ledger::Change;
use super::numbers::{ALL, Numbers, Run, first_of, one, pack};
use super::spans::{Span, runs_of};
use super::{Death, Group, LaneId, Source};
use crate::stored::{FailureMark, RecordsFailed, RecordsFinished, Scanned};

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// With the delay that the consumer asked for.
    Retry(Option<u64>),
    Lost {
        was_alone: bool,
    },
    /// `counts` says whether it was an attempt.
    Doomed {
        reason: DeadReason,
        counts: bool,
    },
}

/// When runs of offsets expire: time, lane, the lane's epoch, start and end. Those that are no longer
/// open are dropped whenever the set has doubled.
#[derive(Debug, Default)]
pub(super) struct Expiries {
    times: BTreeSet<(u64, LaneId, u64, u64, u64)>,
    purged_len: usize,
}

impl Expiries {
    pub fn len(&self) -> u64 {
        self.times.len() as u64
    }
}

/// Doomed records of one partition, for the caller to copy.
#[derive(Debug)]
pub struct Burial {
    lane: LaneId,
    pub source: Source,
    /// Whether they are dead letters already, whose headers name their origin.
    pub is_redriven: bool,
    pub records: Vec<(Run, Death)>,
}

/// The records that were bound for the dead-letter topic at some moment.
#[derive(Debug)]
pub struct Doomed(BTreeMap<LaneId, Numbers>);

impl Doomed {
    /// Whether any record is in both.
    pub fn overlaps(&self, other: &Doomed) -> bool {
        self.0.iter().any(|(id, these)| {
            let those = other.0.get(id);
            those.is_some_and(|those| these.runs(ALL).any(|run| those.intersects(run)))
        })
    }
}

impl Group {
    /// All doomed records, also those that a new leader has not indexed yet.
    pub fn doomed(&self) -> Doomed {
        let of_lane = |(&id, lane): (&LaneId, &Lane)| {
            let marks = self.ledger.lanes[&id].marks.iter();
            let marked = marks.filter(|(_, mark)| mark.doom() != DeadReason::Unspecified);
            let mut doomed = lane.doomed.clone();
            doomed.insert_all(marked.map(|(&offset, _)| one(offset)));
            (id, doomed)
        };
        Doomed(self.lanes.iter().map(of_lane).collect())
    }

    /// Notes a fault of open records that are not leased. The runs rise.
    pub(super) fn mark(&mut self, id: LaneId, runs: Vec<Run>, fault: Fault, error: &Bytes) {
        let wall_ms = self.now.wall_ms;
        let spans = runs.into_iter().map(Span::from);
        for (failed, spans) in self.ledger.lanes[&id].by_attempts(spans) {
            let runs = runs_of(spans);
            let settings = &self.ledger.settings;
            let attempts = failed.saturating_add(1);
            let is_spent = (1..=attempts).contains(&settings.max_attempts());
            let mut mark = FailureMark {
                attempts,
                error: error.clone(),
                ..FailureMark::default()
            };
            match fault {
                Fault::Doomed { reason, counts } => {
                    mark.attempts = if counts { attempts } else { failed };
                    mark.set_doom(reason);
                }
                // Only a record that was lost alone is surely the one at fault.
                Fault::Retry(_) | Fault::Lost { was_alone: true } if is_spent => {
                    mark.set_doom(DeadReason::Attempts);
                }
                Fault::Lost { .. } => mark.suspect = true,
                Fault::Retry(delay_ms) => {
                    let steps = &settings.backoff_ms;
                    let step = steps.get(failed as usize).or(steps.last()).copied();
                    mark.due_ms = wall_ms + delay_ms.or(step).unwrap_or_default();
                    let offsets = runs.iter().cloned().flatten();
                    self.retries
                        .extend(offsets.map(|offset| (mark.due_ms, id, offset)));
                }
            }
            let offsets = pack(runs.iter().cloned());
            self.record(Change::Failed(RecordsFailed {
                lane: id,
                offsets,
                mark: Some(mark),
            }));
            let (lane, progress) = self.lane(id);
            for run in runs {
                lane.unfile(run.clone());
                lane.file(progress, run, wall_ms);
            }
        }
        self.stir(id);
    }

    pub(super) fn release_due_retries(&mut self) {
        let wall_ms = self.now.wall_ms;
        while let Some(&(due_ms, id, offset)) = self.retries.first()
            && due_ms <= wall_ms
        {
            self.retries.pop_first();
            if self
                .lanes
                .get(&id)
                .is_some_and(|lane| lane.delayed.contains(offset))
            {
                let (lane, progress) = self.lane(id);
                lane.delayed.remove(one(offset));
                lane.file(progress, one(offset), wall_ms);
                self.stir(id);
            }
        }
    }

    pub(super) fn note_expiries(&mut self, id: LaneId, answer: &Scanned) {
        if self.ledger.lanes[&id].is_redrive() {
            return;
        }
        let Expiries { times, purged_len } = &mut self.expiries;
        if times.len() > 2 * *purged_len + 1_024 {
            times.retain(|&(_, id, epoch, start, end)| {
                self.lanes.get(&id).is_some_and(|lane| lane.epoch == epoch)
                    && self.ledger.lanes[&id].open.intersects(start..end)
            });
            *purged_len = times.len();
        }
        let of_group = Some(self.ledger.settings.ttl_ms()).filter(|&ttl| ttl > 0);
        let epoch = self.lanes[&id].epoch;
        for run in &answer.runs {
            if let Some(ttl) = run.ttl_ms.into_iter().chain(of_group).min() {
                let time = run.append_time_ms.saturating_add(ttl);
                times.insert((time, id, epoch, run.offset, run.offsets().end));
            }
        }
    }

    /// Dooms what has expired. A leased record is its consumer's to finish, and is doomed if it returns.
    pub(super) fn expire(&mut self) {
        while let Some(&(time, id, epoch, start, end)) = self.expiries.times.first()
            && time <= self.now.wall_ms
        {
            self.expiries.times.pop_first();
            if self.lanes.get(&id).is_some_and(|lane| lane.epoch == epoch) {
                let (lane, progress) = self.lane(id);
                for run in progress.open.runs(start..end) {
                    lane.expired.insert(run.clone());
                    let free: Vec<Run> = lane.leased.gaps(run).collect();
                    free.into_iter().for_each(|run| lane.doom(run));
                }
                self.stir(id);
            }
        }
    }

    /// Dooms the oldest waiting records of the longest lanes, until each reader is within its limit.
    pub(super) fn enforce_backlog(&mut self) {
        let (limit, rule) = (
            self.ledger.settings.max_backlog(),
            self.ledger.settings.overflow(),
        );
        if !take(&mut self.may_overflow) || limit == 0 || rule != Overflow::DeadLetter {
            return;
        }
        for mut lanes in self.backlogs().into_values() {
            lanes.sort_unstable_by_key(|&(id, backlog)| (backlog, id));
            let mut room = limit;
            for (index, &(id, backlog)) in lanes.iter().enumerate() {
                let kept = backlog.min(room / (lanes.len() - index) as u64);
                room -= kept;
                self.overflow(id, backlog - kept);
            }
        }
    }

    fn overflow(&mut self, id: LaneId, mut excess: u64) {
        let window = self.lane_window();
        let lane = self.lane(id).0;
        if lane.is_overflowing || excess > 0 {
            lane.is_overflowing = true;
            let wanted = excess.saturating_sub(lane.ready.len());
            let room = (window * 64).saturating_sub(lane.doomed.len());
            self.open_plainly(id, wanted.min(room));
            let (lane, progress) = self.lane(id);
            let known = progress
                .open
                .runs(0..lane.unindexed.first().unwrap_or(u64::MAX));
            let free = known.flat_map(|run| lane.leased.gaps(run));
            let free = free.flat_map(|run| lane.doomed.gaps(run));
            for run in first_of(free, excess).collect::<Vec<_>>() {
                excess -= run.end - run.start;
                lane.doom(run);
            }
            lane.is_overflowing = excess > 0;
            self.stir(id);
        }
    }

    /// Whether [`Self::next_burial`] has any.
    pub fn has_doomed(&self) -> bool {
        !self.with_doomed.is_empty()
    }

    /// Up to `count` doomed records. `turn` picks the partition, so vary it.
    pub fn next_burial(&self, turn: usize, count: u64) -> Option<Burial> {
        let id = *self
            .with_doomed
            .iter()
            .nth(turn % self.with_doomed.len().max(1))?;
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let mut records: Vec<(Run, Death)> = Vec::new();
        for offset in runs_of(lane.doomed.lowest(count)).into_iter().flatten() {
            let mark = progress.marks.get(&offset).cloned().unwrap_or_default();
            let reason = match mark.doom() {
                DeadReason::Unspecified if lane.expired.contains(offset) => DeadReason::Expired,
                DeadReason::Unspecified => DeadReason::Overflow,
                reason => reason,
            };
            let is_alike = |death: &Death| {
                (death.reason, death.attempts, &death.error) == (reason, mark.attempts, &mark.error)
            };
            match records.last_mut() {
                Some((run, death)) if run.end == offset && is_alike(death) => run.end += 1,
                _ => {
                    let death = Death {
                        group: self.ledger.name().to_owned(),
                        reader: progress.key.reader.clone(),
                        reason,
                        attempts: mark.attempts,
                        error: mark.error,
                    };
                    records.push((one(offset), death));
                }
            }
        }
        Some(Burial {
            lane: id,
            source: progress.source(),
            is_redriven: progress.is_redrive(),
            records,
        })
    }

    /// Finishes records of a burial: those that were `copied`, and those that their partition lacks.
    /// If it answers false, some were no longer doomed, nothing has changed, and the copies must go.
    pub fn bury(&mut self, burial: &Burial, copied: Vec<Run>, missing: Vec<Run>) -> bool {
        let is_valid = self.lanes.get(&burial.lane).is_some_and(|lane| {
            let mut runs = copied.iter().chain(&missing);
            runs.all(|run| lane.doomed.gaps(run.clone()).next().is_none())
        });
        if is_valid {
            self.finish(burial.lane, missing, true);
            self.finish(burial.lane, copied, false);
            self.may_overflow = true;
        }
        is_valid
    }

    /// Closes open records that are not leased, as dead-lettered or `lost`. The runs rise.
    pub(super) fn finish(&mut self, id: LaneId, runs: Vec<Run>, lost: bool) {
        if runs.is_empty() {
            return;
        }
        let wall_ms = self.now.wall_ms;
        let (lane, progress) = self.lane(id);
        let is_unsure = !lane.unindexed.is_empty();
        runs.iter().for_each(|run| lane.unfile(run.clone()));
        lane.doomed.remove_all(runs.iter().cloned());
        let spans = Vec::from_iter(runs.iter().cloned().map(Span::from));
        let out_of_order = lane.forget(progress, &spans, wall_ms) || is_unsure;
        let offsets = pack(runs);
        self.record(Change::Finished(RecordsFinished {
            lane: id,
            offsets,
            lost,
            out_of_order,
        }));
        self.stir(id);
    }
}
