//! A child process whose output can be read while it runs, and which does not outlive its owner.

use std::io::Write;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Signal, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::{eventually, wait_until};

/// Lets this process, and those that it starts, open as many files as they may.
pub fn allow_most_files() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).expect("the hard limit is allowed");
}

/// A running process. Dropping it kills it.
pub struct Process {
    name: String,
    child: Child,
    // Files, because a full pipe would stall the process.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command` with its standard input open. `name` stands for it in failures.
    pub fn spawn(name: impl Into<String>, command: &mut Command) -> Self {
        let name = name.into();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let child = command
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().expect("the file exists"))
            .stderr(stderr.reopen().expect("the file exists"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{name}`: {error}"));
        Self {
            name,
            child,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input, and leaves that open.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("standard input is open");
        stdin.write_all(input.as_ref()).expect("the process reads");
    }

    /// Its standard input, for another thread to write and close.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("standard input is open")
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&read(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&read(&self.stderr)).into_owned()
    }

    /// Waits until what it has printed satisfies `condition`. Fails at once if it exits without that.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) {
        wait_until(what, || {
            let exited = self.exit_status();
            let holds = condition(&self.stdout());
            if let (false, Some(status)) = (holds, exited) {
                panic!("`{}` ended ({status}) before {what}", self.name);
            }
            holds
        });
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child can be waited for")
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its id may be another process's.
        if self.exit_status().is_none() {
            rustix::process::kill_process(Pid::from_child(&self.child), signal)
                .expect("a child takes signals");
        }
    }

    /// Closes its standard input and waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        drop(self.child.stdin.take());
        let status = eventually(&format!("`{}` to end", self.name), || self.exit_status());
        Finished {
            name: self.name.clone(),
            status,
            stdout: read(&self.stdout),
            stderr: self.stderr(),
        }
    }

    /// Sends a signal and waits for the process to end.
    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            print_tail(&self.name, &self.stderr());
        }
    }
}

fn read(file: &NamedTempFile) -> Vec<u8> {
    std::fs::read(file.path()).expect("the output is readable")
}

pub(crate) fn print_tail(name: &str, log: &str) {
    let lines: Vec<&str> = log.lines().collect();
    if !lines.is_empty() {
        let tail = lines[lines.len().saturating_sub(60)..].join("\n");
        eprintln!("---- {name} ----\n{tail}");
    }
}

/// A process that has ended.
pub struct Finished {
    name: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.status.success(),
            "`{}` failed ({}):\n{}",
            self.name,
            self.status,
            self.stderr
        );
        String::from_utf8(self.stdout).expect("the output is UTF-8")
    }

    /// Asserts success, and returns the JSON values on standard output.
    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        let stdout = self.ok();
        let values = stdout.lines().map(serde_json::from_str);
        values
            .collect::<Result<_, _>>()
            .unwrap_or_else(|error| panic!("not a JSON value a line ({error}):\n{stdout}"))
    }

    /// Asserts an orderly failure whose message holds `cause`, and returns the message.
    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        assert!(
            matches!(self.status.code(), Some(1 | 2)) && self.stderr.contains(cause),
            "`{}` should fail with {cause:?}, but ended ({}) with:\n{}",
            self.name,
            self.status,
            self.stderr
        );
        self.stderr
    }
}
