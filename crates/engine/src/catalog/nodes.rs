//! Nodes joining, coming back empty, draining and leaving.

use std::collections::BTreeSet;

use stratalog_api::Error;

use super::{Catalog, IsUp, invalid, not_now};
use crate::stored::{CatalogChange, Node, NodeRole, Placement, Replica};

impl Catalog {
    /// Whether this node, with this data directory, was taken out of the cluster.
    pub fn was_removed(&self, node: u32, incarnation: u32) -> bool {
        let mut removed = self.removed_nodes.iter();
        removed.any(|removed| (removed.id, removed.incarnation) == (node, incarnation))
    }

    /// The nodes whose former disks a log is waiting for, if the other replicas are no majority.
    pub fn lost_disks(&self, placement: &Placement) -> Option<BTreeSet<u32>> {
        let is_lost = |replica: &&Replica| {
            let now = self.nodes.get(&replica.node);
            now.is_some_and(|node| node.incarnation != replica.incarnation)
        };
        let lost = placement.leaving.iter().filter(is_lost);
        let nodes: BTreeSet<u32> = lost.map(|replica| replica.node).collect();
        (nodes.len() * 2 >= placement.replicas.len()).then_some(nodes)
    }

    /// Why `log` can have no leader, if its disks are lost.
    pub fn explain_loss(&self, log: u32) -> Option<String> {
        let nodes = self.lost_disks(self.placement(log)?)?;
        let nodes: Vec<String> = nodes.iter().map(|node| format!("node {node}")).collect();
        Some(format!(
            "it needs the former data directory of {}; bring that back, or delete the topic",
            nodes.join(" or ")
        ))
    }

    pub(super) fn register(&self, mut node: Node) -> Result<CatalogChange, Error> {
        if self.was_removed(node.id, node.incarnation) {
            return Err(not_now(format!(
                "node {} was removed from the cluster; to add it again, start it with an empty data directory",
                node.id
            )));
        }
        let known = self.nodes.get(&node.id);
        node.role = known.map_or(NodeRole::Serving.into(), |known| known.role);
        if known == Some(&node) {
            return Ok(CatalogChange::default());
        }
        // The replicas of its former disk count as leaving, in case that disk comes back in time.
        let refilled = self.placements().filter_map(|placement| {
            let position = placement.replicas.iter().position(|replica| {
                replica.node == node.id && replica.incarnation != node.incarnation
            })?;
            let mut placement = placement.clone();
            placement.remove(position);
            placement.add(position, &node);
            Some(placement)
        });
        let mut change = CatalogChange::of_placements(refilled);
        change.nodes.push(node);
        Ok(change)
    }

    pub(super) fn set_role(
        &self,
        id: u32,
        role: NodeRole,
        is_up: IsUp,
    ) -> Result<CatalogChange, Error> {
        let Some(node) = self.nodes.get(&id) else {
            let was_removed = self.removed_nodes.iter().any(|removed| removed.id == id);
            return match role == NodeRole::Removing && was_removed {
                true => Ok(CatalogChange::default()),
                false => Err(invalid(format!("the cluster has no node {id}"))),
            };
        };
        if node.role() == role {
            return Ok(CatalogChange::default());
        }
        let mut others = self.nodes.values().filter(|other| other.id != id);
        if role != NodeRole::Serving && !others.any(|other| other.role() == NodeRole::Serving) {
            return Err(not_now(format!(
                "no other node could take over from node {id}; add or undrain one first"
            )));
        }
        if role == NodeRole::Removing {
            self.check_removal(id, is_up)?;
        }
        Ok(CatalogChange {
            nodes: vec![Node {
                role: role.into(),
                ..node.clone()
            }],
            ..CatalogChange::default()
        })
    }

    fn check_removal(&self, id: u32, is_up: IsUp) -> Result<(), Error> {
        let left = self.staying_nodes() - 1;
        if let Some(topic) = self.topics().find(|topic| topic.replicas > left) {
            return Err(not_now(format!(
                "topic {} has {} replicas, and {left} nodes would be left; add a node first, or lower its replicas",
                topic.name, topic.replicas
            )));
        }
        let stranded = self.placements().find(|placement| {
            let up = placement.nodes().filter(|&node| is_up(node)).count();
            let is_lost = self.lost_disks(placement).is_some();
            placement.mentions(id) && (is_lost || up * 2 <= placement.replicas.len())
        });
        match stranded {
            Some(placement) => Err(not_now(format!(
                "most replicas of {} are down or lost, so it cannot be moved; start them, or delete the topic",
                self.name_of(placement.log)
            ))),
            None => Ok(()),
        }
    }

    /// Forgets the nodes that are being removed and hold nothing any more.
    pub(super) fn emptied_nodes(&self) -> Vec<Node> {
        let is_emptied = |node: &&Node| {
            node.role() == NodeRole::Removing
                && !self
                    .placements()
                    .any(|placement| placement.mentions(node.id))
        };
        self.nodes.values().filter(is_emptied).cloned().collect()
    }
}
