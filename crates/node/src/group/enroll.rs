//! Creating groups and giving them topics, for operators and for first consumers alike.

use std::collections::BTreeSet;
use std::sync::Arc;

use stratalog_api::Error;
use stratalog_api::v1::position::At;
use stratalog_api::v1::{self, ErrorReason, GroupMode, NewGroup, Position};
use stratalog_engine::group::{Ledger, MemberId, check_settings, in_force};
use stratalog_engine::stored::{GroupDefinition, GroupMember, GroupTopic, Topic};

use super::leader::Leader;
use super::not_found;
use crate::calls::Call;
use crate::fetch::require_records;
use crate::{Node, invalid};

impl Node {
    async fn topics_named(&self, names: &[String]) -> Result<Vec<Arc<Topic>>, Error> {
        let mut topics = Vec::new();
        for name in names.iter().collect::<BTreeSet<_>>() {
            let topic = self.topic(name).await?;
            require_records(&topic)?;
            topics.push(topic);
        }
        Ok(topics)
    }

    async fn starts(
        &self,
        topics: &[Arc<Topic>],
        from: Option<Position>,
        is_ephemeral: bool,
    ) -> Result<Vec<GroupTopic>, Error> {
        let end = is_ephemeral.then_some(Position {
            at: Some(At::FromEnd(0)),
        });
        let mut started = Vec::new();
        for topic in topics {
            let cursors = self.locate_in(topic, &[], from.or(end)).await?;
            let starts = cursors.iter().map(|cursor| cursor.offset).collect();
            started.push(GroupTopic {
                id: topic.id,
                name: topic.name.clone(),
                starts,
            });
        }
        Ok(started)
    }

    /// Refuses to let `group` read `topics` if its dead letters could come back to one of them.
    pub(super) async fn check_no_cycle(
        &self,
        group: &str,
        topics: &[&str],
        dead_letters: &str,
    ) -> Result<(), Error> {
        let others = match self.catalog().topic(dead_letters) {
            Some(_) => {
                self.list_groups(v1::ListGroupsRequest::default())
                    .await?
                    .groups
            }
            None => Vec::new(),
        };
        let others: Vec<_> = others
            .into_iter()
            .filter_map(|summary| summary.group)
            .collect();
        let (mut seen, mut reached) = (BTreeSet::new(), vec![dead_letters]);
        while let Some(topic) = reached.pop() {
            if topics.contains(&topic) {
                return Err(invalid(format!(
                    "the dead letters of group {group} would go to {dead_letters} and come back to it \
                     through {topic}: read them with another group, or name another dead-letter topic"
                )));
            }
            let readers = others.iter().filter(|other| {
                other.name != group && other.topics.iter().any(|read| read == topic)
            });
            let targets =
                readers.filter_map(|other| other.settings.as_ref()?.dead_letter_topic.as_deref());
            reached.extend(targets.filter(|&target| seen.insert(target)));
        }
        Ok(())
    }
}

fn names_of(topics: &[Arc<Topic>]) -> Vec<&str> {
    topics.iter().map(|topic| topic.name.as_str()).collect()
}

fn lacking(ledger: &Ledger, topics: &[Arc<Topic>]) -> Vec<Arc<Topic>> {
    let read = &ledger.definition().topics;
    let lacking = topics
        .iter()
        .filter(|topic| !read.iter().any(|read| read.id == topic.id));
    lacking.cloned().collect()
}

impl Leader {
    /// Creates a group that does not exist. The caller holds its lock.
    async fn found(
        self: &Arc<Self>,
        name: &str,
        topics: &[Arc<Topic>],
        new: &NewGroup,
        request_id: String,
    ) -> Result<u64, Error> {
        let settings = new.settings.clone().unwrap_or_default();
        check_settings(&settings)?;
        let in_force = in_force(name, &settings);
        self.node
            .check_no_cycle(name, &names_of(topics), in_force.dead_letter_topic())
            .await?;
        let topics = self.node.starts(topics, new.from, new.ephemeral).await?;
        // An ephemeral group leaves no topic behind, unless it has dead letters.
        if !new.ephemeral {
            self.node
                .dead_letter_topic(in_force.dead_letter_topic())
                .await?;
        }
        let id = self.create(GroupDefinition {
            name: name.to_owned(),
            topics,
            settings: Some(settings),
            ephemeral: new.ephemeral,
            request_id,
            redrives: Vec::new(),
        });
        self.place_pins(id).await?;
        Ok(id)
    }

