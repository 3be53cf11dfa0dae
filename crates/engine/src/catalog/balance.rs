//! What the cluster moves by itself: replicas off nodes that are leaving, missing replicas, and
//! then whatever evens the load. A node that is merely down keeps its replicas.

use super::placement::Load;
use super::{Catalog, IsUp};
use crate::stored::{CatalogChange, Node, NodeRole, Placement};

/// Logs that may be copying at once, so that moves leave room for clients.
const MOVES_AT_ONCE: usize = 32;

struct Planner<'a> {
    catalog: &'a Catalog,
    /// The nodes that can be given more.
    takers: Vec<&'a Node>,
    load: Load,
}

impl Catalog {
    /// The next steps towards an even, complete placement.
    pub fn balance(&self, is_up: IsUp) -> CatalogChange {
        let is_copying = |placement: &&Placement| {
            placement.moving && placement.nodes().all(is_up) && self.lost_disks(placement).is_none()
        };
        let room = MOVES_AT_ONCE.saturating_sub(self.placements().filter(is_copying).count());
        CatalogChange {
            removed_nodes: self.emptied_nodes(),
            ..CatalogChange::of_placements(self.plan(is_up, room))
        }
    }

    /// How many logs are moving, or are next to.
    pub fn moves_left(&self, is_up: IsUp) -> usize {
        let planned = self.plan(is_up, usize::MAX);
        let is_moving = |log| self.placement(log).is_some_and(|now| now.moving);
        let unstarted = planned.iter().filter(|planned| !is_moving(planned.log));
        unstarted.count()
            + self
                .placements()
                .filter(|placement| placement.moving)
                .count()
    }

    fn plan(&self, is_up: IsUp, mut room: usize) -> Vec<Placement> {
        let can_take = |node: &&Node| node.role() == NodeRole::Serving && is_up(node.id);
        let mut planner = Planner {
            catalog: self,
            takers: self.nodes.values().filter(can_take).collect(),
            load: Load::of(self),
        };
        let mut changed = Vec::new();
        for topic in self.topics.values() {
            planner.load.turn_to(topic);
            let wanted = self.replicas_wanted(topic) as usize;
            for placement in &topic.placements {
                // A move that waits for a node which will never return has to be redirected.
                let may_move = match placement.moving {
                    true => planner.position_of(placement, NodeRole::Removing).is_some(),
                    false => {
                        room > 0
                            && placement.nodes().filter(|&node| is_up(node)).count() * 2
                                > placement.replicas.len()
                    }
                };
                let moved = may_move
                    .then(|| planner.move_replicas(placement, wanted))
                    .flatten();
                room = room.saturating_sub(usize::from(moved.is_some()));
                if let Some(next) = moved.or_else(|| planner.move_leader(placement)) {
                    planner.load.count(placement, -1);
                    planner.load.count(&next, 1);
                    changed.push(next);
                }
            }
        }
        changed
    }
}

impl Planner<'_> {
    fn position_of(&self, placement: &Placement, role: NodeRole) -> Option<usize> {
        let has_role = |node| {
            self.catalog
                .nodes
                .get(&node)
                .is_some_and(|node| node.role() == role)
        };
        placement.nodes().position(has_role)
    }

    fn is_taker(&self, node: u32) -> bool {
        self.takers.iter().any(|taker| taker.id == node)
    }

    /// The least loaded node that has no replica of this log.
    fn taker_for(&self, placement: &Placement) -> Option<&Node> {
        let takers = self.takers.iter().copied();
        let free = takers.filter(|node| placement.nodes().all(|has| has != node.id));
        free.min_by_key(|node| self.load.replicas.of(node.id))
    }

    fn move_replicas(&self, placement: &Placement, wanted: usize) -> Option<Placement> {
        let taker = self.taker_for(placement);
        let count = placement.replicas.len();
        let removing = self.position_of(placement, NodeRole::Removing);
        let unwanted = removing.or_else(|| self.position_of(placement, NodeRole::Draining));
        let nodes = placement.nodes().enumerate();
        let (fullest, on) = nodes.max_by_key(|&(_, node)| self.load.replicas.of(node))?;
        let (from, to) = match (unwanted, taker) {
            _ if count > wanted => (unwanted.or(Some(fullest)), None),
            (Some(_), Some(_)) => (unwanted, taker),
            (None, Some(_)) if count < wanted => (None, taker),
            (None, Some(to))
                if placement.nodes().all(|node| self.is_taker(node))
                    && self.load.replicas.evens(on, to.id) =>
            {
                (Some(fullest), taker)
            }
            _ => return None,
        };
        let mut next = placement.clone();
        if let Some(from) = from {
            next.remove(from);
        }
        if let Some(to) = to {
            next.add(from.unwrap_or(count), to);
        }
        // The other missing replicas are copied in the same move.
        while next.replicas.len() < wanted
            && let Some(to) = self.taker_for(&next)
        {
            next.add(next.replicas.len(), to);
        }
        Some(next)
    }

    fn move_leader(&self, placement: &Placement) -> Option<Placement> {
        let first = placement.nodes().next().filter(|_| !placement.moving)?;
        let takers = placement
            .nodes()
            .enumerate()
            .filter(|&(_, node)| self.is_taker(node));
        let (position, to) = takers.min_by_key(|&(_, node)| self.load.leaders.of(node))?;
        let is_serving = self.catalog.nodes.get(&first)?.role() == NodeRole::Serving;
        (!is_serving || self.is_taker(first) && self.load.leaders.evens(first, to)).then(|| {
            let mut next = placement.clone();
            next.replicas.swap(0, position);
            next
        })
    }
}
