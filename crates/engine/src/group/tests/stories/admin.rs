//! What operators do to a live group.

use super::*;

#[test]
fn a_live_group_changes_mode_and_keeps_its_place() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, [1, 2, 1, 3, 4, 2]);
    world.subscribe("a", 2);
    let got = world.read("a");
    world.subscribe("b", 10);
    assert_eq!(world.read("b"), []);
    world.group.alter(settings(Keyed)).unwrap();
    assert_eq!(offsets(&world.read("b")), [3, 4]);
    world.done(&got);
    assert_eq!(world.lag(), 4);
    assert!(world.group.alter(settings(Broadcast)).is_err());
}

#[test]
fn a_seek_fences_and_a_skip_unblocks() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, 0..4);
    world.subscribe("a", 10);
    let old = world.read("a");
    world.group.seek(
        &[(
            Source {
                topic: TOPIC,
                partition: 0,
            },
            2,
        )]
        .into(),
        None,
        false,
    );
    assert_eq!(world.done(&old).refused.len(), 4);
    let got = world.read("a");
    world.retry(got[0]);
    assert_eq!(world.group.skip(Target::default(), None), Ok(1));
    assert_eq!(offsets(&world.drain("a")), [3]);
    assert_eq!(world.dead, [(0, 2, DeadReason::Rejected, 1)]);
}
