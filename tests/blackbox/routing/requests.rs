use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use stratalog_client::v1::ErrorReason;
use stratalog_client::{Message, NewRecord, Verdict};
use stratalog_tests::Signal;

use super::*;

const WORKER: &str = "consume t -g g --mode shared --exec 'tr a-z A-Z' --reply";

#[test]
fn a_command_answers_requests_and_finishes_other_records() {
    let cluster = Cluster::start(1);
    run(&cluster, "topic create t\nproduce t plain");
    let mut worker = cluster.cli(WORKER).spawn();
    assert_eq!(cluster.cli("request t hello --timeout 2m").ok(), "HELLO");
    let reply = cluster
        .cli("request t --timeout 2m")
        .stdin("two\nlines\n")
        .json();
    assert_eq!(reply["value"], json!("TWO\nLINES\n"));
    worker.wait_for_stdout("the plain record", |printed| printed == "PLAIN");
    worker.stop(Signal::TERM).ok();
    assert_eq!(cluster.cli("group describe g").json()["lag"], 0);
}

#[test]
fn a_request_that_nobody_answers_expires() {
    let cluster = Cluster::start(1);
    run(&cluster, "topic create t\ngroup create g --topic t");
    cluster
        .cli("request t late --timeout 1s")
        .fails("no reply came");
    let letter = cluster.cli("consume g.dlq -n 1").json();
    assert_eq!(letter["headers"]["stratalog-dead-reason"], "expired");
    cluster.cli("request t v --timeout 1h").fails("10 minutes");
    cluster.cli("request nothing v").fails("there is no topic");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_is_sent_again_to_another_node_gets_the_same_reply() {
    let cluster = Cluster::start(3);
    cluster.cli("topic create t").ok();
    let worker = cluster.cli(&format!("{WORKER} -n 1")).spawn();
    let request = v1::RequestRequest {
        topic: "t".into(),
        record: Some(NewRecord::new("once").into()),
        timeout_ms: PATIENCE.as_millis() as u64,
        producer_id: "p".into(),
        sequence: 1,
    };
    for node in cluster.nodes() {
        let mut stub = RecordServiceClient::connect(node.url()).await.unwrap();
        assert_eq!(
            stub.request(request.clone())
                .await
                .unwrap()
                .into_inner()
                .value,
            "ONCE"
        );
    }
    worker.wait().ok();
    assert_holds(&cluster, "t", "once");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stubs_deadline_is_the_time_to_live() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t").ok();
    let mut request = tonic::Request::new(v1::RequestRequest {
        topic: "t".into(),
        record: Some(NewRecord::new("v").into()),
        ..Default::default()
    });
    request.set_timeout(Duration::from_secs(345));
    let mut stub = RecordServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let waiting = tokio::spawn(async move { stub.request(request).await });
    assert_eq!(cluster.cli("consume t -n 1").json()["ttl_ms"], 345_000);
    waiting.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn many_callers_each_get_their_own_reply_while_nodes_fail() {
    let mut cluster = Cluster::start(3);
    run(
        &cluster,
        "topic create t\ngroup create g --topic t --mode shared",
    );
    let client = connect(&cluster.addresses()).await;
    let subscription = v1::SubscribeRequest {
        group: "g".into(),
        ..Default::default()
    };
    let echo =
        |message: Message| async move { Verdict::Reply(message.record().value().to_vec().into()) };
    let ask = async |value: String| {
        let reply = client
            .request("t", NewRecord::new(&value), PATIENCE)
            .await
            .unwrap();
        assert_eq!(reply.value, value);
    };
    let calls = async {
        for node in 1..=3 {
            let asked = join_all((0..200).map(|number| ask(format!("{node}-{number}"))));
            let fail = async {
                ask(format!("before {node}")).await;
                cluster.node_mut(node).kill();
            };
            tokio::join!(fail, asked);
            cluster.start_all();
        }
        let twice = || client.request("t", NewRecord::new("v").id("same"), PATIENCE);
        twice().await.unwrap();
        assert_eq!(
            twice().await.unwrap_err().reason(),
            ErrorReason::FailedPrecondition
        );
    };
    let workers = NonZeroUsize::new(16).unwrap();
    client
        .handle(subscription, workers, calls, echo)
        .await
        .unwrap();
    assert_eq!(
        cluster.cli("consume t --until end").ok().lines().count(),
        604
    );
}

#[test]
fn a_request_can_be_as_large_as_any_record() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t").ok();
    let worker = cluster.cli("consume t -g g --exec 'wc -c' --reply -n 1");
    let _worker = worker.spawn();
    let bytes = stratalog_api::limits::RECORD_BYTES;
    let request = cluster.cli("request t --timeout 2m");
    let reply = request.stdin("x".repeat(bytes)).ok();
    assert_eq!(reply.trim(), bytes.to_string());
}
