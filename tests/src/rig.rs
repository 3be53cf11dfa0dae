//! A cluster in which everything can be made to fail: each node has proxies before it, the shim
//! under it and, if asked for, a disk of its own.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};
use stratalog_client::{Client, ClientOptions};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Channel, Endpoint};

use crate::{Cluster, Disk, Network, Node, PATIENCE, Shim};

const DISK_BYTES: u64 = 256 << 20;
/// Small, so that a short test seals, copies and frees many segments.
const SEGMENT_BYTES: &str = "16KiB";

pub struct Rig {
    // Declared first, so that the processes end before their disks go.
    pub cluster: Cluster,
    pub network: Network,
    hosts: Vec<Host>,
    has_disks: bool,
    runtime: Runtime,
}

/// What surrounds one node.
struct Host {
    client_proxy: String,
    peer_proxy: String,
    shim: Shim,
    disk: Option<Disk>,
}

impl Rig {
    /// A running cluster with its data in plain directories.
    pub fn start(size: u32) -> Self {
        let mut rig = Self::new(size, false).expect("no disk is needed");
        rig.cluster.start_all();
        rig
    }

    /// A cluster that is not started yet, or why this machine cannot give it disks.
    pub fn new(size: u32, has_disks: bool) -> Result<Self, String> {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build();
        let mut rig = Self {
            cluster: Cluster::new(size),
            network: Network::default(),
            hosts: Vec::new(),
            has_disks,
            runtime: runtime.expect("a runtime"),
        };
        (1..=size).try_for_each(|id| rig.surround(id))?;
        let hosts = &rig.hosts;
        (rig.cluster).dial_peers_at(|node| hosts[node.id() as usize - 1].peer_proxy.clone());
        Ok(rig)
    }

    /// One more node, which joins through `member` once it is started.
    pub fn add_node(&mut self, member: u32) -> &mut Node {
        let id = self.cluster.add_node().id();
        self.surround(id).expect("the other nodes got disks");
        // Unlike `--join`, `--peers` lets a node name its proxy as its own address.
        let peers = [member, id].map(|id| format!("{id}={}", self.host(id).peer_proxy));
        let node = self.cluster.node_mut(id);
        node.peers = Some(peers.join(","));
        node
    }

    fn surround(&mut self, id: u32) -> Result<(), String> {
        let node = self.cluster.node_mut(id);
        let proxy = |target| self.runtime.block_on(self.network.proxy(id, target));
        let host = Host {
            client_proxy: proxy(node.address()),
            peer_proxy: proxy(node.peer_address()),
            shim: Shim::under(node, Network::source_of(id)),
            disk: self.has_disks.then(|| Disk::new(DISK_BYTES)).transpose()?,
        };
        if let Some(disk) = &host.disk {
            node.data_dir = disk.path().join("data");
        }
        node.args.extend([
            format!("--advertise={}", host.client_proxy),
            format!("--segment-bytes={SEGMENT_BYTES}"),
        ]);
        self.hosts.push(host);
        Ok(())
    }

    fn host(&self, id: u32) -> &Host {
        &self.hosts[id as usize - 1]
    }

    pub fn ids(&self) -> Vec<u32> {
        self.cluster.nodes().iter().map(Node::id).collect()
    }

    pub fn shim(&self, id: u32) -> &Shim {
        &self.host(id).shim
    }

    /// Runs the proxies, and is free for a test's own calls.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The Rust client, behind the proxies. It outwaits the outages of a round on a loaded machine.
    pub fn client(&self) -> Client {
        let options = ClientOptions {
            timeout: PATIENCE * 2,
            ..Default::default()
        };
        let addresses = self.hosts.iter().map(|host| &host.client_proxy);
        let connecting = Client::connect_with(addresses, options);
        self.runtime.block_on(connecting).expect("a node answers")
    }

    /// For a generated stub that calls one node through its proxy.
    pub fn channel(&self, id: u32) -> Channel {
        let url = format!("http://{}", self.host(id).client_proxy);
        let _inside = self.runtime.enter();
        Endpoint::from_shared(url).expect("a URL").connect_lazy()
    }

    /// Stops these nodes at one instant, and loses all that they have not synced.
    pub fn cut_power(&mut self, ids: &[u32]) {
        for &id in ids {
            let node = self.cluster.node_mut(id);
            if node.is_started() {
                node.pause();
            }
        }
        for &id in ids {
            self.free_disk(id);
            let node = self.cluster.node_mut(id);
            let disk = self.hosts[id as usize - 1].disk.as_ref();
            disk.expect("the rig has disks").cut_power(|| {
                if node.is_started() {
                    node.kill();
                }
            });
        }
    }

    /// Takes all the free space of a node's disk, as another program might.
    pub fn fill_disk(&self, id: u32) {
        let path = self.filler(id).expect("the rig has disks");
        let Ok(filler) = File::options().append(true).create(true).open(path) else {
            return;
        };
        let (mut taken, mut step) = (0, DISK_BYTES);
        while step >= 1024 {
            match fallocate(&filler, FallocateFlags::empty(), taken, step) {
                Ok(()) => taken += step,
                Err(_) => step /= 2,
            }
        }
    }

    /// Gives back what [`Rig::fill_disk`] took, if anything.
    pub fn free_disk(&self, id: u32) {
        if let Some(filler) = self.filler(id).filter(|filler| filler.exists()) {
            fs::remove_file(filler).expect("the filler can be removed");
        }
    }

    fn filler(&self, id: u32) -> Option<PathBuf> {
        Some(self.host(id).disk.as_ref()?.path().join("filler"))
    }
}
