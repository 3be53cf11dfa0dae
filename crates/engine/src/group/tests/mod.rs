//! A group, its one topic and a replica of its ledger, all in memory.

mod model;
mod stories;

use std::collections::BTreeMap;

use stratalog_api::v1::{AckRequest, DeadReason, Failure, GroupMode, GroupSettings, Receipt};

use super::*;
use crate::stored::{GroupMember, GroupTopic, Scan, Scanned, ScannedRun};

const TOPIC: u64 = 7;
/// The dead-letter topic, and the number that stands for its one partition.
const LETTERS_TOPIC: u64 = 8;
const LETTERS: u32 = u32::MAX;

fn log_of(topic: u64, partition: u32) -> u32 {
    if topic == TOPIC { partition } else { LETTERS }
}

#[derive(Clone, Copy)]
struct Record {
    key: u64,
    time_ms: u64,
    ttl_ms: Option<u64>,
}

/// A delivered record.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Got {
    tag: u64,
    lane: LaneId,
    partition: u32,
    offset: u64,
    attempt: u32,
}

impl Got {
    fn receipt(self) -> Receipt {
        Receipt {
            tag: self.tag,
            count: 1,
        }
    }

    /// An acknowledgement that also produces.
    fn producing(self) -> AckRequest {
        AckRequest {
            done: vec![self.receipt()],
            produce: vec![Default::default()],
            ..AckRequest::default()
        }
    }

    fn failure(self) -> Failure {
        Failure {
            receipt: Some(self.receipt()),
            error: "it broke".into(),
            delay_ms: None,
        }
    }
}

fn offsets(got: &[Got]) -> Vec<u64> {
    got.iter().map(|got| got.offset).collect()
}

fn settings(mode: GroupMode) -> GroupSettings {
    GroupSettings {
        mode: mode.into(),
        ..GroupSettings::default()
    }
}

struct World {
    group: Group,
    replica: Ledger,
    bounds: Bounds,
    now: Now,
    /// Each partition's start and records.
    partitions: Vec<(u64, Vec<Record>)>,
    letters: (u64, Vec<Record>),
    scans: Vec<(ScanTicket, Scan)>,
    /// Each stream's session, and the tag that it has read up to.
    streams: BTreeMap<String, (u64, u64)>,
    sessions: u64,
    /// Partition, offset, reason and attempts.
    dead: Vec<(u32, u64, DeadReason, u32)>,
    scanned_records: u64,
}

impl World {
    fn new(partitions: usize, settings: GroupSettings) -> Self {
        Self::bounded(partitions, settings, Bounds::default())
    }

    fn bounded(partitions: usize, settings: GroupSettings, bounds: Bounds) -> Self {
        let now = Now {
            steady_ms: 0,
            wall_ms: 1_000_000,
        };
        let definition = GroupDefinition {
            name: "g".into(),
            topics: vec![GroupTopic {
                id: TOPIC,
                name: "t".into(),
                starts: vec![0; partitions],
            }],
            settings: Some(settings),
            ..GroupDefinition::default()
        };
        let mut world = Self {
            group: Group::create(1, definition, bounds, now),
            replica: Ledger::new(1),
            bounds,
            now,
            partitions: vec![(0, Vec::new()); partitions],
            letters: (0, Vec::new()),
            scans: Vec::new(),
            streams: BTreeMap::new(),
            sessions: 0,
            dead: Vec::new(),
            scanned_records: 0,
        };
        world.settle();
        world
    }

    fn log(&self, partition: u32) -> &(u64, Vec<Record>) {
        (self.partitions.get(partition as usize)).unwrap_or(&self.letters)
    }

