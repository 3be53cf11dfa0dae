//! Storing batches, on a partition's leader.

use stratalog_api::v1::ErrorReason;
use stratalog_api::{Batch, Error, Traits};
use stratalog_compress::stored::PLAIN;
use stratalog_engine::stored::PartitionCommand;
use stratalog_engine::stored::partition_command::Kind;
use stratalog_raft::{Body, LogNumber};

use super::ids::Screening;
use super::pack::Packing;
use super::{Lead, Partition};
use crate::Node;
use crate::calls::Call;
use crate::wire::{Append, Appended, RelayAppend, RelayAppended};

/// Followers can commit without their leader's disk, so nothing else bounds what waits for it.
const MOST_WAITING_BYTES: u64 = 256 << 20;

impl Node {
    /// On the leader of `log`: refuses records while a disk that they need has only its reserve
    /// left, or this node's own is far behind.
    pub(crate) fn check_room(&self, log: LogNumber, bytes: usize) -> Result<(), Error> {
        if self.host.store().waiting_bytes() > MOST_WAITING_BYTES {
            let message = format!("the disk of node {} is too far behind", self.id);
            return Err(Error::new(ErrorReason::Unavailable, message));
        }
        let Some(full) = self.host.lacks_room(log, bytes as u64) else {
            return Ok(());
        };
        let message = format!(
            "the disk of node {full} is full; free space, or trim or delete a topic, and writes resume"
        );
        Err(Error::new(ErrorReason::DiskFull, message))
    }
}

/// Records that wait for the leader's decision.
struct Offer<'a> {
    body: Body,
    count: u32,
    has_ttl: bool,
    now_ms: u64,
    screening: Option<Screening<'a>>,
    packing: Option<Box<Packing<'a>>>,
}

impl Partition {
    async fn offer(&self, batch: Batch, traits: Traits, layout: u32) -> Result<Offer<'_>, Error> {
        let body = Body::new(batch.bytes().clone());
        let mut packing = match self.compression() {
            Some(codec) => Some(Box::new(Box::pin(self.pack(codec, batch.clone())).await)),
            None => None,
        };
        let screening = match traits.has_ids {
            true => Box::pin(self.screen(&batch, layout)).await?,
            false => None,
        };
        if let (Some(packing), Some(screening)) = (&mut packing, &screening) {
            Box::pin(packing.drop_duplicates(self, screening)).await?;
        }
        Ok(Offer {
            packing,
            body,
            count: batch.count(),
            has_ttl: traits.has_ttl,
            now_ms: self.node.now_ms(),
            screening,
        })
    }

    /// Proposes the offered records, without those whose ids are stored already.
    fn store(&self, lead: &mut Lead, kind: Kind, offer: Offer<'_>) -> Result<Appended, Error> {
        let mut body = offer.body;
        self.node.check_room(self.log, body.bytes().len())?;
        let mut extent = (lead.state).next_extent(offer.count, body.checksum(), offer.now_ms);
        let mut meta = PartitionCommand {
            has_ttl: offer.has_ttl,
            ..PartitionCommand::default()
        };
        if let Some(screening) = offer.screening {
            let batch = Batch::trusted(body.bytes().clone(), offer.count);
            let sifted = lead.sift(batch, screening, extent)?;
            meta.ids = sifted.ids.0;
            if !sifted.duplicates.is_empty() {
                if matches!(kind, Kind::Produced(_)) {
                    meta.sent_checksum = Some(body.checksum());
                    meta.remark.get_or_insert_default().duplicates = sifted.duplicates;
                }
                extent.count = sifted.batch.count();
                body = Body::new(sifted.batch.into_bytes());
            }
        }
        let packed = (offer.packing).and_then(|mut packing| packing.body_for(&body));
        if packed.is_some() && matches!(kind, Kind::Produced(_)) {
            meta.sent_checksum.get_or_insert(body.checksum());
        }
        meta.kind = Some(kind);
        self.appended.add(extent.count, body.bytes().len());
        lead.propose_records(&meta, extent, packed.unwrap_or((PLAIN, body)));
        Ok(Appended {
            base_offset: extent.base_offset,
            duplicate: false,
            append_time_ms: extent.append_time_ms,
            remark: meta.remark,
        })
    }
}

impl Call for Append {
    type Reply = Appended;

    async fn serve(self, node: Node) -> Result<Appended, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let sender = self.sender.unwrap_or_default();
        let traits = Traits {
            has_ttl: self.has_ttl,
            has_ids: self.has_ids,
        };
        let batch = Batch::trusted(self.batch, self.count);
        let offer = partition.offer(batch, traits, sender.layout).await?;
        let appended = partition.decide(|lead| {
            let checksum = offer.body.checksum();
            match (lead.state).admit(&sender, self.previous_sequence, checksum, offer.now_ms)? {
                Some(first_try) => Ok(Appended {
                    base_offset: first_try.base_offset,
                    duplicate: true,
                    append_time_ms: first_try.append_time_ms,
                    remark: first_try.remark,
                }),
                None => partition.store(lead, Kind::Produced(sender), offer),
            }
        });
        appended.await
    }
}

impl Call for RelayAppend {
    type Reply = RelayAppended;

    async fn serve(self, node: Node) -> Result<RelayAppended, Error> {
        let partition = node.machine::<Partition>(self.log)?;
        let mark = self.mark.unwrap_or_default();
        let batch = Batch::trusted(self.batch, self.count);
        let traits = batch.traits();
        let offer = partition.offer(batch, traits, self.layout).await?;
        let reply = partition.decide(|lead| {
            let mut reply = RelayAppended {
                mark: lead.state.mark(mark.source, mark.lane),
                sealed: lead.state.has_sealed(self.layout),
                ..RelayAppended::default()
            };
            if self.count > 0 && !reply.sealed && reply.mark == self.expected {
                let appended = partition.store(lead, Kind::Relayed(mark), offer)?;
                (reply.stored, reply.mark) = (true, mark.mark);
                reply.base_offset = appended.base_offset;
            }
            Ok(reply)
        });
        reply.await
    }
}
