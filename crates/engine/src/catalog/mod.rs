//! The catalog: the cluster's nodes, topics, exchanges and tokens, and where each log lives.
//!
//! Its leader turns a request into a [`CatalogChange`], and every node applies that. A `Catalog` is
//! cheap to clone, since topics are shared.

mod advice;
mod balance;
mod exchanges;
mod nodes;
mod placement;
#[cfg(test)]
mod tests;
mod tokens;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;

use crate::check_version;
use crate::routing::Exchange;
use crate::stored::catalog_request::Kind;
use crate::stored::{CatalogChange, CatalogRequest, Node, Placement, SavedCatalog, Topic};

/// The catalog's own log.
pub const CATALOG_LOG: u32 = 0;
/// The broker's topic for replies to requests.
pub const REPLIES: &str = "__replies";
const VERSION: u32 = 1;

/// Whether a node is up.
pub type IsUp<'a> = &'a dyn Fn(u32) -> bool;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    revision: u64,
    last_log: u32,
    nodes: BTreeMap<u32, Node>,
    removed_nodes: Vec<Node>,
    topics: BTreeMap<u64, Arc<Topic>>,
    names: Arc<BTreeMap<String, u64>>,
    /// The topic of each run of consecutive logs, by the run's first.
    runs: Arc<BTreeMap<u32, u64>>,
    exchanges: Arc<BTreeMap<String, Arc<Exchange>>>,
    tokens: Arc<tokens::Tokens>,
}

impl Catalog {
    /// The catalog before its first change.
    pub fn founded(founders: &[Node]) -> Catalog {
        let nodes = founders.iter().map(|node| (node.id, node.clone()));
        Catalog {
            nodes: nodes.collect(),
            ..Catalog::default()
        }
    }

