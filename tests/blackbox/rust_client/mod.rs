//! The Rust client against real nodes.

mod connecting;
mod groups;
mod producing;
mod reading;

use std::collections::BTreeMap;

use stratalog_client::v1::position::At;
use stratalog_client::{Client, NewRecord, Producer, ReadOptions, v1};
use stratalog_tests::{PATIENCE, connect};

use crate::key_order::{KEYS, assert_once_in_key_order};

const TOPIC: &str = "t";
const END: v1::Position = v1::Position {
    at: Some(At::FromEnd(0)),
};

async fn with_topic(addresses: &[String], partitions: u32) -> Client {
    let client = connect(addresses).await;
    let request = v1::CreateTopicRequest {
        name: TOPIC.into(),
        partitions,
        ..Default::default()
    };
    client.create_topic(request).await.unwrap();
    client
}

/// Record `n` has the value `n` and the key `n % KEYS`.
async fn send_numbered(producer: &Producer, numbers: std::ops::Range<u32>) {
    for number in numbers {
        let (key, value) = ((number % KEYS).to_be_bytes(), number.to_be_bytes());
        producer
            .enqueue(NewRecord::new(&value).key(&key))
            .await
            .unwrap();
    }
}

fn number_of(value: &[u8]) -> u32 {
    u32::from_be_bytes(value.try_into().unwrap())
}

/// Every value of the topic, by partition and offset.
async fn read_all(client: &Client) -> BTreeMap<(u32, u64), Vec<u8>> {
    let options = ReadOptions {
        until: Some(END),
        ..Default::default()
    };
    let mut reader = client.reader(TOPIC, options).await.unwrap();
    let mut values = BTreeMap::new();
    while let Some(fetched) = reader.recv().await.unwrap() {
        for (offset, record) in fetched.records() {
            assert_eq!(
                values.insert((fetched.partition, offset), record.value().to_vec()),
                None
            );
        }
    }
    values
}
