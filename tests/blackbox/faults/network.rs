//! Cuts, slow nodes and lost leaders.

use std::time::Duration;

use stratalog_client::ReadOptions;
use stratalog_tests::{Flow, Node, Rig};

use super::load::Load;
use super::*;

/// Several times as long as it takes nodes to give each other up.
const A_WHILE: Duration = Duration::from_secs(5);

fn with_elections_logged() -> Rig {
    let mut rig = Rig::new(3, false).unwrap();
    for node in rig.cluster.nodes_mut() {
        node.args
            .push("--log-level=info,stratalog_raft=debug".into());
    }
    rig.cluster.start_all();
    rig
}

/// The highest term that each log has been led in.
fn terms(rig: &Rig) -> std::collections::BTreeMap<u32, u64> {
    let logs = String::from_iter(rig.cluster.nodes().iter().map(Node::log));
    let claims = logs.lines().filter_map(|line| {
        let (log, term) = line
            .split_once("this node leads log ")?
            .1
            .split_once(" in term ")?;
        Some((log.parse().ok()?, term.parse().ok()?))
    });
    let mut claims = Vec::from_iter(claims);
    claims.sort_unstable();
    claims.into_iter().collect()
}

/// Writes go on during `fault`, and a log is taken from the faulty node and given back, little more.
fn assert_no_storm(fault: impl FnOnce(&Rig)) {
    let rig = with_elections_logged();
    let load = Load::start(&rig);
    settle(&rig, &[1, 2, 3]);
    let before = terms(&rig);
    assert!(before.len() > 6);
    fault(&rig);
    std::thread::sleep(A_WHILE);
    rig.cluster.node(2).cli("topic create during").ok();
    rig.cluster.node(2).cli("produce during a").ok();
    rig.network.heal();
    rig.shim(1).heal();
    let stored = load.finish(&rig);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), stored + 1);
    let after = terms(&rig);
    let elections: u64 = before.iter().map(|(log, term)| after[log] - term).sum();
    assert!(
        elections <= 2 * before.len() as u64,
        "{before:?}\n{after:?}"
    );
}

#[test]
fn a_node_that_cannot_send_causes_no_election_storm() {
    assert_no_storm(|rig| (2..=3).for_each(|to| rig.network.set_flow(1, to, Flow::Held)));
}

#[test]
fn a_node_that_cannot_dial_causes_no_election_storm() {
    assert_no_storm(|rig| (2..=3).for_each(|to| rig.network.block_dialling(1, to)));
}

#[test]
fn a_node_that_cannot_be_dialled_causes_no_election_storm() {
    assert_no_storm(|rig| (2..=3).for_each(|from| rig.network.block_dialling(from, 1)));
}

#[test]
fn a_cut_between_two_of_three_causes_no_election_storm() {
    assert_no_storm(|rig| rig.network.cut(1, 3));
}

#[test]
fn a_slow_disk_causes_no_election_storm() {
    assert_no_storm(|rig| rig.shim(1).delay_syncs(Duration::from_secs(2)));
}

#[test]
fn a_leader_that_is_lost_between_append_and_commit_gives_out_no_offset() {
    let rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    let old = leader(&rig, "t", 0);
    let other = old % 3 + 1;
    (1..=3).for_each(|id| rig.network.cut(old, id));
    let mut stub = RecordServiceClient::new(rig.channel(old));
    let stranded = async move { stub.produce(request("t", &["stranded"])).await };
    let stranded = rig.runtime().spawn(stranded);
    rig.cluster.node(other).cli("produce t kept").ok();
    // What the old leader had sent must not arrive late, and be stored after all.
    (1..=3).for_each(|id| rig.network.reset(old, id));
    rig.network.heal();

    let answer = rig.runtime().block_on(stranded).unwrap();
    let count = replicated_records(&rig, &[1, 2, 3]);
    let read = rig.cluster.node(old).cli("consume t --until end").ok();
    assert_eq!(read, ["kept\n", "stranded\n"][..count].concat());
    if let Ok(answer) = answer {
        assert_eq!((count, answer.get_ref().placements[0].base_offset), (2, 1));
    }
}

