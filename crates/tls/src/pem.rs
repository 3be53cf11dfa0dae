//! Reading PEM files. An error never quotes a file, which may hold a key.

use std::path::Path;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What `parse` makes of a file. Its error completes "the file".
pub fn load<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, &'static str>,
) -> Result<T, Error> {
    let shown = path.display();
    let text =
        std::fs::read(path).map_err(|cause| Error(format!("cannot read {shown}: {cause}")))?;
    parse(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text))
        .map_err(|fault| Error(format!("{shown} {fault}")))
}

pub fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err("holds no certificate in PEM form (BEGIN CERTIFICATE)"),
        Ok(all) => Ok(all),
        Err(_) => Err("holds a certificate that is cut short or damaged"),
    }
}

pub fn key(text: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    PrivateKeyDer::from_pem_slice(text)
        .map_err(|_| "holds no unencrypted private key in PEM form (BEGIN PRIVATE KEY)")
}

/// A system's bundle may hold some that rustls cannot use, and those are left out.
pub fn roots(text: &[u8]) -> Result<RootCertStore, &'static str> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(text)?) {
        (0, _) => Err("holds no usable CA certificate"),
        _ => Ok(roots),
    }
}
