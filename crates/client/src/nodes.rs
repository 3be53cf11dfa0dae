//! Which address a call goes to.
//!
//! Any node serves any call, so going to a leader is only ever a shortcut. An address that the
//! cluster advertises is used once it has answered as a node of this cluster: from behind a
//! remapped port it may lead nowhere, or to another broker. Until then, and while it is down,
//! calls go to an address that works.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_api::v1::cluster_service_client::ClusterServiceClient;
use stratalog_api::v1::{
    DescribeClusterRequest, DescribeClusterResponse, ErrorReason, ProduceRequest, ProduceResponse,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Response, Status};

use crate::ClientOptions;
use crate::link::{Link, is_broken_connection};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Nodes {
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    options: ClientOptions,
    /// Empty until a node has told it.
    cluster_id: String,
    /// The user's addresses, then the advertised ones.
    entries: Vec<Entry>,
    given: usize,
    /// Where the search for any node starts. It moves on when that node fails a call.
    preferred: usize,
}

#[derive(Debug)]
struct Entry {
    link: Arc<Link>,
    node: Option<u32>,
    is_up: bool,
    next_probe: Instant,
}

impl Nodes {
    pub fn new(
        addresses: impl IntoIterator<Item: AsRef<str>>,
        options: ClientOptions,
    ) -> Result<Arc<Self>, Error> {
        let mut table = Table {
            options,
            ..Table::default()
        };
        for list in addresses {
            let addresses = list.as_ref().split(',').map(str::trim);
            for address in addresses.filter(|address| !address.is_empty()) {
                table.add(address, None)?;
            }
        }
        table.given = table.entries.len();
        if table.given == 0 {
            let message = "no address was given: name a node as host:port";
            return Err(Error::new(ErrorReason::InvalidArgument, message));
        }
        let table = Mutex::new(table);
        Ok(Arc::new(Self { table }))
    }

    pub fn has_token(&self) -> bool {
        self.table.lock().options.token.is_some()
    }

