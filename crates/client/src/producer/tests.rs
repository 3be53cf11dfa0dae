//! The lanes against a model of a topic, with no network between them.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use stratalog_api::{BatchBuilder, partition_for_key};

use super::lanes::Sealed;
use super::receipt::Outcome;
use super::*;

fn options(batch_bytes: usize) -> ProducerOptions {
    ProducerOptions {
        batch_bytes,
        ..Default::default()
    }
}

fn take_due(lanes: &mut Lanes) -> Vec<Sealed> {
    let mut due = Vec::new();
    lanes.take_due(&mut due);
    due.into_iter().map(|(sealed, _)| sealed).collect()
}

/// Record `n` has the value `n` and one of seven keys, or none.
fn with_record<T>(number: u32, use_it: impl FnOnce(&NewRecord<'_>) -> T) -> T {
    let (value, key) = (number.to_be_bytes(), [(number % 8) as u8]);
    let record = NewRecord::new(&value);
    use_it(&if key == [7] { record } else { record.key(&key) })
}

#[derive(Default)]
struct Topic {
    partitions: u32,
    stored: BTreeMap<u32, Vec<u32>>,
    last_of_key: BTreeMap<Vec<u8>, u32>,
}

impl Topic {
    fn answer(&mut self, lanes: &mut Lanes, sealed: Sealed) {
        if lanes.partitions() != self.partitions {
            return lanes.keep_misplaced(sealed);
        }
        let partition = sealed.ticket.partition().unwrap();
        let log = self.stored.entry(partition).or_default();
        let offset = log.len() as u64;
        for record in sealed.batch.records() {
            let number = u32::from_be_bytes(record.value().try_into().unwrap());
            if let Some(key) = record.key() {
                assert_eq!(partition, partition_for_key(key, self.partitions));
                assert!(self.last_of_key.insert(key.into(), number) < Some(number));
            }
            log.push(number);
        }
        lanes.answer(
            sealed,
            Outcome::Answered(Ok(Stored::At { partition, offset })),
        );
    }
}

#[test]
fn keys_keep_their_order_and_receipts_their_records_while_partitions_are_added() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut topic = Topic {
            partitions: 1,
            ..Default::default()
        };
        let mut lanes = Lanes::new(1, &options(random.usize(1..100)));
        let (mut singles, mut batches, mut in_flight) = (Vec::new(), Vec::new(), Vec::new());
        let mut sent = 0;
        while !lanes.is_finished() {
            lanes.is_closed = sent >= 300;
            match random.u8(..40) {
                0 => topic.partitions += 1,
                1..15 if !lanes.is_closed => {
                    let push = |record: &NewRecord<'_>| {
                        lanes.push(Target::default(), record, Receipt::new)
                    };
                    singles.push((sent, with_record(sent, push)));
                    sent += 1;
                }
                15..17 if !lanes.is_closed => {
                    let (mut builder, count) = (BatchBuilder::new(), random.u32(1..40));
                    (sent..sent + count)
                        .for_each(|n| with_record(n, |record| builder.push(record)));
                    let runs = lanes.push_batch(Target::default(), &builder.finish());
                    batches.push((sent, count, BatchReceipt::new(runs)));
                    sent += count;
                }
                17..25 => in_flight.extend(take_due(&mut lanes)),
                _ if lanes.needs_layout() => lanes.change_layout(topic.partitions),
                _ if !in_flight.is_empty() => topic.answer(&mut lanes, in_flight.remove(0)),
                _ => {}
            }
        }

        assert_eq!(topic.stored.values().flatten().count(), sent as usize);
        for (number, receipt) in singles {
            let Some(Ok(Stored::At { partition, offset })) = receipt.now_or_never() else {
                panic!("seed {seed}: record {number} is not stored");
            };
            assert_eq!(topic.stored[&partition][offset as usize], number);
        }
        for (first, count, receipt) in batches {
            let placements = receipt.now_or_never().unwrap().unwrap().placements;
            assert_eq!(
                placements.iter().map(|placed| placed.count).sum::<u32>(),
                count
            );
            for placed in placements {
                for place in 0..placed.count {
                    let index = placed.record_indexes.get(place as usize).unwrap_or(&place);
                    let offset = placed.base_offset as usize + place as usize;
                    assert_eq!(topic.stored[&placed.partition][offset], first + index);
                }
            }
        }
    }
}

#[test]
fn keyless_records_gather_behind_those_in_flight_however_many_partitions_there_are() {
    let mut lanes = Lanes::new(1_000, &options(1 << 20));
    let mut in_flight = Vec::new();
    for _ in 0..100 {
        lanes.push(Target::default(), &NewRecord::new("v"), |_, _| ());
        in_flight.extend(take_due(&mut lanes));
    }
    let [first, second] = in_flight.try_into().ok().unwrap();
    let next_partition = (second.ticket.partition().unwrap() + 1) % 1_000;
    lanes.answer(
        first,
        Outcome::Answered(Ok(Stored::Delayed { due_time_ms: 0 })),
    );
    let [third] = take_due(&mut lanes).try_into().ok().unwrap();
    assert_eq!(third.batch.count(), 98);
    assert_eq!(third.ticket.partition(), Some(next_partition));
}

#[test]
fn a_failure_frees_the_buffer_and_is_reported_once() {
    let options = ProducerOptions {
        buffer_bytes: 10,
        ..Default::default()
    };
    let mut lanes = Lanes::new(1, &options);
    for _ in 0..2 {
        lanes.push(Target::default(), &NewRecord::new("value"), |_, _| ());
    }
    assert!(!lanes.has_room());
    let sealed = take_due(&mut lanes).remove(0);
    lanes.answer(
        sealed,
        Outcome::Answered(Err(Error::new(ErrorReason::DiskFull, "full"))),
    );
    assert!(lanes.has_room());
    assert_eq!(
        lanes.take_failure().unwrap_err().message(),
        "2 records failed: full"
    );
    assert_eq!(lanes.take_failure(), Ok(()));
}
