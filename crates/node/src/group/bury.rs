//! Moving doomed records to the dead-letter topic, exactly once: their copies enter the shard's outbox
//! in the entry that finishes them.

use std::sync::Arc;
use std::time::Duration;

use stratalog_api::v1::{CreateTopicRequest, ErrorReason};
use stratalog_api::{BatchBuilder, Error, Records};
use stratalog_engine::group::{Burial, Origin, Run, push_run};
use stratalog_engine::stored::{Parcel, Topic};
use tokio::time::{Instant, sleep};

use super::frames::{Purpose, Reader};
use super::leader::Leader;
use super::log_of;
use crate::Node;
use crate::fetch::require_records;

const BURIAL_RECORDS: u64 = 4_096;
const BURIAL_BYTES: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(200);
/// How long a caller waits for doomed records to be buried, and how often it looks.
const BURIAL_WAIT: Duration = Duration::from_secs(2);
const BURIAL_CHECK: Duration = Duration::from_millis(10);

impl Node {
    /// The topic called `name`, which is created for dead letters if there is none.
    pub(super) async fn dead_letter_topic(&self, name: &str) -> Result<Arc<Topic>, Error> {
        if self.catalog().topic(name).is_none() {
            let request = CreateTopicRequest {
                name: name.to_owned(),
                partitions: 1,
                if_not_exists: true,
                ..CreateTopicRequest::default()
            };
            self.create_topic(request).await?;
        }
        let topic = self.topic(name).await?;
        require_records(&topic).map(|()| topic)
    }
}

impl Leader {
    /// Resolves once every record that the group has given up on so far is in `topic`.
    pub async fn await_dead_letters(&self, id: u64, topic: &Topic) -> Result<(), Error> {
        let doomed = || self.peek(id, |live| live.group.doomed());
        let late = || {
            let name = &topic.name;
            let message = format!("dead letters are still on their way to {name}; try again");
            Error::new(ErrorReason::Unavailable, message)
        };
        let (awaited, give_up) = (doomed()?, Instant::now() + BURIAL_WAIT);
        while awaited.overlaps(&doomed()?) {
            if Instant::now() > give_up {
                return Err(late());
            }
            sleep(BURIAL_CHECK).await;
        }
        self.relayed(topic.id).await.then_some(()).ok_or_else(late)
    }

    /// Runs until the group has no doomed records.
    pub async fn bury(self: Arc<Self>, id: u64) {
        for turn in 0.. {
            let next = self.peek(id, |live| {
                let burial = live.group.next_burial(turn, BURIAL_RECORDS);
                live.is_burying = burial.is_some();
                burial.zip(live.group.ledger().settings().dead_letter_topic.clone())
            });
            let Ok(Some((burial, topic))) = next else {
                return;
            };
            if let Err(error) = self.move_to(&topic, id, burial).await {
                tracing::debug!("dead letters for {topic} have to wait: {error}");
                sleep(PAUSE).await;
            }
        }
    }

    async fn move_to(self: &Arc<Self>, topic: &str, id: u64, burial: Burial) -> Result<(), Error> {
        let target = self.node.dead_letter_topic(topic).await?;
        let catalog = self.node.catalog();
        let mut reader = Reader::new(&self.node, log_of(&catalog, burial.source)?, Purpose::Pick);
        let origin = catalog
            .topic_by_id(burial.source.topic)
            .map_or("", |topic| &topic.name);
        let mut letters = BatchBuilder::new();
        let (mut copied, mut missing) = (Vec::<Run>::new(), Vec::new());
        for (run, death) in &burial.records {
            // Where the records end that are either copied or known to be missing.
            let mut done = run.start;
            let visit = reader.visit(run.clone(), |frame, part| {
                missing.extend(Some(done..part.start).filter(|gap| !gap.is_empty()));
                for (offset, record) in part.clone().zip(Records::new(frame.get(&part))) {
                    let at = Origin {
                        topic: origin,
                        partition: burial.source.partition,
                        offset,
                    };
                    death.write(record, at, burial.is_redriven, &mut letters);
                    push_run(&mut copied, offset..offset + 1);
                    done = offset + 1;
                    if letters.len() >= BURIAL_BYTES {
                        return false;
                    }
                }
                true
            });
            let (reached, start) = visit.await?;
            if letters.len() >= BURIAL_BYTES {
                break;
            }
            missing.extend(
                Some(done..start.unwrap_or(reached).min(run.end)).filter(|gap| !gap.is_empty()),
            );
        }
        self.node.check_room(self.leadership.log(), letters.len())?;
        let letters = letters.finish();
        let is_buried = self.step(id, |live| {
            let is_buried = live.group.bury(&burial, copied, missing);
            if is_buried && !letters.is_empty() {
                live.parcels
                    .push(Parcel::new(target.id, &target.name, target.layout, letters));
            }
            is_buried
        })?;
        match is_buried {
            true => self.committed().await,
            false => Err(Error::new(
                ErrorReason::Unavailable,
                "the group was changed meanwhile",
            )),
        }
    }
}
