//! The metrics of the groups that this node leads.
//!
//! Only a partition knows when a record was stored, and a group may wait on thousands of them. But those
//! times never fall within a partition, so what an earlier scrape looked up rules most of them out.

use std::time::Duration;

use foldhash::HashMap;
use stratalog_engine::group::{Source, Vitals};
use stratalog_raft::Offset;
use tokio::time::{Instant, timeout_at};

use super::frames::{Found, Purpose, Reader};
use super::{Shard, TOPIC, log_of};
use crate::Node;

/// For all the lookups of a scrape. The next one goes on where it stopped.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct GroupReading {
    pub id: u64,
    pub name: String,
    pub vitals: Vitals,
    pub settled: u64,
    /// 0 if no record waits.
    pub oldest_age_ms: u64,
}

/// By group and partition: an offset that the group waited at, and when that record was stored.
pub(crate) type Heads = HashMap<(u64, Source), (u64, u64)>;

impl Node {
    pub(crate) async fn read_groups(&self, heads: &mut Heads) -> Vec<GroupReading> {
        let (catalog, mut groups) = (self.catalog(), Vec::new());
        let logs = catalog
            .topic(TOPIC)
            .into_iter()
            .flat_map(|topic| topic.logs());
        let logs: Vec<_> = logs.collect();
        for log in logs {
            let Ok(leader) = self.machine::<Shard>(log).and_then(|shard| shard.leader()) else {
                continue;
            };
            groups.extend(
                leader
                    .state
                    .lock()
                    .groups
                    .values()
                    .map(|live| GroupReading {
                        id: live.id,
                        name: live.group.ledger().name().to_owned(),
                        vitals: live.group.vitals(),
                        settled: live.settled,
                        oldest_age_ms: 0,
                    }),
            );
        }
        let (earlier, give_up) = (std::mem::take(heads), Instant::now() + LOOKUP_TIMEOUT);
        // So that one whose lookups hang does not always keep the same others from theirs.
        fastrand::shuffle(&mut groups);
        for group in &mut groups {
            let mut waiting = Vec::new();
            for (&source, &offset) in &group.vitals.waiting {
                let known = earlier.get(&(group.id, source)).copied();
                let known = known.filter(|&(looked_at, _)| looked_at <= offset);
                heads.extend(known.map(|known| ((group.id, source), known)));
                waiting.push((known, source, offset));
            }
            waiting.sort_unstable_by_key(|(known, ..)| known.map(|(_, time_ms)| time_ms));
            let mut oldest_ms = u64::MAX;
            for (known, source, offset) in waiting {
                let time_ms = match known {
                    Some((_, at_least)) if at_least >= oldest_ms => break,
                    Some((looked_at, time_ms)) if looked_at == offset => Some(time_ms),
                    _ if Instant::now() >= give_up => None,
                    _ => {
                        (timeout_at(give_up, self.stored_at(source, offset)).await).unwrap_or(None)
                    }
                };
                if let Some(time_ms) = time_ms {
                    heads.insert((group.id, source), (offset, time_ms));
                    oldest_ms = oldest_ms.min(time_ms);
                }
            }
            group.oldest_age_ms = self.now_ms().saturating_sub(oldest_ms);
        }
        groups
    }

    async fn stored_at(&self, source: Source, offset: u64) -> Option<u64> {
        let log = log_of(&self.catalog(), source).ok()?;
        // A replica here can tell without reading the records.
        if let Some(replica) = self.host.replica(log)
            && let Ok(frames) = replica.records().read_headers(Offset(offset), 1).await
            && let Some(frame) = frames.first()
        {
            return Some(frame.append_time);
        }
        match Reader::new(self, log, Purpose::Pick)
            .find(&(offset..offset + 1))
            .await
        {
            Ok(Found::Frame(frame)) => Some(frame.append_time_ms),
            _ => None,
        }
    }
}
