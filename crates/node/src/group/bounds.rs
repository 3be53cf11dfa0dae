//! Keeping a shard's groups told of their topics: where partitions end, and when they come and go.
//!
//! A replica on this node tells at once. Leaders on other nodes are long-polled for the rest, and
//! also, every second, for those here, in case such a replica has fallen behind. That question also
//! says whether a group is attentive, since only then do leaders hurry news of commits to replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use stratalog_api::Error;
use stratalog_engine::catalog::Catalog;
use stratalog_engine::group::{Extent, Group, Source};
use stratalog_engine::stored::{Bounds, GroupTopic};
use stratalog_raft::{LogNumber, NodeId};
use tokio::time::{sleep, timeout};

use super::leader::{Leader, State};
use super::log_of;
use crate::Node;
use crate::calls::Call;
use crate::machines::Hosted;
use crate::partition::Partition;
use crate::wire::{ChangedBounds, LogBounds, WatchBounds};

const POLL: Duration = Duration::from_secs(1);

/// The partitions that a shard's groups read.
pub(super) struct Watchlist {
    /// The one that the groups have been told of.
    catalog: Arc<Catalog>,
    logs: HashMap<LogNumber, Watched>,
}

struct Watched {
    source: Source,
    bounds: Option<Bounds>,
    groups: BTreeSet<u64>,
}

impl Watchlist {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            logs: HashMap::default(),
        }
    }
}

impl Watched {
    /// Nothing past a seal is shown before the catalog says where all the seals are.
    fn extent(&self, catalog: &Catalog) -> Option<Extent> {
        let layout = catalog.topic_by_id(self.source.topic)?.layout;
        let Bounds {
            start,
            end,
            ttl_end,
            ..
        } = self.bounds.filter(|bounds| bounds.layout <= layout)?;
        Some(Extent {
            start,
            end,
            ttl_end,
        })
    }

    fn update(&mut self, seen: Bounds) -> bool {
        let old = self.bounds.unwrap_or_default();
        let bounds = Some(Bounds {
            start: old.start.max(seen.start),
            end: old.end.max(seen.end),
            ttl_end: old.ttl_end.max(seen.ttl_end),
            layout: old.layout.max(seen.layout),
        });
        std::mem::replace(&mut self.bounds, bounds) != bounds
    }
}

/// The topics that a group reads, or has redriven from.
fn topics_of(group: &Group) -> impl Iterator<Item = u64> {
    let definition = group.ledger().definition();
    let read = definition.topics.iter().map(|topic| topic.id);
    read.chain(definition.redrives.iter().map(|pass| pass.topic))
}

impl Leader {
    /// Brings a group in line with the catalog, and watches its partitions. Call it in the same
    /// hold of the lock as a change that gives the group new ones.
    pub fn link(self: &Arc<Self>, state: &mut State, id: u64) {
        self.follow_catalog(state);
        self.link_one(state, id);
    }

    fn follow_catalog(self: &Arc<Self>, state: &mut State) {
        let new = self.node.catalog();
        if Arc::ptr_eq(&new, &state.watchlist.catalog) {
            return;
        }
        let old = std::mem::replace(&mut state.watchlist.catalog, new.clone());
        let shape = |catalog: &Catalog, topic| {
            (
                catalog.topic_by_id(topic).map(|topic| topic.layout),
                catalog.is_deleted(topic),
            )
        };
        let changed = state.groups.values().filter(|live| {
            topics_of(&live.group).any(|topic| shape(&old, topic) != shape(&new, topic))
        });
        for id in changed.map(|live| live.id).collect::<Vec<_>>() {
            self.link_one(state, id);
        }
    }

    fn link_one(self: &Arc<Self>, state: &mut State, id: u64) {
        let Watchlist { catalog, logs } = &mut state.watchlist;
        let Some(live) = state.groups.get_mut(&id) else {
            return;
        };
        self.step_live(live, |live| {
            let group = &mut live.group;
            for gone in topics_of(group)
                .filter(|&topic| catalog.is_deleted(topic))
                .collect::<Vec<_>>()
            {
                group.drop_topic(gone);
            }
            let read = group.ledger().definition().topics.iter();
            for topic in read
                .filter_map(|topic| catalog.topic_by_id(topic.id))
                .collect::<Vec<_>>()
            {
                let seals = topic.past_layouts.iter().map(|past| past.seals.clone());
                group.set_seals(topic.id, seals.collect());
                let starts = vec![0; topic.layout as usize];
                group.add_topic(GroupTopic {
                    id: topic.id,
                    name: topic.name.clone(),
                    starts,
                });
            }
            for source in group.ledger().floors().into_keys() {
                let Ok(log) = log_of(catalog, source) else {
                    continue;
                };
                let watched = logs.entry(log).or_insert_with(|| {
                    self.watchlist_grew.notify_one();
                    let bounds = self.node.machines.get(log).map(|machine| machine.bounds());
                    Watched {
                        source,
                        bounds,
                        groups: BTreeSet::new(),
                    }
                });
                watched.groups.insert(id);
                watched
                    .extent(catalog)
                    .inspect(|&extent| group.observe(source, extent));
            }
            live.pinned.hurry_if_sources_changed(group);
        });
    }

    /// Passes bounds on to the groups that read those partitions.
    pub fn observe(self: &Arc<Self>, seen: impl IntoIterator<Item = (LogNumber, Bounds)>) {
        let state = &mut *self.state.lock();
        let mut moved = BTreeSet::new();
        for (log, bounds) in seen {
            let Some(watched) = state.watchlist.logs.get_mut(&log) else {
                continue;
            };
            if watched.update(bounds)
                && let Some(extent) = watched.extent(&state.watchlist.catalog)
            {
                for id in &watched.groups {
                    if let Some(live) = state.groups.get_mut(id) {
                        live.group.observe(watched.source, extent);
                        moved.insert(*id);
                    }
                }
            }
        }
        for id in moved {
            if let Some(live) = state.groups.get_mut(&id) {
                self.step_live(live, |_| ());
            }
        }
    }

