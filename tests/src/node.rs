//! One broker process, through all its restarts.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::cli::{Cli, cli};
use crate::port::Port;
use crate::process::{Finished, Process, print_tail};

/// A node and its settings. The public fields take effect at its next start.
pub struct Node {
    pub data_dir: PathBuf,
    /// The value of `--peers`, if it is to have one.
    pub peers: Option<String>,
    /// More flags for `serve`.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    id: u32,
    client_port: Port,
    peer_port: Port,
    process: Option<Process>,
    earlier_logs: String,
}

impl Node {
    pub(crate) fn new(id: u32, data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            peers: None,
            args: Vec::new(),
            env: Vec::new(),
            id,
            client_port: Port::reserve(),
            peer_port: Port::reserve(),
            process: None,
            earlier_logs: String::new(),
        }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Where it listens for clients, as `host:port`.
    pub fn address(&self) -> String {
        self.client_port.to_string()
    }

    /// Its address as a generated stub wants it.
    pub fn url(&self) -> String {
        format!("http://{}", self.client_port)
    }

    /// Where it said that its console is, with no slash at the end.
    #[track_caller]
    pub fn console_url(&self) -> String {
        let printed = self.process.as_ref().expect("the node is started").stdout();
        let url = printed.split_whitespace().find(|word| word.contains("://"));
        url.expect("the node has a console").to_owned()
    }

    /// Where it listens for other nodes.
    pub fn peer_address(&self) -> String {
        self.peer_port.to_string()
    }

    /// A command that is told of this node alone.
    pub fn cli(&self, arguments: &str) -> Cli {
        cli(arguments).env("STRATALOG_SERVER", self.address())
    }

    /// A `log` command on its data directory.
    pub fn offline(&self, arguments: &str) -> Cli {
        cli(&format!("log {arguments} --data-dir")).arg(&self.data_dir)
    }

    /// The command that starts it, for tests that expect it to be refused.
    pub fn serve_command(&self) -> Cli {
        let mut command = cli(&format!(
            "serve --node-id {} --listen {} --peer-listen {}",
            self.id, self.client_port, self.peer_port
        ))
        .arg("--data-dir")
        .arg(&self.data_dir);
        if let Some(peers) = &self.peers {
            command = command.arg("--peers").arg(peers);
        }
        command = self.args.iter().fold(command, Cli::arg);
        self.env
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Starts the process without waiting for it, since it may need others for a majority.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "node {} is running", self.id);
        self.process = Some(self.serve_command().spawn());
    }

    #[track_caller]
    pub fn wait_ready(&mut self) {
        let what = format!("node {} being ready", self.id);
        self.process()
            .wait_for_stdout(&what, |printed| printed.contains("is ready"));
    }

    /// Starts the process and waits until it serves.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_ready();
    }

    /// Whether it was started and not stopped since. It may have crashed: ask its process.
    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node is started")
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        self.wait();
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.process().signal(Signal::TERM);
        self.wait().ok();
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let finished = self.process.take().expect("the node is started").wait();
        self.earlier_logs += &format!("{}({})\n", finished.stderr, finished.status);
        finished
    }

    /// SIGSTOP.
    pub fn pause(&mut self) {
        self.process().signal(Signal::STOP);
    }

    /// SIGCONT.
    pub fn resume(&mut self) {
        self.process().signal(Signal::CONT);
    }

    /// What it has logged, over all its runs.
    pub fn log(&self) -> String {
        let current = self.process.as_ref().map(Process::stderr);
        self.earlier_logs.clone() + &current.unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A running process prints its own log.
        if std::thread::panicking() {
            print_tail(&format!("node {}, earlier", self.id), &self.earlier_logs);
        }
    }
}
