//! A node's certificate and key, and the listening side of its clients' connections.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ServerConfig};

use crate::{Error, Stream, Trust, pem, provider};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A certificate, its chain and its private key.
#[derive(Clone)]
pub struct Identity {
    pub(crate) certified: Arc<CertifiedKey>,
    /// The certificate's file, for messages.
    pub(crate) path: PathBuf,
}

impl Identity {
    /// Reads two PEM files. The first has the certificate, and then any intermediate ones.
    pub fn load(certificate: &Path, key: &Path) -> Result<Identity, Error> {
        let chain = pem::load(certificate, pem::certificates)?;
        let certified = CertifiedKey::from_der(chain, pem::load(key, pem::key)?, &provider());
        let certified = certified.map_err(|cause| {
            let (certificate, key) = (certificate.display(), key.display());
            Error(match cause {
                rustls::Error::InconsistentKeys(_) => {
                    format!("{key} is not the key of the first certificate in {certificate}")
                }
                _ => format!("cannot use {certificate} with {key}: {cause}"),
            })
        })?;
        Ok(Identity {
            certified: Arc::new(certified),
            path: certificate.to_owned(),
        })
    }

    /// Fails unless a client that dials `host` would find it named in the certificate.
    pub fn require_name(&self, host: &str) -> Result<(), Error> {
        let certificate = webpki::EndEntityCert::try_from(&self.certified.cert[0]);
        match (certificate, ServerName::try_from(host)) {
            (Ok(certificate), Ok(name))
                if certificate.verify_is_valid_for_subject_name(&name).is_ok() =>
            {
                Ok(())
            }
            _ => Err(Error(format!("{} is not for {host}", self.path.display()))),
        }
    }

    pub(crate) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.certified.clone().into())
    }

    /// For a listener that speaks `protocol`, by its ALPN name: `h2` or `http/1.1`.
    pub fn acceptor(&self, protocol: &str) -> Acceptor {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has suites for each version")
            .with_no_client_auth()
            .with_cert_resolver(self.resolver());
        config.alpn_protocols = vec![protocol.into()];
        Acceptor(Arc::new(config).into())
    }

    /// For a client inside this node: it accepts this node's own listener, and nothing else.
    pub fn own_trust(&self) -> Trust {
        Trust::in_only(self.certified.cert[0].clone())
    }
}

/// Shakes hands with clients.
#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Gives up on a client that stalls. Run each in a task of its own, so that none holds up the next.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.0.accept(socket));
        handshake.await?.map(Stream::secured)
    }
}
