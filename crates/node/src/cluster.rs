//! Looking at the cluster, and taking nodes out of it.

use std::time::Duration;

use futures_util::future::join_all;
use stratalog_api::{Error, v1};
use stratalog_engine::stored::catalog_request::Kind;
use stratalog_engine::stored::{NodeRole, SetRole};
use stratalog_raft::NodeId;
use tokio::time::{sleep, timeout};

use crate::calls::Call;
use crate::wire::{AskLoad, AskRemoved, Load, Removed};
use crate::{Node, catalog};

/// A description leaves out a node that takes longer than this.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_REMOVED_EVERY: Duration = Duration::from_secs(2);
const PROBLEMS_SHOWN: usize = 20;

impl Node {
    pub(crate) async fn describe_cluster(&self) -> v1::DescribeClusterResponse {
        let catalog = self.catalog();
        let is_up = |node| self.mesh().is_up(node);
        let ask = |&node: &NodeId| timeout(ANSWER_TIMEOUT, self.call(node, AskLoad {}));
        let loads = join_all(catalog.nodes().keys().map(ask)).await;
        let loads: Vec<Load> = loads
            .into_iter()
            .map(|load| load.ok().and_then(Result::ok).unwrap_or_default())
            .collect();
        let under_replicated = loads.iter().map(|load| load.under_replicated).sum();
        let nodes = catalog
            .nodes()
            .values()
            .zip(loads)
            .map(|(node, load)| v1::Node {
                id: node.id,
                address: node.address.clone(),
                peer_address: node.peer_address.clone(),
                up: is_up(node.id),
                replicas: load.replicas,
                leaders: load.leaders,
                size_bytes: load.size_bytes,
                draining: node.role() == NodeRole::Draining,
                removing: node.role() == NodeRole::Removing,
                problems: load.problems,
            });
        let users_topics = || catalog.topics().filter(|topic| !topic.is_internal());
        let leaders = || {
            catalog
                .placements()
                .map(|placement| (placement, self.mesh().leader(placement.log)))
        };
        let misled = leaders().filter(|(placement, leader)| {
            let preferred = placement.nodes().next();
            !placement.moving
                && preferred.is_some_and(is_up)
                && leader.is_some()
                && *leader != preferred
        });
        let catalog_leader = self.mesh().leader(catalog::LOG);
        v1::DescribeClusterResponse {
            cluster_id: self.cluster_id.clone(),
            node: self.id,
            catalog_leader,
            nodes: nodes.collect(),
            topics: users_topics().count() as u32,
            partitions: users_topics().map(|topic| topic.layout).sum(),
            leaderless: leaders().filter(|(_, leader)| leader.is_none()).count() as u32
                + u32::from(catalog_leader.is_none()),
            under_replicated,
            moves: (catalog.moves_left(&is_up) + misled.count()) as u32,
        }
    }

    pub(crate) async fn drain_node(&self, node: u32) -> Result<(), Error> {
        self.set_role(node, NodeRole::Draining).await
    }

    pub(crate) async fn undrain_node(&self, node: u32) -> Result<(), Error> {
        self.set_role(node, NodeRole::Serving).await
    }

    pub(crate) async fn remove_node(&self, node: u32) -> Result<(), Error> {
        self.set_role(node, NodeRole::Removing).await
    }

    async fn set_role(&self, node: u32, role: NodeRole) -> Result<(), Error> {
        let role = role.into();
        self.change_catalog(Kind::SetRole(SetRole { node, role }))
            .await
            .map(drop)
    }

    pub(crate) fn load(&self) -> Load {
        let catalog = self.catalog();
        let mut load = Load::default();
        for replica in self.host.replicas() {
            load.replicas += 1;
            load.size_bytes += replica.records().size();
            if replica.leads() {
                let placement = catalog.placement(replica.log());
                let voters = catalog.staying_nodes() as usize;
                let wanted = placement.map_or(voters, |placement| placement.replicas.len());
                load.leaders += 1;
                load.under_replicated += u32::from(replica.in_sync().len() < wanted);
            }
        }
        load.problems
            .extend(self.mesh().is_full().then(|| "its disk is full".into()));
        let lost = catalog.placements().filter_map(|placement| {
            let (log, nodes) = (placement.log, catalog.lost_disks(placement)?);
            let is_lost_here = nodes.contains(&self.id) && self.mesh().leader(log).is_none();
            Some(log).zip(is_lost_here.then(|| catalog.explain_loss(log))?)
        });
        let faults = self.faults().into_iter().chain(lost).take(PROBLEMS_SHOWN);
        (load.problems)
            .extend(faults.map(|(log, fault)| format!("{}: {fault}", catalog.name_of(log))));
        load
    }
}

/// Stops this node once it is removed. Its own catalog may never say so, since a leader sends
/// nothing more to a member that it has dropped.
pub(crate) async fn stop_once_removed(node: Node) {
    let ask = AskRemoved {
        node: node.id,
        incarnation: node.incarnation,
    };
    loop {
        sleep(ASK_REMOVED_EVERY).await;
        let answer = timeout(ANSWER_TIMEOUT, node.call_leader(catalog::LOG, ask)).await;
        if let Ok(Ok(Removed { removed: true })) = answer {
            return node.fail(format!("node {} was removed from the cluster", node.id));
        }
    }
}

impl Call for AskRemoved {
    type Reply = Removed;

    async fn serve(self, node: Node) -> Result<Removed, Error> {
        let removed = node.catalog().was_removed(self.node, self.incarnation);
        Ok(Removed { removed })
    }
}

impl Call for AskLoad {
    type Reply = Load;

    async fn serve(self, node: Node) -> Result<Load, Error> {
        Ok(node.load())
    }
}
