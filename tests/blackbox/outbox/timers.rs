use serde_json::json;
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::{CancelOutcome, ErrorReason};
use stratalog_client::Error;
use stratalog_tests::Rig;

use super::*;

#[test]
fn timers_are_set_listed_and_cancelled_from_the_command_line() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t").ok();
    cluster.cli("topic create u").ok();
    let set = cluster
        .cli("produce t --delay 2d --timer-id a")
        .stdin("1\n2\n")
        .json();
    cluster.cli("produce u x --delay 1d --timer-id a").ok();
    cluster
        .cli("produce t x --delay 1h --timer-id a")
        .fails("already pending");

    let listed = cluster.cli("timer list").json();
    assert_eq!(
        (&listed[0]["topic"], &listed[1]["topic"]),
        (&json!("u"), &json!("t"))
    );
    assert_eq!(
        (&listed[1]["due_time_ms"], &listed[1]["records"]),
        (&set["due_time_ms"], &json!(2))
    );
    assert_eq!(cluster.cli("timer list t").json(), json!([listed[1]]));
    assert_eq!(
        cluster.cli("timer list u --id a").json(),
        json!([listed[0]])
    );

    cluster.cli("timer cancel t a").ok();
    cluster.cli("timer cancel t a").ok();
    cluster.cli("timer cancel t b").fails("not found");
    cluster
        .cli("produce t now --at 2001-01-01T00:00:00Z --timer-id a")
        .ok();
    assert_eq!(cluster.cli("consume t -n 1").ok(), "now\n");
    cluster.cli("timer cancel t a").fails("already fired");
    assert_eq!(cluster.cli("timer list").json(), json!([listed[0]]));
}

#[tokio::test]
async fn a_bad_timer_is_refused_with_its_cause_and_changes_nothing() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let long_id = format!("--delay 1s --timer-id {}", "x".repeat(129));
    for (flags, cause) in [
        ("--delay 367d", "366 days"),
        ("--at 9999-01-01", "366 days"),
        ("--level 19", "18"),
        ("--level 1 --timer-id a", "--timer-id needs"),
        ("--delay 1s -p 4", "no partition 4"),
        (&long_id, "128"),
    ] {
        cluster.cli(&format!("produce t x {flags}")).fails(cause);
    }
    let write = || text("t", "x");
    for (write, cause) in [
        (
            v1::Write {
                delay_level: 1,
                ..write()
            }
            .with_timer_id("a"),
            "cannot be cancelled",
        ),
        (
            v1::Write {
                delay_level: 1,
                ..write()
            }
            .after(DAY),
            "only one of",
        ),
        (write().with_timer_id("a"), "needs a delay"),
        (write().after(Duration::MAX), "366 days"),
        (text("__held", "x").after(DAY), "only the broker"),
    ] {
        let error = client
            .produce_atomically([text("t", "first"), write])
            .await
            .unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    let request = v1::ListTimersRequest {
        page_token: "next".into(),
        ..Default::default()
    };
    assert_eq!(
        client.list_timers(request).await.unwrap_err().reason(),
        ErrorReason::InvalidArgument
    );
    assert_eq!(cluster.cli("timer list").json(), json!([]));
    assert_eq!(values(&client, "t").await, [""; 0]);
}

#[tokio::test]
async fn a_request_that_is_sent_again_to_another_node_gets_its_first_answer() {
    let cluster = Cluster::start(3);
    let client = with_topics(&cluster, &["t", "u"]).await;
    let send = async |node, sequence, request: v1::ProduceRequest| {
        let mut stub = RecordServiceClient::connect(cluster.node(node).url())
            .await
            .unwrap();
        let request = v1::ProduceRequest {
            producer_id: "p".into(),
            sequence,
            ..request
        };
        stub.produce(request)
            .await
            .map(tonic::Response::into_inner)
            .map_err(Error::from)
    };
    let level = |topic| v1::ProduceRequest {
        delay_level: 1,
        ..text(topic, "level").into()
    };
    let requests = [
        (
            1,
            text("t", "named")
                .after(Duration::ZERO)
                .with_timer_id("a")
                .into(),
        ),
        (
            2,
            text("t", "unnamed")
                .after(Duration::from_millis(100))
                .into(),
        ),
        (
            3,
            v1::ProduceRequest {
                atomic: true,
                ..text("t", "atomic").into()
            },
        ),
        (4, level("t")),
        (4, level("u")),
    ];
    for (sequence, request) in requests {
        let first = send(1, sequence, request.clone()).await.unwrap();
        assert_eq!(send(2, sequence, request).await.unwrap(), first);
    }
    let other = v1::ProduceRequest {
        delay_level: 1,
        ..text("t", "other").into()
    };
    assert_eq!(
        send(3, 4, other).await.unwrap_err().reason(),
        ErrorReason::SequenceReused
    );
    assert_eq!(at_least(&client, "u", 1).await, ["level"]);
    let mut found = at_least(&client, "t", 4).await;
    found.sort();
    assert_eq!(found, ["atomic", "level", "named", "unnamed"]);
}

