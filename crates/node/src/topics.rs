//! Creating, describing, changing and deleting topics.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use stratalog_api::v1::{self, Cursor, partition};
use stratalog_api::{Error, check_name};
use stratalog_engine::catalog::Catalog;
use stratalog_engine::partition::retention::AgeRule;
use stratalog_engine::stored::catalog_request::Kind;
use stratalog_engine::stored::{Topic, TopicKind};
use stratalog_route::retry;
use tokio::time::{Instant, sleep};

use crate::wire::{InspectedLog, TrimPartition};
use crate::{Node, deadline, invalid, random_id};

/// Thousands of partitions take some seconds to start.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const TRIMS_AT_ONCE: usize = 512;

impl Node {
    pub(crate) async fn create_topic(
        &self,
        mut request: v1::CreateTopicRequest,
    ) -> Result<v1::CreateTopicResponse, Error> {
        check_name("topic", &request.name)?;
        let name = request.name.clone();
        if request.request_id.is_empty() {
            request.request_id = random_id();
        }
        let catalog = self.change_catalog(Kind::CreateTopic(request)).await?;
        let topic = catalog.require_topic(&name)?;
        let started = self
            .await_leaders(topic, Instant::now() + START_TIMEOUT)
            .await;
        started.map_err(|error| {
            error
                .with_context(format!("topic {name} was created"))
                .outcome_unknown()
        })?;
        let topic = Some(catalog.describe(topic));
        Ok(v1::CreateTopicResponse { topic })
    }

    /// Waits until each of the topic's logs has had a leader.
    pub(crate) async fn await_leaders(&self, topic: &Topic, give_up: Instant) -> Result<(), Error> {
        for placement in &topic.placements {
            while let Err(error) = self.leader(placement.log) {
                if !error.is_retry_safe() || Instant::now() >= give_up {
                    return Err(error);
                }
                sleep(Duration::from_millis(2)).await;
            }
        }
        Ok(())
    }

    pub(crate) async fn list_topics(
        &self,
        request: v1::ListTopicsRequest,
    ) -> Result<v1::ListTopicsResponse, Error> {
        let catalog = self.listed_catalog().await?;
        let listed = catalog
            .topics()
            .filter(|topic| request.include_internal || !topic.is_internal());
        let topics = listed.map(|topic| catalog.describe(topic)).collect();
        Ok(v1::ListTopicsResponse { topics })
    }

    pub(crate) async fn describe_topic(
        &self,
        request: v1::DescribeTopicRequest,
    ) -> Result<v1::DescribeTopicResponse, Error> {
        let topic = self.topic(&request.name).await?;
        let logs: Vec<_> = topic.logs().collect();
        let inspected = self.inspect(&logs).await;
        let kept_by = kept_by(&topic, &inspected);
        let partitions = (0..).zip(&topic.placements).zip(inspected);
        let partitions = partitions.map(|((partition, placement), log)| v1::Partition {
            partition,
            replicas: placement.nodes().collect(),
            result: Some(match log.error {
                Some(error) => partition::Result::Error(error),
                None => partition::Result::State(v1::PartitionState {
                    leader: log.leader,
                    in_sync: log.in_sync,
                    start_offset: log.bounds.unwrap_or_default().start,
                    end_offset: log.bounds.unwrap_or_default().end,
                    size_bytes: log.size_bytes,
                }),
            }),
        });
        Ok(v1::DescribeTopicResponse {
            topic: Some(self.catalog().describe(&topic)),
            partitions: partitions.collect(),
            kept_by,
        })
    }

