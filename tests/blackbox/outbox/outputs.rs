use stratalog_api::v1::ErrorReason;
use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_client::{Batch, Error, Target};

use super::*;

/// Copies `from` to `to`, a record at a time.
async fn stage(client: Client, from: &str, to: &str) {
    let request = v1::SubscribeRequest {
        group: from.into(),
        topics: vec![from.into()],
        prefetch: 200,
        ..Default::default()
    };
    let mut consumer = client.consumer(request).await.unwrap();
    while let Some(delivery) = consumer.recv().await.unwrap() {
        for (index, record) in delivery.batch.records().enumerate() {
            let copy = NewRecord::new(record.value()).key(record.key().unwrap());
            consumer
                .acker()
                .ack_and_produce(delivery.lease_of(index), [v1::Write::record(to, copy)]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_stages_yield_each_input_once_through_restarts() {
    let mut cluster = Cluster::start(3);
    let client = with_topics(&cluster, &["a", "b", "c", "d"]).await;
    cluster.cli("group create a --topic a --backoff 10ms").ok();
    cluster
        .cli("group create b --topic b --backoff 10ms --mode keyed")
        .ok();
    cluster.cli("group create c --topic c --backoff 10ms").ok();
    let start = || {
        [("a", "b"), ("b", "c"), ("c", "d")]
            .map(|(from, to)| tokio::spawn(stage(client.clone(), from, to)))
    };
    let producer = client.producer("a").await.unwrap();
    for id in 1..=3 {
        let stages = [start(), start()];
        let batch = Batch::from_reply(numbered("a", (id - 1) * 1000..id * 1000).batch);
        producer.send_batch(Target::default(), batch).await.unwrap();
        at_least(&client, "c", id as usize * 1000 - 900).await;
        restart(&mut cluster, id);
        for stage in stages.into_iter().flatten() {
            stage.abort();
            assert!(stage.await.unwrap_err().is_cancelled());
        }
    }
    let _stages = start();
    at_least(&client, "d", 3000).await;
    for topic in ["b", "c", "d"] {
        assert_once_in_key_order(&values(&client, topic).await, 3000);
    }
}

#[tokio::test]
async fn an_acknowledgement_that_is_repeated_or_refused_produces_nothing() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["in", "out"]).await;
    cluster
        .cli("produce in -p 0 --atomic")
        .stdin("0\n1\n2\n3\n")
        .ok();
    let groups = GroupServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let request = v1::ReceiveRequest {
        group: "g".into(),
        consumer: "c".into(),
        topics: vec!["in".into()],
        wait_ms: 60_000,
        ..Default::default()
    };
    let received = groups.clone().receive(request).await.unwrap().into_inner();
    let first = received.deliveries[0].receipt.unwrap().tag;
    let receipts = |indexes: &[u64]| {
        indexes
            .iter()
            .map(|index| v1::Receipt {
                tag: first + index,
                count: 1,
            })
            .collect()
    };
    let ack = async |request| {
        let request = v1::AckRequest {
            group: "g".into(),
            ..request
        };
        let answer = groups
            .clone()
            .ack(request)
            .await
            .map(|answer| answer.into_inner().settled);
        answer.map_err(|status| Error::from(status).reason())
    };
    let produce = async |done: &[u64], topic, value| {
        let produce = vec![v1::Write {
            partition: Some(0),
            ..text(topic, value)
        }];
        ack(v1::AckRequest {
            done: receipts(done),
            produce,
            ..Default::default()
        })
        .await
    };

    assert_eq!(
        produce(&[1], "out", "skips one").await,
        Err(ErrorReason::FailedPrecondition)
    );
    assert_eq!(
        produce(&[0], "typo", "no topic").await,
        Err(ErrorReason::TopicNotFound)
    );
    assert_eq!(
        produce(&[], "out", "no input").await,
        Err(ErrorReason::InvalidArgument)
    );
    let timer = text("out", "late").after(DAY).with_timer_id("taken");
    client.schedule(timer.clone()).await.unwrap();
    let sets_timer = v1::AckRequest {
        done: receipts(&[0]),
        produce: vec![timer],
        ..Default::default()
    };
    assert_eq!(ack(sets_timer.clone()).await, Err(ErrorReason::TimerExists));
    assert_eq!(produce(&[0], "out", "first").await, Ok(1));
    assert_eq!(ack(sets_timer).await, Ok(0));
    assert_eq!(produce(&[0], "out", "again").await, Ok(0));
    assert_eq!(
        produce(&[0, 1], "out", "half again").await,
        Err(ErrorReason::LeaseLost)
    );
    assert_eq!(
        ack(v1::AckRequest {
            release: receipts(&[2]),
            ..Default::default()
        })
        .await,
        Ok(1)
    );
    assert_eq!(
        produce(&[1, 2], "out", "half stale").await,
        Err(ErrorReason::LeaseLost)
    );
    assert_eq!(produce(&[1], "out", "second").await, Ok(1));
    assert_eq!(at_least(&client, "out", 2).await, ["first", "second"]);
}

#[tokio::test]
async fn a_timer_that_an_acknowledgement_sets_can_be_cancelled_at_once() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["in", "out"]).await;
    client
        .produce_atomically([numbered("in", 0..3)])
        .await
        .unwrap();
    let mut groups = GroupServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    for id in ["a", "b", "c"] {
        let receive = v1::ReceiveRequest {
            group: "g".into(),
            consumer: "c".into(),
            topics: vec!["in".into()],
            max_records: 1,
            wait_ms: 60_000,
            ..Default::default()
        };
        let received = groups.receive(receive).await.unwrap().into_inner();
        // The relay places these before it sends the timer.
        let others = numbered("out", 0..200_000);
        let timer = text("out", "late").after(DAY).with_timer_id(id);
        let ack = v1::AckRequest {
            group: "g".into(),
            done: Vec::from_iter(received.deliveries[0].receipt),
            produce: vec![others, timer],
            ..Default::default()
        };
        let began = Instant::now();
        groups.ack(ack).await.unwrap();
        let may_have_given_up = began.elapsed() >= Duration::from_secs(2);
        let outcome = client.cancel_timer("out", id).await.unwrap();
        assert!(
            outcome == v1::CancelOutcome::Cancelled || may_have_given_up,
            "{outcome:?}"
        );
    }
}
