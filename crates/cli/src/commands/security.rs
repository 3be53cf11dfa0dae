//! `stratalog security init`: makes a CA, a directory for each node, and an admin token.
//!
//! It makes only what is missing, so running it again adds a node, or renews what was deleted.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::json;
use stratalog_node::{TokenHash, new_secret};
use stratalog_tls::{DEFAULT_PEER_NAME, Identity, PeerTls};

use crate::context::Context;

pub const CA: &str = "ca.pem";
pub const CERTIFICATE: &str = "node.pem";
pub const KEY: &str = "node-key.pem";
pub const ADMIN_HASH: &str = "admin-token.sha256";
const CA_KEY: &str = "ca-key.pem";
const ADMIN_TOKEN: &str = "admin.token";

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 20 * 365;
const NODE_DAYS: u32 = 5 * 365;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(Init),
}

/// Make a CA, a certificate for each node, and an admin token
///
/// It keeps what DIR has and makes what is missing: run it again to add a node, or to renew what you deleted.
#[derive(clap::Args)]
pub struct Init {
    /// Where to put the files. It is created if it is missing
    dir: PathBuf,

    /// The names and IP addresses that clients dial one node at, besides loopback. Give it once for each node, in order
    #[arg(long = "node", value_name = "HOST[,HOST..]", default_value = "localhost", value_parser = hosts)]
    nodes: Vec<Hosts>,
}

#[derive(Clone)]
struct Hosts(Vec<String>);

/// A port is left out, since a certificate names none.
fn hosts(text: &str) -> Result<Hosts> {
    let mut hosts = Vec::new();
    for given in text.split(',').map(str::trim) {
        let host = match given.rsplit_once(':') {
            Some((host, port))
                if given.parse::<IpAddr>().is_err() && port.parse::<u16>().is_ok() =>
            {
                host
            }
            _ => given,
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && (label.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        ensure!(
            host.parse::<IpAddr>().is_ok() || host.split('.').all(is_label),
            "{given:?} is neither a host name nor an IP address"
        );
        hosts.push(host);
    }
    Ok(Hosts(hosts))
}

pub fn run(Command::Init(init): Command, context: &Context) -> Result<()> {
    let (dir, mut files) = (&init.dir, Files::default());
    ensure!(
        dir.join(CA_KEY).exists() || !dir.join(CA).exists(),
        "{} has {CA} without its key, {CA_KEY}: put that back, or start anew in an empty directory",
        dir.display()
    );
    let ca_key = files.provide(&dir.join(CA_KEY), PRIVATE, new_key)?;
    let ca_key = KeyPair::from_pem(&ca_key).with_context(|| format!("cannot use {CA_KEY}"))?;
    let authority = authority(&ca_key);
    let self_signed = || Ok(authority.self_signed(&ca_key)?.pem());
    let ca = files.provide(&dir.join(CA), PUBLIC, self_signed)?;
    let issuer = Issuer::new(authority, ca_key);

    let secret = files.provide(&dir.join(ADMIN_TOKEN), PRIVATE, || Ok(new_secret() + "\n"))?;
    let hash = format!("{}\n", TokenHash::of(secret.trim().as_bytes()));

    for (hosts, id) in init.nodes.iter().zip(1..) {
        let node = dir.join(format!("node-{id}"));
        let (certificate, key) = (node.join(CERTIFICATE), node.join(KEY));
        let own_key = files.provide(&key, PRIVATE, new_key)?;
        files.provide(&certificate, PUBLIC, || {
            let signed =
                node_parameters(id, hosts)?.signed_by(&KeyPair::from_pem(&own_key)?, &issuer);
            Ok(signed?.pem())
        })?;
        files.provide(&node.join(CA), PUBLIC, || Ok(ca.clone()))?;
        if files.provide(&node.join(ADMIN_HASH), PUBLIC, || Ok(hash.clone()))? != hash {
            files.write(&node.join(ADMIN_HASH), PUBLIC, &hash)?;
        }
        let check = || {
            let identity = Identity::load(&certificate, &key)?;
            (hosts.0.iter()).try_for_each(|host| identity.require_name(host))?;
            PeerTls::new(&identity, &dir.join(CA), DEFAULT_PEER_NAME)
        };
        check().with_context(|| format!("delete {} to have it made anew", node.display()))?;
    }

    let (dir, made) = (dir.display(), files.made.len());
    let summary = match made {
        0 => format!("{dir} has everything already"),
        _ => format!("made {made} files in {dir}"),
    };
    context.report(
        json!({ "made": files.made }),
        format!(
            "{summary}. Keep {CA_KEY} and {ADMIN_TOKEN} to yourself, and give each node only its own directory:\n  \
             stratalog serve --security-dir {dir}/node-1 --listen 0.0.0.0:7420\n\
             Then, for commands:\n  \
             export STRATALOG_CA={dir}/{CA} STRATALOG_TOKEN_FILE={dir}/{ADMIN_TOKEN}"
        ),
    )
}

fn new_key() -> Result<String> {
    Ok(KeyPair::generate()?.serialize_pem())
}

fn parameters(name: String, days: u32) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // From yesterday, for a host whose clock is behind.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    parameters
}

/// Its name follows from its key, so a later run signs as the same CA, and two CAs differ.
fn authority(key: &KeyPair) -> CertificateParams {
    let tag: String = (key.public_key_raw().iter().rev().take(6))
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let mut parameters = parameters(format!("Stratalog CA {tag}"), CA_DAYS);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}

fn node_parameters(id: u32, hosts: &Hosts) -> Result<CertificateParams> {
    let mut names = hosts.0.clone();
    names.retain(|host| !LOOPBACK.contains(&host.as_str()));
    names.extend(
        LOOPBACK
            .into_iter()
            .chain([DEFAULT_PEER_NAME])
            .map(String::from),
    );
    let mut parameters = parameters(format!("Stratalog node {id}"), NODE_DAYS);
    parameters.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.use_authority_key_identifier_extension = true;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    Ok(parameters)
}

#[derive(Default)]
struct Files {
    made: Vec<String>,
}

impl Files {
    /// The text of a file, which `make` gives it if it is missing.
    fn provide(
        &mut self,
        path: &Path,
        mode: u32,
        make: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        if !path.exists() {
            self.write(path, mode, &make()?)?;
        }
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&mut self, path: &Path, mode: u32, text: &str) -> Result<()> {
        let write = || {
            let parent = path.parent().unwrap_or(path);
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(parent)?;
            let mut options = OpenOptions::new();
            let mut file = options
                .write(true)
                .create(true)
                .truncate(true)
                .mode(mode)
                .open(path)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        self.made.push(path.display().to_string());
        Ok(())
    }
}
