//! TLS between nodes, with certificates from an operator's own CA, which also signs for others.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stratalog_tests::{Cluster, PATIENCE, wait_until};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::Secured;

const PEER_NAME: &str = "brokers.corp.internal";
/// A `Hello` of version 1 for the greeting lane, after its length and id.
const GREETING: [u8; 16] = [0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 8, 1, 16, 1];

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str, parent: Option<&Authority>) -> Authority {
    let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    match parent {
        None => CertifiedIssuer::self_signed(parameters, key).unwrap(),
        Some(parent) => CertifiedIssuer::signed_by(parameters, key, parent).unwrap(),
    }
}

/// A certificate with its chain, and its key.
fn issue(by: &Authority, names: &[&str]) -> (String, String) {
    let (names, key) = (
        names.iter().map(ToString::to_string),
        KeyPair::generate().unwrap(),
    );
    let parameters = CertificateParams::new(Vec::from_iter(names)).unwrap();
    let chain = parameters.signed_by(&key, by).unwrap().pem() + &by.pem();
    (chain, key.serialize_pem())
}

/// Saves files as Windows would, and returns the flags that name them.
fn flags(dir: &Path, id: u32, root: &Authority, (chain, key): (String, String)) -> Vec<String> {
    let save = |(flag, text): (&str, String)| {
        let path = dir.join(format!("{flag}-{id}.pem"));
        fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        format!("--{flag}={}", path.display())
    };
    [
        ("tls-cert", chain),
        ("tls-key", key),
        ("peer-ca", root.pem()),
    ]
    .map(save)
    .into()
}

/// Whether the node at `address` answers a greeting from whoever has `identity`.
fn greets(address: &str, root: &Authority, identity: Option<(String, String)>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(root.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is the one provider that is built")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some((chain, key)) => {
            let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten();
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
            config.with_client_auth_cert(chain.collect(), key).unwrap()
        }
    };
    let session = ClientConnection::new(Arc::new(config), PEER_NAME.try_into().unwrap());
    is_welcomed(StreamOwned::new(session.unwrap(), dial(address)))
}

fn dial(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn is_welcomed(mut stream: impl Read + Write) -> bool {
    stream.write_all(&GREETING).is_ok() && stream.read_exact(&mut [0; 13]).is_ok()
}

#[test]
fn only_a_certificate_with_the_peer_name_makes_a_peer() {
    let root = authority("root", None);
    let (issuing, stranger) = (
        authority("issuing", Some(&root)),
        authority("stranger", None),
    );
    let mut cluster = Cluster::new(1);
    let dir = cluster.directory().to_owned();
    let node = cluster.node_mut(1);
    node.args = flags(&dir, 1, &root, issue(&issuing, &["127.0.0.1", PEER_NAME]));
    node.args.push(format!("--peer-name={PEER_NAME}"));
    node.start();
    node.cli("topic list --ca")
        .arg(dir.join("peer-ca-1.pem"))
        .ok();
    let elsewhere = node.address().replace("127.0.0.1", "localhost");
    let misnamed = node.cli(&format!("topic list -s {elsewhere} --ca"));
    misnamed
        .arg(dir.join("peer-ca-1.pem"))
        .fails("not valid for name");

    let address = node.peer_address();
    assert!(greets(&address, &root, Some(issue(&issuing, &[PEER_NAME]))));
    assert!(!is_welcomed(dial(&address)));
    assert!(!greets(&address, &root, None));
    for (by, name) in [
        (&issuing, "billing.corp.internal"),
        (&issuing, "*.corp.internal"),
        (&issuing, "127.0.0.1"),
        (&stranger, PEER_NAME),
    ] {
        assert!(!greets(&address, &root, Some(issue(by, &[name]))), "{name}");
    }

    // Nor does a node join something that only has a wildcard of the same CA, or no TLS at all.
    cluster.node_mut(1).terminate();
    let wild = cluster.node_mut(1);
    wild.args = flags(
        &dir,
        1,
        &root,
        issue(&issuing, &["*.corp.internal", "web.corp.internal"]),
    );
    wild.args.push("--peer-name=web.corp.internal".into());
    wild.start();
    let joiner = cluster.add_node();
    joiner.args = flags(&dir, 2, &root, issue(&issuing, &[PEER_NAME]));
    joiner.args.extend([
        format!("--peer-name={PEER_NAME}"),
        format!("--join={address}"),
    ]);
    joiner.spawn();
    wait_until("the refusal", || {
        joiner.log().contains("lacks the peer name")
    });
    let plain = cluster.add_node();
    plain.args.push(format!("--join={address}"));
    plain.spawn();
    wait_until("the refusal", || {
        plain.log().contains("it uses TLS, and this node does not")
    });
}

#[test]
fn a_secured_cluster_replicates_fails_over_and_grows() {
    let mut secured = Secured::start(3);
    let lines: String = (0..20_000)
        .map(|number| format!("{number:0200}\n"))
        .collect();
    secured.run(&["topic create orders --partitions 1"]);
    let app = secured.token("app --produce orders --consume orders");
    secured
        .cli(&app, "produce orders")
        .stdin(lines.clone())
        .ok();
    secured.cluster.node_mut(1).kill();
    secured.cli(&app, "produce orders last").ok();
    let read = secured
        .cli(&app, "consume orders -g orders.app -n 20001")
        .ok();
    assert!(read == lines + "last\n");

    let nodes = "--node localhost ".repeat(4);
    secured
        .cli("", &format!("security init {nodes}"))
        .arg(secured.file(""))
        .ok();
    let args = [
        format!("--join={}", secured.cluster.node(2).peer_address()),
        format!("--security-dir={}", secured.file("node-4").display()),
    ];
    let fourth = secured.cluster.add_node();
    fourth.args = args.into();
    fourth.start();
    let through = format!("-s {} consume orders --from end-1 -n 1", fourth.address());
    assert_eq!(secured.cli(&app, &through).ok(), "last\n");
}
