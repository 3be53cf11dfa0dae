//! Groups through a plain stub, across crashes and changes of leader.

mod stub;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stratalog_api::v1::*;
use stratalog_tests::{Cluster, eventually, wait_until};

use stub::{Stub, numbers};

/// A cluster with topic `t` and group `g`.
fn with_group(nodes: u32, topic: &str, group: &str) -> Cluster {
    let cluster = Cluster::start(nodes);
    cluster.cli(&format!("topic create t {topic}")).ok();
    cluster.cli(&format!("group create g -t t {group}")).ok();
    cluster
}

/// Produces numbers, each under the key that is its remainder by `keys`.
fn produce(cluster: &Cluster, values: Range<u64>, keys: u64) {
    let lines: String = values
        .map(|value| format!("{}:{value}\n", value % keys))
        .collect();
    cluster.cli("produce t --key-separator :").stdin(lines).ok();
}

/// The node that leads the shard of group `g`.
fn group_leader(cluster: &Cluster) -> u32 {
    eventually("the group's leader", || {
        let shards = cluster.cli("topic describe __groups").json();
        let shards = shards["partitions"].as_array()?;
        let shard = stratalog_api::partition_for_key(b"g", shards.len() as u32);
        Some(shards[shard as usize]["leader"].as_u64()? as u32)
    })
}

fn restart(cluster: &mut Cluster) {
    cluster.kill_all();
    cluster.start_all();
}

fn assert_key_order(values: &[u64], keys: u64) {
    let mut last = BTreeMap::new();
    for &value in values {
        assert!(
            last.insert(value % keys, value)
                .is_none_or(|last| last < value),
            "{value} is late"
        );
    }
}

#[test]
fn a_stream_and_its_leases_outlast_the_leader() {
    for mode in ["ordered", "keyed"] {
        let mut cluster = with_group(3, "", &format!("--mode {mode}"));
        produce(&cluster, 0..600, 50);
        let leader = group_leader(&cluster);
        let stub = Stub::at(&cluster, leader % 3 + 1);
        let mut stream = stub.subscribe("a", 40);
        let mut all = stub.read(&mut stream, 40);
        cluster.node_mut(leader).kill();
        stub.done(&all).unwrap();
        produce(&cluster, 600..1_000, 50);
        while all.len() < 1_000 {
            let got = stub.read(&mut stream, 1);
            stub.done(&got).unwrap();
            all.extend(got);
        }
        assert!(all.iter().all(|got| got.attempt == 1));
        assert_key_order(&numbers(&all), 50);
        assert_eq!((all.len(), stub.describe().lag), (1_000, 0));
    }
}

#[test]
fn a_cut_off_consumers_records_return_under_a_new_leader_and_are_freed() {
    let mut cluster = with_group(3, "-p 1 --retention consumed", "--mode shared --lease 2s");
    produce(&cluster, 0..5, 5);
    let leader = group_leader(&cluster);
    let lost = Stub::at(&cluster, leader).receive("gone", 5, 10_000);
    cluster.node_mut(leader).kill();
    let stub = Stub::at(&cluster, leader % 3 + 1);
    for _ in &lost {
        let got = stub.receive("b", 5, 30_000);
        assert_eq!((got.len(), got[0].attempt), (1, 2));
        stub.done(&got).unwrap();
    }
    let refusal = stub.done(&lost).unwrap_err();
    assert_eq!(
        (refusal.reason(), refusal.refused().len()),
        (ErrorReason::LeaseLost, lost.len())
    );
    wait_until("the records to be freed", || {
        cluster.cli("topic describe t").json()["partitions"][0]["start_offset"] == lost.len()
    });
}

#[test]
fn a_new_member_takes_over_from_a_slow_one_who_is_fenced() {
    let cluster = with_group(1, "-p 2", "--lease 2s");
    produce(&cluster, 0..40, 40);
    let stub = Stub::at(&cluster, 1);
    let mut slow = stub.subscribe("slow", 100);
    let held = stub.read(&mut slow, 40);
    let mut new = stub.subscribe("new", 100);
    let taken = stub.read(&mut new, 1);
    assert_eq!((taken[0].offset, taken[0].attempt), (0, 1));
    let (moved, kept): (Vec<_>, Vec<_>) = held
        .iter()
        .partition(|got| got.partition == taken[0].partition);
    assert_eq!(
        stub.done(moved).unwrap_err().reason(),
        ErrorReason::LeaseLost
    );
    // These were held for longer than a lease, by a stream that is open.
    assert_eq!(stub.done(kept.clone()).unwrap().settled, kept.len() as u64);
}

#[test]
fn delivery_goes_on_when_prefetched_records_are_deleted() {
    let cluster = with_group(1, "-p 1", "--mode shared");
    produce(&cluster, 0..10, 10);
    let stub = Stub::at(&cluster, 1);
    let mut stream = stub.subscribe("a", 3);
    stub.read(&mut stream, 3);
    cluster.cli("topic trim t --before 8 --yes").ok();
    assert_eq!(numbers(&stub.read(&mut stream, 2)), [8, 9]);
    assert_eq!(stub.describe().lost, 8);
}

