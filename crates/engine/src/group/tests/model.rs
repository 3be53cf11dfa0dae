//! Random histories, checked against what consumers were promised.
//!
//! Windows are tiny, so that keys are parked, evicted and rescanned all the time, and scans and dead
//! letters are late. Operators seek, redrive and add partitions meanwhile.

use std::collections::BTreeSet;

use fastrand::Rng;
use stratalog_api::v1::GroupMode::{Keyed, Ordered, Shared};
use stratalog_api::v1::Overflow;

use super::*;
use crate::stored::RedrivePass;

const STREAMS: [&str; 3] = ["a", "b", "c"];
const PARTITIONS: usize = 2;
const MOST_PARTITIONS: usize = 4;

type Identity = (u32, u64);

struct Model {
    world: World,
    random: Rng,
    /// Every delivery, with its consumer and the mode that it came under.
    out: Vec<(&'static str, GroupMode, Got)>,
    done: BTreeSet<Identity>,
    /// Key order is promised until the group has been `shared`.
    keeps_order: bool,
    /// Where the partitions ended each time that one was added.
    seals: Vec<Vec<u64>>,
    /// Where each redrive began among the dead letters, and where the last one ended.
    redrives: Vec<u64>,
    /// For partitions that were sought: to where.
    sought: BTreeMap<u32, u64>,
}

fn identity(got: &Got) -> Identity {
    (got.partition, got.offset)
}

impl Model {
    fn is_live(&self, got: &Got) -> bool {
        self.world.group.ledger.leases.live.contains(got.tag)
    }

    fn is_over(&self, (partition, offset): Identity) -> bool {
        self.done.contains(&(partition, offset))
            || offset < self.world.log(partition).0
            || self.sought.get(&partition).is_some_and(|&to| offset < to)
            || self
                .world
                .dead
                .iter()
                .any(|dead| (dead.0, dead.1) == (partition, offset))
    }

    fn deliver(&mut self, name: &'static str, deliveries: Vec<Got>) {
        let mode = self.world.group.mode();
        for got in deliveries {
            assert!(
                !self.done.contains(&identity(&got)),
                "{got:?} after its acknowledgement"
            );
            assert!(
                !self
                    .world
                    .dead
                    .iter()
                    .any(|dead| (dead.0, dead.1) == identity(&got)),
                "{got:?} is dead"
            );
            assert!(self.sought.get(&got.partition) <= Some(&got.offset));
            self.check_seals(&got);
            let records = &self.world.log(got.partition).1;
            let record = records[got.offset as usize];
            let expiry = record.ttl_ms.map_or(u64::MAX, |ttl| record.time_ms + ttl);
            assert!(self.world.now.wall_ms < expiry, "{got:?} has expired");

            let live = self
                .out
                .iter()
                .filter(|(_, _, other)| other.lane == got.lane && self.is_live(other));
            let mut held_in_order = BTreeSet::new();
            for &(holder, _, other) in live {
                assert_ne!(other.offset, got.offset, "two leases");
                assert!(mode != Ordered || holder == name, "two owners");
                held_in_order.extend((mode == Ordered).then_some(other.offset));
            }
            let lane = &self.world.group.lanes[&got.lane];
            let mut redrives = self.redrives.iter().filter(|_| got.partition == LETTERS);
            let first = redrives.rfind(|&&first| first <= got.offset).unwrap_or(&0);
            for earlier in (*first..got.offset).filter(|_| self.keeps_order && record.key != 0) {
                let is_behind = records[earlier as usize].key != record.key
                    || self.is_over((got.partition, earlier))
                    || held_in_order.contains(&earlier)
                    || lane.doomed.contains(earlier);
                assert!(is_behind, "{got:?} overtakes {earlier}");
            }
            self.out.push((name, mode, got));
        }
    }

    /// A seek can reopen records behind others that are open already, so it ends this promise.
    fn check_seals(&self, got: &Got) {
        if !self.keeps_order || !self.sought.is_empty() || got.partition == LETTERS {
            return;
        }
        let is_passed = |ends: &&Vec<u64>| ends.get(got.partition as usize) <= Some(&got.offset);
        for ends in self.seals.iter().filter(is_passed) {
            for (partition, &end) in (0..).zip(ends) {
                let is_over = (0..end).all(|offset| self.is_over((partition, offset)));
                assert!(is_over, "{got:?} passes the seals {ends:?}");
            }
        }
    }

