//! Each test takes a sound history, plants one anomaly in it, and sees it reported.

use std::collections::HashMap;

use jiff::Timestamp;
use stratalog_client::v1::GroupMode;
use stratalog_tests::faults::check::{self, *};

const VALUES: [&str; 3] = ["a", "b", "c"];

fn at(offset: u64) -> Place {
    let partition = 0;
    Place { partition, offset }
}

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn log(values: &[&str]) -> Log {
    let entry = |(value, offset): (&&str, u64)| Entry {
        place: at(offset),
        value: value.to_string(),
        append_time_ms: 10,
    };
    let entries = values.iter().zip(0..).map(entry);
    Log {
        bounds: Vec::from_iter(Some(0..values.len() as u64)),
        entries: entries.map(|entry| (entry.place, entry)).collect(),
    }
}

/// Acknowledged writes of one key, in order.
fn writes() -> Vec<Write> {
    let write = |(value, offset)| Write {
        ordered_by: Some("key".into()),
        outcome: Outcome::Succeeded,
        place: Some(at(offset)),
        ..Write::new(value)
    };
    VALUES.into_iter().zip(0..).map(write).collect()
}

fn kinds(found: Vec<Anomaly>) -> Vec<Kind> {
    let mut kinds = Vec::from_iter(found.iter().map(|anomaly| anomaly.kind));
    kinds.sort();
    kinds.dedup();
    kinds
}

fn in_writes(stored: &[&str], plant: impl FnOnce(&mut Vec<Write>, &mut Log)) -> Vec<Kind> {
    let (mut writes, mut log) = (writes(), log(stored));
    plant(&mut writes, &mut log);
    kinds(check::writes(&writes, &log))
}

fn unplaced(writes: &mut [Write], outcome: Outcome) {
    for write in writes {
        (write.outcome, write.place) = (outcome, None);
    }
}

#[test]
fn a_sound_topic_passes_whatever_became_of_unknown_writes() {
    assert_eq!(in_writes(&VALUES, |_, _| ()), []);
    for stored in [&[][..], &["c", "a"], &VALUES] {
        let found = in_writes(stored, |writes, _| unplaced(writes, Outcome::Unknown));
        assert_eq!(found, []);
    }
}

