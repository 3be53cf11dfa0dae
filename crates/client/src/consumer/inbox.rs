//! Deliveries that the caller has not taken yet. It does no I/O.
//!
//! When a partition's records go back to an ordered group, later ones may still be on their way
//! here, and handling them would break the order. So the partition is fenced: whatever arrives for
//! it is released, until the broker starts over at an offset that was seen before. A fresh delivery
//! that is released by mistake comes again, and so lifts the fence itself. Nothing else lifts it: a
//! partition can be assigned anew before the broker has heard what was given back of it.

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, Waker};

use foldhash::{HashMap, HashSet};
use stratalog_api::Error;
use stratalog_api::v1::{self, GroupMode, Membership};

use super::acks::Acks;
use super::delivery::places_of;
use super::{Delivery, Lease};

/// The stream is not read while this much waits, whatever the prefetch.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Inbox {
    pub membership: Membership,
    waiting: VecDeque<Delivery>,
    waiting_bytes: usize,
    lane_numbers: HashMap<String, HashMap<u32, u32>>,
    lanes: Vec<Lane>,
    /// Rises whenever leases are given up or lost.
    epoch: u64,
    /// The epoch of the present stream.
    joined: u64,
    caller: Option<Waker>,
    is_ended: bool,
    failure: Option<Error>,
}

/// A partition whose records are handled in order.
#[derive(Clone, Default)]
struct Lane {
    last_offset: Option<u64>,
    is_fenced: bool,
    /// Leases of earlier epochs are given up.
    since: u64,
    /// Leases of earlier epochs are back with the group, from `returned_from` on. One that was only
    /// given up may not be.
    returned: u64,
    returned_from: Option<u64>,
}

impl Inbox {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.waiting_bytes >= MOST_BYTES
    }

    pub fn holds(&self, lease: Lease) -> bool {
        let lane = lease.lane.and_then(|lane| self.lanes.get(lane as usize));
        lease.epoch >= self.joined.max(lane.map_or(0, |lane| lane.since))
    }

    pub fn poll(&mut self, context: &Context<'_>) -> Poll<Option<Result<Delivery, Error>>> {
        if let Some(delivery) = self.waiting.pop_front() {
            self.waiting_bytes -= delivery.batch.bytes().len();
            Poll::Ready(Some(Ok(delivery)))
        } else if self.is_ended {
            Poll::Ready(self.failure.take().map(Err))
        } else {
            self.caller = Some(context.waker().clone());
            Poll::Pending
        }
    }

    pub fn receive(&mut self, reply: v1::SubscribeResponse, acks: &mut Acks) {
        if let Some(membership) = reply.membership {
            self.change_membership(membership, acks);
        }
        for mut delivery in reply.deliveries {
            spell_out_offsets(&mut delivery);
            let number = self.lane_of(&delivery);
            let places = places_of(&delivery);
            let (first, last) = (places.first().copied(), places.last().copied());
            let delivery = Delivery::new(delivery, number, self.epoch);
            if let Some(number) = number {
                let lane = &mut self.lanes[number as usize];
                lane.is_fenced &= first > lane.last_offset;
                lane.last_offset = last;
                if lane.is_fenced {
                    acks.release(delivery.lease());
                    continue;
                }
            }
            self.waiting_bytes += delivery.batch.bytes().len();
            self.waiting.push_back(delivery);
        }
        self.wake_caller();
    }

    /// Gives up the records that follow `lease` in its partition, if they are handled in order.
    pub fn give_up_after(&mut self, lease: Lease, acks: &mut Acks) {
        let is_out = |lane: &Lane| lease.epoch >= lane.returned || lease.place < lane.returned_from;
        if let Some(number) = lease.lane
            && lease.count > 0
            && lease.epoch >= self.joined
            && self.lanes.get(number as usize).is_some_and(is_out)
        {
            self.fence(&HashSet::from_iter([number]), acks);
            let lane = &mut self.lanes[number as usize];
            (lane.returned, lane.returned_from) = (self.epoch, lease.place);
            // A later record that was seen before may be on its way again.
            lane.last_offset = lease.place;
        }
    }

    /// Forgets the leases of a stream that has ended.
    pub fn lose_all(&mut self) {
        self.epoch += 1;
        self.joined = self.epoch;
        self.waiting.clear();
        self.waiting_bytes = 0;
        self.lanes.fill(Lane::default());
    }

    pub fn end(&mut self, failure: Error) {
        self.lose_all();
        if !mem::replace(&mut self.is_ended, true) {
            self.failure = Some(failure);
        }
        self.wake_caller();
    }

    fn change_membership(&mut self, membership: Membership, acks: &mut Acks) {
        let old = mem::take(&mut self.membership);
        let (before, after) = (self.assigned(&old), self.assigned(&membership));
        if membership.mode() == GroupMode::Ordered {
            self.fence(&(&before - &after), acks);
        }
        self.membership = membership;
    }

    fn assigned(&mut self, membership: &Membership) -> HashSet<u32> {
        let mut lanes = HashSet::default();
        for v1::TopicPartitions { topic, partitions } in &membership.assigned {
            lanes.extend(partitions.iter().map(|&number| self.lane(topic, number)));
        }
        lanes
    }

    fn fence(&mut self, numbers: &HashSet<u32>, acks: &mut Acks) {
        self.epoch += 1;
        for &number in numbers {
            if let Some(lane) = self.lanes.get_mut(number as usize) {
                (lane.is_fenced, lane.since) = (true, self.epoch);
            }
        }
        self.waiting.retain(|delivery| {
            let lease = delivery.lease();
            let is_fenced = lease.lane.is_some_and(|lane| numbers.contains(&lane));
            if is_fenced {
                self.waiting_bytes -= delivery.batch.bytes().len();
                acks.release(lease);
            }
            !is_fenced
        });
    }

    fn lane_of(&mut self, delivery: &v1::Delivery) -> Option<u32> {
        match (delivery.mode(), delivery.redriven) {
            (GroupMode::Shared | GroupMode::Keyed, _) => None,
            // These follow the order of the dead-letter topic, whatever their origin.
            (_, true) => Some(self.lane("", delivery.redrive_sequence)),
            (_, false) => Some(self.lane(&delivery.topic, delivery.partition)),
        }
    }

    fn lane(&mut self, topic: &str, partition: u32) -> u32 {
        if let Some(number) = (self.lane_numbers.get(topic)).and_then(|of| of.get(&partition)) {
            return *number;
        }
        let number = self.lanes.len() as u32;
        self.lanes.push(Lane::default());
        let numbers = self.lane_numbers.entry(topic.to_owned()).or_default();
        numbers.insert(partition, number);
        number
    }

    fn wake_caller(&mut self) {
        if let Some(caller) = self.caller.take() {
            caller.wake();
        }
    }
}

