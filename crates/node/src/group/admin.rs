//! Operators' calls on one group, each answered by the leader of its shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stratalog_api::v1::position::At;
use stratalog_api::v1::{self, DeadReason, ErrorReason, Position};
use stratalog_api::{Error, Records};
use stratalog_engine::group::{Source, Target, check_settings, in_force};
use stratalog_engine::stored::{DeadLetterSelector, GroupTopic, RedrivePass};
use tokio::time::{Instant, timeout};

use super::frames::{Found, Purpose, Reader};
use super::leader::Leader;
use crate::calls::Call;
use crate::wire::{GroupReach, LookUpGroup};
use crate::{Node, deadline, invalid, random_id};

const KEY_BYTES_SHOWN: usize = 256;
/// How long describing waits for records' keys and times.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A redrive reads the whole dead-letter topic before it answers.
const REDRIVE_TIMEOUT: Duration = Duration::from_secs(600);

impl Node {
    pub(crate) async fn create_group(
        &self,
        mut request: v1::CreateGroupRequest,
    ) -> Result<v1::CreateGroupResponse, Error> {
        if request.request_id.is_empty() {
            request.request_id = random_id();
        }
        self.ask_group(&request.name.clone(), request).await
    }

    pub(crate) async fn describe_group(
        &self,
        request: v1::DescribeGroupRequest,
    ) -> Result<v1::DescribeGroupResponse, Error> {
        self.ask_group(&request.name.clone(), request).await
    }

    pub(crate) async fn alter_group(
        &self,
        request: v1::AlterGroupRequest,
    ) -> Result<v1::AlterGroupResponse, Error> {
        self.ask_group(&request.name.clone(), request).await
    }

    pub(crate) async fn seek_group(
        &self,
        request: v1::SeekGroupRequest,
    ) -> Result<v1::SeekGroupResponse, Error> {
        self.ask_group(&request.name.clone(), request).await
    }

    pub(crate) async fn skip_records(
        &self,
        request: v1::SkipRecordsRequest,
    ) -> Result<v1::SkipRecordsResponse, Error> {
        self.ask_group(&request.name.clone(), request).await
    }

    pub(crate) async fn redrive_group(
        &self,
        request: v1::RedriveGroupRequest,
    ) -> Result<v1::RedriveGroupResponse, Error> {
        // Describing waits only the usual time for a leader.
        let name = request.name.clone();
        self.describe_group(v1::DescribeGroupRequest { name })
            .await?;
        let shard = self.shard_of(&request.name).await?;
        self.ask_leader(shard, Instant::now() + REDRIVE_TIMEOUT, request)
            .await
    }

    pub(crate) async fn delete_group(
        &self,
        request: v1::DeleteGroupRequest,
    ) -> Result<v1::DeleteGroupResponse, Error> {
        self.ask_group(&request.name.clone(), request).await
    }

    async fn led_group(&self, name: &str) -> Result<(Arc<Leader>, u64), Error> {
        let leader = self.group_leader(name).await?;
        let id = leader.require(name).await?;
        Ok((leader, id))
    }

    /// Fills in what only the records can tell.
    async fn add_glances(&self, group: &mut v1::DescribeGroupResponse) {
        for blocker in &mut group.blockers {
            let seen = self
                .glance(&blocker.topic, blocker.partition, blocker.offset)
                .await;
            blocker.key = seen.and_then(|(_, key)| key);
        }
        for lane in group.partitions.iter_mut().filter(|lane| lane.lag > 0) {
            let seen = self
                .glance(&lane.topic, lane.partition, lane.committed_offset)
                .await;
            lane.oldest_time_ms = seen.map(|(time, _)| time);
        }
    }

    /// A record's append time and the start of its key, if it can be read.
    async fn glance(
        &self,
        topic: &str,
        partition: u32,
        offset: u64,
    ) -> Option<(u64, Option<Bytes>)> {
        let (log, run) = (
            self.catalog().topic(topic)?.log(partition).ok()?,
            offset..offset + 1,
        );
        let Ok(Found::Frame(frame)) = Reader::new(self, log, Purpose::Pick).find(&run).await else {
            return None;
        };
        let key = Records::new(frame.get(&run)).next()?.key();
        let key = key.map(|key| Bytes::copy_from_slice(&key[..key.len().min(KEY_BYTES_SHOWN)]));
        Some((frame.append_time_ms, key))
    }
}

