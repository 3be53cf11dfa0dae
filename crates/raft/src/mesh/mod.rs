//! This node's connections to the others: who is up, who leads what, and what time it is.
//!
//! A node dials each peer three times: for liveness, for Raft, and for the layer above. A peer is
//! up while all three work and its pongs arrive. Liveness runs on a thread of its own, so a busy
//! node does not look dead, nor think that others are. With TLS, every connection is mutual TLS
//! from its first byte, a greeting too.

mod accept;
mod clock;
mod connection;
mod dial;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use stratalog_tls::PeerTls;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use clock::Clock;
use connection::Caller;
pub use connection::{Answer, Handler, Lost};
pub use dial::greet;

use crate::{LogNumber, NodeId};

const PROTOCOL_VERSION: u32 = 1;
/// The longest that a ping is held before it is answered.
const PULSE: Duration = Duration::from_millis(100);
/// A peer that is silent for this long is down.
const SILENCE: Duration = Duration::from_millis(1500);
/// Bytes of Raft messages that may be unanswered by one peer.
const RAFT_CREDIT: usize = 32 << 20;

/// Told which logs' leaders changed, or `None` when a peer's state did.
pub(crate) type Observer = Box<dyn Fn(Option<&[LogNumber]>) + Send + Sync>;

/// Tells whoever greets this node who it is.
pub type Greeter = Box<dyn Fn() -> Bytes + Send + Sync>;

#[derive(Clone)]
pub struct Mesh(Arc<Shared>);

struct Shared {
    node: NodeId,
    /// The node's own runtime, where requests are sent and answered.
    workers: Handle,
    liveness: Handle,
    greeter: Greeter,
    tls: Option<PeerTls>,
    cluster: OnceLock<Cluster>,
    dialers: Mutex<BTreeMap<NodeId, (String, AbortOnDropHandle<()>)>>,
    /// The peers that are up.
    peers: RwLock<HashMap<NodeId, Peer>>,
    peers_changed: watch::Sender<()>,
    /// A peer dialled this node, so it may be worth dialling back.
    dialled: Notify,
    /// The last node that took this one for a member of a cluster which it is not in.
    stranger: watch::Sender<NodeId>,
    claims: RwLock<Claims>,
    phase: AtomicU8,
    full: AtomicBool,
    clock: Clock,
    stop: CancellationToken,
}

/// A node's life, in order.
pub(crate) enum Phase {
    Starting,
    Willing,
    Leaving,
}

/// What a node serves once it belongs to a cluster.
pub(crate) struct Cluster {
    pub id: String,
    pub raft: Handler,
    pub calls: Handler,
    pub observer: Observer,
    pub is_full: Box<dyn Fn() -> bool + Send + Sync>,
}

struct Peer {
    link: Arc<Link>,
    willing_since: Option<Instant>,
    full: bool,
    clock: clock::Reading,
    claims: HashMap<LogNumber, u64>,
}

/// The connections to a peer, from when it came up until it goes down.
pub(crate) struct Link {
    raft: Arc<Caller>,
    calls: Arc<Caller>,
    credit: Arc<Semaphore>,
}

impl Link {
    /// Sends a Raft message once there is credit for it.
    pub async fn send(&self, parts: Vec<Bytes>) -> Answer {
        let bytes: usize = parts.iter().map(Bytes::len).sum();
        let credit = self.credit.clone();
        let credit = credit.acquire_many_owned(bytes.min(RAFT_CREDIT) as u32);
        self.raft.ask(parts, credit.await.ok())
    }
}

/// The logs that this node leads, with their terms.
#[derive(Default)]
struct Claims {
    terms: HashMap<LogNumber, u64>,
    listeners: Vec<Weak<Untold>>,
}

/// What one peer has not been told yet.
#[derive(Default)]
struct Untold {
    claims: Mutex<BTreeMap<LogNumber, u64>>,
    changed: Notify,
}