    fn add_partition(&mut self) {
        let world = &mut self.world;
        let ends = world.partitions.iter().map(|log| log.1.len() as u64);
        self.seals.push(ends.collect());
        world.group.set_seals(TOPIC, self.seals.clone());
        world.add_partition();
        world.show_extents();
    }

    fn seek(&mut self, partition: u32) {
        let (start, records) = self.world.log(partition);
        let (to, topic) = (self.random.u64(*start..=records.len() as u64), TOPIC);
        let target = BTreeMap::from([(Source { topic, partition }, to)]);
        self.world.group.seek(&target, None, false);
        let is_sought = |got: &Got| got.partition == partition;
        let mut held = self.out.iter().filter(|(_, _, got)| self.is_live(got));
        assert!(!held.any(|(_, _, got)| is_sought(got)));
        self.out.retain(|(_, _, got)| !is_sought(got));
        self.done.retain(|done| done.0 != partition);
        self.world.dead.retain(|dead| dead.0 != partition);
        self.sought.insert(partition, to);
    }

    fn redrive(&mut self) {
        let first = self.redrives[self.redrives.len() - 1];
        let end = self.world.letters.1.len() as u64;
        if first < end {
            let pass = RedrivePass {
                topic: LETTERS_TOPIC,
                ends: vec![end],
                ..RedrivePass::default()
            };
            let found = BTreeMap::from([(("t".into(), String::new(), 0), first)]);
            self.world.group.redrive(pass, &found);
            self.world.show_extents();
            self.redrives.push(end);
        }
    }

    fn step(&mut self) {
        self.world.step();
        self.read_streams();
    }

    fn read_streams(&mut self) {
        for name in STREAMS {
            let got = self.world.read_now(name);
            self.deliver(name, got);
        }
    }

    fn answer(&mut self, index: usize, verdict: u32) {
        let (name, mode, got) = self.out[index];
        let was_live = self.is_live(&got);
        let mut request = AckRequest::default();
        match verdict {
            0 => request.retry.push(got.failure()),
            1 => request.reject.push(got.failure()),
            2 => request.release.push(got.receipt()),
            3 => request.extend.push(got.receipt()),
            _ => request.done.push(got.receipt()),
        }
        let by_position = self.out.iter().filter(|&&(holder, under, earlier)| {
            (holder, mode, under, earlier.lane) == (name, Ordered, Ordered, got.lane)
                && earlier.tag < got.tag
                && self.is_live(&earlier)
        });
        let by_position: Vec<_> = by_position
            .map(|(_, _, earlier)| identity(earlier))
            .collect();
        let acked = self.world.group.ack(&request).unwrap();
        assert_eq!(acked.response.settled > 0, was_live);
        if verdict > 3 && was_live {
            self.done
                .extend(by_position.into_iter().chain([identity(&got)]));
        } else if verdict > 3 && acked.refused.is_empty() {
            let lane = self.world.replica.lanes.get(&got.lane);
            let is_doomed = lane.and_then(|lane| lane.marks.get(&got.offset));
            assert!(self.is_over(identity(&got)) || is_doomed.is_some_and(|mark| mark.doom != 0));
        }
    }

