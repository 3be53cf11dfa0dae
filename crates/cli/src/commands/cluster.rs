//! `stratalog cluster`: shows the nodes.

use anyhow::Result;
use serde_json::json;
use stratalog_api::v1;

use crate::context::Context;
use crate::output::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and whether every log has its leader and its replicas. It works without a majority
    Status,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Status => status(context).await,
    }
}

async fn status(context: &Context) -> Result<()> {
    let cluster = context.connect().await?.describe_cluster().await?;
    let troubles = troubles(&cluster);
    let mut table = Table::new([
        "NODE",
        "STATE",
        "ADDRESS",
        "PEER-ADDRESS",
        "REPLICAS",
        "LEADERS",
        "SIZE",
    ]);
    let mut nodes = Vec::new();
    for node in &cluster.nodes {
        let if_up = |value: String| output::list(node.up.then_some(value));
        table.row([
            &node.id,
            &if node.up { "up" } else { "down" },
            &node.address,
            &node.peer_address,
            &if_up(node.replicas.to_string()),
            &if_up(node.leaders.to_string()),
            &if_up(output::size(node.size_bytes)),
        ]);
        nodes.push(json!({
            "id": node.id,
            "up": node.up,
            "address": node.address,
            "peer_address": node.peer_address,
            "replicas": node.replicas,
            "leaders": node.leaders,
            "size_bytes": node.size_bytes,
        }));
    }
    let health = if troubles.is_empty() {
        "healthy".to_owned()
    } else {
        troubles.join("; ")
    };
    let text = format!(
        "cluster {}, as node {} sees it: {health}\n{}, {}\n\n{table}",
        cluster.cluster_id,
        cluster.node,
        output::count(cluster.topics, "topic"),
        output::count(cluster.partitions, "partition"),
    );
    let json = json!({
        "cluster_id": cluster.cluster_id,
        "node": cluster.node,
        "healthy": troubles.is_empty(),
        "catalog_leader": cluster.catalog_leader,
        "topics": cluster.topics,
        "partitions": cluster.partitions,
        "leaderless": cluster.leaderless,
        "under_replicated": cluster.under_replicated,
        "nodes": nodes,
    });
    context.print(json, text)
}

fn troubles(cluster: &v1::DescribeClusterResponse) -> Vec<String> {
    let down = cluster.nodes.iter().filter(|node| !node.up).count() as u32;
    let counted = [
        (down, "node", "down"),
        (cluster.leaderless, "log", "without a leader"),
        (cluster.under_replicated, "log", "under-replicated"),
    ];
    let no_leader = cluster.catalog_leader.is_none();
    let no_leader = no_leader.then(|| "no node leads the catalog".to_owned());
    let counted = counted
        .into_iter()
        .filter(|&(number, ..)| number > 0)
        .map(|(number, noun, state)| format!("{} {state}", output::count(number, noun)));
    no_leader.into_iter().chain(counted).collect()
}
