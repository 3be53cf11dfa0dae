//! The HTTP listener without tokens: where it listens, whom it refuses, metrics and readiness. And JSON logs.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use stratalog_api::{NewRecord, v1};
use stratalog_client::Client;
use stratalog_tests::{Cli, Cluster, Node, Process, curl, did_not_run, repository, wait_until};

const JSON: &str = "Content-Type: application/json";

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
        r#"group_settled_records_total{group="billing"}"#,
        "disk_free_bytes",
    ] {
        await_metric(&cluster, series, |sum| sum >= 1.0);
    }
    cluster.cli("consume orders -g billing -n 5").ok();
    await_metric(&cluster, oldest, |age| age == 0.0);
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
fn other_sites_and_other_names_are_refused() {
    let cluster = Cluster::start_with(1, &["--http-host", "console.example,proxy.example"]);
    let url = cluster.node(1).console_url();
    let get = |path: &str, header: &str| curl(&format!("{url}{path}"), &["-H", header]).0;
    let post = |route: &str, header: &str| {
        let flags = ["-H", JSON, "-H", header, "--data", r#"{"name": "made"}"#];
        curl(&format!("{url}/api/{route}"), &flags).0
    };
    for header in [
        "Host: other.example",
        "Host: localhost.other.example:7421",
        "Host:",
        "Origin: http://other.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        for path in ["/", "/app.js", "/metrics"] {
            assert_eq!(get(path, header), 403, "{path} with {header}");
        }
        for route in stratalog_console::route_names() {
            assert_eq!(post(route, header), 403, "{route} with {header}");
        }
    }
    let create = format!("{url}/api/create-topic");
    assert_eq!(curl(&create, &["--data", r#"{"name": "made"}"#]).0, 415);
    assert_eq!(curl(&create, &[]).0, 405);
    assert!(!cluster.cli("topic list").ok().contains("made"));

    for header in [
        "Host: localhost:9",
        "Host: Proxy.example",
        &format!("Origin: {url}"),
    ] {
        assert_eq!(
            (get("/", header), post("topics", header)),
            (200, 200),
            "{header}"
        );
    }
    let link = [
        "-H",
        "Sec-Fetch-Site: cross-site",
        "-H",
        "Sec-Fetch-Dest: document",
    ];
    assert_eq!(curl(&url, &link).0, 200);
    assert_eq!(curl(&format!("{url}/metrics"), &link).0, 403);
}

#[test]
fn idle_sockets_do_not_lock_a_probe_out() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let cluster = Cluster::start(1);
    let url = cluster.node(1).console_url();
    let connect = |_| TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let idle: Vec<TcpStream> = (0..1100).map(connect).collect();
    assert_eq!(readiness(cluster.node(1)).0, 200);
    // The oldest were closed for it, and it did not wait for the others to time out.
    assert_eq!(idle[0].peek(&mut [0]).unwrap(), 0);
    idle[1000].set_nonblocking(true).unwrap();
    let still_open = idle[1000].peek(&mut [0]).unwrap_err();
    assert_eq!(still_open.kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_bad_call_is_refused_with_its_cause() {
    let cluster = Cluster::start(1);
    let url = format!("{}/api/create-topic", cluster.node(1).console_url());
    let large = cluster.directory().join("large.json");
    std::fs::write(&large, format!(r#"{{"name": "{}"}}"#, "a".repeat(1 << 20))).unwrap();
    for (body, cause) in [
        ("{", "EOF"),
        (r#"{"name": "a", "partitions": -1}"#, "-1"),
        (r#"{"name": "a b"}"#, "invalid_name"),
        (&format!("@{}", large.display()), "1 MiB"),
    ] {
        let (status, answer) = curl(&url, &["-H", JSON, "--data", body]);
        assert!(status == 400 && answer.contains(cause), "{status} {answer}");
    }
}

#[test]
fn an_address_that_was_asked_for_must_be_free_and_safe() {
    let mut cluster = Cluster::new(1);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = cluster.node_mut(1);
    let serve = |address: &str| node.serve_command().arg("--http-listen").arg(address);
    assert!(
        serve(&taken.local_addr().unwrap().to_string())
            .fails("in use")
            .contains("--http-listen")
    );
    serve("0.0.0.0:0").fails("--insecure");
    node.args.push("--http-listen=off".into());
    node.start();
    assert!(!node.process().stdout().contains("console"));
}

/// In namespaces of its own, since it is about the default port.
#[test]
fn the_default_port_gives_way_to_another_node() {
    let alone = |script: &str| {
        let mut command = Command::new("unshare");
        command.args([
            "--user",
            "--map-root-user",
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
        ]);
        let work = tempfile::tempdir().unwrap();
        command.args(["bash", "-ec", &format!("ip link set lo up; {script}")]);
        command
            .arg(stratalog_tests::binary())
            .current_dir(work.path());
        Process::spawn("two nodes", command.env_remove("STRATALOG_HTTP_LISTEN")).wait()
    };
    if !alone("").status.success() {
        return did_not_run("it needs `unshare` and `ip`");
    }
    let script = r#"for n in 1 2; do
        touch out-$n
        "$0" serve --data-dir data-$n --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 >> out-$n &
        until grep -q 'is ready' out-$n; do sleep 0.1; done
        curl --silent --noproxy '*' --write-out '%{remote_port}\n' "$(grep -o 'http://.*' out-$n)/ready"
    done"#;
    let printed = alone(script).ok();
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines[..3], ["ready", "7421", "ready"]);
    assert_ne!(lines[3], "7421");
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
