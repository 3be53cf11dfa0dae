//! What the catalog's leader does unasked: it creates the broker's own topics, seals the
//! partitions of topics that grow, and moves replicas and leaders.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stratalog_api::Error;
use stratalog_engine::stored::{NodeRole, Topic};
use tokio::time::sleep;

use crate::catalog::LOG;
use crate::machines::INTERNAL_TOPICS;
use crate::wire::Seal;
use crate::{Node, deadline};

/// Nodes that start together are all up within this, so it is not worth placing around them.
const GATHERING: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(20);
const WATCH_REMOVALS_EVERY: Duration = Duration::from_millis(100);
const SEALS_AT_ONCE: usize = 512;

pub(crate) async fn govern(node: Node) -> Infallible {
    tokio::join!(keep_placed(&node), keep_growing(&node)).0
}

async fn keep_placed(node: &Node) -> Infallible {
    let (mut catalog, mut peers) = (node.catalog_changes(), node.mesh().peer_changes());
    let everybody = async {
        while !node
            .catalog()
            .nodes()
            .keys()
            .all(|&id| node.mesh().is_up(id))
        {
            let _ = peers.changed().await;
        }
    };
    let _ = tokio::time::timeout(GATHERING, everybody).await;
    loop {
        catalog.mark_unchanged();
        peers.mark_unchanged();
        if let Err(error) = place(node).await {
            tracing::debug!(%error, "cannot place logs");
        } else {
            tokio::select! {
                _ = catalog.changed() => {}
                _ = peers.changed() => {}
                () = sleep(WATCH_REMOVALS_EVERY), if is_removing(node) => {}
            }
        }
        sleep(PAUSE).await;
    }
}

async fn place(node: &Node) -> Result<(), Error> {
    for &topic in INTERNAL_TOPICS {
        if node.catalog().topic(topic.0).is_none() {
            node.amend_catalog(|catalog, is_up| catalog.create_internal_topic(topic, is_up))
                .await?;
        }
    }
    let replica = node.host.replica(LOG).ok_or_else(|| node.not_leader(LOG))?;
    let balanced = node.amend_catalog(|catalog, is_up| {
        let mut change = catalog.balance(is_up);
        // A forgotten node exits, and the catalog could be left without a majority for good.
        (change.removed_nodes).retain(|emptied| !replica.counts_on(emptied.id));
        Ok(change)
    });
    balanced.await.map(drop)
}

fn is_removing(node: &Node) -> bool {
    let catalog = node.catalog();
    (catalog.nodes().values()).any(|node| node.role() == NodeRole::Removing)
}

async fn keep_growing(node: &Node) -> Infallible {
    let mut changes = node.catalog_changes();
    loop {
        let catalog = changes.borrow_and_update().clone();
        let growing = catalog
            .topics()
            .filter_map(|topic| Some(grow(node, topic, topic.growing_to()?)));
        let outcomes = futures_util::future::join_all(growing).await;
        match outcomes.into_iter().find_map(Result::err) {
            Some(error) => {
                tracing::warn!(%error, "cannot add partitions yet");
                sleep(GATHERING).await;
            }
            None => drop(changes.changed().await),
        }
    }
}

async fn grow(node: &Node, topic: &Topic, layout: u32) -> Result<(), Error> {
    // From the first seal until the last, producers wait: so none is made unless all can be.
    node.await_leaders(topic, deadline()).await?;
    let logs: Vec<_> = topic.logs().collect();
    let seals =
        stream::iter(logs).map(|log| node.ask_leader(log, deadline(), Seal { log, layout }));
    let seals = seals.buffered(SEALS_AT_ONCE).map_ok(|seal| seal.offset);
    let seals = seals.try_collect().await?;
    node.amend_catalog(|catalog, _| Ok(catalog.finish_growth(topic.id, seals, node.now_ms())))
        .await
        .map(drop)
}