    /// How many changes it has had.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn nodes(&self) -> &BTreeMap<u32, Node> {
        &self.nodes
    }

    /// By name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.names.values().map(|id| &self.topics[id])
    }

    pub fn topic_by_id(&self, id: u64) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(name)?)
    }

    /// Whether this topic existed and is gone, as opposed to being newer than this catalog.
    pub fn is_deleted(&self, topic: u64) -> bool {
        topic <= u64::from(self.last_log) && !self.topics.contains_key(&topic)
    }

    /// Whether this catalog is recent enough to know what became of `log`.
    pub fn has_issued(&self, log: u32) -> bool {
        log <= self.last_log
    }

    /// The topic and partition that `log` is.
    pub fn partition_of(&self, log: u32) -> Option<(&Arc<Topic>, u32)> {
        let topic = self.topics.get(self.runs.range(..=log).next_back()?.1)?;
        let placements = &topic.placements;
        let partition = placements.binary_search_by_key(&log, |placement| placement.log);
        Some((topic, partition.ok()? as u32))
    }

    pub fn placement(&self, log: u32) -> Option<&Placement> {
        let (topic, partition) = self.partition_of(log)?;
        Some(&topic.placements[partition as usize])
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.topics.values().flat_map(|topic| &topic.placements)
    }

    /// Names `log` for people.
    pub fn name_of(&self, log: u32) -> String {
        match self.partition_of(log) {
            Some((topic, partition)) => format!("partition {partition} of {}", topic.name),
            None if log == CATALOG_LOG => "the catalog".into(),
            None => format!("log {log}"),
        }
    }

    /// What `request` changes, which may be nothing.
    pub fn decide(&self, request: CatalogRequest, is_up: IsUp) -> Result<CatalogChange, Error> {
        match request.kind {
            Some(Kind::Register(node)) => self.register(node),
            Some(Kind::SetRole(set)) => self.set_role(set.node, set.role(), is_up),
            Some(Kind::CreateTopic(create)) => self.create_topic(create, is_up),
            Some(Kind::AlterTopic(alter)) => self.alter_topic(alter, is_up),
            Some(Kind::DeleteTopic(id)) => Ok(CatalogChange {
                deleted_topics: self.topics.get(&id).iter().map(|topic| topic.id).collect(),
                ..CatalogChange::default()
            }),
            Some(Kind::Settle(reached)) => Ok(self.settle(&reached.placements)),
            Some(Kind::Retire(retire)) => Ok(self.retire(retire)),
            Some(Kind::CreateExchange(create)) => self.create_exchange(create),
            Some(Kind::Bind(bind)) => self.bind(bind),
            Some(Kind::Unbind(unbind)) => self.unbind(unbind),
            Some(Kind::DeleteExchange(id)) => Ok(self.delete_exchange(id)),
            Some(Kind::AddToken(token)) => self.add_token(token),
            Some(Kind::RevokeToken(hash)) => self.revoke_token(hash),
            None => Err(invalid("the catalog's leader does not know this request")),
        }
    }

    pub fn apply(&mut self, change: CatalogChange) {
        self.revision += 1;
        let nodes = change.nodes.into_iter();
        self.nodes.extend(nodes.map(|node| (node.id, node)));
        for node in change.removed_nodes {
            self.nodes.remove(&node.id);
            self.removed_nodes.push(node);
        }
        for topic in change.topics {
            self.put_topic(topic);
        }
        for id in change.deleted_topics {
            if let Some(topic) = self.topics.remove(&id) {
                Arc::make_mut(&mut self.names).remove(&topic.name);
                Arc::make_mut(&mut self.runs).retain(|_, owner| *owner != id);
                self.unbind_topic(id);
            }
        }
        for exchange in change.exchanges {
            self.change_exchange(exchange);
        }
        self.change_tokens(change.tokens, change.revoked_tokens);
        for placement in change.placements {
            let found = self.partition_of(placement.log);
            if let Some((id, partition)) = found.map(|(topic, partition)| (topic.id, partition))
                && let Some(topic) = self.topics.get_mut(&id)
            {
                Arc::make_mut(topic).placements[partition as usize] = placement;
            }
        }
    }

    fn put_topic(&mut self, topic: Topic) {
        let mut previous = None;
        for log in topic.placements.iter().map(|placement| placement.log) {
            if previous.replace(log) != Some(log - 1) {
                Arc::make_mut(&mut self.runs).insert(log, topic.id);
            }
            self.last_log = self.last_log.max(log);
        }
        Arc::make_mut(&mut self.names).insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, Arc::new(topic));
    }

    pub fn save(&self) -> Bytes {
        let (tokens, revoked_tokens) = self.saved_tokens();
        let contents = CatalogChange {
            nodes: self.nodes.values().cloned().collect(),
            removed_nodes: self.removed_nodes.clone(),
            topics: self.topics().map(|topic| Topic::clone(topic)).collect(),
            exchanges: self.saved_exchanges(),
            tokens,
            revoked_tokens,
            ..CatalogChange::default()
        };
        let saved = SavedCatalog {
            version: VERSION,
            revision: self.revision,
            next_log: self.last_log + 1,
            contents: Some(contents),
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: Bytes) -> Result<Catalog, String> {
        let saved = SavedCatalog::decode(saved).map_err(|error| error.to_string())?;
        check_version("catalog", saved.version, VERSION)?;
        let mut contents = saved.contents.unwrap_or_default();
        // A removed node's id may be in use again.
        let removed_nodes = std::mem::take(&mut contents.removed_nodes);
        let mut catalog = Catalog::default();
        catalog.apply(contents);
        Ok(Catalog {
            revision: saved.revision,
            last_log: saved.next_log - 1,
            removed_nodes,
            ..catalog
        })
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorReason::InvalidArgument, message)
}

fn not_now(message: impl Into<String>) -> Error {
    Error::new(ErrorReason::FailedPrecondition, message)
}

impl CatalogChange {
    pub fn is_empty(&self) -> bool {
        *self == CatalogChange::default()
    }

    fn of_topic(topic: Topic) -> CatalogChange {
        CatalogChange {
            topics: vec![topic],
            ..CatalogChange::default()
        }
    }

    fn of_placements(placements: impl IntoIterator<Item = Placement>) -> CatalogChange {
        CatalogChange {
            placements: placements.into_iter().collect(),
            ..CatalogChange::default()
        }
    }
}
