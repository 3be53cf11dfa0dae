//! `serve`: its settings, its refusals, and how it stops.

use std::fs;
use std::net::TcpListener;

use serde_json::Value;
use stratalog_tests::{Cli, Cluster, Port, Process, Signal, cli};
use tempfile::TempDir;

/// Starts `command`, and returns what it says it listens on once it is ready.
fn start(command: Cli) -> (Process, Value) {
    let mut node = command.arg("--output=json").spawn();
    node.wait_for_stdout("it being ready", |printed| printed.contains("ready"));
    let listening = serde_json::from_str(node.stdout().lines().next().unwrap()).unwrap();
    (node, listening)
}

/// `serve` on free ports with its data in `directory`, unless `arguments` say otherwise.
fn serve(directory: &TempDir, arguments: &str) -> Cli {
    cli(&format!("serve {arguments}"))
        .env("STRATALOG_DATA_DIR", directory.path().join("data"))
        .env("STRATALOG_LISTEN", "127.0.0.1:0")
        .env("STRATALOG_PEER_LISTEN", "127.0.0.1:0")
}

fn serve_with_file(directory: &TempDir, settings: &str, arguments: &str) -> Cli {
    let file = directory.path().join("stratalog.toml");
    fs::write(&file, settings).unwrap();
    serve(directory, arguments).arg("--config").arg(file)
}

#[test]
fn it_prints_the_ports_that_it_took() {
    let directory = TempDir::new().unwrap();
    let (node, listening) = start(serve(&directory, ""));
    let address = listening["address"].as_str().unwrap();
    let status = cli("cluster status -s").arg(address).json();
    assert_eq!(status["nodes"][0]["address"], address);
    assert_eq!(
        status["nodes"][0]["peer_address"],
        listening["peer_address"]
    );
    node.stop(Signal::INT).ok();
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let node_id = |variable: Option<&str>, arguments| {
        let directory = TempDir::new().unwrap();
        let mut command = serve_with_file(&directory, "node_id = 5\ninsecure = false", arguments);
        if let Some(id) = variable {
            command = command.env("STRATALOG_NODE_ID", id);
        }
        start(command).1["node"].clone()
    };
    assert_eq!(node_id(None, ""), 5);
    assert_eq!(node_id(Some("6"), ""), 6);
    assert_eq!(node_id(Some("6"), "--node-id 7"), 7);
}

#[test]
fn a_file_saved_on_windows_can_list_peers_as_a_table() {
    let (directory, peer) = (TempDir::new().unwrap(), Port::reserve());
    let settings = format!("\u{feff}node-id = 2\r\n\r\n[peers]\r\n2 = '{peer}'\r\n");
    let (_node, listening) = start(serve_with_file(
        &directory,
        &settings,
        &format!("--peer-listen {peer}"),
    ));
    assert_eq!(listening["node"], 2);
}

#[test]
fn a_wrong_file_is_named_with_its_fault() {
    let directory = TempDir::new().unwrap();
    for (settings, cause) in [
        ("datadir = 'x'", "unknown key \"datadir\""),
        ("node-id = 'one'", "node-id: invalid value"),
        ("insecure = 'false'", "expected true or false"),
        ("node-id = 1\nnode_id = 2", "the same setting"),
        ("log-format = 'xml'", "expected text or json"),
        ("node-id: 1", "line 1"),
        ("peers = ['1=127.0.0.1']", "HOST:PORT"),
    ] {
        let message = serve_with_file(&directory, settings, "").fails(cause);
        assert!(message.contains("stratalog.toml"), "{message}");
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn it_listens_beyond_loopback_only_when_told_that_is_insecure() {
    let directory = TempDir::new().unwrap();
    for flag in ["--listen", "--peer-listen"] {
        let command = || serve(&directory, &format!("{flag} 0.0.0.0:0"));
        assert!(command().fails("--insecure").contains(flag));
        command()
            .env("STRATALOG_INSECURE", "false")
            .fails("--insecure");
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn a_node_must_be_among_its_peers() {
    let (directory, other) = (TempDir::new().unwrap(), Port::reserve());
    serve(&directory, &format!("--peers 2={other}")).fails("--node-id");
}

#[test]
fn a_port_in_use_is_named() {
    let directory = TempDir::new().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    for flag in ["--listen", "--peer-listen"] {
        let message = serve(&directory, &format!("{flag} {address}")).fails("in use");
        assert!(
            message.contains(&address.to_string()) && message.contains(flag),
            "{message}"
        );
    }
    assert!(!directory.path().join("data").exists());
}

#[test]
fn a_data_directory_belongs_to_one_process_and_one_node() {
    let mut cluster = Cluster::start(1);
    cluster.cli("topic create t").ok();
    cluster.cli("produce t before -p 0").ok();
    let data_dir = cluster.node(1).data_dir.clone();
    let second = cluster.add_node();
    second.data_dir = data_dir;
    second.serve_command().fails("in use by another process");

    cluster.node(1).cli("produce t after -p 0").ok();
    cluster.node_mut(1).terminate();
    cluster.node(2).serve_command().fails("belongs to node 1");
    cluster.node_mut(1).start();
    assert_eq!(
        cluster.node(1).cli("consume t --until end").ok(),
        "before\nafter\n"
    );
}

#[test]
fn sigterm_ends_a_node_that_still_waits_for_its_peers() {
    let mut cluster = Cluster::new(3);
    let node = cluster.node_mut(1);
    node.spawn();
    node.process()
        .wait_for_stdout("it listening", |printed| printed.contains("listens"));
    node.terminate();
}

#[test]
fn sigterm_to_each_node_in_turn_fails_no_command() {
    let mut cluster = Cluster::start(3);
    cluster.cli("topic create t").ok();
    let consumer = cluster.cli("consume t -n 6").spawn();
    let mut producer = cluster.cli("produce t -o json").spawn();
    for id in 1..=3 {
        producer.write(format!("before {id}\n"));
        cluster.node_mut(id).terminate();
        producer.write(format!("without {id}\n"));
        let sent = 2 * id as usize;
        producer.wait_for_stdout("acknowledgements", |printed| {
            printed.lines().count() == sent
        });
        cluster.node_mut(id).start();
    }
    producer.wait().ok();
    let sent: String = (1..=3)
        .map(|id| format!("before {id}\nwithout {id}\n"))
        .collect();
    assert_eq!(consumer.wait().ok(), sent);
}