#[test]
fn a_seek_back_fails_or_its_records_stay() {
    let cluster = with_group(1, "-p 1 --retention consumed", "");
    let stub = Stub::at(&cluster, 1);
    for round in 0..4 {
        let values = round * 10..round * 10 + 10;
        produce(&cluster, values.clone(), 1);
        stub.done(&stub.receive("a", 10, 10_000)).unwrap();
        // Pins rise and retention deletes once a second, so the seek meets each step of that.
        std::thread::sleep(std::time::Duration::from_millis(700 * round));
        let seek = cluster
            .cli(&format!("group seek g --to {}", values.start))
            .run();
        if seek.status.success() {
            std::thread::sleep(std::time::Duration::from_millis(1_200));
            let again = stub.receive("a", 10, 10_000);
            assert!(numbers(&again).into_iter().eq(values));
            stub.done(&again).unwrap();
        } else {
            seek.fails("was deleted");
        }
    }
    assert_eq!(stub.describe().lost, 0);
}

#[test]
fn a_record_that_crashes_consumers_is_dead_lettered_across_a_restart() {
    let mut cluster = with_group(1, "-p 1", "--mode shared --max-attempts 3");
    produce(&cluster, 0..6, 6);
    for crash in 1..=3 {
        let stub = Stub::at(&cluster, 1);
        let mut stream = stub.subscribe("a", 10);
        loop {
            let got = stub.read(&mut stream, 1);
            if let Some(poison) = got.iter().find(|got| got.value == "2") {
                assert_eq!(poison.attempt, crash);
                break;
            }
            stub.done(&got).unwrap();
        }
        if crash == 2 {
            restart(&mut cluster);
        }
    }
    let dead = cluster.cli("consume g.dlq -n 1").json();
    assert_eq!(
        (&dead["value"], &dead["headers"]["stratalog-dead-attempts"]),
        (&"2".into(), &"3".into())
    );
    assert_eq!(cluster.cli("consume t -g g --until end").ok(), "3\n4\n5\n");
}

#[test]
fn only_a_held_key_waits_while_consumers_come_and_go() {
    let cluster = with_group(1, "-p 1", "--mode keyed");
    produce(&cluster, 0..3_000, 30);
    let stub = Stub::at(&cluster, 1);
    let mut holder = stub.subscribe("holder", 1);
    let held = stub.read(&mut holder, 1);
    let mut finished = Vec::new();
    for visitor in (0..).map(|count| format!("visitor-{count}")) {
        if finished.len() == 2_900 {
            break;
        }
        let got = stub.receive(&visitor, 30, 10_000);
        let done = &got[..got.len().div_ceil(2).max(got.len().saturating_sub(3))];
        finished.extend(numbers(done));
        let done = done.iter().map(|got| got.receipt).collect();
        stub.ack(AckRequest {
            consumer: visitor,
            done,
            leave: true,
            ..Default::default()
        })
        .unwrap();
    }
    assert_key_order(&finished, 30);
    let blocker = stub.describe().blockers.remove(0);
    assert_eq!(
        (blocker.key, &*blocker.consumer, blocker.waiting),
        (Some("0".into()), "holder", 99)
    );
    stub.done(&held).unwrap();
    assert_eq!(numbers(&stub.read(&mut holder, 1)), [30]);
}

#[test]
fn of_200_000_records_only_the_unacknowledged_half_returns() {
    let mut cluster = with_group(1, "-p 1", "--mode shared");
    produce(&cluster, 0..200_000, 1);
    let stub = Stub::at(&cluster, 1);
    let mut stream = stub.subscribe("a", 200_000);
    let got = stub.read(&mut stream, 200_000);
    // In parts, so that an unoptimised broker on a busy machine answers each in time.
    for part in got.chunks(5_000) {
        stub.done(part.iter().step_by(2)).unwrap();
    }
    assert_eq!(stub.describe().lag, 100_000);
    restart(&mut cluster);
    let mut consumer = cluster.cli("consume t -g g --name a --until end").spawn();
    // The first thousand lost leases come alone, each after two syncs, which a busy disk makes slow.
    for count in (100..=1_000).step_by(100) {
        consumer.wait_for_stdout("more records", |printed| printed.lines().count() >= count);
    }
    let returned = consumer.wait().ok();
    let mut returned: Vec<u64> = returned.lines().map(|line| line.parse().unwrap()).collect();
    returned.sort_unstable();
    assert!(returned.into_iter().eq((1..200_000).step_by(2)));
}

#[test]
fn dead_letters_move_once_while_leaders_die() {
    let mut cluster = with_group(3, "", "--mode shared --ttl 1s");
    for round in 0..2 {
        produce(&cluster, round * 5_000..round * 5_000 + 5_000, 100);
        let leader = group_leader(&cluster);
        std::thread::sleep(std::time::Duration::from_millis(1_000));
        cluster.node_mut(leader).kill();
        cluster.node_mut(leader).start();
    }
    wait_until("all to expire", || {
        cluster.cli("group describe g").json()["lag"] == 0
    });
    let dead = cluster.cli("consume g.dlq -n 10000").ok();
    assert_eq!(dead.lines().collect::<BTreeSet<_>>().len(), 10_000);
    assert_eq!(
        cluster.cli("topic describe g.dlq").json()["partitions"][0]["end_offset"],
        10_000
    );
}

