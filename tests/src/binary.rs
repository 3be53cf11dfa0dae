//! Finds the binary under test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("tests/ is in the checkout")
}

/// The binary that `STRATALOG_TEST_BINARY` names, or else an up-to-date debug build.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| match std::env::var_os("STRATALOG_TEST_BINARY") {
            Some(path) => repository().join(path),
            None => build("stratalog"),
        });
    &BINARY
}

/// The library in `tests/shim`.
pub(crate) fn shim_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build("stratalog-test-shim"));
    &LIBRARY
}

// Cargo builds a binary only for the tests of its own package.
fn build(package: &str) -> PathBuf {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--package", package])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(repository())
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo runs");
    assert!(output.status.success(), "{package} does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| Some(message.ok()?["filenames"][0].as_str()?.into()))
        .last()
        .expect("cargo names what it built")
}

/// A command for `program` that none of the developer's own settings reach.
pub(crate) fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"STRATALOG_") {
            command.env_remove(name);
        }
    }
    // No test takes the console's port from a broker of the developer's.
    command.env("STRATALOG_HTTP_LISTEN", "127.0.0.1:0");
    command
}
