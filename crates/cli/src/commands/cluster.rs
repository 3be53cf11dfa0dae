//! `stratalog cluster`: shows the nodes, drains and removes them, and follows the moves that result.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use stratalog_api::v1;
use stratalog_client::Client;

use crate::context::Context;
use crate::output::{self, Table};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, and whether every log has its leader and its replicas. It works without a majority
    Status,
    /// Exit with 0 if the first node in --server serves. It needs no token, so it suits a health check
    Health,
    /// Wait until replicas and leaders are spread evenly. The cluster moves them by itself
    Rebalance,
    /// Move a node's leaderships away, and each replica that another node can take
    Drain(Change),
    /// Give a node its share again, after a drain or a removal that has not finished
    Undrain(Change),
    /// Replace all of a node's replicas, whether it is up or not, and forget it
    RemoveNode(Change),
}

#[derive(clap::Args)]
pub struct Change {
    /// The node's id, as `cluster status` shows it
    node: u32,

    /// Return at once. The moves go on either way
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Health => health(context).await,
        Command::Status => status(&context.connect().await?, context).await,
        Command::Rebalance => {
            wait_until(&context.connect().await?, |cluster| cluster.moves == 0).await?;
            context.report(
                json!({"moves": 0}),
                "replicas and leaders are spread evenly",
            )
        }
        Command::Drain(change) => {
            let client = context.connect().await?;
            client.drain_node(change.node).await?;
            let is_done = |node: Option<&v1::Node>, moves| {
                node.is_none_or(|node| node.draining) && moves == 0
            };
            change.follow(&client, context, "drained", is_done).await
        }
        Command::Undrain(change) => {
            let client = context.connect().await?;
            client.undrain_node(change.node).await?;
            let is_done = |node: Option<&v1::Node>, moves| {
                node.is_none_or(|node| !node.draining && !node.removing) && moves == 0
            };
            change.follow(&client, context, "undrained", is_done).await
        }
        Command::RemoveNode(change) => {
            let client = context.connect().await?;
            context.confirm(format!(
                "remove node {} from the cluster for good",
                change.node
            ))?;
            client.remove_node(change.node).await?;
            change
                .follow(&client, context, "removed", |node, _| node.is_none())
                .await
        }
    }
}

async fn health(context: &Context) -> Result<()> {
    let address = context.server.split(',').next().unwrap_or_default().trim();
    let is_serving = Client::is_serving(address, &context.client_options()?).await;
    let is_serving = is_serving.map_err(|error| error.with_context(address))?;
    ensure!(
        is_serving,
        "the node at {address} is up, and does not serve: it is starting or stopping"
    );
    context.report(
        json!({"serving": true}),
        format!("the node at {address} serves"),
    )
}

impl Change {
    /// Waits until `is_done` holds for the node and the count of moves, and says that it is `state`.
    async fn follow(
        &self,
        client: &Client,
        context: &Context,
        state: &str,
        is_done: impl Fn(Option<&v1::Node>, u32) -> bool,
    ) -> Result<()> {
        let id = self.node;
        if self.no_wait {
            let message =
                format!("node {id} is being {state}; `stratalog cluster status` shows how far");
            return context.report(json!({"node": id, state: false}), message);
        }
        wait_until(client, |cluster| {
            is_done(
                cluster.nodes.iter().find(|node| node.id == id),
                cluster.moves,
            )
        })
        .await?;
        context.report(
            json!({"node": id, state: true}),
            format!("node {id} is {state}"),
        )
    }
}

/// Polls the cluster. Meanwhile it shows the moves that are left, and what may hold them up.
async fn wait_until(
    client: &Client,
    is_done: impl Fn(&v1::DescribeClusterResponse) -> bool,
) -> Result<()> {
    let progress = output::bar(0, "{msg} to move ({elapsed})");
    let (mut were_down, mut most_moves) = (Vec::new(), 0);
    loop {
        let cluster = client.describe_cluster().await?;
        if is_done(&cluster) {
            return Ok(());
        }
        most_moves = most_moves.max(cluster.moves);
        progress.set_length(most_moves.max(1).into());
        progress.set_position((most_moves - cluster.moves).into());
        progress.set_message(output::count(cluster.moves, "log"));
        let down = Vec::from_iter(
            cluster
                .nodes
                .iter()
                .filter(|node| !node.up && !node.removing)
                .map(|node| node.id),
        );
        for id in down.iter().filter(|id| !were_down.contains(*id)) {
            progress.suspend(|| {
                output::note(format!("node {id} is down, and some moves may wait for it"))
            });
        }
        were_down = down;
        tokio::time::sleep(POLL).await;
    }
}

fn state(node: &v1::Node) -> String {
    let words = [
        Some(if node.up { "up" } else { "down" }),
        (node.draining && !node.removing).then_some("draining"),
        node.removing.then_some("removing"),
    ];
    output::list(words.into_iter().flatten())
}

async fn status(client: &Client, context: &Context) -> Result<()> {
    let cluster = client.describe_cluster().await?;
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
    let (mut nodes, mut problems) = (Vec::new(), String::new());
    for node in &cluster.nodes {
        let if_up = |value: String| output::list(node.up.then_some(value));
        table.row([
            &node.id,
            &state(node),
            &node.address,
            &node.peer_address,
            &if_up(node.replicas.to_string()),
            &if_up(node.leaders.to_string()),
            &if_up(output::size(node.size_bytes)),
        ]);
        problems.extend(
            node.problems
                .iter()
                .map(|problem| format!("\nnode {}: {problem}", node.id)),
        );
        nodes.push(json!({
            "id": node.id,
            "up": node.up,
            "draining": node.draining,
            "removing": node.removing,
            "problems": node.problems,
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
        "cluster {}, as node {} sees it: {health}\n{}, {}, {} to move\n\n{table}\n{problems}",
        cluster.cluster_id,
        cluster.node,
        output::count(cluster.topics, "topic"),
        output::count(cluster.partitions, "partition"),
        output::count(cluster.moves, "log"),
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
        "moves": cluster.moves,
        "nodes": nodes,
    });
    context.print(json, text)
}

fn troubles(cluster: &v1::DescribeClusterResponse) -> Vec<String> {
    let down = cluster.nodes.iter().filter(|node| !node.up).count() as u32;
    let troubled = cluster
        .nodes
        .iter()
        .filter(|node| !node.problems.is_empty())
        .count() as u32;
    let counted = [
        (down, "node", "down"),
        (troubled, "node", "with problems"),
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
