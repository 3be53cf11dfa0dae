use serde_json::json;
use stratalog_api::v1::{CancelOutcome, ErrorReason};
use stratalog_client::{Batch, Error};

use super::*;

fn half(id: &str, writes: Vec<v1::Write>) -> v1::PrepareRequest {
    v1::PrepareRequest {
        transaction_id: id.into(),
        producer_group: "shop".into(),
        writes,
        check_after_ms: 1,
        check_interval_ms: 1,
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, reason: ErrorReason) {
    assert_eq!(outcome.unwrap_err().reason(), reason);
}

#[tokio::test]
async fn commits_at_once_and_after_failover_all_succeed_and_leave_one_copy() {
    let mut cluster = Cluster::start(3);
    let client = with_topics(&cluster, &["t", "u"]).await;
    for (id, first) in [("a", 0), ("b", 100), ("c", 200)] {
        let writes = ["t", "u"].map(|topic| numbered(topic, first..first + 100));
        client.prepare(half(id, writes.into())).await.unwrap();
    }
    assert_eq!(values(&client, "t").await, [""; 0]);
    for (node, id) in (1..).zip(["a", "b", "c"]) {
        tokio::try_join!(client.commit(id), client.commit(id)).unwrap();
        at_least(&client, "t", 100 * node as usize).await;
        at_least(&client, "u", 100 * node as usize).await;
        cluster.node_mut(node).kill();
        client.commit(id).await.unwrap();
        client.commit("a").await.unwrap();
        cluster.node_mut(node).start();
    }
    for topic in ["t", "u"] {
        assert_once_in_key_order(&values(&client, topic).await, 300);
    }
}

#[tokio::test]
async fn the_first_decision_stands() {
    use ErrorReason::*;
    let mut cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let prepare = async |id, value| client.prepare(half(id, vec![text("t", value)])).await;
    prepare("kept", "1").await.unwrap();
    prepare("kept", "1").await.unwrap();
    assert_refused(prepare("kept", "2").await, TransactionExists);
    client.commit("kept").await.unwrap();

    prepare("checked", "3").await.unwrap();
    let check = client
        .watch_checks("shop")
        .await
        .unwrap()
        .recv()
        .await
        .unwrap();
    assert_eq!(check.writes, [text("t", "3")]);
    assert_eq!(
        client
            .rollback(&check.transaction.unwrap().transaction_id)
            .await,
        Ok(true)
    );
    assert_eq!(client.rollback("overtaken").await, Ok(false));

    restart(&mut cluster, 1);
    assert_refused(client.rollback("kept").await, TransactionCommitted);
    assert_refused(prepare("kept", "4").await, TransactionCommitted);
    assert_refused(prepare("overtaken", "5").await, TransactionRolledBack);
    assert_refused(client.commit("unknown").await, TransactionNotFound);
    cluster
        .cli("transaction commit checked")
        .fails("already rolled back");
    assert_eq!(at_least(&client, "t", 1).await, ["1"]);
}

#[tokio::test]
async fn checks_wait_for_a_producer_and_a_stuck_transaction_for_an_operator() {
    let mut cluster = Cluster::start(3);
    let client = with_topics(&cluster, &["t"]).await;
    client
        .prepare(half("a", vec![text("t", "x")]))
        .await
        .unwrap();
    let _strangers = client.watch_checks("others").await.unwrap();
    // Time for hundreds of checks.
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(cluster.cli("transaction list").json()[0]["checks"], 0);
    assert_eq!(cluster.cli("transaction list --stuck").json(), json!([]));

    let mut checks = client.watch_checks("shop").await.unwrap();
    while checks.recv().await.unwrap().transaction.unwrap().checks < 15 {}
    until("it to be stuck", async || {
        cluster.cli("transaction list --stuck").json() != json!([])
    })
    .await;
    cluster.kill_all();
    cluster.start_all();
    let stuck = &cluster.cli("transaction list --stuck --group shop").json()[0];
    assert_eq!(
        (&stuck["transaction_id"], &stuck["checks"]),
        (&json!("a"), &json!(15))
    );

    client
        .prepare(half("b", vec![text("t", "y")]))
        .await
        .unwrap();
    while checks
        .recv()
        .await
        .unwrap()
        .transaction
        .unwrap()
        .transaction_id
        != "b"
    {}
    cluster.cli("transaction commit a").ok();
    cluster.cli("transaction rollback b").ok();
    assert_eq!(at_least(&client, "t", 1).await, ["x"]);
    assert_eq!(cluster.cli("transaction list").json(), json!([]));
}

#[tokio::test]
async fn a_check_of_a_large_transaction_fits_a_stub() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let writes = vec![text("t", &"x".repeat(1_000_000)); 8];
    client.prepare(half("a", writes)).await.unwrap();
    let check = client
        .watch_checks("shop")
        .await
        .unwrap()
        .recv()
        .await
        .unwrap();
    let count = |write: v1::Write| Batch::from_reply(write.batch).count();
    assert_eq!(check.writes.into_iter().map(count).sum::<u32>(), 3);
    assert!(check.truncated && check.transaction.unwrap().record_count == 8);
}