    pub(crate) async fn alter_topic(
        &self,
        request: v1::AlterTopicRequest,
    ) -> Result<v1::AlterTopicResponse, Error> {
        let (name, partitions) = (request.name.clone(), request.partitions.unwrap_or(0));
        self.change_catalog(Kind::AlterTopic(request)).await?;
        let grown = || async {
            let mut changes = self.catalog_changes();
            let is_grown = |now: &Arc<Catalog>| {
                now.topic(&name)
                    .is_none_or(|topic| topic.layout >= partitions)
            };
            let _ = changes.wait_for(is_grown).await;
            Ok(self.catalog())
        };
        let catalog = retry(Instant::now() + START_TIMEOUT, grown).await;
        let catalog = catalog.map_err(|error| {
            error.with_context("the partitions are added once all have leaders")
        })?;
        self.spread(&catalog).await;
        let topic = Some(catalog.describe(catalog.require_topic(&name)?));
        Ok(v1::AlterTopicResponse { topic })
    }

    pub(crate) async fn trim_topic(
        &self,
        request: v1::TrimTopicRequest,
    ) -> Result<v1::TrimTopicResponse, Error> {
        let highest = request.partitions.iter().max().copied();
        let topic = self.topic_with(&request.name, highest).await?;
        // Every position is found first, so that a bad one deletes nothing and a retry no more.
        let cuts = self
            .locate_in(&topic, &request.partitions, request.before)
            .await?;
        let trim = |cut: Cursor| {
            let log = topic.log(cut.partition);
            async move {
                let (log, before) = (log?, cut.offset);
                let start = self
                    .ask_leader(log, deadline(), TrimPartition { log, before })
                    .await?;
                Ok::<_, Error>(Cursor {
                    offset: start.offset,
                    ..cut
                })
            }
        };
        let starts = stream::iter(cuts)
            .map(trim)
            .buffered(TRIMS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(v1::TrimTopicResponse { starts })
    }

    pub(crate) async fn delete_topic(
        &self,
        request: v1::DeleteTopicRequest,
    ) -> Result<v1::DeleteTopicResponse, Error> {
        let catalog = self.fresh_catalog().await?;
        let topic = catalog.require_topic(&request.name)?;
        if topic.is_internal() {
            return Err(invalid(format!("{} is the broker's own topic", topic.name)));
        }
        self.change_catalog(Kind::DeleteTopic(topic.id)).await?;
        Ok(v1::DeleteTopicResponse {})
    }

    pub(crate) async fn routes(
        &self,
        request: v1::GetRoutesRequest,
    ) -> Result<v1::GetRoutesResponse, Error> {
        let topic = self.topic(&request.topic).await?;
        let leader = |log| self.mesh().leader(log).unwrap_or(self.id);
        let catalog = self.catalog();
        let nodes = catalog
            .nodes()
            .values()
            .filter(|node| !node.address.is_empty());
        Ok(v1::GetRoutesResponse {
            leaders: topic.logs().map(leader).collect(),
            addresses: nodes.map(|node| (node.id, node.address.clone())).collect(),
            node: self.id,
        })
    }
}

/// Why the oldest records are still there.
fn kept_by(topic: &Topic, partitions: &[InspectedLog]) -> Vec<String> {
    let held = || {
        let bounds = partitions
            .iter()
            .filter_map(|log| Some((log.bounds?, &log.pins)));
        bounds.filter(|(bounds, _)| bounds.start < bounds.end)
    };
    let mut reasons = std::collections::BTreeSet::new();
    let rule = AgeRule::from(topic.retention);
    if topic.kind() != TopicKind::Records || held().next().is_none() {
        return Vec::new();
    }
    if rule.age_ms > 0 {
        let age = stratalog_api::duration_text(rule.age_ms);
        reasons.insert(format!("age: records stay for {age}"));
    }
    for (bounds, pins) in held().filter(|_| rule.waits_for_groups) {
        if pins.iter().all(|pin| pin.ephemeral) {
            let reason = "no group: records stay until the topic has one, and it has read them";
            reasons.insert(reason.into());
        } else if let Some(pin) = pins.iter().min_by_key(|pin| pin.offset)
            && pin.offset < bounds.end
        {
            let group = &pin.group_name;
            reasons.insert(format!("group {group}: it has not finished with them"));
        }
    }
    reasons.into_iter().collect()
}
