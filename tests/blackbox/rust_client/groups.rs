use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use stratalog_client::v1::GroupMode;
use stratalog_client::{Message, Stored, Target, Verdict};
use stratalog_tests::Cluster;
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::*;

fn subscription(group: &str, mode: GroupMode) -> v1::SubscribeRequest {
    let settings = v1::GroupSettings {
        mode: mode.into(),
        backoff_ms: vec![1],
        ..Default::default()
    };
    v1::SubscribeRequest {
        group: group.into(),
        topics: vec![TOPIC.into()],
        consumer: "worker".into(),
        create: Some(v1::NewGroup {
            settings: Some(settings),
            ..Default::default()
        }),
        prefetch: 0,
        ..Default::default()
    }
}

async fn with_records(cluster: &Cluster, count: u32) -> Client {
    let client = with_topic(&cluster.addresses(), 4).await;
    let producer = client.producer(TOPIC).await.unwrap();
    send_numbered(&producer, 0..count).await;
    producer.flush().await.unwrap();
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_finish_each_record_once_through_retries_in_every_mode() {
    let cluster = Cluster::start(1);
    let client = with_records(&cluster, 2_000).await;
    for mode in [
        GroupMode::Ordered,
        GroupMode::Shared,
        GroupMode::Keyed,
        GroupMode::Broadcast,
    ] {
        let (finished, all_finished) = (&RefCell::new(Vec::new()), &Notify::new());
        let (running, most_running) = (&Cell::new(0), &Cell::new(0));
        let handler = |message: Message| async move {
            running.set(running.get() + 1);
            most_running.set(most_running.get().max(running.get()));
            tokio::task::yield_now().await;
            running.set(running.get() - 1);
            let number = number_of(message.record().value());
            if number.is_multiple_of(97) && message.delivery().attempt == 1 {
                return Verdict::Retry("not yet".into());
            }
            finished.borrow_mut().push(number);
            if finished.borrow().len() == 2_000 {
                all_finished.notify_one();
            }
            Verdict::Done
        };
        let (group, eight) = (mode.as_str_name(), NonZeroUsize::new(8).unwrap());
        let handling = client.handle(
            subscription(group, mode),
            eight,
            all_finished.notified(),
            handler,
        );
        timeout(PATIENCE, handling).await.unwrap().unwrap();

        let mut finished = finished.take();
        if mode == GroupMode::Shared {
            finished.sort();
        }
        assert_once_in_key_order(finished, 2_000);
        assert!(most_running.get() <= 8);
        assert_eq!(client.describe_group(group).await.unwrap().lag, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_gives_records_back_and_dropping_counts_an_attempt() {
    let cluster = Cluster::start(1);
    let client = with_records(&cluster, 1).await;
    for (attempt, is_closed) in [(1, true), (1, false), (2, true)] {
        let mut consumer = client
            .consumer(subscription("g", GroupMode::Shared))
            .await
            .unwrap();
        let delivery = timeout(PATIENCE, consumer.recv())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        assert_eq!(delivery.attempt, attempt);
        if is_closed {
            consumer.close().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_rides_out_the_death_of_each_node_and_confirmed_records_stay_finished() {
    let mut cluster = Cluster::start(3);
    let client = with_records(&cluster, 3_000).await;
    let request = v1::SubscribeRequest {
        prefetch: 100,
        ..subscription("g", GroupMode::Ordered)
    };
    let mut consumer = client.consumer(request).await.unwrap();
    let (mut seen, mut confirmed) = (BTreeSet::new(), BTreeSet::new());
    for (node, enough) in [(1, 1_000), (2, 2_000), (3, 3_000)] {
        block_in_place(|| cluster.node_mut(node).kill());
        while seen.len() < enough {
            let delivery = timeout(PATIENCE, consumer.recv())
                .await
                .unwrap()
                .unwrap()
                .unwrap();
            let numbers = Vec::from_iter(
                delivery
                    .records()
                    .map(|(_, record)| number_of(record.value())),
            );
            assert!(numbers.iter().all(|number| !confirmed.contains(number)));
            seen.extend(numbers.clone());
            consumer.acker().ack(delivery.lease());
            match consumer.acker().flush().await {
                Ok(()) => confirmed.extend(numbers),
                Err(error) => assert_eq!(error.reason(), v1::ErrorReason::LeaseLost, "{error}"),
            }
        }
        block_in_place(|| cluster.node_mut(node).start());
    }
    consumer.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_record_arrives_no_earlier_than_its_receipt_says() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 4).await;
    let producer = client.producer(TOPIC).await.unwrap();
    let target = Target {
        partition: Some(3),
        delay_level: 1,
    };
    let receipt = producer
        .send_to(target, NewRecord::new("late"))
        .await
        .unwrap();
    let Stored::Delayed { due_time_ms } = receipt.await.unwrap() else {
        panic!("not delayed")
    };

    let mut consumer = client
        .consumer(subscription("g", GroupMode::Ordered))
        .await
        .unwrap();
    let delivery = timeout(PATIENCE, consumer.recv())
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert_eq!(delivery.partition, 3);
    assert!(std::time::UNIX_EPOCH.elapsed().unwrap() >= Duration::from_millis(due_time_ms));
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_that_come_and_go_hand_partitions_over_in_order_and_use_no_attempts() {
    let cluster = Cluster::start(1);
    let client = &with_records(&cluster, 1_200).await;
    let finished = &tokio::sync::watch::Sender::new(Vec::new());
    let reached = |count| async move {
        drop(
            finished
                .subscribe()
                .wait_for(|numbers| numbers.len() >= count)
                .await,
        );
    };
    let work = |name: &'static str, from, until| async move {
        reached(from).await;
        let handler = |message: Message| async move {
            assert_eq!(message.delivery().attempt, 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            finished.send_modify(|numbers| numbers.push(number_of(message.record().value())));
            Verdict::Done
        };
        let request = v1::SubscribeRequest {
            consumer: name.into(),
            ..subscription("g", GroupMode::Ordered)
        };
        client
            .handle(
                request,
                NonZeroUsize::new(2).unwrap(),
                reached(until),
                handler,
            )
            .await
            .unwrap();
    };
    let workers = async {
        tokio::join!(
            work("a", 0, 600),
            work("b", 200, 1_200),
            work("c", 400, 900)
        )
    };
    timeout(PATIENCE, workers).await.unwrap();
    assert_once_in_key_order(finished.borrow().clone(), 1_200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_takes_what_was_just_rejected_and_retries_keep_it_in_order() {
    const RECORDS: u32 = 5_000;
    let cluster = Cluster::start(1);
    let client = with_records(&cluster, RECORDS).await;
    let request = v1::SubscribeRequest {
        prefetch: RECORDS,
        ..subscription("g", GroupMode::Ordered)
    };
    let mut consumer = client.consumer(request).await.unwrap();
    let (mut leases, mut held) = (Vec::new(), 0);
    while held < RECORDS {
        let delivery = timeout(PATIENCE, consumer.recv()).await.unwrap();
        let delivery = delivery.unwrap().unwrap();
        held += delivery.batch.count();
        leases.push(delivery.lease());
    }
    for lease in leases {
        consumer.acker().reject(lease, "no");
    }
    consumer.close().await.unwrap();
    let redrive = v1::RedriveGroupRequest {
        name: "g".into(),
        ..Default::default()
    };
    let redriven = client.redrive_group(redrive).await.unwrap();
    assert_eq!(redriven, u64::from(RECORDS));

    let (finished, all_finished) = (&RefCell::new(Vec::new()), &Notify::new());
    let handler = |message: Message| async move {
        let number = number_of(message.record().value());
        if number.is_multiple_of(499) && message.delivery().attempt == 1 {
            return Verdict::Retry("not yet".into());
        }
        finished.borrow_mut().push(number);
        if finished.borrow().len() == RECORDS as usize {
            all_finished.notify_one();
        }
        Verdict::Done
    };
    let request = subscription("g", GroupMode::Ordered);
    let handling = client.handle(request, NonZeroUsize::MIN, all_finished.notified(), handler);
    timeout(PATIENCE, handling).await.unwrap().unwrap();
    assert_once_in_key_order(finished.take(), RECORDS);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_scattered_around_a_stuck_key_come_with_their_own_offsets() {
    const RECORDS: u32 = 6_000;
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 1).await;
    let producer = client.producer(TOPIC).await.unwrap();
    let is_stuck = |number: u32| number.is_multiple_of(3);
    for number in 0..RECORDS {
        let key = if is_stuck(number) { 0 } else { number % 999 };
        let (key, value) = (key.to_be_bytes(), number.to_be_bytes());
        let record = NewRecord::new(&value).key(&key);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();

    let request = subscription("g", GroupMode::Keyed);
    let (mut consumer, mut numbers) = (client.consumer(request).await.unwrap(), Vec::new());
    while numbers.len() < RECORDS as usize / 3 * 2 {
        let delivery = timeout(PATIENCE, consumer.recv()).await.unwrap();
        let delivery = delivery.unwrap().unwrap();
        for (index, (offset, record)) in delivery.records().enumerate() {
            assert_eq!(offset, u64::from(number_of(record.value())));
            if offset > 0 {
                numbers.push(offset as u32);
                consumer.acker().ack(delivery.lease_of(index));
            }
        }
    }
    numbers.sort();
    assert!((numbers.into_iter()).eq((0..RECORDS).filter(|&number| !is_stuck(number))));
}

#[tokio::test(flavor = "multi_thread")]
async fn outputs_in_flight_together_keep_their_order_around_one_that_is_refused() {
    const RECORDS: u32 = 24;
    let cluster = Cluster::start(1);
    let client = with_records(&cluster, RECORDS).await;
    let output = v1::CreateTopicRequest {
        name: "out".into(),
        partitions: 1,
        ..Default::default()
    };
    client.create_topic(output).await.unwrap();
    let request = subscription("g", GroupMode::Shared);
    let (mut consumer, mut leases) = (client.consumer(request).await.unwrap(), Vec::new());
    while leases.len() < RECORDS as usize {
        let delivery = timeout(PATIENCE, consumer.recv()).await.unwrap();
        let delivery = delivery.unwrap().unwrap();
        leases.extend((0..delivery.offsets.len()).map(|index| delivery.lease_of(index)));
    }
    let acker = consumer.acker();
    acker.reject(leases[9], "no");
    for (number, lease) in (0..).zip(leases) {
        // Small requests follow large ones, which they would overtake.
        let value = vec![number; [1 << 20, 1][usize::from(number % 2)]];
        acker.ack_and_produce(lease, [v1::Write::record("out", NewRecord::new(&value))]);
    }
    let refusal = acker.flush().await.unwrap_err();
    assert_eq!(refusal.reason(), v1::ErrorReason::LeaseLost);

    let mut reader = client.reader("out", ReadOptions::default()).await.unwrap();
    let mut numbers = Vec::new();
    while numbers.len() < RECORDS as usize - 1 {
        let fetched = timeout(PATIENCE, reader.recv()).await.unwrap();
        let batch = fetched.unwrap().unwrap().batch;
        numbers.extend(batch.records().map(|record| record.value()[0]));
    }
    assert!((numbers.into_iter()).eq((0..RECORDS as u8).filter(|&number| number != 9)));
}
