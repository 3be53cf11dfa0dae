//! What a producer has gathered, and which batch goes next. It does no I/O.
//!
//! A lane holds the batches for one log: a delay level or a partition. A full batch goes as soon as
//! it can. One that is still open goes only while few are in flight, so batches are small when the
//! broker keeps up and grow when it does not. Lanes take turns while not too many requests are in
//! flight, which keeps batches large when there are many partitions. A turn sends all that the lane
//! has ready, since batches that arrive together share a round of replication.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use stratalog_api::limits::REQUEST_BYTES;
use stratalog_api::{Batch, BatchBuilder, DELAY_LEVELS, Error, NewRecord, partition_for_key};
use stratalog_route::{Part, split};
use tokio::time::Instant;

use super::receipt::{Outcome, Receipt, Run, Slot};
use super::{ProducerOptions, Target};

const MOST_IN_FLIGHT: usize = 256;
const MOST_IN_FLIGHT_PER_LANE: usize = 16;
/// An open batch waits while its lane has this many in flight. Keyless records change lanes with
/// every batch, so for them it also counts across lanes.
const IN_FLIGHT_BEFORE_GATHERING: usize = 2;
/// A caller's batch of this size is worth a request of its own, which saves copying it.
const WHOLE_BATCH_BYTES: usize = 64 << 10;
/// What a batch costs besides its records, so that the buffer also bounds many tiny ones.
const BATCH_OVERHEAD_BYTES: usize = 256;

const LEVEL_LANES: usize = DELAY_LEVELS.len();

/// What is known of a batch besides its records.
pub struct Ticket {
    /// Rises with each batch, so also within each lane.
    pub sequence: u64,
    pub lane: usize,
    pub target: Target,
    pub opened: Instant,
    has_keyless: bool,
    slot: Arc<Slot>,
}

impl Ticket {
    /// The partition that the batch is for: none if it is delayed and its keys will choose.
    pub fn partition(&self) -> Option<u32> {
        let of_lane = self.lane.checked_sub(LEVEL_LANES);
        (of_lane.map(|partition| partition as u32)).or(self.target.partition)
    }

    /// Whether the number of partitions decided where the batch goes.
    pub fn depends_on_layout(&self) -> bool {
        self.target == Target::default()
    }
}

/// A batch that takes no more records.
pub struct Sealed {
    pub ticket: Ticket,
    pub batch: Batch,
}

#[derive(Default)]
struct Lane {
    open: Option<(Ticket, BatchBuilder)>,
    sealed: VecDeque<Sealed>,
    /// Sequences, oldest first.
    in_flight: VecDeque<u64>,
    is_in_turn: bool,
    last_batch_bytes: usize,
}

#[derive(Default)]
pub struct Lanes {
    pub is_closed: bool,
    /// The delay levels, then the partitions.
    lanes: Vec<Lane>,
    partitions: u32,
    /// Where keyless records go until that lane's open batch is sealed.
    keyless_partition: u32,
    last_keyless_bytes: usize,
    turns: VecDeque<usize>,
    in_flight: usize,
    keyless_in_flight: usize,
    /// Batches that were placed by an old layout. Nothing is sent while there are any.
    misplaced: Vec<Sealed>,
    unsettled: HashMap<u64, Arc<Slot>>,
    next_sequence: u64,
    held_bytes: usize,
    buffer_bytes: usize,
    batch_bytes: usize,
    bytes_since_yield: usize,
    has_news: bool,
    failure: Option<Error>,
    failed_records: u64,
}

