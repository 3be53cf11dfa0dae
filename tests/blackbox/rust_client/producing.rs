use stratalog_client::v1::ErrorReason;
use stratalog_client::{BatchBuilder, ClientOptions, ProducerOptions, Stored, Target};
use stratalog_tests::Cluster;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::*;

const SMALL_BATCHES: ProducerOptions = ProducerOptions {
    buffer_bytes: 64 << 10,
    batch_bytes: 1 << 10,
};

#[tokio::test(flavor = "multi_thread")]
async fn receipts_say_where_each_record_is() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 4).await;
    let producer = client.producer(TOPIC).await.unwrap();
    let mut receipts = Vec::new();
    for number in 0..3_000 {
        let value = number.to_string();
        let (target, record) = match number % 3 {
            0 => (Target::default(), NewRecord::new(&value)),
            1 => (Target::default(), NewRecord::new(&value).key(&value)),
            _ => (Target::partition(2), NewRecord::new(&value).key(&value)),
        };
        receipts.push((producer.send_to(target, record).await.unwrap(), value));
    }
    // Larger than a request may be, with a record at the limit.
    let values = Vec::from_iter((0..8).map(|index| vec![index; (3 << 20) - usize::from(index)]));
    let mut builder = BatchBuilder::new();
    values
        .iter()
        .for_each(|value| builder.push(&NewRecord::new(value)));
    let large = producer
        .send_batch(Target::default(), builder.finish())
        .await
        .unwrap();
    producer.flush().await.unwrap();

    let stored = read_all(&client).await;
    assert_eq!(stored.len(), 3_008);
    for (receipt, value) in receipts {
        let Stored::At { partition, offset } = receipt.await.unwrap() else {
            panic!("delayed")
        };
        assert_eq!(stored[&(partition, offset)], value.as_bytes());
    }
    for placed in large.await.unwrap().placements {
        let value = &values[placed.record_indexes[0] as usize];
        assert!(stored[&(placed.partition, placed.base_offset)] == *value);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refusals_name_their_cause_and_spare_other_records() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 1).await;
    let unknown = client.producer("typo").await.err().unwrap();
    assert_eq!(unknown.reason(), ErrorReason::TopicNotFound);

    let producer = client.producer(TOPIC).await.unwrap();
    let oversized = producer
        .enqueue(NewRecord::new(&vec![0; (3 << 20) + 1]))
        .await;
    assert_eq!(oversized.unwrap_err().reason(), ErrorReason::LimitExceeded);
    let no_level = producer
        .send_to(Target::delay_level(19), NewRecord::new("v"))
        .await;
    assert_eq!(no_level.unwrap_err().reason(), ErrorReason::InvalidArgument);
    drop(
        producer
            .send_to(Target::partition(1), NewRecord::new("lost"))
            .await
            .unwrap(),
    );
    producer.enqueue(NewRecord::new("kept")).await.unwrap();
    assert_eq!(
        producer.flush().await.unwrap_err().reason(),
        ErrorReason::PartitionNotFound
    );
    assert_eq!(producer.flush().await, Ok(()));
    assert_eq!(
        Vec::from_iter(read_all(&client).await.into_values()),
        [b"kept"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_and_a_reader_ride_out_the_death_of_each_node() {
    let mut cluster = Cluster::start(3);
    let client = with_topic(&cluster.addresses()[..1], 6).await;
    let producer = client.producer_with(TOPIC, SMALL_BATCHES).await.unwrap();
    let mut reader = client.reader(TOPIC, ReadOptions::default()).await.unwrap();
    let reading = tokio::spawn(async move {
        let mut numbers = Vec::new();
        while numbers.len() < 60_000 {
            let fetched = reader.recv().await.unwrap().unwrap();
            numbers.extend(
                fetched
                    .records()
                    .map(|(_, record)| number_of(record.value())),
            );
        }
        numbers
    });
    for (node, first) in [(1, 0), (2, 20_000), (3, 40_000)] {
        send_numbered(&producer, first..first + 10_000).await;
        block_in_place(|| cluster.node_mut(node).kill());
        send_numbered(&producer, first + 10_000..first + 20_000).await;
        block_in_place(|| cluster.node_mut(node).start());
    }
    producer.flush().await.unwrap();
    assert_once_in_key_order(timeout(PATIENCE, reading).await.unwrap().unwrap(), 60_000);
    assert_eq!(read_all(&client).await.len(), 60_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_and_a_reader_follow_added_partitions() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 2).await;
    let producer = client.producer_with(TOPIC, SMALL_BATCHES).await.unwrap();
    let mut reader = client.reader(TOPIC, ReadOptions::default()).await.unwrap();
    let grow = v1::AlterTopicRequest {
        name: TOPIC.into(),
        partitions: Some(5),
        ..Default::default()
    };
    let (grown, ()) = tokio::join!(
        client.alter_topic(grow),
        send_numbered(&producer, 0..20_000)
    );
    grown.unwrap();
    send_numbered(&producer, 20_000..21_000).await;
    producer.flush().await.unwrap();

    let mut numbers = Vec::new();
    while numbers.len() < 21_000 {
        let fetched = timeout(PATIENCE, reader.recv())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        numbers.extend(
            fetched
                .records()
                .map(|(_, record)| number_of(record.value())),
        );
    }
    numbers.sort();
    assert_once_in_key_order(numbers, 21_000);
    assert_eq!(reader.cursors().len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_reports_a_broker_that_stays_down_and_the_producer_outlives_it() {
    let mut cluster = Cluster::start(1);
    let patient = with_topic(&cluster.addresses(), 1).await;
    let options = ClientOptions {
        timeout: std::time::Duration::from_secs(1),
        ..ClientOptions::default()
    };
    // On a loaded machine, any step of a client this hasty may need another go.
    let producer = loop {
        if let Ok(client) = Client::connect_with(cluster.addresses(), options.clone()).await
            && let Ok(producer) = client.producer_with(TOPIC, SMALL_BATCHES).await
        {
            break producer;
        }
    };
    block_in_place(|| cluster.node_mut(1).kill());
    send_numbered(&producer, 0..3_000).await;
    let error = producer.flush().await.unwrap_err();
    assert_eq!(error.reason(), ErrorReason::Unavailable);
    assert!(
        error.message().starts_with("3000 records failed: "),
        "{error}"
    );

    block_in_place(|| cluster.node_mut(1).start());
    let resumed = async {
        while producer
            .send(NewRecord::new("back"))
            .await
            .unwrap()
            .await
            .is_err()
        {}
    };
    timeout(PATIENCE, resumed).await.unwrap();
    assert!(
        read_all(&patient)
            .await
            .values()
            .all(|value| value == b"back")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_goes_on_from_cursors_reads_partitions_added_before_and_after() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 1).await;
    let first = client.reader(TOPIC, ReadOptions::default()).await.unwrap();
    let grow = async |partitions| {
        let request = v1::AlterTopicRequest {
            name: TOPIC.into(),
            partitions: Some(partitions),
            ..Default::default()
        };
        client.alter_topic(request).await.unwrap();
    };
    let options = ReadOptions {
        cursors: first.cursors(),
        ..Default::default()
    };
    grow(2).await;
    let mut reader = client.reader(TOPIC, options).await.unwrap();
    grow(3).await;
    let producer = client.producer(TOPIC).await.unwrap();
    send_numbered(&producer, 0..500).await;
    producer.flush().await.unwrap();

    let mut numbers = Vec::new();
    while numbers.len() < 500 {
        let fetched = timeout(PATIENCE, reader.recv()).await.unwrap();
        let batch = fetched.unwrap().unwrap().batch;
        numbers.extend(batch.records().map(|record| number_of(record.value())));
    }
    assert_once_in_key_order(numbers, 500);
    assert_eq!(reader.cursors().len(), 3);
}
