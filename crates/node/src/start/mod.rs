//! Starting a node: its store, its cluster, its replicas, in that order.

mod formation;
mod identity;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use stratalog_engine::catalog::Catalog;
use stratalog_engine::stored::catalog_request::Kind;
use stratalog_engine::stored::{self, NodeRole};
use stratalog_log::{LogIndex, Options, Store};
use stratalog_raft::{Goal, Handler, Host, Member, Mesh, Replica, ReplicaSpec};
use stratalog_tls::PeerTls;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use identity::LOG as IDENTITY_LOG;

use crate::catalog::{self, CatalogMachine};
use crate::machines::INTERNAL_TOPICS;
use crate::reconcile::{self, Reconciler};
use crate::wire::Identity;
use crate::{Core, Node, TokenHash, calls, group, retention};

/// Inside the data directory.
pub(crate) const STORE_DIR: &str = "store";
const REMIND_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub node_id: u32,
    /// Where clients reach this node.
    pub advertise: String,
    /// Where other nodes reach this node.
    pub peer_address: String,
    /// The founding nodes, this one included, and where this node reaches them.
    pub peers: BTreeMap<u32, String>,
    /// The peer address of any node of the cluster to join.
    pub join: Option<String>,
    pub segment_bytes: u64,
    /// With it, only nodes that have a peer's certificate are dialled or answered.
    pub peer_tls: Option<PeerTls>,
    /// Turns tokens on for the whole cluster, and gives it this one unless it was revoked.
    pub admin_token: Option<TokenHash>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] stratalog_log::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

impl Node {
    /// Opens the data directory and enters the cluster. A node that has none yet waits here for
    /// its peers; one that has returns at once, and is [`Node::ready`] when a majority is up.
    pub fn start(
        config: Config,
        peer_listener: std::net::TcpListener,
    ) -> BoxFuture<'static, Result<Node, StartError>> {
        // Boxed, or the whole node would be compiled again in the crate that polls it.
        Node::open(config, peer_listener).boxed()
    }

    async fn open(
        config: Config,
        peer_listener: std::net::TcpListener,
    ) -> Result<Node, StartError> {
        let (store, mut own) = open_store(&config).await?;
        let told = Arc::new(Mutex::new(own.clone()));
        let answered = told.clone();
        if own.cluster.is_empty() {
            // Others may found the cluster on this incarnation as soon as they hear of it.
            identity::save(&store, &own).await?;
        }
        let mesh = Mesh::start(
            config.node_id,
            peer_listener,
            config.peer_tls.clone(),
            Box::new(move || answered.lock().encode_to_vec().into()),
        )?;
        if own.cluster.is_empty() {
            formation::find_cluster(&config, &mesh, &mut own).await?;
            identity::save(&store, &own).await?;
            *told.lock() = own.clone();
        }

        let node = Node::assemble(store, mesh, &own, &config);
        let failing = node.clone();
        (node.host.store()).on_failure(move |error| failing.fail(error.to_string()));
        let spec = ReplicaSpec {
            log: catalog::LOG,
            serial: own.incarnation,
            founders: own.founders.iter().map(catalog_member).collect(),
            eager: true,
        };
        let replica = node
            .host
            .start(spec, Goal::default(), node.catalog.clone())
            .await?;
        node.spawn(follow_nodes(node.clone(), config.clone(), replica, told));
        let joining = node.clone();
        node.spawn(async move {
            if let Err(error) = take_up_work(&joining, &config, &own).await {
                joining.fail(error.to_string());
            }
        });
        Ok(node)
    }

    fn assemble(store: Store, mesh: Mesh, own: &Identity, config: &Config) -> Node {
        Node(Arc::new_cyclic(|core| {
            let callee = core.clone();
            let calls: Handler = Arc::new(move |request| match callee.upgrade() {
                Some(core) => calls::dispatch(Node(core), request),
                None => std::future::pending().boxed(),
            });
            Core {
                id: own.node,
                incarnation: own.incarnation,
                cluster_id: own.cluster.clone(),
                admin_token: config.admin_token,
                host: Host::new(store, mesh, own.cluster.clone(), calls),
                catalog: CatalogMachine::new(core.clone(), &own.founders),
                machines: Default::default(),
                metrics: crate::metrics::Metrics::new(config.data_dir.clone()),
                moves: Default::default(),
                remainders: Default::default(),
                frames: Default::default(),
                busy_streams: Default::default(),
                view: group::View::new(config.data_dir.join("view")),
                intake: Default::default(),
                backlogs: Default::default(),
                replies: Default::default(),
                ticker: Default::default(),
                status: watch::Sender::default(),
                stop: Default::default(),
            }
        }))
    }
}

async fn open_store(config: &Config) -> Result<(Store, Identity), StartError> {
    let dir = config.data_dir.join(STORE_DIR);
    let open = async || {
        let options = Options {
            segment_bytes: config.segment_bytes,
            ..Options::default()
        };
        let (dir, node) = (dir.clone(), config.node_id);
        let opening = tokio::task::spawn_blocking(move || {
            let store = Store::open(&dir, options)?;
            let loaded = identity::load(&store, node);
            let checked = loaded.and_then(|own| check_catalog(&store, &own).map(|()| own));
            let identity = checked.inspect_err(|_| store.close())?;
            Ok((store, identity))
        });
        opening.await.map_err(std::io::Error::from)?
    };
    use stratalog_log::Error::{Damaged, StoreDamaged};
    match open().await {
        Err(StartError::Store(error @ (StoreDamaged(_) | Damaged { .. })))
            if formation::has_cluster_elsewhere(config).await =>
        {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let aside = dir.with_extension(format!("damaged-{}", now.as_secs()));
            std::fs::rename(&dir, &aside)?;
            tracing::error!(
                "{error}; it is kept as {}, and this node is refilled from the others",
                aside.display()
            );
            open().await
        }
        opened => opened,
    }
}

