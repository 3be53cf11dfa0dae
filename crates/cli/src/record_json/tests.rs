use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stratalog_api::v1::{Header, Record};
use stratalog_api::{Batch, BatchBuilder, NewRecord};

use super::*;

const ORIGIN: Origin = Origin {
    topic: "t",
    partition: 1,
    offset: 2,
    append_time_ms: 3,
    attempt: Some(1),
};

fn read(line: &[u8]) -> anyhow::Result<Record> {
    let mut batch = BatchBuilder::new();
    batch.push(&Line::parse(line, &[])?.record(&NewRecord::default()));
    Ok(batch.finish().records().next().unwrap().to_record())
}

#[test]
fn json_that_is_not_a_string_is_kept_as_written() {
    let line = br#"{"key": 42, "value": {"total": 1.10}, "timestamp": "1970-01-01T00:00:01Z"}"#;
    let record = read(line).unwrap();
    assert_eq!(record.key.unwrap(), "42");
    assert_eq!(record.value, r#"{"total": 1.10}"#);
    assert_eq!(record.timestamp_ms, Some(1000));
}

#[test]
fn a_refusal_names_the_cause() {
    for (line, cause) in [
        (r#"{"vaule": "v"}"#, "unknown field `vaule`"),
        (r#"{"key": "k"}"#, r#"no "value""#),
        (r#"{"value": null}"#, r#"no "value""#),
        (r#"{"value": "a", "value": "b"}"#, "duplicate field"),
        (r#"{"value": "a", "value_base64": "YQ=="}"#, "not both"),
        (r#"{"value_base64": "!"}"#, "not base64"),
        (r#"{"value": "a", "headers": "b"}"#, "expected headers"),
        (r#"{"value": "a"} {"value": "b"}"#, "column 16"),
        (r#"[{"value": "a"}]"#, "one object on each line"),
    ] {
        let error = format!("{:#}", read(line.as_bytes()).unwrap_err());
        assert!(error.contains(cause), "{line}: {error}");
    }
}

fn bytes() -> impl Strategy<Value = bytes::Bytes> {
    let text = "(?s).{0,8}".prop_map(String::into_bytes);
    prop_oneof![3 => text, 1 => vec(any::<u8>(), 0..8)].prop_map(Into::into)
}

prop_compose! {
    fn record()(
        key in option::of(bytes()),
        value in bytes(),
        headers in vec(("[ab\"]{0,2}", bytes()), 0..4),
        timestamp_ms: Option<i64>,
        id in "(?s).{0,3}",
        routing_key in "(?s).{0,3}",
        ttl_ms: Option<u64>,
    ) -> Record {
        let headers = headers.into_iter().map(|(name, value)| Header { name, value }).collect();
        Record { key, value, headers, timestamp_ms, id, routing_key, ttl_ms }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_record_reads_back(mut record in record()) {
        let batch = Batch::from_records(std::slice::from_ref(&record));
        let mut line = Vec::new();
        write(&mut line, ORIGIN, batch.records().next().unwrap());
        prop_assert!(!line.contains(&b'\n'));
        record.timestamp_ms.get_or_insert(3);
        prop_assert_eq!(read(&line).unwrap(), record);
    }
}
