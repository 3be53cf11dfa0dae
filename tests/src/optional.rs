//! Tests that need more than Rust: root, Python or network namespaces.

use std::fmt::Display;
use std::io::Write;
use std::process::Command;

use crate::repository;

/// Says that the calling test cannot run here. With `STRATALOG_TEST_ALL` set, as in CI, that fails it.
#[track_caller]
pub fn did_not_run(why: impl Display) {
    let thread = std::thread::current();
    let message = format!("{} DID NOT RUN: {why}", thread.name().unwrap_or("a test"));
    assert!(
        std::env::var_os("STRATALOG_TEST_ALL").is_none(),
        "{message}"
    );
    // The test runner would hide `eprintln!`.
    writeln!(std::io::stderr(), "{message}").expect("standard error is open");
}

/// Python with the generated stubs on its path. Without them, it says that the test did not run.
#[track_caller]
pub fn python() -> Option<Command> {
    let tools = repository().join("target/python");
    if !tools.join("stubs").exists() {
        did_not_run("it needs `make python-stubs`");
        return None;
    }
    let mut command = Command::new(tools.join("bin/python"));
    command.arg("-B").env("PYTHONPATH", tools.join("stubs"));
    Some(command)
}
