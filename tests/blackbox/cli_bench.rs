//! `stratalog bench`.

use serde_json::json;
use stratalog_tests::Cluster;

#[test]
fn a_plain_run_writes_reads_and_leaves_nothing() {
    let cluster = Cluster::start(1);
    let printed = cluster.cli("bench --records 50 --duration 1h").ok();
    let jobs: Vec<_> = printed
        .lines()
        .map(|line| line.split(" in ").next().unwrap())
        .collect();
    assert_eq!(
        jobs,
        [
            "produce: 50 records",
            "consume: 50 records",
            "latency: 50 records"
        ]
    );
    assert_eq!(cluster.cli("topic list").json(), json!([]));
    assert_eq!(cluster.cli("group list").json(), json!([]));
}

#[test]
fn every_way_of_consuming_reads_what_was_produced() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create load").ok();
    let produce = "bench produce --topic load --records 200 --keys 20 --duration 1h";
    let written = cluster.cli(produce).json();
    for flags in [
        "--group a",
        "--group b --mode shared",
        "--group d --mode shared --consumers 3",
        "--group c --mode keyed --handler-time 1ms --workers 8",
    ] {
        let read = cluster
            .cli(&format!("bench consume --topic load {flags}"))
            .json();
        assert_eq!(read["records"], 200, "{flags}");
        assert_eq!(read["checksum"], written["checksum"], "{flags}");
    }
    cluster
        .cli("bench consume --topic load --group a --mode keyed")
        .fails("another mode");
    cluster.cli("bench produce --topic laod").fails("load");
}

#[test]
fn held_records_arrive_and_are_copied_unchanged() {
    let cluster = Cluster::start(1);
    for topic in ["held", "copy"] {
        cluster.cli(&format!("topic create {topic}")).ok();
    }
    for how in ["--level 1", "--delay 10ms --spread 10ms", "--transactional"] {
        let load = "--records 25 --batch-records 10 --duration 1h";
        let written = cluster
            .cli(&format!("bench hold --topic held {load} {how}"))
            .json();
        cluster.cli("bench transform --topic held --group a --output-topic copy --records 25 --batch-records 7").ok();
        let read = cluster
            .cli("bench consume --topic copy --group b --records 25")
            .json();
        assert_eq!(read["checksum"], written["checksum"], "{how}");
    }
}

#[test]
fn many_producers_and_groups_move_records_with_headers() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create load").ok();
    let load = "--records 1000 --keys 50 --skewed --headers 3 --producers 3 --duration 1h";
    let written = cluster
        .cli(&format!("bench produce --topic load {load}"))
        .json();
    let read = |flags: &str| {
        let consume = format!("bench consume --topic load {flags}");
        cluster.cli(&consume).json()
    };
    let checksum = &written["checksum"];
    assert_eq!(&read("--group a --read-headers")["checksum"], checksum);
    assert_ne!(&read("--group b")["checksum"], checksum);
    assert_eq!(read("--group c --groups 3")["records"], 3000);
}

#[test]
fn paced_records_arrive_by_every_way() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create paced").ok();
    cluster.cli("exchange create all --type fanout").ok();
    cluster.cli("exchange bind all paced").ok();
    for flags in [
        "--group a --mode keyed --keys 5",
        "--rate 5000 --burst 8 --untimed 10",
        "--delay 10ms",
        "--transactional",
        "--exchange all",
    ] {
        let timed = cluster.cli(&format!(
            "bench delivery --topic paced --records 20 {flags}"
        ));
        assert_eq!(timed.json()["records"], 20, "{flags}");
    }
}

/// Their replies together are well over `--client-memory`.
#[test]
fn two_hundred_quick_consumers_on_one_connection_are_not_cut_off() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create load --partitions 1").ok();
    let produce = "bench produce --topic load --records 25 --size 100KiB --duration 1h";
    cluster.cli(produce).ok();
    let consume = "bench consume --topic load --group load --groups 200";
    assert_eq!(cluster.cli(consume).json()["records"], 200 * 25);
    assert!(!cluster.node(1).log().contains("used up --client-memory"));
}
