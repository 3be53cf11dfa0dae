//! How leases end: acknowledged, given back, or lost.
//!
//! A receipt with a foreign tag is refused whole. Tags that ended in a way that contradicts what is
//! asked are refused too, but the live ones beside them are settled: on a stream, nothing else would
//! end their leases. What is refused changes nothing. Tags that ended as asked count as repeated.

use std::collections::BTreeMap;

use bytes::Bytes;
use stratalog_api::v1::{AckRequest, AckResponse, DeadReason, ErrorReason, Failure, Receipt};
use stratalog_api::{Error, limits};

use super::ledger::Change;
use super::numbers::{ALL, Numbers, Run, first_of, pack};
use super::retry::Fault;
use super::settings::{check_delay, is_positional};
use super::spans::{Span, runs_of};
use super::{Group, LaneId, MemberId};
use crate::stored::{LeaseEnd, LeasesEnded, LeasesExtended};

/// Of a consumer's lost records, the oldest so many count as attempted. It can hardly have begun the
/// others, and delivering each of them alone would take very long.
const SUSPECTS: u64 = 1_000;

/// What an acknowledgement did.
#[derive(Debug, Default, PartialEq)]
pub struct Acked {
    pub response: AckResponse,
    pub refused: Vec<Receipt>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ask {
    /// Finish the records or keep them, which makes no sense once they have gone back.
    Keep,
    Fail,
    Release,
}

/// The offsets that some tags stood for.
type Offsets = BTreeMap<LaneId, Vec<Span>>;

impl Group {
    /// Settles receipts. An error means that nothing has changed. What the request produces is due
    /// exactly if any record is settled.
    pub fn ack(&mut self, request: &AckRequest) -> Result<Acked, Error> {
        check(request)?;
        if let Some(unchanged) = self.judge_producing(request)? {
            return Ok(unchanged);
        }
        let mut acked = Acked::default();
        let consumer = request.consumer.as_str();
        // `done` may cover what the same call gives back, and then means the rest.
        let mut own = Numbers::default();

        for (failures, is_reject) in [(&request.retry, false), (&request.reject, true)] {
            for failure in failures {
                let receipt = failure.receipt.unwrap_or_default();
                let ask = if is_reject { Ask::Keep } else { Ask::Fail };
                if let Some(tags) = self.admit(receipt, ask, consumer, &own, &mut acked) {
                    own.insert(tags.clone());
                    self.fail(tags, failure, is_reject);
                }
            }
        }
        for &receipt in &request.release {
            if let Some(tags) = self.admit(receipt, Ask::Release, consumer, &own, &mut acked) {
                own.insert(tags.clone());
                let followers = self.followers(std::slice::from_ref(&tags));
                self.return_tags(vec![tags], LeaseEnd::GivenBack);
                self.return_tags(followers, LeaseEnd::Taken);
            }
        }
        let mut admit_all = |group: &mut Self, receipts: &[Receipt]| -> Vec<Run> {
            let admit = |&receipt| group.admit(receipt, Ask::Keep, consumer, &own, &mut acked);
            receipts.iter().filter_map(admit).collect()
        };
        let done = admit_all(self, &request.done);
        let extend = admit_all(self, &request.extend);
        acked.response.settled += self.complete(done);
        self.extend(extend, request.extend_ms);

        if let Some(&id) = self.names.get(consumer) {
            self.member(id).seen_ms = self.now.steady_ms;
            if request.leave {
                self.leave(id);
            }
        }
        Ok(acked)
    }

