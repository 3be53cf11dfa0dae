//! The command line itself, with no broker.

use stratalog_tests::{Port, cli};

#[test]
fn completions_are_printed_for_known_shells() {
    assert!(cli("completions bash").ok().contains("complete -F"));
    cli("completions cmd").fails("possible values");
}

#[test]
fn an_absent_broker_is_named_with_the_next_step() {
    let nobody = Port::reserve();
    let message = cli(&format!("topic list -s {nobody} --timeout 1s")).fails(&nobody.to_string());
    assert!(message.contains("stratalog serve"), "{message}");
}

#[test]
fn a_wrong_value_is_refused_before_anything_is_dialled() {
    let nobody = Port::reserve();
    for (arguments, cause) in [
        ("consume t --from yesterday", "expected start, end"),
        ("consume t --from -1h", "@-1h"),
        ("consume t --idle 5", "a number and a unit"),
        ("consume t --exec cat", "--group"),
        ("produce t v --level 19", "no delay level 19"),
        ("produce t v -H novalue", "NAME=VALUE"),
        ("produce t --id one-for-all", "VALUE"),
        ("produce t v --id ''", "empty"),
        ("topic alter t --max-bytes 1.5", "needs a unit"),
        ("topic create t --partitions 0", "from 1"),
        ("topic create t --retention 1M", "minutes or months"),
        ("topic alter t", "--retention"),
        ("group alter g", "--mode"),
        ("group delete g --consumer ''", "empty"),
    ] {
        let finished = cli(&format!("-s {nobody} {arguments}")).run();
        assert_eq!(finished.status.code(), Some(2), "{arguments}");
        finished.fails(cause);
    }
}
