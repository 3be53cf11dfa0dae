//! One stretch of a search, on the leader of the log.

use prost::Message;
use stratalog_api::v1::find_request::By;
use stratalog_api::v1::found_record::Place;
use stratalog_api::v1::{self, Cursor, FoundRecord};
use stratalog_api::{Error, RecordView, Records};

use super::{PAGE_BYTES, PAGE_RECORDS};
use crate::Node;
use crate::calls::Call;
use crate::holding::Holding;
use crate::partition::{Budget, Partition};
use crate::wire::{Hit, Search, Searched};

const VALUE_BYTES_SHOWN: usize = 1024;
/// How much one stretch reads, in reads of the default size. Other work gets a turn between them.
const READS: usize = 32;

#[inline]
pub(crate) fn is_sought(by: &By, record: RecordView<'_>) -> bool {
    match by {
        By::Id(id) => record.has_id(id),
        By::Key(key) => record.key() == Some(key),
    }
}

pub(crate) fn found(record: RecordView<'_>, place: Place) -> FoundRecord {
    let mut shown = record.to_record();
    let value_bytes = shown.value.len();
    shown.value = shown.value[..value_bytes.min(VALUE_BYTES_SHOWN)]
        .to_vec()
        .into();
    FoundRecord {
        record: Some(shown),
        value_bytes: value_bytes as u64,
        place: Some(place),
        ..FoundRecord::default()
    }
}

impl Searched {
    /// Adds a hit, unless there are enough: then the search is to go on from it.
    pub(crate) fn add(&mut self, offset: u64, found: FoundRecord) -> bool {
        let has_room = self.hits.len() < PAGE_RECORDS && self.encoded_len() < PAGE_BYTES;
        match has_room {
            true => self.hits.push(Hit {
                offset,
                found: Some(found),
            }),
            false => self.next = Some(offset),
        }
        has_room
    }
}

impl Call for Search {
    type Reply = Searched;

    async fn serve(self, node: Node) -> Result<Searched, Error> {
        let request = self.request.unwrap_or_default();
        let Some(by) = &request.by else {
            return Ok(Searched::default());
        };
        if let Some(holding) = node.machines.get_as::<Holding>(self.log) {
            return holding.search(self.from, self.topic_id, by).await;
        }
        let partition = node.machine::<Partition>(self.log)?;
        let mut searched = search(&partition, self.from, &request, by).await?;
        if !searched.hits.is_empty() {
            searched.groups = partition
                .with_state(|state| state.pins().map(|pin| pin.group_name.clone()).collect());
        }
        Ok(searched)
    }
}

async fn search(
    partition: &Partition,
    from: u64,
    request: &v1::FindRequest,
    by: &By,
) -> Result<Searched, Error> {
    let bounds = partition.confirmed_bounds().await?;
    let mut offset = from.max(bounds.start);
    if let Some(since_ms) = request.since_ms.filter(|_| from == 0) {
        offset = offset.max(partition.offset_at_time(since_ms, bounds).await?);
    }
    let mut searched = Searched::default();
    for _ in 0..READS {
        if offset >= bounds.end {
            return Ok(searched);
        }
        let mut batches = Vec::new();
        if let Err(error) = partition
            .read(offset, &mut Budget::new(0, 0), &mut batches)
            .await
        {
            // Retention has overtaken the search.
            offset = error.nearest().ok_or(error)?.offset;
            continue;
        }
        for stored in batches {
            if request
                .until_ms
                .is_some_and(|until_ms| stored.append_time_ms >= until_ms)
            {
                return Ok(searched);
            }
            offset = stored.base_offset;
            for record in stored.batch.iter().flat_map(|part| Records::new(part)) {
                if is_sought(by, record) {
                    let partition = stored.partition;
                    let found = FoundRecord {
                        append_time_ms: stored.append_time_ms,
                        ..found(record, Place::Stored(Cursor { partition, offset }))
                    };
                    if !searched.add(offset, found) {
                        return Ok(searched);
                    }
                }
                offset += 1;
            }
            searched.scanned += offset - stored.base_offset;
        }
        tokio::task::yield_now().await;
    }
    searched.next = Some(offset).filter(|&offset| offset < bounds.end);
    Ok(searched)
}
