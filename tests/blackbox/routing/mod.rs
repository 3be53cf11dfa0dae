//! Exchanges, deduplication, filters, request and reply, and `find`.

mod exchanges;
mod filters;
mod find;
mod ids;
mod requests;

use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::{Batch, Client, Error, v1};
use stratalog_tests::{Cluster, PATIENCE, connect, eventually};

/// Runs each line as a command, and asserts that it succeeds.
#[track_caller]
fn run(cluster: &Cluster, lines: &str) {
    for line in lines.lines() {
        cluster.cli(line.trim()).ok();
    }
}

/// Waits until the topic has as many values as `expected`, and asserts that they are those, in any order.
#[track_caller]
fn assert_holds(cluster: &Cluster, topic: &str, expected: &str) {
    let mut expected = Vec::from_iter(expected.split_whitespace());
    let printed = eventually("the records", || {
        let printed = cluster.cli(&format!("consume {topic} --until end")).ok();
        (printed.lines().count() >= expected.len()).then_some(printed)
    });
    let mut values = Vec::from_iter(printed.lines());
    values.sort_unstable();
    expected.sort_unstable();
    assert_eq!(values, expected, "in {topic}");
}

/// Records that each have one of these texts as their value, and `set` to it as well.
fn batch(texts: &str, set: fn(&mut v1::Record) -> &mut String) -> Batch {
    let record = |text: &str| {
        let mut record = v1::Record {
            value: text.to_owned().into(),
            ..Default::default()
        };
        set(&mut record).push_str(text);
        record
    };
    Batch::from_records(&Vec::from_iter(texts.split(' ').map(record)))
}

/// `Produce` through a generated stub.
async fn produce(
    client: &Client,
    request: &v1::ProduceRequest,
) -> Result<v1::ProduceResponse, Error> {
    let call = |channel| async {
        RecordServiceClient::new(channel)
            .produce(request.clone())
            .await
    };
    client.call(call).await
}
