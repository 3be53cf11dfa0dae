//! The listening side: checks who is calling, and serves the lane they ask for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use stratalog_tls::Stream;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::wire::{self, HELLO_BYTES};
use super::{Cluster, Handler, Mesh, PROTOCOL_VERSION, PULSE, SILENCE, Untold, clock, connection};
use crate::NodeId;
use crate::wire::{Hello, Lane, Pong, Welcome};

/// Claims that change within this time travel in one pong.
const GATHER: Duration = Duration::from_millis(1);

/// The last connection accepted: its number, and whose lane it is.
type Latest = watch::Sender<std::collections::BTreeMap<(NodeId, Lane), u64>>;

pub(super) async fn accept_all(mesh: Mesh, listener: TcpListener) {
    let latest = Latest::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(accept(mesh.clone(), stream, latest.clone()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection from a peer");
                sleep(PULSE).await;
            }
        }
    }
}

async fn accept(mesh: Mesh, socket: TcpStream, latest: Latest) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = match &mesh.0.tls {
        // A node that is refused says so in its own log, and a stranger must not fill this one.
        Some(tls) => (timeout(SILENCE * 2, tls.accept(socket)).await?)
            .inspect_err(|error| tracing::debug!("a caller is no peer: {error}"))?,
        None => socket.into(),
    };
    let hello: Hello = timeout(SILENCE * 2, wire::receive(&mut stream, HELLO_BYTES)).await??;
    let mut welcome = Welcome::default();
    let admitted = admit(&mesh, &hello).unwrap_or_else(|refusal| {
        welcome.refusal = refusal;
        None
    });
    let Some(cluster) = admitted else {
        if welcome.refusal.is_empty() {
            welcome.answer = (mesh.0.greeter)();
        }
        return wire::send(&mut stream, &welcome).await;
    };
    wire::send(&mut stream, &welcome).await?;

    // A cut leaves the old connection open on this side; its successor is what ends it.
    let (lane, number) = (hello.lane(), fastrand::u64(..));
    latest.send_modify(|latest| _ = latest.insert((hello.from, lane), number));
    let mut latest = latest.subscribe();
    let serving = async {
        match lane {
            Lane::Raft => on_workers(&mesh, stream, cluster.raft.clone()).await,
            Lane::Calls => on_workers(&mesh, stream, cluster.calls.clone()).await,
            _ => answer_pings(&mesh, stream).await,
        }
    };
    tokio::select! {
        ended = serving => ended,
        _ = latest.wait_for(|latest| latest[&(hello.from, lane)] != number) => Ok(()),
    }
}

/// The cluster that the caller may use, or `None` for a greeting.
fn admit<'a>(mesh: &'a Mesh, hello: &Hello) -> Result<Option<&'a Cluster>, String> {
    if hello.version != PROTOCOL_VERSION {
        return Err(format!(
            "it speaks version {PROTOCOL_VERSION} of the peer protocol, not {}",
            hello.version
        ));
    }
    if hello.lane() == Lane::Greeting {
        return Ok(None);
    }
    let cluster = mesh.0.cluster.get();
    if hello.to == mesh.0.node && cluster.is_none_or(|own| own.id != hello.cluster) {
        mesh.0.stranger.send_replace(hello.from);
    }
    match cluster {
        None => Err("it has not joined a cluster yet".into()),
        Some(cluster) if cluster.id != hello.cluster => {
            Err(format!("it belongs to another cluster, {}", cluster.id))
        }
        Some(_) if hello.to != mesh.0.node => Err(format!("node {} is there", mesh.0.node)),
        cluster => Ok(cluster),
    }
}

async fn on_workers(mesh: &Mesh, stream: Stream, handler: Handler) -> io::Result<()> {
    let serving = async { connection::serve(stream.move_here()?, handler).await };
    AbortOnDropHandle::new(mesh.0.workers.spawn(serving)).await?
}

async fn answer_pings(mesh: &Mesh, mut stream: Stream) -> io::Result<()> {
    mesh.0.dialled.notify_waiters();
    let untold = Arc::new(Untold::default());
    {
        let mut claims = mesh.0.claims.write();
        untold.claims.lock().extend(&claims.terms);
        untold.changed.notify_one();
        claims.listeners.retain(|other| other.strong_count() > 0);
        claims.listeners.push(Arc::downgrade(&untold));
    }
    loop {
        stream.read_u8().await?;
        if timeout(PULSE, untold.changed.notified()).await.is_ok() {
            sleep(GATHER).await;
        }
        let pong = Pong {
            wall_ms: clock::wall_us() as u64 / 1000,
            willing: mesh.is_willing(),
            full: mesh.is_full(),
            clock_trusted: mesh.clock().is_trusted(),
            claims: std::mem::take(&mut untold.claims.lock()),
        };
        wire::send(&mut stream, &pong).await?;
    }
}
