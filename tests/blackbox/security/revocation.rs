//! A revoked token gets nothing more, whatever it has open and wherever.

use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::*;
use stratalog_tests::{eventually, raw};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Secured, next, produce, receive};

#[track_caller]
fn assert_refused(outcome: Result<(), Error>) {
    let error = outcome.unwrap_err();
    assert_eq!(error.reason(), ErrorReason::Unauthenticated, "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_ends_streams_and_long_polls_on_another_node() {
    let secured = Secured::start(3);
    secured.run(&[
        "topic create quiet --partitions 1",
        "topic create busy --partitions 1",
    ]);
    let stub = secured.stub(3, &secured.token("app --admin *"));

    let (sending, requests) = mpsc::channel(1);
    let path = "/stratalog.v1.RecordService/ProduceStream";
    let producing = raw::call(
        stub.channel.clone(),
        path,
        &stub.token,
        ReceiverStream::new(requests),
    );
    let mut producing = producing.await.unwrap();
    let request = Some(produce("busy", "before"));
    let request = ProduceStreamRequest { request }.encode_to_vec();
    sending.send(request.clone().into()).await.unwrap();
    next::<()>(&mut producing).await.unwrap();

    let subscribe = SubscribeRequest {
        group: "streaming".into(),
        topics: vec!["quiet".into()],
        ..Default::default()
    };
    let mut subscription = stub
        .open("GroupService/Subscribe", subscribe)
        .await
        .unwrap();
    next::<()>(&mut subscription).await.unwrap();
    let watch = WatchChecksRequest {
        producer_group: "web".into(),
    };
    let mut checks = stub
        .open("TransactionService/WatchChecks", watch)
        .await
        .unwrap();

    let (fetcher, receiver, asker) = (stub.clone(), stub.clone(), stub.clone());
    let fetch = FetchRequest {
        topic: "quiet".into(),
        wait_ms: 60_000,
        ..Default::default()
    };
    let receive = ReceiveRequest {
        wait_ms: 60_000,
        ..receive("polling", &["quiet"])
    };
    let ask = RequestRequest {
        topic: "busy".into(),
        record: Some(Record {
            value: "asked".into(),
            ..Default::default()
        }),
        timeout_ms: 600_000,
        ..Default::default()
    };
    let polls = [
        tokio::spawn(async move { fetcher.send("RecordService/Fetch", fetch).await }),
        tokio::spawn(async move { receiver.send("GroupService/Receive", receive).await }),
        tokio::spawn(async move { asker.send("RecordService/Request", ask).await }),
    ];
    let mut command = secured.cli(&stub.token, "consume busy -g printing").spawn();
    command.wait_for_stdout("the request", |printed| printed.contains("asked"));
    eventually("the poll", || {
        let described = secured.cli(&secured.admin, "group describe polling").run();
        String::from_utf8_lossy(&described.stdout)
            .contains("worker")
            .then_some(())
    });

    let admin = secured.stub(1, &secured.admin);
    let revoke = RevokeTokenRequest { name: "app".into() };
    admin
        .send("TokenService/RevokeToken", revoke)
        .await
        .unwrap();

    // Each ends with nothing else happening.
    for poll in polls {
        assert_refused(poll.await.unwrap());
    }
    for stream in [&mut producing, &mut subscription, &mut checks] {
        assert_refused(next(stream).await);
    }
    command.wait().fails("revoked");
    let _ = sending.send(request.into()).await;
    assert_refused(
        stub.send("RecordService/Produce", produce("busy", "after"))
            .await,
    );
    assert_eq!(secured.values("busy"), "before\nasked\n");
}

#[tokio::test]
async fn it_holds_on_a_node_that_was_down_and_whose_settings_name_the_token() {
    let mut secured = Secured::start(3);
    secured.run(&["topic create orders --partitions 1"]);
    secured
        .cli(&secured.admin, "token revoke admin --yes")
        .fails("is the last token");
    let successor = secured.token("successor --admin *");
    secured.cluster.node_mut(2).terminate();
    let revoked = secured.cli(&successor, "token revoke admin --yes").json();
    assert!(
        revoked["unconfirmed_nodes"]
            .as_array()
            .unwrap()
            .contains(&2.into())
    );

    // From its first answer on, and not only once it is ready.
    secured.cluster.node_mut(2).spawn();
    let outcome = loop {
        let stub = secured.stub(2, &secured.admin);
        match stub
            .send("RecordService/Produce", produce("orders", "x"))
            .await
        {
            Err(error) if error.reason() == ErrorReason::Unavailable => {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            outcome => break outcome,
        }
    };
    assert_refused(outcome);

    secured.cluster.kill_all();
    secured.cluster.start_all();
    secured.cli(&secured.admin, "topic list").fails("revoked");
    assert_eq!(
        secured.cli(&successor, "token list").json()[0]["name"],
        "successor"
    );
}
