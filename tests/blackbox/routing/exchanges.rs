use serde_json::json;
use stratalog_client::v1::ErrorReason;
use stratalog_client::{NewRecord, Stored};
use stratalog_tests::wait_until;

use super::*;

/// Exchange `x` sends `a.#` to topic `a`, and `*.b` to topic `b`.
fn with_exchange(nodes: u32) -> Cluster {
    let cluster = Cluster::start(nodes);
    run(
        &cluster,
        "topic create a -p 1
        topic create b -p 2
        exchange create x --type topic
        exchange bind x a --key 'a.#'
        exchange bind x a --key 'a.*'
        exchange bind x b --key '*.b'",
    );
    cluster
}

fn routed(keys: &str) -> Batch {
    batch(keys, |record| &mut record.routing_key)
}

fn publishing(keys: &str, sequence: u64) -> v1::ProduceRequest {
    v1::ProduceRequest {
        producer_id: "p".into(),
        sequence,
        ..v1::Write::to_exchange("x", routed(keys)).into()
    }
}

#[test]
fn bindings_route_once_outlive_a_crash_and_go_with_their_topic() {
    let mut cluster = with_exchange(1);
    cluster.cli("publish x both -r a.b").ok();
    cluster.kill_all();
    cluster.start_all();
    run(&cluster, "publish x first -r a\npublish x second -r c.b");
    cluster
        .cli("publish x lost -r c")
        .fails("matches the routing key \"c\"");
    assert_holds(&cluster, "a", "both first");
    assert_holds(&cluster, "b", "both second");

    run(
        &cluster,
        "topic delete b -y\ntopic create b\nexchange unbind x a --key 'a.#'",
    );
    let bindings = &cluster.cli("exchange describe x").json()["bindings"];
    assert_eq!(
        bindings,
        &json!([{"topic": "a", "key": "a.*", "headers": [], "match": null}])
    );
    cluster.cli("exchange delete x -y").ok();
    assert_eq!(cluster.cli("exchange list").json(), json!([]));
}

#[test]
fn a_mistake_is_refused_when_it_is_made() {
    let cluster = with_exchange(1);
    run(
        &cluster,
        "exchange create h --type headers\nexchange create h --type headers --if-not-exists",
    );
    for (arguments, cause) in [
        (
            "exchange create x --type fanout --if-not-exists",
            "with the type topic",
        ),
        ("exchange bind x c --key c", "there is no topic c"),
        ("exchange bind x a --key 'a.b*'", "whole words"),
        ("exchange bind x a", "needs a pattern"),
        ("exchange bind x __undeliverable --key a", "only the broker"),
        ("exchange bind h a --key a", "at least one header"),
        ("exchange unbind x b --key a", "no such binding"),
        ("publish h v", "has no bindings"),
        ("publish a v", "there is a topic of that name"),
        ("produce x v", "there is an exchange of that name"),
    ] {
        cluster.cli(arguments).fails(cause);
    }
}

#[test]
fn if_one_topic_refuses_none_gets_it() {
    let cluster = with_exchange(1);
    run(
        &cluster,
        "produce b full\ngroup create g --topic b --max-backlog 1",
    );
    wait_until("the limit to hold", || {
        !cluster.cli("produce b full").run().status.success()
    });
    cluster
        .cli("publish x refused -r a.b")
        .fails("topic b: the backlog of group g");
    cluster.cli("publish x taken -r a").ok();
    assert_holds(&cluster, "a", "taken");
}

#[test]
fn delayed_records_go_by_the_bindings_that_they_were_accepted_under() {
    let cluster = with_exchange(1);
    run(
        &cluster,
        "publish x never -r a.b --delay 1h --timer-id t
        produce a own --delay 1ms --timer-id t
        publish x level -r a.b --level 1
        publish x timer -r a.b --delay 1s
        exchange unbind x b --key '*.b'",
    );
    cluster
        .cli("publish x again -r a --delay 1h --timer-id t")
        .fails("already pending");
    assert_holds(&cluster, "a", "own level timer");
    assert_holds(&cluster, "b", "level timer");
    assert_eq!(
        cluster.cli("timer list x --exchange").json()[0]["exchange"],
        "x"
    );
    cluster.cli("timer cancel x t --exchange").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_gets_the_first_answer_whatever_became_of_the_bindings() {
    let mut cluster = with_exchange(3);
    let client = connect(&cluster.addresses()).await;
    let whole = publishing("a.b a", 1);
    let partial = v1::ProduceRequest {
        skip_unroutable: true,
        ..publishing("c a.c", 2)
    };
    let prepare = v1::PrepareRequest {
        transaction_id: "t".into(),
        producer_group: "g".into(),
        writes: vec![v1::Write::to_exchange("x", routed("d.b"))],
        ..Default::default()
    };
    let refused = produce(&client, &publishing("a c", 0)).await.unwrap_err();
    assert_eq!(refused.reason(), ErrorReason::Unroutable);
    assert!(refused.message().starts_with("record 1 "), "{refused}");

    let changes = [
        "exchange unbind x b --key '*.b'\nexchange bind x b --key '#'",
        "exchange delete x -y",
        "topic list",
    ];
    for (change, node) in changes.into_iter().zip(1..) {
        produce(&client, &whole).await.unwrap();
        assert_eq!(produce(&client, &partial).await.unwrap().unroutable, [0]);
        client.prepare(prepare.clone()).await.unwrap();
        run(&cluster, change);
        cluster.node_mut(node).kill();
        cluster.start_all();
    }
    let refused = produce(&client, &publishing("a", 3)).await.unwrap_err();
    assert_eq!(refused.reason(), ErrorReason::ExchangeNotFound);
    client.commit("t").await.unwrap();
    assert_holds(&cluster, "a", "a.b a a.c");
    assert_holds(&cluster, "b", "a.b d.b");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_keeps_its_order_and_fails_only_what_is_unroutable() {
    let cluster = with_exchange(1);
    let publisher = connect(&cluster.addresses())
        .await
        .publisher("x")
        .await
        .unwrap();
    let (mut receipts, mut expected) = (Vec::new(), String::new());
    for number in 0..30_000 {
        let (value, key) = (number.to_string(), ["a", "c.b", "c"][number % 3]);
        let record = NewRecord::new(&value).routing_key(key);
        receipts.push((key, publisher.send(record).await.unwrap()));
        expected.extend((key == "a").then(|| value + "\n"));
    }
    for (key, receipt) in receipts {
        let expected = if key == "c" {
            Err(ErrorReason::Unroutable)
        } else {
            Ok(Stored::Routed)
        };
        assert_eq!(receipt.await.map_err(|error| error.reason()), expected);
    }
    let failure = publisher.flush().await.unwrap_err();
    assert!(
        failure.message().starts_with("10000 records failed"),
        "{failure}"
    );
    assert_eq!(cluster.cli("consume a -n 10000").ok(), expected);
}

#[test]
fn a_deleted_exchange_s_timers_can_be_listed_and_cancelled() {
    let cluster = Cluster::start(1);
    run(
        &cluster,
        "topic create t
         exchange create e --type fanout
         exchange bind e t
         publish e late --delay 1h --timer-id reminder
         exchange delete e --yes",
    );
    let listed = || cluster.cli("timer list e --exchange -o json");
    assert!(listed().ok().contains("reminder"));
    cluster.cli("timer cancel e reminder --exchange").ok();
    listed().fails("there is no exchange");
    cluster
        .cli("timer cancel typo reminder --exchange")
        .fails("there is no exchange");
}
