//! `stratalog produce`, and `consume` without a group.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::{Value, json};
use stratalog_tests::{Cluster, did_not_run};

fn with_topic(flags: &str) -> Cluster {
    let cluster = Cluster::start(1);
    cluster.cli(&format!("topic create t {flags}")).ok();
    cluster
}

#[test]
fn a_million_log_lines_come_back_identical() {
    let cluster = with_topic("");
    let mut log = String::new();
    for line in 0..1_000_000_u64 {
        writeln!(log, "GET /item/{line} {}", line * line % 9973).unwrap();
    }
    cluster.cli("produce t").stdin(&*log).ok();
    assert!(cluster.cli("consume t --until end").ok() == log);
}

#[test]
fn lines_keep_every_byte() {
    let cluster = with_topic("");
    let input = b"\xef\xbb\xbfdos\r\n\n \n\xff\x00\x1b[2J\nno line end";
    let produced = cluster.cli("produce t").stdin(input).run();
    assert!(produced.stderr.contains("keeps its CR"));
    produced.ok();
    let output = cluster.cli("consume t --until end").run().stdout;
    assert_eq!(output, [&input[..], b"\n"].concat());
}

#[test]
fn each_acknowledgement_is_printed_while_the_input_is_still_open() {
    let cluster = with_topic("");
    let mut producer = cluster.cli("produce t -p 2 -o json").spawn();
    for count in 1..=2 {
        producer.write("record\n");
        producer.wait_for_stdout("an offset", |printed| printed.lines().count() == count);
    }
    let placed = |offset| json!({"partition": 2, "offset": offset});
    assert_eq!(producer.wait().json_lines(), [placed(0), placed(1)]);
}

#[test]
fn keys_are_placed_as_kafka_places_them() {
    let cluster = with_topic("-p 7");
    let partition = |hash: i32| json!((hash & 0x7fff_ffff) % 7);
    assert_eq!(
        cluster.cli("produce t 1 -k foobar").json()["partition"],
        partition(-790_332_482)
    );
    let placed = cluster
        .cli("produce t --key-separator :")
        .stdin("\u{feff}21:2\n \nabc:3:4\n\n")
        .json_lines();
    assert_eq!(placed[0]["partition"], partition(-973_932_308));
    assert_eq!(placed[1]["partition"], partition(479_470_107));
    let printed = cluster.cli("consume t --until end --key-separator =").ok();
    let mut lines: Vec<&str> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["21=2", "abc=3:4", "foobar=1"]);
}

#[test]
fn json_copies_a_topic_faithfully() {
    let cluster = with_topic("");
    cluster.cli("topic create copy").ok();
    let records = r#"{"key": "", "value": "empty key", "headers": {"a": "1", "b": "2"}}
        {"value": "no key\nand two lines", "partition": 3, "timestamp": 5}

        {"value": "", "partition": 1, "ttl_ms": 60000, "routing_key": "a.b"}
        {"key_base64": "/w==", "value_base64": "AP8=", "id": "7"}
        {"key": "k", "value": {"n": 1}, "headers": [{"name": "a", "value": "1"}, {"name": "a", "value_base64": "/w=="}]}"#;
    let as_windows_saves_it = format!("\u{feff}{}", records.replace('\n', "\r\n"));
    cluster
        .cli("produce t --input json")
        .stdin(as_windows_saves_it)
        .ok();
    let copy = "stratalog consume t --until end -o json | stratalog produce copy --input json";
    cluster.shell(copy).ok();

    let contents = |topic: &str| {
        let mut records = cluster
            .cli(&format!("consume {topic} --until end"))
            .json_lines();
        for record in records.iter_mut().filter_map(Value::as_object_mut) {
            record.retain(|name, _| name != "topic" && name != "append_time");
        }
        records.sort_by_key(Value::to_string);
        records
    };
    let original = contents("t");
    assert_eq!(original.len(), 5);
    assert!(
        original
            .iter()
            .any(|record| record["value_base64"] == "AP8=")
    );
    assert_eq!(contents("copy"), original);
}

#[test]
fn positions_bound_what_is_read() {
    let cluster = with_topic("-p 1");
    cluster.cli("produce t").stdin("0\n1\n2\n3\n4\n").ok();
    for (flags, values) in [
        ("--from 3 --until end", "34"),
        ("--from end-2 -n 1", "3"),
        ("--from start+1 --until 3", "12"),
        ("--from @-1h --until end-3", "01"),
        ("--from @2999-01-01 --until end", ""),
        ("--from end --idle 10ms", ""),
        ("--idle 0", "01234"),
        ("-n 0", ""),
    ] {
        let printed = cluster.cli(&format!("consume t {flags}")).ok();
        assert_eq!(printed.replace('\n', ""), values, "{flags}");
    }
}

#[test]
fn partitions_that_are_added_meanwhile_are_read_too() {
    let cluster = with_topic("-p 1");
    cluster.cli("produce t old").ok();
    let mut consumer = cluster.cli("consume t -n 2").spawn();
    consumer.wait_for_stdout("the first record", |printed| printed == "old\n");
    cluster.cli("topic alter t --partitions 3").ok();
    cluster.cli("produce t new -p 2").ok();
    assert_eq!(consumer.wait().ok(), "old\nnew\n");
}

#[test]
fn a_broker_that_has_gone_is_not_taken_for_an_idle_topic() {
    let mut cluster = with_topic("");
    cluster.cli("produce t first").ok();
    let mut consumer = cluster.cli("consume t --idle 10s --timeout 11s").spawn();
    consumer.wait_for_stdout("the record", |printed| printed == "first\n");
    cluster.node_mut(1).kill();
    consumer.wait().fails(&cluster.node(1).address());
}

#[test]
fn a_delayed_record_is_not_early() {
    let cluster = with_topic("");
    let sent_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let due_ms = cluster.cli("produce t later --level 1").json()["due_time_ms"]
        .as_u64()
        .unwrap();
    let arrived = cluster.cli("consume t -n 1").json();
    assert!(sent_ms + 1000 <= due_ms);
    assert!(
        due_ms <= arrived["timestamp"].as_u64().unwrap(),
        "{arrived}"
    );
}

#[test]
fn a_closed_pipe_ends_consume_quietly_and_does_not_stop_produce() {
    let cluster = with_topic("");
    let script = "seq 50000 | stratalog produce t -o json | head -n 1 > /dev/null
                  stratalog consume t | head -n 1";
    let finished = cluster.shell(script).run();
    assert_eq!(finished.stderr, "");
    assert_eq!(finished.ok(), "1\n");
    assert_eq!(
        cluster.cli("consume t --until end").ok().lines().count(),
        50_000
    );
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let cluster = with_topic("");
    if !cluster.shell("script --version").run().status.success() {
        return did_not_run("it needs `script`, from util-linux, for a terminal");
    }
    cluster
        .cli("produce t")
        .arg("a\x1b]0;title\x07\u{9b}b")
        .ok();
    let on_terminal = |command: &str| {
        cluster
            .shell(&format!("script -qec '{command}' /dev/null"))
            .ok()
    };
    assert_eq!(
        on_terminal("stratalog consume t -n 1").trim_end(),
        r"a\u{1b}]0;title\u{7}\u{9b}b"
    );
    let json = on_terminal("stratalog consume t -n 1 -o json");
    assert!(json.contains(r#""a\u001b]0;title\u0007\u009bb""#), "{json}");
}
