//! Setting security up, as its page tells an operator to, and the mistakes on the way.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use stratalog_tests::{Cluster, cli, files_under};

use super::Secured;

#[test]
fn init_keeps_what_is_there_and_makes_what_is_missing() {
    let secured = Secured::new(1);
    let init = |nodes: &str| cli(&format!("security init {nodes}")).arg(secured.file(""));
    let read = |name: &str| fs::read(secured.file(name)).unwrap();
    let before = ["ca.pem", "admin.token", "node-1/node.pem"].map(read);
    for secret in ["ca-key.pem", "admin.token", "node-1/node-key.pem"] {
        let mode = fs::metadata(secured.file(secret))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0, "{secret}");
    }
    let made = init("--node localhost --node Broker-2:7420,10.0.0.2,[fd00::2]").json();
    assert_eq!(made["made"].as_array().unwrap().len(), 4);
    assert_eq!(
        ["ca.pem", "admin.token", "node-1/node.pem"].map(read),
        before
    );
    init("--node renamed").fails("node-1 to have it made anew");
    init("--node 'two words'").fails("neither a host name");
}

#[test]
fn commands_take_a_ca_and_a_token_in_every_way_and_say_what_is_wrong() {
    let secured = Secured::start(1);
    let (ca, narrow) = (
        secured.file("ca.pem"),
        secured.token("narrow --consume a.*"),
    );
    let show = || secured.cluster.cli("token show --ca").arg(&ca);
    let name = |command: stratalog_tests::Cli| command.json()["name"].clone();
    let as_saved = secured.file("narrow.token");
    fs::write(&as_saved, format!("\u{feff}{narrow}\r\n")).unwrap();
    assert_eq!(name(show().arg("--token").arg(&narrow)), "narrow");
    assert_eq!(
        name(show().env("STRATALOG_TOKEN_FILE", &as_saved)),
        "narrow"
    );
    let with_admin = || show().env("STRATALOG_TOKEN", &secured.admin);
    assert_eq!(
        name(with_admin().arg("--token-file").arg(&as_saved)),
        "narrow"
    );
    with_admin()
        .env("STRATALOG_TOKEN_FILE", &as_saved)
        .fails("two tokens");
    assert!(secured.run(&["token list"]).contains("consume on a.*"));

    show().fails("needs a token");
    show()
        .arg("--token-file")
        .arg(&ca)
        .fails("expected a token's secret");
    secured.cluster.cli("cluster health --ca").arg(&ca).ok();
    secured.cluster.cli("topic list").fails("--ca");
    let other = Secured::new(1);
    secured
        .cli(&narrow, "topic list --ca")
        .arg(other.file("ca.pem"))
        .fails("another CA");
    let admin = |line| secured.cli(&secured.admin, line);
    admin("token create narrow --admin x").fails("already exists");
    admin("token create all --admin ''").fails("'*' for all");
    admin("token revoke nobody --yes").fails("no token nobody");

    // The client refuses before it resolves or dials anything.
    let in_clear = cli("topic list -s broker.invalid:7420").env("STRATALOG_TOKEN", &narrow);
    in_clear.fails("only over TLS");

    let plain = Cluster::start(1);
    plain
        .cli("token create x --admin *")
        .fails("does not use tokens");
    plain.cli("topic list --ca").arg(&ca).fails("TLS");
}

#[test]
fn a_node_refuses_to_start_half_secured() {
    let (mut secured, other) = (Secured::new(1), Secured::new(1));
    let (own, foreign) = (secured.file("node-1"), other.file("node-1"));
    let tls = "--tls-cert OWN/node.pem --tls-key OWN/node-key.pem";
    for (flags, cause) in [
        ("--listen 0.0.0.0:0", "stratalog security init"),
        (
            "--listen 0.0.0.0:0 TLS --peer-ca OWN/ca.pem",
            "has no tokens",
        ),
        (
            "--admin-token-hash OWN/admin-token.sha256",
            "tokens need TLS",
        ),
        ("TLS", "--peer-ca"),
        ("--tls-cert OWN/node.pem", "go together"),
        (
            "--tls-cert OWN/node.pem --tls-key OTHER/node-key.pem",
            "is not the key",
        ),
        (
            "--tls-cert OWN/node-key.pem --tls-key OWN/node.pem",
            "no certificate",
        ),
        ("TLS --peer-ca OTHER/ca.pem", "no CA in"),
        (
            "--security-dir OWN --peer-name other.internal",
            "lacks the peer name",
        ),
        (
            "--security-dir OWN --admin-token-hash OWN/../admin.token",
            "only the hash",
        ),
        ("--security-dir OWN/..", "node.pem"),
    ] {
        let flags = flags
            .replace("TLS", tls)
            .replace("OWN", own.to_str().unwrap());
        let flags = flags.replace("OTHER", foreign.to_str().unwrap());
        let data = &secured.cluster.node_mut(1).data_dir;
        let serve = cli(&format!(
            "serve {flags} --peer-listen 127.0.0.1:0 --data-dir"
        ))
        .arg(data);
        let refusal = serve.env("STRATALOG_LISTEN", "127.0.0.1:0").fails(cause);
        assert!(!refusal.contains(&secured.admin), "{refusal}");
    }
}

#[test]
fn no_secret_reaches_a_log_a_message_or_the_disk() {
    let mut secured = Secured::new(1);
    let everything =
        "--log-level=trace,h2=trace,hyper=trace,tonic=trace,tower=trace,openraft=debug";
    secured.cluster.node_mut(1).args.push(everything.into());
    secured.cluster.start_all();
    let app = secured.token("app --produce app.");
    let mut seen = secured.run(&["token list"]) + &secured.cli(&app, "--help").ok();
    seen += &secured
        .cli(&app, "topic create other")
        .fails("does not have");
    seen += &secured
        .cli(&format!("{app} x"), "topic list")
        .fails("--token");
    seen += &cli(&format!("topic list --token-file {app}")).fails("--token-file");
    secured.run(&["token revoke app --yes"]);
    seen += &secured.cli(&app, "topic list").fails("revoked");

    let node = secured.cluster.node_mut(1);
    node.terminate();
    seen += &node.log();
    assert!(seen.contains("token app is revoked") && seen.contains("h2::"));
    let key = fs::read_to_string(secured.file("node-1/node-key.pem")).unwrap();
    let secrets = [&app[4..], &secured.admin[4..], key.lines().nth(2).unwrap()];
    assert_eq!(secrets.iter().find(|secret| seen.contains(*secret)), None);
    for file in files_under(&secured.cluster.node(1).data_dir) {
        let bytes = fs::read(&file).unwrap();
        let holds = |secret: &&str| memchr::memmem::find(&bytes, secret.as_bytes()).is_some();
        assert!(!secrets.iter().any(holds), "{}", file.display());
    }
}
