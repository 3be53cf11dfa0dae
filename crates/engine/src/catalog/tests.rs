use stratalog_api::v1::{AlterTopicRequest, CreateTopicRequest, ErrorReason};

use super::*;
use crate::stored::{NodeRole, Placements, Retire, SetRole};

fn node(id: u32, incarnation: u32) -> Node {
    Node {
        id,
        incarnation,
        ..Node::default()
    }
}

struct Cluster {
    catalog: Catalog,
    down: Vec<u32>,
}

impl Cluster {
    fn of(nodes: u32) -> Cluster {
        let founders: Vec<_> = (1..=nodes).map(|id| node(id, 7)).collect();
        let catalog = Catalog::founded(&founders);
        let down = Vec::new();
        Cluster { catalog, down }
    }

    fn ask(&mut self, kind: Kind) -> Result<(), Error> {
        let request = CatalogRequest { kind: Some(kind) };
        let change = (self.catalog).decide(request, &|node| !self.down.contains(&node))?;
        self.catalog.apply(change);
        assert_eq!(
            Catalog::restore(self.catalog.save()).as_ref(),
            Ok(&self.catalog)
        );
        Ok(())
    }

    fn create(&mut self, name: &str, partitions: u32, replicas: u32) -> Result<(), Error> {
        self.ask(Kind::CreateTopic(CreateTopicRequest {
            name: name.into(),
            partitions,
            replicas,
            ..Default::default()
        }))
    }

    fn set_role(&mut self, node: u32, role: NodeRole) -> Result<(), Error> {
        let role = role.into();
        self.ask(Kind::SetRole(SetRole { node, role }))
    }

    /// Lets every move finish, and returns how many were made.
    fn come_to_rest(&mut self) -> usize {
        let mut moves = 0;
        for _ in 0..1000 {
            let moving = self
                .catalog
                .placements()
                .filter(|placement| placement.moving);
            let placements: Vec<_> = moving.cloned().collect();
            moves += placements.len();
            self.ask(Kind::Settle(Placements { placements })).unwrap();
            let change = self.catalog.balance(&|node| !self.down.contains(&node));
            if change.is_empty() {
                assert_eq!(
                    self.catalog.moves_left(&|node| !self.down.contains(&node)),
                    0
                );
                return moves;
            }
            self.catalog.apply(change);
        }
        panic!("the cluster never comes to rest");
    }

    /// Per node, how many partitions of `topic` have it at one of the first `positions`.
    fn spread(&self, topic: &str, positions: usize) -> Vec<usize> {
        let placements = &self.catalog.topic(topic).unwrap().placements;
        let count = |&id: &u32| {
            let has = |placement: &&Placement| placement.nodes().take(positions).any(|n| n == id);
            placements.iter().filter(has).count()
        };
        self.catalog.nodes().keys().map(count).collect()
    }
}

#[test]
fn a_new_topic_is_spread_evenly_and_so_are_a_failed_leaders_logs() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 12, 0).unwrap();
    assert_eq!(cluster.spread("t", 1), [4, 4, 4]);
    assert_eq!(cluster.spread("t", 2), [8, 8, 8]);
    assert_eq!(cluster.come_to_rest(), 0);
}

#[test]
fn one_node_grows_into_three_and_then_five() {
    let mut cluster = Cluster::of(1);
    cluster.create("a", 30, 0).unwrap();
    cluster.create("b", 30, 0).unwrap();
    for id in [2, 3] {
        cluster.ask(Kind::Register(node(id, 7))).unwrap();
    }
    cluster.come_to_rest();
    assert_eq!(cluster.spread("b", 3), [30, 30, 30]);
    assert_eq!(cluster.spread("b", 1), [10, 10, 10]);
    for id in [4, 5] {
        cluster.ask(Kind::Register(node(id, 7))).unwrap();
    }
    cluster.come_to_rest();
    assert_eq!(cluster.spread("a", 3), [18; 5]);
    assert!(
        cluster
            .spread("a", 1)
            .iter()
            .all(|led| (5..=7).contains(led))
    );
}

#[test]
fn a_drained_node_keeps_only_what_no_other_can_take() {
    let mut cluster = Cluster::of(3);
    cluster.create("three", 6, 0).unwrap();
    cluster.create("one", 6, 1).unwrap();
    cluster.set_role(2, NodeRole::Draining).unwrap();
    cluster.come_to_rest();
    assert_eq!(cluster.spread("three", 3), [6, 6, 6]);
    assert_eq!(cluster.spread("three", 1), [3, 0, 3]);
    assert_eq!(cluster.spread("one", 1), [3, 0, 3]);
    cluster.set_role(2, NodeRole::Serving).unwrap();
    cluster.come_to_rest();
    assert_eq!(cluster.spread("one", 1), [2, 2, 2]);
}

#[test]
fn a_dead_node_keeps_its_replicas_until_it_is_removed() {
    let mut cluster = Cluster::of(4);
    cluster.create("t", 8, 0).unwrap();
    cluster.down.push(4);
    assert_eq!(cluster.come_to_rest(), 0);
    cluster.set_role(4, NodeRole::Removing).unwrap();
    cluster.come_to_rest();
    assert_eq!(cluster.spread("t", 3), [8, 8, 8]);
    let refusal = cluster.ask(Kind::Register(node(4, 7))).unwrap_err();
    assert!(refusal.message().contains("was removed"));
    cluster.ask(Kind::Register(node(4, 8))).unwrap();
}

