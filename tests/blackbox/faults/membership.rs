//! Nodes that join, leave, restart and come back empty.

use stratalog_tests::{Rig, files_under, wait_until};

use super::load::Load;
use super::*;

#[test]
fn one_node_grows_into_three_with_its_data_under_load() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create t").ok();
    fill(&rig, "t", 0..200);
    let load = Load::start(&rig);
    rig.add_node(1).start();
    rig.add_node(2).start();
    settle(&rig, &[1, 2, 3]);
    rig.cluster.node_mut(1).kill();
    let stored = load.finish(&rig);
    rig.cluster.node_mut(1).start();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 200 + stored);
}

#[test]
fn replicas_that_are_wiped_away_or_new_get_every_record_that_a_trim_left() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    fill(&rig, "t", 0..50);
    rig.cluster.node_mut(3).kill();
    fill(&rig, "t", 50..400);
    rig.cluster.cli("topic trim t --before 255 --yes").ok();
    // Until the leader has freed the first segments, it could send them as ordinary entries.
    let is_first = |bytes: Vec<u8>| bytes.windows(12).any(|word| word == b"record-00100");
    wait_until("the trimmed segments to go", || {
        let files = |id| files_under(&rig.cluster.node(id).data_dir.join("store/logs"));
        let mut files = [1, 2].into_iter().flat_map(files);
        !files.any(|file| std::fs::read(file).is_ok_and(is_first))
    });
    rig.cluster.node_mut(3).start();
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), 145);

    for id in [1, 2] {
        let node = rig.cluster.node_mut(id);
        node.kill();
        std::fs::remove_dir_all(&node.data_dir).unwrap();
        node.start();
        assert_eq!(replicated_records(&rig, &[1, 2, 3]), 145);
    }

    rig.add_node(1).start();
    rig.cluster.cli("cluster remove-node 3 --yes").ok();
    assert_eq!(replicated_records(&rig, &[1, 2, 4]), 145);
    let read = rig.cluster.node(4).cli("consume t --until end").ok();
    assert_eq!(read, lines(255..400));
}

#[test]
fn a_node_of_another_cluster_is_refused_and_harms_neither() {
    let (mut ours, mut theirs) = (Rig::start(3), Rig::start(3));
    for (rig, word) in [(&mut ours, "ours"), (&mut theirs, "theirs")] {
        rig.cluster.cli("topic create t").ok();
        rig.cluster.cli("produce t").stdin(word).ok();
        rig.cluster.node_mut(3).terminate();
    }
    let mut swap = |ours: &mut Rig| {
        let dirs = [&mut *ours, &mut theirs].map(|rig| &mut rig.cluster.node_mut(3).data_dir);
        let [one, other] = dirs;
        std::mem::swap(one, other);
    };
    swap(&mut ours);
    ours.cluster
        .node(3)
        .serve_command()
        .fails("another cluster");
    swap(&mut ours);

    for (mut rig, word) in [(ours, "ours\n"), (theirs, "theirs\n")] {
        rig.cluster.node_mut(3).start();
        assert_eq!(replicated_records(&rig, &[1, 2, 3]), 1);
        assert_eq!(rig.cluster.node(3).cli("consume t --until end").ok(), word);
    }
}

#[test]
fn draining_and_removing_a_node_fail_no_call() {
    let rig = Rig::start(4);
    let load = Load::start(&rig);
    rig.cluster.cli("cluster drain 2").ok();
    let drained = rig.cluster.cli("topic describe load").json();
    for partition in drained["partitions"].as_array().unwrap() {
        assert!(
            !partition["replicas"]
                .as_array()
                .unwrap()
                .contains(&2.into())
        );
    }
    load.goes_on();
    rig.cluster.cli("cluster undrain 2").ok();
    load.goes_on();
    rig.cluster.cli("cluster remove-node 1 --yes").ok();
    let stored = load.finish(&rig);
    assert_eq!(replicated_records(&rig, &[2, 3, 4]), stored);
}

#[test]
fn a_node_that_was_removed_while_it_was_away_stops_and_stays_out() {
    let mut rig = Rig::start(4);
    settle(&rig, &[1, 2, 3, 4]);
    (1..=3).for_each(|id| rig.network.cut(id, 4));
    rig.cluster.node(1).cli("cluster remove-node 4 --yes").ok();
    settle(&rig, &[1, 2, 3]);
    (1..=3).for_each(|id| rig.network.reset(id, 4));
    rig.network.heal();
    let removed = rig.cluster.node_mut(4);
    removed.wait().fails("was removed");
    removed.serve_command().fails("was removed");
}

#[test]
fn a_rolling_restart_fails_no_call() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t").ok();
    let load = Load::start(&rig);
    let mut plain = 0;
    for id in 1..=3 {
        rig.cluster
            .node_mut(id)
            .process()
            .signal(stratalog_tests::Signal::TERM);
        // A stub that never retries, at a node that stays up.
        while rig.cluster.node_mut(id).process().exit_status().is_none() {
            produce(&rig, id % 3 + 1, request("t", &["x"])).unwrap();
            plain += 1;
        }
        rig.cluster.node_mut(id).wait().ok();
        rig.cluster.node_mut(id).start();
        load.goes_on();
    }
    let stored = load.finish(&rig);
    assert_eq!(replicated_records(&rig, &[1, 2, 3]), stored + plain);
}