#[tokio::test]
async fn pages_list_every_timer_once_in_the_order_they_fall_due() {
    let cluster = Cluster::start(1);
    let client = with_topics(&cluster, &["t"]).await;
    let tomorrow = std::time::SystemTime::now() + DAY;
    for number in 0..100 {
        let timer = text("t", "x").at(tomorrow + Duration::from_secs(number % 7));
        client
            .schedule(timer.with_timer_id(number.to_string()))
            .await
            .unwrap();
    }
    let mut request = v1::ListTimersRequest {
        page_size: 3,
        ..Default::default()
    };
    let mut listed = Vec::new();
    loop {
        let page = client.list_timers(request.clone()).await.unwrap();
        assert!(page.timers.len() <= 3);
        listed.extend(
            page.timers
                .iter()
                .map(|timer| timer.timer_id.parse::<u64>().unwrap()),
        );
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert!(listed.is_sorted_by_key(|number| number % 7));
    listed.sort_unstable();
    assert!(listed.into_iter().eq(0..100));
}

#[test]
fn timers_and_cancels_outlast_their_leaders_and_one_wrong_clock() {
    let mut rig = Rig::start(3);
    let runtime = rig.runtime().handle().clone();
    runtime.block_on(async {
        let client = with_topics(&rig.cluster, &["t"]).await;
        let set = |id: u32| {
            client.schedule(
                text("t", &id.to_string())
                    .after(DAY)
                    .with_timer_id(id.to_string()),
            )
        };
        let timers = futures_util::future::try_join_all((0..300).map(set))
            .await
            .unwrap();
        rig.shim(2).step_clock(2 * DAY.as_secs() as i64);
        for id in 1..=3 {
            // The two that stay up would be one right clock against one wrong one.
            rig.shim(2)
                .step_clock(if id == 2 { 2 * DAY.as_secs() as i64 } else { 0 });
            rig.cluster.node_mut(id).kill();
            for cancelled in (id * 2 - 2..300).step_by(6) {
                let outcome = client.cancel_timer("t", &cancelled.to_string()).await;
                assert_eq!(outcome, Ok(CancelOutcome::Cancelled));
            }
            rig.cluster.node_mut(id).start();
        }
        assert_eq!(values(&client, "t").await, [""; 0]);

        (1..=3).for_each(|id| rig.shim(id).step_clock(DAY.as_secs() as i64));
        let fired = at_least(&client, "t", 150).await;
        let mut fired: Vec<u32> = fired.iter().map(|id| id.parse().unwrap()).collect();
        fired.sort_unstable();
        assert!(fired.into_iter().eq((1..300).step_by(2)));
        restart(&mut rig.cluster, 1);
        for (id, timer) in timers.iter().enumerate().take(20) {
            let outcome = client.cancel_timer("t", &timer.timer_id).await.unwrap();
            assert!(id % 2 == 0 || outcome == CancelOutcome::AlreadyFired);
        }
        assert_eq!(values(&client, "t").await.len(), 150);
    });
}

#[test]
fn a_timer_a_year_away_keeps_no_fired_ones_on_disk() {
    let mut rig = Rig::start(1);
    let runtime = rig.runtime().handle().clone();
    runtime.block_on(async {
        let client = with_topics(&rig.cluster, &["far", "near"]).await;
        // Timers with one id are in one shard.
        client
            .schedule(text("far", "next year").after(365 * DAY).with_timer_id("a"))
            .await
            .unwrap();
        let near = text("near", &"x".repeat(2 << 20))
            .after(Duration::ZERO)
            .with_timer_id("a");
        for _ in 0..20 {
            until("the timer before to fire", async || {
                client.schedule(near.clone()).await.is_ok()
            })
            .await;
        }
        until("the fired timers' segments to go", async || {
            let partitions = client.describe_topic("__held").await.unwrap().partitions;
            let size = |partition: v1::Partition| match partition.result {
                Some(v1::partition::Result::State(state)) => state.size_bytes,
                _ => 1 << 30,
            };
            partitions.into_iter().map(size).sum::<u64>() < 20 << 20
        })
        .await;
        restart(&mut rig.cluster, 1);
        rig.shim(1).step_clock((365 * DAY).as_secs() as i64);
        assert_eq!(at_least(&client, "far", 1).await, ["next year"]);
    });
}
