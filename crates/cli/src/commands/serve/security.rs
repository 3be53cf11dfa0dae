//! The settings for TLS and tokens, and the rule that other hosts reach no listener without both.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use stratalog_node::TokenHash;
use stratalog_tls::{DEFAULT_PEER_NAME, Identity, PeerTls};

use crate::commands::security::{ADMIN_HASH, CA, CERTIFICATE, KEY};

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecuritySettings {
    /// Turn TLS and tokens on, with this node's directory from `stratalog security init`.
    /// It stands for --tls-cert, --tls-key, --peer-ca and --admin-token-hash
    #[arg(long, value_name = "DIR")]
    security_dir: Option<PathBuf>,

    /// This node's certificate, followed by any intermediate ones, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The CAs that sign nodes' certificates for each other
    #[arg(long, value_name = "FILE")]
    peer_ca: Option<PathBuf>,

    /// The certificate to show to other nodes [default: that of --security-dir, or else --tls-cert]
    #[arg(long, value_name = "FILE")]
    peer_cert: Option<PathBuf>,

    /// The private key of --peer-cert
    #[arg(long, value_name = "FILE")]
    peer_key: Option<PathBuf>,

    /// The DNS name that makes a certificate a peer's. Every node's has it, and no other may
    #[arg(long, value_name = "NAME", default_value = DEFAULT_PEER_NAME)]
    peer_name: String,

    /// Require tokens, in the whole cluster and for good. The file has the hash of the first admin token
    #[arg(long, value_name = "FILE")]
    admin_token_hash: Option<PathBuf>,

    /// Allow listening beyond loopback without TLS or tokens. With neither, whoever can connect can read,
    /// write and delete everything
    #[arg(long, value_parser = BoolishValueParser::new())]
    insecure: bool,
}

/// What the settings' files hold.
pub struct Security {
    /// For the listeners that clients use.
    pub identity: Option<Identity>,
    pub peer_tls: Option<PeerTls>,
    pub admin_token: Option<TokenHash>,
    is_insecure_allowed: bool,
}

impl SecuritySettings {
    pub fn load(&self) -> Result<Security> {
        let in_dir = |name: &str| self.security_dir.as_ref().map(|dir| dir.join(name));
        let of_dir = || identity("", &in_dir(CERTIFICATE), &in_dir(KEY));
        let for_clients = match identity("tls", &self.tls_cert, &self.tls_key)? {
            None => of_dir()?,
            given => given,
        };
        let for_peers = match identity("peer", &self.peer_cert, &self.peer_key)? {
            None => of_dir()?.or_else(|| for_clients.clone()),
            given => given,
        };
        let peer_tls = match (for_peers, self.peer_ca.clone().or_else(|| in_dir(CA))) {
            (Some(identity), Some(ca)) => Some(PeerTls::new(&identity, &ca, &self.peer_name)?),
            (Some(_), None) => bail!("TLS needs --peer-ca, by which nodes know each other"),
            (None, Some(_)) => bail!("--peer-ca needs --tls-cert and --tls-key"),
            (None, None) => None,
        };
        let hash_file = self.admin_token_hash.clone().or_else(|| in_dir(ADMIN_HASH));
        let admin_token = hash_file.as_deref().map(read_hash).transpose()?;
        ensure!(
            admin_token.is_none() || peer_tls.is_some() || self.insecure,
            "tokens need TLS, or anybody could get round them by posing as a node: \
             use --security-dir, or pass --insecure if something else guards both ports"
        );
        Ok(Security {
            identity: for_clients,
            peer_tls,
            admin_token,
            is_insecure_allowed: self.insecure,
        })
    }
}

/// `flags` is what the names of the two flags start with.
fn identity(
    flags: &str,
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> Result<Option<Identity>> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some(Identity::load(certificate, key)?)),
        (None, None) => Ok(None),
        _ => bail!("--{flags}-cert and --{flags}-key go together"),
    }
}

fn read_hash(path: &Path) -> Result<TokenHash> {
    // A secret that was given for the file's name must not be printed as one.
    ensure!(
        !path.to_string_lossy().starts_with("slt_"),
        "--admin-token-hash takes a file with the hash of a token, and not its secret"
    );
    let read = || {
        std::fs::read_to_string(path)?
            .parse()
            .map_err(|fault: &str| anyhow!(fault.to_owned()))
    };
    read().with_context(|| format!("cannot use {} as the admin token's hash", path.display()))
}

impl Security {
    /// Refuses `address`, which `flag` gave, if it would be open to other hosts.
    pub fn allow(&self, flag: &str, address: &str, resolved: &[SocketAddr]) -> Result<()> {
        let is_local = resolved.iter().all(|address| address.ip().is_loopback());
        let missing = match (&self.identity, &self.admin_token) {
            _ if is_local || self.is_insecure_allowed => return Ok(()),
            (Some(_), Some(_)) => return Ok(()),
            (None, None) => "TLS or tokens",
            (None, _) => "TLS",
            (_, None) => "tokens",
        };
        bail!(
            "other hosts could reach {address} ({flag}), and this node has no {missing}. Set both up:\n  \
             stratalog security init secrets --node THIS-HOST\n  \
             stratalog serve --security-dir secrets/node-1 {flag} {address}\n\
             Or listen on 127.0.0.1, or pass --insecure if you trust the whole network"
        )
    }
}
