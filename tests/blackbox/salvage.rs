//! The offline commands, on the data directory of a stopped node.

use std::fs;

use stratalog_tests::{Cluster, Rig, cli, flip_bit_in};

/// Three batches of one record each, too large to stay in the checkpoint.
fn fill(cluster: &Cluster) -> [String; 3] {
    cluster.cli("topic create orders --partitions 1").ok();
    ["first", "second", "third"].map(|word| {
        let line = word.repeat(2000) + "\n";
        cluster.cli("produce orders").stdin(line.clone()).ok();
        line
    })
}

#[test]
fn a_lone_nodes_damaged_partition_is_reported_and_salvaged() {
    let mut cluster = Cluster::start(1);
    let [first, _, third] = fill(&cluster);
    cluster
        .node(1)
        .offline("verify")
        .fails("Stop the node first");
    cluster.node_mut(1).terminate();
    assert_eq!(cluster.node(1).offline("verify").json()["sound"], true);
    assert!(cluster.node(1).offline("dump").ok().contains("orders/0"));
    let records = cluster
        .node(1)
        .offline("dump orders/0 --records")
        .json_lines();
    assert_eq!(
        (records.len(), &records[2]["value"]),
        (3, &third.trim().into())
    );
    cluster
        .node(1)
        .offline("dump orders/1")
        .fails("no log orders/1");

    flip_bit_in(&cluster.node(1).data_dir.join("store/logs"), "second");
    cluster.node(1).offline("verify").fails("log salvage");
    cluster
        .node(1)
        .offline("dump orders/0")
        .fails("offsets 1 to 1");
    cluster.node(1).offline("salvage").fails("--yes");
    assert!(
        cluster
            .node(1)
            .offline("salvage --yes")
            .ok()
            .contains("offsets 1 to 1")
    );
    cluster.node(1).offline("verify").ok();

    cluster.node_mut(1).start();
    assert_eq!(
        cluster.cli("consume orders --until end").ok(),
        first + &third
    );
    assert_eq!(cluster.cli("produce orders fourth").json()["offset"], 3);
}

#[test]
fn readers_and_groups_get_past_last_records_that_were_given_up() {
    let mut cluster = Cluster::start(1);
    let [first, second, _] = fill(&cluster);
    cluster.node_mut(1).terminate();
    flip_bit_in(&cluster.node(1).data_dir.join("store/logs"), "third");
    cluster.node(1).offline("salvage --yes").ok();
    cluster.node_mut(1).start();
    for flags in ["--until end", "--until end --group g"] {
        let read = cluster.cli(&format!("consume orders {flags}")).ok();
        assert!(read == first.clone() + &second, "{flags}");
    }
}

#[test]
fn a_lone_nodes_damaged_journal_is_salvaged_up_to_the_damage() {
    let mut cluster = Cluster::start(1);
    let [first, ..] = fill(&cluster);
    cluster.node_mut(1).kill();
    flip_bit_in(&cluster.node(1).data_dir.join("store"), "second");
    cluster.node(1).serve_command().fails("damaged");
    assert!(
        cluster
            .node(1)
            .offline("salvage --yes")
            .ok()
            .contains("orders/0: the records at offsets 1 to 2")
    );
    cluster.node_mut(1).start();
    assert_eq!(cluster.cli("consume orders --until end").ok(), first);
}

#[test]
fn a_directory_without_a_store_is_named_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    cli("log salvage --yes --data-dir")
        .arg(dir.path())
        .fails("holds no store");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn delays_and_timers_go_on_after_one_of_them_is_salvaged() {
    let mut rig = Rig::start(1);
    rig.cluster.cli("topic create t --partitions 1").ok();
    for (word, flags) in [("level", "--level 17"), ("timer", "--delay 1h")] {
        for which in ["lost", "kept"] {
            let line = format!("{which}-{word} ").repeat(2000);
            rig.cluster
                .cli(&format!("produce t {flags}"))
                .stdin(line)
                .ok();
        }
    }
    rig.cluster.node_mut(1).terminate();
    for word in ["lost-level", "lost-timer"] {
        flip_bit_in(&rig.cluster.node(1).data_dir.join("store/logs"), word);
    }
    rig.cluster.node(1).offline("salvage --yes").ok();
    rig.cluster.node_mut(1).start();
    rig.shim(1).step_clock(3601);
    rig.cluster.cli("consume t -n 2").ok();
    let printed = rig.cluster.cli("consume t --until end").ok();
    assert!(
        printed.contains("kept-level")
            && printed.contains("kept-timer")
            && !printed.contains("lost")
    );
}
