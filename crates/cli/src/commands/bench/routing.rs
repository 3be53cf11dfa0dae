//! The jobs that publish through an exchange, ask and answer, and search a topic.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stratalog_api::v1::find_request::By;
use stratalog_api::v1::{self, ExchangeType, GroupMode};
use stratalog_client::{Client, Message, Verdict};
use tokio_util::sync::CancellationToken;

use super::outcome::{Outcome, Waits};
use super::payloads::Tally;
use super::write::{Load, RECORDS_PER_CLOCK_READ};
use super::{PATIENCE, own_name};
use crate::parse;

#[derive(clap::Args)]
pub struct Publish {
    /// Existing topics, which are bound to an exchange that lasts as long as the job
    #[arg(long, required = true, value_name = "T,T,..", value_delimiter = ',')]
    topic: Vec<String>,

    /// Route by this many patterns, each record by one of them to one topic [default: fan out to all]
    #[arg(long, value_name = "N", value_parser = parse::positive::<usize>)]
    bindings: Option<usize>,

    #[command(flatten)]
    load: Load,
}

/// A pattern, and a routing key that matches it and no other.
fn route(number: usize) -> (String, String) {
    let (region, customer) = (format!("r{:02}", number % 100), format!("c{number:05}"));
    let key = format!("{region}.{customer}.order.paid");
    let pattern = match number % 4 {
        0 => key.clone(),
        1 => format!("{region}.{customer}.*.paid"),
        2 => format!("*.{customer}.#"),
        _ => format!("#.{customer}.order.*"),
    };
    (pattern, key)
}

impl Publish {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let name = own_name();
        let kind = self
            .bindings
            .map_or(ExchangeType::Fanout, |_| ExchangeType::Topic);
        let request = v1::CreateExchangeRequest {
            name: name.clone(),
            r#type: kind.into(),
            ..Default::default()
        };
        client.create_exchange(request).await?;
        let outcome = self.publish(&name, client, stop).await;
        client.delete_exchange(&name).await?;
        outcome
    }

    async fn publish(
        &self,
        name: &str,
        client: &Client,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        let (patterns, mut keys): (Vec<_>, Vec<_>) = match self.bindings {
            Some(count) => (0..count)
                .map(route)
                .map(|(pattern, key)| (Some(pattern), key))
                .unzip(),
            None => (vec![None; self.topic.len()], vec![String::new()]),
        };
        fastrand::Rng::with_seed(0).shuffle(&mut keys);
        let bindings = patterns.into_iter().zip(self.topic.iter().cycle());
        let bindings = Vec::from_iter(bindings.map(|(routing_key, topic)| v1::Binding {
            topic: topic.clone(),
            routing_key,
            ..Default::default()
        }));
        client.bind(name, bindings).await?;
        let publisher = client.publisher(name).await?;
        let (mut payloads, run) = self.load.begin(stop)?;
        while let Some(numbers) = run.take(RECORDS_PER_CLOCK_READ) {
            for number in numbers {
                let key = &keys[number as usize % keys.len()];
                publisher
                    .enqueue(payloads.record(number).routing_key(key))
                    .await?;
            }
        }
        publisher.flush().await?;
        let elapsed = run.start.elapsed();
        Ok(Outcome::new(
            "publish",
            payloads.tally(run.taken()),
            elapsed,
        ))
    }
}

#[derive(clap::Args)]
pub struct Request {
    /// An existing topic. An ephemeral group answers what is produced to it meanwhile
    #[arg(long)]
    topic: String,

    #[command(flatten)]
    load: Load,
}

impl Request {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let create = v1::CreateGroupRequest {
            name: own_name(),
            topics: vec![self.topic.clone()],
            settings: Some(v1::GroupSettings {
                mode: GroupMode::Shared.into(),
                ..Default::default()
            }),
            ephemeral: true,
            ..Default::default()
        };
        let join = v1::SubscribeRequest {
            group: client.create_group(create).await?.name,
            ..Default::default()
        };
        let echo = |message: Message| async move {
            Verdict::Reply(message.record().value().to_vec().into())
        };
        let mut outcome = None;
        let asking = async { outcome = Some(self.ask(client, stop).await) };
        client.handle(join, NonZeroUsize::MIN, asking, echo).await?;
        outcome.unwrap_or_else(|| Err(anyhow::anyhow!("the group that answers was deleted")))
    }

    async fn ask(&self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let mut waits = Waits::new();
        let mut outcome = Outcome::new("request", Tally::default(), Duration::ZERO);
        let (mut payloads, run) = self.load.begin(stop)?;
        while let Some(numbers) = run.take(1) {
            let (record, sent) = (payloads.record(numbers.start), Instant::now());
            let reply = client.request(&self.topic, record, PATIENCE).await?;
            waits.add(sent.elapsed());
            ensure!(reply.value == record.value, "a request got another's reply");
            outcome.tally.add(record.key, record.value);
        }
        (outcome.elapsed, outcome.waits) = (run.start.elapsed(), Some(waits));
        Ok(outcome)
    }
}

#[derive(clap::Args)]
pub struct Find {
    /// An existing topic
    #[arg(long)]
    topic: String,
}

impl Find {
    pub async fn run(self, client: &Client, stop: &CancellationToken) -> Result<Outcome> {
        let mut request = v1::FindRequest {
            topic: self.topic,
            by: Some(By::Key("no record has this key".into())),
            ..Default::default()
        };
        let (start, mut tally) = (Instant::now(), Tally::default());
        loop {
            let page = client.find(request.clone()).await?;
            tally.records += page.scanned;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() || stop.is_cancelled() {
                return Ok(Outcome::new("find", tally, start.elapsed()));
            }
        }
    }
}
