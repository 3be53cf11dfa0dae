//! Which records are out, under which tags, and what became of the tags that are not.
//!
//! A lease maps consecutive tags to the offsets of one lane. Its tags end one by one.

use std::collections::BTreeMap;

use stratalog_api::v1::GroupMode;

use super::ledger::Change;
use super::numbers::{ALL, Numbers, Run, one, pack, unpack};
use super::spans::{Span, unpack_spans};
use super::{LaneId, MemberId};
use crate::stored::{GroupHistory, LeaseEnd, LeasesEnded, LeasesExtended, RecordsLeased};

/// How many pages of tags that ended without an acknowledgement are remembered.
const HISTORY_PAGES: usize = 2_048;

#[derive(Clone, Debug)]
pub(super) struct Lease {
    pub tags: Run,
    pub member: MemberId,
    pub lane: LaneId,
    pub mode: GroupMode,
    /// How many of its tags are live.
    left: u64,
    /// Its offsets, each span after its first tag.
    spans: Vec<(u64, Span)>,
}

impl Lease {
    /// The offsets that some of its tags stand for.
    pub fn offsets(&self, tags: Run) -> impl Iterator<Item = Span> + '_ {
        let first = self.spans.partition_point(|&(tag, _)| tag <= tags.start) - 1;
        self.spans[first..].iter().map_while(move |&(tag, span)| {
            let head = span.split_after(tags.end.saturating_sub(tag)).0;
            let part = head.split_after(tags.start.saturating_sub(tag)).1;
            (!part.is_empty()).then_some(part)
        })
    }

    /// Its tags that stand for offsets before `offset`.
    pub fn tags_before(&self, offset: u64) -> Run {
        let after = self.spans.partition_point(|(_, span)| span.start < offset);
        let within = |&(tag, span): &(u64, Span)| tag + span.split(offset).0.len();
        self.tags.start..self.spans[..after].last().map_or(self.tags.start, within)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Leases {
    /// Every tag that has been given out.
    pub issued: Run,
    pub live: Numbers,
    /// For tags that were extended: by how many milliseconds.
    pub extended: BTreeMap<u64, u64>,
    /// Tags that their consumer released or retried, and those that it lost.
    pub given_back: Numbers,
    pub taken: Numbers,
    /// Tags that their consumer rejected, or that had no record to send.
    pub rejected: Numbers,
    /// Those three sets are incomplete before this tag.
    pub forgotten_before: u64,
    by_tag: BTreeMap<u64, Lease>,
}

impl Leases {
    /// Groups start far apart, so that one group's receipt means nothing to another.
    pub fn new(group: u64) -> Self {
        let first = (group % (1 << 20) + 1) << 32;
        Self {
            issued: first..first,
            ..Self::default()
        }
    }

    /// The lease that starts at `tag`, while any of its tags is live.
    pub fn get(&self, tag: u64) -> Option<&Lease> {
        self.by_tag.get(&tag)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.by_tag.values()
    }

    /// The live tags within a range, as runs that each lie in one lease.
    pub fn held(&self, within: Run) -> impl Iterator<Item = (&Lease, Run)> {
        self.live.runs(within).flat_map(|run| {
            let first = self.by_tag.range(..=run.start).next_back();
            let leases = self
                .by_tag
                .range(first.map_or(run.start, |(&tag, _)| tag)..run.end);
            leases.map(move |(_, lease)| {
                let tags = run.start.max(lease.tags.start)..run.end.min(lease.tags.end);
                (lease, tags)
            })
        })
    }

    pub fn add(&mut self, leased: &RecordsLeased) {
        let mut end = leased.tag;
        let number = |span: Span| {
            end += span.len();
            (end - span.len(), span)
        };
        let mut spans = Vec::with_capacity(leased.offsets.len() / 2);
        spans.extend(unpack_spans(&leased.offsets).map(number));
        let lease = Lease {
            tags: leased.tag..end,
            member: leased.member,
            lane: leased.lane,
            mode: leased.mode(),
            left: end - leased.tag,
            spans,
        };
        self.issued.end = end;
        self.live.insert(lease.tags.clone());
        self.by_tag.insert(leased.tag, lease);
    }

    pub fn extend(&mut self, extended: &LeasesExtended) {
        let tags = unpack(&extended.tags).flatten();
        self.extended
            .extend(tags.map(|tag| (tag, extended.duration_ms)));
    }

    /// Ends live tags, and shows each lease's part of them to `visit`.
    pub fn end(&mut self, ended: &LeasesEnded, mut visit: impl FnMut(&Lease, Run)) {
        for mut run in unpack(&ended.tags) {
            self.live.remove(run.clone());
            if !self.extended.is_empty() {
                self.extended.extract_if(run.clone(), |_, _| true).count();
            }
            let history = match ended.end() {
                LeaseEnd::GivenBack => Some(&mut self.given_back),
                LeaseEnd::Taken => Some(&mut self.taken),
                LeaseEnd::Unspecified => Some(&mut self.rejected),
                LeaseEnd::Done => None,
            };
            if let Some(history) = history {
                history.insert(run.clone());
                let bound = history.keep_last_pages(HISTORY_PAGES);
                self.forgotten_before = self.forgotten_before.max(bound);
            }
            while !run.is_empty() {
                let found = self.by_tag.range_mut(..=run.start).next_back();
                let (&tag, lease) = found.expect("a live tag has a lease");
                let end = run.end.min(lease.tags.end);
                visit(lease, run.start..end);
                lease.left -= end - run.start;
                if lease.left == 0 {
                    self.by_tag.remove(&tag);
                }
                run.start = end;
            }
        }
    }

    /// Adds the changes that rebuild the live leases, and returns the history.
    pub fn save(&self, changes: &mut Vec<Change>) -> GroupHistory {
        changes.extend(self.held(ALL).map(|(lease, tags)| {
            Change::Leased(RecordsLeased {
                tag: tags.start,
                member: lease.member,
                lane: lease.lane,
                offsets: pack(lease.offsets(tags)),
                mode: lease.mode.into(),
            })
        }));
        let extended: Vec<_> = self.extended.iter().collect();
        changes.extend(extended.chunk_by(|a, b| a.1 == b.1).map(|alike| {
            Change::Extended(LeasesExtended {
                tags: pack(alike.iter().map(|&(&tag, _)| one(tag))),
                duration_ms: *alike[0].1,
            })
        }));
        GroupHistory {
            next_tag: self.issued.end,
            given_back: pack(self.given_back.runs(ALL)),
            taken: pack(self.taken.runs(ALL)),
            rejected: pack(self.rejected.runs(ALL)),
            forgotten_before: self.forgotten_before,
            ..GroupHistory::default()
        }
    }

    pub fn restore(&mut self, history: &GroupHistory) {
        self.issued.end = history.next_tag;
        self.given_back = unpack(&history.given_back).collect();
        self.taken = unpack(&history.taken).collect();
        self.rejected = unpack(&history.rejected).collect();
        self.forgotten_before = history.forgotten_before;
    }
}
