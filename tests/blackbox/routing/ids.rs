use serde_json::{Value, json};
use stratalog_tests::wait_until;

use super::*;

/// Produces a record for each id, and returns the answers without and with their `duplicate` flags.
fn send(cluster: &Cluster, ids: std::ops::Range<u32>) -> (Vec<(Value, Value)>, Vec<bool>) {
    let lines = ids.map(|id| {
        format!(
            "{}\n",
            json!({"value": id.to_string(), "id": id.to_string()})
        )
    });
    let produce = cluster
        .cli("produce t --input json")
        .stdin(String::from_iter(lines));
    let parts = |line: Value| {
        (
            (line["partition"].clone(), line["offset"].clone()),
            line["duplicate"] == true,
        )
    };
    produce.json_lines().into_iter().map(parts).unzip()
}

#[test]
fn an_id_is_recognised_across_failover_added_partitions_and_restart() {
    let mut cluster = Cluster::start(3);
    cluster.cli("topic create t -p 2 --dedup-window 1h").ok();
    let (mut places, _) = send(&cluster, 0..100);
    let changes: [fn(&mut Cluster); 4] = [
        |cluster| cluster.node_mut(1).kill(),
        |cluster| run(cluster, "topic alter t --partitions 3"),
        |cluster| run(cluster, "topic alter t --partitions 7"),
        |cluster| {
            cluster.kill_all();
            cluster.start_all();
        },
    ];
    for change in changes {
        change(&mut cluster);
        let known = places.len();
        let (again, duplicates) = send(&cluster, 0..known as u32 + 100);
        assert_eq!(again[..known], places);
        assert_eq!(duplicates, [vec![true; known], vec![false; 100]].concat());
        places = again;
    }
    let values = String::from_iter((0..500).map(|id| format!("{id} ")));
    assert_holds(&cluster, "t", &values);
}

#[test]
fn records_that_arrive_by_the_relay_are_deduplicated_but_dead_letters_are_not() {
    let cluster = Cluster::start(1);
    run(
        &cluster,
        "topic create t -p 1 --dedup-window 1h
        exchange create x --type fanout
        exchange bind x t
        publish x first --id a
        produce t direct --id a
        produce t atomic --id a --atomic
        produce t timer --id a --delay 1ms
        produce t last --delay 200ms",
    );
    assert_holds(&cluster, "t", "first last");
    for group in ["one", "two"] {
        cluster
            .cli(&format!(
                "group create {group} --topic t --dead-letter-topic dead"
            ))
            .ok();
        cluster
            .cli(&format!("consume t -g {group} -n 1 --exec 'exit 100'"))
            .ok();
    }
    assert_holds(&cluster, "dead", "first first");
}

#[test]
fn the_window_ends_and_consumed_records_stay_for_it() {
    let cluster = Cluster::start(1);
    cluster
        .cli("topic create t -p 1 --retention consumed --dedup-window 1h")
        .ok();
    cluster
        .cli("topic create plain -p 1 --retention consumed")
        .ok();
    let is_duplicate = || cluster.cli("produce t v --id a").json()["duplicate"] == true;
    assert!(!is_duplicate());
    run(
        &cluster,
        "consume t -g g -n 1\nproduce plain v\nconsume plain -g h -n 1",
    );
    wait_until("retention to have run", || {
        cluster.cli("topic describe plain").json()["partitions"][0]["start_offset"] == 1
    });
    assert!(is_duplicate());
    cluster.cli("topic alter t --dedup-window 50ms").ok();
    wait_until("the window to end", || !is_duplicate());
    cluster.cli("topic alter t --dedup-window 0").ok();
    assert!(!is_duplicate() && !is_duplicate());
    cluster
        .cli("topic alter t --dedup-window 8d")
        .fails("7 days");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stub_is_told_where_each_first_record_is_also_when_it_retries() {
    let mut cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1 --dedup-window 1h").ok();
    let client = connect(&cluster.addresses()).await;
    let request = |ids, sequence| v1::ProduceRequest {
        producer_id: "p".into(),
        sequence,
        ..v1::Write::new("t", batch(ids, |record| &mut record.id)).into()
    };
    let told = async |ids, sequence| {
        let placements = produce(&client, &request(ids, sequence))
            .await
            .unwrap()
            .placements;
        let parts = |at: v1::Placement| (at.base_offset, at.record_indexes, at.same_id);
        Vec::from_iter(placements.into_iter().map(parts))
    };
    assert_eq!(told("a b", 0).await, [(0, vec![], false)]);
    for _ in 0..2 {
        let expected = [
            (2, vec![0, 3], false),
            (0, vec![1, 2], true),
            (2, vec![4], true),
        ];
        assert_eq!(told("c a b d c", 1).await, expected);
        assert_eq!(told("d", 2).await, [(3, vec![0], true)]);
        cluster.kill_all();
        cluster.start_all();
    }
    assert_holds(&cluster, "t", "a b c d");
}
