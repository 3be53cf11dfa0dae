//! This node's view of all groups and their committed offsets, in sled, for listing and lag.
//!
//! It is a copy of what the shards' leaders last said, so that groups can be listed while a shard
//! has no leader, also after a restart. Nothing else depends on it: if its directory is deleted or
//! cannot be read, it is filled again.
//!
//! ```text
//! u8 version, u32 shard            when its leader last answered: u64 Unix milliseconds
//! u8 version, u32 shard, name      a SurveyedGroup
//! ```

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::Error;
use stratalog_api::v1::{self, Cursor};
use stratalog_raft::LogNumber;
use tokio::time::{Instant, sleep};

use super::{Shard, log_of};
use crate::Node;
use crate::calls::Call;
use crate::wire::{ShardSurvey, SurveyShard, SurveyedGroup};

const VERSION: u8 = 1;
const CACHE_BYTES: u64 = 1 << 20;
const REFRESH: Duration = Duration::from_secs(30);
/// How long listing waits for a shard's leader before it makes do with the view.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct View {
    dir: PathBuf,
    /// Opened when there is first something to keep.
    db: Arc<Mutex<Option<sled::Db>>>,
}

fn key_of(shard: LogNumber, name: &str) -> Vec<u8> {
    [&[VERSION], &shard.to_be_bytes()[..], name.as_bytes()].concat()
}

impl View {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            db: Arc::default(),
        }
    }

    pub fn close(&self) {
        self.db.lock().take();
    }

    /// Runs `work` off the async workers. A view that fails is thrown away.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&sled::Db) -> sled::Result<T> + Send + 'static,
    ) -> Option<T> {
        let view = self.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            let mut slot = view.db.lock();
            let config = sled::Config::new()
                .path(&view.dir)
                .cache_capacity(CACHE_BYTES)
                .flush_every_ms(None);
            let db = slot
                .take()
                .filter(|_| view.dir.exists())
                .map_or_else(|| config.open(), Ok);
            let outcome = db.and_then(|db| work(slot.insert(db)));
            if let Err(error) = &outcome {
                tracing::warn!("the view in {} is built again: {error}", view.dir.display());
                *slot = None;
                let _ = std::fs::remove_dir_all(&view.dir);
            }
            outcome.ok()
        });
        outcome.await.ok().flatten()
    }

    async fn store(&self, shard: LogNumber, groups: Vec<SurveyedGroup>, now_ms: u64) {
        let stored = self.with(move |db| {
            let mut batch = sled::Batch::default();
            for key in db.scan_prefix(key_of(shard, "")).keys() {
                batch.remove(key?);
            }
            batch.insert(key_of(shard, ""), &now_ms.to_be_bytes());
            for surveyed in groups {
                let group = surveyed
                    .summary
                    .as_ref()
                    .and_then(|summary| summary.group.as_ref());
                let key = key_of(shard, group.map_or("", |group| &group.name));
                batch.insert(key, surveyed.encode_to_vec());
            }
            db.apply_batch(batch)?;
            db.flush()
        });
        stored.await;
    }

    /// A shard's groups, and when its leader last answered.
    async fn load(&self, shard: LogNumber) -> Option<(u64, Vec<SurveyedGroup>)> {
        if !self.dir.exists() {
            return None;
        }
        let rows = self.with(move |db| db.scan_prefix(key_of(shard, "")).values().collect());
        let rows: Vec<sled::IVec> = rows.await?;
        let (time, groups) = rows.split_first()?;
        let groups = groups
            .iter()
            .map(|row| SurveyedGroup::decode(row.as_ref()).ok());
        Some((
            u64::from_be_bytes(time.as_ref().try_into().ok()?),
            groups.collect::<Option<_>>()?,
        ))
    }
}

/// Keeps the view recent.
pub(crate) async fn keep_view(node: Node) {
    node.ready().await;
    loop {
        sleep(REFRESH).await;
        let _ = node.list_groups(v1::ListGroupsRequest::default()).await;
    }
}

impl Node {
    pub(crate) async fn list_groups(
        &self,
        request: v1::ListGroupsRequest,
    ) -> Result<v1::ListGroupsResponse, Error> {
        if !request.topic.is_empty() {
            self.topic(&request.topic).await?;
        }
        let shards = self.shards().await?;
        let give_up = Instant::now() + SURVEY_TIMEOUT;
        let survey = |log| self.ask_leader(log, give_up, SurveyShard { log });
        let surveys = join_all(shards.logs().map(survey)).await;
        // A node that has never seen a group spares itself sled's memory.
        let is_kept = self.view.dir.exists()
            || surveys
                .iter()
                .flatten()
                .any(|survey| !survey.groups.is_empty());
        let mut groups = Vec::new();
        for (log, survey) in shards.logs().zip(surveys) {
            match survey {
                Ok(survey) => {
                    groups.extend(
                        survey
                            .groups
                            .iter()
                            .filter_map(|group| group.summary.clone()),
                    );
                    if is_kept {
                        self.view.store(log, survey.groups, self.now_ms()).await;
                    }
                }
                Err(error) => groups.extend(self.last_known(log).await.ok_or(error)?),
            }
        }
        let reads =
            |group: &v1::Group| request.topic.is_empty() || group.topics.contains(&request.topic);
        groups.retain(|summary| summary.group.as_ref().is_some_and(reads));
        groups.sort_by_cached_key(|summary| summary.group.as_ref().map(|group| group.name.clone()));
        Ok(v1::ListGroupsResponse { groups })
    }

    async fn last_known(&self, log: LogNumber) -> Option<Vec<v1::GroupSummary>> {
        let (time, groups) = self.view.load(log).await?;
        let stale = groups
            .into_iter()
            .filter_map(|SurveyedGroup { summary, committed }| {
                // This node's replicas may know of records that came later.
                let behind = committed.iter().filter_map(|cursor| {
                    self.machines
                        .get(cursor.partition)?
                        .bounds()
                        .end
                        .checked_sub(cursor.offset)
                });
                let summary = summary?;
                let lag = summary.lag.max(behind.sum());
                Some(v1::GroupSummary {
                    lag,
                    stale_since_ms: Some(time),
                    ..summary
                })
            });
        Some(stale.collect())
    }
}

impl Call for SurveyShard {
    type Reply = ShardSurvey;

    async fn serve(self, node: Node) -> Result<ShardSurvey, Error> {
        let (leader, catalog) = (node.machine::<Shard>(self.log)?.leader()?, node.catalog());
        let groups = (leader.state.lock().groups.values())
            .map(|live| {
                let floors = live.group.ledger().floors().into_iter();
                let committed = floors.filter_map(|(source, offset)| {
                    Some(Cursor {
                        partition: log_of(&catalog, source).ok()?,
                        offset,
                    })
                });
                SurveyedGroup {
                    summary: Some(live.group.summary()),
                    committed: committed.collect(),
                }
            })
            .collect();
        leader.confirmed().await?;
        Ok(ShardSurvey { groups })
    }
}
