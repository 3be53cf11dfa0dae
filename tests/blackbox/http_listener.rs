//! The HTTP listener without tokens: where it listens, and whom it refuses.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use stratalog_tests::{Cluster, Process, allow_most_files, curl, did_not_run};

const JSON: &str = "Content-Type: application/json";

#[test]
fn other_sites_and_other_names_are_refused() {
    let cluster = Cluster::start_with(1, &["--http-host", "console.example,proxy.example"]);
    let url = cluster.node(1).console_url();
    let get = |path: &str, header: &str| curl(&format!("{url}{path}"), &["-H", header]).0;
    let post = |route: &str, header: &str| {
        let flags = ["-H", JSON, "-H", header, "--data", r#"{"name": "made"}"#];
        curl(&format!("{url}/api/{route}"), &flags).0
    };
    for header in [
        "Host: other.example",
        "Host: localhost.other.example:7421",
        "Host:",
        "Origin: http://other.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        for path in ["/", "/app.js", "/metrics"] {
            assert_eq!(get(path, header), 403, "{path} with {header}");
        }
        for route in stratalog_console::route_names() {
            assert_eq!(post(route, header), 403, "{route} with {header}");
        }
    }
    let create = format!("{url}/api/create-topic");
    assert_eq!(curl(&create, &["--data", r#"{"name": "made"}"#]).0, 415);
    assert_eq!(curl(&create, &[]).0, 405);
    assert!(!cluster.cli("topic list").ok().contains("made"));

    for header in [
        "Host: localhost:9",
        "Host: Proxy.example",
        &format!("Origin: {url}"),
    ] {
        assert_eq!(
            (get("/", header), post("topics", header)),
            (200, 200),
            "{header}"
        );
    }
    let link = [
        "-H",
        "Sec-Fetch-Site: cross-site",
        "-H",
        "Sec-Fetch-Dest: document",
    ];
    assert_eq!(curl(&url, &link).0, 200);
    assert_eq!(curl(&format!("{url}/metrics"), &link).0, 403);
}

#[test]
fn idle_sockets_do_not_lock_a_probe_out() {
    allow_most_files();
    let cluster = Cluster::start(1);
    let url = cluster.node(1).console_url();
    let connect = |_| TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let idle: Vec<TcpStream> = (0..1100).map(connect).collect();
    assert_eq!(curl(&format!("{url}/ready"), &[]).0, 200);
    // The oldest were closed for it, and it did not wait for the others to time out.
    assert_eq!(idle[0].peek(&mut [0]).unwrap(), 0);
    idle[1000].set_nonblocking(true).unwrap();
    let still_open = idle[1000].peek(&mut [0]).unwrap_err();
    assert_eq!(still_open.kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_bad_call_is_refused_with_its_cause() {
    let cluster = Cluster::start(1);
    let url = format!("{}/api/create-topic", cluster.node(1).console_url());
    let large = cluster.directory().join("large.json");
    std::fs::write(&large, format!(r#"{{"name": "{}"}}"#, "a".repeat(1 << 20))).unwrap();
    for (body, cause) in [
        ("{", "EOF"),
        (r#"{"name": "a", "partitions": -1}"#, "-1"),
        (r#"{"name": "a b"}"#, "invalid_name"),
        (&format!("@{}", large.display()), "1 MiB"),
    ] {
        let (status, answer) = curl(&url, &["-H", JSON, "--data", body]);
        assert!(status == 400 && answer.contains(cause), "{status} {answer}");
    }
}

#[test]
fn an_address_that_was_asked_for_must_be_free_and_safe() {
    let mut cluster = Cluster::new(1);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = cluster.node_mut(1);
    let serve = |address: &str| node.serve_command().arg("--http-listen").arg(address);
    assert!(
        serve(&taken.local_addr().unwrap().to_string())
            .fails("in use")
            .contains("--http-listen")
    );
    serve("0.0.0.0:0").fails("--insecure");
    node.args.push("--http-listen=off".into());
    node.start();
    assert!(!node.process().stdout().contains("console"));
}

/// In namespaces of its own, since it is about the default port.
#[test]
fn the_default_port_gives_way_to_another_node() {
    let alone = |script: &str| {
        let mut command = Command::new("unshare");
        command.args([
            "--user",
            "--map-root-user",
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
        ]);
        let work = tempfile::tempdir().unwrap();
        command.args(["bash", "-ec", &format!("ip link set lo up; {script}")]);
        command
            .arg(stratalog_tests::binary())
            .current_dir(work.path());
        Process::spawn("two nodes", command.env_remove("STRATALOG_HTTP_LISTEN")).wait()
    };
    if !alone("").status.success() {
        return did_not_run("it needs `unshare` and `ip`");
    }
    let script = r#"for n in 1 2; do
        touch out-$n
        "$0" serve --data-dir data-$n --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 >> out-$n &
        until grep -q 'is ready' out-$n; do sleep 0.1; done
        curl --silent --noproxy '*' --write-out '%{remote_port}\n' "$(grep -o 'http://.*' out-$n)/ready"
    done"#;
    let printed = alone(script).ok();
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines[..3], ["ready", "7421", "ready"]);
    assert_ne!(lines[3], "7421");
}
