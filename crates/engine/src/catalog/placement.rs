//! Where new partitions go, and the steps by which a log's replicas change.

use std::collections::BTreeMap;

use super::{Catalog, IsUp};
use crate::stored::{CatalogChange, Node, NodeRole, Placement, Replica, Retire, Topic};

impl Placement {
    /// The replica that `node` should be running.
    pub fn replica_on(&self, node: u32, incarnation: u32) -> Option<Replica> {
        let mut all = self.replicas.iter().chain(&self.leaving).copied();
        all.find(|replica| (replica.node, replica.incarnation) == (node, incarnation))
    }

    pub fn nodes(&self) -> impl Iterator<Item = u32> {
        self.replicas.iter().map(|replica| replica.node)
    }

    pub(super) fn mentions(&self, node: u32) -> bool {
        (self.replicas.iter().chain(&self.leaving)).any(|replica| replica.node == node)
    }

    /// Gives `node` a replica at `position`: the one it is about to lose, or else a new one.
    pub(super) fn add(&mut self, position: usize, node: &Node) {
        let replica = self.replica_on(node.id, node.incarnation);
        self.leaving.retain(|leaving| Some(*leaving) != replica);
        let replica = replica.unwrap_or_else(|| {
            self.last_serial += 1;
            Replica {
                node: node.id,
                incarnation: node.incarnation,
                serial: self.last_serial,
            }
        });
        self.replicas.insert(position, replica);
        self.lacks_replica = false;
        self.moving = true;
    }

    /// Lets the replica at `position` go once the others have taken over.
    pub(super) fn remove(&mut self, position: usize) {
        self.leaving.push(self.replicas.remove(position));
        self.moving = true;
    }
}

/// How many of something each node has: in the topic at hand, and in all.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<u32, (i64, i64)>);

impl Tally {
    /// The topic counts first, since a busy topic on one node is worse than an uneven total.
    pub fn of(&self, node: u32) -> (i64, i64) {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// Whether moving one from `from` to `to` makes things more even.
    pub fn evens(&self, from: u32, to: u32) -> bool {
        let (from, to) = (self.of(from), self.of(to));
        (from.0 - to.0, from.1 - to.1) > (1, 1)
    }

    fn add(&mut self, node: u32, in_topic: i64, in_all: i64) {
        let counts = self.0.entry(node).or_default();
        *counts = (counts.0 + in_topic, counts.1 + in_all);
    }
}

/// Replicas and preferred leaders per node.
#[derive(Default)]
pub(super) struct Load {
    pub replicas: Tally,
    pub leaders: Tally,
}

impl Load {
    pub fn of(catalog: &Catalog) -> Load {
        let mut load = Load::default();
        for placement in catalog.placements() {
            load.add(placement, 0, 1);
        }
        load
    }

    /// Makes `topic` the one at hand.
    pub fn turn_to(&mut self, topic: &Topic) {
        for counts in self
            .replicas
            .0
            .values_mut()
            .chain(self.leaders.0.values_mut())
        {
            counts.0 = 0;
        }
        for placement in &topic.placements {
            self.add(placement, 1, 0);
        }
    }

    /// Counts a placement of the topic at hand, or with -1 stops counting it.
    pub fn count(&mut self, placement: &Placement, sign: i64) {
        self.add(placement, sign, sign);
    }

    fn add(&mut self, placement: &Placement, in_topic: i64, in_all: i64) {
        for (position, node) in placement.nodes().enumerate() {
            self.replicas.add(node, in_topic, in_all);
            if position == 0 {
                self.leaders.add(node, in_topic, in_all);
            }
        }
    }
}

impl Catalog {
    /// Gives `topic` new logs until it has `count`.
    pub(super) fn place_partitions(&self, topic: &mut Topic, count: u32, is_up: IsUp) {
        let wanted = self.replicas_wanted(topic) as usize;
        let mut load = Load::of(self);
        load.turn_to(topic);
        let fitness = |node: &Node| (node.role(), !is_up(node.id));
        let mut nodes: Vec<_> = self
            .nodes
            .values()
            .map(|node| (fitness(node), node))
            .collect();
        nodes.retain(|((role, _), _)| *role != NodeRole::Removing);
        for log in (self.last_log + 1..).take(count as usize - topic.placements.len()) {
            nodes.sort_by_key(|(unfit, node)| (*unfit, load.leaders.of(node.id), node.id));
            let (leader, others) = nodes.split_at_mut(1);
            // Turning the ties spreads the logs of a leader that fails over all the other nodes.
            let turn = load.leaders.of(leader[0].1.id).0 as usize % others.len().max(1);
            others.sort_by_key(|(_, node)| node.id);
            others.rotate_left(turn);
            let order: Vec<u32> = others.iter().map(|(_, node)| node.id).collect();
            others.sort_by_key(|(unfit, node)| (*unfit, load.replicas.of(node.id)));
            others[..wanted - 1]
                .sort_by_key(|(_, node)| order.iter().position(|id| *id == node.id));
            let replicas = nodes[..wanted].iter().map(|(_, node)| Replica {
                node: node.id,
                incarnation: node.incarnation,
                serial: 0,
            });
            let mut placement = Placement {
                log,
                replicas: replicas.collect(),
                ..Placement::default()
            };
            placement.founders = placement.nodes().collect();
            load.count(&placement, 1);
            topic.placements.push(placement);
        }
    }

    /// Ends the moves that have reached what is still their goal.
    pub(super) fn settle(&self, reached: &[Placement]) -> CatalogChange {
        let settled = reached.iter().filter_map(|reached| {
            let placement = self.placement(reached.log)?;
            (placement.moving && placement == reached).then(|| Placement {
                moving: false,
                leaving: Vec::new(),
                ..placement.clone()
            })
        });
        CatalogChange::of_placements(settled)
    }

    /// Takes a damaged replica out, if the log is otherwise whole. Balancing then adds a new one.
    pub(super) fn retire(&self, retire: Retire) -> CatalogChange {
        let retired = self
            .partition_of(retire.log)
            .and_then(|(topic, partition)| {
                let mut placement = topic.placements[partition as usize].clone();
                let mut replicas = placement.replicas.iter();
                let position = replicas.position(|&replica| Some(replica) == retire.replica)?;
                let is_whole =
                    placement.replicas.len() >= self.replicas_wanted(topic).max(2) as usize;
                (is_whole && !placement.moving).then(|| {
                    placement.remove(position);
                    placement.lacks_replica = true;
                    placement
                })
            });
        CatalogChange::of_placements(retired)
    }
}
