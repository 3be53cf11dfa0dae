//! Compressing a batch, on its partition's leader.
//!
//! Batches are compressed side by side, and decided in the order in which they came.

use stratalog_api::v1::Compression;
use stratalog_api::{Batch, Error};
use stratalog_compress::{compressing, stored};
use stratalog_raft::Body;
use tokio::sync::MutexGuard;

use super::Partition;
use super::ids::Screening;

/// A batch, and what to store for it.
pub(super) struct Packing<'a> {
    compression: Compression,
    plain: Batch,
    packed: Option<(u8, Body)>,
    /// Held until the batch is decided.
    _turn: MutexGuard<'a, ()>,
}

fn start(compression: Compression, batch: Batch) -> impl Future<Output = Option<(u8, Body)>> {
    compressing(batch.bytes().len(), move || {
        stored::pack(compression, &batch).map(|(encoding, bytes)| (encoding, Body::new(bytes)))
    })
}

impl Partition {
    /// What to [`Partition::pack`] the next batch with, if it needs that. Just after compression is
    /// turned off, a batch still has to queue behind the earlier ones.
    pub(super) fn compression(&self) -> Option<Compression> {
        let catalog = self.node.catalog();
        let compression = catalog.partition_of(self.log)?.0.compression();
        let is_on = matches!(compression, Compression::Lz4 | Compression::Zstd);
        (is_on || self.pack_turn.try_lock().is_err()).then_some(compression)
    }

    pub(super) async fn pack(&self, compression: Compression, plain: Batch) -> Packing<'_> {
        let packed = start(compression, plain.clone());
        let _turn = self.pack_turn.lock().await;
        Packing {
            compression,
            plain,
            packed: packed.await,
            _turn,
        }
    }
}

impl Packing<'_> {
    /// Compresses anew if the leader is going to take duplicates out, since its decision cannot wait.
    pub async fn drop_duplicates(
        &mut self,
        partition: &Partition,
        screening: &Screening<'_>,
    ) -> Result<(), Error> {
        if self.packed.is_none() {
            return Ok(());
        }
        let left = partition.foresee(self.plain.clone(), screening)?;
        if left.count() < self.plain.count() {
            self.packed = start(self.compression, left.clone()).await;
            self.plain = left;
        }
        Ok(())
    }

    /// The encoding and body that stand for `plain`. That is not the batch that was foreseen if an
    /// id has left its window meanwhile.
    pub fn body_for(&mut self, plain: &Body) -> Option<(u8, Body)> {
        let (foreseen, plain) = (&self.plain.bytes()[..], &plain.bytes()[..]);
        (self.packed).take_if(|_| std::ptr::eq(foreseen, plain) || foreseen == plain)
    }
}
