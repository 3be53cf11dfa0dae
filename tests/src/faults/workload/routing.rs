//! Fan-out through an exchange whose bindings keep changing, and deduplication by record id.

use std::collections::HashSet;

use stratalog_client::Batch;
use stratalog_client::v1::exchange_service_client::ExchangeServiceClient;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, ExchangeType};

use super::Findings;
use super::producers::{Sent, Source};
use super::readers::read_log;
use crate::faults::check::{self, Anomaly, Kind, Log, Outcome, Write};
use crate::faults::stage::{Stage, stub};

const EXCHANGE: &str = "fan-out";
const BOUND: [&str; 3] = ["fan-out-a", "fan-out-b", "fan-out-c"];
/// It is bound and unbound all the time, so it may lack any record, and must have none twice.
const FICKLE: &str = "fan-out-fickle";

fn binding(topic: &str) -> v1::Binding {
    v1::Binding {
        topic: topic.into(),
        ..Default::default()
    }
}

pub async fn prepare_fan_out(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    for topic in BOUND.into_iter().chain([FICKLE]) {
        stage.create_topic(topic, 2).await?;
    }
    let request = v1::CreateExchangeRequest {
        name: EXCHANGE.into(),
        r#type: ExchangeType::Fanout.into(),
        ..Default::default()
    };
    stage.client.create_exchange(request).await?;
    stage.client.bind(EXCHANGE, BOUND.map(binding)).await?;
    Ok(async move {
        let source = |name| {
            let mut source = Source::new(stage.actor(name), "");
            source.exchange = EXCHANGE.into();
            source
        };
        let (unary, stream, client, ()) = tokio::join!(
            source("unary").by_unary_calls(),
            source("stream").by_stream(),
            source("client").by_client(),
            rebind(stage.actor("binder")),
        );
        let writes = [unary, stream, client?].concat();
        stage.converge(|| check_copies(&stage, &writes)).await
    })
}

async fn rebind(stage: Stage) {
    let (exchange, bindings) = (EXCHANGE.to_owned(), vec![binding(FICKLE)]);
    let bind = v1::BindRequest {
        exchange: exchange.clone(),
        bindings: bindings.clone(),
    };
    let unbind = v1::UnbindRequest { exchange, bindings };
    while !stage.is_healed() {
        let _ = stage
            .try_once(stub!(ExchangeServiceClient, bind, bind))
            .await;
        stage.pace().await;
        let _ = stage
            .try_once(stub!(ExchangeServiceClient, unbind, unbind))
            .await;
        stage.pace().await;
    }
}

async fn check_copies(stage: &Stage, writes: &[Write]) -> Findings {
    let (mut found, mut logs) = (Vec::new(), Vec::new());
    for topic in BOUND {
        let log = read_log(stage, topic).await?;
        found.extend(check::writes(writes, &log));
        logs.push(log);
    }
    logs.push(read_log(stage, FICKLE).await?);
    let in_fickle = check::writes(writes, &logs[BOUND.len()]).into_iter();
    found.extend(in_fickle.filter(|anomaly| anomaly.kind != Kind::Lost));
    // A record whose outcome is unknown is in all of the bound topics or in none.
    let values =
        |log: &Log| HashSet::from_iter(log.entries.values().map(|entry| entry.value.clone()));
    let held: Vec<HashSet<String>> = logs.iter().map(values).collect();
    for (topic, values) in BOUND.iter().zip(&held) {
        let lacking = held.iter().flatten().find(|value| !values.contains(*value));
        found.extend(
            lacking.map(|value| Kind::HalfTransaction.because(format!("{topic} lacks {value}"))),
        );
    }
    Ok(found)
}

pub async fn prepare_dedup(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = "dedup";
    stage.create_topic(topic, 2).await?;
    let request = v1::AlterTopicRequest {
        name: topic.into(),
        dedup_window_ms: Some(24 * 3_600_000),
        ..Default::default()
    };
    stage.client.alter_topic(request).await?;
    Ok(async move {
        let source = |name| repeat_by_id(Source::new(stage.actor(name), topic));
        let ((one, mut found), (other, more)) = tokio::join!(source("one"), source("other"));
        let writes = [one, other].concat();
        let stored = || async { Ok(check::writes(&writes, &read_log(&stage, topic).await?)) };
        found.extend(more.into_iter().chain(stage.converge(stored).await?));
        Ok(found)
    })
}

/// Sends each request at least twice, with no producer id, straight or by the relay. So only the
/// records' ids can keep them from being doubled.
async fn repeat_by_id(mut source: Source) -> (Vec<Write>, Vec<Anomaly>) {
    let (mut all, mut found) = (Vec::new(), Vec::new());
    while source.goes_on().await {
        let mut sent = source.request();
        let batch = Batch::from_reply(sent.request.batch);
        let mut records = Vec::from_iter(batch.records().map(|record| record.to_record()));
        for (record, write) in records.iter_mut().zip(&mut source.writes[sent.first..]) {
            record.id.clone_from(&write.value);
            (write.ordered_by, write.outcome) = (None, Outcome::Failed);
        }
        sent.request = v1::Write::new(&source.topic, Batch::from_records(&records)).into();
        all.push(sent);
        let mut rng = source.stage.rng();
        for index in [all.len() - 1, rng.usize(..all.len()), all.len() - 1] {
            all[index].request.atomic = rng.u8(..3) == 0;
            found.extend(send_again(&mut source, &all[index]).await);
        }
    }
    (source.writes, found)
}

/// One more try. What the tries say adds up, and each that names a place must name the same.
async fn send_again(source: &mut Source, sent: &Sent) -> Vec<Anomaly> {
    let before = source.writes_of(sent).to_vec();
    let produce = stub!(RecordServiceClient, produce, sent.request);
    let answer = source.stage.try_once(produce).await;
    source.settle(sent, &answer);
    let mut found = Vec::new();
    for (write, before) in source.writes_of(sent).iter_mut().zip(before) {
        if before.outcome == Outcome::Succeeded || write.outcome == Outcome::Failed {
            write.outcome = before.outcome;
        }
        if before.place.is_some() && before.place != write.place {
            found.push(Kind::Doubled.because(format!("{before:?}, and then {write:?}")));
        }
    }
    found
}
