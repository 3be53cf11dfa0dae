//! One run of the command line.

use std::ffi::OsStr;
use std::io::Write;
use std::process::Command;

use serde_json::Value;

use crate::binary::{binary, isolated};
use crate::process::{Finished, Process};

/// `stratalog` with these arguments, split as a shell would. It knows of no server.
pub fn cli(arguments: &str) -> Cli {
    let mut command = isolated(binary());
    command.args(shlex::split(arguments).expect("quotes are balanced"));
    Cli {
        name: format!("stratalog {arguments}"),
        command,
        stdin: None,
    }
}

/// A command that has not run yet.
#[must_use]
pub struct Cli {
    name: String,
    command: Command,
    stdin: Option<Vec<u8>>,
}

impl Cli {
    /// A shell script that finds `stratalog` on its path, for pipes and redirections.
    pub fn shell(script: &str) -> Self {
        let directory = binary().parent().expect("the binary is in a directory");
        let path = std::env::var("PATH").expect("PATH is set");
        let mut command = isolated("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", script])
            .env("PATH", format!("{}:{path}", directory.display()));
        Self {
            name: script.to_owned(),
            command,
            stdin: None,
        }
    }

    /// Adds one argument as it is.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// The whole of its standard input.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(input.into());
        self
    }

    /// Starts it in the background.
    pub fn spawn(mut self) -> Process {
        let mut process = Process::spawn(self.name, &mut self.command);
        if let Some(input) = self.stdin {
            let mut stdin = process.take_stdin();
            // A command that fails may leave its input unread.
            std::thread::spawn(move || stdin.write_all(&input).ok());
        }
        process
    }

    /// Runs it to its end, whatever that is.
    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().wait()
    }

    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.run().ok()
    }

    /// Asserts a failure whose message holds `cause`, and returns the message.
    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        self.run().fails(cause)
    }

    /// Runs it with `-o json`, asserts success, and returns a value for each line.
    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.arg("--output=json").run().json_lines()
    }

    /// Runs it with `-o json`, asserts success, and returns the one value that it prints.
    #[track_caller]
    pub fn json(self) -> Value {
        let mut values = self.json_lines();
        assert_eq!(values.len(), 1, "expected one value: {values:?}");
        values.remove(0)
    }
}
