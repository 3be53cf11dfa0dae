//! How records become open: straight from the partition's extent, or by a scan.
//!
//! A key with too many open records is parked: the cursor passes its later records, and only the
//! first of their offsets is kept. When it has none open, a rescan from there opens more, for it and
//! for every other parked key on the way.

use std::collections::BTreeMap;

use stratalog_api::v1::GroupMode;

use super::keys::NO_KEY;
use super::lane::Lane;
use super::ledger::{Change, Progress};
use super::numbers::{ALL, Run, one, pack, push_run};
use super::queueing::queue_by_key;
use super::spans::push_span;
use super::{Extent, Group, LaneId, Source};
use crate::stored::{DeadLetterSelector, LaneAdvanced, LeaseEnd, Scan, Scanned, ScannedRun};

/// The most open records of one key.
const KEY_QUEUE: u64 = 1_024;
/// Without key queues an open record costs a bit, so the window can be this much longer.
const PLAIN_WINDOWS: u64 = 64;
/// Lanes whose scans are shorter than this are many, and keep the disk busy without reading ahead.
const LEAST_READ_AHEAD: u64 = 4_096;
/// A scan is told of the parked keys if they are this few, since it compares each record with all.
const MOST_NAMED_KEYS: usize = 8;
/// A key that has not moved for this long gives up its room in a full window.
const STUCK_MS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Index,
    Rescan,
    Advance,
}

/// Goes back to [`Group::scanned`] with the answer to its scan.
#[derive(Clone, Copy, Debug)]
pub struct ScanTicket {
    lane: LaneId,
    epoch: u64,
    purpose: Purpose,
    from: u64,
    /// How far the scans that follow it are worth reading ahead.
    ahead_end: u64,
}

impl ScanTicket {
    /// The offsets whose keys the lane is likely to want after those of `answer`.
    pub fn following(&self, answer: &Scanned) -> Option<Run> {
        Some(answer.to..self.ahead_end).filter(|run| run.start > self.from && !run.is_empty())
    }
}

impl ScannedRun {
    /// The offsets of its records.
    pub fn offsets(&self) -> Run {
        self.offset..self.offset + u64::from(self.count)
    }
}

impl Group {
    /// Tells the group what a partition holds. An extent never moves back, so stale ones are harmless.
    pub fn observe(&mut self, source: Source, seen: Extent) {
        let (known, lanes) = self.sources.entry(source).or_default();
        let old = known.unwrap_or_default();
        let extent = Some(Extent {
            start: old.start.max(seen.start),
            end: old.end.max(seen.end),
            ttl_end: old.ttl_end.max(seen.ttl_end),
        });
        if std::mem::replace(known, extent) != extent {
            self.may_overflow = true;
            lanes.clone().into_iter().for_each(|id| self.stir(id));
        }
    }

    /// Brings a lane up to date with its partition.
    pub(super) fn follow_extent(&mut self, id: LaneId) {
        let known = self.sources[&self.ledger.lanes[&id].source()].0;
        let Some(extent) = known else { return };
        let old = self.lane(id).0.extent.replace(extent);
        if old.is_none_or(|old| old.start < extent.start) {
            self.trim(id, extent.start);
        }
        let first = self.lanes[&id].unindexed.first();
        if first.is_some_and(|first| !self.needs_scan(id, first)) {
            let wall_ms = self.now.wall_ms;
            let (lane, progress) = self.lane(id);
            let unindexed = std::mem::take(&mut lane.unindexed);
            let free = unindexed.runs(ALL).flat_map(|run| lane.leased.gaps(run));
            for run in free.collect::<Vec<_>>() {
                lane.file(progress, run, wall_ms);
            }
        }
    }

    /// Counts the unfinished records before `start` as lost, leased ones too.
    fn trim(&mut self, id: LaneId, start: u64) {
        let leases = self.lanes[&id].leases.iter();
        let leases = leases.filter_map(|&tag| self.ledger.leases.get(tag));
        let tags = leases.map(|lease| lease.tags_before(start)).collect();
        // Their receipts must not read as repeated, or an acknowledgement would drop its outputs unseen.
        self.return_tags(tags, LeaseEnd::Taken);
        let deleted = self.ledger.lanes[&id].open.runs(0..start).collect();
        self.finish(id, deleted, true);

        let (lane, progress) = self.lane(id);
        let is_new = std::mem::take(&mut lane.is_new);
        let passed = start
            .min(lane.end(progress))
            .saturating_sub(progress.cursor);
        let overtaken = progress.parked.iter().filter(|&(_, &at)| at < start);
        let mut advanced = advance_of(id, progress);
        advanced.cursor += passed;
        advanced.lost = if is_new { 0 } else { passed };
        if start >= progress.cursor {
            advanced.unparked = progress.parked.keys().copied().collect();
        } else {
            advanced.parked = overtaken.map(|(&key, _)| (key, start)).collect();
        }
        if passed > 0 || !advanced.parked.is_empty() || !advanced.unparked.is_empty() {
            self.advance(advanced);
        }
    }

