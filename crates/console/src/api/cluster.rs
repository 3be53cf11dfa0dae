//! The caller, and the cluster's health.

use serde_json::{Value, json};
use stratalog_client::v1;

use super::{Answer, Call, Nothing};

pub(super) async fn caller(call: Call, _: Nothing) -> Answer {
    let grant = |grant: &v1::Grant| json!({"right": grant.right().name(), "prefix": grant.prefix});
    let token = call.client.describe_caller().await?.map(|token| {
        let grants: Vec<Value> = token.grants.iter().map(grant).collect();
        json!({"name": token.name, "grants": grants})
    });
    Ok(json!({"token": token, "version": env!("CARGO_PKG_VERSION")}))
}

pub(super) async fn describe(call: Call, _: Nothing) -> Answer {
    let cluster = call.client.describe_cluster().await?;
    let node = |node: &v1::Node| {
        json!({
            "id": node.id,
            "address": node.address,
            "up": node.up,
            "replicas": node.replicas,
            "leaders": node.leaders,
            "size": node.size_bytes,
            "draining": node.draining,
            "removing": node.removing,
            "problems": node.problems,
        })
    };
    Ok(json!({
        "id": cluster.cluster_id,
        "node": cluster.node,
        "catalog_leader": cluster.catalog_leader,
        "nodes": cluster.nodes.iter().map(node).collect::<Value>(),
        "leaderless": cluster.leaderless,
        "under_replicated": cluster.under_replicated,
        "moves": cluster.moves,
    }))
}
