//! The batch checker against prost, which stands in for every consumer's decoder.

use bytes::Bytes;
use prost::Message;
use stratalog_api::{Batch, NewRecord, REPLY_TO, REPLY_TO_BYTES, v1};

pub fn run(input: &[u8]) -> bool {
    let by_prost = v1::Batch::decode(input).map(|batch| batch.records);
    if let Ok(records) = &by_prost {
        // The checker refuses odd encodings that prost reads, but never the usual one.
        let usual = Batch::from_records(records);
        let within_limits = records.iter().all(|it| NewRecord::from(it).check().is_ok());
        assert_eq!(&decoded(&usual), records);
        assert_eq!(Batch::check(usual.into_field()).is_ok(), within_limits);
    }

    let field = vec![Bytes::copy_from_slice(input)];
    let Ok((batch, traits)) = Batch::survey(field.clone()) else {
        decoded(&Batch::from_reply(field));
        return false;
    };
    let records = by_prost.expect("prost reads what the checker admits");
    assert_eq!(decoded(&batch), records);
    assert_eq!(batch.count() as usize, records.len());
    assert_eq!(batch.traits(), traits);

    let front = batch.slice(0, u32::MAX, input.len() / 2);
    let back = batch.slice(front.count(), u32::MAX, usize::MAX);
    assert_eq!([decoded(&front), decoded(&back)].concat(), records);
    true
}

fn decoded(batch: &Batch) -> Vec<v1::Record> {
    batch.records().map(|record| record.to_record()).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let full = v1::Record {
        key: Some("alice".into()),
        value: "two pizzas".into(),
        headers: vec![v1::Header {
            name: REPLY_TO.into(),
            value: vec![b'0'; REPLY_TO_BYTES].into(),
        }],
        timestamp_ms: Some(-1),
        id: "café".into(),
        routing_key: "orders.".repeat(36),
        ttl_ms: Some(60_000),
    };
    let crowded = v1::Record {
        headers: vec![v1::Header::default(); stratalog_api::limits::HEADERS],
        ..Default::default()
    };
    [vec![full, v1::Record::default()], vec![crowded]]
        .map(|records| v1::Batch { records }.encode_to_vec())
        .into()
}
