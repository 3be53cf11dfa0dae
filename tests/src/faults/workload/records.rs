//! Producing and fetching.

use std::collections::BTreeMap;

use stratalog_client::v1;
use stratalog_client::v1::position::At;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::topic_service_client::TopicServiceClient;

use super::Findings;
use super::producers::Source;
use super::readers::{Follower, position, read_log};
use crate::faults::check::{self, Anomaly, End, Kind, Write};
use crate::faults::stage::{Stage, TRIES, stub};

pub async fn prepare(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = "records";
    stage.create_topic(topic, 4).await?;
    let followers = [
        Follower::by_client(stage.actor("reader"), topic).await?,
        Follower::by_fetches(stage.actor("fetcher"), topic),
    ];
    Ok(async move {
        let source = |name| Source::new(stage.actor(name), topic);
        let (unary, stream, client, (anonymous, ends)) = tokio::join!(
            source("unary").by_unary_calls(),
            source("stream").by_stream(),
            source("client").by_client(),
            produce_and_locate(source("anonymous")),
        );
        let log = read_log(&stage, topic).await?;
        let mut found = check::writes(&[unary, stream, client?, anonymous].concat(), &log);
        found.extend(check::ends(&ends));
        for follower in followers {
            found.extend(follower.check(&log).await);
        }
        Ok(found)
    })
}

/// Produces with no producer id, and after each success asks some node where the partition ends.
async fn produce_and_locate(mut source: Source) -> (Vec<Write>, Vec<End>) {
    let mut ends = Vec::new();
    while source.goes_on().await {
        let mut sent = source.request();
        (sent.request.producer_id, sent.request.sequence) = (String::new(), 0);
        let _ = source.send(&sent, 1).await;
        let Some(acknowledged) = source.writes[sent.first].place else {
            continue;
        };
        let request = v1::LocateRequest {
            topic: source.topic.clone(),
            partitions: vec![acknowledged.partition],
            position: Some(position(At::FromEnd(0))),
        };
        let locate = stub!(RecordServiceClient, locate, request);
        if let Ok(located) = source.stage.try_once(locate).await {
            let end = located.cursors[0].offset;
            ends.push(End { acknowledged, end });
        }
    }
    (source.writes, ends)
}

/// Trims free the segments that a replica which was away would need, so it must be sent a snapshot.
pub async fn prepare_trims(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = "trims";
    stage.create_topic(topic, 1).await?;
    let follower = Follower::by_fetches(stage.actor("fetcher"), topic);
    Ok(async move {
        let mut source = Source::new(stage.actor("unary"), topic);
        // For each partition: the start that was confirmed, and the furthest that was asked for.
        let mut trims = BTreeMap::<u32, (u64, u64)>::new();
        while source.goes_on().await {
            let sent = source.request();
            let _ = source.send(&sent, TRIES).await;
            let old = source.writes.iter().rev().nth(20);
            let old = old.and_then(|write| write.place);
            let Some(place) = old.filter(|_| stage.rng().u8(..4) == 0) else {
                continue;
            };
            let (confirmed, asked) = trims.entry(place.partition).or_default();
            *asked = place.offset.max(*asked);
            let request = v1::TrimTopicRequest {
                name: topic.into(),
                before: Some(position(At::Offset(*asked))),
                partitions: vec![place.partition],
            };
            let trim = stub!(TopicServiceClient, trim_topic, request);
            if stage.try_once(trim).await.is_ok() {
                *confirmed = *asked;
            }
        }
        let log = stage.eventually(|| read_log(&stage, topic)).await?;
        let mut found = check::writes(&source.writes, &log);
        for (bounds, partition) in log.bounds.iter().zip(0..) {
            let (confirmed, asked) = trims.get(&partition).copied().unwrap_or_default();
            if !(confirmed..=asked).contains(&bounds.start) {
                found.push(Kind::Lost.because(format!(
                    "partition {partition} has {bounds:?} after trims to {confirmed}..={asked}"
                )));
            }
        }
        found.extend(follower.check(&log).await);
        Ok(found)
    })
}