    fn advance(&mut self, mut advanced: LaneAdvanced) {
        let (lane, progress) = self.lane(advanced.lane);
        for key in &advanced.unparked {
            lane.starved.remove(key);
        }
        if advanced.parked.is_empty() && advanced.unparked.len() == progress.parked.len() {
            // No key is parked any more, so parked records that never turned up were deleted.
            advanced.lost += std::mem::take(&mut advanced.behind);
        }
        self.record(Change::Advanced(advanced));
    }

    /// Whether records from `offset` on must be looked at before they are delivered.
    fn needs_scan(&self, id: LaneId, offset: u64) -> bool {
        self.mode() == GroupMode::Keyed
            || self.ledger.settings.ttl_ms() > 0
            || self.filter().is_some()
            || self.ledger.lanes[&id].is_redrive()
            || self.lanes[&id]
                .extent
                .is_none_or(|extent| offset < extent.ttl_end)
    }

    pub(super) fn is_at_weight(&self) -> bool {
        self.ledger.weight >= self.bounds.weight
    }

    /// Outside `keyed` mode, the keys that it left parked catch up before the cursor moves.
    fn may_advance(&self, lane: &Lane, progress: &Progress) -> bool {
        lane.unindexed.is_empty()
            && (progress.parked.is_empty() || self.mode() == GroupMode::Keyed)
            && (!self.is_at_weight() || lane.is_overflowing)
    }

    /// How many records past the cursor can be opened without a scan.
    pub(super) fn openable(&self, id: LaneId) -> u64 {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let is_plain = self.may_advance(lane, progress) && !self.needs_scan(id, progress.cursor);
        if is_plain {
            lane.reach(progress) - progress.cursor
        } else {
            0
        }
    }

    /// Opens up to `count` of them.
    pub(super) fn open_plainly(&mut self, id: LaneId, count: u64) {
        let count = count.min(self.openable(id));
        if count > 0 {
            let (lane, progress) = self.lane(id);
            let run = progress.cursor..progress.cursor + count;
            let mut advanced = advance_of(id, progress);
            (advanced.cursor, advanced.opened) = (run.end, pack([run.clone()]));
            lane.ready.insert(run);
            self.advance(advanced);
        }
    }

    pub(super) fn lane_window(&self) -> u64 {
        let share = self.bounds.window / self.lanes.len().max(1) as u64;
        share.max(self.bounds.least_lane_window)
    }

    pub(super) fn wants_scan(&self, id: LaneId) -> bool {
        self.next_purpose(id).is_some()
    }

    fn next_purpose(&self, id: LaneId) -> Option<Purpose> {
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let extent = lane.extent.filter(|_| !lane.is_scanning)?;
        let is_keyed = self.mode() == GroupMode::Keyed;
        let (window, waiting) = (self.lane_window(), lane.waiting(progress));
        let may_expire = self.ledger.settings.ttl_ms() > 0 || extent.ttl_end > extent.start;
        // What a filter leaves out is finished, whether or not anybody consumes.
        let is_filtered = self.filter().is_some();
        let is_needed = !self.members.is_empty()
            || is_filtered
            || may_expire
            || lane.is_overflowing
            || !progress.marks.is_empty();
        if !is_needed {
            return None;
        }
        if !lane.unindexed.is_empty() {
            return Some(Purpose::Index);
        }
        let runs_low = waiting < window && lane.ready.len() < window.div_ceil(16);
        let overflows = lane.is_overflowing && lane.doomed.len() < window;
        let looks_ahead = (is_filtered || progress.cursor < extent.ttl_end)
            && self.expiries.len() < self.bounds.window
            && waiting
                < if is_keyed {
                    window
                } else {
                    window * PLAIN_WINDOWS
                };
        let advance = progress.cursor < lane.reach(progress)
            && self.may_advance(lane, progress)
            && self.needs_scan(id, progress.cursor)
            && (runs_low || overflows || looks_ahead);
        let rescan = !lane.starved.is_empty() && (is_keyed || runs_low || overflows);
        match (rescan, advance) {
            (true, true) if lane.rescanned_last => Some(Purpose::Advance),
            (true, _) => Some(Purpose::Rescan),
            (false, true) => Some(Purpose::Advance),
            (false, false) => None,
        }
    }

    /// Whether a scan is wanted or under way, so that more may soon be ready.
    pub fn is_scanning(&self) -> bool {
        self.scans_out > 0 || !self.to_scan.is_empty()
    }

