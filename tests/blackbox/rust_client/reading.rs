//! Reading by position.

use stratalog_tests::Cluster;

use super::*;

/// On a runtime of one thread, a reader fetches nothing until the test waits for it.
#[tokio::test(flavor = "current_thread")]
async fn a_deletion_before_the_first_read_fails_only_an_exact_start() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 1).await;
    let starts = [
        (At::FromStart(0), true),
        (At::TimeMs(1), true),
        (At::FromEnd(100), true),
        (At::Offset(3), false),
    ];
    for value in 0..5 {
        cluster.cli(&format!("produce t {value}")).ok();
    }
    for (new_start, (at, goes_on)) in (1..).zip(starts) {
        let options = ReadOptions {
            from: v1::Position { at: Some(at) },
            ..Default::default()
        };
        let mut reader = client.reader(TOPIC, options).await.unwrap();
        let trim = format!("--yes topic trim t --before {new_start}");
        cluster.cli(&trim).ok();
        match reader.recv().await {
            Ok(first) if goes_on => assert_eq!(first.unwrap().base_offset, new_start),
            Err(error) if !goes_on => assert_eq!(error.nearest().unwrap().offset, new_start),
            other => panic!("{at:?}: {other:?}"),
        }
    }
}

#[tokio::test(flavor = "current_thread")]
async fn cursors_move_past_a_partition_that_is_emptied_before_its_first_read() {
    let cluster = Cluster::start(1);
    let client = with_topic(&cluster.addresses(), 2).await;
    cluster.cli("produce t -p 0").stdin("a\nb\n").ok();
    cluster.cli("produce t c -p 1").ok();
    let options = ReadOptions {
        until: Some(END),
        ..Default::default()
    };
    let mut reader = client.reader(TOPIC, options).await.unwrap();
    cluster.cli("--yes topic trim t --before end -p 0").ok();
    assert_eq!(reader.recv().await.unwrap().unwrap().partition, 1);
    assert!(reader.recv().await.unwrap().is_none());
    assert!(reader.cursors().iter().map(|at| at.offset).eq([2, 1]));
}