impl Mesh {
    /// Starts listening. Until the node enters a cluster, only greetings are answered.
    pub fn start(
        node: NodeId,
        listener: std::net::TcpListener,
        tls: Option<PeerTls>,
        greeter: Greeter,
    ) -> io::Result<Mesh> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mesh = Mesh(Arc::new(Shared {
            node,
            workers: Handle::current(),
            liveness: runtime.handle().clone(),
            greeter,
            tls,
            cluster: OnceLock::new(),
            dialers: Mutex::default(),
            peers: RwLock::default(),
            peers_changed: watch::Sender::new(()),
            dialled: Notify::new(),
            stranger: watch::Sender::default(),
            claims: RwLock::default(),
            phase: AtomicU8::new(Phase::Starting as u8),
            full: AtomicBool::new(false),
            clock: Clock::new(),
            stop: CancellationToken::new(),
        }));
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(accept::accept_all(mesh.clone(), listener));
        runtime.spawn(mesh.clone().watch_self());
        let stopped = mesh.0.stop.clone().cancelled_owned();
        let thread = std::thread::Builder::new().name("liveness".into());
        thread.spawn(move || runtime.block_on(stopped))?;
        Ok(mesh)
    }

    pub(crate) fn enter(&self, cluster: Cluster) {
        let entered = self.0.cluster.set(cluster);
        assert!(entered.is_ok(), "a node enters one cluster");
    }

    /// Closes every connection, and stops listening.
    pub fn stop(&self) {
        self.0.stop.cancel();
    }

    pub fn node(&self) -> NodeId {
        self.0.node
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Keeps connections to exactly these nodes, at these addresses.
    pub fn set_peers(&self, addresses: &BTreeMap<NodeId, String>) {
        let mut dialers = self.0.dialers.lock();
        dialers.retain(|node, (address, _)| addresses.get(node) == Some(address));
        for (&node, address) in addresses.iter().filter(|(node, _)| **node != self.0.node) {
            dialers.entry(node).or_insert_with(|| {
                let dialer = dial::keep_connected(self.clone(), node, address.clone());
                let dialer = AbortOnDropHandle::new(self.0.liveness.spawn(dialer));
                (address.clone(), dialer)
            });
        }
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        node == self.0.node || self.0.peers.read().contains_key(&node)
    }

    /// Signals when a peer comes up, goes down, or changes its mind about leading.
    pub fn peer_changes(&self) -> watch::Receiver<()> {
        self.0.peers_changed.subscribe()
    }

    /// The next node that dials this one by its id, for a cluster that this one is not in.
    pub async fn next_stranger(&self) -> NodeId {
        let mut stranger = self.0.stranger.subscribe();
        let _ = stranger.changed().await;
        *stranger.borrow()
    }

    /// Sends a request to the handler of a peer's upper layer, at once.
    pub fn call(&self, node: NodeId, parts: Vec<Bytes>) -> Answer {
        match self.0.peers.read().get(&node) {
            Some(peer) => peer.link.calls.ask(parts, None),
            None => Answer::unsent(),
        }
    }

    /// The node that says it leads `log`, among those that are up.
    pub fn leader(&self, log: LogNumber) -> Option<NodeId> {
        self.claim(log).map(|(_, node)| node)
    }

    /// The highest term in which a node that is up says it leads `log`, and that node.
    pub(crate) fn claim(&self, log: LogNumber) -> Option<(u64, NodeId)> {
        let own = self.0.claims.read().terms.get(&log).copied();
        let peers = self.0.peers.read();
        let others = peers
            .iter()
            .filter_map(|(&node, peer)| Some((*peer.claims.get(&log)?, node)));
        others.chain(own.map(|term| (term, self.0.node))).max()
    }

    /// Tells every node that this one leads `log` in `term`, or no longer does.
    pub(crate) fn set_claim(&self, log: LogNumber, term: Option<u64>) {
        let mut claims = self.0.claims.write();
        let before = match term {
            Some(term) => claims.terms.insert(log, term),
            None => claims.terms.remove(&log),
        };
        if before != term {
            for untold in claims.listeners.iter().filter_map(Weak::upgrade) {
                untold.claims.lock().insert(log, term.unwrap_or(0));
                untold.changed.notify_one();
            }
        }
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        Some(self.0.peers.read().get(&node)?.link.clone())
    }

    /// Since when a peer has been up and ready to lead.
    pub(crate) fn willing_since(&self, node: NodeId) -> Option<Instant> {
        self.0.peers.read().get(&node)?.willing_since
    }

    fn is_willing(&self) -> bool {
        self.0.phase.load(Relaxed) == Phase::Willing as u8 && !self.is_full()
    }

    /// Whether this node's disk takes no more records.
    pub fn is_full(&self) -> bool {
        self.0.full.load(Relaxed)
    }

    /// The peers whose disks take no more records.
    pub(crate) fn full_peers(&self) -> Vec<NodeId> {
        let peers = self.0.peers.read();
        let full = peers.iter().filter(|(_, peer)| peer.full);
        full.map(|(&node, _)| node).collect()
    }

    /// Whether this node is shutting down.
    pub fn is_leaving(&self) -> bool {
        self.0.phase.load(Relaxed) == Phase::Leaving as u8
    }

    pub(crate) fn advance_to(&self, phase: Phase) {
        self.0.phase.fetch_max(phase as u8, Relaxed);
        let claims = self.0.claims.read();
        for untold in claims.listeners.iter().filter_map(Weak::upgrade) {
            untold.changed.notify_one();
        }
    }

    fn announce(&self, logs: Option<&[LogNumber]>) {
        if logs.is_none() {
            self.0.peers_changed.send_replace(());
        }
        if let Some(cluster) = self.0.cluster.get() {
            (cluster.observer)(logs);
        }
    }

    fn adjust_clock(&self) {
        let peers = self.0.peers.read();
        let readings: Vec<_> = peers.values().map(|peer| peer.clock).collect();
        let clock = &self.0.clock;
        clock.adjust(clock.offset_of(clock::wall_us()), &readings);
    }

    /// Watches this node's own clock and disk.
    async fn watch_self(self) {
        loop {
            tokio::time::sleep(PULSE).await;
            self.adjust_clock();
            let full = self
                .0
                .cluster
                .get()
                .is_some_and(|cluster| (cluster.is_full)());
            if self.0.full.swap(full, Relaxed) != full {
                self.announce(None);
            }
        }
    }
}
