//! Leases, their receipts, and the members that hold them.

use super::*;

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
fn only_a_quick_stream_is_trusted_with_more_and_only_while_there_is_plenty_for_all() {
    let cases = [
        (1_000, 0, 100),
        (4_200, 0, 500),
        (20_000, 0, 1_600),
        (20_000, 300, 100),
    ];
    for (backlog, takes_ms, second_helping) in cases {
        let mut world = World::new(1, settings(Shared));
        world.produce(0, 0..backlog);
        world.subscribe("a", 0);
        world.subscribe("busy", 0);
        let first = world.read("a");
        assert_eq!(first.len(), 100);
        world.pass(takes_ms);
        world.done(&first);
        assert_eq!(world.read("a").len(), second_helping);
    }
}

#[test]
fn partitions_take_turns_beside_a_member_that_takes_only_another_topic() {
    let mut world = World::new(3, settings(Shared));
    (0..3).for_each(|partition| world.produce(partition, 0..10));
    let (topic, partition) = (TOPIC + 100, 0);
    world.group.add_topic(GroupTopic {
        id: topic,
        name: "other".into(),
        starts: vec![0],
    });
    let extent = Extent {
        end: 10,
        ..Extent::default()
    };
    world.group.observe(Source { topic, partition }, extent);
    let narrow = GroupMember {
        name: "narrow".into(),
        topics: vec![topic],
        ..GroupMember::default()
    };
    let (narrow, wide) = (world.group.join(narrow).unwrap(), world.join("wide"));
    let partitions = [(); 3].map(|()| {
        assert_eq!(world.receive_now(narrow, 1).len(), 1);
        world.receive_now(wide, 1)[0].partition
    });
    assert_eq!(partitions, [0, 1, 2]);
}