#[test]
fn a_lost_record_unless_it_was_trimmed() {
    assert_eq!(in_writes(&["a", "b"], |_, _| ()), [Kind::Lost]);
    for (start, expected) in [(0, &[Kind::Lost][..]), (1, &[])] {
        let found = in_writes(&VALUES, |_, log| {
            log.entries.remove(&at(0));
            log.bounds[0].start = start;
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn one_value_at_two_offsets() {
    let found = in_writes(&["a", "b", "c", "c"], |_, _| ());
    assert_eq!(found, [Kind::Doubled]);
}

#[test]
fn two_values_at_one_offset() {
    let found = in_writes(&["a", "c"], |writes, _| writes[2].place = Some(at(1)));
    assert_eq!(found, [Kind::Lost, Kind::OffsetReused]);
}

#[test]
fn a_refused_rolled_back_or_cancelled_record_that_is_stored() {
    let found = in_writes(&VALUES, |writes, _| {
        unplaced(&mut writes[2..], Outcome::Failed)
    });
    assert_eq!(found, [Kind::RefusedButStored]);
}

#[test]
fn a_delayed_record_that_is_missing_or_doubled() {
    let delayed = |stored| in_writes(stored, |writes, _| unplaced(writes, Outcome::Succeeded));
    assert_eq!(delayed(&VALUES), []);
    assert_eq!(delayed(&["a", "c"]), [Kind::Lost]);
    assert_eq!(delayed(&["a", "b", "b", "c"]), [Kind::Doubled]);
}

#[test]
fn a_record_that_nobody_wrote() {
    let found = in_writes(&["a", "b", "c", "d"], |_, _| ());
    assert_eq!(found, [Kind::NeverWritten]);
}

#[test]
fn a_key_stored_out_of_order() {
    let found = in_writes(&VALUES, |writes, _| writes.swap(0, 1));
    assert_eq!(found, [Kind::KeyOrder]);
}

#[test]
fn an_append_time_that_goes_back() {
    let found = in_writes(&VALUES, |_, log| {
        log.entries.get_mut(&at(1)).unwrap().append_time_ms = 9;
    });
    assert_eq!(found, [Kind::TimeWentBack]);
}

fn in_reader(plant: impl FnOnce(&mut Vec<Reading>, &mut Log)) -> Vec<Kind> {
    let mut log = log(&VALUES);
    let mut readings = Vec::from_iter(log.entries.values().cloned().map(Reading::Record));
    plant(&mut readings, &mut log);
    kinds(check::reader(&readings, &log))
}

#[test]
fn a_reader_that_skips_goes_back_or_never_sees_a_record() {
    assert_eq!(in_reader(|_, _| ()), []);
    assert_eq!(
        in_reader(|read, _| drop(read.remove(1))),
        [Kind::ReaderSkipped]
    );
    let again = in_reader(|read, _| read.insert(1, read[0].clone()));
    assert_eq!(again, [Kind::ReaderWentBack]);
    assert_eq!(in_reader(|read, _| read.truncate(2)), [Kind::NeverSeen]);
}

#[test]
fn a_reader_that_is_sent_past_retained_records() {
    for (start, expected) in [(0, &[Kind::ReaderSkipped][..]), (1, &[])] {
        let found = in_reader(|read, log| {
            read[0] = Reading::Trimmed(at(1));
            log.bounds[0].start = start;
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_record_that_was_read_and_then_replaced_or_lost() {
    let replaced = in_reader(|_, kept| *kept = log(&["a", "b", "d"]));
    assert_eq!(replaced, [Kind::OffsetReused]);
    assert_eq!(in_reader(|_, kept| *kept = log(&["a", "b"])), [Kind::Lost]);
}

#[test]
fn an_end_before_an_acknowledged_record() {
    let acknowledged = at(4);
    let found = |end| kinds(check::ends(&[End { acknowledged, end }]));
    assert_eq!((found(5), found(4)), (vec![], vec![Kind::StaleEnd]));
}

#[test]
fn replicas_that_differ() {
    let replica = |node, values: &[&str]| Replica {
        topic: "t".into(),
        partition: 0,
        node,
        entries: log(values).entries.into_values().collect(),
    };
    let beside = |values| kinds(check::replicas(&[replica(1, &VALUES), replica(2, values)]));
    assert_eq!(beside(&VALUES), []);
    assert_eq!(beside(&["a", "d", "c"]), [Kind::ReplicasDiffer]);
    assert_eq!(beside(&["a", "b"]), [Kind::ReplicasDiffer]);
}

/// Lease `tag` is received at second `10 * tag`, and confirmed as done from the next second.
fn lease(tag: u64, offset: u64) -> Lease {
    Lease {
        consumer: format!("consumer-{tag}"),
        tag,
        value: VALUES[offset as usize].into(),
        place: at(offset),
        received: second(10 * tag as i64),
        settled: Some(Settled {
            verdict: Verdict::Done,
            began: second(10 * tag as i64 + 1),
            outcome: Outcome::Succeeded,
        }),
    }
}

fn settled(lease: &mut Lease) -> &mut Settled {
    lease.settled.as_mut().unwrap()
}

fn in_group(mode: GroupMode, dead: &[&str], plant: impl FnOnce(&mut Vec<Lease>)) -> Vec<Kind> {
    let mut leases = vec![lease(1, 0), lease(2, 1), lease(3, 2)];
    plant(&mut leases);
    kinds(check::group(&Group {
        mode,
        writes: &writes(),
        log: &log(&VALUES),
        leases: &leases,
        dead_letters: &log(dead),
    }))
}

#[test]
fn a_redelivery_after_a_confirmed_acknowledgement() {
    for (outcome, expected) in [
        (Outcome::Succeeded, &[Kind::Redelivered][..]),
        (Outcome::Unknown, &[]),
    ] {
        let found = in_group(GroupMode::Keyed, &[], |leases| {
            settled(&mut leases[2]).outcome = outcome;
            leases.push(lease(4, 2));
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn two_live_leases_on_one_record() {
    let found = in_group(GroupMode::Shared, &[], |leases| {
        settled(&mut leases[0]).began = second(50);
        leases.push(lease(4, 0));
    });
    assert_eq!(found, [Kind::TwoLeases]);
}

#[test]
fn two_live_leases_on_one_key() {
    let overlap = |leases: &mut Vec<Lease>| settled(&mut leases[0]).began = second(25);
    assert_eq!(in_group(GroupMode::Keyed, &[], overlap), [Kind::TwoLeases]);
    assert_eq!(
        in_group(GroupMode::Ordered, &[], overlap),
        [Kind::TwoLeases]
    );
    assert_eq!(in_group(GroupMode::Shared, &[], overlap), []);
}

#[test]
fn a_key_delivered_out_of_order() {
    let swap = |leases: &mut Vec<Lease>| *leases = vec![lease(1, 0), lease(2, 2), lease(3, 1)];
    assert_eq!(in_group(GroupMode::Keyed, &[], swap), [Kind::KeyOrder]);
    assert_eq!(in_group(GroupMode::Ordered, &[], swap), [Kind::KeyOrder]);
    assert_eq!(in_group(GroupMode::Shared, &[], swap), []);
}

#[test]
fn a_record_neither_delivered_nor_dead_lettered() {
    let undelivered = |leases: &mut Vec<Lease>| leases.truncate(2);
    assert_eq!(
        in_group(GroupMode::Shared, &[], undelivered),
        [Kind::Undelivered]
    );
    assert_eq!(in_group(GroupMode::Shared, &["c"], undelivered), []);
}

#[test]
fn a_dead_letter_that_is_missing_doubled_or_was_acknowledged() {
    let reject = |leases: &mut Vec<Lease>| settled(&mut leases[0]).verdict = Verdict::Reject;
    let mode = GroupMode::Shared;
    assert_eq!(in_group(mode, &["a"], reject), []);
    assert_eq!(in_group(mode, &[], reject), [Kind::Undelivered]);
    assert_eq!(in_group(mode, &["a", "a"], reject), [Kind::Doubled]);
    assert_eq!(
        in_group(mode, &["a", "b"], reject),
        [Kind::RefusedButStored]
    );
}

#[test]
fn a_timer_that_is_early() {
    let only = |time| HashMap::from([("a".to_owned(), second(time))]);
    let found = |seen| kinds(check::never_early(&only(5), &only(seen)));
    assert_eq!((found(5), found(4)), (vec![], vec![Kind::Early]));
}

#[test]
fn half_a_transaction() {
    let units = [vec!["a".to_owned(), "b".to_owned()]];
    let found = |one, other| kinds(check::all_or_none(&units, &[log(one), log(other)]));
    assert_eq!((found(&[], &[]), found(&["a"], &["b"])), (vec![], vec![]));
    assert_eq!(found(&["a"], &[]), [Kind::HalfTransaction]);
}

/// These two are judged on a running cluster, so they are planted in one.
#[test]
fn a_cluster_that_does_not_recover_and_a_replica_that_stays_behind() {
    use stratalog_tests::faults::{read_replicas, unrest};

    let rig = stratalog_tests::Rig::start(3);
    rig.cluster.cli("topic create t --partitions 1").ok();
    super::settle(&rig, &[1, 2, 3]);
    rig.network.cut(3, 1);
    rig.network.cut(3, 2);
    rig.cluster.node(1).cli("produce t a").ok();
    stratalog_tests::wait_until("unrest", || unrest(&rig, &[1, 2, 3]).is_some());
    let behind = read_replicas(&rig, &rig.client()).unwrap_err();
    assert!(
        matches!(behind.kind, Kind::ReplicasDiffer | Kind::NoProgress),
        "{behind}"
    );
}
