//! Batches against prost, which stands in for every consumer's decoder.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::*;
use crate::limits::{HEADERS, RECORD_BYTES, ROUTING_KEY_BYTES};
use crate::v1::ErrorReason;

fn any_bytes(most: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..most).prop_map(Bytes::from)
}

prop_compose! {
    fn any_record()(
        key in option::of(any_bytes(4)),
        value in prop_oneof![4 => any_bytes(4), 1 => any_bytes(300)],
        headers in vec((".{0,3}", any_bytes(3)), 0..3),
        timestamp_ms: Option<i64>,
        id in ".{0,3}",
        routing_key in ".{0,3}",
        ttl_ms: Option<u64>,
    ) -> v1::Record {
        let headers = headers.into_iter().map(|(name, value)| v1::Header { name, value }).collect();
        v1::Record { key, value, headers, timestamp_ms, id, routing_key, ttl_ms }
    }
}

fn decoded(batch: &Batch) -> Vec<v1::Record> {
    batch.records().map(|record| record.to_record()).collect()
}

fn check(bytes: &[u8]) -> Result<Batch, Error> {
    Batch::check(vec![Bytes::copy_from_slice(bytes)])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_encoding_is_prosts(records in vec(any_record(), 0..5)) {
        let batch = Batch::from_records(&records);
        let sizes = records.iter().map(|record| NewRecord::from(record).encoded_len());
        prop_assert_eq!(sizes.sum::<usize>(), batch.bytes().len());
        prop_assert_eq!(&decoded(&batch), &records);
        prop_assert_eq!(check(&v1::Batch { records }.encode_to_vec()), Ok(batch));
    }

    #[test]
    fn what_passes_the_check_reads_the_same_in_prost(
        records in vec(any_record(), 1..3),
        damages in vec(vec((any::<Index>(), any::<u8>()), 1..3), 60),
    ) {
        for damage in damages {
            let mut bytes = Batch::from_records(&records).bytes().to_vec();
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Ok(batch) = check(&bytes) {
                let by_prost = v1::Batch::decode(bytes.as_slice()).unwrap().records;
                prop_assert_eq!(batch.count() as usize, by_prost.len());
                prop_assert_eq!(decoded(&batch), by_prost);
            }
        }
    }

    #[test]
    fn a_slice_is_the_longest_run_that_fits(
        records in vec(any_record(), 0..8),
        skip in 0..9usize,
        max_records in 0..9usize,
        max_bytes in 0..600usize,
    ) {
        let left = &records[skip.min(records.len())..];
        let fits = |n: &usize| {
            *n <= 1 || *n <= max_records && Batch::from_records(&left[..*n]).bytes().len() <= max_bytes
        };
        let count = (0..=left.len()).rfind(fits).unwrap();
        let slice = Batch::from_records(&records).slice(skip as u32, max_records as u32, max_bytes);
        prop_assert_eq!(slice, Batch::from_records(&left[..count]));
    }
}

#[test]
fn a_field_sent_in_parts_is_one_batch() {
    let part = Batch::from_records(&[v1::Record::default()]).into_bytes();
    assert_eq!(Batch::check(vec![part.clone(), part]).unwrap().count(), 2);
}

#[test]
fn a_newer_clients_field_is_kept() {
    let bytes = b"\x0a\x05\x12\x01v\x40\x07";
    assert_eq!(check(bytes).unwrap().records().next().unwrap().raw(), bytes);
}

#[test]
fn malformed_records_are_refused_by_number() {
    let cases: [&[u8]; 6] = [
        b"\x0a\x05\x12",
        b"\x12\x00",
        b"\x0a\x02\x10\x01",
        b"\x0a\x03\x2a\x01\xff",
        b"\x0a\x02\x43\x44",
        b"\x0a\x80\x80\x80\x80\x80\x00",
    ];
    for bytes in cases {
        let error = check(&[b"\x0a\x00", bytes].concat()).unwrap_err();
        assert_eq!(error.reason(), ErrorReason::MalformedBatch);
        assert!(error.message().starts_with("record 1 "), "{error}");
    }
}

#[test]
fn client_and_broker_draw_the_limits_at_the_same_place() {
    let header = v1::Header {
        name: "n".into(),
        value: "v".into(),
    };
    for (extra_bytes, headers, passes) in [(0, HEADERS, true), (1, 1, false), (0, 1001, false)] {
        let record = v1::Record {
            value: vec![0; RECORD_BYTES + extra_bytes - 2 * headers].into(),
            headers: vec![header.clone(); headers],
            ..Default::default()
        };
        assert_eq!(NewRecord::from(&record).check().is_ok(), passes);
        let checked = Batch::check(Batch::from_records(&[record]).into_field());
        let refusal = checked.err().map(|error| error.reason());
        assert_eq!(refusal, (!passes).then_some(ErrorReason::LimitExceeded));
    }
}

/// Whether a record is within the limits, on which client and broker must agree.
fn is_admitted(record: v1::Record) -> bool {
    let by_client = NewRecord::from(&record).check().is_ok();
    let by_broker = Batch::check(Batch::from_records(&[record]).into_field());
    assert_eq!(by_client, by_broker.is_ok());
    by_client
}

#[test]
fn a_routing_key_is_too_short_to_make_matching_slow() {
    let record = |bytes| v1::Record {
        routing_key: ".".repeat(bytes),
        ..Default::default()
    };
    assert!(is_admitted(record(ROUTING_KEY_BYTES)));
    assert!(!is_admitted(record(ROUTING_KEY_BYTES + 1)));
}

#[test]
fn one_reply_address_counts_towards_no_limit() {
    let address = v1::Header {
        name: crate::REPLY_TO.into(),
        value: vec![b'0'; crate::REPLY_TO_BYTES].into(),
    };
    let record = |bytes, headers, addresses| v1::Record {
        value: vec![0; bytes].into(),
        headers: [
            vec![v1::Header::default(); headers],
            vec![address.clone(); addresses],
        ]
        .concat(),
        ..Default::default()
    };
    assert!(is_admitted(record(RECORD_BYTES, HEADERS, 1)));
    assert!(!is_admitted(record(RECORD_BYTES + 1, 0, 1)));
    assert!(!is_admitted(record(RECORD_BYTES, 0, 2)));
    assert!(!is_admitted(record(0, HEADERS, 2)));
}
