//! `stratalog topic`.

use serde_json::json;
use stratalog_tests::Cluster;

#[test]
fn a_topic_is_created_shown_altered_and_deleted() {
    let cluster = Cluster::start(1);
    let created = cluster.cli("topic create orders").json();
    assert_eq!(
        (&created["partitions"], &created["replicas"]),
        (&json!(4), &json!(1))
    );
    assert_eq!(created["retention"], "consumed+7d");
    cluster.cli("topic create orders").fails("already exists");
    assert_eq!(
        cluster.cli("topic create orders --if-not-exists").json(),
        created
    );

    cluster
        .cli("topic alter orders --retention 3d --max-bytes 1GiB --partitions 6")
        .ok();
    let listed = cluster.cli("topic list").ok();
    let row: Vec<&str> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["orders", "6", "1", "3d", "1.0", "GiB", "none"]);

    cluster.cli("produce orders -p 5").stdin("a\nb\n").ok();
    let described = cluster.cli("topic describe orders").json();
    assert_eq!(described["partitions"][5]["end_offset"], 2);
    assert!(
        cluster
            .cli("topic describe orders")
            .ok()
            .contains("2 records")
    );

    cluster.cli("topic delete orders").fails("--yes");
    assert_eq!(cluster.cli("consume orders --until end").ok(), "a\nb\n");
    cluster.cli("topic delete orders --yes").ok();
    assert_eq!(cluster.cli("topic list").json(), json!([]));
}

#[test]
fn a_trim_needs_confirmation_and_moves_the_start() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1").ok();
    cluster.cli("produce t").stdin("a\nb\nc\n").ok();
    cluster.cli("topic trim t --before end").fails("--yes");
    let starts = cluster.cli("topic trim t --before end-1 --yes").json();
    assert_eq!(starts, json!([{"partition": 0, "start_offset": 2}]));
    assert_eq!(cluster.cli("consume t --until end").ok(), "c\n");
}
