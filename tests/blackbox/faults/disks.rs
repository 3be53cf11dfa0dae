//! Disks that are full, fail, hang or lose power.

use std::time::Duration;

use stratalog_client::v1::ErrorReason;
use stratalog_tests::{Flow, Shim, cli, wait_until};

use super::*;

#[test]
fn a_full_disk_refuses_records_and_nothing_else_also_after_a_restart() {
    let Some(mut rig) = with_disks(1) else { return };
    for topic in ["t", "probe", "spare"] {
        rig.cluster
            .cli(&format!("topic create {topic} --partitions 1"))
            .ok();
    }
    fill(&rig, "t", 0..100);
    rig.cluster.cli("group create g --topic t").ok();
    rig.fill_disk(1);
    let mut probes = 0;
    for read in [0..30, 30..60] {
        let refusal = eventually("a refusal", || {
            let answer = produce(&rig, 1, request("probe", &["x"]));
            probes += usize::from(answer.is_ok());
            answer.err()
        });
        assert_eq!(refusal.reason(), ErrorReason::DiskFull, "{refusal}");
        assert!(!refusal.is_outcome_unknown());
        assert_eq!(rig.cluster.cli("consume t --until end").ok(), lines(0..100));
        assert_eq!(rig.cluster.cli("consume t -g g -n 30").ok(), lines(read));
        rig.cluster.node_mut(1).kill();
        rig.cluster.node_mut(1).start();
    }
    rig.cluster.cli("topic delete spare --yes").ok();
    rig.cluster.cli("topic trim t --before 10 --yes").ok();

    rig.free_disk(1);
    until_ok(|| produce(&rig, 1, request("probe", &["x"])));
    let stored = rig.cluster.cli("consume probe --until end").ok();
    assert_eq!(stored.lines().count(), probes + 1);
    let rest = rig.cluster.cli("consume t -g g --until end").ok();
    assert_eq!(rest, lines(60..100));
}

#[test]
fn one_full_disk_of_three_stops_no_writes_and_catches_up() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 3").ok();
    rig.fill_disk(2);
    wait_until("the full disk to be reported", || {
        let status = rig.cluster.cli("cluster status").json();
        status["nodes"][1]["problems"][0].is_string() && status["nodes"][1]["leaders"] == 0
    });
    rig.cluster.cli("produce t").stdin(lines(0..300)).ok();
    rig.free_disk(2);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 300);
}

#[test]
fn a_failed_write_or_sync_is_not_acknowledged_and_stops_the_node() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create t --partitions 1").ok();
    for (fail, before) in [(Shim::fail_writes as fn(&Shim), 0), (Shim::fail_syncs, 10)] {
        fill(&rig, "t", before..before + 10);
        fail(rig.shim(1));
        let failure = produce(&rig, 1, request("t", &["doubtful"])).unwrap_err();
        assert!(failure.is_outcome_unknown(), "{failure:?}");
        rig.cluster.node_mut(1).wait().fails("Input/output error");
        rig.shim(1).heal();
        rig.cluster.node_mut(1).start();
    }
    let stored = rig.cluster.cli("consume t --until end").ok();
    assert_eq!(stored.replace("doubtful\n", ""), lines(0..20));
}