    pub fn watch_partitions(self: &Arc<Self>) {
        let (leader, moved) = (self.clone(), self.node.moves.listen());
        self.spawn(async move {
            loop {
                let logs = moved.next().await.into_iter();
                let machines = &leader.node.machines;
                let seen = logs.filter_map(|log| Some((log, machines.get(log)?.bounds())));
                leader.observe(seen.collect::<Vec<_>>());
            }
        });
        let (leader, mut changes) = (self.clone(), self.node.catalog_changes());
        self.spawn(async move {
            loop {
                leader.follow_catalog(&mut leader.state.lock());
                if changes.changed().await.is_err() {
                    return;
                }
            }
        });
        let leader = self.clone();
        self.spawn(async move {
            loop {
                tokio::select! {
                    () = leader.poll_leaders() => {}
                    () = leader.watchlist_grew.notified() => {}
                }
            }
        });
    }

    /// Asks each leader of some logs.
    fn questions(
        &self,
        logs: impl IntoIterator<Item = LogNumber>,
    ) -> BTreeMap<NodeId, Vec<LogBounds>> {
        let state = self.state.lock();
        let mut by_leader: BTreeMap<NodeId, Vec<LogBounds>> = BTreeMap::new();
        for log in logs {
            if let Some((leader, watched)) = self
                .node
                .mesh()
                .leader(log)
                .zip(state.watchlist.logs.get(&log))
            {
                let urgent = self.node.machines.get(log).is_none();
                let mut groups = watched.groups.iter().filter_map(|id| state.groups.get(id));
                by_leader.entry(leader).or_default().push(LogBounds {
                    log,
                    bounds: watched.bounds,
                    urgent,
                    attended: groups.any(|live| live.is_attentive),
                });
            }
        }
        by_leader
    }

    async fn ask(
        self: &Arc<Self>,
        node: NodeId,
        known: Vec<LogBounds>,
        wait: Duration,
    ) -> Result<(), Error> {
        let wait_ms = wait.as_millis() as u32;
        let changed = self
            .node
            .call(node, WatchBounds { known, wait_ms })
            .await?
            .changed;
        self.observe(
            changed
                .into_iter()
                .map(|seen| (seen.log, seen.bounds.unwrap_or_default())),
        );
        Ok(())
    }

    /// Polls for a little over one period. Leaders may have moved by then.
    async fn poll_leaders(self: &Arc<Self>) {
        let logs: Vec<LogNumber> = {
            let State {
                groups, watchlist, ..
            } = &mut *self.state.lock();
            watchlist.logs.retain(|_, watched| {
                watched.groups.retain(|id| groups.contains_key(id));
                !watched.groups.is_empty() && !watchlist.catalog.is_deleted(watched.source.topic)
            });
            watchlist.logs.keys().copied().collect()
        };
        if logs.is_empty() {
            return std::future::pending().await;
        }
        let polls = self
            .questions(logs)
            .into_iter()
            .map(|(node, mut known)| async move {
                let urgent: Vec<_> = known
                    .iter()
                    .filter(|known| known.urgent)
                    .map(|known| known.log)
                    .collect();
                let mut wait = Duration::ZERO;
                while !known.is_empty() && self.ask(node, known, wait).await.is_ok() {
                    known = self
                        .questions(urgent.iter().copied())
                        .remove(&node)
                        .unwrap_or_default();
                    wait = POLL;
                }
            });
        let _ = tokio::join!(timeout(POLL, join_all(polls)), sleep(POLL));
    }

    /// Tells a group of every record that was acknowledged before this call, as far as leaders answer.
    pub async fn catch_up(self: &Arc<Self>, id: u64) -> Result<(), Error> {
        let catalog = self.node.catalog();
        let logs: Vec<_> = self.peek(id, |live| {
            live.group
                .sources()
                .filter_map(|source| log_of(&catalog, source).ok())
                .collect()
        })?;
        let questions = self.questions(logs).into_iter();
        let answers = questions.map(|(node, known)| self.ask(node, known, Duration::ZERO));
        let _ = timeout(POLL, join_all(answers)).await;
        Ok(())
    }
}

impl Call for WatchBounds {
    type Reply = ChangedBounds;

    async fn serve(self, node: Node) -> Result<ChangedBounds, Error> {
        let here = self.known.iter();
        let here =
            here.filter_map(|known| Some((known, node.machines.get_as::<Partition>(known.log)?)));
        let here: Vec<_> = here.collect();
        for (_, partition) in here.iter().filter(|(known, _)| known.attended) {
            partition.note_attention();
        }
        let is_news = |known: &LogBounds, now: &Bounds| {
            known
                .bounds
                .is_none_or(|old| now.end > old.end || now.start > old.start)
        };
        if self.wait_ms > 0 {
            let urgent = here.iter().filter(|(known, _)| known.urgent);
            let moves = urgent.map(|(known, partition)| async {
                drop(partition.watch().wait_for(|now| is_news(known, now)).await);
            });
            let mut moves = moves
                .collect::<FuturesUnordered<_>>()
                .chain(futures_util::stream::pending());
            let _ = timeout(Duration::from_millis(self.wait_ms.into()), moves.next()).await;
        }
        let changed = here.iter().filter_map(|(known, partition)| {
            let bounds = Some(partition.bounds()).filter(|now| is_news(known, now))?;
            Some(LogBounds {
                bounds: Some(bounds),
                ..**known
            })
        });
        Ok(ChangedBounds {
            changed: changed.collect(),
        })
    }
}
