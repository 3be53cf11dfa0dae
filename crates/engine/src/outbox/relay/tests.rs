//! Relays against a model of partitions, with everything going wrong that can.

use std::collections::{BTreeMap, HashMap, HashSet};

use fastrand::Rng;
use stratalog_api::{NewRecord, partition_for_key};

use super::*;

fn split(batch: &Batch, partitions: u32, seed: u64) -> Vec<(u32, Batch)> {
    let mut parts = BTreeMap::<u32, BatchBuilder>::new();
    for record in batch.records() {
        let by_key = record.key().map(|key| partition_for_key(key, partitions));
        let partition = by_key.unwrap_or((seed % u64::from(partitions)) as u32);
        parts.entry(partition).or_default().push_view(record);
    }
    let finish = |(partition, part): (u32, BatchBuilder)| (partition, part.finish());
    parts.into_iter().map(finish).collect()
}

/// Each topic's layouts; none when it is deleted.
#[derive(Clone)]
struct Catalog(Vec<Vec<u32>>);

impl Topics for Catalog {
    fn status(&self, topic_id: u64) -> TopicStatus {
        match self.0.get(topic_id as usize) {
            None => TopicStatus::NotYetKnown,
            Some(layouts) if layouts.is_empty() => TopicStatus::Deleted,
            Some(layouts) => TopicStatus::Layouts(layouts.clone()),
        }
    }
}

/// A topic id, a key, and a value that rises in the order of release.
type Stored = (u64, Option<Vec<u8>>, u64);

struct Leader {
    relay: Relay,
    catalog: Catalog,
    unanswered: Vec<Append>,
}

struct World {
    rng: Rng,
    now_ms: u64,
    catalog: Catalog,
    log: Vec<Vec<Parcel>>,
    progress: RelayProgress,
    /// The last one leads; the others have not noticed that they were deposed.
    leaders: Vec<Leader>,
    /// Appends that were reported as failed, and still arrive.
    strays: Vec<Append>,
    down: HashSet<(u64, u32)>,
    /// The layout that each partition has been sealed up to.
    seals: HashMap<(u64, u32), u32>,
    marks: HashMap<(u64, u32, u64), u64>,
    released: Vec<Stored>,
    stored: Vec<Stored>,
    undeliverable: Vec<Stored>,
}

impl World {
    fn new(seed: u64) -> World {
        let mut world = World {
            rng: Rng::with_seed(seed),
            now_ms: 0,
            catalog: Catalog(vec![vec![1], vec![3]]),
            log: Vec::new(),
            progress: RelayProgress::default(),
            leaders: Vec::new(),
            strays: Vec::new(),
            down: HashSet::new(),
            seals: HashMap::new(),
            marks: HashMap::new(),
            released: Vec::new(),
            stored: Vec::new(),
            undeliverable: Vec::new(),
        };
        world.elect(world.catalog.clone());
        world
    }

    fn elect(&mut self, catalog: Catalog) {
        if let Ok(relay) = Relay::resume(7, &self.progress, split, &catalog) {
            let unanswered = Vec::new();
            self.leaders.push(Leader {
                relay,
                catalog,
                unanswered,
            });
        }
        if self.leaders.len() > 2 {
            self.strays.extend(self.leaders.remove(0).unanswered);
        }
    }

    fn parcel(&mut self, topic_id: u64, partition: Option<u32>) -> Option<Parcel> {
        let layouts = &self.catalog.0[topic_id as usize];
        // The node that accepted it may have had an older catalog.
        let layout = *self.rng.choice(layouts.iter().rev().take(2))?;
        let mut builder = BatchBuilder::new();
        for _ in 0..self.rng.usize(1..5) {
            let value = self.released.len() as u64;
            let is_keyed = partition.is_none() && self.rng.u8(..4) > 0;
            let key = is_keyed.then(|| vec![self.rng.u8(..6)]);
            let bytes = value.to_be_bytes();
            builder.push(&NewRecord {
                key: key.as_deref(),
                ..NewRecord::new(&bytes)
            });
            self.released.push((topic_id, key, value));
        }
        let parcel = Parcel::new(topic_id, "t", layout, builder.finish());
        Some(Parcel {
            partition,
            ..parcel
        })
    }

