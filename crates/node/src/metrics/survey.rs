//! The whole cluster's topics and groups at a glance, for the console's charts.

use futures_util::future::BoxFuture;
use stratalog_api::v1;

use crate::Node;

/// Sums over the partitions of a topic whose leaders answered.
#[derive(Default)]
pub struct TopicSums {
    pub id: u64,
    pub start_offsets: u64,
    pub end_offsets: u64,
    pub size_bytes: u64,
    /// Partitions that are left out of the sums.
    pub unavailable: u32,
    pub under_replicated: u32,
}

impl Node {
    /// Every topic, and every group if they can be listed. It judges no caller, so a front end shows
    /// of it only what a caller's own listing has.
    pub fn survey(&self) -> BoxFuture<'_, (Vec<TopicSums>, Option<Vec<v1::GroupSummary>>)> {
        Box::pin(async {
            let groups = self.list_groups(v1::ListGroupsRequest::default());
            let (topics, groups) = tokio::join!(self.sum_topics(), groups);
            (topics, groups.ok().map(|listed| listed.groups))
        })
    }

    async fn sum_topics(&self) -> Vec<TopicSums> {
        let catalog = self.catalog();
        let logs: Vec<_> = catalog.topics().flat_map(|topic| topic.logs()).collect();
        let mut inspected = self.inspect(&logs).await.into_iter();
        let mut topics = Vec::new();
        for topic in catalog.topics() {
            let mut sums = TopicSums {
                id: topic.id,
                ..TopicSums::default()
            };
            for (at, log) in inspected.by_ref().take(topic.logs().count()).enumerate() {
                let Some(bounds) = log.bounds else {
                    sums.unavailable += 1;
                    continue;
                };
                sums.start_offsets += bounds.start;
                sums.end_offsets += bounds.end;
                sums.size_bytes += log.size_bytes;
                let wanted = topic.placements[at].replicas.len();
                sums.under_replicated += u32::from(log.in_sync.len() < wanted);
            }
            topics.push(sums);
        }
        topics
    }
}
