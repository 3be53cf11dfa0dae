//! `stratalog cluster`, and `serve --join`.

use serde_json::{Value, json};
use stratalog_tests::{Cluster, Node, wait_until};

fn status(cluster: &Cluster) -> Value {
    cluster.cli("cluster status").json()
}

fn join(cluster: &mut Cluster) {
    let seed = cluster.node(1).peer_address();
    let node = cluster.add_node();
    node.args = vec!["--join".into(), seed];
    node.start();
}

#[test]
fn status_works_without_a_majority() {
    let mut cluster = Cluster::start(3);
    wait_until("a healthy cluster", || status(&cluster)["healthy"] == true);
    cluster.node_mut(1).kill();
    cluster.node_mut(2).kill();
    wait_until("two nodes to show as down", || {
        cluster.cli("cluster status").ok().contains("2 nodes down")
    });
    assert_eq!(status(&cluster)["healthy"], false);
}

#[test]
fn one_node_grows_into_three_and_is_then_replaced() {
    let mut cluster = Cluster::start(1);
    cluster.cli("topic create t").ok();
    cluster.cli("produce t").stdin("a\nb\n").ok();
    join(&mut cluster);
    join(&mut cluster);
    cluster.cli("cluster rebalance").ok();
    for partition in cluster.cli("topic describe t").json()["partitions"]
        .as_array()
        .unwrap()
    {
        assert_eq!(
            partition["replicas"].as_array().unwrap().len(),
            3,
            "{partition}"
        );
    }

    cluster.cli("cluster drain 1").ok();
    let drained = status(&cluster)["nodes"][0].clone();
    assert_eq!(
        (&drained["draining"], &drained["leaders"]),
        (&json!(true), &json!(0))
    );
    cluster.cli("cluster undrain 1").ok();
    assert_ne!(status(&cluster)["nodes"][0]["leaders"], 0);

    cluster.cli("cluster drain 9").fails("no node 9");
    join(&mut cluster);
    cluster.node_mut(1).kill();
    cluster.cli("cluster remove-node 1").fails("--yes");
    cluster.cli("cluster remove-node 1 --yes").ok();
    assert_eq!(cluster.node(4).cli("consume t --until end").ok(), "a\nb\n");
}

#[test]
fn three_nodes_shrink_to_one_at_once() {
    let mut cluster = Cluster::start(3);
    cluster.cli("topic create t").ok();
    cluster.cli("produce t a").ok();
    for removal in ["3 --no-wait", "2", "3"] {
        let arguments = format!("cluster remove-node {removal} --yes");
        cluster.node(1).cli(&arguments).ok();
    }
    cluster.kill_all();
    cluster.node_mut(1).start();
    cluster.node(1).cli("topic create after").ok();
    assert_eq!(cluster.node(1).cli("consume t --until end").ok(), "a\n");
}

#[test]
fn a_founder_that_lost_its_disk_is_stopped_by_the_others_and_rejoins_them() {
    let mut cluster = Cluster::start(1);
    join(&mut cluster);
    join(&mut cluster);
    cluster.cli("topic create t").ok();
    cluster.cli("produce t a").ok();
    cluster.cli("cluster rebalance").ok();
    wait_until("a healthy cluster", || status(&cluster)["healthy"] == true);
    cluster.kill_all();
    let wipe = |node: &Node| std::fs::remove_dir_all(&node.data_dir).unwrap();

    // With the others down it cannot know. They start although they joined through it.
    wipe(cluster.node(1));
    cluster.node_mut(1).start();
    cluster.start_all();
    assert_eq!(cluster.node(2).cli("consume t --until end").ok(), "a\n");
    let seed = cluster.node(2).peer_address();
    let founder = cluster.node_mut(1);
    founder.wait().fails("--join");

    // Under a host name, it listens for them before it founds anything.
    let named = founder.peer_address().replace("127.0.0.1", "localhost");
    founder.peers = Some(format!("1={named}"));
    wait_until("it to stop without having served", || {
        wipe(founder);
        let refused = founder.serve_command().run();
        let has_served = String::from_utf8_lossy(&refused.stdout).contains("is ready");
        refused.fails("--join");
        !has_served
    });

    (founder.peers, founder.args) = (None, vec!["--join".into(), seed]);
    founder.start();
    assert_eq!(founder.cli("consume t --until end").ok(), "a\n");
}
