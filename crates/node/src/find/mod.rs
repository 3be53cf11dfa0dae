//! Finding records by id or key, and saying what has become of them.
//!
//! There is no index. Each log's leader scans its own copy and sends back only what matches, and a
//! page token says where each log goes on. Held records are looked for first, so one that enters its
//! topic meanwhile is not lost between the two.

mod search;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use prost::Message;
use stratalog_api::v1::find_request::By;
use stratalog_api::v1::found_record::Place;
use stratalog_api::v1::{self, ErrorReason, FoundRecord, RecordTrace};
use stratalog_api::{Error, limits};
use stratalog_engine::stored::Topic;
use tokio::time::Instant;

pub(crate) use self::search::{found, is_sought};
use crate::fetch::{LogCursor, require_records};
use crate::outbox::{DELAY, HELD};
use crate::wire::{Search, Trace};
use crate::{Node, deadline, invalid};

pub(crate) const PAGE_RECORDS: usize = 100;
/// The rest of a reply's room is for the records' traces.
const PAGE_BYTES: usize = limits::REPLY_BYTES / 3;
/// A page ends after about this long, so that the caller sees progress and can stop.
const PAGE_TIME: Duration = Duration::from_millis(500);
const LOGS_AT_ONCE: usize = 24;

#[derive(Default)]
struct Page {
    records: Vec<FoundRecord>,
    bytes: usize,
    scanned: u64,
    groups: BTreeSet<String>,
}

impl Page {
    fn is_full(&self) -> bool {
        self.records.len() >= PAGE_RECORDS || self.bytes >= PAGE_BYTES
    }

    fn has_room_for(&self, found: &FoundRecord) -> bool {
        self.records.is_empty() || !self.is_full() && found.encoded_len() <= PAGE_BYTES
    }
}

impl Node {
    pub(crate) async fn find(
        &self,
        mut request: v1::FindRequest,
    ) -> Result<v1::FindResponse, Error> {
        if request
            .by
            .as_ref()
            .is_none_or(|by| *by == By::Id(String::new()))
        {
            return Err(invalid("say which id or key to find"));
        }
        if request.since_ms() > request.until_ms.unwrap_or(u64::MAX) {
            return Err(invalid("the time range ends before it begins"));
        }
        let topic = self.topic(&request.topic).await?;
        require_records(&topic)?;
        let (held, levels) = (self.topic(HELD).await?, self.topic(DELAY).await?);
        let logs = held.logs().chain(levels.logs()).chain(topic.logs());
        let mut cursors = cursors_of(&std::mem::take(&mut request.page_token), logs.collect())?;

        let (mut page, until) = (Page::default(), Instant::now() + PAGE_TIME);
        while !cursors.is_empty() && !page.is_full() && Instant::now() < until {
            self.search_some(&topic, &request, &mut cursors, &mut page)
                .await?;
        }
        self.add_traces(&topic, request, &mut page).await;
        let cursors = cursors
            .iter()
            .map(|(log, offset)| format!("{log}.{offset}"));
        Ok(v1::FindResponse {
            records: page.records,
            next_page_token: cursors.collect::<Vec<_>>().join(","),
            scanned: page.scanned,
        })
    }

    /// Every stored record of `topic` that `request` finds, without traces.
    pub(crate) async fn find_stored(
        &self,
        topic: &Topic,
        request: &v1::FindRequest,
        mut visit: impl FnMut(FoundRecord),
    ) -> Result<(), Error> {
        let mut cursors: VecDeque<LogCursor> = topic.logs().map(|log| (log, 0)).collect();
        while !cursors.is_empty() {
            let mut page = Page::default();
            self.search_some(topic, request, &mut cursors, &mut page)
                .await?;
            page.records.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Has the first few logs searched for a while, and moves their cursors.
    async fn search_some(
        &self,
        topic: &Topic,
        request: &v1::FindRequest,
        cursors: &mut VecDeque<LogCursor>,
        page: &mut Page,
    ) -> Result<(), Error> {
        let is_partition = |&(log, _): &LogCursor| {
            let placements = &topic.placements;
            placements
                .binary_search_by_key(&log, |placed| placed.log)
                .is_ok()
        };
        let alike = cursors.iter().take(LOGS_AT_ONCE);
        let count = alike
            .take_while(|&next| is_partition(next) == is_partition(&cursors[0]))
            .count();
        let search = |(log, from): LogCursor| async move {
            let search = Search {
                log,
                from,
                request: Some(request.clone()),
                topic_id: topic.id,
            };
            Ok::<_, Error>((log, self.ask_leader(log, deadline(), search).await?))
        };
        let mut unfinished = Vec::new();
        for (log, mut searched) in try_join_all(cursors.drain(..count).map(search)).await? {
            page.scanned += searched.scanned;
            page.groups.extend(searched.groups);
            for hit in searched.hits {
                let found = hit.found.unwrap_or_default();
                if !page.has_room_for(&found) {
                    (searched.next, page.bytes) = (Some(hit.offset), PAGE_BYTES);
                    break;
                }
                page.bytes += found.encoded_len();
                page.records.push(found);
            }
            unfinished.extend(searched.next.map(|next| (log, next)));
        }
        unfinished
            .into_iter()
            .rev()
            .for_each(|cursor| cursors.push_front(cursor));
        Ok(())
    }

    async fn add_traces(&self, topic: &Topic, request: v1::FindRequest, page: &mut Page) {
        let is_stored = |found: &&mut FoundRecord| matches!(found.place, Some(Place::Stored(_)));
        let mut stored: Vec<_> = page.records.iter_mut().filter(is_stored).collect();
        if stored.is_empty() {
            return;
        }
        let trace = Trace {
            group: String::new(),
            request: Some(request),
            topic_id: topic.id,
            records: stored
                .iter()
                .map(|found| FoundRecord::clone(found))
                .collect(),
        };
        let ask = |group: &String| {
            let group = group.clone();
            self.trace(Trace {
                group,
                ..trace.clone()
            })
        };
        for (group, traced) in page
            .groups
            .iter()
            .zip(join_all(page.groups.iter().map(ask)).await)
        {
            match traced {
                Ok(traced) => {
                    for (found, traced) in stored.iter_mut().zip(traced.records) {
                        found.groups.extend(traced.groups);
                    }
                }
                Err(error) if error.reason() == ErrorReason::GroupNotFound => {}
                Err(error) => stored.iter_mut().for_each(|found| {
                    found.groups.push(RecordTrace {
                        group: group.clone(),
                        failure: error.to_string(),
                        ..RecordTrace::default()
                    });
                }),
            }
        }
    }
}

/// Where each of `logs` that is not finished goes on.
fn cursors_of(token: &str, logs: Vec<u32>) -> Result<VecDeque<LogCursor>, Error> {
    if token.is_empty() {
        return Ok(logs.into_iter().map(|log| (log, 0)).collect());
    }
    let mut unused = BTreeSet::from_iter(logs);
    let cursor = |text: &str| {
        let (log, offset) = text.split_once('.')?;
        Some((unused.take(&log.parse().ok()?)?, offset.parse().ok()?))
    };
    let cursors = token.split(',').map(cursor).collect::<Option<_>>();
    cursors
        .ok_or_else(|| invalid("the page token is not one that this call gave out for this topic"))
}
