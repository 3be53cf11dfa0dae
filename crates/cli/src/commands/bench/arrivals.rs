//! Waiting until records that the broker moves by itself are in their topic.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stratalog_api::v1::{Position, position};
use stratalog_client::Client;

use super::PATIENCE;

pub const END: Position = Position {
    at: Some(position::At::FromEnd(0)),
};

pub struct Arrivals<'a> {
    client: &'a Client,
    topic: &'a str,
    before: u64,
}

impl<'a> Arrivals<'a> {
    pub async fn from_now(client: &'a Client, topic: &'a str) -> Result<Self> {
        let mut arrivals = Self {
            client,
            topic,
            before: 0,
        };
        arrivals.before = arrivals.count().await?;
        Ok(arrivals)
    }

    /// `delay` is how much longer the records may be held on purpose.
    pub async fn await_count(&self, records: u64, delay: Duration) -> Result<()> {
        let deadline = Instant::now() + delay + PATIENCE;
        loop {
            let count = self.count().await?;
            if count >= records {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "only {count} of {records} records have reached {}",
                self.topic
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn count(&self) -> Result<u64> {
        let ends = self.client.locate(self.topic, &[], END).await?;
        let total: u64 = ends.iter().map(|end| end.offset).sum();
        Ok(total.saturating_sub(self.before))
    }
}
