//! All the replicas of one node.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::RwLock;
use prost::Message;
use stratalog_log::{Frame, Store};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::mesh::{Cluster, Phase};
use crate::records::durably;
use crate::types::{is_majority, unpack};
use crate::wire::{self, reply};
use crate::{Goal, Handler, LogNumber, Machine, Member, Mesh, NodeId, Replica, ReplicaSpec};
use crate::{inbound, reconfigure};

/// Elections and hand-overs that one node runs at once. They share their syncs.
const TURNS: usize = 512;
/// Leaders stop sending a node records this much before it would have to refuse them.
const HEADROOM: u64 = 4 << 20;
const TIDY_EVERY: Duration = Duration::from_secs(10);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(15);
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Host {
    store: Store,
    mesh: Mesh,
    replicas: RwLock<HashMap<LogNumber, Replica>>,
    turns: Arc<Semaphore>,
}

impl Host {
    /// Enters `cluster`. From now on `calls` answers the upper layer's requests from other nodes.
    pub fn new(store: Store, mesh: Mesh, cluster: String, calls: Handler) -> Arc<Host> {
        let host = Arc::new(Host {
            store,
            mesh,
            replicas: RwLock::default(),
            turns: Arc::new(Semaphore::new(TURNS)),
        });
        let (receiver, observer) = (Arc::downgrade(&host), Arc::downgrade(&host));
        let store = host.store.clone();
        host.mesh.enter(Cluster {
            id: cluster,
            raft: Arc::new(move |bytes| receive(&receiver, bytes)),
            calls,
            is_full: Box::new(move || !store.has_room(HEADROOM)),
            observer: Box::new(move |logs| {
                observer.upgrade().inspect(|host| host.poke(logs));
            }),
        });
        tokio::spawn(keep_tidy(Arc::downgrade(&host)));
        host
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The log and serial of each replica on this node's disk, running or not.
    pub fn stored(&self) -> Vec<(LogNumber, u32)> {
        let stored = self.store.logs().into_iter();
        stored.map(Member::stored_under).collect()
    }

    /// Starts a replica, from what the store holds of it. One replica of a log runs at a time.
    pub async fn start(
        &self,
        spec: ReplicaSpec,
        goal: Goal,
        machine: Arc<dyn Machine>,
    ) -> io::Result<Replica> {
        let log = self.store.log(self.member(spec.serial).stored_as(spec.log));
        let replica = Replica::open(&self.mesh, log, spec, machine).await?;
        replica.set_goal(goal);
        let displaced = self.replicas.write().insert(replica.0.log, replica.clone());
        assert!(displaced.is_none(), "two replicas of one log on one node");
        replica.start_steward(self.turns.clone());
        Ok(replica)
    }

    /// Stops a replica and deletes its data. It must never be started again.
    pub async fn delete(&self, log: LogNumber, serial: u32) -> Result<(), stratalog_log::Error> {
        let member = self.member(serial);
        if let Some(replica) = self
            .replica(log)
            .filter(|running| running.member() == member)
        {
            self.replicas.write().remove(&log);
            replica.stop().await;
        }
        durably(|done| self.store.delete(member.stored_as(log), done)).await
    }

    pub fn replica(&self, log: LogNumber) -> Option<Replica> {
        self.replicas.read().get(&log).cloned()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.replicas.read().values().cloned().collect()
    }

    /// A node whose full disk keeps `bytes` of records from being stored in `log`.
    pub fn lacks_room(&self, log: LogNumber, bytes: u64) -> Option<NodeId> {
        if self.mesh.is_full() || !self.store.has_room(bytes) {
            return Some(self.mesh.node());
        }
        let full = self.mesh.full_peers();
        let membership = full.first().and_then(|_| self.replica(log))?.membership();
        let has_room = |voter: Member| self.mesh.is_up(voter.node) && !full.contains(&voter.node);
        let mut nodes = membership.voter_ids().map(|voter| voter.node);
        nodes
            .find(|node| full.contains(node))
            .filter(|_| !is_majority(membership.membership(), has_room))
    }

    /// Tells the other nodes that this one runs its replicas, and can be given logs to lead.
    pub fn open_for_leadership(&self) {
        self.mesh.advance_to(Phase::Willing);
    }

    /// Gives away every leadership that another node can take, and takes no more.
    pub async fn hand_over(&self) {
        self.mesh.advance_to(Phase::Leaving);
        self.poke(None);
        let is_pending = |replica: &Replica| {
            replica.0.raft.is_leader()
                && !reconfigure::successors(replica, replica.membership().membership()).is_empty()
        };
        // A successor that is still standing needs this node's vote, or its copy of an entry.
        let mut led = self.replicas();
        led.retain(is_pending);
        let handed_over = async {
            while !led.is_empty() {
                sleep(Duration::from_millis(10)).await;
                led.retain(|replica| {
                    is_pending(replica) || self.mesh.leader(replica.0.log).is_none()
                });
            }
        };
        let _ = timeout(HAND_OVER_TIMEOUT, handed_over).await;
    }

    /// Stops every replica, and leaves the mesh.
    pub async fn shut_down(&self) {
        self.mesh.stop();
        let replicas = std::mem::take(&mut *self.replicas.write());
        let stop = async |replica: Replica| {
            let _ = timeout(FINAL_SAVE_TIMEOUT, replica.save()).await;
            replica.stop().await;
        };
        let replicas = stream::iter(replicas.into_values());
        replicas.for_each_concurrent(TURNS, stop).await;
    }

    fn member(&self, serial: u32) -> Member {
        let node = self.mesh.node();
        Member { node, serial }
    }

    fn poke(&self, logs: Option<&[LogNumber]>) {
        let replicas = self.replicas.read();
        match logs {
            Some(logs) => (logs.iter().filter_map(|log| replicas.get(log))).for_each(Replica::poke),
            None => replicas.values().for_each(Replica::poke),
        }
    }
}

fn receive(host: &Weak<Host>, bytes: Bytes) -> BoxFuture<'static, Vec<Bytes>> {
    let host = host.upgrade();
    let handling = async move {
        let (request, frames) = unpack(bytes).map_err(|error| error.to_string())?;
        let host = host.ok_or("the node has stopped")?;
        let records = frames.iter().filter(|frame| frame.count > 0);
        let bytes: usize = records.map(Frame::encoded_len).sum();
        // It refuses only what it would tell its leaders of. The store's margin takes the rest.
        if bytes > 0 && !host.store.has_room(HEADROOM.min(bytes as u64)) {
            return Err("its disk is full".into());
        }
        let replica = host.replica(request.log);
        let replica = replica.filter(|replica| replica.member() == request.to.into());
        let replica = replica.ok_or("that replica is not running")?;
        let kind = request.kind.ok_or("the request is of an unknown kind")?;
        inbound::handle(&replica, kind, frames).await
    };
    Box::pin(async move {
        let kind = Some(handling.await.unwrap_or_else(reply::Kind::Failed));
        vec![wire::Reply { kind }.encode_to_vec().into()]
    })
}

async fn keep_tidy(host: Weak<Host>) {
    loop {
        sleep(TIDY_EVERY).await;
        let Some(host) = host.upgrade() else { return };
        host.replicas().iter().for_each(Replica::tidy);
    }
}