/// Undoes `short_offsets`.
fn spell_out_offsets(delivery: &mut v1::Delivery) {
    let (&[first], Some(receipt)) = (&delivery.offsets[..], delivery.receipt) else {
        return;
    };
    let offsets = &mut delivery.offsets;
    if delivery.offset_bits.is_empty() {
        return offsets.extend(first + 1..first + u64::from(receipt.count));
    }
    *offsets = Vec::with_capacity(receipt.count as usize);
    for (index, mut bits) in (first / 64..).zip(delivery.offset_bits.iter().copied()) {
        offsets.extend((0..bits.count_ones()).map(|_| {
            let lowest = bits.trailing_zeros();
            bits &= bits - 1;
            index * 64 + u64::from(lowest)
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Story {
        inbox: Inbox,
        acks: Acks,
        next_tag: u64,
    }

    impl Story {
        fn deliver(&mut self, partition: u32, offset: u64) {
            self.deliver_as(partition, offset, v1::Delivery::default());
        }

        fn redrive(&mut self, sequence: u32, place: u64, origin: u64) {
            let letter = v1::Delivery {
                redriven: true,
                redrive_sequence: sequence,
                dead_letter_offset: place,
                ..Default::default()
            };
            self.deliver_as(0, origin, letter);
        }

        fn deliver_as(&mut self, partition: u32, offset: u64, rest: v1::Delivery) {
            self.next_tag += 1;
            let delivery = v1::Delivery {
                receipt: Some(v1::Receipt {
                    tag: self.next_tag,
                    count: 1,
                }),
                topic: "t".into(),
                partition,
                offsets: vec![offset],
                mode: GroupMode::Ordered.into(),
                ..rest
            };
            let reply = v1::SubscribeResponse {
                deliveries: vec![delivery],
                membership: None,
            };
            self.inbox.receive(reply, &mut self.acks);
        }

        fn assign(&mut self, partitions: &[u32]) {
            let membership = Membership {
                mode: GroupMode::Ordered.into(),
                assigned: vec![v1::TopicPartitions {
                    topic: "t".into(),
                    partitions: partitions.into(),
                }],
                ..Default::default()
            };
            self.inbox.change_membership(membership, &mut self.acks);
        }

        fn take(&mut self) -> Lease {
            self.inbox.waiting.pop_front().unwrap().lease()
        }

        fn waiting(&self) -> Vec<(u32, u64)> {
            self.inbox
                .waiting
                .iter()
                .map(|d| (d.partition, d.offsets[0]))
                .collect()
        }

        fn released_tags(&mut self) -> Vec<u64> {
            let receipts = self.acks.take_request().unwrap().release;
            receipts
                .iter()
                .flat_map(|receipt| receipt.tag..end(receipt))
                .collect()
        }
    }

    fn end(receipt: &v1::Receipt) -> u64 {
        receipt.tag + u64::from(receipt.count)
    }

    #[test]
    fn nothing_overtakes_a_retry_even_if_it_was_on_its_way() {
        let mut story = Story::default();
        story.deliver(0, 10);
        story.deliver(0, 11);
        story.deliver(1, 50);
        let failed = story.take();
        story.inbox.give_up_after(failed, &mut story.acks);
        story.deliver(0, 12);
        assert_eq!(story.waiting(), [(1, 50)]);
        assert_eq!(story.released_tags(), [2, 4]);
        assert!(!story.inbox.holds(failed));

        story.deliver(0, 10);
        story.deliver(0, 11);
        assert_eq!(story.waiting(), [(1, 50), (0, 10), (0, 11)]);
    }

    #[test]
    fn the_record_after_a_dead_letter_gets_through_on_its_second_coming() {
        let mut story = Story::default();
        story.deliver(0, 10);
        let failed = story.take();
        story.inbox.give_up_after(failed, &mut story.acks);
        story.deliver(0, 11);
        assert_eq!(story.released_tags(), [2]);
        story.deliver(0, 11);
        assert_eq!(story.waiting(), [(0, 11)]);
    }

    #[test]
    fn a_partition_that_is_taken_away_is_handed_back_at_once() {
        let mut story = Story::default();
        story.assign(&[0, 1]);
        story.deliver(0, 10);
        story.deliver(1, 50);
        story.assign(&[1]);
        assert_eq!(story.released_tags(), [1]);
        story.assign(&[0, 1]);
        story.deliver(0, 99);
        assert_eq!(story.released_tags(), [3]);
        story.deliver(0, 99);
        assert_eq!(story.waiting(), [(1, 50), (0, 99)]);
    }

    #[test]
    fn a_partition_that_comes_back_does_not_overtake_a_release_in_flight() {
        let mut story = Story::default();
        story.assign(&[0]);
        story.deliver(0, 10);
        story.assign(&[]);
        story.assign(&[0]);
        story.deliver(0, 11);
        assert_eq!(story.waiting(), []);
        story.deliver(0, 10);
        story.deliver(0, 11);
        assert_eq!(story.waiting(), [(0, 10), (0, 11)]);
    }

    #[test]
    fn no_redriven_record_overtakes_a_retry_whatever_its_origin() {
        let mut story = Story::default();
        story.redrive(7, 0, 30);
        let failed = story.take();
        story.inbox.give_up_after(failed, &mut story.acks);
        story.redrive(8, 0, 5);
        story.redrive(7, 1, 20);
        assert_eq!(story.waiting(), [(0, 5)]);
        story.redrive(7, 0, 30);
        story.redrive(7, 1, 20);
        assert_eq!(story.waiting(), [(0, 5), (0, 30), (0, 20)]);
    }

    #[test]
    fn a_partition_that_comes_back_does_not_overtake_what_is_released_late() {
        let mut story = Story::default();
        story.assign(&[0]);
        story.deliver(0, 10);
        let not_begun = story.take();
        story.assign(&[]);
        story.assign(&[0]);
        story.deliver(0, 11);
        story.deliver(0, 11);
        let later = story.take();
        assert!(!story.inbox.holds(not_begun));
        story.inbox.give_up_after(not_begun, &mut story.acks);
        assert!(!story.inbox.holds(later));

        story.deliver(0, 10);
        story.inbox.give_up_after(later, &mut story.acks);
        assert_eq!(story.waiting(), [(0, 10)]);
    }

    #[test]
    fn a_record_that_is_on_its_way_again_does_not_overtake_a_later_retry() {
        let mut story = Story::default();
        story.assign(&[0]);
        story.deliver(0, 10);
        story.deliver(0, 11);
        let failed = story.take();
        story.assign(&[]);
        story.assign(&[0]);
        story.inbox.give_up_after(failed, &mut story.acks);
        story.deliver(0, 11);
        assert_eq!(story.waiting(), []);
        story.deliver(0, 10);
        assert_eq!(story.waiting(), [(0, 10)]);
    }

    #[test]
    fn a_retry_after_the_release_of_a_later_record_takes_that_one_back_again() {
        let mut story = Story::default();
        story.deliver(0, 10);
        story.deliver(0, 11);
        let (failed, released) = (story.take(), story.take());
        story.inbox.give_up_after(released, &mut story.acks);
        story.deliver(0, 11);
        story.inbox.give_up_after(failed, &mut story.acks);
        assert_eq!(story.waiting(), []);
        story.deliver(0, 10);
        assert_eq!(story.waiting(), [(0, 10)]);
    }
}
