//! One HTTP request, made by curl.

use std::process::Command;

use crate::process::Process;

/// The status and the body. `flags` are more of curl's own. Status 0 means that nothing answered.
#[track_caller]
pub fn curl(url: &str, flags: &[&str]) -> (u16, String) {
    let mut command = Command::new("curl");
    command.args([
        "--disable",
        "--silent",
        "--noproxy",
        "*",
        "--write-out",
        "\n%{http_code}",
    ]);
    let finished = Process::spawn(format!("curl {url}"), command.args(flags).arg(url)).wait();
    let printed = String::from_utf8_lossy(&finished.stdout);
    let (body, status) = printed.rsplit_once('\n').expect("curl prints the status");
    (status.parse().expect("a status is a number"), body.into())
}