    /// The next scan that the group wants. Each must be answered with [`Self::scanned`].
    pub fn next_scan(&mut self) -> Option<(ScanTicket, Scan)> {
        let (id, purpose) = loop {
            let id = self.to_scan.pop_first()?;
            if let Some(purpose) = self.next_purpose(id) {
                break (id, purpose);
            }
        };
        let (is_keyed, window) = (self.mode() == GroupMode::Keyed, self.lane_window());
        let (lane, progress) = (&self.lanes[&id], &self.ledger.lanes[&id]);
        let (from, limit) = match purpose {
            Purpose::Index => (lane.unindexed.first()?, progress.cursor),
            Purpose::Rescan => {
                let resumes = lane.starved.iter().map(|key| progress.parked[key]);
                (resumes.min()?, progress.cursor)
            }
            Purpose::Advance => (progress.cursor, lane.reach(progress)),
        };
        let source = progress.source();
        let select = progress.is_redrive().then(|| DeadLetterSelector {
            group: self.ledger.name().to_owned(),
            topic: self.topic_name(progress.key.topic).to_owned(),
            reader: progress.key.reader.clone(),
            redrives: progress.key.redrives.clone(),
        });
        // Scans are long, since each must first bring the key queues back into the processor's cache.
        let quarter = (window / 4).max(self.bounds.least_lane_window);
        let to = limit.min(from + quarter);
        let goes_on = purpose == Purpose::Advance && is_keyed && select.is_none();
        let ahead_end = match goes_on && quarter >= LEAST_READ_AHEAD {
            true => limit.min(to + quarter),
            false => 0,
        };
        let scan = Scan {
            topic: source.topic,
            partition: source.partition,
            from,
            to,
            keys: is_keyed || purpose == Purpose::Rescan,
            ttl_end: lane.extent?.ttl_end,
            parked: match goes_on && progress.parked.len() <= MOST_NAMED_KEYS {
                true => progress.parked.keys().copied().collect(),
                false => Vec::new(),
            },
            // Open records were taken already, and so were dead letters.
            filter: (self.filter().cloned())
                .filter(|_| purpose != Purpose::Index && select.is_none()),
            select,
        };
        self.scans_out += 1;
        let lane = self.lane(id).0;
        lane.is_scanning = true;
        lane.rescanned_last = purpose == Purpose::Rescan;
        Some((
            ScanTicket {
                lane: id,
                epoch: lane.epoch,
                purpose,
                from,
                ahead_end,
            },
            scan,
        ))
    }

    /// Takes the answer to a scan, or `None` if it failed and should be asked for again. If that
    /// decides which of the scanned records are opened, it returns those, [packed](pack).
    pub fn scanned(&mut self, ticket: ScanTicket, answer: Option<&Scanned>) -> Option<Vec<u64>> {
        self.scans_out -= 1;
        let id = ticket.lane;
        (self.lanes.get(&id)).filter(|lane| lane.epoch == ticket.epoch)?;
        self.lane(id).0.is_scanning = false;
        self.stir(id);
        let answer = answer?;
        let source = self.ledger.lanes[&id].source();
        self.observe(
            source,
            Extent {
                start: answer.start,
                ..Extent::default()
            },
        );
        self.follow_extent(id);
        let (lane, progress) = self.lane(id);
        let is_overtaken = lane.extent.is_some_and(|extent| extent.start > ticket.from);
        let has_moved = ticket.purpose == Purpose::Advance && progress.cursor != ticket.from;
        if is_overtaken || has_moved || answer.to <= ticket.from {
            return None;
        }
        self.may_overflow = true;
        self.note_expiries(id, answer);
        let advanced = match ticket.purpose {
            Purpose::Index => {
                self.index(id, answer);
                return None;
            }
            Purpose::Rescan => self.open_parked(id, ticket.from, answer),
            Purpose::Advance => self.open_scanned(id, answer),
        };
        let opened = advanced.opened.clone();
        self.advance(advanced);
        Some(opened)
    }

    fn index(&mut self, id: LaneId, answer: &Scanned) {
        let wall_ms = self.now.wall_ms;
        let (lane, progress) = self.lane(id);
        for (offset, key) in records_of(answer) {
            if lane.unindexed.contains(offset) {
                lane.unindexed.remove(one(offset));
                let is_head = lane.keys.push(key, offset, u32::MAX) == Some(true);
                if !lane.leased.contains(offset) {
                    lane.file_one(progress, offset, is_head, wall_ms);
                }
            }
        }
        // Offsets that the partition skips were opened unseen, and hold no record.
        let absent: Vec<Run> = lane.unindexed.runs(0..answer.to).collect();
        lane.unindexed.remove(0..answer.to);
        let absent = absent
            .into_iter()
            .flat_map(|run| lane.leased.gaps(run))
            .collect();
        self.finish(id, absent, true);
    }

    /// How many open records a key may have.
    fn key_queue(&self) -> u32 {
        self.lane_window().div_ceil(4).min(KEY_QUEUE) as u32
    }

