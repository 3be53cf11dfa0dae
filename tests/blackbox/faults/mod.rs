//! The fault suite's own tests, a few of its rounds, and single faults told as stories.

mod checker;
mod clocks;
mod damage;
mod deletion;
mod disks;
mod load;
mod membership;
mod network;
mod retries;
mod rounds;

use std::path::PathBuf;

use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, partition};
use stratalog_client::{Batch, Error};
use stratalog_tests::faults::{check, read_replicas, unrest};
use stratalog_tests::{PATIENCE, Rig, did_not_run, eventually, files_under};

/// A running cluster whose nodes have disks, if this machine can make them.
fn with_disks(size: u32) -> Option<Rig> {
    let why_not = |why| did_not_run(format!("it needs root, to mount a disk image: {why}"));
    let mut rig = Rig::new(size, true).map_err(why_not).ok()?;
    rig.cluster.start_all();
    Some(rig)
}

/// Lines that are large enough to reach segment files.
fn lines(numbers: std::ops::Range<u32>) -> String {
    let line = |number| format!("record-{number:05}-{}\n", "x".repeat(1000));
    numbers.map(line).collect()
}

/// Produces `lines(numbers)` in small batches, so that they fill several segments.
fn fill(rig: &Rig, topic: &str, numbers: std::ops::Range<u32>) {
    let text = lines(numbers);
    for values in Vec::from_iter(text.lines()).chunks(10) {
        produce(rig, 1, request(topic, values)).unwrap();
    }
}

/// The segment files of a node that hold records of [`lines`].
fn segments(rig: &Rig, node: u32) -> Vec<PathBuf> {
    let mut files = files_under(&rig.cluster.node(node).data_dir.join("store/logs"));
    let has_records = |bytes: Vec<u8>| bytes.windows(7).any(|word| word == b"record-");
    files.retain(|file| std::fs::read(file).is_ok_and(has_records));
    files
}

fn request(topic: &str, values: &[&str]) -> v1::ProduceRequest {
    let record = |value: &&str| v1::Record {
        value: value.to_string().into(),
        ..Default::default()
    };
    v1::ProduceRequest {
        topic: topic.into(),
        batch: Batch::from_records(&Vec::from_iter(values.iter().map(record))).into_field(),
        ..Default::default()
    }
}

/// One try by a plain stub.
fn produce(rig: &Rig, node: u32, request: v1::ProduceRequest) -> Result<Vec<v1::Placement>, Error> {
    let mut stub = RecordServiceClient::new(rig.channel(node));
    let answer = rig.runtime().block_on(stub.produce(request))?;
    Ok(answer.into_inner().placements)
}

fn leader(rig: &Rig, topic: &str, partition: usize) -> u32 {
    let client = rig.client();
    eventually("a leader", || {
        let described = rig.runtime().block_on(client.describe_topic(topic)).ok()?;
        match described.partitions[partition].result.as_ref()? {
            partition::Result::State(state) => Some(state.leader),
            partition::Result::Error(_) => None,
        }
    })
}

/// Retries `probe`, and shows its last complaint if it never succeeds.
#[track_caller]
fn until_ok<T, E: std::fmt::Debug>(mut probe: impl FnMut() -> Result<T, E>) -> T {
    let began = std::time::Instant::now();
    eventually("a success", || match probe() {
        Err(why) if began.elapsed() > PATIENCE * 3 / 4 => panic!("gave up: {why:?}"),
        outcome => outcome.ok(),
    })
}

#[track_caller]
fn settle(rig: &Rig, members: &[u32]) {
    until_ok(|| unrest(rig, members).map_or(Ok(()), Err));
}

/// Asserts that the cluster settles with three equal replicas of each partition, and returns how
/// many records one copy of them all has.
#[track_caller]
fn replicated_records(rig: &Rig, members: &[u32]) -> usize {
    let replicas = until_ok(|| {
        settle(rig, members);
        read_replicas(rig, &rig.client())
    });
    let differences = check::replicas(&replicas);
    assert!(differences.is_empty(), "{differences:?}");
    let partitions = replicas.chunk_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition));
    let records = partitions.map(|copies| {
        assert_eq!(copies.len(), 3, "replicas of {}", copies[0].topic);
        copies[0].entries.len()
    });
    records.sum()
}
