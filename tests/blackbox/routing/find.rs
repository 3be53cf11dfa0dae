use std::collections::BTreeMap;

use serde_json::{Value, json};
use stratalog_client::NewRecord;
use stratalog_tests::wait_until;

use super::*;

fn traces(cluster: &Cluster) -> BTreeMap<String, Value> {
    let found = cluster.cli("find t --id wanted").json();
    assert_eq!(
        (&found["offset"], &found["record"]["value"]),
        (&json!(1), &json!("v"))
    );
    let named = |trace: &Value| (trace["group"].as_str().unwrap().to_owned(), trace.clone());
    found["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(named)
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_group_says_what_it_has_done_with_a_record() {
    let cluster = Cluster::start(3);
    run(
        &cluster,
        "topic create t -p 1
        produce t other
        produce t v --id wanted -r a
        group create waiting --topic t
        group create filtered --topic t --filter b
        group create retrying --topic t --from 1 --backoff 1h
        consume t -g retrying -n 1 --exec 'echo no disk >&2; exit 1'
        consume t -g finished -n 2
        consume t -g dead-lettered -n 2 --exec 'echo bad >&2; exit 100'",
    );
    let client = connect(&cluster.addresses()).await;
    let subscription = v1::SubscribeRequest {
        group: "leased".into(),
        topics: vec!["t".into()],
        consumer: "me".into(),
        ..Default::default()
    };
    let mut consumer = client.consumer(subscription).await.unwrap();
    while !consumer.recv().await.unwrap().unwrap().offsets.contains(&1) {}
    assert_holds(&cluster, "dead-lettered.dlq", "other v");

    let found = traces(&cluster);
    assert_eq!(found.len(), 6);
    for (group, trace) in &found {
        assert_eq!(trace["state"], **group, "{trace}");
    }
    assert_eq!(found["leased"]["consumer"], "me");
    assert!(found["retrying"]["retry_time_ms"].is_u64());
    assert!(
        found["retrying"]["last_error"]
            .as_str()
            .unwrap()
            .contains("no disk")
    );
    assert_eq!(found["dead-lettered"]["dead_letter"]["reason"], "rejected");
    let text = cluster.cli("find t --id wanted").ok();
    assert!(
        text.contains("leased to me") && text.contains("dead-lettered.dlq"),
        "{text}"
    );

    cluster.cli("group redrive dead-lettered -y").ok();
    assert_eq!(traces(&cluster)["dead-lettered"]["state"], "waiting");
    cluster.cli("consume t -g dead-lettered -n 2").ok();
    let redriven = &traces(&cluster)["dead-lettered"];
    assert!(
        redriven["state"] == "finished" && redriven["dead_letter"].is_object(),
        "{redriven}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_is_found_while_it_is_held_back() {
    let cluster = Cluster::start(1);
    run(
        &cluster,
        "topic create t
        topic create other
        exchange create x --type fanout
        exchange bind x t
        exchange bind x other
        produce t level -k k --level 18
        publish x timer -k k --delay 1h --timer-id pending
        produce t cancelled -k k --delay 1h --timer-id cancelled
        timer cancel t cancelled
        produce other elsewhere -k k --level 18",
    );
    let write = v1::Write::record("t", NewRecord::new("half").key("k"));
    let prepare = v1::PrepareRequest {
        transaction_id: "open".into(),
        producer_group: "g".into(),
        writes: vec![write],
        ..Default::default()
    };
    connect(&cluster.addresses())
        .await
        .prepare(prepare)
        .await
        .unwrap();
    let by_value = || {
        let named = |found: Value| (found["record"]["value"].as_str().unwrap().to_owned(), found);
        BTreeMap::from_iter(
            cluster
                .cli("find t -k k")
                .json_lines()
                .into_iter()
                .map(named),
        )
    };
    let found = by_value();
    assert_eq!(Vec::from_iter(found.keys()), ["half", "level", "timer"]);
    assert_eq!(found["half"]["held"]["transaction_id"], "open");
    assert_eq!(found["level"]["held"]["delay_level"], 18);
    assert_eq!(found["timer"]["held"]["timer_id"], "pending");
    assert_eq!(found["timer"]["held"]["exchange"], "x");
    cluster.cli("transaction commit open -y").ok();
    wait_until("the record to be stored", || {
        by_value().get("half").is_some_and(|it| it["offset"] == 0)
    });
}

#[test]
fn pages_and_time_ranges_miss_nothing() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 3").ok();
    let lines = String::from_iter((0..900).map(|n| format!("{}:{n}\n", n % 3)));
    for partition in [0, 2] {
        let produce = format!("produce t -p {partition} --key-separator :");
        cluster.cli(&produce).stdin(lines.clone()).ok();
    }
    let found = cluster.cli("find t -k 1").json_lines();
    let place = |found: &Value| {
        (
            found["partition"].as_u64().unwrap(),
            found["offset"].as_u64().unwrap(),
        )
    };
    let mut places = Vec::from_iter(found.iter().map(place));
    places.sort_unstable();
    let expected =
        [0, 2].map(|partition| (1..900).step_by(3).map(move |offset| (partition, offset)));
    assert_eq!(places, Vec::from_iter(expected.into_iter().flatten()));

    assert_eq!(
        cluster
            .cli("find t -k 1 --since -1h --until +1h -n 150")
            .json_lines()
            .len(),
        150
    );
    cluster
        .cli("find t -k 1 --since +1h")
        .fails("found nothing");
    cluster
        .cli("find t -k 1 --until -1h")
        .fails("found nothing");
    cluster.cli("find t --id 1").fails("among 1800 records");
}