    /// An acknowledgement that produces takes effect whole or not at all. This is its answer if not at all.
    pub fn judge_producing(&self, request: &AckRequest) -> Result<Option<Acked>, Error> {
        if request.produce.is_empty() {
            return Ok(None);
        }
        let (mut named, mut acked, mut ended) = (Numbers::default(), Acked::default(), Vec::new());
        let mut is_any_live = false;
        for &receipt in &request.done {
            let judged = self.judge(receipt, &request.consumer);
            match judged.filter(|(tags, live, _)| self.is_live_or_done(tags, *live)) {
                None => acked.refused.push(receipt),
                Some((tags, live, _)) => {
                    is_any_live |= live > 0;
                    ended.extend((live < tags.end - tags.start).then_some(receipt));
                    named.insert(tags);
                }
            }
        }
        if is_any_live {
            acked.refused.append(&mut ended);
        } else {
            acked.response.repeated = named.count(ALL);
        }
        if !is_any_live || !acked.refused.is_empty() {
            return Ok(Some(acked));
        }
        if let Some(tag) = request.after_tag {
            let judged = self.judge(Receipt { tag, count: 1 }, &request.consumer);
            if !judged.is_some_and(|(tags, live, _)| live == 0 && self.is_live_or_done(&tags, 0)) {
                let message = format!(
                    "the record with tag {tag}, which this call is to follow, has not been \
                     acknowledged; send it again once the call before it is answered"
                );
                return Err(Error::new(ErrorReason::FailedPrecondition, message));
            }
        }
        // A record that was finished in passing would lose what its own acknowledgement produces.
        let earlier = self.held_before(&named.runs(ALL).collect::<Vec<_>>());
        match earlier.into_iter().find_map(|run| named.gaps(run).next()) {
            None => Ok(None),
            Some(unnamed) => {
                let message = format!(
                    "this would also finish the earlier record with tag {}; with `produce`, name every \
                     record, and acknowledge each partition's records in order",
                    unnamed.start
                );
                Err(Error::new(ErrorReason::FailedPrecondition, message))
            }
        }
    }

    /// Whether the record with this tag is still out.
    pub fn is_leased(&self, tag: u64) -> bool {
        self.ledger.leases.live.contains(tag)
    }

    /// Whether all of `tags` that are not among the `live` ones were acknowledged.
    fn is_live_or_done(&self, tags: &Run, live: u64) -> bool {
        !self.is_stale(tags, live, Ask::Keep, &Numbers::default())
            && !self.ledger.leases.rejected.intersects(tags.clone())
    }

    /// A receipt's tags, how many of them are live, and who holds those; `None` if it is foreign.
    fn judge(&self, receipt: Receipt, consumer: &str) -> Option<(Run, u64, Option<MemberId>)> {
        let leases = &self.ledger.leases;
        let tags = tags_in(&receipt);
        let (mut live, mut holder, mut is_foreign) = (0, None, false);
        for (lease, run) in leases.held(tags.clone()) {
            live += run.end - run.start;
            is_foreign |= match holder.replace(lease.member) {
                Some(other) => other != lease.member,
                None => !consumer.is_empty() && self.ledger.members[&lease.member].name != consumer,
            };
        }
        let is_unknown = tags.start < leases.issued.start || tags.end > leases.issued.end;
        (!is_foreign && !is_unknown).then_some((tags, live, holder))
    }

    /// Whether any of `tags`, of which `live` are live, ended in a way that contradicts `ask`.
    fn is_stale(&self, tags: &Run, live: u64, ask: Ask, own: &Numbers) -> bool {
        let leases = &self.ledger.leases;
        let touches = |history: &Numbers| {
            let mut runs = history.runs(tags.clone());
            runs.any(|run| own.gaps(run).next().is_some())
        };
        live < tags.end - tags.start
            && ask != Ask::Release
            && (touches(&leases.taken)
                || ask == Ask::Keep && touches(&leases.given_back)
                || live == 0 && tags.start < leases.forgotten_before)
    }

    /// Judges a receipt, and notes the progress of whoever holds it.
    fn admit(
        &mut self,
        receipt: Receipt,
        ask: Ask,
        consumer: &str,
        own: &Numbers,
        acked: &mut Acked,
    ) -> Option<Run> {
        let Some((tags, live, holder)) = self.judge(receipt, consumer) else {
            acked.refused.push(receipt);
            return None;
        };
        if !self.is_stale(&tags, live, ask, own) {
            let ended = tags.end - tags.start - live;
            acked.response.repeated += ended - own.count(tags.clone()).min(ended);
        } else if live == 0 {
            acked.refused.push(receipt);
            return None;
        } else {
            let ended: Vec<Run> = self.ledger.leases.live.gaps(tags.clone()).collect();
            for run in ended {
                let (tag, count) = (run.start, (run.end - run.start) as u32);
                self.admit(Receipt { tag, count }, ask, consumer, own, acked);
            }
        }
        acked.response.settled += live;
        if let Some(holder) = holder {
            let now = self.now.steady_ms;
            let member = self.member(holder);
            (member.seen_ms, member.progress_ms) = (now, now);
        }
        Some(tags)
    }