    fn open_scanned(&mut self, id: LaneId, answer: &Scanned) -> LaneAdvanced {
        let (most, window) = (self.key_queue(), self.lane_window());
        let is_keyed = self.mode() == GroupMode::Keyed;
        let (lane, progress) = self.lane(id);
        let mut advanced = advance_of(id, progress);
        advanced.cursor = answer.to;
        let (opened, ready) = if is_keyed {
            lane.keys.tidy(window as usize);
            queue_by_key(&mut lane.keys, progress, answer, most, &mut advanced)
        } else {
            let mut opened = Vec::new();
            for run in &answer.runs {
                push_span(&mut opened, run.offsets().into());
            }
            (opened.clone(), opened)
        };
        lane.ready.insert_all(ready);
        advanced.opened = pack(opened);
        advanced
    }

    fn open_parked(&mut self, id: LaneId, from: u64, answer: &Scanned) -> LaneAdvanced {
        let (most, window) = (self.key_queue(), self.lane_window());
        let is_keyed = self.mode() == GroupMode::Keyed;
        let (lane, progress) = self.lane(id);
        let most = if lane.waiting(progress) < window {
            most
        } else {
            1
        };
        let mut advanced = advance_of(id, progress);
        let (mut opened, mut stopped) = (Vec::new(), BTreeMap::new());
        for (offset, key) in records_of(answer) {
            let resume = progress.parked.get(&key);
            if !resume.is_some_and(|at| (from..=offset).contains(at)) || stopped.contains_key(&key)
            {
                continue;
            }
            let is_head = match is_keyed {
                false => Some(true),
                true if lane.keys.is_stuck(key) => None,
                true => lane.keys.push(key, offset, most),
            };
            let Some(is_head) = is_head else {
                stopped.insert(key, offset);
                continue;
            };
            push_run(&mut opened, one(offset));
            advanced.behind = advanced.behind.saturating_sub(1);
            if is_head {
                lane.ready.insert(one(offset));
            }
        }
        for (&key, &at) in &progress.parked {
            match stopped.get(&key) {
                _ if !(from..answer.to).contains(&at) => {}
                Some(&stop) if stop == at => {}
                None if answer.to >= progress.cursor => advanced.unparked.push(key),
                stop => drop(advanced.parked.insert(key, *stop.unwrap_or(&answer.to))),
            }
        }
        lane.starved.retain(|&key| !lane.keys.has(key));
        advanced.opened = pack(opened);
        advanced
    }

    /// Where stuck keys fill a lane's window, parks them from their second record on. A lane that
    /// has caught up gives its memory back.
    pub(super) fn evict_stuck_keys(&mut self) {
        if self.mode() != GroupMode::Keyed || self.now.steady_ms < self.swept_ms + STUCK_MS {
            return;
        }
        self.swept_ms = self.now.steady_ms;
        for (id, lane) in &mut self.lanes {
            if lane.lag(&self.ledger.lanes[id]) == 0 {
                lane.keys.tidy(0);
            }
        }
        let window = self.lane_window();
        for id in self.lane_ids(|progress| progress.open.len() >= window) {
            let (lane, progress) = self.lane(id);
            let is_choked = lane.waiting(progress) >= window && lane.ready.is_empty();
            if !is_choked || !lane.unindexed.is_empty() {
                continue;
            }
            let (mut advanced, mut evicted) = (advance_of(id, progress), Vec::new());
            for (key, mut tail) in lane.keys.sweep() {
                while let Some(previous) = lane.keys.previous(tail)
                    && tail >= progress.disorder_end
                    && !progress.marks.contains_key(&tail)
                    && !lane.leased.contains(tail)
                    && !lane.doomed.contains(tail)
                {
                    lane.keys.remove(&[one(tail).into()], drop);
                    advanced.parked.insert(key, tail);
                    evicted.push(tail);
                    tail = previous;
                }
            }
            if !evicted.is_empty() {
                evicted.sort_unstable();
                advanced.behind += evicted.len() as u64;
                advanced.evicted = pack(evicted.into_iter().map(one));
                self.advance(advanced);
                self.stir(id);
            }
        }
    }
}

/// A change that leaves the lane as it is.
fn advance_of(id: LaneId, progress: &Progress) -> LaneAdvanced {
    LaneAdvanced {
        lane: id,
        cursor: progress.cursor,
        behind: progress.behind,
        ..LaneAdvanced::default()
    }
}

/// Each record's offset and key hash.
fn records_of(answer: &Scanned) -> impl Iterator<Item = (u64, u64)> + '_ {
    let offsets = answer.runs.iter().flat_map(ScannedRun::offsets);
    offsets.zip(answer.keys.iter().copied().chain(std::iter::repeat(NO_KEY)))
}
