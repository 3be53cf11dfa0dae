//! Scans, which run beside a partition and tell a group which records it takes, with their key hashes and times.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use stratalog_api::{Error, Records};
use stratalog_engine::group::{ScanTicket, Source, key_hash};
use stratalog_engine::routing::Filter;
use stratalog_engine::stored::{Scan, Scanned, ScannedRun};
use stratalog_raft::LogNumber;
use stratalog_route::retry;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::frames::Reader;
use super::leader::Leader;
use super::log_of;
use crate::calls::Call;
use crate::{Node, deadline};

/// A scan stops after this much, so that it holds up no worker for long.
const SCAN_BYTES: usize = 4 << 20;
const PAUSE: Duration = Duration::from_millis(100);
const EARLY_SCAN_KEPT: Duration = Duration::from_secs(1);

fn log_scanned(node: &Node, scan: &Scan) -> Result<LogNumber, Error> {
    log_of(
        &node.catalog(),
        Source {
            topic: scan.topic,
            partition: scan.partition,
        },
    )
}

/// A scan that was begun before its group asked for it.
pub(super) struct EarlyScan {
    scan: Scan,
    begun: Instant,
    answer: AbortOnDropHandle<Result<Scanned, Error>>,
}

impl EarlyScan {
    /// Its answer, if that does for `wanted`.
    async fn answer_to(mut self, wanted: &Scan) -> Option<Scanned> {
        self.scan.to = self.scan.to.max(wanted.to);
        match self.scan == *wanted {
            true => self.answer.await.ok()?.ok(),
            false => None,
        }
    }
}

async fn scan_beside(node: Node, scan: Scan) -> Result<Scanned, Error> {
    let beside = || async {
        let log = log_scanned(&node, &scan)?;
        match node.machines.get(log) {
            Some(_) => node.call(node.id, scan.clone()).await,
            None => node.call_leader(log, scan.clone()).await,
        }
    };
    retry(deadline(), beside).await
}

impl Leader {
    pub async fn scan(self: Arc<Self>, id: u64, ticket: ScanTicket, scan: Scan) {
        let early = self.peek(id, |live| live.early_scans.remove(&ticket.lane()));
        let early = early.ok().flatten().map(|early| early.answer_to(&scan));
        let answer = match OptionFuture::from(early).await.flatten() {
            Some(answer) => Ok(answer),
            None => scan_beside(self.node.clone(), scan.clone()).await,
        };
        // The next stretch is read while the group takes in this one.
        let following = (answer.as_ref().ok()).and_then(|answer| ticket.following(&scan, answer));
        let early = following.map(|scan| {
            let answer = tokio::spawn(scan_beside(self.node.clone(), scan.clone()));
            let answer = AbortOnDropHandle::new(answer);
            let begun = Instant::now();
            (
                ticket.lane(),
                EarlyScan {
                    scan,
                    begun,
                    answer,
                },
            )
        });
        if let Err(error) = &answer {
            tracing::debug!("a scan for group {id} failed: {error}");
            sleep(PAUSE).await;
        }
        // The task that a worker spawned last waits for that worker, so it must not be the early scan.
        self.clone().spawn(async move {
            let _ = self.step(id, |live| {
                live.scans -= 1;
                // A lane that has closed never asks for its own.
                live.early_scans
                    .retain(|_, it| it.begun.elapsed() < EARLY_SCAN_KEPT);
                live.early_scans.extend(early);
                live.group.scanned(ticket, answer.as_ref().ok());
            });
        });
    }
}

impl Call for Scan {
    type Reply = Scanned;

    async fn serve(self, node: Node) -> Result<Scanned, Error> {
        let mut reader = Reader::new(&node, log_scanned(&node, &self)?).with_long_reads();
        let (mut runs, mut keys, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut left_at = None;
        let mut filter = self.filter.as_ref().map(Filter::new);
        let visit = reader.visit(self.from..self.to, true, |frame, part| {
            // The next scan can have this frame whole, which saves a walk over it.
            if bytes > 0 && part.end < frame.offsets.end {
                left_at = Some(part.start);
                return false;
            }
            let (records, append_time_ms) = (frame.get(&part), frame.append_time_ms);
            bytes += records.len();
            let mut add = |offset: u64, count: u32, ttl_ms: Option<u64>| {
                let run = ScannedRun {
                    offset,
                    count,
                    append_time_ms,
                    ttl_ms,
                };
                match runs.last_mut() {
                    Some(last) if continues(last, &run) => last.count += count,
                    _ => runs.push(run),
                }
            };
            if self.select.is_none() && filter.is_none() && part.start >= self.ttl_end {
                add(part.start, (part.end - part.start) as u32, None);
                if self.keys {
                    frame.hash_keys(&part, &mut keys);
                }
                return bytes < SCAN_BYTES;
            }
            for (offset, record) in part.zip(Records::new(records)) {
                let is_selected = self.select.as_ref().is_none_or(|select| {
                    let owner = select.owner(record, self.partition, offset, append_time_ms);
                    owner == Some((&select.topic, &select.reader))
                });
                if is_selected && filter.as_mut().is_none_or(|filter| filter.takes(record)) {
                    add(offset, 1, record.ttl_ms());
                    keys.extend(self.keys.then(|| key_hash(record.key())));
                }
            }
            bytes < SCAN_BYTES
        });
        Ok(match visit.await? {
            (_, Some(start)) => Scanned {
                start,
                ..Scanned::default()
            },
            (to, None) => Scanned {
                to: left_at.unwrap_or(to),
                start: 0,
                runs,
                keys,
            },
        })
    }
}

fn continues(last: &ScannedRun, next: &ScannedRun) -> bool {
    last.offset + u64::from(last.count) == next.offset
        && (last.append_time_ms, last.ttl_ms) == (next.append_time_ms, next.ttl_ms)
}
