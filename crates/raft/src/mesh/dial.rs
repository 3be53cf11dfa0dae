//! The dialling side: connects to a peer, pings it, and takes it down when anything fails.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use stratalog_tls::{PeerTls, Stream};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Caller;
use super::wire::{self, HELLO_BYTES, PAYLOAD_BYTES};
use super::{Link, Mesh, PROTOCOL_VERSION, Peer, RAFT_CREDIT, SILENCE};
use crate::NodeId;
use crate::wire::{Hello, Lane, Pong, Welcome};

const REDIAL: Duration = Duration::from_millis(250);
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);

/// Asks the node at `address` who it is, outside any cluster.
pub async fn greet(address: &str, tls: Option<&PeerTls>) -> io::Result<Bytes> {
    let hello = Hello {
        lane: Lane::Greeting.into(),
        ..Hello::default()
    };
    let (_, answer) = timeout(GREETING_TIMEOUT, connect(address, tls, hello)).await??;
    Ok(answer)
}

async fn connect(
    address: &str,
    tls: Option<&PeerTls>,
    mut hello: Hello,
) -> io::Result<(Stream, Bytes)> {
    hello.version = PROTOCOL_VERSION;
    let socket = timeout(SILENCE, TcpStream::connect(address)).await??;
    socket.set_nodelay(true)?;
    let mut stream = match tls {
        Some(tls) => tls.connect(socket).await?,
        None => socket.into(),
    };
    wire::send(&mut stream, &hello).await?;
    let welcome: Welcome = wire::receive(&mut stream, HELLO_BYTES).await?;
    if !welcome.refusal.is_empty() {
        let refused = io::ErrorKind::PermissionDenied;
        return Err(io::Error::new(refused, welcome.refusal));
    }
    Ok((stream, welcome.answer))
}

pub(super) async fn keep_connected(mesh: Mesh, node: NodeId, address: String) {
    let mut reported = String::new();
    loop {
        let Err(error) = session(&mesh, node, &address, &mut reported).await;
        if reported != error.to_string() {
            reported = error.to_string();
            tracing::warn!("node {node} at {address} is down: {reported}");
        }
        let _ = timeout(REDIAL, mesh.0.dialled.notified()).await;
        sleep(REDIAL / 25).await;
    }
}

async fn session(
    mesh: &Mesh,
    node: NodeId,
    address: &str,
    reported: &mut String,
) -> io::Result<Infallible> {
    let cluster = mesh.0.cluster.get().map(|cluster| cluster.id.clone());
    let open = async |lane: Lane| {
        let hello = Hello {
            lane: lane.into(),
            cluster: cluster.clone().unwrap_or_default(),
            from: mesh.0.node,
            to: node,
            ..Hello::default()
        };
        io::Result::Ok(
            timeout(SILENCE, connect(address, mesh.0.tls.as_ref(), hello))
                .await??
                .0,
        )
    };
    let on_workers = |stream: Stream| {
        let _inside = mesh.0.workers.enter();
        let (caller, driver) = Caller::over(stream.move_here()?);
        io::Result::Ok((caller, AbortOnDropHandle::new(tokio::spawn(driver))))
    };
    let mut pings = open(Lane::Liveness).await?;
    let (raft, raft_ended) = on_workers(open(Lane::Raft).await?)?;
    let (calls, calls_ended) = on_workers(open(Lane::Calls).await?)?;
    let credit = Arc::new(Semaphore::new(RAFT_CREDIT));
    let link = Arc::new(Link {
        raft,
        calls,
        credit,
    });
    let presence = Presence { mesh, node, link };
    let pinging = async {
        loop {
            let asked = Instant::now();
            pings.write_u8(0).await?;
            pings.flush().await?;
            let pong = timeout(SILENCE, wire::receive(&mut pings, PAYLOAD_BYTES)).await;
            let pong = pong.map_err(|_| io::Error::other("it stopped answering"))??;
            if presence.hear(pong, asked) {
                tracing::info!("node {node} at {address} is up");
                reported.clear();
            }
        }
    };
    let ended: io::Result<()> = tokio::select! {
        ended = pinging => ended,
        ended = raft_ended => ended?,
        ended = calls_ended => ended?,
    };
    Err(ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))
}

/// A peer is up from its first pong until this is dropped.
struct Presence<'a> {
    mesh: &'a Mesh,
    node: NodeId,
    link: Arc<Link>,
}

impl Presence<'_> {
    /// Returns whether this is the first pong.
    fn hear(&self, pong: Pong, asked: Instant) -> bool {
        let mut peers = self.mesh.0.peers.write();
        let is_first = !self.is_listed(peers.get(&self.node));
        if is_first {
            peers.remove(&self.node);
        }
        let peer = peers.entry(self.node).or_insert_with(|| Peer {
            link: self.link.clone(),
            willing_since: None,
            full: false,
            clock: Default::default(),
            claims: Default::default(),
        });
        let wall_us = pong.wall_ms as i64 * 1000;
        peer.clock.offset = self.mesh.clock().offset_of_answer(wall_us, asked);
        peer.clock.trusted = pong.clock_trusted;
        peer.full = pong.full;
        let changed_mind = pong.willing != peer.willing_since.is_some();
        if changed_mind {
            peer.willing_since = pong.willing.then(Instant::now);
        }
        for (&log, &term) in &pong.claims {
            match term {
                0 => peer.claims.remove(&log),
                _ => peer.claims.insert(log, term),
            };
        }
        drop(peers);
        if is_first || changed_mind {
            self.mesh.adjust_clock();
            self.mesh.announce(None);
        } else if !pong.claims.is_empty() {
            let logs: Vec<_> = pong.claims.into_keys().collect();
            self.mesh.announce(Some(&logs));
        }
        is_first
    }

    fn is_listed(&self, peer: Option<&Peer>) -> bool {
        peer.is_some_and(|peer| Arc::ptr_eq(&peer.link, &self.link))
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let mut peers = self.mesh.0.peers.write();
        let was_up = self.is_listed(peers.get(&self.node));
        if was_up {
            peers.remove(&self.node);
        }
        drop(peers);
        self.link.raft.close();
        self.link.calls.close();
        if was_up {
            self.mesh.announce(None);
        }
    }
}
