//! `stratalog serve`: binds the listeners, runs one node, and stops it in order on a signal.
//!
//! Standard output gets two lines, for scripts: the bound addresses, and that the node is ready.

mod http;
mod logging;
mod security;
mod settings;

use std::ffi::c_long;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::json;
use stratalog_node::{Config, Node};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::context::Context;
use crate::signal;
use security::Security;
use settings::DEFAULT_PEER_LISTEN;
pub use settings::{Settings, flags_from_file};

pub async fn run(settings: Settings, context: &Context) -> Result<()> {
    let format = settings.log_format;
    logging::start(format, settings.log_level.clone(), settings.node_id);
    match (run_node(settings, context).await, format) {
        // Whoever parses the log should get its most important line too.
        (Err(error), logging::Format::Json) => {
            tracing::error!("{error:#}");
            std::process::exit(1)
        }
        (outcome, _) => outcome,
    }
}

async fn run_node(settings: Settings, context: &Context) -> Result<()> {
    if !cfg!(debug_assertions) {
        abort_on_panic();
    }
    allow_all_open_files();
    // The allocator turns huge pages off for the whole process, and the store's write buffers want them.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    std::thread::spawn(return_free_memory);
    let interrupted = signal::interrupted()?;

    let id = settings.node_id;
    let peers = settings.peers.clone().unwrap_or_default();
    let listed = peers.get(&id).cloned();
    ensure!(
        listed.is_some() || peers.is_empty(),
        "this is node {id}, which --peers does not list: set --node-id to this node's number there"
    );
    let peer_listen = settings.peer_listen.as_deref().or(listed.as_deref());
    let peer_listen = peer_listen.unwrap_or(DEFAULT_PEER_LISTEN);
    let security = settings.security.load()?;
    let listener = bind("--listen", &settings.listen, &security)?;
    let peer_listener = bind("--peer-listen", peer_listen, &security)?;
    let (bound, peer_bound) = (listener.local_addr()?, peer_listener.local_addr()?);
    let http_listener = http::bind(settings.http_listen.as_deref(), &security)?;
    let http_bound = (http_listener.as_ref().map(TcpListener::local_addr)).transpose()?;

    let known_as = settings.advertise.as_deref().or(listed.as_deref());
    let config = Config {
        data_dir: settings.data_dir.clone(),
        node_id: id,
        advertise: (settings.advertise.clone()).unwrap_or_else(|| dialable(bound, known_as)),
        peer_address: (listed.clone()).unwrap_or_else(|| dialable(peer_bound, known_as)),
        peers,
        join: settings.join,
        segment_bytes: settings.segment_bytes,
        peer_tls: security.peer_tls.clone(),
        admin_token: security.admin_token,
    };
    let version = env!("CARGO_PKG_VERSION");
    info!(version, node = id, data_dir = %config.data_dir.display(), "starting");

    let local = Arc::new(http::Local::default());
    let own_addresses = [&settings.listen, &config.advertise, &config.peer_address];
    let own_addresses = own_addresses.into_iter().chain(&settings.http_listen);
    let own_hosts = own_addresses.filter_map(|address| Some(address.rsplit_once(':')?.0.into()));
    let console = stratalog_console::Config {
        grpc_address: bound,
        identity: security.identity.clone(),
        hosts: own_hosts.chain(settings.http_host).collect(),
    };
    let http_listener = (http_listener.map(tokio::net::TcpListener::from_std)).transpose()?;
    let console = http_listener.map(|listener| {
        let serving = stratalog_console::serve(local.clone(), listener, console);
        AbortOnDropHandle::new(tokio::spawn(serving))
    });
    let scheme = if security.identity.is_some() {
        "https"
    } else {
        "http"
    };
    let console_url = http_bound.map(|bound| format!("; its console is at {scheme}://{bound}"));
    // A broker outlives the reader of its output.
    let _ = context.print(
        json!({"event": "listening", "node": id, "address": bound, "peer_address": peer_bound, "http_address": http_bound}),
        format!("node {id} listens on {bound} for clients and on {peer_bound} for peers{}", console_url.unwrap_or_default()),
    );
    // A new node waits here for its peers, for as long as they take.
    let starting = Node::start(config, peer_listener);
    let Some(started) = interrupted.run_until_cancelled(starting).await else {
        return Ok(());
    };
    let node = started?;
    local.0.get_or_init(|| node.clone());

    // Clients are served at once: the cluster's status is most wanted while it has no majority.
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let stop_serving = CancellationToken::new();
    let mut serving = tokio::spawn(stratalog_grpc::serve(
        node.clone(),
        listener,
        security.identity.clone(),
        settings.client_memory,
        stop_serving.clone(),
    ));
    let announce = async {
        node.ready().await;
        let _ = context.print(
            json!({"event": "ready", "node": id}),
            format!("node {id} is ready"),
        );
        interrupted.cancelled().await;
    };
    tokio::select! {
        () = announce => {}
        () = interrupted.cancelled() => {}
        cause = node.failed() => bail!("the node cannot go on: {cause}"),
        ended = &mut serving => bail!("the gRPC server ended: {ended:?}"),
    }

    info!("stopping");
    node.hand_over().await;
    stop_serving.cancel();
    let served = serving.await?;
    drop(console);
    node.shutdown().await;
    served.map_err(anyhow::Error::from_boxed)?;
    info!("stopped");
    Ok(())
}

/// Binds `address`, unless other hosts could then reach an unprotected node.
fn bind(flag: &str, address: &str, security: &Security) -> Result<TcpListener> {
    let resolved: Vec<SocketAddr> = address
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve {address} for {flag}"))?
        .collect();
    security.allow(flag, address, &resolved)?;
    TcpListener::bind(&*resolved)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another {flag}"))
}

/// How others reach `bound`. For a wildcard, that is the host in `known_as`, or else this host's name.
fn dialable(bound: SocketAddr, known_as: Option<&str>) -> String {
    if !bound.ip().is_unspecified() {
        return bound.to_string();
    }
    let system = rustix::system::uname();
    let host = match known_as.and_then(|address| address.rsplit_once(':')) {
        Some((host, _port)) => host.into(),
        None => system.nodename().to_string_lossy(),
    };
    format!("{host}:{}", bound.port())
}

/// A node must not go on without a task that has panicked. The workspace's release profile sees to
/// that too, but a packaged crate is built without it.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
}

/// Each client's connection is an open file, and the usual soft limit is only 1,024.
fn allow_all_open_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // The node also works within the soft limit.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// The allocator returns memory to the system only while it is called, so a node that went idle would keep its peak.
fn return_free_memory() {
    // It waits four times this. Its default keeps a third more memory under load, and much less costs speed.
    const PURGE_DELAY_MS: c_long = 200;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    loop {
        std::thread::sleep(Duration::from_secs(1));
        mimalloc::collect(false);
    }
}

#[cfg(test)]
mod tests {
    use super::dialable;

    #[test]
    fn a_wildcard_is_never_advertised() {
        let (one, any) = ("127.0.0.1:7".parse().unwrap(), "[::]:7".parse().unwrap());
        assert_eq!(dialable(one, Some("node-2:9")), "127.0.0.1:7");
        assert_eq!(dialable(any, Some("node-2:9")), "node-2:7");
        assert!(!dialable(any, None).starts_with("[::]"));
    }
}
