//! Stratalog's TLS, on rustls with ring.
//!
//! A client has a [`Trust`]. A node has an [`Identity`], which its listeners present through an
//! [`Acceptor`], and a [`PeerTls`] for both ends of the connections between nodes. All of them make a
//! [`Stream`], which a connection without TLS is too.

mod identity;
mod peer;
mod pem;
mod stream;
mod trust;

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

pub use identity::{Acceptor, Identity};
pub use peer::{DEFAULT_PEER_NAME, PeerTls};
pub use stream::Stream;
pub use trust::Trust;

/// Why a certificate, a key or a CA cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Named outright, since a program that links this may have another as its default.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
