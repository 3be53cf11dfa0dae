//! Records that fail, expire, overflow or are deleted.

use super::*;

#[test]
fn a_record_that_crashes_its_consumers_takes_no_neighbours() {
    for mode in [Ordered, Shared, Keyed] {
        let mut world = World::new(
            1,
            GroupSettings {
                max_attempts: Some(3),
                ..settings(mode)
            },
        );
        world.produce(0, 1..=20);
        let mut crashes = 0;
        world.subscribe("a", 10);
        while world.lag() > 0 {
            let got = world.read("a");
            if got.iter().any(|got| got.offset == 4) {
                crashes += 1;
                world.crash("a");
                world.fail_over();
                world.subscribe("a", 10);
            } else {
                assert_eq!(world.done(&got).refused, []);
            }
            world.settle();
        }
        assert_eq!(
            (crashes, world.dead),
            (3, vec![(0, 4, DeadReason::Attempts, 3)])
        );
    }
}

#[test]
fn shared_gives_up_after_seventeen_attempts_on_the_delay_levels() {
    let mut world = World::new(1, settings(Shared));
    world.produce(0, [0]);
    world.subscribe("a", 1);
    for wait in &stratalog_api::DELAY_LEVELS[2..] {
        let got = world.read("a")[0];
        world.retry(got);
        world.pass(wait.as_millis() as u64 - 1);
        assert_eq!(world.read("a"), []);
        world.pass(1);
    }
    let last = world.read("a")[0];
    world.retry(last);
    assert_eq!(world.dead, [(0, 0, DeadReason::Attempts, 17)]);
}

#[test]
fn at_the_cap_the_cursor_pauses_and_says_why() {
    let mut world = World::bounded(
        1,
        settings(Shared),
        Bounds {
            weight: 1_000,
            ..SMALL
        },
    );
    world.produce(0, 0..100);
    world.subscribe("a", 1);
    while let Some(&got) = world.read("a").first() {
        world.retry(got);
    }
    assert!(world.replica.lanes[&0].cursor < 20);
    assert!(world.group.describe().stalls[0].contains("no new records are read"));
    world.pass(10_000);
    assert_eq!(world.drain("a").len(), 100);
}

#[test]
fn lost_leases_reach_the_limit_however_many_a_receiver_holds() {
    let mut world = World::new(
        1,
        GroupSettings {
            max_attempts: Some(3),
            ..settings(Shared)
        },
    );
    world.produce(0, 0..2);
    for _ in 0..3 {
        while !world.receive("a", 10).is_empty() {}
        world.pass(LEASE);
    }
    assert_eq!(
        world.dead,
        [0, 1].map(|offset| (0, offset, DeadReason::Attempts, 3))
    );
}

#[test]
fn the_shorter_time_to_live_wins_with_no_consumer() {
    for mode in [Ordered, Shared, Keyed] {
        let mut world = World::new(
            1,
            GroupSettings {
                ttl_ms: Some(100),
                ..settings(mode)
            },
        );
        for ttl in [None, Some(10), Some(500)] {
            world.append(0, 1, ttl);
        }
        world.pass(10);
        assert_eq!(world.dead, [(0, 1, DeadReason::Expired, 0)]);
        world.fail_over();
        world.pass(90);
        assert_eq!((world.dead.len(), world.lag()), (3, 0));
    }
}

#[test]
fn overflow_takes_the_oldest_or_tells_where_to_refuse() {
    for mode in [Ordered, Shared, Keyed] {
        let limited = GroupSettings {
            max_backlog: Some(10),
            ..settings(mode)
        };
        let mut world = World::bounded(1, limited, SMALL);
        world.produce(0, 1..=4);
        assert!(world.group.refusal_ends().into_values().eq([10]));
        let overflow = Overflow::DeadLetter.into();
        world
            .group
            .alter(GroupSettings {
                overflow,
                ..GroupSettings::default()
            })
            .unwrap();
        world.produce(0, repeat_n(9, 496));
        assert!(
            world
                .dead
                .iter()
                .map(|dead| (dead.1, dead.2))
                .eq((0..490).map(|offset| (offset, DeadReason::Overflow)))
        );
        assert!(world.group.refusal_ends().is_empty());
    }
}

#[test]
fn deleted_records_free_the_prefetch_and_are_counted() {
    let mut world = World::new(1, settings(Shared));
    world.produce(0, 0..10);
    world.subscribe("a", 3);
    world.read("a");
    world.partitions[0].0 = 8;
    assert_eq!(offsets(&world.read("a")), [8, 9]);
    assert_eq!(world.group.describe().lost, 8);
}
