//! The client's side: which nodes it believes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};

use crate::{Error, Stream, pem, provider};

/// The certificate authorities that a client accepts nodes' certificates from.
#[derive(Clone, Debug)]
pub struct Trust(Arc<ClientConfig>);

impl Trust {
    /// Trusts the CA certificates in a PEM file, and no others.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Trust, Error> {
        pem::load(path.as_ref(), pem::roots).map(Trust::in_roots)
    }

    /// Trusts the CA certificates in PEM text, and no others.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Trust, Error> {
        let roots = pem::roots(text.as_ref()).map_err(|fault| Error(format!("the CA {fault}")));
        roots.map(Trust::in_roots)
    }

    fn in_roots(roots: RootCertStore) -> Trust {
        Trust::of(builder().with_root_certificates(roots))
    }

    /// Trusts whoever holds the key of this very certificate, at any address.
    pub(crate) fn in_only(certificate: CertificateDer<'static>) -> Trust {
        let verifier = Arc::new(Pinned {
            certificate,
            algorithms: provider().signature_verification_algorithms,
        });
        Trust::of((builder().dangerous()).with_custom_certificate_verifier(verifier))
    }

    fn of(builder: ConfigBuilder<ClientConfig, WantsClientCert>) -> Trust {
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Trust(Arc::new(config))
    }

    /// Connects to `host`, whose certificate must name it.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let host = host.trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let handshake = TlsConnector::from(self.0.clone()).connect(name, socket);
        handshake.await.map(Stream::secured).map_err(explain)
    }
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider());
    (builder.with_safe_default_protocol_versions()).expect("ring has suites for each version")
}

/// Says why a handshake that this side began failed.
pub(crate) fn explain(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    io::Error::other(match cause {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => "its TLS certificate is from another CA".to_owned(),
        Some(rustls::Error::InvalidCertificate(fault)) => {
            format!("its TLS certificate is refused: {fault}")
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not speak TLS".to_owned(),
        Some(cause) => format!("TLS failed: {cause}"),
        None => format!("it broke off the TLS handshake, so it may not use TLS ({error})"),
    })
}

#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match *presented == self.certificate {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
