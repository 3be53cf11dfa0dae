//! Bad input gets an error that names the cause. Nothing of it is stored, and nothing stored is harmed.

use stratalog_api::limits::{HEADERS, PLACED_RECORDS, RECORD_BYTES, REQUEST_BYTES};
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::{ErrorReason, Header, ProduceRequest, Record};
use stratalog_api::{Batch, Error};
use stratalog_tests::Cluster;

fn with_one_record() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.cli("topic create orders -p 2").ok();
    cluster.cli("produce orders kept -p 0").ok();
    cluster
}

/// Asserts that the node holds its one topic and one record, also after a crash, and takes more.
fn assert_unharmed(mut cluster: Cluster) {
    cluster.node_mut(1).kill();
    cluster.start_all();
    assert_eq!(
        cluster.cli("topic list").json().as_array().unwrap().len(),
        1
    );
    cluster.cli("produce orders next -p 0").ok();
    assert_eq!(
        cluster.cli("consume orders --until end").ok(),
        "kept\nnext\n"
    );
}

fn encoded(record: Record) -> Vec<u8> {
    Batch::from_records(&[record]).bytes().to_vec()
}

fn record_of(bytes: usize) -> Vec<u8> {
    encoded(Record {
        value: vec![b'x'; bytes].into(),
        ..Record::default()
    })
}

#[tokio::test]
async fn a_bad_batch_from_a_stub_is_refused_whole() {
    use ErrorReason::{LimitExceeded, MalformedBatch};
    let cluster = with_one_record();
    let mut stub = RecordServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let mut refusal = async |batch: Vec<u8>| {
        let request = ProduceRequest {
            topic: "orders".into(),
            batch: vec![batch.into()],
            ..ProduceRequest::default()
        };
        Error::from(stub.produce(request).await.unwrap_err())
    };
    let many_headers = encoded(Record {
        headers: vec![Header::default(); HEADERS + 1],
        ..Record::default()
    });
    for (bad, reason, cause) in [
        (b"\x0a\x09\x12\x01".to_vec(), MalformedBatch, "cut short"),
        (b"\x0a\x02\x10\x01".to_vec(), MalformedBatch, "wire type"),
        (b"\x0a\x03\x2a\x01\xff".to_vec(), MalformedBatch, "UTF-8"),
        (record_of(RECORD_BYTES + 1), LimitExceeded, "3 MiB"),
        (many_headers, LimitExceeded, "1000"),
    ] {
        let error = refusal([record_of(1), bad].concat()).await;
        assert_eq!(error.reason(), reason, "{error}");
        assert!(
            error.message().contains(cause) && error.message().contains("record 1"),
            "{error}"
        );
        assert!(!error.is_retry_safe() && !error.is_outcome_unknown());
    }
    assert!(refusal(Vec::new()).await.message().contains("no records"));
    let too_many = refusal(record_of(0).repeat(PLACED_RECORDS as usize + 1)).await;
    assert!(too_many.message().contains("1000000 records"), "{too_many}");
    let too_much = refusal(record_of(REQUEST_BYTES / 8).repeat(8)).await;
    assert!(
        too_much.message().contains(&REQUEST_BYTES.to_string()),
        "{too_much}"
    );
    assert_unharmed(cluster);
}

#[test]
fn bad_names_numbers_and_positions_are_refused() {
    let cluster = with_one_record();
    let long_name = format!("topic create {}", "a".repeat(250));
    for (arguments, cause) in [
        ("topic create ''", "is empty"),
        ("topic create ../escape", "contains '/'"),
        ("topic create __mine", "the broker's own"),
        (&*long_name, "249"),
        ("topic create t --partitions 10001", "10000"),
        ("topic create t --replicas 2", "replicas"),
        ("topic alter orders --partitions 1", "cannot be removed"),
        ("topic trim orders --before 2 -p 0 --yes", "offset 2"),
        ("topic delete __delay --yes", "the broker's own"),
        ("produce ordres v", "did you mean orders"),
        ("produce orders v -p 2", "no partition 2"),
        ("produce __delay v", "only the broker"),
        ("consume ordres", "did you mean orders"),
        ("consume orders -p 2", "no partition 2"),
        ("consume orders -p 0 --from 2", "offset 2"),
    ] {
        cluster.cli(arguments).fails(cause);
    }
    assert_unharmed(cluster);
}

#[test]
fn a_bad_first_line_stores_nothing() {
    let cluster = with_one_record();
    let oversized = "x".repeat(RECORD_BYTES + 1) + "\nnever\n";
    for (flags, input, cause) in [
        ("", oversized.as_bytes(), "3 MiB"),
        ("--key-separator :", b"no key\nk:never\n", "no \":\""),
        ("--input json", b"plain text\n", "one object on each line"),
        ("--input json", b"\xff\xfe{\0}\0\n\0", "UTF-16"),
    ] {
        let message = cluster
            .cli(&format!("produce orders {flags}"))
            .stdin(input)
            .fails(cause);
        assert!(
            message.contains("line 1") && message.contains("Nothing was stored"),
            "{message}"
        );
    }
    assert_unharmed(cluster);
}

#[test]
fn a_bad_line_says_what_was_stored_before_it() {
    let cluster = with_one_record();
    let input = "{\"value\":\"a\"}\n\n{\"value\":\"b\"}\n{\"vaule\":\"c\"}\n{\"value\":\"d\"}\n";
    let message = cluster
        .cli("produce orders -p 1 --input json")
        .stdin(input)
        .fails("vaule");
    assert!(
        message.contains("line 4") && message.contains("2 records"),
        "{message}"
    );
    assert_eq!(
        cluster.cli("consume orders -p 1 --until end").ok(),
        "a\nb\n"
    );
}

#[test]
fn a_record_at_the_limit_is_taken() {
    let cluster = with_one_record();
    let largest = "x".repeat(RECORD_BYTES) + "\n";
    cluster.cli("produce orders -p 1").stdin(&*largest).ok();
    assert!(cluster.cli("consume orders -p 1 -n 1").ok() == largest);
}
