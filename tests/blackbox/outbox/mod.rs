//! What the outbox and its relay carry: delay levels, timers, transactions and outputs.

mod examples;
mod levels;
mod outputs;
mod timers;
mod transactions;

use std::time::{Duration, Instant};

use stratalog_client::v1::position::At;
use stratalog_client::{BatchBuilder, Client, NewRecord, ReadOptions, v1};
use stratalog_tests::{Cluster, PATIENCE, connect};

use crate::key_order::{self, KEYS};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A client, and topics of four partitions.
async fn with_topics(cluster: &Cluster, topics: &[&str]) -> Client {
    for topic in topics {
        cluster.cli(&format!("topic create {topic}")).ok();
    }
    connect(&cluster.addresses()).await
}

fn text(topic: &str, value: &str) -> v1::Write {
    v1::Write::record(topic, NewRecord::new(value))
}

/// Record `n` has the value `n` and the key `n % KEYS`, as text.
fn numbered(topic: &str, numbers: std::ops::Range<u32>) -> v1::Write {
    let mut batch = BatchBuilder::new();
    for number in numbers {
        batch.push(&NewRecord::new(&number.to_string()).key(&(number % KEYS).to_string()));
    }
    v1::Write::new(topic, batch.finish())
}

/// The values that a topic holds now, each with its append time, partition after partition.
async fn stored(client: &Client, topic: &str) -> Vec<(String, u64)> {
    let until = Some(v1::Position {
        at: Some(At::FromEnd(0)),
    });
    let mut reader = client
        .reader(
            topic,
            ReadOptions {
                until,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    let mut found = Vec::new();
    while let Some(fetched) = reader.recv().await.unwrap() {
        for (_, record) in fetched.records() {
            let value = String::from_utf8_lossy(record.value()).into_owned();
            found.push((value, fetched.append_time_ms));
        }
    }
    found
}

async fn values(client: &Client, topic: &str) -> Vec<String> {
    stored(client, topic)
        .await
        .into_iter()
        .map(|(value, _)| value)
        .collect()
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// The values of a topic once it has at least `count`.
async fn at_least(client: &Client, topic: &str, count: usize) -> Vec<String> {
    let end = v1::Position {
        at: Some(At::FromEnd(0)),
    };
    until("the records to arrive", async || {
        let ends = client.locate(topic, &[], end).await.unwrap();
        ends.iter().map(|end| end.offset).sum::<u64>() >= count as u64
    })
    .await;
    values(client, topic).await
}

#[track_caller]
fn assert_once_in_key_order(values: &[String], count: u32) {
    let numbers = values.iter().map(|value| value.parse().unwrap());
    key_order::assert_once_in_key_order(numbers, count);
}

fn restart(cluster: &mut Cluster, id: u32) {
    cluster.node_mut(id).kill();
    cluster.node_mut(id).start();
}
