//! Asking producers about the transactions that they left undecided.
//!
//! The node that a producer is connected to polls every shard for it. So a shard knows no members,
//! and hands out no check while nobody polls.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use stratalog_api::v1::{self, WatchChecksResponse};
use stratalog_api::{Batch, Error, check_name, limits};
use stratalog_raft::LogNumber;
use tokio::time::{Instant, sleep};

use super::Holding;
use super::transactions::describe;
use crate::calls::Call;
use crate::outbox::{HELD, items_at, writes_of};
use crate::wire::{CountCheck, Nothing, TakeCheck};
use crate::{Node, deadline, deposed};

/// How long one poll waits. It ends well before its caller would give up.
const POLL: Duration = Duration::from_secs(5);

/// How often a poll looks for transactions that were prepared meanwhile.
const LOOK_EVERY_MS: u64 = 250;

/// Polls wake this far apart at random, so that one deaf member does not get every check.
const JITTER_MS: u64 = 10;

impl Node {
    /// The checks for one member of a producer group. Each counts once it is taken from the stream.
    pub(crate) async fn watch_checks(
        &self,
        request: v1::WatchChecksRequest,
    ) -> Result<BoxStream<'static, WatchChecksResponse>, Error> {
        check_name("producer group", &request.producer_group)?;
        let poll = |log| {
            let call = TakeCheck {
                log,
                producer_group: request.producer_group.clone(),
            };
            let node = self.clone();
            stream::repeat(call)
                .then(move |call| node.clone().next_check(call))
                .boxed()
        };
        let checks = stream::select_all(self.topic(HELD).await?.logs().map(poll));
        let node = self.clone();
        Ok(checks
            .map(move |(log, check)| node.count_check(log, check))
            .boxed())
    }

    async fn next_check(self, call: TakeCheck) -> (LogNumber, WatchChecksResponse) {
        loop {
            match self.ask_leader(call.log, deadline(), call.clone()).await {
                Ok(check) if check.transaction.is_some() => return (call.log, check),
                Ok(_) => {}
                Err(error) => {
                    tracing::debug!(call.log, "checks wait: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    fn count_check(&self, log: LogNumber, check: WatchChecksResponse) -> WatchChecksResponse {
        let (node, transaction) = (self.clone(), check.transaction.clone().unwrap_or_default());
        let call = CountCheck {
            log,
            id: transaction.transaction_id,
            check: transaction.checks,
        };
        // A check that is not counted is only made again.
        self.spawn(async move { _ = node.ask_leader(log, deadline(), call).await });
        check
    }
}

impl Call for TakeCheck {
    /// Empty if there was none in time.
    type Reply = WatchChecksResponse;

    async fn serve(self, node: Node) -> Result<WatchChecksResponse, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        let (group, give_up) = (&self.producer_group, Instant::now() + POLL);
        let (offset, mut transaction, leadership) = loop {
            let now_ms = node.now_ms();
            let taken = holding.with_lead(|lead| match lead.index.take_check(group, now_ms) {
                Some((offset, open)) => {
                    Ok((offset, describe(open), lead.outbox.leadership().clone()))
                }
                None => Err(lead.index.next_check_ms(group).unwrap_or(u64::MAX)),
            })?;
            match taken {
                Ok(taken) => break taken,
                Err(_) if Instant::now() >= give_up => return Ok(WatchChecksResponse::default()),
                Err(next_ms) => {
                    let pause_ms =
                        (next_ms - now_ms).min(LOOK_EVERY_MS) + fastrand::u64(..JITTER_MS);
                    sleep(Duration::from_millis(pause_ms)).await;
                }
            }
        };
        leadership.barrier().await.map_err(deposed)?;
        let items = items_at(leadership.records(), &[offset], true).await?;

        transaction.checks += 1;
        let (mut writes, mut room, mut shown) = (Vec::new(), limits::REPLY_BYTES, 0);
        for (mut write, count) in items[0].parcels.iter().flat_map(writes_of) {
            let batch = Batch::trusted(write.batch.remove(0), count).slice(0, count, room);
            if batch.bytes().len() > room && shown > 0 {
                break;
            }
            let is_whole = batch.count() == count;
            (room, shown) = (
                room.saturating_sub(batch.bytes().len()),
                shown + batch.count(),
            );
            writes.push(v1::Write {
                batch: batch.into_field(),
                ..write
            });
            if !is_whole {
                break;
            }
        }
        Ok(WatchChecksResponse {
            truncated: shown < transaction.record_count,
            transaction: Some(transaction),
            writes,
        })
    }
}

impl Call for CountCheck {
    type Reply = Nothing;

    async fn serve(self, node: Node) -> Result<Nothing, Error> {
        let holding = node.machine::<Holding>(self.log)?;
        holding
            .decide(|lead| {
                if let Some(item) = lead.index.checked(&self.id, self.check, node.now_ms()) {
                    lead.propose(vec![item]);
                }
                Ok(Nothing {})
            })
            .await
    }
}
