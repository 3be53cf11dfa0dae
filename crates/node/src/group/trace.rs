//! Telling what a group has done with records that a search found.

use stratalog_api::v1::found_record::Place;
use stratalog_api::v1::{self, Cursor, FoundRecord, RecordState};
use stratalog_api::{Batch, Error};
use stratalog_engine::group::{Origin, Source};

use super::leader::Leader;
use crate::Node;
use crate::calls::Call;
use crate::wire::{Trace, Traced};

impl Node {
    pub(crate) async fn trace(&self, trace: Trace) -> Result<Traced, Error> {
        self.ask_group(&trace.group.clone(), trace).await
    }
}

/// A stored record's place, and the record as a batch of one.
fn parts_of(found: &FoundRecord) -> (Cursor, Batch) {
    let at = match found.place {
        Some(Place::Stored(at)) => at,
        _ => Cursor::default(),
    };
    (at, Batch::from_records(found.record.as_slice()))
}

impl Call for Trace {
    type Reply = Traced;

    async fn serve(self, node: Node) -> Result<Traced, Error> {
        let leader = node.group_leader(&self.group).await?;
        let id = leader.require(&self.group).await?;
        let (mut records, dead_letters) = leader.peek(id, |live| {
            let trace = |found: &FoundRecord| {
                let (Cursor { partition, offset }, batch) = parts_of(found);
                let (topic, record) = (self.topic_id, batch.records().next().unwrap_or_default());
                FoundRecord {
                    groups: live
                        .group
                        .trace(Source { topic, partition }, offset, record),
                    ..FoundRecord::default()
                }
            };
            let topic = live.group.ledger().settings().dead_letter_topic.clone();
            let records: Vec<_> = self.records.iter().map(trace).collect();
            (records, topic.filter(|_| live.group.has_dead_lettered()))
        })?;
        leader.confirmed().await?;
        let mut traces = records.iter().flat_map(|traced| &traced.groups);
        if traces.any(|trace| trace.state() == RecordState::Finished)
            && let Some(name) = dead_letters
        {
            self.add_dead_letters(&leader, id, &name, &mut records)
                .await?;
        }
        Ok(Traced { records })
    }
}

impl Trace {
    /// A dead letter has its record's id and key, so the same search finds it.
    async fn add_dead_letters(
        &self,
        leader: &Leader,
        id: u64,
        name: &str,
        traced: &mut [FoundRecord],
    ) -> Result<(), Error> {
        let Some(topic) = leader.node.catalog().topic(name).cloned() else {
            return Ok(());
        };
        leader.relayed(topic.id).await;
        let request = self.request.clone().unwrap_or_default();
        let oldest_ms = self.records.iter().map(|found| found.append_time_ms).min();
        let search = v1::FindRequest {
            by: request.by,
            // The two logs may have been stamped by different nodes.
            since_ms: oldest_ms.map(|time_ms| time_ms.saturating_sub(60_000)),
            ..v1::FindRequest::default()
        };
        let mut visit = |letter: FoundRecord| -> Option<()> {
            let (at, batch) = parts_of(&letter);
            let (record, time_ms) = (batch.records().next()?, letter.append_time_ms);
            let Origin {
                partition, offset, ..
            } = Origin::of(record).filter(|origin| origin.topic == request.topic)?;
            let place = Some(Place::Stored(Cursor { partition, offset }));
            let index = self.records.iter().position(|found| found.place == place)?;
            let fate = leader.peek(id, |live| {
                live.group.trace_letter(record, topic.id, at, time_ms)
            });
            let (reader, fate) = fate.ok()??;
            let is_outdated = |trace: &&mut v1::RecordTrace| match &trace.dead_letter {
                Some(earlier) => earlier.append_time_ms <= time_ms,
                None => trace.state() == RecordState::Finished,
            };
            let own = (traced[index].groups.iter_mut())
                .filter(|trace| reader.is_empty() || trace.consumer == reader);
            own.filter(is_outdated)
                .for_each(|trace| trace.clone_from(&fate));
            Some(())
        };
        (leader.node)
            .find_stored(&topic, &search, |letter| _ = visit(letter))
            .await
    }
}