impl Lanes {
    pub fn new(partitions: u32, options: &ProducerOptions) -> Self {
        Self {
            partitions,
            keyless_partition: fastrand::u32(..partitions),
            buffer_bytes: options.buffer_bytes.max(1),
            batch_bytes: options.batch_bytes.clamp(1, REQUEST_BYTES / 2),
            ..Self::default()
        }
    }

    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.held_bytes < self.buffer_bytes
    }

    /// True once for each batch's worth of bytes pushed.
    #[inline]
    pub fn take_turn_to_yield(&mut self) -> bool {
        self.bytes_since_yield >= self.batch_bytes && mem::take(&mut self.bytes_since_yield) > 0
    }

    /// Whether a batch became ready to send since the last call.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }

    pub fn is_finished(&self) -> bool {
        self.is_closed && self.unsettled.is_empty()
    }

    pub fn unsettled(&self) -> Vec<Arc<Slot>> {
        self.unsettled.values().cloned().collect()
    }

    pub fn take_failure(&mut self) -> Result<(), Error> {
        match (self.failure.take(), mem::take(&mut self.failed_records)) {
            (None, _) => Ok(()),
            (Some(error), 1) => Err(error),
            (Some(error), count) => Err(error.with_context(format!("{count} records failed"))),
        }
    }

    /// Adds a record, and hands `receipt` its batch's slot and its index there.
    #[inline]
    pub fn push<T>(
        &mut self,
        target: Target,
        record: &NewRecord<'_>,
        receipt: impl FnOnce(&Arc<Slot>, u32) -> T,
    ) -> T {
        let (lane, is_keyless) = match (fixed_lane(target), record.placement_key()) {
            (Some(lane), _) => (lane, false),
            (None, Some(key)) => (lane_of(partition_for_key(key, self.partitions)), false),
            (None, None) => (lane_of(self.keyless_partition), true),
        };
        self.append(lane, target, is_keyless, receipt, |open| open.push(record))
    }

    pub fn push_batch(&mut self, target: Target, batch: &Batch) -> Vec<Run> {
        let mut runs = Vec::new();
        let Some(lane) = fixed_lane(target) else {
            let keyless = self.keyless_partition;
            for part in split(batch, self.partitions, keyless.into()) {
                let Part { partition, .. } = part;
                let has_keyless = partition == keyless
                    && (part.batch.records()).any(|record| record.placement_key().is_none());
                let (lane, indexes) = (lane_of(partition), part.record_indexes);
                self.push_part(lane, target, has_keyless, part.batch, indexes, &mut runs);
            }
            return runs;
        };
        self.push_part(lane, target, false, batch.clone(), Vec::new(), &mut runs);
        runs
    }

    /// Adds records for one lane, in pieces that each fit a request.
    fn push_part(
        &mut self,
        lane: usize,
        target: Target,
        has_keyless: bool,
        mut rest: Batch,
        mut indexes: Vec<u32>,
        runs: &mut Vec<Run>,
    ) {
        let piece_bytes = (2 * self.batch_bytes).min(REQUEST_BYTES / 2);
        if indexes.is_empty() && rest.bytes().len() > piece_bytes {
            indexes.extend(0..rest.count());
        }
        let mut done = 0;
        while !rest.is_empty() {
            let batch = rest.slice(0, u32::MAX, piece_bytes);
            let (count, bytes) = (batch.count(), batch.bytes().len());
            rest = Batch::trusted(rest.bytes().slice(bytes..), rest.count() - count);
            let first = if bytes < WHOLE_BATCH_BYTES {
                let copy = |open: &mut BatchBuilder| open.push_batch(&batch);
                self.append(lane, target, has_keyless, Receipt::new, copy)
            } else {
                let ticket = self.start_batch(lane, target, has_keyless);
                let first = Receipt::new(&ticket.slot, 0);
                self.hold(bytes);
                self.queue(Sealed { ticket, batch });
                first
            };
            let record_indexes = match (done, rest.is_empty()) {
                (0, true) => mem::take(&mut indexes),
                _ => indexes[done..][..count as usize].to_vec(),
            };
            done += count as usize;
            runs.push(Run {
                first,
                count,
                record_indexes,
            });
        }
    }

    #[inline]
    fn append<T>(
        &mut self,
        lane: usize,
        target: Target,
        is_keyless: bool,
        receipt: impl FnOnce(&Arc<Slot>, u32) -> T,
        write: impl FnOnce(&mut BatchBuilder),
    ) -> T {
        let (ticket, open) = match self.lanes.get_mut(lane).and_then(|lane| lane.open.as_mut()) {
            Some(open) if open.0.target == target => open,
            _ => self.open(lane, target, is_keyless),
        };
        ticket.has_keyless |= is_keyless;
        let receipt = receipt(&ticket.slot, open.count());
        let before = open.len();
        write(open);
        let after = open.len();
        self.hold(after - before);
        if after >= self.batch_bytes {
            self.seal(lane);
        }
        receipt
    }

    #[inline]
    fn hold(&mut self, bytes: usize) {
        self.held_bytes += bytes;
        self.bytes_since_yield += bytes;
    }

    #[cold]
    fn open(
        &mut self,
        lane: usize,
        target: Target,
        is_keyless: bool,
    ) -> &mut (Ticket, BatchBuilder) {
        let ticket = self.start_batch(lane, target, is_keyless);
        let expected_bytes = match is_keyless {
            true => self.last_keyless_bytes,
            false => self.lanes[lane].last_batch_bytes,
        };
        let builder = BatchBuilder::with_capacity(expected_bytes + expected_bytes / 8);
        self.give_turn(lane);
        self.lanes[lane].open.insert((ticket, builder))
    }

    /// Seals the lane's open batch, and makes the ticket of the one after it.
    fn start_batch(&mut self, lane: usize, target: Target, has_keyless: bool) -> Ticket {
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, Lane::default);
        }
        self.seal(lane);
        self.held_bytes += BATCH_OVERHEAD_BYTES;
        self.next_sequence += 1;
        let slot = Arc::<Slot>::default();
        self.unsettled.insert(self.next_sequence, slot.clone());
        Ticket {
            sequence: self.next_sequence,
            lane,
            target,
            opened: Instant::now(),
            has_keyless,
            slot,
        }
    }

    fn seal(&mut self, lane: usize) {
        if let Some((ticket, builder)) = self.lanes[lane].open.take() {
            match ticket.has_keyless {
                true => self.last_keyless_bytes = builder.len(),
                false => self.lanes[lane].last_batch_bytes = builder.len(),
            }
            let batch = builder.finish();
            self.queue(Sealed { ticket, batch });
        }
    }

    fn queue(&mut self, sealed: Sealed) {
        let lane = sealed.ticket.lane;
        if sealed.ticket.has_keyless && lane == lane_of(self.keyless_partition) {
            self.keyless_partition = (self.keyless_partition + 1) % self.partitions;
        }
        self.lanes[lane].sealed.push_back(sealed);
        self.give_turn(lane);
    }

    fn give_turn(&mut self, index: usize) {
        if let Some(lane) = self.lanes.get_mut(index).filter(|lane| !lane.is_in_turn) {
            lane.is_in_turn = true;
            self.turns.push_back(index);
            self.has_news |= self.in_flight < MOST_IN_FLIGHT;
        }
    }

    /// Adds to `due` the batches to send now, each with the oldest sequence in flight in its lane.
    /// A lane that cannot use its turn gets another when a batch that held it back is answered.
    pub fn take_due(&mut self, due: &mut Vec<(Sealed, u64)>) {
        while self.in_flight < MOST_IN_FLIGHT
            && self.misplaced.is_empty()
            && let Some(index) = self.turns.pop_front()
        {
            let was_idle = self.lanes[index].in_flight.is_empty();
            while let Some(sealed) = self.next_of(index, was_idle) {
                let in_flight = &mut self.lanes[index].in_flight;
                in_flight.push_back(sealed.ticket.sequence);
                self.in_flight += 1;
                self.keyless_in_flight += usize::from(sealed.ticket.has_keyless);
                due.push((sealed, in_flight[0]));
            }
            self.lanes[index].is_in_turn = false;
        }
    }

    fn next_of(&mut self, index: usize, was_idle: bool) -> Option<Sealed> {
        if self.should_seal(&self.lanes[index], was_idle) {
            self.seal(index);
        }
        let lane = &mut self.lanes[index];
        let has_room = lane.in_flight.len() < MOST_IN_FLIGHT_PER_LANE;
        lane.sealed.pop_front_if(|_| has_room)
    }

    /// A lane that `was_idle` when its turn came has waited for others, so it sends all that it has.
    fn should_seal(&self, lane: &Lane, was_idle: bool) -> bool {
        let waits_for_keyless = |ticket: &Ticket| {
            ticket.has_keyless
                && ticket.lane == lane_of(self.keyless_partition)
                && self.keyless_in_flight >= IN_FLIGHT_BEFORE_GATHERING
        };
        lane.sealed.is_empty()
            && (was_idle || lane.in_flight.len() < IN_FLIGHT_BEFORE_GATHERING)
            && (lane.open.as_ref()).is_some_and(|(ticket, _)| !waits_for_keyless(ticket))
    }

    /// Ends a batch that was in flight.
    pub fn answer(&mut self, sealed: Sealed, outcome: Outcome) {
        self.land(&sealed.ticket);
        self.settle(sealed, outcome);
    }

    /// Keeps a batch that was in flight, and was refused for its layout.
    pub fn keep_misplaced(&mut self, sealed: Sealed) {
        self.land(&sealed.ticket);
        self.misplaced.push(sealed);
    }

    /// Whether it is time to place batches again: all that could still be refused are back.
    pub fn needs_layout(&self) -> bool {
        !self.misplaced.is_empty() && self.in_flight == 0
    }

    pub fn fail_misplaced(&mut self, error: &Error) {
        for sealed in mem::take(&mut self.misplaced) {
            self.settle(sealed, Outcome::Answered(Err(error.clone())));
        }
    }

    /// Places every unsent record by the new count, oldest first, which keeps each key's order.
    pub fn change_layout(&mut self, partitions: u32) {
        let mut unsent = mem::take(&mut self.misplaced);
        for lane in LEVEL_LANES..self.lanes.len() {
            self.seal(lane);
            unsent.extend(self.lanes[lane].sealed.drain(..));
        }
        unsent.sort_unstable_by_key(|sealed| sealed.ticket.sequence);
        self.partitions = partitions;
        self.keyless_partition %= partitions;
        for sealed in unsent {
            let runs = self.push_batch(sealed.ticket.target, &sealed.batch);
            let mut moved = Vec::from_iter(runs.iter().flat_map(Run::receipts));
            moved.sort_unstable_by_key(|(index, _)| *index);
            let receipts = moved.into_iter().map(|(_, receipt)| receipt).collect();
            self.settle(sealed, Outcome::Moved(receipts));
        }
    }

    fn land(&mut self, ticket: &Ticket) {
        let in_flight = &mut self.lanes[ticket.lane].in_flight;
        in_flight.retain(|sequence| *sequence != ticket.sequence);
        self.in_flight -= 1;
        self.give_turn(ticket.lane);
        if ticket.has_keyless {
            self.keyless_in_flight -= 1;
            self.give_turn(lane_of(self.keyless_partition));
        }
    }

    fn settle(&mut self, Sealed { ticket, batch }: Sealed, outcome: Outcome) {
        if let Some((error, count)) = outcome.failure(batch.count()) {
            // Others may have been stored, so nothing that the flush covers can be sent again.
            let first = self.failure.take();
            let first = first.unwrap_or_else(|| error.clone().not_retry_safe());
            self.failure = Some(match error.is_outcome_unknown() {
                true => first.outcome_unknown(),
                false => first,
            });
            self.failed_records += u64::from(count);
        }
        self.held_bytes -= batch.bytes().len() + BATCH_OVERHEAD_BYTES;
        self.unsettled.remove(&ticket.sequence);
        ticket.slot.settle(outcome);
    }
}

#[inline]
fn lane_of(partition: u32) -> usize {
    LEVEL_LANES + partition as usize
}

/// The lane of a target that leaves nothing to keys.
#[inline]
fn fixed_lane(target: Target) -> Option<usize> {
    let level = target.delay_level.checked_sub(1);
    (level.map(|level| level as usize)).or(target.partition.map(lane_of))
}