impl Leader {
    /// The group's topic called `name`, or all of them if it is empty.
    fn topics(&self, id: u64, name: &str) -> Result<Vec<GroupTopic>, Error> {
        let mut topics = self.peek(id, |live| live.group.ledger().definition().topics.clone())?;
        topics.retain(|topic| name.is_empty() || topic.name == name);
        if topics.is_empty() && !name.is_empty() {
            let message = format!("the group does not read a topic called {name:?}");
            return Err(Error::new(ErrorReason::TopicNotFound, message));
        }
        Ok(topics)
    }

    /// The consumer that an operator named, if any, which must have a position of its own.
    fn reader<'a>(&self, id: u64, name: &'a str) -> Result<Option<&'a str>, Error> {
        if name.is_empty() {
            return Ok(None);
        }
        self.peek(id, |live| live.group.check_reader(name))?
            .map(|()| Some(name))
    }
}

impl Call for LookUpGroup {
    type Reply = GroupReach;

    async fn serve(self, node: Node) -> Result<GroupReach, Error> {
        let (leader, id) = node.led_group(&self.name).await?;
        leader.peek(id, |live| {
            let ledger = live.group.ledger();
            let topics = ledger.definition().topics.iter();
            GroupReach {
                topics: topics.map(|topic| topic.name.clone()).collect(),
                dead_letter_topic: ledger.settings().dead_letter_topic().to_owned(),
                max_backlog: ledger.settings().max_backlog(),
            }
        })
    }
}

impl Call for v1::DescribeGroupRequest {
    type Reply = v1::DescribeGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let (leader, id) = node.led_group(&self.name).await?;
        leader.catch_up(id).await?;
        let mut group = leader.peek(id, |live| live.group.describe())?;
        leader.confirmed().await?;
        let _ = timeout(LOOKUP_TIMEOUT, node.add_glances(&mut group)).await;
        Ok(group)
    }
}

impl Call for v1::AlterGroupRequest {
    type Reply = v1::AlterGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let change = self.settings.unwrap_or_default();
        check_settings(&change)?;
        let (leader, id) = node.led_group(&self.name).await?;
        let _held = leader.lock(&self.name).await;
        if change.dead_letter_topic.is_some() {
            let (topics, settings) = (leader.topics(id, "")?, in_force(&self.name, &change));
            let topics: Vec<_> = topics.iter().map(|topic| topic.name.as_str()).collect();
            node.check_no_cycle(&self.name, &topics, settings.dead_letter_topic())
                .await?;
            node.dead_letter_topic(settings.dead_letter_topic()).await?;
        }
        let moves_limit = change.max_backlog.is_some() || change.overflow != 0;
        let group = leader.step(id, |live| {
            live.group
                .alter(change)
                .map(|()| live.group.ledger().to_group())
        })?;
        leader.confirmed().await?;
        if moves_limit {
            leader.update_pins(id, deadline()).await?;
            leader.peek(id, |live| live.pinned.hurry())?;
        }
        Ok(v1::AlterGroupResponse {
            group: Some(group?),
        })
    }
}

impl Call for v1::SeekGroupRequest {
    type Reply = v1::SeekGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        if self.to.is_none() {
            return Err(invalid("a seek needs a position to go to"));
        }
        let (leader, id) = node.led_group(&self.name).await?;
        let _held = leader.lock(&self.name).await;
        let reader = leader.reader(id, &self.consumer)?;
        let mut to = BTreeMap::new();
        for topic in leader.topics(id, &self.topic)? {
            let topic = node.topic(&topic.name).await?;
            for cursor in node.locate_in(&topic, &self.partitions, self.to).await? {
                to.insert(
                    Source {
                        topic: topic.id,
                        partition: cursor.partition,
                    },
                    cursor.offset,
                );
            }
        }
        if !self.dry_run {
            leader.lower_pins(id, &to).await?;
        }
        let moves = leader.step(id, |live| {
            live.pinned.hurry();
            live.group.seek(&to, reader, self.dry_run)
        })?;
        leader.confirmed().await?;
        Ok(v1::SeekGroupResponse { moves })
    }
}