    fn release(&mut self) {
        let mut parcels = Vec::new();
        for _ in 0..self.rng.usize(..4) {
            let topic_id = self.rng.u64(..self.catalog.0.len() as u64);
            let partition = (self.rng.u8(..8) == 0).then_some(0);
            parcels.extend(self.parcel(topic_id, partition));
        }
        self.log.push(parcels);
    }

    fn deliver(&mut self, append: &Append) -> Answer {
        let ticket = append.ticket;
        let target = (ticket.topic_id, ticket.partition);
        let is_deleted = self.catalog.0[ticket.topic_id as usize].is_empty();
        if ticket.is_undeliverable() {
            assert!(is_deleted, "{ticket:?} gives up on a topic that exists");
        } else if is_deleted || self.down.contains(&target) {
            return Answer::Failed;
        }
        let mark = self
            .marks
            .entry((target.0, target.1, ticket.lane()))
            .or_default();
        if self
            .seals
            .get(&target)
            .is_some_and(|&seal| ticket.layout < seal)
        {
            return Answer::Sealed(*mark);
        }
        if *mark == append.expected_mark && !append.batch.is_empty() {
            *mark = append.new_mark;
            for record in append.batch.records() {
                let value = u64::from_be_bytes(record.value().try_into().unwrap());
                let stored = (ticket.topic_id, record.key().map(Vec::from), value);
                if ticket.is_undeliverable() {
                    assert_eq!(
                        record.header("stratalog-dead-reason").unwrap(),
                        b"topic-deleted"
                    );
                    self.undeliverable.push(stored);
                } else {
                    if let Some(key) = record.key() {
                        let partition = partition_for_key(key, ticket.layout);
                        assert_eq!(ticket.partition, partition, "a key is misplaced");
                    }
                    self.stored.push(stored);
                }
            }
        }
        Answer::Mark(*mark)
    }

    fn read(&mut self, leader: usize) {
        let is_current = leader + 1 == self.leaders.len();
        let Leader {
            relay,
            catalog,
            unanswered,
        } = &mut self.leaders[leader];
        relay.park_slow(self.now_ms);
        for wanted in [Relay::wants_next, Relay::wants_again] {
            let Some(offset) = wanted(relay) else {
                continue;
            };
            assert!(!is_current || offset >= self.progress.keep_from);
            if let Some(parcels) = self.log.get(offset as usize) {
                let _ = relay.offer(offset, parcels, catalog, self.now_ms);
            }
        }
        unanswered.extend(std::iter::from_fn(|| relay.next_append()));
    }

    fn answer(&mut self, leader: usize, is_lossy: bool) {
        let unanswered = &mut self.leaders[leader].unanswered;
        let Some(index) = self.rng.choice(0..unanswered.len()) else {
            return;
        };
        let append = unanswered.swap_remove(index);
        let answer = if is_lossy && self.rng.u8(..8) == 0 {
            self.strays.push(append.clone());
            Answer::Failed
        } else {
            self.deliver(&append)
        };
        let Leader { relay, catalog, .. } = &mut self.leaders[leader];
        relay.answered(&append, answer, catalog);
    }

    fn seal(&mut self, topic_id: u64, partition: u32) {
        if let Some(&layout) = self.catalog.0[topic_id as usize].last() {
            self.seals.insert((topic_id, partition), layout);
        }
    }

    fn step(&mut self) {
        self.now_ms += self.rng.u64(..10);
        let leader = self.rng.usize(..self.leaders.len());
        let topic_id = self.rng.u64(..self.catalog.0.len() as u64);
        let layouts = &mut self.catalog.0[topic_id as usize];
        let partition = self.rng.u32(..*layouts.last().unwrap_or(&1));
        match self.rng.u32(..1000) {
            0..3 => layouts.extend(layouts.last().map(|last| last + 1 + partition % 2)),
            3 if topic_id > 0 => layouts.clear(),
            4 => self.catalog.0.push(vec![2]),
            5..10 => self.elect(self.leaders[leader].catalog.clone()),
            10..20 => drop(self.down.insert((topic_id, partition))),
            20..50 => drop(self.down.remove(&(topic_id, partition))),
            50..100 => self.seal(topic_id, partition),
            100..120 => self.leaders[leader].catalog = self.catalog.clone(),
            120..140 => self.record_progress(),
            140..160 => drop(self.strays.pop().map(|stray| self.deliver(&stray))),
            160..260 => self.release(),
            260..600 => self.read(leader),
            _ => self.answer(leader, true),
        }
    }

