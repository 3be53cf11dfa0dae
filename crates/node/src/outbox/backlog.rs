//! Holding records that go through an outbox to their topics' backlog limits.
//!
//! Nothing refuses the relay, so the limits are checked when the records are accepted, unless they
//! are delayed. A topic's verdict is reused for a moment, and a partition that does not answer refuses nothing.

use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_engine::outbox::Parcel;
use stratalog_engine::partition::check_backlog;
use stratalog_engine::stored::Topic;
use tokio::time::{Instant, timeout};

use crate::Node;
use crate::partition::Partition;

const FRESH_FOR: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(50);
/// Up to this many partitions, all on this node, are simply looked at each time.
const FEW_PARTITIONS: u32 = 16;

type Verdict = Result<(), Error>;

/// The latest verdict on each topic that takes more than a glance.
#[derive(Default)]
pub(crate) struct Backlogs(Mutex<HashMap<u64, (Instant, Verdict)>>);

impl Node {
    pub(crate) async fn check_backlogs(&self, parcels: &[Parcel]) -> Result<(), Error> {
        let (catalog, mut distant) = (self.catalog(), Vec::new());
        let undelayed = parcels.iter().filter(|parcel| !parcel.wrapped);
        for topic in undelayed
            .flat_map(Parcel::topic_ids)
            .filter_map(|id| catalog.topic_by_id(id))
        {
            match self.known_backlog(topic) {
                Some(verdict) => verdict.map_err(|error| about(topic, error))?,
                None => distant.push(self.ask_backlog(topic)),
            }
        }
        Box::pin(join_all(distant)).await.into_iter().collect()
    }

    fn known_backlog(&self, topic: &Topic) -> Option<Result<(), Error>> {
        let glance = |log| {
            let partition = self.machines.get_as::<Partition>(log)?;
            Some(partition.with_state(|state| check_backlog(state.pins(), state.bounds().end)))
        };
        if topic.layout <= FEW_PARTITIONS
            && let Some(verdict) = topic.logs().map(glance).collect()
        {
            return Some(verdict);
        }
        let known = self.backlogs.0.lock();
        let (time, verdict) = known.get(&topic.id)?;
        (time.elapsed() < FRESH_FOR).then(|| verdict.clone())
    }

    async fn ask_backlog(&self, topic: &Topic) -> Result<(), Error> {
        let logs: Vec<_> = topic.logs().collect();
        let inspected = timeout(ANSWER_TIMEOUT, self.inspect(&logs)).await;
        let verdict = (inspected.unwrap_or_default().iter())
            .try_for_each(|log| check_backlog(log.pins.iter(), log.bounds.unwrap_or_default().end));
        let mut known = self.backlogs.0.lock();
        if known.len() == known.capacity() {
            known.retain(|_, (time, _)| time.elapsed() < FRESH_FOR);
        }
        known.insert(topic.id, (Instant::now(), verdict.clone()));
        verdict.map_err(|error| about(topic, error))
    }
}

fn about(topic: &Topic, error: Error) -> Error {
    error.with_context(format!("topic {}", topic.name))
}
