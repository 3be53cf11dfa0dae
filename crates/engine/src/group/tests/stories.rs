//! The rules, one short story each.

use std::iter::repeat_n;

use stratalog_api::v1::GroupMode::{Broadcast, Keyed, Ordered, Shared};
use stratalog_api::v1::Overflow;

use super::*;

const LEASE: u64 = 30_000;
const SMALL: Bounds = Bounds {
    window: 64,
    least_lane_window: 64,
    weight: 1 << 20,
};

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
fn stale_repeated_and_foreign_receipts_change_nothing() {
    let mut world = World::new(1, settings(Shared));
    world.produce(0, 0..3);
    let got = world.receive("a", 3);
    let done = vec![got[0].receipt()];
    let foreign = world.ack(AckRequest {
        consumer: "b".into(),
        done,
        ..AckRequest::default()
    });
    assert_eq!(foreign.refused.len(), 1);
    for tag in [0, got[2].tag + 1, u64::MAX] {
        assert_eq!(world.done(&[Got { tag, ..got[0] }]).refused.len(), 1);
    }
    assert_eq!(world.lag(), 3);

    // The rest of a delivery, in a call that is sent twice.
    let request = AckRequest {
        retry: vec![got[1].failure()],
        done: vec![Receipt {
            tag: got[0].tag,
            count: 2,
        }],
        ..AckRequest::default()
    };
    let (first, second) = (world.ack(request.clone()), world.ack(request));
    assert_eq!((first.response.settled, second.response.settled), (2, 0));
    assert_eq!((first.refused, second.refused), (vec![], vec![]));

    world.pass(LEASE);
    world.fail_over();
    assert_eq!(world.done(&got[1..]).refused.len(), 2);
    assert_eq!(world.lag(), 2);
}

#[test]
fn a_stale_tag_does_not_strand_the_rest_of_its_receipt() {
    for mode in [Ordered, Shared, Keyed] {
        let mut world = World::new(1, settings(mode));
        world.produce(0, 1..4);
        world.subscribe("a", 10);
        let got = world.read("a");
        assert_eq!(world.group.skip(Target::default(), Some(1)), Ok(1));
        let acked = world.ack(AckRequest {
            done: vec![Receipt {
                tag: got[0].tag,
                count: 3,
            }],
            ..AckRequest::default()
        });
        assert_eq!(acked.refused, [got[1].receipt()]);
        assert_eq!((acked.response.settled, world.lag()), (2, 0));
    }
}

#[test]
fn waiting_consumers_share_evenly() {
    let mut world = World::new(1, settings(Shared));
    let names = ["a", "b", "c"];
    for name in names {
        world.subscribe(name, 100);
    }
    world.produce(0, 0..30);
    assert_eq!(names.map(|name| world.read(name).len()), [10; 3]);
    (0..3).for_each(|key| world.produce(0, [key]));
    assert_eq!(names.map(|name| world.read(name).len()), [1; 3]);
}

#[test]
fn an_extension_covers_only_its_records_and_outlasts_the_leader() {
    let mut world = World::new(1, settings(Shared));
    world.produce(0, 0..2);
    let got = world.receive("a", 2);
    let extend = vec![got[0].receipt()];
    world.ack(AckRequest {
        extend,
        extend_ms: 10 * LEASE,
        ..AckRequest::default()
    });
    world.fail_over();
    world.pass(9 * LEASE);
    let second = world.receive("b", 2);
    assert_eq!(offsets(&second), [1]);
    world.done(&second);
    world.pass(LEASE);
    assert_eq!(offsets(&world.receive("b", 2)), [0]);
}

#[test]
fn a_slow_stream_uses_up_no_attempts_and_a_stalled_one_is_dropped() {
    let mut world = World::new(1, settings(Shared));
    world.produce(0, 0..10);
    world.subscribe("slow", 10);
    let got = world.read("slow");
    for one in got[..9].chunks(1) {
        world.pass(14 * 60_000);
        assert_eq!(world.done(one).refused, []);
    }
    world.pass(15 * 60_000);
    assert_eq!(world.member("slow"), None);
    assert_eq!(world.receive("b", 10)[0].attempt, 2);
}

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
fn an_ephemeral_group_waits_only_for_a_consumer_that_the_broker_sent_away() {
    let mut world = World::new(1, settings(Ordered));
    world.group.ledger.definition.ephemeral = true;
    world.subscribe("a", 1);
    world.group.dismiss(world.member("a").unwrap());
    world.pass(LEASE - 1);
    assert!(!world.group.is_abandoned());
    world.subscribe("a", 1);
    world.crash("a");
    assert!(world.group.is_abandoned());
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
    world.group.add_topic(GroupTopic {
        id: TOPIC,
        name: "t".into(),
        starts: vec![0; 2],
    });
    world.partitions.push((0, Vec::new()));
    world.produce(1, 0..3);
    assert_eq!(world.drain("here").len(), 3);
    assert!(world.replica.floors().into_values().eq([0, 0]));
    world.subscribe("away", 10);
    assert_eq!(world.drain("away").len(), 3);
    assert!(world.replica.floors().into_values().eq([0, 3]));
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
fn plain_records_are_never_scanned() {
    let mut world = World::new(1, settings(Ordered));
    world.produce(0, 0..1_000);
    world.subscribe("a", 0);
    assert_eq!((world.drain("a").len(), world.scanned_records), (1_000, 0));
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

#[test]
fn nothing_past_a_seal_goes_before_all_that_is_before_them() {
    for mode in [Ordered, Keyed] {
        let mut world = World::new(2, settings(mode));
        world.produce(0, [1]);
        world.produce(1, [2]);
        world.subscribe("a", 10);
        let old = world.read("a");
        world.group.set_seals(TOPIC, vec![vec![1, 1]]);
        world.group.add_topic(GroupTopic {
            id: TOPIC,
            name: "t".into(),
            starts: vec![0; 3],
        });
        world.partitions.push((0, Vec::new()));
        (0..3).for_each(|partition| world.produce(partition, [1]));
        world.done(&old[1..]);
        assert_eq!(world.read("a"), []);
        world.done(&old[..1]);
        assert_eq!(world.read("a").len(), 3);
    }
}

#[test]
fn the_outputs_of_a_deleted_record_are_refused() {
    let mut world = World::new(1, settings(GroupMode::Shared));
    world.produce(0, [1, 2]);
    let got = world.receive("c", 2);
    world.partitions[0].0 = 1;
    world.settle();
    world.fail_over();
    let producing = |got: Got| AckRequest {
        done: vec![got.receipt()],
        produce: vec![Default::default()],
        ..AckRequest::default()
    };
    assert_eq!(world.ack(producing(got[0])).refused, [got[0].receipt()]);
    assert_eq!(world.ack(producing(got[1])).response.settled, 1);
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
    let acked = world.ack(AckRequest {
        done: vec![got.receipt()],
        produce: vec![Default::default()],
        ..AckRequest::default()
    });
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
        done: vec![got[index].receipt()],
        produce: vec![Default::default()],
        after_tag: after.map(|after| got[after].tag),
        ..AckRequest::default()
    };
    assert!(world.group.ack(&producing(1, Some(0))).is_err());
    world.ack(producing(0, None));
    assert_eq!(world.ack(producing(1, Some(0))).response.settled, 1);
    assert_eq!(world.ack(producing(1, Some(0))).response.repeated, 1);
    world.retry(got[2]);
    assert!(world.group.ack(&producing(3, Some(2))).is_err());
    assert_eq!(world.lag(), 2);
}