    fn record_progress(&mut self) {
        self.progress = self.leaders.last().unwrap().relay.progress();
    }

    /// Runs the leader until it has done all that it can.
    fn drain(&mut self) {
        let leader = self.leaders.len() - 1;
        self.leaders[leader].catalog = self.catalog.clone();
        for _ in 0..100 * self.log.len() {
            self.now_ms += 1;
            self.read(leader);
            self.answer(leader, false);
            self.record_progress();
            if self.progress.keep_from == self.log.len() as u64 {
                return;
            }
        }
    }

    fn heal(&mut self) {
        self.down.clear();
        for (topic_id, layouts) in self.catalog.0.clone().iter().enumerate() {
            for partition in 0..*layouts.last().unwrap_or(&0) {
                self.seal(topic_id as u64, partition);
            }
        }
        self.drain();
        for stray in std::mem::take(&mut self.strays) {
            self.deliver(&stray);
        }
    }

    fn check(&self) {
        assert_eq!(
            self.progress.keep_from,
            self.log.len() as u64,
            "it is stuck"
        );
        let mut seen = HashSet::new();
        for records in [&self.stored, &self.undeliverable] {
            let values: HashSet<_> = records.iter().map(|record| record.2).collect();
            assert_eq!(values.len(), records.len(), "a record is stored twice");
            seen.extend(values);
        }
        assert_eq!(seen.len(), self.released.len(), "a record is lost");
        let mut latest = HashMap::new();
        for record @ (topic_id, key, value) in &self.stored {
            assert_eq!(record, &self.released[*value as usize]);
            let before = latest.insert((topic_id, key), value);
            assert!(
                key.is_none() || before < Some(value),
                "a key is out of order"
            );
        }
    }
}

#[test]
fn every_record_arrives_once_and_in_key_order() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..2_000).for_each(|_| world.step());
        world.heal();
        world.check();
    }
}

#[test]
fn an_unavailable_partition_holds_up_no_other_and_catches_up() {
    let mut world = World::new(1);
    world.catalog.0[1] = vec![2];
    world.down.insert((1, 0));
    for index in 0..200 {
        let parcel = world.parcel(1, Some(index % 2)).unwrap();
        world.log.push(vec![parcel]);
    }
    world.drain();
    let healthy = world
        .log
        .iter()
        .skip(1)
        .step_by(2)
        .map(|item| item[0].count);
    assert_eq!(world.stored.len() as u32, healthy.sum());
    assert_eq!((world.progress.head, world.progress.keep_from), (200, 0));
    assert_eq!(world.leaders[0].relay.delivered_before(Some(1)), 0);
    assert_eq!(world.leaders[0].relay.delivered_before(Some(0)), 200);

    world.elect(world.catalog.clone());
    assert_eq!(world.leaders[1].relay.wants_next(), Some(200));
    world.heal();
    world.check();
    assert_eq!(world.leaders[1].relay.delivered_before(None), 200);
}

#[test]
fn a_silent_partition_is_parked_once_it_fills_the_budget() {
    let mut world = World::new(1);
    for _ in 0..200 {
        let parcel = world.parcel(0, None).unwrap();
        world.log.push(vec![parcel]);
    }
    (0..200).for_each(|_| world.read(0));
    assert_eq!(world.leaders[0].relay.wants_next(), None);
    world.now_ms += 250;
    (0..200).for_each(|_| world.read(0));
    assert_eq!(world.leaders[0].relay.wants_next(), Some(200));
    world.heal();
    world.check();
}
