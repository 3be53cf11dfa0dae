//! Hands the input's records to a producer, and their receipts to whoever waits for them.
//!
//! It runs on a thread of its own, since reading blocks. It stops at the first line that is no record.

use std::mem;

use anyhow::{Result, anyhow};
use stratalog_api::partition_for_key;
use stratalog_client::{NewRecord, Producer, Receipt, Target};
use tokio::sync::mpsc;

use super::Address;
use super::lines::{Sink, pour};
use super::records::{Parsed, Records};
use crate::record_json::Line;

/// Receipts travel in bundles. Together these bound what is held when the output is slow.
const BUNDLE: usize = 4096;
const BUNDLES_WAITING: usize = 512;

/// Receipts in the order of the input. An error is the last item.
pub type Receipts = mpsc::Receiver<Result<Vec<Receipt>>>;

pub(super) fn start(
    producer: Producer,
    address: Address,
    delay_level: u32,
    records: Records,
) -> Receipts {
    let (bundles, receipts) = mpsc::channel(BUNDLES_WAITING);
    let partitions = producer.partitions();
    let mut feed = Feed {
        producer,
        address,
        delay_level,
        partitions,
        run_partition: Some(fastrand::u32(..partitions)),
        bundle: Vec::new(),
        bundles,
    };
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let fed = pour(&records, &mut feed).await;
            if feed.pause().await.is_ok()
                && let Err(error) = fed
            {
                let _ = feed.bundles.send(Err(error)).await;
            }
        });
    });
    receipts
}

struct Feed {
    producer: Producer,
    address: Address,
    delay_level: u32,
    partitions: u32,
    /// While no record has had a key, all go here, so that they are read back in order.
    run_partition: Option<u32>,
    bundle: Vec<Receipt>,
    bundles: mpsc::Sender<Result<Vec<Receipt>>>,
}

impl Sink for Feed {
    #[inline]
    async fn line(&mut self, records: &Records, line: &[u8]) -> Result<()> {
        let parsed = records.parse(line)?;
        let (record, own_partition) = match &parsed {
            Parsed::Nothing => return Ok(()),
            Parsed::Plain(record) => (*record, None),
            Parsed::Json(line) => {
                let record = line.record(&records.defaults());
                (record, self.partition_of(line, &record))
            }
        };
        if record.placement_key().is_some() {
            self.run_partition = None;
        }
        let target = Target {
            partition: self.address.partition(own_partition, self.run_partition),
            delay_level: self.delay_level,
        };
        self.bundle
            .push(self.producer.send_to(target, record).await?);
        if self.bundle.len() == BUNDLE {
            self.pause().await?;
        }
        Ok(())
    }

    async fn pause(&mut self) -> Result<()> {
        if self.bundle.is_empty() {
            return Ok(());
        }
        let next = Vec::with_capacity(self.bundle.len());
        let bundle = mem::replace(&mut self.bundle, next);
        let sent = self.bundles.send(Ok(bundle)).await;
        sent.map_err(|_| anyhow!("an earlier record failed"))
    }
}

impl Feed {
    /// A copy goes where its key belongs in this topic; without a key it stays with its neighbours.
    fn partition_of(&self, line: &Line<'_>, record: &NewRecord<'_>) -> Option<u32> {
        if !line.is_copy {
            return line.partition;
        }
        let origin = line
            .partition
            .filter(|_| matches!(self.address, Address::Topic(_, None)))?;
        Some(match record.placement_key() {
            Some(key) => partition_for_key(key, self.partitions),
            None => origin % self.partitions,
        })
    }
}
