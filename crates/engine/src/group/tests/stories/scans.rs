//! Keys, and the scans that find them.

use super::*;

#[test]
fn a_stuck_key_costs_one_position_however_many_wait() {
    let mut world = World::bounded(1, settings(Keyed), SMALL);
    world.produce(
        0,
        (0..10_000).map(|offset| if offset % 2 == 0 { 1 } else { 2 + offset % 50 }),
    );
    world.subscribe("holder", 1);
    let held = world.read("holder");
    world.subscribe("other", 100);
    assert_eq!(world.drain("other").len(), 5_000);
    let lane = &world.replica.lanes[&0];
    assert!(lane.open.len() <= 16 && lane.parked.len() == 1);
    assert_eq!(world.group.describe().blockers[0].waiting, 4_999);

    world.fail_over();
    let release = vec![held[0].receipt()];
    world.ack(AckRequest {
        consumer: "holder".into(),
        release,
        leave: true,
        ..Default::default()
    });
    assert!(
        offsets(&world.drain("other"))
            .into_iter()
            .eq((0..10_000).step_by(2))
    );
    assert_eq!(
        (world.lag(), world.replica.weight, world.replica.lost),
        (0, 0, 0)
    );
}

#[test]
fn stuck_keys_that_fill_the_window_make_room() {
    let mut world = World::bounded(1, settings(Keyed), SMALL);
    world.produce(0, (0..1_000).map(|offset| 1 + offset % 8).chain([99]));
    world.subscribe("a", 100);
    assert_eq!(world.read("a").len(), 8);
    (0..10).for_each(|_| world.pass(200));
    assert_eq!(offsets(&world.read("a")), [1_000]);
}

#[test]
fn more_failing_keys_than_the_window_holds_stall_no_others() {
    let mut world = World::bounded(1, settings(Keyed), SMALL);
    world.produce(0, 1..=500);
    world.subscribe("a", 1);
    for offset in 0..500 {
        let got = world.read("a");
        assert_eq!(offsets(&got), [offset]);
        world.retry(got[0]);
    }
}

#[test]
fn plain_records_are_never_scanned() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, 0..1_000);
    world.subscribe("a", 0);
    assert_eq!((world.drain("a").len(), world.scanned_records), (1_000, 0));
}
