//! `stratalog group`, and `consume` in a group.

use serde_json::{Value, json};
use stratalog_tests::{Cluster, Signal, wait_until};

/// One node, with these lines in the one partition of topic `t`.
fn with_records(lines: &str) -> Cluster {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1").ok();
    cluster.cli("produce t").stdin(lines).ok();
    cluster
}

fn describe(cluster: &Cluster) -> Value {
    cluster.cli("group describe g").json()
}

#[test]
fn each_run_goes_on_where_the_last_one_stopped() {
    let cluster = with_records("a\nb\nc\nd\ne\n");
    assert_eq!(cluster.cli("consume t -g g -n 2").ok(), "a\nb\n");
    assert_eq!(cluster.cli("group list").json()[0]["lag"], 3);
    let next = cluster.cli("consume t -g g -n 1 --prefetch 50").json();
    assert_eq!((&next["value"], &next["attempt"]), (&json!("c"), &json!(1)));
    assert_eq!(cluster.cli("consume t -g g --until end").ok(), "d\ne\n");
    assert_eq!(cluster.cli("consume t -g g --idle 10ms").ok(), "");
    assert_eq!(
        cluster.cli("consume t -g other --idle 0").ok(),
        "a\nb\nc\nd\ne\n"
    );
}

#[test]
fn a_signal_makes_a_consumer_leave_its_group() {
    let cluster = with_records("a\n");
    let mut consumer = cluster.cli("consume t -g g --name me").spawn();
    consumer.wait_for_stdout("the record", |printed| printed == "a\n");
    assert_eq!(describe(&cluster)["consumers"][0]["name"], "me");
    consumer.stop(Signal::TERM).ok();
    let group = describe(&cluster);
    assert_eq!(
        (&group["lag"], &group["consumers"]),
        (&json!(0), &json!([]))
    );
}

#[test]
fn what_could_not_be_printed_is_not_acknowledged() {
    let cluster = with_records("a\n");
    cluster
        .shell("stratalog consume t -g g > /dev/full")
        .fails("No space left");
    assert_eq!(cluster.cli("consume t -g g -n 1").json()["attempt"], 1);
}

#[test]
fn a_seek_asks_only_before_passing_over_records() {
    let cluster = with_records("a\nb\nc\n");
    cluster.cli("group create g --topic t").ok();
    let moves = cluster.cli("group seek g --to end-1 --dry-run").json();
    assert_eq!(
        (&moves[0]["from_offset"], &moves[0]["to_offset"]),
        (&json!(0), &json!(2))
    );
    cluster
        .cli("group seek g --to end-1")
        .fails("pass over 2 records");
    assert_eq!(describe(&cluster)["lag"], 3);
    cluster.cli("group seek g --to end-1 --yes").ok();
    assert_eq!(cluster.cli("consume t -g g -n 1").ok(), "c\n");
    cluster.cli("group seek g --to start").ok();
    assert_eq!(cluster.cli("consume t -g g -n 1").ok(), "a\n");
    cluster.cli("group delete g").fails("--yes");
    cluster.cli("group delete g --yes").ok();
    cluster.cli("group describe g").fails("no group g");
}

#[test]
fn settings_are_set_changed_and_held_against_flags() {
    let cluster = with_records("a\n");
    let flags =
        "--mode shared --lease 1m --backoff 1s,1h --ttl 7d --max-backlog 9 --overflow dead-letter";
    let mut expected = cluster.cli(&format!("group create g -t t {flags}")).json();
    assert_eq!(expected["backoff_ms"], json!([1000, 3_600_000]));
    assert_eq!(expected["overflow"], "dead-letter");
    cluster
        .cli("consume t -g g --mode keyed")
        .fails("group g is shared");
    expected["max_attempts"] = json!(3);
    assert_eq!(
        cluster.cli("group alter g --max-attempts 3").json(),
        expected
    );

    cluster.cli("group pause g").ok();
    assert!(cluster.cli("group list").ok().contains("shared,paused"));
    assert_eq!(cluster.cli("consume t -g g --idle 50ms").ok(), "");
    cluster.cli("group resume g").ok();
    assert_eq!(cluster.cli("consume t -g g --idle 50ms").ok(), "a\n");
}

#[test]
fn a_broadcast_consumer_needs_a_name_and_keeps_its_position_under_it() {
    let cluster = with_records("a\nb\n");
    cluster
        .cli("consume t -g g --mode broadcast")
        .fails("--name");
    assert_eq!(
        cluster
            .cli("consume t -g g --mode broadcast --name x -n 1")
            .ok(),
        "a\n"
    );
    assert_eq!(
        cluster.cli("consume t -g g --name y --until end").ok(),
        "a\nb\n"
    );
    assert_eq!(
        cluster.cli("consume t -g g --name x --until end").ok(),
        "b\n"
    );
}

#[test]
fn an_ephemeral_group_starts_at_the_end_and_goes_with_its_consumer() {
    let cluster = with_records("old\n");
    let consumer = cluster.cli("consume t -g g --ephemeral -n 1").spawn();
    wait_until("the consumer to join", || {
        cluster.cli("group list").json()[0]["consumers"] == 1
    });
    cluster.cli("produce t new").ok();
    assert_eq!(consumer.wait().ok(), "new\n");
    wait_until("the group to go", || {
        cluster.cli("group list").json() == json!([])
    });
}

