//! Stratalog's HTTP listener: the web console, `/metrics` and `/ready`.
//!
//! The pages are the plain files in `assets/`. They call `POST /api/NAME`, and each such call goes
//! through the Rust client to this node's own gRPC listener with the browser's token. So the console
//! judges no rights itself, and can do nothing that the token could not do without it.

mod api;
mod assets;
mod clients;
mod guard;
mod history;
mod listen;
mod respond;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use stratalog_client::{Error, v1};
use stratalog_tls::Identity;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use api::route_names;

/// Calls that are worked on at once. More wait, with their bodies unread.
const CALLS_AT_ONCE: usize = 64;

/// What the console needs of the node that it runs in, besides the gRPC API.
pub trait LocalNode: Send + Sync + 'static {
    /// Whether it should be sent clients, or else why not.
    fn readiness(&self) -> Result<(), &'static str>;

    /// Refuses a secret that is not a valid token's, if the cluster has tokens.
    fn authenticate(&self, secret: Option<&str>) -> Result<(), Error>;

    /// Its metrics in Prometheus's text format, if the token may see them.
    fn metrics<'a>(&'a self, secret: Option<&'a str>) -> BoxFuture<'a, Result<String, Error>>;

    /// The whole cluster's figures, for charts. A browser gets only those of what its token is shown.
    fn survey(&self) -> BoxFuture<'_, Survey>;
}

/// Every topic and group at one moment.
#[derive(Default)]
pub struct Survey {
    pub topics: Vec<TopicTotals>,
    /// None if they cannot be listed.
    pub groups: Option<Vec<v1::GroupSummary>>,
}

/// Sums over the partitions of a topic whose leaders answered.
#[derive(Clone, Copy, Default)]
pub struct TopicTotals {
    pub id: u64,
    /// Records that it ever took, and those of them that it still has.
    pub appended: u64,
    pub retained: u64,
    pub size_bytes: u64,
    /// Partitions that are left out of the sums.
    pub unavailable: u32,
    pub under_replicated: u32,
}

pub struct Config {
    /// Where the node's gRPC listener is bound.
    pub grpc_address: SocketAddr,
    /// The certificate of both listeners.
    pub identity: Option<Identity>,
    /// The names that this listener goes by, besides `localhost` and those in the certificate.
    pub hosts: Vec<String>,
}

struct Console {
    node: Arc<dyn LocalNode>,
    guard: guard::Guard,
    clients: clients::Clients,
    history: history::History,
    turns: Semaphore,
    /// Room for the bytes of large answers that are not yet written.
    unwritten: Arc<Semaphore>,
}

/// Serves until the future is dropped.
pub fn serve(
    node: Arc<dyn LocalNode>,
    listener: TcpListener,
    config: Config,
) -> BoxFuture<'static, ()> {
    let is_local = (listener.local_addr()).is_ok_and(|address| address.ip().is_loopback());
    let identity = config.identity;
    let tls = (identity.as_ref()).map(|identity| identity.acceptor("http/1.1"));
    let trust = identity.as_ref().map(Identity::own_trust);
    let console = Arc::new(Console {
        guard: guard::Guard {
            hosts: config.hosts,
            identity,
            is_local,
        },
        clients: clients::Clients::new(config.grpc_address, trust),
        history: history::History::new(node.clone()),
        turns: Semaphore::new(CALLS_AT_ONCE),
        unwritten: Arc::new(Semaphore::new(respond::UNWRITTEN_BYTES)),
        node,
    });
    Box::pin(async move {
        let upkeep = async {
            loop {
                tokio::time::sleep(history::UNWATCHED_INTERVAL).await;
                console.history.refresh().await;
                console.clients.close_idle();
            }
        };
        tokio::select! {
            () = upkeep => {}
            () = listen::accept_all(listener, tls, console.clone()) => {}
        }
    })
}
