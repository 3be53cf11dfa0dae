//! Consumer groups on replicated logs.
//!
//! A group lives in the shard that its name hashes to, and that shard's leader decides everything
//! about it. The leader grants offsets; the node that a consumer talks to reads the records, from its
//! own replica if it has one.

mod admin;
mod bounds;
mod bury;
mod deliver;
mod enroll;
mod frames;
mod leader;
mod leasing;
mod pins;
mod readings;
mod scan;
mod shard;
mod subscription;
mod trace;
mod view;

use std::sync::Arc;

use stratalog_api::v1::ErrorReason;
use stratalog_api::{Error, partition_for_key};
use stratalog_engine::catalog::Catalog;
use stratalog_engine::group::{Source, check_group_name};
use stratalog_engine::stored::Topic;
use stratalog_raft::LogNumber;

pub(crate) use frames::FrameCache;
pub(crate) use readings::{GroupReading, Heads};
pub(crate) use shard::Shard;
pub(crate) use subscription::BusyStreams;
pub(crate) use view::{View, keep_view};

use self::leader::Leader;
use crate::calls::Call;
use crate::{Node, deadline};

pub(crate) const TOPIC: &str = "__groups";
pub(crate) const SHARDS: u32 = 4;

impl Node {
    async fn shards(&self) -> Result<Arc<Topic>, Error> {
        self.topic(TOPIC)
            .await
            .map_err(|error| match error.reason() {
                ErrorReason::TopicNotFound => {
                    Error::new(ErrorReason::Unavailable, "the cluster is still starting")
                }
                _ => error,
            })
    }

    async fn shard_of(&self, group: &str) -> Result<LogNumber, Error> {
        check_group_name(group)?;
        let shards = self.shards().await?;
        shards.log(partition_for_key(group.as_bytes(), shards.layout))
    }

    /// Has the leader of a group's shard answer `call`, which must be safe to repeat.
    pub(crate) async fn ask_group<C: Call>(&self, group: &str, call: C) -> Result<C::Reply, Error> {
        self.ask_leader(self.shard_of(group).await?, deadline(), call)
            .await
    }

    /// This node as the leader of a group's shard.
    async fn group_leader(&self, group: &str) -> Result<Arc<Leader>, Error> {
        self.machine::<Shard>(self.shard_of(group).await?)?.leader()
    }
}

fn log_of(catalog: &Catalog, source: Source) -> Result<LogNumber, Error> {
    let topic = catalog.topic_by_id(source.topic);
    let placement = topic.and_then(|topic| topic.placements.get(source.partition as usize));
    placement
        .map(|placement| placement.log)
        .ok_or_else(|| match catalog.is_deleted(source.topic) {
            true => Error::new(ErrorReason::TopicNotFound, "the topic was deleted"),
            false => Error::new(
                ErrorReason::Unavailable,
                "this node has yet to learn of the topic",
            ),
        })
}

fn not_found(group: &str) -> Error {
    let message = format!("there is no group {group}");
    Error::new(ErrorReason::GroupNotFound, message)
}