    /// Asks all the given addresses at once, and prefers the first that answers.
    pub async fn reach_one(self: &Arc<Self>, patience: Duration) -> Result<(), Error> {
        let mut probes: FuturesUnordered<_> = (self.table.lock().entries.iter_mut().enumerate())
            .map(|(index, entry)| self.probe(index, entry, patience.min(PROBE_TIMEOUT)))
            .collect();
        let mut failures = Vec::new();
        while let Some(Ok(outcome)) = probes.next().await {
            match outcome {
                Ok(index) => {
                    self.table.lock().preferred = index;
                    tokio::spawn(watch_for_hangs(Arc::downgrade(self)));
                    return Ok(());
                }
                Err(error) if error.reason() == ErrorReason::Unauthenticated => return Err(error),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let message = format!("no broker answers at {}", failures.join("; nor at "));
        Err(Error::new(ErrorReason::Unavailable, message))
    }

    /// Takes note of a node's advertised address, and tries it, since calls for it are about to come.
    pub fn learn(self: &Arc<Self>, node: u32, address: &str) {
        let table = &mut *self.table.lock();
        // One that is no address is one that cannot be reached.
        let _ = table.add(address, Some(node));
        if !(table.entries.iter()).any(|entry| entry.is_up && entry.node == Some(node)) {
            self.probe_where(table, |entry| entry.node == Some(node));
        }
    }

    /// The link to `node` if it is up, or else to any node.
    pub fn pick(self: &Arc<Self>, node: Option<u32>) -> Arc<Link> {
        let table = &mut *self.table.lock();
        let is_wanted = |entry: &Entry| node.is_some() && entry.node == node;
        if let Some(entry) = (table.entries.iter()).find(|entry| entry.is_up && is_wanted(entry)) {
            return entry.link.clone();
        }
        self.probe_where(table, is_wanted);
        let count = table.entries.len();
        let mut in_turn = (0..count).map(|step| (table.preferred + step) % count);
        let up = in_turn.find(|&index| table.entries[index].is_up);
        table.preferred = up.unwrap_or(table.preferred % table.given);
        table.entries[table.preferred].link.clone()
    }

    /// The node behind `link`, if it is known.
    pub fn node_of(&self, link: &Arc<Link>) -> Option<u32> {
        let table = self.table.lock();
        table.entries[table.index_of(link)].node
    }

    /// Unwraps an answer that came over `link`, and steers later calls away if it failed them.
    pub fn judge<T>(
        self: &Arc<Self>,
        link: &Arc<Link>,
        answer: Result<Response<T>, Status>,
    ) -> Result<T, Error> {
        let answer = answer.map(Response::into_inner);
        answer.map_err(|status| self.blame(link, is_broken_connection(&status), status.into()))
    }

    /// Queues `request` on the stream of `link` at once. The future brings its answer, judged.
    pub fn produce(
        self: &Arc<Self>,
        link: Arc<Link>,
        request: ProduceRequest,
    ) -> impl Future<Output = Result<ProduceResponse, Error>> + use<> {
        let (nodes, answer) = (self.clone(), link.produce_stream.send(request));
        async move {
            let broken = match answer.await {
                Ok(answer) => return answer.map_err(|error| nodes.blame(&link, false, error)),
                Err(status) if status.details().is_empty() => status.into(),
                // Whatever made the node end the stream says nothing of this request.
                Err(status) => Error::from(status).outcome_unknown(),
            };
            Err(nodes.blame(&link, true, broken))
        }
    }

    /// Steers later calls away from `link` if `error` is one that another node might not have.
    fn blame(self: &Arc<Self>, link: &Arc<Link>, is_broken: bool, error: Error) -> Error {
        if is_broken
            || matches!(
                error.reason(),
                ErrorReason::Unavailable | ErrorReason::NotLeader
            )
        {
            let table = &mut *self.table.lock();
            let index = table.index_of(link);
            table.entries[index].is_up &= !is_broken;
            table.preferred += usize::from(table.preferred == index);
            self.probe_where(table, |entry| !entry.is_up);
        }
        if is_broken {
            error.with_context(&link.address)
        } else {
            error
        }
    }

    /// Abandons the writes that wait for a node which another node says is down.
    async fn abandon_hung(self: &Arc<Self>) -> Option<()> {
        let (stalled, witness) = {
            let table = &mut *self.table.lock();
            let is_stalled = |entry: &&Entry| entry.link.produce_stream.is_stalled();
            let stalled = table.entries.iter().filter(is_stalled);
            let stalled: Vec<_> = stalled
                .map(|entry| (entry.node, entry.link.clone()))
                .collect();
            let suspect = stalled.get(fastrand::usize(..stalled.len().max(1)))?.0;
            self.probe_where(table, |entry| !entry.is_up);
            let others = table
                .entries
                .iter()
                .filter(|entry| entry.is_up && entry.node != suspect);
            (
                stalled,
                fastrand::choice(others.collect::<Vec<_>>())?.link.clone(),
            )
        };
        let mut stub = ClusterServiceClient::new(witness.channel());
        let asking = stub.describe_cluster(DescribeClusterRequest {});
        let cluster = timeout(STALL * 2, asking).await.ok()?.ok()?.into_inner();
        for (node, link) in stalled {
            if cluster
                .nodes
                .iter()
                .any(|known| Some(known.id) == node && !known.up)
            {
                link.produce_stream
                    .abandon("the cluster says that this node is down");
            }
        }
        Some(())
    }

    fn probe_where(self: &Arc<Self>, table: &mut Table, is_wanted: impl Fn(&Entry) -> bool) {
        for (index, entry) in table.entries.iter_mut().enumerate() {
            if is_wanted(entry) && entry.next_probe <= Instant::now() {
                self.probe(index, entry, PROBE_TIMEOUT);
            }
        }
    }

    /// Asks an address who it is, in the background.
    fn probe(
        self: &Arc<Self>,
        index: usize,
        entry: &mut Entry,
        patience: Duration,
    ) -> tokio::task::JoinHandle<Result<usize, Error>> {
        entry.next_probe = Instant::now() + patience;
        let (nodes, link) = (self.clone(), entry.link.clone());
        tokio::spawn(async move {
            let mut stub = ClusterServiceClient::new(link.channel());
            let answer = timeout(patience, stub.describe_cluster(DescribeClusterRequest {})).await;
            let mut table = nodes.table.lock();
            table.entries[index].next_probe = Instant::now() + PROBE_INTERVAL;
            let error = match answer {
                Ok(Ok(cluster)) => {
                    table.admit(index, cluster.into_inner());
                    return Ok(index);
                }
                Ok(Err(status)) => status.into(),
                Err(_) => Error::new(ErrorReason::Unavailable, "no answer came in time"),
            };
            Err(error.with_context(&link.address))
        })
    }
}

/// A slow link looks like a hung node for a long time, so the connection's own timeout must be
/// long. The other nodes know sooner.
async fn watch_for_hangs(nodes: Weak<Nodes>) {
    loop {
        sleep(STALL).await;
        let Some(nodes) = nodes.upgrade() else { return };
        nodes.abandon_hung().await;
    }
}

impl Table {
    fn add(&mut self, address: &str, node: Option<u32>) -> Result<(), Error> {
        let mut entries = self.entries.iter_mut();
        match entries.find(|entry| entry.link.address == address) {
            Some(entry) => entry.node = entry.node.or(node),
            None => self.entries.push(Entry {
                link: Arc::new(Link::new(address, &self.options)?),
                node,
                is_up: false,
                next_probe: Instant::now(),
            }),
        }
        Ok(())
    }

    /// Starts using an address that answered, unless it belongs to another cluster.
    fn admit(&mut self, index: usize, cluster: DescribeClusterResponse) {
        if self.cluster_id.is_empty() && index < self.given {
            self.cluster_id.clone_from(&cluster.cluster_id);
        }
        let is_proof = index < self.given || !cluster.cluster_id.is_empty();
        if is_proof && self.cluster_id == cluster.cluster_id {
            self.entries[index].is_up = true;
            self.entries[index].node = Some(cluster.node);
            for node in cluster.nodes {
                // As in `Nodes::learn`.
                let _ = self.add(&node.address, Some(node.id));
            }
        }
    }

    fn index_of(&self, link: &Arc<Link>) -> usize {
        let mut entries = self.entries.iter();
        let index = entries.position(|entry| Arc::ptr_eq(&entry.link, link));
        index.expect("links come from this table, which forgets none")
    }
}
