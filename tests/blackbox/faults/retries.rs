//! A produce that is sent again under its id and sequence.

use stratalog_tests::{CLIENTS, Flow, Rig, wait_until};

use super::*;

/// 40 records with a key each, which reach many partitions.
fn keyed(sequence: u64) -> v1::ProduceRequest {
    let record = |index| v1::Record {
        key: Some(format!("key-{index}").into()),
        value: format!("{sequence}-{index}").into(),
        ..Default::default()
    };
    v1::ProduceRequest {
        topic: "t".into(),
        batch: Batch::from_records(&Vec::from_iter((0..40).map(record))).into_field(),
        producer_id: "p".into(),
        sequence,
        ..Default::default()
    }
}

/// Each record as `(value, partition, offset)`, in order of value.
fn stored(rig: &Rig) -> Vec<(String, u64, u64)> {
    let records = rig.cluster.cli("consume t --until end").json_lines();
    let mut stored = Vec::from_iter(records.iter().map(|record| {
        let number = |name: &str| record[name].as_u64().unwrap();
        let value = record["value"].as_str().unwrap().to_owned();
        (value, number("partition"), number("offset"))
    }));
    stored.sort();
    stored
}

/// The same, by the answer to `keyed(sequence)`.
fn promised(sequence: u64, placements: &[v1::Placement]) -> Vec<(String, u64, u64)> {
    let mut promised = Vec::from_iter(placements.iter().flat_map(|placement| {
        let places = placement.record_indexes.iter().zip(placement.base_offset..);
        places.map(|(index, at)| {
            (
                format!("{sequence}-{index}"),
                placement.partition.into(),
                at,
            )
        })
    }));
    promised.sort();
    promised
}

#[test]
fn after_a_dropped_reply_and_new_leaders_it_gets_its_first_offsets() {
    let mut rig = Rig::start(3);
    rig.cluster.cli("topic create t --partitions 12").ok();
    let mut stub = RecordServiceClient::new(rig.channel(1));
    let located = stub.locate(v1::LocateRequest {
        topic: "t".into(),
        ..Default::default()
    });
    rig.runtime().block_on(located).unwrap();
    rig.network.set_flow(1, CLIENTS, Flow::Held);
    let first_try = rig
        .runtime()
        .spawn(async move { stub.produce(keyed(1)).await });
    wait_until("the records", || {
        let described = rig.cluster.cli("topic describe t").json();
        let ends = described["partitions"].as_array().unwrap().iter();
        ends.filter_map(|it| it["end_offset"].as_u64()).sum::<u64>() == 40
    });
    rig.network.reset(CLIENTS, 1);
    rig.network.heal();
    rig.runtime().block_on(first_try).unwrap().unwrap_err();
    let first = stored(&rig);

    for id in 1..=3 {
        rig.cluster.node_mut(id).kill();
        let again = until_ok(|| produce(&rig, id % 3 + 1, keyed(1)));
        assert!(again.iter().all(|placement| placement.duplicate));
        assert_eq!(promised(1, &again), first);
        rig.cluster.node_mut(id).start();
    }
    assert_eq!(stored(&rig), first);
}

/// With one replica each, the partitions of a stopped node fail and the others store their part.
fn half_stored() -> Rig {
    let mut rig = Rig::start(3);
    (rig.cluster
        .cli("topic create t --partitions 6 --replicas 1"))
    .ok();
    rig.cluster.node_mut(3).kill();
    let failure = produce(&rig, 1, keyed(5)).unwrap_err();
    assert!(
        failure.is_retry_safe() && !failure.stored().is_empty(),
        "{failure:?}"
    );
    rig.cluster.node_mut(3).start();
    rig
}

#[test]
fn after_a_later_request_has_landed_it_is_stored_once_or_refused() {
    let rig = half_stored();
    let still_open = |sequence| v1::ProduceRequest {
        oldest_unanswered: Some(5),
        ..keyed(sequence)
    };
    let six = promised(6, &until_ok(|| produce(&rig, 2, still_open(6))));
    let five = promised(5, &until_ok(|| produce(&rig, 2, still_open(5))));
    assert_eq!(stored(&rig), [five, six].concat());

    // Request 7 says that the earlier ones were answered, so partitions may forget them.
    until_ok(|| produce(&rig, 2, keyed(7)));
    match produce(&rig, 2, keyed(5)) {
        Ok(again) => assert_eq!(promised(5, &again), stored(&rig)[..40]),
        Err(refusal) => assert_eq!(refusal.reason(), v1::ErrorReason::SequenceForgotten),
    }
    assert_eq!(stored(&rig).len(), 120);

    // One that no partition has seen is not taken for a repeat.
    until_ok(|| produce(&rig, 2, keyed(9)));
    let eight = promised(8, &produce(&rig, 2, keyed(8)).unwrap());
    assert_eq!(stored(&rig)[120..160], eight);
}

#[test]
fn after_partitions_were_added_it_is_stored_once() {
    let rig = half_stored();
    rig.cluster.cli("topic alter t --partitions 11 --yes").ok();
    for node in [2, 3] {
        let again = until_ok(|| produce(&rig, node, keyed(5)));
        assert_eq!(promised(5, &again).len(), 40);
        assert_eq!(promised(5, &again), stored(&rig));
    }
}
