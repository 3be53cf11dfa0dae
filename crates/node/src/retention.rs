//! Deleting the records that a topic's settings no longer keep, in the partitions this node leads.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stratalog_api::Error;
use stratalog_engine::partition::retention::{AgeRule, fair_share};
use stratalog_engine::stored::{Topic, Trim};

use crate::machines::Hosted;
use crate::partition::Partition;
use crate::{Node, storage_error};

const EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;

pub(crate) async fn enforce(node: Node) {
    loop {
        tokio::time::sleep(EVERY).await;
        node.remainders.clear();
        node.frames.sweep();
        for topic in node.catalog().topics() {
            // A leader that has lost its majority would otherwise hold up the other topics.
            let _ = tokio::time::timeout(EVERY * 10, enforce_on(&node, topic)).await;
        }
    }
}

async fn enforce_on(node: &Node, topic: &Topic) {
    let (rule, now_ms) = (AgeRule::from(topic.retention), node.now_ms());
    let held = topic
        .logs()
        .filter_map(|log| node.machines.get_as::<Partition>(log));
    let led: Vec<_> = held.filter(|partition| partition.leads()).collect();
    let share = share_of(node, topic, &led).await;
    let due = led.into_iter().filter_map(|partition| {
        let window_ms = topic.id_window_ms();
        partition.forget_old_ids(window_ms);
        let cutoff_ms =
            partition.with_state(|state| state.expiry(state.keeping_ids(rule, window_ms), now_ms));
        (cutoff_ms.is_some() || share.is_some()).then_some((partition, cutoff_ms))
    });
    let mut due: Vec<_> = due.collect();
    if rule.waits_for_groups {
        wait_for_pins(node, topic, &mut due).await;
    }
    let trim = async |(partition, cutoff_ms): (Arc<Partition>, Option<u64>)| {
        if let Err(error) = trim(&partition, rule, cutoff_ms, share).await {
            tracing::debug!(%error, "retention tries partition {} again later", partition.partition);
        }
    };
    stream::iter(due).for_each_concurrent(AT_ONCE, trim).await;
}

/// Takes the cutoff from each added partition that some group of the topic has yet to pin. Until
/// then, the groups that got there first would look like all of them.
async fn wait_for_pins(node: &Node, topic: &Topic, due: &mut [(Arc<Partition>, Option<u64>)]) {
    let first_added = (topic.past_layouts.first()).map_or(topic.layout, |past| past.layout);
    let added = due
        .iter_mut()
        .filter(|(partition, cutoff_ms)| partition.partition >= first_added && cutoff_ms.is_some());
    let added: Vec<_> = added.collect();
    if added.is_empty() {
        return;
    }
    let oldest = node.inspect(&[topic.placements[0].log]).await.remove(0);
    for (partition, cutoff_ms) in added {
        let is_pinned = partition.with_state(|state| state.has_groups_of(&oldest.pins));
        cutoff_ms.take_if(|_| oldest.error.is_some() || !is_pinned);
    }
}

/// The bytes that one partition may keep, if the topic is over its size.
async fn share_of(node: &Node, topic: &Topic, led: &[Arc<Partition>]) -> Option<u64> {
    let even = topic.max_bytes / u64::from(topic.layout);
    let is_large = |partition: &Arc<Partition>| {
        partition
            .records()
            .is_ok_and(|records| records.size() > even)
    };
    if topic.max_bytes == 0 || !led.iter().any(is_large) {
        return None;
    }
    let logs: Vec<_> = topic.logs().collect();
    let sizes = node
        .inspect(&logs)
        .await
        .into_iter()
        .map(|log| log.size_bytes);
    fair_share(sizes.collect(), topic.max_bytes)
}

async fn trim(
    partition: &Partition,
    rule: AgeRule,
    cutoff_ms: Option<u64>,
    share: Option<u64>,
) -> Result<(), Error> {
    if let Some(oldest_ms) = cutoff_ms {
        let start = partition
            .offset_at_time(oldest_ms, partition.bounds())
            .await?;
        partition
            .trim(Trim { start, oldest_ms }, rule.waits_for_groups)
            .await?;
    }
    if let Some(share) = share
        && let Some(start) = partition
            .records()?
            .offset_keeping(share)
            .await
            .map_err(storage_error)?
    {
        let wanted = Trim {
            start: start.0,
            oldest_ms: 0,
        };
        partition.trim(wanted, false).await?;
    }
    Ok(())
}
