//! Partitions that are held whole: positions, owners, broadcast names and seals.

use super::*;

fn assigned(world: &World, name: &str) -> Vec<u32> {
    let membership = world.group.membership(world.member(name).unwrap());
    membership
        .assigned
        .into_iter()
        .flat_map(|topic| topic.partitions)
        .collect()
}

#[test]
fn a_position_finishes_all_before_it() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, 0..5);
    world.subscribe("a", 10);
    let got = world.read("a");
    assert_eq!(world.done(&got[3..4]).response.settled, 4);
    assert_eq!(world.lag(), 1);
    assert_eq!(world.done(&got[..2]).response.repeated, 2);
}

#[test]
fn a_retry_holds_up_its_partition_and_no_other() {
    let mut world = World::new(2, settings(Ordered));
    world.produce(0, 0..3);
    world.subscribe("a", 10);
    let got = world.read("a");
    world.retry(got[1]);
    assert_eq!(world.done(&got[2..]).refused, [got[2].receipt()]);
    assert_eq!(world.done(&got[..1]).refused, []);
    world.produce(1, 0..1);
    assert_eq!(world.drain("a")[0].partition, 1);
    let blocker = &world.group.describe().blockers[0];
    assert_eq!(
        (blocker.offset, blocker.waiting, &*blocker.last_error),
        (1, 1, "it broke")
    );

    world.fail_over();
    world.pass(9_999);
    assert_eq!(world.read("a"), []);
    world.pass(1);
    let again: Vec<_> = world
        .read("a")
        .iter()
        .map(|got| (got.offset, got.attempt))
        .collect();
    assert_eq!(again, [(1, 2), (2, 1)]);
}

#[test]
fn joins_and_leaves_move_as_few_partitions_as_they_can() {
    let mut world = World::new(12, settings(Ordered));
    let mut shares: Vec<Vec<u32>> = Vec::new();
    let names = ["a", "b", "c", "d"];
    for (others, name) in names.into_iter().enumerate() {
        world.subscribe(name, 10);
        world.settle();
        let now: Vec<_> = names[..=others]
            .iter()
            .map(|name| assigned(&world, name))
            .collect();
        assert!(now.iter().all(|share| share.len() == 12 / (others + 1)));
        assert!(
            now.iter()
                .zip(&shares)
                .all(|(now, old)| now.iter().all(|kept| old.contains(kept)))
        );
        shares = now;
    }
    world.crash("d");
    world.settle();
    for (name, old) in names.into_iter().zip(&shares).take(3) {
        let now = assigned(&world, name);
        assert!(now.len() == 4 && old.iter().all(|kept| now.contains(kept)));
    }
}

#[test]
fn a_slow_former_owner_is_fenced_after_one_lease() {
    let mut world = World::new(2, settings(Ordered));
    world.produce(0, 0..5);
    world.produce(1, 0..5);
    world.subscribe("slow", 10);
    let got = world.read("slow");
    world.subscribe("new", 10);
    assert_eq!(world.read("new"), []);
    let moved = assigned(&world, "new")[0];
    let (late, kept): (Vec<Got>, Vec<Got>) = got.iter().partition(|got| got.partition == moved);
    assert_eq!(world.done(&late[..2]).refused, []);

    world.pass(LEASE);
    let taken = world.read("new");
    assert_eq!((offsets(&taken), taken[0].attempt), (vec![2, 3, 4], 1));
    assert_eq!(world.done(&late[2..]).refused.len(), 3);
    assert_eq!(world.done(&kept).refused, []);
}

#[test]
fn a_lost_reply_to_receive_skips_nothing() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, 0..4);
    world.receive("a", 2);
    assert_eq!(world.receive("a", 2), []);
    world.pass(LEASE);
    assert_eq!(offsets(&world.receive("a", 2)), [0]);
}

#[test]
fn each_broadcast_name_has_its_own_position() {
    let mut world = World::new(2, settings(Broadcast));
    world.produce(0, 0..3);
    world.subscribe("a", 10);
    assert_eq!(world.drain("a").len(), 3);
    world.crash("a");
    world.produce(1, 0..2);
    world.subscribe("a", 10);
    world.subscribe("b", 10);
    assert_eq!((world.drain("a").len(), world.drain("b").len()), (2, 5));
}

#[test]
fn an_added_partition_is_kept_for_a_broadcast_name_that_is_away() {
    let mut world = World::new(1, settings(Broadcast));
    world.subscribe("away", 10);
    world.crash("away");
    world.subscribe("here", 10);
    world.add_partition();
    world.produce(1, 0..3);
    assert_eq!(world.drain("here").len(), 3);
    assert!(world.replica.floors().into_values().eq([0, 0]));
    world.subscribe("away", 10);
    assert_eq!(world.drain("away").len(), 3);
    assert!(world.replica.floors().into_values().eq([0, 3]));
}

#[test]
fn nothing_past_a_seal_goes_before_all_that_is_before_them() {
    for mode in [Ordered, Keyed] {
        let mut world = World::new(2, settings(mode));
        world.produce(0, [1]);
        world.produce(1, [2]);
        world.subscribe("a", 10);
        let old = world.read("a");
        world.group.set_seals(TOPIC, vec![vec![1, 1]]);
        world.add_partition();
        (0..3).for_each(|partition| world.produce(partition, [1]));
        world.done(&old[1..]);
        assert_eq!(world.read("a"), []);
        world.done(&old[..1]);
        assert_eq!(world.read("a").len(), 3);
    }
}
