//! Acknowledgements that produce.

use super::*;

#[test]
fn the_outputs_of_a_deleted_record_are_refused() {
    let mut world = World::new(1, settings(GroupMode::Shared));
    world.produce(0, [1, 2]);
    let got = world.receive("c", 2);
    world.partitions[0].0 = 1;
    world.settle();
    world.fail_over();
    assert_eq!(world.ack(got[0].producing()).refused, [got[0].receipt()]);
    assert_eq!(world.ack(got[1].producing()).response.settled, 1);
}

#[test]
fn outputs_for_a_rejected_record_are_refused_and_a_second_reject_is_a_repeat() {
    let mut world = World::new(1, settings(GroupMode::Shared));
    world.subscribe("a", 10);
    world.produce(0, [1]);
    let got = world.read("a")[0];
    let reject = AckRequest {
        reject: vec![got.failure()],
        ..AckRequest::default()
    };
    world.ack(reject.clone());
    world.fail_over();
    let acked = world.ack(got.producing());
    assert_eq!(acked.refused, [got.receipt()]);
    assert_eq!(acked.response.repeated, 0);
    assert_eq!(world.ack(reject).response.repeated, 1);
}

#[test]
fn outputs_that_follow_others_take_effect_only_after_them() {
    let mut world = World::new(1, settings(GroupMode::Shared));
    world.subscribe("a", 10);
    world.produce(0, [1, 2, 3, 4]);
    let got = world.read("a");
    let producing = |index: usize, after: Option<usize>| AckRequest {
        after_tag: after.map(|after| got[after].tag),
        ..got[index].producing()
    };
    assert!(world.group.ack(&producing(1, Some(0))).is_err());
    world.ack(producing(0, None));
    assert_eq!(world.ack(producing(1, Some(0))).response.settled, 1);
    assert_eq!(world.ack(producing(1, Some(0))).response.repeated, 1);
    world.retry(got[2]);
    assert!(world.group.ack(&producing(3, Some(2))).is_err());
    assert_eq!(world.lag(), 2);
}
