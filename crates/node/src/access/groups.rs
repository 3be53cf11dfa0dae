//! Judging calls on groups.
//!
//! A right on a group's name is not enough, since a group hands out, shows and dead-letters the records
//! of its topics: the caller must be free to consume all of those, whoever gave them to the group.

use stratalog_api::Error;
use stratalog_api::v1::{self, ErrorReason, GroupSettings, Right};
use stratalog_engine::access::Rights;
use stratalog_engine::group::in_force;

use super::Permit;
use crate::wire::{GroupReach, LookUpGroup};

impl Permit<'_> {
    /// What the group reaches, unless it does not exist or the caller may do anything.
    pub(super) async fn group(
        &self,
        right: Right,
        name: &str,
    ) -> Result<Option<GroupReach>, Error> {
        self.rights.require(right, "group", name)?;
        if self.rights.is_operator() {
            return Ok(None);
        }
        let look_up = LookUpGroup { name: name.into() };
        match self.node.ask_group(name, look_up).await {
            Ok(reach) if may_read(&self.rights, &reach.topics) => Ok(Some(reach)),
            Ok(_) => Err(foreign_topic(&self.rights, name)),
            Err(error) if error.reason() == ErrorReason::GroupNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// For a call that creates the group if it is missing, and gives it the topics that it lacks.
    pub(super) async fn enrolment(
        &self,
        name: &str,
        topics: &[String],
        settings: Option<&GroupSettings>,
    ) -> Result<(), Error> {
        for topic in topics {
            self.rights.require(Right::Consume, "topic", topic)?;
        }
        let reach = self.group(Right::Consume, name).await?;
        // The settings count only in a new group, but the group may be gone by the time they arrive.
        if let Some(settings) = settings {
            self.dead_letter_topic(name, settings)?;
            if settings.max_backlog() > 0 {
                self.backlog_limit(topics)?;
            }
        }
        match reach {
            Some(reach) if reach.max_backlog > 0 => {
                self.backlog_limit(topics.iter().filter(|topic| !reach.topics.contains(topic)))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn alter_group(&self, request: &v1::AlterGroupRequest) -> Result<(), Error> {
        let reach = self.group(Right::Admin, &request.name).await?;
        let Some(change) = &request.settings else {
            return Ok(());
        };
        self.dead_letter_topic(&request.name, change)?;
        let reach = reach.unwrap_or_default();
        if change.max_backlog.unwrap_or(reach.max_backlog) > 0
            && (change.max_backlog.is_some() || change.overflow != 0)
        {
            self.backlog_limit(&reach.topics)?;
        }
        Ok(())
    }

    /// A redrive reads the dead-letter topic.
    pub(super) async fn redrive(&self, name: &str) -> Result<(), Error> {
        match self.group(Right::Admin, name).await? {
            Some(reach) => {
                let topic = &reach.dead_letter_topic;
                (self.rights).require(Right::Consume, "dead-letter topic", topic)
            }
            None => Ok(()),
        }
    }

    /// A group's own dead-letter topic comes with it. Another is written to, and created if it is missing.
    fn dead_letter_topic(&self, group: &str, settings: &GroupSettings) -> Result<(), Error> {
        let (topic, defaults) = (settings.dead_letter_topic(), GroupSettings::default());
        if topic.is_empty() || topic == in_force(group, &defaults).dead_letter_topic() {
            return Ok(());
        }
        (self.rights).require(Right::Produce, "dead-letter topic", topic)?;
        match self.node.catalog().topic(topic) {
            Some(_) => Ok(()),
            None => (self.rights).require(Right::Admin, "new dead-letter topic", topic),
        }
    }

    /// A backlog limit can refuse a topic's producers, which is more than reading it.
    fn backlog_limit<'a>(&self, topics: impl IntoIterator<Item = &'a String>) -> Result<(), Error> {
        let mut topics = topics.into_iter();
        let refusal =
            topics.try_for_each(|topic| self.rights.require(Right::Admin, "topic", topic));
        refusal.map_err(|error| error.with_context("a backlog limit can hold up producers"))
    }
}

fn may_read(rights: &Rights, topics: &[String]) -> bool {
    (topics.iter()).all(|topic| rights.allows(Right::Consume, topic))
}

fn foreign_topic(rights: &Rights, group: &str) -> Error {
    rights.refusal(&format!("consume on every topic that group {group} reads"))
}

pub(super) fn is_listed(rights: &Rights, group: &v1::Group) -> bool {
    rights.allows(Right::Consume, &group.name) && may_read(rights, &group.topics)
}

/// A group can gain a topic while a consumer waits, so what is delivered is judged too.
pub(super) fn check_deliveries(
    rights: &Rights,
    group: &str,
    deliveries: &[v1::Delivery],
) -> Result<(), Error> {
    match (deliveries.iter()).all(|delivery| rights.allows(Right::Consume, &delivery.topic)) {
        true => Ok(()),
        false => Err(foreign_topic(rights, group)),
    }
}
