//! Metrics, readiness and JSON logs.

use std::collections::BTreeMap;

use serde_json::Value;
use stratalog_api::{NewRecord, v1};
use stratalog_client::Client;
use stratalog_tests::{Cli, Cluster, Node, curl, did_not_run, repository, wait_until};

fn scrape(node: &Node) -> String {
    let (status, page) = curl(&format!("{}/metrics", node.console_url()), &[]);
    assert_eq!(status, 200, "{page}");
    page
}

/// Each series, without the prefix, summed over the nodes that run.
fn sums(cluster: &Cluster) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for node in cluster.nodes().iter().filter(|node| node.is_started()) {
        let page = scrape(node);
        for line in page
            .lines()
            .filter_map(|line| line.strip_prefix("stratalog_"))
        {
            let (series, value) = line.rsplit_once(' ').unwrap();
            *sums.entry(series.to_owned()).or_default() += value.parse::<f64>().unwrap();
        }
    }
    sums
}

#[track_caller]
fn await_metric(cluster: &Cluster, series: &str, holds: impl Fn(f64) -> bool) {
    wait_until(series, || {
        sums(cluster).get(series).is_some_and(|&sum| holds(sum))
    });
}

fn readiness(node: &Node) -> (u16, String) {
    curl(&format!("{}/ready", node.console_url()), &[])
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_summed_over_the_nodes_tell_what_happened() {
    let mut cluster = Cluster::start(3);
    cluster.cli("topic create orders").ok();
    cluster
        .cli("group create billing --topic orders --mode shared")
        .ok();
    cluster.cli("produce orders").stdin("a\nb\nc\nd\ne\n").ok();
    cluster
        .cli("consume orders -g billing -n 2 --exec 'exit 100'")
        .ok();
    cluster.cli("produce orders soon --level 1").ok();
    cluster.cli("produce orders soon --delay 10ms").ok();
    cluster.cli("produce orders later --delay 1d").ok();
    cluster.cli("topic describe typo").fails("typo");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let prepare = v1::PrepareRequest {
        producer_group: "shop".into(),
        writes: vec![v1::Write::record("orders", NewRecord::new("maybe"))],
        ..Default::default()
    };
    client.prepare(prepare).await.unwrap();

    for (series, expected) in [
        (r#"topic_appended_records_total{topic="orders"}"#, 7.0),
        (r#"topic_records{topic="orders"}"#, 7.0),
        (r#"topic_records{topic="billing.dlq"}"#, 2.0),
        (r#"group_lag_records{group="billing"}"#, 5.0),
        (r#"group_dead_letters_total{group="billing"}"#, 2.0),
        (r#"delay_lateness_seconds_count{kind="timer"}"#, 1.0),
        (
            r#"call_failures_total{method="DescribeTopic",reason="TOPIC_NOT_FOUND"}"#,
            1.0,
        ),
        ("pending_timers", 1.0),
        ("undecided_transactions", 1.0),
        ("under_replicated_logs", 0.0),
        ("ready", 3.0),
    ] {
        await_metric(&cluster, series, |sum| sum == expected);
    }
    let oldest = r#"group_oldest_waiting_seconds{group="billing"}"#;
    for series in [
        oldest,
        r#"delay_lateness_seconds_count{kind="level"}"#,
        r#"call_duration_seconds_count{method="ProduceStream"}"#,
        "disk_free_bytes",
    ] {
        await_metric(&cluster, series, |sum| sum >= 1.0);
    }
    cluster.cli("consume orders -g billing -n 5").ok();
    await_metric(&cluster, oldest, |age| age == 0.0);
    // The count starts again under a new leader, and a young cluster still moves its leaders.
    wait_until("a settled record to be counted", || {
        cluster.cli("produce orders more").ok();
        cluster.cli("consume orders -g billing -n 1").ok();
        let settled = r#"group_settled_records_total{group="billing"}"#;
        sums(&cluster).get(settled).is_some_and(|&sum| sum >= 1.0)
    });
    check_against_promtool_and_the_manual(&scrape(cluster.node(1)));

    cluster.node_mut(3).kill();
    await_metric(&cluster, "under_replicated_logs", |logs| logs > 0.0);
    await_metric(&cluster, r#"peer_up{peer="3"}"#, |up| up == 0.0);
    assert_eq!(readiness(cluster.node(1)).0, 200);
    cluster.node_mut(2).kill();
    wait_until("node 1 missing its majority", || {
        readiness(cluster.node(1)).0 == 503
    });
    await_metric(&cluster, "ready", |ready| ready == 0.0);
}

/// The manual names every metric, the alerts name no other, and promtool accepts the page.
fn check_against_promtool_and_the_manual(page: &str) {
    let read = |path| std::fs::read_to_string(repository().join(path)).unwrap();
    let (manual, alerts) = (read("docs/monitoring.md"), read("deploy/alerts.yml"));
    for line in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE stratalog_"))
    {
        let name = line.split(' ').next().unwrap();
        assert!(
            manual.contains(&format!("`{name}`")),
            "the manual lacks {name}"
        );
    }
    for mention in alerts.split("stratalog_").skip(1) {
        let name = mention
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .next();
        assert!(
            page.contains(&format!("stratalog_{} ", name.unwrap())),
            "{name:?}"
        );
    }
    if !Cli::shell("hash promtool").run().status.success() {
        return did_not_run("its last check needs promtool");
    }
    Cli::shell("promtool check metrics").stdin(page).ok();
}

#[test]
fn an_ephemeral_group_gets_no_series_of_its_own() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create orders").ok();
    cluster
        .cli("group create passing --topic orders --ephemeral --lease 1h")
        .ok();
    cluster.cli("produce orders a").ok();
    await_metric(&cluster, r#"group_lag_records{group="__others"}"#, |lag| {
        lag == 1.0
    });
    assert!(!scrape(cluster.node(1)).contains(r#"group="passing""#));
}

#[test]
fn a_node_that_waits_for_its_peers_says_so() {
    let mut cluster = Cluster::new(3);
    let node = cluster.node_mut(1);
    node.spawn();
    node.process()
        .wait_for_stdout("it listening", |printed| printed.contains('\n'));
    let (status, cause) = readiness(node);
    assert_eq!(
        (status, cause.trim()),
        (503, "the node is waiting for its peers")
    );
}

#[test]
fn every_line_of_a_json_log_is_an_object_even_the_last_of_a_failure() {
    let mut cluster = Cluster::start_with(1, &["--log-format", "json"]);
    let node = cluster.node_mut(1);
    let refusal = node.serve_command().fails("in use");
    node.terminate();
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let log = node.log();
    let first = parse(log.lines().next().unwrap());
    assert_eq!(
        (&first["level"], &first["message"]),
        (&"info".into(), &"starting".into())
    );
    assert_eq!(first["fields"]["node"], 1);
    first["time"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    // The harness adds the exit status.
    assert!(
        log.lines()
            .rev()
            .skip(1)
            .map(parse)
            .all(|line| line["node"] == 1)
    );
    assert_eq!(parse(refusal.trim())["level"], "error");
}