/// Reads all of this node's copy of the catalog. That copy is named by the node's incarnation, so
/// unlike a partition's it is only replaced with the whole store. It blocks.
fn check_catalog(store: &Store, own: &Identity) -> Result<(), StartError> {
    let member = Member {
        node: own.node,
        serial: own.incarnation,
    };
    let id = member.stored_as(catalog::LOG);
    if !store.logs().contains(&id) {
        return Ok(());
    }
    let log = store.log(id);
    log.saved_state()?;
    let end = LogIndex(log.last().map_or(0, |last| last.index.0 + 1));
    let mut next = log.first_index().unwrap_or(end);
    while let Some(frame) = log.entries(next..end, 1 << 20)?.last() {
        next = LogIndex(frame.id.index.0 + 1);
    }
    log.damage().map_or(Ok(()), |damage| Err(damage.into()))
}

fn catalog_member(node: &stored::Node) -> Member {
    Member {
        node: node.id,
        serial: node.incarnation,
    }
}

/// Keeps the mesh, the catalog's own members and the greeting in step with the catalog's nodes.
async fn follow_nodes(node: Node, config: Config, replica: Replica, told: Arc<Mutex<Identity>>) {
    let mut changes = node.catalog_changes();
    let mut status = node.status.subscribe();
    loop {
        let catalog = changes.borrow_and_update().clone();
        let mut nodes: Vec<_> = catalog.nodes().values().collect();
        nodes.sort_by_key(|node| node.role());
        // A node gives up its vote while it is still here to help make that change.
        let staying = nodes.partition_point(|node| node.role() != NodeRole::Removing);
        let members = |nodes: &[&stored::Node]| nodes.iter().copied().map(catalog_member).collect();
        replica.set_goal(Goal {
            voters: members(&nodes[..staying]),
            learners: members(&nodes[staying..]),
            last_serial: u32::MAX,
        });

        let mut identity = told.lock().clone();
        let mut known: BTreeMap<_, _> = (nodes
            .iter()
            .map(|node| (node.id, node.peer_address.clone())))
        .collect();
        if !status.borrow_and_update().ready {
            // This catalog may be old, or from before this node joined.
            known.extend(identity.peers.clone());
            // A cluster of one dials nobody: a lone node that is dialled takes itself for misplaced.
            if known.keys().any(|&id| id != node.id) {
                known.extend(config.peers.clone());
            }
        } else if identity.peers != known {
            identity.peers = known.clone();
            *told.lock() = identity.clone();
            let _ = identity::save(node.host.store(), &identity).await;
        }
        node.mesh()
            .set_peers(&formation::addresses(&config, &known));
        if catalog.was_removed(node.id, node.incarnation) {
            node.fail(format!("node {} was removed from the cluster", node.id));
        }
        tokio::select! {
            _ = changes.changed() => {}
            _ = status.changed() => {}
        }
    }
}

/// Registers with the catalog, which also brings this node's copy up to date, and starts its replicas.
async fn take_up_work(node: &Node, config: &Config, own: &Identity) -> Result<(), StartError> {
    let register = Kind::Register(stored::Node {
        id: node.id,
        incarnation: node.incarnation,
        address: config.advertise.clone(),
        peer_address: config.peer_address.clone(),
        role: NodeRole::Serving.into(),
    });
    let admin = |hash: TokenHash| stored::Token::configured(hash.as_ref(), node.now_ms());
    let add_admin = config.admin_token.map(admin).map(Kind::AddToken);
    let registering = async {
        for request in [register].into_iter().chain(add_admin) {
            let ask = || node.ask_catalog(Some(request.clone()), Instant::now() + REMIND_EVERY);
            while let Err(error) = ask().await {
                if !error.is_retry_safe() {
                    return Err(StartError::Refused(error.to_string()));
                }
                tracing::warn!("not serving yet: {error}");
            }
        }
        Ok(())
    };
    let checking = async {
        loop {
            formation::check_cluster(config, own).await?;
            tokio::time::sleep(REMIND_EVERY).await;
        }
    };
    tokio::select! {
        registered = registering => registered?,
        refused = checking => return refused,
    }
    let is_complete = |catalog: &Arc<Catalog>| {
        INTERNAL_TOPICS
            .iter()
            .all(|(name, ..)| catalog.topic(name).is_some())
    };
    let _ = node.catalog_changes().wait_for(is_complete).await;
    let reconciler = Reconciler::start(node.clone()).await;
    node.spawn(reconciler.run());
    node.spawn(reconcile::report_moves(node.clone()));
    node.spawn(reconcile::report_faults(node.clone()));
    node.spawn(crate::cluster::stop_once_removed(node.clone()));
    node.spawn(formation::stop_if_missed(node.clone()));
    node.spawn(retention::enforce(node.clone()));
    node.spawn(group::keep_view(node.clone()));
    node.host.open_for_leadership();
    node.status.send_modify(|status| status.ready = true);
    Ok(())
}
