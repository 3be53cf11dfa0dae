//! The README's first screen, word for word. It uses the default ports, so it runs in namespaces of
//! its own: one for the network, and one for processes, which ends the nodes with the script.

use stratalog_tests::{Cli, did_not_run};

use super::{blocks, split};

const ALONE: &str =
    "exec unshare --user --map-root-user --net --pid --fork --kill-child bash -ec \"$SCRIPT\"";
const LOOPBACK: &str = "ip link set lo up";

/// The README's first code block in `language` that holds `text`.
fn block(language: &str, text: &str) -> String {
    let mut blocks = blocks("README.md", language).into_iter();
    let found = blocks.find(|block| block.contains(text));
    found.unwrap_or_else(|| panic!("the README has no {text}"))
}

/// Runs the transcript's commands beside `serve`, and compares what they print with the rest of it.
fn follow_transcript(serve: &str) {
    let probe = Cli::shell(ALONE).env("SCRIPT", LOOPBACK).run();
    if !probe.status.success() {
        return did_not_run(format!(
            "it needs `unshare` and `ip`: {}",
            probe.stderr.trim()
        ));
    }
    let transcript = block("console", "stratalog consume");
    let (commands, shown) = split(&transcript);
    // A reader looks at the first terminal before typing in the second.
    let script = format!(
        "{LOOPBACK}; cd \"$WORK\"; touch serve.log
        {{ {serve}\n}} >> serve.log &
        until grep -q 'node 1 is ready' serve.log; do sleep 0.1; done
        {{ {commands}}} 2>&1"
    );
    let work = tempfile::tempdir().unwrap();
    let printed = Cli::shell(ALONE)
        .env("SCRIPT", script)
        .env("WORK", work.path())
        .ok();

    // Times and the number of replicas vary, and partitions have no order among them.
    let steady = |lines: Vec<&str>| {
        let steady = |line: &str| {
            let line = line.split(" due by ").next().unwrap();
            line.replace("3 replicas", "1 replica")
        };
        let mut lines: Vec<String> = lines.into_iter().map(steady).collect();
        lines.sort();
        lines
    };
    assert_eq!(steady(printed.lines().collect()), steady(shown));
}

#[test]
fn on_one_node() {
    let start = block("sh", "make install");
    let serve = start
        .lines()
        .find(|line| line.starts_with("stratalog serve"));
    follow_transcript(serve.unwrap());
}

#[test]
fn on_three_nodes() {
    follow_transcript(&block("sh", "--peers"));
}