    /// Finishes the live ones of `tags`, and returns how many more were finished by position.
    fn complete(&mut self, tags: Vec<Run>) -> u64 {
        let tags = self.live_among(tags);
        let earlier = self.held_before(&tags);
        let wall_ms = self.now.wall_ms;
        let finish = |group: &mut Self, tags| {
            let mut count = 0;
            for (id, spans) in group.end_tags(tags, LeaseEnd::Done) {
                let (lane, progress) = group.lane(id);
                count += spans.iter().map(|span| span.len()).sum::<u64>();
                lane.forget(progress, &spans, wall_ms);
            }
            count
        };
        finish(self, tags);
        finish(self, earlier)
    }

    /// The live tags that are held in order up to the last of these rising ones, and these among them.
    fn held_before(&self, tags: &[Run]) -> Vec<Run> {
        let mut positions: BTreeMap<(LaneId, MemberId), u64> = BTreeMap::new();
        for (lease, run) in tags
            .iter()
            .flat_map(|run| self.ledger.leases.held(run.clone()))
        {
            if is_positional(lease.mode) {
                positions.insert((lease.lane, lease.member), run.end);
            }
        }
        let earlier = positions.into_iter().flat_map(|((lane, member), end)| {
            self.tags_of(self.in_order(lane, member, 0..end), 0..end)
        });
        earlier.collect()
    }

    fn extend(&mut self, mut tags: Vec<Run>, duration_ms: u64) {
        let held = tags
            .iter()
            .flat_map(|run| self.ledger.leases.held(run.clone()));
        // Part of a partition cannot go back while a later part stays out.
        let whole = held.filter(|(lease, _)| is_positional(lease.mode));
        let whole = whole.flat_map(|(lease, _)| self.in_order(lease.lane, lease.member, ALL));
        tags.extend(self.tags_of(whole, ALL));
        let tags = self.live_among(tags);
        if !tags.is_empty() {
            let now = self.now.steady_ms;
            self.extended_at
                .extend(tags.iter().cloned().flatten().map(|tag| (tag, now)));
            self.record(Change::Extended(LeasesExtended {
                tags: pack(tags),
                duration_ms: if duration_ms == 0 {
                    self.lease_ms()
                } else {
                    duration_ms
                },
            }));
        }
    }

    fn fail(&mut self, tags: Run, failure: &Failure, is_reject: bool) {
        let kept = failure
            .error
            .floor_char_boundary(limits::FAILURE_TEXT_BYTES);
        let error = Bytes::copy_from_slice(&failure.error.as_bytes()[..kept]);
        if is_reject {
            let fault = Fault::Doomed {
                reason: DeadReason::Rejected,
                counts: true,
            };
            return self.fail_tags(vec![tags], LeaseEnd::Unspecified, fault, &error);
        }
        let mut firsts: BTreeMap<LaneId, Run> = BTreeMap::new();
        let mut failed = Vec::new();
        for (lease, run) in self.ledger.leases.held(tags.clone()) {
            if is_positional(lease.mode) {
                firsts.entry(lease.lane).or_insert(run.start..run.start + 1);
            } else {
                failed.push(run);
            }
        }
        failed.extend(firsts.into_values());
        let followers = self.followers(&failed);
        self.fail_tags(
            failed,
            LeaseEnd::GivenBack,
            Fault::Retry(failure.delay_ms),
            &error,
        );
        self.return_tags(vec![tags], LeaseEnd::GivenBack);
        self.return_tags(followers, LeaseEnd::Taken);
    }

