//! Scans, which run beside a partition and tell a group which records it takes, with their key hashes and times.

use std::sync::Arc;
use std::time::Duration;

use stratalog_api::{Error, Records};
use stratalog_engine::group::{Run, ScanTicket, Source, key_hash, unpack_spans};
use stratalog_engine::routing::Filter;
use stratalog_engine::stored::{Scan, Scanned, ScannedRun};
use stratalog_raft::LogNumber;
use stratalog_route::retry;
use tokio::time::sleep;

use super::frames::{Found, Purpose, Reader};
use super::leader::Leader;
use super::log_of;
use crate::calls::Call;
use crate::{Node, deadline};

/// A scan stops after this much, so that it holds up no worker for long.
const SCAN_BYTES: usize = 8 << 20;
const PAUSE: Duration = Duration::from_millis(100);

fn log_scanned(node: &Node, scan: &Scan) -> Result<LogNumber, Error> {
    log_of(
        &node.catalog(),
        Source {
            topic: scan.topic,
            partition: scan.partition,
        },
    )
}

/// A scan that looks at no record needs only key hashes, which a thinned frame has too.
fn reader_for(node: &Node, log: LogNumber, scan: &Scan) -> Reader {
    let mut reader = Reader::new(node, log, Purpose::Scan);
    if takes_all(scan, scan.from) {
        reader.allow_thinned(&scan.parked);
    }
    reader
}

fn takes_all(scan: &Scan, from: u64) -> bool {
    scan.select.is_none() && scan.filter.is_none() && from >= scan.ttl_end
}

impl Leader {
    pub async fn scan(self: Arc<Self>, id: u64, ticket: ScanTicket, scan: Scan) {
        let node = &self.node;
        let beside = || async {
            let log = log_scanned(node, &scan)?;
            let answer = match node.machines.get(log) {
                Some(_) => node.call(node.id, scan.clone()).await,
                None => node.call_leader(log, scan.clone()).await,
            };
            answer.map(|answer| (log, answer))
        };
        let (log, answer) = match retry(deadline(), beside).await {
            Ok(answered) => answered,
            Err(error) => {
                tracing::debug!("a scan for group {id} failed: {error}");
                sleep(PAUSE).await;
                self.finish_scan(id, ticket, None);
                return;
            }
        };
        if let Some(following) = ticket.following(&answer)
            && node.machines.get(log).is_some()
        {
            self.spawn(read_ahead(reader_for(node, log, &scan), following));
        }
        // The task that a worker spawned last waits for that worker, so it must not be the reading.
        self.clone().spawn(async move {
            if let Some(opened) = self.finish_scan(id, ticket, Some(&answer)) {
                let (scanned, opened) = (scan.from..answer.to, unpack_spans(&opened));
                self.node.frames.note_scanned(log, scanned, opened);
            }
        });
    }

    fn finish_scan(
        self: &Arc<Self>,
        id: u64,
        ticket: ScanTicket,
        answer: Option<&Scanned>,
    ) -> Option<Vec<u64>> {
        let opened = self.step(id, |live| {
            live.scans -= 1;
            live.group.scanned(ticket, answer)
        });
        opened.ok().flatten()
    }
}

/// Caches frames with their key hashes, while the group takes in what comes before them.
async fn read_ahead(mut reader: Reader, run: Run) {
    let (mut at, mut bytes) = (run.start, 0);
    // Its last read is as long as the others. The scan that wants these records meets any error itself.
    while at < run.end
        && bytes < SCAN_BYTES
        && let Ok(Found::Frame(frame)) = reader.find(&(at..at + (run.end - run.start))).await
    {
        frame.key_hashes(&frame.offsets);
        bytes += frame.whole_bytes;
        at = frame.offsets.end;
    }
}

impl Call for Scan {
    type Reply = Scanned;

    async fn serve(self, node: Node) -> Result<Scanned, Error> {
        let mut reader = reader_for(&node, log_scanned(&node, &self)?, &self);
        let (mut runs, mut keys, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut filter = self.filter.as_ref().map(Filter::new);
        let visit = reader.visit(self.from..self.to, |frame, part| {
            let takes_all = takes_all(&self, part.start);
            if takes_all && self.keys {
                keys.reserve((self.to - part.start) as usize);
                keys.extend_from_slice(frame.key_hashes(&part));
            }
            let (records, append_time_ms) = (frame.get(&part), frame.append_time_ms);
            bytes += frame.whole_bytes * (part.end - part.start) as usize / frame.count();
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
            if takes_all {
                add(part.start, (part.end - part.start) as u32, None);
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
                to,
                start: 0,
                runs,
                keys,
            },
        })
    }
}

fn continues(last: &ScannedRun, next: &ScannedRun) -> bool {
    last.offsets().end == next.offset
        && (last.append_time_ms, last.ttl_ms) == (next.append_time_ms, next.ttl_ms)
}