    fn show_extents(&mut self) {
        let letters = Source {
            topic: LETTERS_TOPIC,
            partition: 0,
        };
        let extent = Extent {
            end: self.letters.1.len() as u64,
            ..Extent::default()
        };
        if self.group.sources().any(|source| source == letters) {
            self.group.observe(letters, extent);
        }
        for (partition, (start, records)) in (0..).zip(&self.partitions) {
            let last_ttl = records.iter().rposition(|record| record.ttl_ms.is_some());
            let ttl_end = last_ttl.map_or(0, |last| last as u64 + 1);
            let extent = Extent {
                start: *start,
                end: records.len() as u64,
                ttl_end,
            };
            self.group.observe(
                Source {
                    topic: TOPIC,
                    partition,
                },
                extent,
            );
        }
    }

    fn add_partition(&mut self) {
        self.partitions.push((0, Vec::new()));
        self.group.add_topic(GroupTopic {
            id: TOPIC,
            name: "t".into(),
            starts: vec![0; self.partitions.len()],
        });
    }

    fn append(&mut self, partition: usize, key: u64, ttl_ms: Option<u64>) {
        let time_ms = self.now.wall_ms;
        self.partitions[partition].1.push(Record {
            key,
            time_ms,
            ttl_ms,
        });
    }

    fn produce(&mut self, partition: usize, keys: impl IntoIterator<Item = u64>) {
        keys.into_iter()
            .for_each(|key| self.append(partition, key, None));
        self.settle();
    }

    /// What the leader does after each event.
    fn step(&mut self) {
        self.group.dispatch();
        for change in self.group.take_changes() {
            self.replica.apply(&change.kind.unwrap());
        }
        self.scans
            .extend(std::iter::from_fn(|| self.group.next_scan()));
    }

    fn answer_scan(&mut self, index: usize) {
        let (ticket, scan) = self.scans.swap_remove(index);
        let (log, mut answer) = (log_of(scan.topic, scan.partition), Scanned::default());
        answer.start = self.log(log).0;
        if scan.from >= answer.start {
            answer.to = scan.to;
            self.scanned_records += scan.to - scan.from;
            for offset in scan.from..scan.to {
                let Record {
                    key,
                    time_ms,
                    ttl_ms,
                } = self.log(log).1[offset as usize];
                answer.runs.push(ScannedRun {
                    offset,
                    count: 1,
                    append_time_ms: time_ms,
                    ttl_ms,
                });
                answer.keys.extend(scan.keys.then_some(key));
            }
        }
        self.group.scanned(ticket, Some(&answer));
    }

    fn bury(&mut self) {
        let Some(burial) = self.group.next_burial(0, 1_000) else {
            return;
        };
        let copied = burial.records.iter().map(|(run, _)| run.clone()).collect();
        assert!(self.group.bury(&burial, copied, Vec::new()));
        for (run, death) in burial.records {
            let partition = log_of(burial.source.topic, burial.source.partition);
            for offset in run.clone() {
                let record = self.log(partition).1[offset as usize];
                let ttl_ms = None;
                self.letters.1.push(Record { ttl_ms, ..record });
            }
            self.dead
                .extend(run.map(|offset| (partition, offset, death.reason, death.attempts)));
        }
    }

    /// Answers a scan and makes a burial. Returns whether the group had asked for either.
    fn serve(&mut self) -> bool {
        if !self.scans.is_empty() {
            self.answer_scan(0);
        } else if !self.group.has_doomed() {
            return false;
        }
        self.bury();
        true
    }

    /// Does all that the group asks for.
    fn settle(&mut self) {
        self.show_extents();
        self.step();
        while self.serve() {
            self.step();
        }
    }

    /// Lets time pass, during which streams poll.
    fn tick(&mut self, ms: u64) {
        self.now.steady_ms += ms;
        self.now.wall_ms += ms;
        self.group.set_time(self.now);
        self.poll_all();
        self.group.tick();
    }

    fn pass(&mut self, ms: u64) {
        self.tick(ms);
        self.settle();
    }

    fn poll_all(&mut self) {
        for name in self.streams.keys().cloned().collect::<Vec<_>>() {
            self.member(&name)
                .inspect(|&member| self.group.hear(member));
        }
    }