    /// Takes tags from a member that neither settled nor gave them back.
    pub(super) fn lose(&mut self, id: MemberId, tags: Vec<Run>, cause: &'static str) {
        let tags = self.live_among(tags);
        let followers = self.followers(&tags);
        let holds_one = self.members[&id].held == 1;
        let (mut alone, mut together) = (Vec::new(), Vec::new());
        let suspects = first_of(tags.iter().cloned(), SUSPECTS);
        for (lease, run) in suspects.flat_map(|run| self.ledger.leases.held(run)) {
            // A suspect was delivered by itself, whatever else its consumer has taken since.
            let marks = &self.ledger.lanes[&lease.lane].marks;
            let mark = lease
                .offsets(run.clone())
                .next()
                .and_then(|first| marks.get(&first.start));
            let was_suspect =
                lease.tags.end - lease.tags.start == 1 && mark.is_some_and(|mark| mark.suspect);
            if holds_one || was_suspect {
                alone.push(run)
            } else {
                together.push(run)
            }
        }
        let cause = Bytes::from_static(cause.as_bytes());
        for (tags, was_alone) in [(alone, true), (together, false)] {
            self.fail_tags(tags, LeaseEnd::Taken, Fault::Lost { was_alone }, &cause);
        }
        self.return_tags([tags, followers].concat(), LeaseEnd::Taken);
    }

    fn fail_tags(&mut self, tags: Vec<Run>, end: LeaseEnd, fault: Fault, error: &Bytes) {
        for (id, spans) in self.end_tags(tags, end) {
            self.mark(id, rising_runs(spans), fault, error);
        }
    }

    /// Ends the live ones of `tags`, and lets their records wait as they did before.
    pub(super) fn return_tags(&mut self, tags: Vec<Run>, end: LeaseEnd) {
        let wall_ms = self.now.wall_ms;
        for (id, spans) in self.end_tags(tags, end) {
            let (lane, progress) = self.lane(id);
            for run in runs_of(spans) {
                lane.file(progress, run, wall_ms);
            }
        }
    }

    /// Ends the live ones of `tags`. The caller files or forgets their records.
    pub(super) fn end_tags(&mut self, tags: Vec<Run>, end: LeaseEnd) -> Offsets {
        let tags = self.live_among(tags);
        let (mut offsets, mut touched) = (Offsets::new(), Vec::new());
        for (lease, run) in tags
            .iter()
            .flat_map(|run| self.ledger.leases.held(run.clone()))
        {
            let member = self
                .members
                .get_mut(&lease.member)
                .expect("a lease has a member");
            member.held -= run.end - run.start;
            if end == LeaseEnd::Done {
                member.note_done(lease.tags.start, run.end - run.start, self.now.steady_ms);
            }
            let lane = self.lanes.get_mut(&lease.lane).expect("a lease has a lane");
            let spans = offsets.entry(lease.lane).or_default();
            let known = spans.len();
            spans.extend(lease.offsets(run));
            lane.leased.remove_all(spans[known..].iter().copied());
            touched.push((lease.tags.start, lease.lane, lease.member));
        }
        if !tags.is_empty() {
            self.record(Change::Ended(LeasesEnded {
                tags: pack(tags),
                end: end.into(),
            }));
        }
        touched.dedup();
        for (tag, lane, member) in touched {
            if self.ledger.leases.get(tag).is_none() {
                self.lane(lane).0.leases.remove(&tag);
                self.member(member).leases.remove(&tag);
            }
            self.stir(lane);
            self.whet(member);
        }
        offsets
    }

    /// The live tags among some runs, in order and each once.
    fn live_among(&self, mut tags: Vec<Run>) -> Vec<Run> {
        tags.sort_unstable_by_key(|run| run.start);
        let (mut live, mut seen) = (Vec::with_capacity(tags.len()), 0);
        for run in tags {
            live.extend(self.ledger.leases.live.runs(run.start.max(seen)..run.end));
            seen = seen.max(run.end);
        }
        live
    }

