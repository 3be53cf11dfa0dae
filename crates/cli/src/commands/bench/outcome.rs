//! What a job measured, in words and as JSON.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde_json::json;

use super::payloads::Tally;
use crate::context::Context;
use crate::output;

pub struct Outcome {
    pub job: &'static str,
    pub tally: Tally,
    pub elapsed: Duration,
    /// Writes that failed. Only a job that goes on after a failure has any.
    pub failed: u64,
    pub waits: Option<Waits>,
}

impl Outcome {
    pub fn new(job: &'static str, tally: Tally, elapsed: Duration) -> Self {
        Self {
            job,
            tally,
            elapsed,
            failed: 0,
            waits: None,
        }
    }

    pub fn print(&self, context: &Context) -> Result<()> {
        let seconds = self.elapsed.as_secs_f64();
        let per_second = |amount: u64| (amount as f64 / seconds) as u64;
        let mut json = json!({
            "job": self.job,
            "records": self.tally.records,
            "failed": self.failed,
            "seconds": seconds,
            "records_per_second": per_second(self.tally.records),
            "bytes_per_second": per_second(self.tally.bytes),
            "checksum": format!("{:016x}", self.tally.checksum),
        });
        let mut text = format!(
            "{}: {} records in {seconds:.2} s, {} records/s, {}/s",
            self.job,
            HumanCount(self.tally.records),
            HumanCount(per_second(self.tally.records)),
            output::size(per_second(self.tally.bytes)),
        );
        if let Some(Waits(nanos)) = &self.waits {
            for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("max", 1.0)] {
                let wait = Duration::from_nanos(nanos.value_at_quantile(quantile));
                json[format!("{name}_us")] = json!(wait.as_secs_f64() * 1e6);
                text += &format!(", {name} {wait:.1?}");
            }
        }
        if self.failed > 0 {
            text += &format!(", {} failed", self.failed);
        }
        context.print(json, text)
    }
}

/// How long records took, to three digits.
pub struct Waits(Histogram<u64>);

impl Waits {
    pub fn new() -> Self {
        let longest = Duration::from_secs(24 * 3600).as_nanos() as u64;
        Self(Histogram::new_with_max(longest, 3).expect("the bounds are valid"))
    }

    pub fn add(&mut self, wait: Duration) {
        self.0.saturating_record(wait.as_nanos() as u64);
    }
}