#[tokio::test]
async fn writes_keep_their_delays_and_timer_ids() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let writes = vec![
        v1::Write {
            delay_level: 1,
            ..text("t", "level")
        },
        text("t", "tomorrow").after(DAY).with_timer_id("free"),
        text("t", "second").after(DAY).with_timer_id("taken"),
    ];
    client.prepare(half("a", writes.clone())).await.unwrap();
    let check = client
        .watch_checks("shop")
        .await
        .unwrap()
        .recv()
        .await
        .unwrap();
    assert_eq!(check.writes, writes);
    assert_eq!(
        client.cancel_timer("t", "free").await,
        Ok(CancelOutcome::NotFound)
    );

    let first = text("t", "first").after(DAY).with_timer_id("taken");
    client.schedule(first).await.unwrap();
    client.commit("a").await.unwrap();
    assert_eq!(at_least(&client, "t", 1).await, ["level"]);
    assert_eq!(at_least(&client, "__undeliverable", 1).await, ["second"]);
    until("the timer to be pending", async || {
        client.cancel_timer("t", "free").await == Ok(CancelOutcome::Cancelled)
    })
    .await;
}

#[tokio::test]
async fn an_atomic_produce_stores_all_or_nothing() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t", "u"]).await;
    let outcome = client
        .produce_atomically([numbered("t", 0..100), numbered("typo", 0..100)])
        .await;
    assert_refused(outcome, ErrorReason::TopicNotFound);
    let lines = "{\"value\":\"a\"}\n{\"value\":\"b\",\"partition\":2}\n";
    cluster
        .cli("produce t --atomic --input json")
        .stdin(format!("{lines}oops\n"))
        .fails("line 3");
    cluster
        .cli("produce t --atomic")
        .stdin(format!("{}\n", "x".repeat(1 << 20)).repeat(17))
        .fails("16 MiB");

    client
        .produce_atomically([numbered("t", 0..100), numbered("u", 0..100)])
        .await
        .unwrap();
    for topic in ["t", "u"] {
        assert_once_in_key_order(&at_least(&client, topic, 100).await, 100);
    }
    assert_eq!(
        cluster
            .cli("produce t --atomic --input json")
            .stdin(lines)
            .json()["records"],
        2
    );
    assert_eq!(at_least(&client, "t", 102).await.len(), 102);
}

#[tokio::test]
async fn each_of_many_timers_in_one_call_fires_once() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let timer = |number: u32| {
        text("t", &number.to_string()).after(Duration::from_millis((number * 7 % 100).into()))
    };
    client
        .produce_atomically((0..1000).map(timer))
        .await
        .unwrap();
    let fired = at_least(&client, "t", 1000).await;
    let mut fired: Vec<u32> = fired.iter().map(|value| value.parse().unwrap()).collect();
    fired.sort_unstable();
    assert!(fired.into_iter().eq(0..1000));
}

#[tokio::test]
async fn the_writes_of_one_call_share_its_limits() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let refuses = async |writes: Vec<v1::Write>, limit: &str| {
        let error = client.produce_atomically(writes).await.unwrap_err();
        assert_eq!(error.reason(), ErrorReason::LimitExceeded);
        assert!(error.message().contains(limit), "{error}");
    };
    let empty_records = |count| {
        let one = Batch::from_records(&[v1::Record::default()]);
        v1::Write {
            batch: vec![one.bytes().repeat(count).into()],
            ..text("t", "").after(DAY)
        }
    };
    refuses(vec![empty_records(1_000_001)], "1000000 records").await;
    refuses(vec![empty_records(500_001); 2], "1000000 records").await;

    cluster.cli("exchange create x --type direct").ok();
    let mut bindings = Vec::new();
    for number in 0..36 {
        let request = v1::CreateTopicRequest {
            name: format!("t{number}"),
            partitions: 1,
            ..Default::default()
        };
        bindings.push(v1::Binding {
            topic: client.create_topic(request).await.unwrap().name,
            routing_key: Some("all".into()),
            ..Default::default()
        });
    }
    bindings.push(v1::Binding {
        topic: "t".into(),
        routing_key: Some("one".into()),
        ..Default::default()
    });
    client.bind("x", bindings).await.unwrap();
    let mut batch = BatchBuilder::new();
    batch.push(&NewRecord::new("small").routing_key("one"));
    batch.push(&NewRecord::new(&vec![0_u8; 3_000_000]).routing_key("all"));
    refuses(
        vec![v1::Write::to_exchange("x", batch.finish()); 5],
        "512 MiB",
    )
    .await;
    assert!(values(&client, "t").await.is_empty());
}

#[tokio::test]
async fn a_pending_timer_id_is_refused_and_changes_nothing() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let timer = |id| text("t", "late").after(DAY).with_timer_id(id);
    client.schedule(timer("taken")).await.unwrap();
    for id in ["taken", "free"] {
        let writes = vec![text("t", "now"), timer("free"), timer(id)];
        let prepared = client.prepare(half("a", writes.clone())).await;
        assert_refused(prepared, ErrorReason::TimerExists);
        assert_refused(
            client.produce_atomically(writes).await,
            ErrorReason::TimerExists,
        );
    }
    assert_refused(client.commit("a").await, ErrorReason::TransactionNotFound);
    assert_eq!(
        client.cancel_timer("t", "free").await,
        Ok(CancelOutcome::NotFound)
    );
    assert!(values(&client, "t").await.is_empty());

    // A request that is sent again meets its own timer, and is not refused for it.
    let mut stub = v1::record_service_client::RecordServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let request = v1::ProduceRequest {
        topic: "t".into(),
        batch: text("t", "once").batch,
        atomic: true,
        more_writes: vec![timer("free")],
        producer_id: "p".into(),
        sequence: 1,
        ..Default::default()
    };
    for _ in 0..2 {
        stub.produce(request.clone()).await.unwrap();
    }
    assert_eq!(at_least(&client, "t", 1).await, ["once"]);
    assert!(values(&client, "__undeliverable").await.is_empty());
}