#[test]
fn keys_stay_in_order_when_partitions_are_added() {
    let cluster = with_group(1, "-p 2", "--mode keyed");
    produce(&cluster, 0..500, 20);
    cluster.cli("topic alter t --partitions 5").ok();
    produce(&cluster, 500..1_000, 20);
    let printed = cluster.cli("consume t -g g -n 1000").ok();
    assert_key_order(
        &printed
            .lines()
            .map(|line| line.parse().unwrap())
            .collect::<Vec<_>>(),
        20,
    );
}

#[test]
fn a_node_without_the_partitions_serves_their_records() {
    let cluster = with_group(3, "-p 6 --replicas 1", "--mode keyed");
    let stub = Stub::at(&cluster, 1);
    let mut stream = stub.subscribe("a", 0);
    let mut all = Vec::new();
    for round in 1..=3 {
        produce(&cluster, all.len() as u64..round * 200, 100);
        while all.len() < round as usize * 200 {
            let got = stub.read(&mut stream, 1);
            stub.done(&got).unwrap();
            all.extend(numbers(&got));
        }
    }
    assert_key_order(&all, 100);
}

#[test]
fn a_reply_fits_a_default_stub_and_the_rest_counts_no_attempt() {
    let cluster = with_group(1, "-p 1", "--mode shared");
    let line = "x".repeat(3 << 20) + "\n";
    cluster.cli("produce t").stdin(line.repeat(3)).ok();
    let stub = Stub::at(&cluster, 1);
    for offset in 0..3 {
        let got = stub.receive("a", 100, 0);
        assert_eq!((got.len(), got[0].offset, got[0].attempt), (1, offset, 1));
    }
}

#[test]
fn a_full_backlog_refuses_producers_until_it_shrinks() {
    let cluster = with_group(1, "-p 1", "--max-backlog 5");
    produce(&cluster, 0..5, 1);
    cluster.cli("produce t more").fails("backlog of group g");
    cluster.cli("consume t -g g -n 2").ok();
    wait_until("room", || {
        cluster.cli("produce t more").run().status.success()
    });
    cluster.cli("group delete g --yes").ok();
    produce(&cluster, 0..10, 1);
    cluster.cli("produce t more").ok();
}

#[test]
fn streams_end_with_their_cause() {
    let cluster = with_group(1, "", "");
    let stub = Stub::at(&cluster, 1);
    let joined = |name| {
        let mut stream = stub.subscribe(name, 0);
        assert!(
            stub.wait(stream.message())
                .unwrap()
                .unwrap()
                .membership
                .is_some()
        );
        stream
    };
    let (first, second) = (joined("a"), joined("a"));
    assert_eq!(stub.end_of(first), Some(ErrorReason::ConsumerReplaced));
    stub.ack(AckRequest {
        consumer: "a".into(),
        leave: true,
        ..Default::default()
    })
    .unwrap();
    assert_eq!(stub.end_of(second), None);
    let third = joined("a");
    cluster.cli("group delete g --yes").ok();
    assert_eq!(stub.end_of(third), Some(ErrorReason::GroupNotFound));
    cluster.cli("group create g -t t").ok();
    let fourth = joined("a");
    cluster.cli("topic delete t --yes").ok();
    assert_eq!(stub.end_of(fourth), Some(ErrorReason::TopicNotFound));
}

#[test]
fn dead_letters_cannot_go_round() {
    let cluster = with_group(1, "", "");
    cluster.cli("consume g.dlq -g g").fails("come back");
    cluster
        .cli("group create h -t g.dlq --dead-letter-topic t")
        .fails("come back");
    cluster.cli("group create h -t g.dlq").ok();
    cluster
        .cli("group alter h --dead-letter-topic t")
        .fails("come back");
}

#[test]
fn the_view_lists_groups_without_a_majority_and_is_rebuilt_when_deleted() {
    let mut cluster = with_group(3, "", "");
    produce(&cluster, 0..7, 7);
    let list = |cluster: &Cluster| {
        let stub = Stub::at(cluster, 1);
        let listed = stub.wait(
            stub.client
                .clone()
                .list_groups(ListGroupsRequest::default()),
        );
        listed.unwrap().into_inner().groups.remove(0)
    };
    list(&cluster);
    cluster.node_mut(1).kill();
    std::fs::remove_dir_all(cluster.directory().join("node-1/view")).unwrap();
    cluster.node_mut(1).start();
    wait_until("a fresh listing", || list(&cluster).lag == 7);
    cluster.node_mut(2).kill();
    cluster.node_mut(3).kill();
    let stale = list(&cluster);
    assert!(stale.lag == 7 && stale.stale_since_ms.is_some());
}
