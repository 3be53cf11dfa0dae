use stratalog_api::DELAY_LEVELS;
use stratalog_client::{Batch, Stored, Target};
use stratalog_tests::Rig;

use super::*;

#[test]
fn each_of_the_18_levels_waits_its_own_time() {
    let rig = Rig::start(1);
    rig.runtime().block_on(async {
        let client = with_topics(&rig.cluster, &["t"]).await;
        let producer = client.producer("t").await.unwrap();
        let now_ms = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let mut due = Vec::new();
        for (level, delay) in (1..).zip(DELAY_LEVELS) {
            let (value, before) = (level.to_string(), now_ms());
            let receipt =
                producer.send_to(Target::delay_level(level), NewRecord::new(&value).key("k"));
            let Stored::Delayed { due_time_ms } = receipt.await.unwrap().await.unwrap() else {
                panic!("level {level} was not delayed");
            };
            // The node follows the wall clock to within a moment.
            assert!((before - 5..now_ms() + 5).contains(&(due_time_ms - delay.as_millis() as u64)));
            due.push(due_time_ms);
        }
        for (count, delay) in (1..).zip(DELAY_LEVELS) {
            rig.shim(1).step_clock(delay.as_secs() as i64);
            at_least(&client, "t", count).await;
        }
        let stored = stored(&client, "t").await;
        assert_eq!(stored.len(), 18);
        for (level, append_time_ms) in stored {
            assert!(
                append_time_ms >= due[level.parse::<usize>().unwrap() - 1],
                "level {level} was early"
            );
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_fall_due_through_restarts_arrive_once_and_in_order() {
    let mut cluster = Cluster::start(3);
    let client = with_topics(&cluster, &["t"]).await;
    let producer = client.producer("t").await.unwrap();
    let producing = tokio::spawn(async move {
        for first in (0..100_000).step_by(500) {
            let batch = Batch::from_reply(numbered("t", first..first + 500).batch);
            producer
                .send_batch(Target::delay_level(1), batch)
                .await
                .unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        producer.flush().await.unwrap();
    });
    for id in 1..=3 {
        at_least(&client, "t", id as usize * 10_000).await;
        restart(&mut cluster, id);
    }
    producing.await.unwrap();
    cluster.kill_all();
    cluster.start_all();
    assert_once_in_key_order(&at_least(&client, "t", 100_000).await, 100_000);
}

#[test]
fn an_unavailable_partition_holds_up_no_other_and_catches_up() {
    let mut cluster = Cluster::start(3);
    cluster
        .cli("topic create t --partitions 3 --replicas 1")
        .ok();
    let described = cluster.cli("topic describe t").json();
    let leader = |partition: usize| {
        described["partitions"][partition]["leader"]
            .as_u64()
            .unwrap()
    };
    let healthy = (1..3)
        .find(|&partition| leader(partition) != leader(0))
        .unwrap();
    cluster.node_mut(leader(0) as u32).kill();

    // More than the relay keeps in memory.
    let lines: String = (0..400)
        .map(|number| format!("{number:050000}\n"))
        .collect();
    cluster
        .cli("produce t -p 0 --level 1")
        .stdin(lines.clone())
        .ok();
    cluster
        .cli(&format!("produce t on-time -p {healthy} --level 1"))
        .ok();
    assert_eq!(
        cluster.cli(&format!("consume t -p {healthy} -n 1")).ok(),
        "on-time\n"
    );

    cluster.start_all();
    cluster.cli("produce t last -p 0 --level 1").ok();
    assert!(cluster.cli("consume t -p 0 -n 401").ok() == lines + "last\n");
}

#[test]
fn keys_keep_their_order_when_partitions_are_added_meanwhile() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t --partitions 2").ok();
    for round in 0..6 {
        let numbers = round * 1000..(round + 1) * 1000;
        let lines: String = numbers
            .map(|number| format!("{}:{number}\n", number % KEYS))
            .collect();
        cluster
            .cli("produce t --level 1 --key-separator :")
            .stdin(lines)
            .ok();
        cluster
            .cli(&format!("topic alter t --partitions {} --yes", 3 + round))
            .ok();
        std::thread::sleep(Duration::from_millis(300));
    }
    let printed = cluster.cli("consume t -g g -n 6000").ok();
    assert_once_in_key_order(&printed.lines().map(String::from).collect::<Vec<_>>(), 6000);
}

#[test]
fn records_of_a_deleted_topic_land_where_they_can_be_seen() {
    let rig = Rig::start(1);
    let cluster = &rig.cluster;
    cluster.cli("topic create t").ok();
    cluster.cli("produce t level -k k -H a=b --level 17").ok();
    cluster.cli("produce t timer -k k -H a=b --delay 1h").ok();
    cluster.cli("topic delete t --yes").ok();
    cluster.cli("topic create t").ok();
    rig.shim(1).step_clock(3601);
    for record in cluster.cli("consume __undeliverable -n 2").json_lines() {
        assert_eq!(record["key"], "k");
        let headers = record["headers"].to_string();
        assert!(
            ["\"a\"", "topic-deleted", "stratalog-dead-topic"]
                .iter()
                .all(|part| headers.contains(part))
        );
    }
    assert_eq!(cluster.cli("consume t --until end").ok(), "");
}