    /// The live tags of some leases, within a range.
    pub(super) fn tags_of<'a>(
        &self,
        leases: impl Iterator<Item = &'a u64>,
        within: Run,
    ) -> Vec<Run> {
        let leases = leases.filter_map(|&tag| self.ledger.leases.get(tag));
        let cut = |tags: &Run| tags.start.max(within.start)..tags.end.min(within.end);
        leases
            .flat_map(|lease| self.ledger.leases.live.runs(cut(&lease.tags)))
            .collect()
    }

    /// The leases on a lane that a member holds in order and that start within `tags`.
    fn in_order(&self, lane: LaneId, member: MemberId, tags: Run) -> impl Iterator<Item = &u64> {
        self.lanes[&lane].leases.range(tags).filter(move |&&tag| {
            let lease = self.ledger.leases.get(tag);
            lease.is_some_and(|lease| lease.member == member && is_positional(lease.mode))
        })
    }

    /// The tags that must go back with these to keep a partition in order, and these among them.
    fn followers(&self, tags: &[Run]) -> Vec<Run> {
        let mut firsts: BTreeMap<(LaneId, MemberId), u64> = BTreeMap::new();
        for (lease, run) in tags
            .iter()
            .flat_map(|run| self.ledger.leases.held(run.clone()))
        {
            if is_positional(lease.mode) {
                let first = firsts
                    .entry((lease.lane, lease.member))
                    .or_insert(run.start);
                *first = run.start.min(*first);
            }
        }
        let later = firsts.into_iter().flat_map(|((lane, member), first)| {
            self.tags_of(self.in_order(lane, member, ALL), first..u64::MAX)
        });
        later.collect()
    }

    /// Counts leased records as lost, because their partition turned out not to have them.
    pub fn write_off(&mut self, receipts: &[Receipt]) {
        let tags = receipts.iter().map(tags_in).collect();
        for (id, spans) in self.end_tags(tags, LeaseEnd::Unspecified) {
            self.finish(id, rising_runs(spans), true);
        }
    }
}

fn tags_in(receipt: &Receipt) -> Run {
    receipt.tag..receipt.tag.saturating_add(receipt.count.max(1).into())
}

fn rising_runs(spans: Vec<Span>) -> Vec<Run> {
    let mut runs = runs_of(spans);
    runs.sort_unstable_by_key(|run| run.start);
    runs
}

fn check(request: &AckRequest) -> Result<(), Error> {
    let invalid = |message: &str| Err(Error::new(ErrorReason::InvalidArgument, message));
    if request.leave && request.consumer.is_empty() {
        return invalid("`leave` needs the name of the consumer that leaves");
    }
    if u128::from(request.extend_ms) > limits::LONGEST_LEASE.as_millis() {
        let message = format!(
            "a lease cannot be extended by {} ms; the limit is 12 h",
            request.extend_ms
        );
        return Err(Error::new(ErrorReason::LimitExceeded, message));
    }
    let mut failures = request.retry.iter().chain(&request.reject);
    let others = failures.clone().count() + request.release.len() + request.extend.len();
    if !request.produce.is_empty() && (request.done.is_empty() || others > 0 || request.leave) {
        return invalid("`produce` goes with `done`, and with no other list and no `leave`");
    }
    if request.after_tag.is_some() && request.produce.is_empty() {
        return invalid("`after_tag` goes with `produce`");
    }
    if !request.replies.is_empty() && request.done.is_empty() {
        return invalid("`replies` go with the receipts of their requests in `done`");
    }
    if failures.clone().any(|failure| failure.receipt.is_none()) {
        return invalid("a retry or reject has no receipt");
    }
    let lists = [&request.done, &request.release, &request.extend]
        .into_iter()
        .flatten();
    let receipts = lists.chain(failures.clone().flat_map(|failure| &failure.receipt));
    let named: u64 = receipts
        .map(|receipt| u64::from(receipt.count.max(1)))
        .sum();
    if named > limits::ACK_RECORDS {
        let message = format!(
            "the receipts name {named} records; the limit is {}",
            limits::ACK_RECORDS
        );
        return Err(Error::new(ErrorReason::LimitExceeded, message));
    }
    failures.try_for_each(|failure| check_delay(failure.delay_ms()))
}