    fn act(&mut self, may_share: bool, may_seek: bool) {
        let (world, random) = (&mut self.world, &mut self.random);
        let partitions = world.partitions.len();
        let (name, partition) = (STREAMS[random.usize(..3)], random.usize(..partitions));
        match random.u32(..200) {
            0..12 => {
                let keys = [2, 6, 30][random.usize(..3)];
                for _ in 0..random.usize(..12) {
                    let ttl_ms = (random.u32(..40) == 0).then(|| random.u64(..3_000));
                    world.append(partition, random.u64(..keys), ttl_ms);
                }
                world.show_extents();
            }
            12..18 => world.subscribe(name, random.u32(1..12)),
            18..20 => world.crash(name),
            20..34 => world.tick(random.u64(..600)),
            34..36 => {
                world.fail_over();
                world.group.set_seals(TOPIC, self.seals.clone());
                world.show_extents();
            }
            36..38 => {
                let mode =
                    [Keyed, Keyed, Ordered, Shared][random.usize(..3 + usize::from(may_share))];
                self.keeps_order &= mode != Shared;
                world.group.alter(settings(mode)).unwrap();
            }
            38 if random.bool() => {
                let (start, records) = &mut world.partitions[partition];
                *start = (*start + random.u64(..15)).min(records.len() as u64);
                world.show_extents();
            }
            39 => drop(world.group.skip(Target::default(), None)),
            40..44 => {
                let member = world.join("r");
                let got = world.receive_now(member, random.u64(1..6));
                self.read_streams();
                self.deliver("r", got);
            }
            44..56 => world.bury(),
            56..96 if !world.scans.is_empty() => {
                world.answer_scan(random.usize(..world.scans.len()))
            }
            96..100 if !self.out.is_empty() => {
                let (index, verdict) = (random.usize(..self.out.len()), random.u32(..8));
                self.answer(index, verdict);
            }
            100 if partitions < MOST_PARTITIONS && random.bool() => self.add_partition(),
            101 if may_seek => self.seek(partition as u32),
            102 => self.redrive(),
            _ => {
                let live = (0..self.out.len()).filter(|&index| self.is_live(&self.out[index].2));
                let live: Vec<_> = live.collect();
                if let Some(index) = self.random.choice(live) {
                    let verdict = self.random.u32(..20);
                    self.answer(index, verdict);
                }
            }
        }
        self.step();
    }

    /// With one healthy consumer left, every record must end, in exactly one way.
    fn drain(mut self) {
        self.world.crash("b");
        self.world.crash("c");
        self.world.subscribe("a", 20);
        for round in 0.. {
            assert!(
                round < 3_000,
                "no progress: {:#?}",
                self.world.group.describe()
            );
            self.world.tick(300);
            self.step();
            while self.world.serve() {
                self.step();
            }
            if self.world.lag() == 0 {
                break;
            }
            for index in 0..self.out.len() {
                if self.is_live(&self.out[index].2) {
                    self.answer(index, 4);
                }
            }
        }
        let mut total = self.redrives[self.redrives.len() - 1];
        assert!((0..total).all(|offset| self.is_over((LETTERS, offset))));
        for (partition, (_, records)) in (0..).zip(&self.world.partitions) {
            total += records.len() as u64;
            assert!((0..records.len() as u64).all(|offset| self.is_over((partition, offset))));
        }
        let ledger = &self.world.replica;
        assert_eq!(ledger.dead_lettered, self.world.letters.1.len() as u64);
        if self.sought.is_empty() {
            let ended = self.done.len() as u64 + ledger.dead_lettered + ledger.lost;
            assert_eq!(ended, total);
        }
        assert!(!ledger.lanes.values().any(|lane| lane.is_redrive()));
        assert_eq!((ledger.weight, ledger.leases.live.len()), (0, 0));
    }
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut set = GroupSettings {
        lease_ms: Some(1_500),
        backoff_ms: vec![0, 100, 2_000],
        max_attempts: Some(random.u32(..5)),
        ..settings([Ordered, Keyed, Keyed, Shared][random.usize(..4)])
    };
    if random.u32(..5) == 0 {
        (set.max_backlog, set.overflow) = (Some(40), Overflow::DeadLetter.into());
    }
    let window = [4, 12, 64][random.usize(..3)];
    let weight = [600, 1 << 20][random.usize(..2)];
    let (keeps_order, may_share) = (set.mode() != Shared, random.u32(..4) == 0);
    let world = World::bounded(
        PARTITIONS,
        set,
        Bounds {
            window,
            least_lane_window: window,
            weight,
        },
    );
    let mut model = Model {
        world,
        random,
        out: Vec::new(),
        done: BTreeSet::new(),
        keeps_order,
        seals: Vec::new(),
        redrives: vec![0],
        sought: BTreeMap::new(),
    };
    (0..800).for_each(|_| model.act(may_share, seed.is_multiple_of(3)));
    model.drain();
}

#[test]
fn random_histories_keep_every_promise() {
    let seeds = std::env::var("STRATALOG_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        assert!(
            std::panic::catch_unwind(|| run(seed)).is_ok(),
            "seed {seed}"
        );
    }
}
