//! Sends the whole input in one request: a timer, or an atomic produce.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use stratalog_api::BatchBuilder;
use stratalog_api::limits::REQUEST_BYTES;
use stratalog_api::v1::Write;
use stratalog_client::Error;

use super::lines::{Sink, pour};
use super::records::{Parsed, Records};
use super::{Address, Sending};
use crate::context::Context;
use crate::output;

/// The input's records, by the partition that they name.
struct Gathered {
    address: Address,
    batches: BTreeMap<Option<u32>, BatchBuilder>,
    count: u64,
    bytes: usize,
}

pub(super) async fn run(address: Address, args: Sending, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    // A wrong name should not wait for the end of the input.
    address.producer(&client).await?;
    let mut gathered = Gathered {
        address: address.clone(),
        batches: BTreeMap::new(),
        count: 0,
        bytes: 0,
    };
    let gather = async move { pour(&args.records, &mut gathered).await.map(|()| gathered) };
    let runtime = tokio::runtime::Handle::current();
    let gathered = tokio::task::spawn_blocking(move || runtime.block_on(gather)).await?;
    let gathered = gathered.map_err(|error| anyhow!("{error:#}\nNothing was stored."))?;
    let write = |(partition, batch): (Option<u32>, BatchBuilder)| Write {
        partition,
        delay_level: args.level.unwrap_or(0),
        delay_ms: args.delay,
        due_time_ms: args.at,
        timer_id: args.timer_id.clone().unwrap_or_default(),
        ..match &address {
            Address::Topic(name, _) => Write::new(name, batch.finish()),
            Address::Exchange(name) => Write::to_exchange(name, batch.finish()),
        }
    };
    let mut writes: Vec<Write> = gathered.batches.into_iter().map(write).collect();
    let (count, records) = (gathered.count, output::count(gathered.count, "record"));

    if args.delay.or(args.at).is_none() || writes.is_empty() {
        client.produce_atomically(writes).await.map_err(failure)?;
        return context.report(json!({ "records": count }), format!("stored {records}"));
    }
    ensure!(
        writes.len() == 1,
        "the records of one timer cannot name different partitions\nNothing was stored."
    );
    let timer = client.schedule(writes.remove(0)).await.map_err(failure)?;
    let (id, due_time_ms) = (timer.timer_id, timer.due_time_ms);
    context.report(
        json!({ "timer_id": id, "due_time_ms": due_time_ms, "records": count }),
        format!(
            "stored {records} as timer {id}, due at {}",
            output::time(due_time_ms)
        ),
    )
}

fn failure(error: Error) -> anyhow::Error {
    match error.is_outcome_unknown() {
        true => anyhow!("{error}\nEither all of the records are stored or none is."),
        false => anyhow!("{error}\nNothing was stored."),
    }
}

impl Sink for Gathered {
    async fn line(&mut self, records: &Records, line: &[u8]) -> Result<()> {
        let parsed = records.parse(line)?;
        let (record, own_partition) = match &parsed {
            Parsed::Nothing => return Ok(()),
            Parsed::Plain(record) => (*record, None),
            // A copy's partition is that of another topic.
            Parsed::Json(line) => (
                line.record(&records.defaults()),
                line.partition.filter(|_| !line.is_copy),
            ),
        };
        record.check()?;
        self.count += 1;
        self.bytes += record.encoded_len();
        ensure!(
            self.bytes <= REQUEST_BYTES,
            "a timer or an atomic produce holds at most {} MiB; divide the input",
            REQUEST_BYTES >> 20
        );
        let partition = self.address.partition(own_partition, None);
        self.batches.entry(partition).or_default().push(&record);
        Ok(())
    }
}
