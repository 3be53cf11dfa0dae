//! The command line itself, with no broker.

use stratalog_tests::cli;

#[test]
fn completions_are_printed_for_known_shells() {
    assert!(cli("completions bash").ok().contains("complete -F"));
    cli("completions cmd").fails("possible values");
}
