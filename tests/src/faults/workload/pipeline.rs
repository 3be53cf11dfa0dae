//! Three stages that each acknowledge records and produce them to the next topic in one call.

use stratalog_client::v1::group_service_client::GroupServiceClient;
use stratalog_client::v1::{self, GroupMode};
use stratalog_client::{Batch, Error};
use tokio::task::JoinSet;

use super::Findings;
use super::groups::create_group;
use super::producers::Source;
use super::readers::read_log;
use crate::faults::check::{self, Anomaly, Kind, Outcome, Write};
use crate::faults::stage::{Stage, stub};

const MODES: [GroupMode; 3] = [GroupMode::Ordered, GroupMode::Keyed, GroupMode::Shared];

/// The name of a topic, and of the group that reads it.
fn name(step: usize) -> String {
    format!("pipeline-{step}")
}

pub async fn prepare(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    for step in 0..=MODES.len() {
        stage.create_topic(&name(step), 2).await?;
    }
    let mut workers = JoinSet::new();
    for (step, mode) in MODES.into_iter().enumerate() {
        create_group(&stage, &name(step), mode, 0).await?;
        workers.spawn(by_receiving(stage.actor(format!("receiver-{step}")), step));
        workers.spawn(by_client(stage.actor(format!("consumer-{step}")), step));
    }
    Ok(async move {
        let mut source = Source::new(stage.actor("client"), &name(0));
        source.holds_back = true;
        let writes = source.by_client().await?;
        let input = read_log(&stage, &name(0)).await?;
        let mut found = check::writes(&writes, &input);
        let stored = input.values();
        for (step, mode) in MODES.into_iter().enumerate() {
            let output = |write: &Write| Write {
                outcome: match stored.contains(&write.value) {
                    true => Outcome::Succeeded,
                    false => Outcome::Failed,
                },
                ordered_by: (write.ordered_by.clone())
                    .filter(|_| mode != GroupMode::Shared && write.outcome == Outcome::Succeeded),
                ..Write::new(&write.value)
            };
            let (outputs, topic) = (Vec::from_iter(writes.iter().map(output)), name(step + 1));
            let arrived =
                || async { Ok(check::writes(&outputs, &read_log(&stage, &topic).await?)) };
            let anomalies = stage.converge(arrived).await?.into_iter();
            found.extend(anomalies.map(|anomaly| anomaly.of(&topic)));
            if !found.is_empty() {
                break;
            }
        }
        let ended = workers.try_join_next();
        found.extend(ended.map(|end| Kind::NoProgress.because(format!("a worker ended: {end:?}"))));
        Ok(found)
    })
}

fn output(step: usize, batch: Batch) -> v1::Write {
    v1::Write {
        topic: name(step + 1),
        batch: batch.into_field(),
        ..Default::default()
    }
}

async fn by_receiving(stage: Stage, step: usize) -> Result<(), Error> {
    let request = v1::ReceiveRequest {
        group: name(step),
        consumer: stage.name.clone(),
        wait_ms: 300,
        ..Default::default()
    };
    loop {
        stage.pace().await;
        let receive = stub!(GroupServiceClient, receive, request);
        let deliveries = stage.try_once(receive).await.unwrap_or_default().deliveries;
        if deliveries.is_empty() {
            continue;
        }
        let outputs = deliveries
            .iter()
            .map(|it| Batch::from_reply(it.batch.clone()));
        let request = v1::AckRequest {
            group: name(step),
            done: deliveries.iter().filter_map(|it| it.receipt).collect(),
            produce: outputs.map(|batch| output(step, batch)).collect(),
            ..Default::default()
        };
        let ack = stub!(GroupServiceClient, ack, request);
        let answer = stage.try_often(stage.patience(), ack).await;
        let places = Vec::from_iter(deliveries.iter().map(|it| (it.partition, &it.offsets)));
        stage.record(Outcome::of(&answer), (places, &request.done, &answer));
    }
}

async fn by_client(stage: Stage, step: usize) -> Result<(), Error> {
    let request = v1::SubscribeRequest {
        group: name(step),
        consumer: stage.name.clone(),
        ..Default::default()
    };
    let mut consumer = stage.client.consumer(request).await?;
    while let Some(delivery) = consumer.recv().await? {
        let (lease, partition) = (delivery.lease(), delivery.partition);
        stage.note(format_args!(
            "{partition}@{:?} as {lease:?}",
            delivery.offsets
        ));
        (consumer.acker()).ack_and_produce(lease, vec![output(step, delivery.batch)]);
    }
    Ok(())
}
