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