#[test]
fn a_vote_outlasts_a_power_cut_before_and_after_a_checkpoint() {
    let Some(mut rig) = with_disks(3) else { return };
    let vote = |rig: &Rig, node| {
        let dump = cli("log dump --data-dir").arg(&rig.cluster.node(node).data_dir);
        let logs = dump.json()["logs"].as_array().unwrap().clone();
        let log = logs.into_iter().find(|log| log["log"] == "t/0").unwrap();
        (
            log["term"].as_u64().unwrap(),
            log["voted_for"].as_u64().unwrap(),
        )
    };
    rig.cluster.cli("topic create t --partitions 1").ok();
    let deposed = leader(&rig, "t", 0);
    let [one, other] = [deposed % 3 + 1, (deposed + 1) % 3 + 1];
    rig.cluster.node_mut(deposed).kill();
    rig.cluster.cli("produce t elected").ok();
    rig.cut_power(&[one, other]);
    let cast = vote(&rig, one);
    assert_eq!(cast, vote(&rig, other));
    assert!(cast.0 > vote(&rig, deposed).0);

    // Alone, it can neither stand nor be asked. A clean stop writes a checkpoint.
    rig.cluster.node_mut(one).spawn();
    wait_until("it to serve", || {
        let status = rig.cluster.node(one).cli("cluster status").run();
        status.status.success()
    });
    rig.cluster.node_mut(one).terminate();
    rig.cut_power(&[one]);
    assert_eq!(vote(&rig, one), cast);

    // A node that had forgotten the election would follow the deposed leader.
    rig.cluster.node_mut(deposed).spawn();
    rig.cluster.node_mut(one).start();
    assert_eq!(rig.cluster.cli("consume t --until end").ok(), "elected\n");
}

#[test]
fn records_that_no_follower_has_room_for_block_neither_refusals_nor_trims() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    fill(&rig, "t", 0..20);
    let first = leader(&rig, "t", 0);
    let followers = [first % 3 + 1, (first + 1) % 3 + 1];

    // The leader takes a record, and its followers' disks are full by the time it gets there.
    let mut stub = RecordServiceClient::new(rig.channel(first));
    for id in followers {
        rig.network.set_flow(first, id, Flow::Held);
    }
    let stranded = async move { stub.produce(request("t", &["stranded"])).await };
    let stranded = rig.runtime().spawn(stranded);
    // Asking would take longer than the leader lasts. A wait that is off only makes the case easier.
    std::thread::sleep(Duration::from_millis(200));
    followers.into_iter().for_each(|id| rig.fill_disk(id));
    std::thread::sleep(Duration::from_millis(200));
    rig.network.heal();

    rig.cluster.cli("topic trim t --before 10 --yes").ok();
    wait_until("both disks to be reported", || {
        let status = rig.cluster.node(first).cli("cluster status").ok();
        status.matches("is full").count() == 2
    });
    rig.cluster.cli("produce t refused").fails("is full");
    let is_acknowledged = rig.runtime().block_on(stranded).unwrap().is_ok();
    followers.into_iter().for_each(|id| rig.free_disk(id));
    let records = replicated_records(&rig, &[1, 2, 3]);
    assert!((10 + usize::from(is_acknowledged)..=11).contains(&records));
}

#[test]
fn a_full_disk_that_has_fallen_behind_frees_what_the_others_have_deleted() {
    let Some(rig) = with_disks(3) else { return };
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..100);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 100);
    wait_until("segments", || !segments(&rig, 2).is_empty());
    rig.fill_disk(2);
    wait_until("the full disk to be reported", || {
        rig.cluster.cli("cluster status").ok().contains("is full")
    });
    fill(&rig, "t", 100..300);
    rig.cluster.cli("topic trim t --before 250 --yes").ok();
    wait_until("its segments to go", || segments(&rig, 2).is_empty());
    rig.free_disk(2);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 50);
}

#[test]
fn a_leader_whose_disk_hangs_holds_producers_back_before_its_memory_fills() {
    let rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    let first = leader(&rig, "t", 0);
    rig.shim(first).delay_syncs(PATIENCE * 2);
    let large = request("t", &[&"x".repeat(3 << 20)]);
    let refusal = (0..100).find_map(|sequence| {
        let one_try = v1::ProduceRequest {
            partition: Some(0),
            producer_id: "p".into(),
            sequence,
            direct: Some(Default::default()),
            ..large.clone()
        };
        produce(&rig, first, one_try).err()
    });
    let refusal = refusal.expect("a refusal within 300 MiB");
    assert!(refusal.message().contains("too far behind"), "{refusal}");
    assert!(refusal.is_retry_safe() && !refusal.is_outcome_unknown());
}