#[test]
fn an_ephemeral_group_frees_no_record_that_nobody_has_read() {
    let cluster = with_records("unread\n");
    cluster.cli("topic alter t --retention consumed --yes").ok();
    cluster
        .cli("group create g -t t --ephemeral --lease 1h")
        .ok();
    // Retention takes topics in the order of their names.
    cluster.cli("topic create u -p 1 --retention consumed").ok();
    for freed in 1..=2 {
        cluster.cli("produce u read").ok();
        cluster.cli("consume u -g h -n 1").ok();
        wait_until("retention to have run", || {
            cluster.cli("topic describe u").json()["partitions"][0]["start_offset"] == freed
        });
    }
    assert_eq!(cluster.cli("consume t --until end").ok(), "unread\n");
    assert!(cluster.cli("topic describe t").ok().contains("no group"));
}

#[test]
fn a_command_gets_the_record_as_data() {
    let cluster = with_records("");
    cluster
        .cli("produce t '$(exit 1)' -k '`false`; \"' -H trace-id=7")
        .ok();
    let script = r#"echo "$(cat)|$STRATALOG_KEY|$STRATALOG_HEADER_TRACE_ID|$STRATALOG_TOPIC/$STRATALOG_OFFSET""#;
    let printed = cluster.cli("consume t -g g -n 1 --exec").arg(script).ok();
    assert_eq!(printed, "$(exit 1)|`false`; \"|7|t/0\n");
    assert_eq!(describe(&cluster)["lag"], 0);
}

#[test]
fn a_key_that_no_variable_can_hold_is_named_as_the_cause() {
    let cluster = with_records("");
    let line = format!("{}:value", "k".repeat(2_500_000));
    cluster.cli("produce t --key-separator :").stdin(line).ok();
    cluster.cli("consume t -g g -n 1 --exec cat").ok();
    let error = describe(&cluster)["blockers"][0]["last_error"].to_string();
    assert!(
        error.contains("key, id or headers are too large"),
        "{error}"
    );
}

#[test]
fn exit_codes_acknowledge_retry_and_reject_and_a_redrive_brings_back() {
    let cluster = with_records("fine\nflaky\nhopeless\n");
    cluster
        .cli("group create g -t t --mode shared --backoff 10ms")
        .ok();
    let script = r#"value=$(cat)
        case $value$STRATALOG_ATTEMPT in
            flaky1) exit 1;;
            hopeless*) echo 'no such customer' >&2; exit 100;;
        esac
        echo $value $STRATALOG_ATTEMPT"#;
    let printed = cluster
        .cli("consume t -g g --until end --exec")
        .arg(script)
        .ok();
    assert_eq!(printed, "fine 1\nflaky 2\n");

    let dead = cluster.cli("consume g.dlq -n 1").json();
    assert_eq!(dead["value"], "hopeless");
    let error = dead["headers"]["stratalog-dead-error"].as_str().unwrap();
    assert!(error.contains("no such customer"), "{dead}");
    assert_eq!(
        cluster.cli("group redrive g --reason expired").json()["redriven"],
        0
    );
    assert_eq!(
        cluster.cli("group redrive g --since -1h").json()["redriven"],
        1
    );
    let redrives = json!([{"topic": "t", "consumer": null, "lag": 1}]);
    assert_eq!(describe(&cluster)["redrives"], redrives);
    assert_eq!(cluster.cli("consume t -g g -n 1").ok(), "hopeless\n");
}

#[test]
fn describe_shows_the_record_that_blocks_and_skip_removes_it() {
    let cluster = with_records("poison\nnext\n");
    cluster.cli("group create g -t t --backoff 1h").ok();
    let script = r"printf 'cannot \033[2Jparse' >&2; exit 3";
    cluster.cli("consume t -g g -n 1 --exec").arg(script).ok();
    let described = cluster.cli("group describe g").ok();
    assert!(described.contains(r"cannot \u{1b}[2Jparse"), "{described}");
    assert_eq!(cluster.cli("group skip g").json()["skipped"], 1);
    assert_eq!(cluster.cli("consume t -g g -n 1").ok(), "next\n");
}

#[test]
fn commands_run_side_by_side_and_no_more_of_them_than_asked() {
    let cluster = with_records("0\n1\n2\n3\n4\n5\n6\n7\n");
    // None of the first three ends before all three have begun.
    let script = r#"touch "$BEGUN/begun-$STRATALOG_OFFSET"
        for try in $(seq 6000); do
            [ "$(ls "$BEGUN" | grep -c begun)" -ge 3 ] && exec cat
            sleep 0.02
        done; exit 1"#;
    let consume = cluster.cli("consume t -g g --mode shared --concurrency 3 -n 4 --exec");
    let printed = consume.arg(script).env("BEGUN", cluster.directory()).ok();
    assert_eq!(printed.len(), 4, "{printed}");
    let rest = cluster.cli("consume t -g g --until end").json_lines();
    assert_eq!(
        Vec::from_iter(rest.iter().map(|record| &record["attempt"])),
        [1; 4]
    );
}
