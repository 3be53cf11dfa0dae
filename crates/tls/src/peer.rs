//! Mutual TLS between nodes.
//!
//! A CA may sign for clients and other services too, so its signature alone makes nobody a peer. A
//! peer's certificate must also bear the cluster's peer name, spelled out: a wildcard does not count.
//! Both ends check that, before either reads a byte of the other's.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use tokio::net::TcpStream;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, DnsName, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::trust::explain;
use crate::{Error, Identity, Stream, pem, provider};

/// Under `.internal`, which no public CA signs for.
pub const DEFAULT_PEER_NAME: &str = "peer.stratalog.internal";

/// What a node needs to dial the others, and to be dialled by them.
#[derive(Clone)]
pub struct PeerTls {
    name: DnsName<'static>,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl PeerTls {
    /// Fails unless other nodes with the same `ca` and `name` would accept `identity`.
    pub fn new(identity: &Identity, ca: &Path, name: &str) -> Result<PeerTls, Error> {
        let name = DnsName::try_from(name.to_owned())
            .map_err(|_| Error(format!("the peer name {name:?} is not a DNS name")))?;
        let roots = Arc::new(pem::load(ca, pem::roots)?);
        let of_callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let of_callers = of_callers.build().expect("there is a root");
        let of_callees = WebPkiServerVerifier::builder_with_provider(roots, provider());
        let of_callees = of_callees.build().expect("there is a root");

        let unfit = |fault: String| {
            let path = identity.path.display();
            Error(format!("other nodes would refuse {path}: {fault}"))
        };
        let (own, chain) = (&identity.certified.cert[0], &identity.certified.cert[1..]);
        if !bears(own, &name) {
            return Err(unfit(format!(
                "it lacks the peer name {} among its DNS names; add that, or set the peer name to one \
                 that all nodes' certificates have and no others do",
                name.as_ref()
            )));
        }
        let (now, dialled) = (UnixTime::now(), ServerName::DnsName(name.clone()));
        (of_callees.verify_server_cert(own, chain, &dialled, &[], now))
            .and_then(|_| of_callers.verify_client_cert(own, chain, now))
            .map_err(|cause| match cause {
                rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::BadSignature,
                ) => unfit(format!("no CA in {} signed it", ca.display())),
                rustls::Error::InvalidCertificate(fault) => unfit(fault.to_string()),
                _ => unfit(cause.to_string()),
            })?;

        let mut dialling = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has suites for TLS 1.3")
            .with_webpki_verifier(of_callees)
            .with_client_cert_resolver(identity.resolver());
        // Every connection shows its certificate, so one that has expired gets no further.
        dialling.resumption = Resumption::disabled();
        let mut listening = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has suites for TLS 1.3")
            .with_client_cert_verifier(of_callers)
            .with_cert_resolver(identity.resolver());
        listening.send_tls13_tickets = 0;
        Ok(PeerTls {
            name,
            connector: Arc::new(dialling).into(),
            acceptor: Arc::new(listening).into(),
        })
    }

    pub async fn connect(&self, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::DnsName(self.name.clone());
        let stream = self.connector.connect(name, socket).await;
        self.require_peer(stream.map_err(explain)?.into())
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        self.require_peer(self.acceptor.accept(socket).await?.into())
    }

    fn require_peer(&self, stream: TlsStream<TcpStream>) -> io::Result<Stream> {
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        if chain.first().is_some_and(|other| bears(other, &self.name)) {
            return Ok(Stream::secured(stream));
        }
        let name = self.name.as_ref();
        let message = format!("its TLS certificate lacks the peer name {name}");
        Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
    }
}

fn bears(certificate: &CertificateDer<'_>, name: &DnsName<'_>) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|certificate| {
        let mut names = certificate.valid_dns_names();
        names.any(|borne| borne.eq_ignore_ascii_case(name.as_ref()))
    })
}

impl fmt::Debug for PeerTls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PeerTls").field(&self.name).finish()
    }
}
