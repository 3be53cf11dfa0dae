//! Founding a cluster, or finding the one to join.
//!
//! A cluster is founded only when every node in `--peers` answers that it has none, and then by
//! the lowest id. So a node with an empty disk can never start a second cluster beside the first.
//! A node that is given no others has nobody to ask, so it stops if a cluster comes looking for it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message;
use stratalog_engine::stored;
use stratalog_raft::{Mesh, NodeId};
use tokio::time::{Instant, sleep, timeout};

use super::{Config, REMIND_EVERY, StartError};
use crate::Node;
use crate::wire::Identity;

const ASK_EVERY: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Members dial a node that is down a few times in this long.
const LISTEN_BEFORE_FOUNDING: Duration = Duration::from_millis(750);

async fn greet(config: &Config, address: &str) -> Result<Identity, String> {
    let greeting = stratalog_raft::greet(address, config.peer_tls.as_ref());
    let answer = timeout(ANSWER_TIMEOUT, greeting).await;
    let answer = answer.map_err(|_| "it does not answer")?;
    Identity::decode(answer.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

/// What the nodes named by `--peers` or `--join` say of themselves, by address.
async fn ask_others(config: &Config) -> Vec<(&String, Result<Identity, String>)> {
    let others = config.peers.iter().filter(|(id, _)| **id != config.node_id);
    let others = others.map(|(&id, address)| (Some(id), address));
    let others = others.chain(config.join.iter().map(|address| (None, address)));
    join_all(others.map(|(id, address)| async move {
        let answer = greet(config, address).await.and_then(|other| match id {
            Some(id) if id != other.node => Err(format!("it is node {}, not {id}", other.node)),
            _ => Ok(other),
        });
        (address, answer)
    }))
    .await
}

/// Whether another node says that there is a cluster to get data back from.
pub(super) async fn has_cluster_elsewhere(config: &Config) -> bool {
    let mut answers = ask_others(config).await.into_iter();
    answers.any(|(_, answer)| answer.is_ok_and(|other| !other.cluster.is_empty()))
}

/// Refuses data from another cluster than the one that the node is pointed at.
pub(super) async fn check_cluster(config: &Config, own: &Identity) -> Result<(), StartError> {
    let answers = ask_others(config).await;
    let clusters = answers
        .iter()
        .filter_map(|(_, answer)| answer.as_ref().ok());
    let foreign =
        clusters.filter(|other| !other.cluster.is_empty() && other.cluster != own.cluster);
    let foreign: Vec<_> = foreign.collect();
    // With a majority of strangers, this node is the one in the wrong place. The one node that
    // `--join` names may itself have lost its disk, and founded a cluster of its own.
    let nodes = match config.join {
        Some(_) => own.peers.len().saturating_sub(1),
        None => config.peers.len(),
    };
    match foreign.len() * 2 > nodes {
        true => Err(StartError::Refused(format!(
            "the data directory belongs to cluster {}, and node {} to another cluster, {}; use this node's own directory, or an empty one",
            own.cluster, foreign[0].node, foreign[0].cluster
        ))),
        false => Ok(()),
    }
}

/// Gives `own` a cluster, waiting for the other nodes as long as it takes.
pub(super) async fn find_cluster(
    config: &Config,
    mesh: &Mesh,
    own: &mut Identity,
) -> Result<(), StartError> {
    let mut remind_at = Instant::now() + REMIND_EVERY / 5;
    loop {
        let answers = ask_others(config).await;
        let others: Vec<&Identity> = answers.iter().flat_map(|(_, answer)| answer).collect();
        if let Some(member) = others.iter().find(|other| !other.cluster.is_empty()) {
            return enter(config, own, member).await;
        }
        if answers.is_empty()
            && !is_loopback(&config.peer_address)
            && let Ok(caller) = timeout(LISTEN_BEFORE_FOUNDING, mesh.next_stranger()).await
        {
            return Err(StartError::Refused(missed_by(caller, own.node)));
        }
        let is_lowest = config.peers.keys().all(|&id| id >= own.node);
        if others.len() == answers.len() && is_lowest && config.join.is_none() {
            own.founders = (others.into_iter().chain([&*own]))
                .map(|founder| stored::Node {
                    id: founder.node,
                    incarnation: founder.incarnation,
                    peer_address: config.peers.get(&founder.node).cloned().unwrap_or_default(),
                    ..stored::Node::default()
                })
                .collect();
            own.cluster = format!("{:016x}", fastrand::u64(..));
            return Ok(());
        }
        if Instant::now() >= remind_at {
            remind_at = Instant::now() + REMIND_EVERY;
            for (address, answer) in &answers {
                match answer {
                    Err(cause) => {
                        tracing::warn!(
                            "waiting for a node whose peer address is {address}: {cause}"
                        );
                    }
                    Ok(_) if config.join.is_some() => {
                        tracing::warn!("waiting for the node at {address} to be in a cluster");
                    }
                    Ok(_) => {}
                }
            }
        }
        sleep(ASK_EVERY).await;
    }
}

/// Such a node has no cluster beyond its own host, and is not worth slowing down.
fn is_loopback(address: &str) -> bool {
    (address.parse::<SocketAddr>()).is_ok_and(|address| address.ip().is_loopback())
}

/// Stops a cluster of one that stands where another cluster has a member, most likely that member
/// without its disk. Clients of the other cluster would write to it unawares.
pub(super) async fn stop_if_missed(node: Node) {
    loop {
        let caller = node.mesh().next_stranger().await;
        if node.catalog().nodes().len() == 1 {
            return node.fail(missed_by(caller, node.id));
        }
    }
}

fn missed_by(caller: NodeId, node: NodeId) -> String {
    format!(
        "node {caller} looks for node {node} of its cluster at this address, and this data directory is not from that cluster; if this node has lost its disk, start it with an empty directory and --join; otherwise stop node {caller}, or pass another --peer-listen"
    )
}

async fn enter(config: &Config, own: &mut Identity, member: &Identity) -> Result<(), StartError> {
    // The cluster would take this node for that one with a new disk, and replace its replicas.
    let namesake = match member.peers.get(&own.node) {
        _ if member.node == own.node => Some(member.clone()),
        Some(address) => greet(config, address).await.ok(),
        None => None,
    };
    if namesake.is_some_and(|other| other.node == own.node && other.incarnation != own.incarnation)
    {
        let free = member.peers.keys().max().unwrap_or(&own.node) + 1;
        return Err(StartError::Refused(format!(
            "the cluster already has a running node {}; pass a free id, such as --node-id {free}",
            own.node
        )));
    }
    own.cluster = member.cluster.clone();
    own.founders = member.founders.clone();
    own.peers = member.peers.clone();
    Ok(())
}

/// Where to dial each node: `--peers` first, since only this node knows how it reaches them.
pub(super) fn addresses(config: &Config, known: &BTreeMap<u32, String>) -> BTreeMap<u32, String> {
    let dialled =
        |(id, address): (&u32, &String)| (*id, config.peers.get(id).unwrap_or(address).clone());
    known.iter().map(dialled).collect()
}