#[test]
fn a_reader_at_the_tip_keeps_its_place_when_its_leader_is_killed() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    rig.cluster.cli("produce t old").ok();
    let at = Some(v1::position::At::FromEnd(0));
    let options = ReadOptions {
        from: v1::Position { at },
        ..Default::default()
    };
    let mut reader = (rig.runtime().block_on(rig.client().reader("t", options))).unwrap();
    for offset in 1..=3 {
        let leader = leader(&rig, "t", 0);
        rig.cluster.node_mut(leader).kill();
        rig.cluster.cli("produce t new").ok();
        let fetched = rig.runtime().block_on(reader.recv()).unwrap().unwrap();
        assert_eq!(
            (fetched.base_offset, fetched.end_offset()),
            (offset, offset + 1)
        );
        rig.cluster.node_mut(leader).start();
    }
}

#[test]
fn an_added_partition_keeps_its_records_for_a_group_that_cannot_reach_it_yet() {
    let rig = Rig::start(3);
    let cli = |node: u32, arguments: &str| rig.cluster.node(node).cli(arguments);
    cli(1, "topic create t -p 1 --replicas 1 --retention consumed").ok();
    let groups = (0..12).map(|number| format!("g{number}"));
    for group in groups.clone() {
        cli(1, &format!("group create {group} --topic t")).ok();
    }
    settle(&rig, &[1, 2, 3]);

    // The catalog's leader reaches both others. Some groups' shards are on each side of the cut.
    let (middle, near, far) = (1, 2, 3);
    stratalog_tests::wait_until("the catalog's first choice to lead it", || {
        cli(middle, "cluster status").json()["catalog_leader"] == middle
    });
    rig.network.cut(near, far);
    cli(middle, "topic alter t --partitions 3").ok();
    let described = cli(middle, "topic describe t").json();
    let added = (1..3).find(|&at| described["partitions"][at]["replicas"][0] != middle);
    let added = added.expect("the partitions are on three nodes");
    cli(middle, &format!("produce t kept -p {added}")).ok();
    let read =
        |group: &str, flags: &str| cli(middle, &format!("consume t --group {group} {flags}")).run();
    let reading = |group: String| (read(&group, "--idle 1s --timeout 1s").stdout, group);
    let first_reads: Vec<_> = std::thread::scope(|scope| {
        let readers = groups.map(|group| scope.spawn(move || reading(group)));
        let readers: Vec<_> = readers.collect();
        readers
            .into_iter()
            .map(|reader| reader.join().unwrap())
            .collect()
    });
    // Time for the pins to follow, and for retention to act on them.
    std::thread::sleep(std::time::Duration::from_secs(3));
    rig.network.heal();
    for (first, group) in first_reads {
        // A first read may have printed the record and given up before it was acknowledged.
        let second = read(&group, "--until end").ok();
        let has_read = second == "kept\n" || (first == b"kept\n" && second.is_empty());
        assert!(has_read, "{group} read {first:?}, then {second:?}");
    }
    stratalog_tests::wait_until("the record to go, now that all have read it", || {
        cli(middle, &format!("consume t -p {added} --until end"))
            .ok()
            .is_empty()
    });
}

#[test]
fn a_node_that_missed_added_partitions_does_not_deny_them() {
    let rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    settle(&rig, &[1, 2, 3]);
    (1..=2).for_each(|other| rig.network.cut(3, other));
    rig.cluster.node(1).cli("topic alter t --partitions 2").ok();
    let request = v1::LocateRequest {
        topic: "t".into(),
        partitions: vec![1],
        position: None,
    };
    let mut stub = RecordServiceClient::new(rig.channel(3));
    let refusal = rig.runtime().block_on(stub.locate(request)).unwrap_err();
    assert_eq!(Error::from(refusal).reason(), v1::ErrorReason::Unavailable);
}
