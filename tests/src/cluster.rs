//! A cluster of nodes on loopback, with their data in one temporary directory.

use std::path::Path;

use tempfile::TempDir;

use crate::cli::{Cli, cli};
use crate::node::Node;

/// Nodes with the ids 1, 2, 3 and so on. When it is dropped, it asserts that none of them panicked.
pub struct Cluster {
    // Declared before the directory, so that the processes end before their files go.
    nodes: Vec<Node>,
    directory: TempDir,
}

impl Cluster {
    /// A running cluster with default settings.
    #[track_caller]
    pub fn start(size: u32) -> Self {
        Self::start_with(size, &[])
    }

    /// A running cluster whose nodes all have these extra flags.
    #[track_caller]
    pub fn start_with(size: u32, args: &[&str]) -> Self {
        let mut cluster = Self::new(size);
        for node in cluster.nodes_mut() {
            node.args.extend(args.iter().map(ToString::to_string));
        }
        cluster.start_all();
        cluster
    }

    /// A cluster that is not started yet, so that its nodes' settings can be changed.
    pub fn new(size: u32) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            directory: TempDir::with_prefix("stratalog-").expect("a temporary directory"),
        };
        for _ in 0..size {
            cluster.add_node();
        }
        if size > 1 {
            cluster.dial_peers_at(Node::peer_address);
        }
        cluster
    }

    /// Makes the nodes dial each other at other addresses, such as those of proxies.
    pub fn dial_peers_at(&mut self, mut address: impl FnMut(&Node) -> String) {
        let entries = self
            .nodes
            .iter()
            .map(|node| format!("{}={}", node.id(), address(node)));
        let peers = entries.collect::<Vec<_>>().join(",");
        for node in &mut self.nodes {
            node.peers = Some(peers.clone());
        }
    }

    /// One more node, which is not started and knows of no others.
    pub fn add_node(&mut self) -> &mut Node {
        let id = self.nodes.len() as u32 + 1;
        let data_dir = self.directory().join(format!("node-{id}"));
        self.nodes.push(Node::new(id, data_dir));
        self.node_mut(id)
    }

    /// Starts the nodes that are down, and waits until all serve.
    #[track_caller]
    pub fn start_all(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| !node.is_started()) {
            node.spawn();
        }
        for node in &mut self.nodes {
            node.wait_ready();
        }
    }

    /// `kill -9` for every node that is up.
    pub fn kill_all(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.is_started()) {
            node.kill();
        }
    }

    pub fn node(&self, id: u32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    pub fn node_mut(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    /// Every node's address for clients.
    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(Node::address).collect()
    }

    /// Room for a test's own files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A command that is told of every node.
    pub fn cli(&self, arguments: &str) -> Cli {
        cli(arguments).env("STRATALOG_SERVER", self.addresses().join(","))
    }

    /// A shell script whose `stratalog` commands are told of every node.
    pub fn shell(&self, script: &str) -> Cli {
        Cli::shell(script).env("STRATALOG_SERVER", self.addresses().join(","))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for node in &self.nodes {
                let panicked = node.log().contains("panicked at");
                assert!(!panicked, "node {} panicked", node.id());
            }
        }
    }
}
