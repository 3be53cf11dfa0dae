//! The job that copies a topic exactly once, by acknowledge-and-produce.
//!
//! It waits for each batch to be confirmed, as a Kafka producer waits for each commit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stratalog_api::BatchBuilder;
use stratalog_api::v1::Write;
use stratalog_client::Client;
use tokio_util::sync::CancellationToken;

use super::arrivals::Arrivals;
use super::outcome::Outcome;
use super::payloads::Tally;
use super::read::{Source, next};
use crate::parse;

#[derive(clap::Args)]
pub struct Transform {
    #[command(flatten)]
    source: Source,

    /// An existing topic, which nothing else writes to
    #[arg(long, value_name = "TOPIC")]
    output_topic: String,

    /// Records in a batch
    #[arg(long, value_name = "N", default_value = "1000", value_parser = parse::positive::<usize>)]
    batch_records: usize,
}

impl Transform {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        ensure!(
            self.output_topic != self.source.topic,
            "--output-topic must not be the topic that is read"
        );
        let arrivals = Arrivals::from_now(client, &self.output_topic).await?;
        let (join, records) = self.source.prepare(client).await?;
        let mut consumer = client.consumer(join).await?;
        let acker = consumer.acker().clone();
        let (start, mut tally) = (Instant::now(), Tally::default());
        while tally.records < records
            && let Some(delivery) = next(&mut consumer, stop).await?
        {
            let (mut output, mut first) = (BatchBuilder::new(), 0);
            for (end, record) in (1..).zip(delivery.batch.records()) {
                tally.add(record.key(), record.value());
                output.push_view(record);
                let ends_batch = tally.records.is_multiple_of(self.batch_records as u64);
                if ends_batch || end == delivery.offsets.len() {
                    let write =
                        Write::new(&self.output_topic, std::mem::take(&mut output).finish());
                    acker.ack_and_produce(delivery.lease_of_range(first..end), [write]);
                    first = end;
                }
                if ends_batch {
                    acker.flush().await?;
                }
            }
        }
        acker.flush().await?;
        arrivals.await_count(tally.records, Duration::ZERO).await?;
        let elapsed = start.elapsed();
        consumer.close().await?;
        Ok(Outcome::new("transform", tally, elapsed))
    }
}
