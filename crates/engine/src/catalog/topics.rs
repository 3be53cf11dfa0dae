//! Creating, changing and finding topics.

use stratalog_api::v1::{self, Compression, ErrorReason, retention::Rule};
use stratalog_api::{Error, check_name, defaults, limits};

use super::{Catalog, IsUp, REPLIES, invalid, not_now};
use crate::stored::{CatalogChange, NodeRole, PastLayout, Placement, Topic, TopicKind};

const DEFAULT_PARTITIONS: u32 = 4;
const DEFAULT_REPLICAS: u32 = 3;

impl Topic {
    pub fn is_internal(&self) -> bool {
        self.name.starts_with("__")
    }

    /// How long its partitions remember a record id.
    pub fn id_window_ms(&self) -> u64 {
        self.dedup_window_ms.unwrap_or(defaults::DEDUP_WINDOW_MS)
    }

    /// The log of a partition that takes records.
    pub fn log(&self, partition: u32) -> Result<u32, Error> {
        if partition < self.layout {
            return Ok(self.placements[partition as usize].log);
        }
        let message = format!(
            "topic {} has no partition {partition}; its partitions are 0 to {}",
            self.name,
            self.layout - 1
        );
        Err(Error::new(ErrorReason::PartitionNotFound, message))
    }

    /// The logs of the partitions that take records.
    pub fn logs(&self) -> impl Iterator<Item = u32> {
        let placements = self.placements.iter().take(self.layout as usize);
        placements.map(|placement| placement.log)
    }

    /// The layout that it will have once its partitions are sealed, while some are being added.
    pub fn growing_to(&self) -> Option<u32> {
        Some(self.placements.len() as u32).filter(|&count| count > self.layout)
    }

    /// The layout that came after `layout`, if one has.
    pub fn layout_after(&self, layout: u32) -> Option<u32> {
        let past = self.past_layouts.iter().map(|past| past.layout);
        past.chain([self.layout]).find(|&later| later > layout)
    }

    /// The oldest layout under which a request that is sent again now may have been stored.
    pub fn oldest_retried_layout(&self, now_ms: u64) -> u32 {
        let window = limits::RETRY_WINDOW.as_millis() as u64;
        let mut past = self.past_layouts.iter();
        let recent = past.find(|past| past.ended_ms + window >= now_ms);
        recent.map_or(self.layout, |past| past.layout)
    }
}