impl Call for v1::SkipRecordsRequest {
    type Reply = v1::SkipRecordsResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let (leader, id) = node.led_group(&self.name).await?;
        let topics = leader.topics(id, &self.topic)?;
        let has = |partition: u32| {
            topics
                .iter()
                .any(|topic| (partition as usize) < topic.starts.len())
        };
        if let Some(partition) = self.partition.filter(|&partition| !has(partition)) {
            let message = format!("the group reads no partition {partition}");
            return Err(Error::new(ErrorReason::PartitionNotFound, message));
        }
        let target = Target {
            topic: topics
                .first()
                .filter(|_| !self.topic.is_empty())
                .map(|topic| topic.id),
            partition: self.partition,
            reader: leader.reader(id, &self.consumer)?,
        };
        leader.catch_up(id).await?;
        let skipped = leader.step(id, |live| live.group.skip(target, self.offset))?;
        leader.confirmed().await?;
        Ok(v1::SkipRecordsResponse { skipped: skipped? })
    }
}

impl Call for v1::RedriveGroupRequest {
    type Reply = v1::RedriveGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let is_reason = |&reason: &i32| reason != 0 && DeadReason::try_from(reason).is_ok();
        if !self.reasons.iter().all(is_reason) {
            return Err(invalid(
                "a reason is one of rejected, expired, overflow and attempts",
            ));
        }
        let (leader, id) = node.led_group(&self.name).await?;
        let (definition, dead_letters) = leader.peek(id, |live| {
            let ledger = live.group.ledger();
            (
                ledger.definition().clone(),
                ledger.settings().dead_letter_topic().to_owned(),
            )
        })?;
        let topic = node.dead_letter_topic(&dead_letters).await?;
        leader.await_dead_letters(id, &topic).await?;
        let ends = node
            .locate_in(
                &topic,
                &[],
                Some(Position {
                    at: Some(At::FromEnd(0)),
                }),
            )
            .await?;
        let pass = RedrivePass {
            topic: topic.id,
            ends: ends.iter().map(|end| end.offset).collect(),
            reasons: self.reasons,
            since_ms: self.since_ms,
            until_ms: self.until_ms,
        };
        let redrives = [definition.redrives, vec![pass.clone()]].concat();
        let selector = DeadLetterSelector {
            group: self.name,
            redrives,
            ..Default::default()
        };

        let (mut found, mut redriven) = (BTreeMap::new(), 0);
        for end in ends {
            let mut reader = Reader::new(&node, topic.log(end.partition)?, Purpose::Pick);
            let mut from = Some(0);
            while let Some(start) = from {
                let visit = reader.visit(start..end.offset, |frame, part| {
                    for (offset, letter) in part.clone().zip(Records::new(frame.get(&part))) {
                        let owner =
                            selector.owner(letter, end.partition, offset, frame.append_time_ms);
                        let is_read = |&(origin, _): &(&str, _)| {
                            definition.topics.iter().any(|topic| topic.name == origin)
                        };
                        if let Some((origin, consumer)) = owner.filter(is_read) {
                            found
                                .entry((origin.to_owned(), consumer.to_owned(), end.partition))
                                .or_insert(offset);
                            redriven += 1;
                        }
                    }
                    true
                });
                from = visit.await?.1;
            }
        }
        if redriven > 0 {
            let _held = leader.lock(&selector.group).await;
            leader.gain(id, |group| group.redrive(pass, &found));
            leader.update_pins(id, deadline()).await?;
        }
        leader.confirmed().await?;
        Ok(v1::RedriveGroupResponse { redriven })
    }
}

impl Call for v1::DeleteGroupRequest {
    type Reply = v1::DeleteGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let (leader, id) = node.led_group(&self.name).await?;
        let _held = leader.lock(&self.name).await;
        match leader.reader(id, &self.consumer)? {
            Some(reader) => leader.step(id, |live| live.group.drop_reader(reader))?,
            None => leader.unpin_and_delete(id, |_| true).await?,
        }
        leader.committed().await?;
        Ok(v1::DeleteGroupResponse {})
    }
}
