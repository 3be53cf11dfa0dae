//! The example that docs/examples has in four languages. Each must outlast a node that stores its
//! records and dies before it answers.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use stratalog_tests::{Cluster, Process, did_not_run, repository, wait_until};

#[test]
fn python() {
    let program = ["env", "PYTHONPATH=target/python/stubs"];
    let arguments = ["target/python/bin/python", "docs/examples/orders.py"];
    check("target/python/stubs", &[program, arguments].concat());
}

#[test]
fn go() {
    check("target/go/orders", &["target/go/orders"]);
}

#[test]
fn java() {
    let classes = "target/java/orders:target/java/classes:target/java/dependency/*";
    check("target/java/orders", &["java", "-cp", classes, "Orders"]);
}

#[test]
fn node() {
    let program = ["node", "docs/examples/node/orders.js"];
    check("docs/examples/node/node_modules", &program);
}

fn check(built: &str, program: &[&str]) {
    if !repository().join(built).exists() {
        return did_not_run("it needs `make examples`");
    }
    let run = |addresses: &[String], topic: &str| {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).current_dir(repository());
        Process::spawn(
            program.join(" "),
            command.args([&addresses.join(","), topic]),
        )
    };
    let mut cluster = Cluster::start(3);
    let mut addresses = cluster.addresses();

    let refused = run(&addresses, "no/name").wait();
    assert!(!refused.status.success() && refused.stderr.contains("no/name"));

    let muted = Arc::new(AtomicBool::new(false));
    addresses[0] = mute_after_first_order(addresses[0].clone(), muted.clone());
    let example = run(&addresses, "lunch");
    wait_until("the first order", || muted.load(SeqCst));
    cluster.cli("consume lunch -n 2").ok();
    cluster.node_mut(1).kill();

    let printed = example.wait().ok();
    let (alice, bob): (Vec<_>, Vec<_>) = printed.lines().partition(|it| it.starts_with("alice"));
    assert_eq!(alice, ["alice two pizzas", "alice coffee, a second later"]);
    assert_eq!(bob, ["bob a salad"]);
    let stored = cluster.cli("consume lunch --until end").json_lines();
    assert_eq!(stored.len(), 3);
    assert_eq!(cluster.cli("group describe lunch-kitchen").json()["lag"], 0);
}

/// The address of a proxy that passes on no reply once it has seen the first order.
fn mute_after_first_order(node: String, muted: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, node) = (listener.accept()?.0, TcpStream::connect(&node)?);
            let (seen, muted) = (muted.clone(), muted.clone());
            let mut sent = String::new();
            pump(client.try_clone()?, node.try_clone()?, move |bytes| {
                sent += &String::from_utf8_lossy(bytes);
                seen.fetch_or(sent.contains("two pizzas"), SeqCst);
                true
            });
            pump(node, client, move |_| !muted.load(SeqCst));
        }
    });
    address
}

fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    mut passes: impl FnMut(&[u8]) -> bool + Send + 'static,
) {
    thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            if passes(&bytes[..length]) {
                _ = to.write_all(&bytes[..length]);
            }
        }
        to.shutdown(Shutdown::Both)
    });
}