impl Catalog {
    /// The topic, or an error that suggests the nearest name.
    pub fn require_topic(&self, name: &str) -> Result<&std::sync::Arc<Topic>, Error> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        check_name("topic", name)?;
        Err(self.no_topic(name, &|_| true))
    }

    /// A topic's settings, as users see them.
    pub fn describe(&self, topic: &Topic) -> v1::Topic {
        v1::Topic {
            name: topic.name.clone(),
            id: topic.id,
            partitions: topic.layout,
            replicas: self.replicas_wanted(topic),
            retention: topic.retention,
            max_bytes: topic.max_bytes,
            compression: topic.compression().max(Compression::None).into(),
            dedup_window_ms: topic.id_window_ms(),
        }
    }

    /// The nodes that are not on their way out.
    pub fn staying_nodes(&self) -> u32 {
        let nodes = self.nodes.values();
        nodes
            .filter(|node| node.role() != NodeRole::Removing)
            .count() as u32
    }

    pub(super) fn replicas_wanted(&self, topic: &Topic) -> u32 {
        let nodes = self.staying_nodes();
        // A cluster that shrinks to two nodes keeps the two copies it can.
        let copies = |first: &Placement| first.replicas.len() + usize::from(first.lacks_replica);
        let placed = topic.placements.first().map_or(1, copies);
        match topic.replicas {
            0 if nodes >= DEFAULT_REPLICAS => DEFAULT_REPLICAS,
            0 => nodes.min(placed as u32),
            replicas => replicas,
        }
    }

    pub(super) fn create_topic(
        &self,
        request: v1::CreateTopicRequest,
        is_up: IsUp,
    ) -> Result<CatalogChange, Error> {
        check_name("topic", &request.name)?;
        if let Some(topic) = self.topic(&request.name) {
            let is_retry = !request.request_id.is_empty() && topic.request_id == request.request_id;
            if request.if_not_exists || is_retry {
                return Ok(CatalogChange::default());
            }
            let message = format!("topic {} already exists", request.name);
            return Err(Error::new(ErrorReason::TopicExists, message));
        }
        check_request_id(&request.request_id)?;
        let topic = Topic {
            name: request.name,
            replicas: self.check_replicas(request.replicas)?,
            retention: check_retention(request.retention)?,
            max_bytes: request.max_bytes,
            compression: check_compression(request.compression)?.unwrap_or_default(),
            dedup_window_ms: check_dedup_window(request.dedup_window_ms)?,
            request_id: request.request_id,
            ..Topic::default()
        };
        match request.partitions {
            0 => self.add_topic(topic, DEFAULT_PARTITIONS, is_up),
            partitions => self.add_topic(topic, partitions, is_up),
        }
    }

    /// Creates one of the broker's own topics, unless it exists.
    pub fn create_internal_topic(
        &self,
        (name, kind, partitions): (&str, TopicKind, u32),
        is_up: IsUp,
    ) -> Result<CatalogChange, Error> {
        if self.topic(name).is_some() {
            return Ok(CatalogChange::default());
        }
        // No group reads replies, and none is wanted after its request's last try.
        let rule = Some(Rule::MaxAgeMs(limits::RETRY_WINDOW.as_millis() as u64));
        let topic = Topic {
            name: name.into(),
            kind: kind.into(),
            retention: (name == REPLIES).then_some(v1::Retention { rule }),
            ..Topic::default()
        };
        self.add_topic(topic, partitions, is_up)
    }

    fn add_topic(&self, mut topic: Topic, count: u32, is_up: IsUp) -> Result<CatalogChange, Error> {
        topic.id = u64::from(self.last_log) + 1;
        topic.layout = count;
        self.add_partitions(&mut topic, count, is_up)?;
        Ok(CatalogChange::of_topic(topic))
    }

    fn add_partitions(&self, topic: &mut Topic, count: u32, is_up: IsUp) -> Result<(), Error> {
        if count > limits::PARTITIONS {
            let limit = limits::PARTITIONS;
            return Err(over_limit(format!(
                "a topic has at most {limit} partitions, not {count}"
            )));
        }
        if self.last_log.checked_add(count + 1).is_none() {
            return Err(over_limit(
                "this cluster has used all its log numbers".into(),
            ));
        }
        self.place_partitions(topic, count, is_up);
        Ok(())
    }

    pub(super) fn alter_topic(
        &self,
        request: v1::AlterTopicRequest,
        is_up: IsUp,
    ) -> Result<CatalogChange, Error> {
        let before = self.require_topic(&request.name)?;
        if before.kind() != TopicKind::Records {
            return Err(invalid(format!(
                "{} is the broker's own topic",
                before.name
            )));
        }
        let mut topic = Topic::clone(before);
        if request.retention.is_some() {
            topic.retention = check_retention(request.retention)?;
        }
        topic.max_bytes = request.max_bytes.unwrap_or(topic.max_bytes);
        topic.compression = check_compression(request.compression)?.unwrap_or(topic.compression);
        topic.dedup_window_ms =
            check_dedup_window(request.dedup_window_ms)?.or(topic.dedup_window_ms);
        if let Some(replicas) = request.replicas {
            topic.replicas = self.check_replicas(replicas)?;
        }
        let placed = topic.placements.len() as u32;
        match request.partitions.filter(|&count| count != placed) {
            None => {}
            Some(count) if count < placed => {
                return Err(invalid(format!(
                    "topic {} has {placed} partitions, and partitions cannot be removed",
                    topic.name
                )));
            }
            Some(_) if topic.is_internal() => {
                return Err(invalid("the broker's own topics keep their partitions"));
            }
            Some(_) if topic.growing_to().is_some() => {
                let name = &topic.name;
                return Err(not_now(format!(
                    "topic {name} is still growing to {placed} partitions; wait for that first"
                )));
            }
            Some(count) => self.add_partitions(&mut topic, count, is_up)?,
        }
        Ok(match topic == **before {
            true => CatalogChange::default(),
            false => CatalogChange::of_topic(topic),
        })
    }

    /// Puts added partitions to use, now that the old ones were sealed at `seals`.
    pub fn finish_growth(&self, topic: u64, seals: Vec<u64>, now_ms: u64) -> CatalogChange {
        let topic = self.topics.get(&topic);
        let topic = topic.filter(|topic| topic.layout as usize == seals.len());
        let Some((topic, layout)) = topic.zip(topic.and_then(|topic| topic.growing_to())) else {
            return CatalogChange::default();
        };
        let mut topic = Topic::clone(topic);
        topic.past_layouts.push(PastLayout {
            layout: std::mem::replace(&mut topic.layout, layout),
            seals,
            ended_ms: now_ms,
        });
        CatalogChange::of_topic(topic)
    }

    fn check_replicas(&self, replicas: u32) -> Result<u32, Error> {
        let nodes = self.staying_nodes();
        if replicas > nodes {
            return Err(not_now(format!(
                "{replicas} replicas need {replicas} nodes, and the cluster has {nodes}"
            )));
        }
        Ok(replicas)
    }
}

pub(super) fn check_request_id(id: &str) -> Result<(), Error> {
    let limit = limits::PRODUCER_ID_BYTES;
    match id.len() > limit {
        true => Err(over_limit(format!(
            "a request id has at most {limit} bytes"
        ))),
        false => Ok(()),
    }
}

fn check_compression(number: i32) -> Result<Option<i32>, Error> {
    match Compression::try_from(number) {
        Ok(Compression::Unspecified) => Ok(None),
        Ok(_) => Ok(Some(number)),
        Err(_) => Err(invalid(format!(
            "there is no compression {number}; use none, lz4 or zstd"
        ))),
    }
}

fn check_dedup_window(window_ms: Option<u64>) -> Result<Option<u64>, Error> {
    match window_ms.map(u128::from) > Some(limits::LONGEST_DEDUP_WINDOW.as_millis()) {
        true => Err(over_limit(
            "record ids are remembered for at most 7 days".into(),
        )),
        false => Ok(window_ms),
    }
}

fn check_retention(retention: Option<v1::Retention>) -> Result<Option<v1::Retention>, Error> {
    match retention.and_then(|retention| retention.rule) {
        Some(Rule::MaxAgeMs(0)) => Err(invalid(
            "a retention of 0 would delete every record at once",
        )),
        Some(_) => Ok(retention),
        None => Ok(None),
    }
}

fn over_limit(message: String) -> Error {
    Error::new(ErrorReason::LimitExceeded, message)
}
