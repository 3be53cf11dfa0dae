//! The offline commands, on the data directory of a stopped node.

use std::fs;
use std::path::Path;

use stratalog_tests::{Cli, Cluster, Rig, cli};

fn offline(cluster: &Cluster, arguments: &str) -> Cli {
    cli(&format!("log {arguments} --data-dir")).arg(&cluster.node(1).data_dir)
}

/// Three batches of one record each, too large to stay in the checkpoint.
fn fill(cluster: &Cluster) -> [String; 3] {
    cluster.cli("topic create orders --partitions 1").ok();
    ["first", "second", "third"].map(|word| {
        let line = word.repeat(2000) + "\n";
        cluster.cli("produce orders").stdin(line.clone()).ok();
        line
    })
}

/// Flips a bit in the first `word` of each file in `dir` that has one.
fn harm(dir: &Path, word: &str) {
    let mut harmed = false;
    for path in fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut bytes = if path.is_file() && !path.ends_with("reserve") {
            fs::read(&path).unwrap()
        } else {
            continue;
        };
        if let Some(at) = bytes
            .windows(word.len())
            .position(|it| it == word.as_bytes())
        {
            bytes[at] ^= 1;
            fs::write(path, bytes).unwrap();
            harmed = true;
        }
    }
    assert!(harmed, "no file holds {word}");
}

#[test]
fn a_lone_nodes_damaged_partition_is_reported_and_salvaged() {
    let mut cluster = Cluster::start(1);
    let [first, _, third] = fill(&cluster);
    offline(&cluster, "verify").fails("Stop the node first");
    cluster.node_mut(1).terminate();
    assert_eq!(offline(&cluster, "verify").json()["sound"], true);
    assert!(offline(&cluster, "dump").ok().contains("orders/0"));
    let records = offline(&cluster, "dump orders/0 --records").json_lines();
    assert_eq!(
        (records.len(), &records[2]["value"]),
        (3, &third.trim().into())
    );
    offline(&cluster, "dump orders/1").fails("no log orders/1");

    harm(&cluster.node(1).data_dir.join("store/logs"), "second");
    offline(&cluster, "verify").fails("log salvage");
    offline(&cluster, "dump orders/0").fails("offsets 1 to 1");
    offline(&cluster, "salvage").fails("--yes");
    assert!(
        offline(&cluster, "salvage --yes")
            .ok()
            .contains("offsets 1 to 1")
    );
    offline(&cluster, "verify").ok();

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
    harm(&cluster.node(1).data_dir.join("store/logs"), "third");
    offline(&cluster, "salvage --yes").ok();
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
    harm(&cluster.node(1).data_dir.join("store"), "second");
    cluster.node(1).serve_command().fails("damaged");
    assert!(
        offline(&cluster, "salvage --yes")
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
        harm(&rig.cluster.node(1).data_dir.join("store/logs"), word);
    }
    offline(&rig.cluster, "salvage --yes").ok();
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