    /// Makes a consumer a member, of a group that exists and reads its topics.
    pub async fn enroll(
        self: &Arc<Self>,
        name: &str,
        topics: &[String],
        new: Option<&NewGroup>,
        mut member: GroupMember,
    ) -> Result<(u64, MemberId), Error> {
        let topics = self.node.topics_named(topics).await?;
        let is_ready = |&id: &u64| {
            let is_ready = self.peek(id, |live| lacking(live.group.ledger(), &topics).is_empty());
            is_ready.unwrap_or(false)
        };
        member.topics = topics.iter().map(|topic| topic.id).collect();
        // The lock also keeps an ephemeral group from being deleted before it is joined.
        let mut held = None;
        let id = match self.id_of(name).filter(is_ready) {
            Some(id) => id,
            None => {
                held = Some(self.lock(name).await);
                let new = new.cloned().unwrap_or_default();
                Box::pin(self.provide(name, &topics, &new, member.name.is_empty())).await?
            }
        };
        let joined = self.step(id, |live| {
            if member.name.is_empty() {
                check_may_be_nameless(live.group.ledger().settings().mode())?;
                member.name = format!("consumer-{:08x}", member.session as u32);
            }
            live.group.join(member)
        });
        // An ephemeral group may just have gone, and another try creates it again.
        let joined =
            joined.map_err(|gone| Error::new(ErrorReason::Unavailable, gone.message()))??;
        drop(held);
        Ok((id, joined))
    }

    async fn provide(
        self: &Arc<Self>,
        name: &str,
        topics: &[Arc<Topic>],
        new: &NewGroup,
        is_nameless: bool,
    ) -> Result<u64, Error> {
        let Some(id) = self.id_of(name) else {
            if topics.is_empty() {
                self.confirmed().await?;
                return Err(
                    not_found(name).with_context("no topic is named to create the group with")
                );
            }
            if let Some(settings) = new.settings.as_ref().filter(|_| is_nameless) {
                check_may_be_nameless(settings.mode())?;
            }
            return self.found(name, topics, new, String::new()).await;
        };
        let (lacking, group) = self.peek(id, |live| {
            let ledger = live.group.ledger();
            (lacking(ledger, topics), ledger.to_group())
        })?;
        if !lacking.is_empty() {
            let settings = group.settings.unwrap_or_default();
            self.node
                .check_no_cycle(name, &names_of(&lacking), settings.dead_letter_topic())
                .await?;
            let started = self
                .node
                .starts(&lacking, new.from, group.ephemeral)
                .await?;
            self.gain(id, |group| {
                started.into_iter().for_each(|topic| group.add_topic(topic))
            });
            self.place_pins(id).await?;
        }
        Ok(id)
    }

    /// Makes a change that gives a group new partitions.
    pub fn gain(
        self: &Arc<Self>,
        id: u64,
        change: impl FnOnce(&mut stratalog_engine::group::Group),
    ) {
        let mut state = self.state.lock();
        if let Some(live) = state.groups.get_mut(&id) {
            change(&mut live.group);
            self.link(&mut state, id);
        }
    }
}

fn check_may_be_nameless(mode: GroupMode) -> Result<(), Error> {
    match mode {
        GroupMode::Broadcast => Err(invalid(
            "a consumer of a broadcast group needs a name, under which its position is kept",
        )),
        _ => Ok(()),
    }
}

impl Call for v1::CreateGroupRequest {
    type Reply = v1::CreateGroupResponse;

    async fn serve(self, node: Node) -> Result<Self::Reply, Error> {
        let leader = node.group_leader(&self.name).await?;
        if self.topics.is_empty() {
            return Err(invalid("a group needs at least one topic"));
        }
        let topics = node.topics_named(&self.topics).await?;
        let _held = leader.lock(&self.name).await;
        let id = match leader.id_of(&self.name) {
            Some(id) => {
                let made_by = leader.peek(id, |live| {
                    live.group.ledger().definition().request_id.clone()
                })?;
                leader.confirmed().await?;
                if !self.if_not_exists && made_by != self.request_id {
                    let message = format!("group {} already exists", self.name);
                    return Err(Error::new(ErrorReason::GroupExists, message));
                }
                leader.place_pins(id).await?;
                id
            }
            None => {
                let new = NewGroup {
                    settings: self.settings,
                    from: self.from,
                    ephemeral: self.ephemeral,
                };
                leader
                    .found(&self.name, &topics, &new, self.request_id)
                    .await?
            }
        };
        let group = Some(leader.peek(id, |live| live.group.ledger().to_group())?);
        Ok(v1::CreateGroupResponse { group })
    }
}
