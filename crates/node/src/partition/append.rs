//! Storing batches, on a partition's leader.

use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error};
use stratalog_engine::stored::partition_command::Kind;
use stratalog_raft::{Body, LogNumber};

use super::Partition;
use crate::Node;
use crate::calls::Call;
use crate::wire::{Append, Appended, RelayAppend, RelayAppended};

impl Node {
    /// On the leader of `log`: refuses records while a disk that they need has only its reserve left.
    pub(crate) fn check_room(&self, log: LogNumber, bytes: usize) -> Result<(), Error> {
        let Some(full) = self.host.lacks_room(log, bytes as u64) else {
            return Ok(());
        };
        let message = format!(
            "the disk of node {full} is full; free space, or trim or delete a topic, and writes resume"
        );
        Err(Error::new(ErrorReason::DiskFull, message))
    }
}

impl Call for Append {
    type Reply = Appended;

    async fn serve(self, node: Node) -> Result<Appended, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let sender = self.sender.unwrap_or_default();
        let body = Body::new(self.batch);
        partition
            .decide(|lead| {
                let first_try =
                    lead.state
                        .admit(&sender, self.previous_sequence, body.checksum())?;
                if let Some(stored) = first_try {
                    return Ok(Appended {
                        base_offset: stored.base_offset,
                        duplicate: true,
                        append_time_ms: stored.append_time_ms,
                    });
                }
                node.check_room(self.log, body.bytes().len())?;
                let extent = lead
                    .state
                    .next_extent(self.count, body.checksum(), node.now_ms());
                lead.propose_records(Kind::Produced(sender), self.has_ttl, extent, body);
                Ok(Appended {
                    base_offset: extent.base_offset,
                    duplicate: false,
                    append_time_ms: extent.append_time_ms,
                })
            })
            .await
    }
}

impl Call for RelayAppend {
    type Reply = RelayAppended;

    async fn serve(self, node: Node) -> Result<RelayAppended, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let mark = self.mark.unwrap_or_default();
        let batch = Batch::trusted(self.batch, self.count);
        let has_ttl = batch.records().any(|record| record.ttl_ms().is_some());
        let body = Body::new(batch.into_bytes());
        partition
            .decide(|lead| {
                let mut reply = RelayAppended {
                    mark: lead.state.mark(mark.source, mark.lane),
                    sealed: lead.state.has_sealed(self.layout),
                    ..RelayAppended::default()
                };
                if self.count > 0 && !reply.sealed && reply.mark == self.expected {
                    node.check_room(self.log, body.bytes().len())?;
                    let extent = lead
                        .state
                        .next_extent(self.count, body.checksum(), node.now_ms());
                    lead.propose_records(Kind::Relayed(mark), has_ttl, extent, body);
                    (reply.stored, reply.mark) = (true, mark.mark);
                    reply.base_offset = extent.base_offset;
                }
                Ok(reply)
            })
            .await
    }
}