    /// A new leader takes over, from a snapshot of the replica.
    fn fail_over(&mut self) {
        self.step();
        assert_eq!(self.replica.save(), self.group.ledger().save());
        let mut restored = Ledger::new(1);
        for change in self.replica.save() {
            restored.apply(&change.kind.unwrap());
        }
        assert_eq!(
            (restored.save(), restored.weight),
            (self.replica.save(), self.replica.weight)
        );
        self.replica = restored.clone();
        self.group = Group::resume(restored, self.bounds, self.now);
        self.scans.clear();
        self.poll_all();
    }

    fn subscribe(&mut self, name: &str, prefetch: u32) {
        self.sessions += 1;
        let session = self.sessions;
        let member = GroupMember {
            name: name.into(),
            session,
            prefetch,
            ..GroupMember::default()
        };
        self.group.join(member).unwrap();
        self.streams.insert(name.into(), (session, 0));
    }

    fn member(&self, name: &str) -> Option<MemberId> {
        self.group.member_by_session(self.streams.get(name)?.0)
    }

    fn crash(&mut self, name: &str) {
        self.member(name)
            .inspect(|&member| self.group.close(member, u64::MAX));
        self.streams.remove(name);
    }

    fn got(&self, member: MemberId, tags: Run) -> Vec<Got> {
        let mut got = Vec::new();
        for grant in self.group.grants(member, tags) {
            let (partition, attempt) = (log_of(grant.topic, grant.partition), grant.attempt);
            let tagged = (grant.tag..).zip(unpack(&grant.offsets).flatten());
            got.extend(tagged.map(|(tag, offset)| Got {
                tag,
                lane: grant.lane,
                partition,
                offset,
                attempt,
            }));
        }
        got
    }

    /// What a stream has been leased since it last read.
    fn read_now(&mut self, name: &str) -> Vec<Got> {
        let Some(member) = self.member(name) else {
            return Vec::new();
        };
        let from = std::mem::replace(
            &mut self.streams.get_mut(name).unwrap().1,
            self.group.next_tag(),
        );
        self.got(member, from..u64::MAX)
    }

    fn read(&mut self, name: &str) -> Vec<Got> {
        self.settle();
        self.read_now(name)
    }

    fn join(&mut self, name: &str) -> MemberId {
        let member = GroupMember {
            name: name.into(),
            ..GroupMember::default()
        };
        self.group.join(member).unwrap()
    }

    /// What a member without a stream is leased at once.
    fn receive_now(&mut self, member: MemberId, count: u64) -> Vec<Got> {
        self.group.want(member, 1, count);
        self.step();
        self.group.withdraw(member, 1);
        let tags = self.group.take_news().served.pop().unwrap_or_default().1;
        self.got(member, tags)
    }

    fn receive(&mut self, name: &str, count: u64) -> Vec<Got> {
        let member = self.join(name);
        self.settle();
        self.receive_now(member, count)
    }

    fn ack(&mut self, request: AckRequest) -> Acked {
        let acked = self.group.ack(&request).unwrap();
        self.settle();
        acked
    }

    fn done(&mut self, got: &[Got]) -> Acked {
        let done = got.iter().map(|got| got.receipt()).collect();
        self.ack(AckRequest {
            done,
            ..AckRequest::default()
        })
    }

    fn retry(&mut self, got: Got) -> Acked {
        self.ack(AckRequest {
            retry: vec![got.failure()],
            ..AckRequest::default()
        })
    }

    /// Has a stream acknowledge all that comes, and returns it.
    fn drain(&mut self, name: &str) -> Vec<Got> {
        let mut all = Vec::new();
        loop {
            let got = self.read(name);
            if got.is_empty() {
                return all;
            }
            assert_eq!(self.done(&got).refused, []);
            all.extend(got);
        }
    }

    fn lag(&self) -> u64 {
        self.group.summary().lag
    }
}
