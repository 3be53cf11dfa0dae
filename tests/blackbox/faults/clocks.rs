//! Clocks that are wrong, or that step.

use std::time::Duration;

use stratalog_tests::{Flow, Node};

use super::*;

fn append_times(rig: &Rig) -> Vec<u64> {
    let request = v1::FetchRequest {
        topic: "t".into(),
        ..Default::default()
    };
    let node = leader(rig, "t", 0);
    let mut stub = RecordServiceClient::new(rig.channel(node));
    let reply = rig.runtime().block_on(stub.fetch(request)).unwrap();
    let batches = reply.into_inner().batches.into_iter();
    batches.map(|batch| batch.append_time_ms).collect()
}

#[test]
fn append_times_never_go_back_when_every_clock_steps_or_the_host_sleeps() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    for step in [0, 3600, -3600, 0] {
        (1..=3).for_each(|id| rig.shim(id).step_clock(step));
        std::thread::sleep(Duration::from_millis(500));
        rig.cluster.cli("produce t a").ok();
    }
    rig.cluster.nodes_mut().iter_mut().for_each(Node::pause);
    std::thread::sleep(Duration::from_secs(2));
    rig.cluster.nodes_mut().iter_mut().for_each(Node::resume);
    rig.cluster.cli("produce t a").ok();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 5);
    let times = append_times(&rig);
    assert!(times.is_sorted(), "{times:?}");
    assert!(
        times[4] - times[0] > 3_000_000,
        "no clock stepped: {times:?}"
    );
}

#[test]
fn one_wrong_clock_is_outvoted_even_on_the_leader() {
    let rig = Rig::start(3);
    (rig.cluster
        .cli("topic create t --partitions 1 --retention 30m"))
    .ok();
    settle(&rig, &[1, 2, 3]);
    for step in [0, 3600, -3600] {
        rig.shim(leader(&rig, "t", 0)).step_clock(step);
        // Long enough for retention to look.
        std::thread::sleep(Duration::from_millis(1500));
        rig.cluster.cli("produce t a").ok();
        (1..=3).for_each(|id| rig.shim(id).heal());
    }
    let times = append_times(&rig);
    assert_eq!(times.len(), 3);
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");
    assert!(times[2] - times[0] < 1_000_000, "{times:?}");
}

#[test]
fn slow_links_do_not_set_the_clock_back() {
    let rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    let leader = leader(&rig, "t", 0);
    let slow = Flow::Slow(Duration::from_millis(600));
    (1..=3).for_each(|from| rig.network.set_flow(from, leader, slow));
    std::thread::sleep(Duration::from_secs(2));
    let before = jiff::Timestamp::now().as_millisecond() as u64;
    until_ok(|| produce(&rig, leader, request("t", &["a"])));
    rig.network.heal();
    assert!(append_times(&rig)[0] + 1 >= before);
}

#[test]
fn a_node_that_starts_with_a_slow_clock_while_another_is_down_takes_the_clusters_time() {
    let mut rig = Rig::start(3);
    rig.cluster
        .cli("topic create t --partitions 1 --replicas 1")
        .ok();
    settle(&rig, &[1, 2, 3]);
    let slow = leader(&rig, "t", 0);
    rig.cluster.node_mut(slow % 3 + 1).kill();
    rig.cluster.node_mut(slow).kill();
    rig.shim(slow).step_clock(-3600);
    rig.cluster.node_mut(slow).start();
    let before = jiff::Timestamp::now().as_millisecond() as u64;
    rig.cluster.cli("produce t a").ok();
    let behind = before.saturating_sub(append_times(&rig)[0]);
    assert!(behind < 1_000_000, "{behind} ms");
}
