use stratalog_client::v1::ErrorReason;
use stratalog_tests::{Cluster, Port};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn connecting_names_the_addresses_that_fail() {
    let ports = [Port::reserve(), Port::reserve()];
    let addresses = ports.each_ref().map(ToString::to_string);
    let error = Client::connect([addresses.join(", ")]).await.unwrap_err();
    assert_eq!(error.reason(), ErrorReason::Unavailable);
    assert!(
        addresses
            .iter()
            .all(|address| error.message().contains(address)),
        "{error}"
    );

    for bad in ["", "no-port", "a b:1", "https://host:1", "host:1/path"] {
        let error = Client::connect([bad]).await.unwrap_err();
        assert_eq!(
            error.reason(),
            ErrorReason::InvalidArgument,
            "{bad}: {error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn advertised_addresses_that_lead_nowhere_or_to_strangers_are_not_used() {
    let (stranger, nowhere) = (Cluster::start(1), Port::reserve());
    let strangers_client = with_topic(&stranger.addresses(), 6).await;
    let mut cluster = Cluster::new(3);
    cluster.node_mut(1).args = vec![format!("--advertise={}", stranger.node(1).address())];
    cluster.node_mut(3).args = vec![format!("--advertise={nowhere}")];
    cluster.start_all();

    let client = with_topic(&[cluster.node(2).address()], 6).await;
    let producer = client.producer(TOPIC).await.unwrap();
    for round in 0..20 {
        send_numbered(&producer, round * 50..(round + 1) * 50).await;
        producer.flush().await.unwrap();
    }
    assert_once_in_key_order(
        read_all(&client)
            .await
            .values()
            .map(|value| number_of(value)),
        1_000,
    );
    assert!(read_all(&strangers_client).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_hangs_is_given_up() {
    let mut cluster = Cluster::start(3);
    let client = with_topic(&cluster.addresses()[..1], 6).await;
    let producer = client.producer(TOPIC).await.unwrap();
    send_numbered(&producer, 0..500).await;
    producer.flush().await.unwrap();
    cluster.node_mut(1).pause();
    send_numbered(&producer, 500..1_000).await;
    producer.flush().await.unwrap();
    cluster.node_mut(1).resume();
    assert_once_in_key_order(
        read_all(&client)
            .await
            .values()
            .map(|value| number_of(value)),
        1_000,
    );
}