#[test]
fn a_removal_that_would_lose_records_or_copies_is_refused() {
    let mut cluster = Cluster::of(3);
    cluster.create("lone", 3, 1).unwrap();
    cluster.down.push(3);
    let refusal = cluster.set_role(3, NodeRole::Removing).unwrap_err();
    assert!(refusal.message().contains("of lone are down"), "{refusal}");
    cluster.create("three", 1, 3).unwrap();
    let refusal = cluster.set_role(1, NodeRole::Removing).unwrap_err();
    assert!(
        refusal.message().contains("three has 3 replicas"),
        "{refusal}"
    );
}

#[test]
fn an_empty_disk_gets_new_replicas_and_the_old_disk_gets_its_own_back() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 1, 1).unwrap();
    let held = |cluster: &Cluster| cluster.catalog.placement(1).unwrap().replicas[0];
    let original = held(&cluster);
    cluster.ask(Kind::Register(node(original.node, 8))).unwrap();
    assert_eq!((held(&cluster).incarnation, held(&cluster).serial), (8, 1));
    cluster.ask(Kind::Register(node(original.node, 7))).unwrap();
    assert_eq!(held(&cluster), original);
}

#[test]
fn partitions_that_were_lost_with_a_disk_are_named_and_hold_up_no_others() {
    let mut cluster = Cluster::of(3);
    cluster.create("lone", 300, 1).unwrap();
    cluster.ask(Kind::Register(node(3, 8))).unwrap();
    cluster.create("kept", 8, 3).unwrap();
    cluster.ask(Kind::Register(node(4, 7))).unwrap();
    let catalog = &cluster.catalog;
    let moved = catalog.balance(&|_| true).placements;
    assert!(moved.iter().any(|next| next.nodes().any(|node| node == 4)));
    let losses: Vec<_> = (1..=308)
        .filter_map(|log| catalog.explain_loss(log))
        .collect();
    assert_eq!(losses.len(), 100);
    assert!(losses[0].contains("data directory of node 3"));
    let refusal = cluster.set_role(3, NodeRole::Removing).unwrap_err();
    assert!(refusal.message().contains("down or lost"), "{refusal}");
}

#[test]
fn damaged_replicas_are_replaced_one_at_a_time() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 1, 0).unwrap();
    let before = cluster.catalog.placement(1).unwrap().replicas.clone();
    for &replica in &before[..2] {
        let replica = Some(replica);
        cluster
            .ask(Kind::Retire(Retire { log: 1, replica }))
            .unwrap();
    }
    assert_eq!(cluster.catalog.placement(1).unwrap().replicas, before[1..]);
    cluster.come_to_rest();
    let after = cluster.catalog.placement(1).unwrap();
    assert_eq!(after.replica_on(before[0].node, 7).unwrap().serial, 1);
}

#[test]
fn a_damaged_replica_on_two_nodes_costs_no_partition_its_second_copy() {
    let mut cluster = Cluster::of(3);
    cluster.create("t", 4, 0).unwrap();
    cluster.set_role(3, NodeRole::Removing).unwrap();
    cluster.come_to_rest();
    let replica = Some(cluster.catalog.placement(1).unwrap().replicas[0]);
    let retire = Kind::Retire(Retire { log: 1, replica });
    cluster.ask(retire).unwrap();
    cluster.come_to_rest();
    assert_eq!(cluster.spread("t", 2), [4, 4]);
}

#[test]
fn added_partitions_take_records_only_after_the_seals() {
    let mut cluster = Cluster::of(1);
    cluster.create("t", 2, 0).unwrap();
    cluster.create("between", 1, 0).unwrap();
    let alter = AlterTopicRequest {
        name: "t".into(),
        partitions: Some(4),
        ..Default::default()
    };
    cluster.ask(Kind::AlterTopic(alter)).unwrap();
    assert!(cluster.catalog.topic("t").unwrap().log(2).is_err());
    let change = cluster.catalog.finish_growth(1, vec![10, 20], 1000);
    cluster.catalog.apply(change);
    let topic = cluster.catalog.topic("t").unwrap();
    assert_eq!(topic.logs().collect::<Vec<_>>(), [1, 2, 4, 5]);
    assert_eq!(cluster.catalog.name_of(4), "partition 2 of t");
    assert_eq!(cluster.catalog.name_of(3), "partition 0 of between");
    assert_eq!(topic.oldest_retried_layout(900_000), 2);
    assert_eq!(topic.oldest_retried_layout(902_000), 4);
}

#[test]
fn bad_topics_are_refused_and_typos_get_a_suggestion() {
    let mut cluster = Cluster::of(1);
    cluster.create("orders", 0, 0).unwrap();
    let mut reason = |name, partitions, replicas| {
        cluster
            .create(name, partitions, replicas)
            .unwrap_err()
            .reason()
    };
    assert_eq!(reason("orders", 0, 0), ErrorReason::TopicExists);
    assert_eq!(reason("__x", 0, 0), ErrorReason::InvalidName);
    assert_eq!(reason("x", 10_001, 0), ErrorReason::LimitExceeded);
    assert_eq!(reason("x", 0, 3), ErrorReason::FailedPrecondition);
    let typo = cluster.catalog.require_topic("Odrers").unwrap_err();
    assert!(typo.message().ends_with("did you mean orders?"));
    cluster.ask(Kind::DeleteTopic(1)).unwrap();
    assert!(cluster.catalog.is_deleted(1) && !cluster.catalog.is_deleted(5));
}
