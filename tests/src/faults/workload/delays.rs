//! Delay levels, and timers that are set and cancelled.

use std::collections::VecDeque;
use std::time::Duration;

use stratalog_client::v1::timer_service_client::TimerServiceClient;
use stratalog_client::v1::{self, CancelOutcome};

use super::Findings;
use super::producers::{Sent, Source};
use super::readers::{Follower, read_log};
use crate::faults::check::{self, Anomaly, Kind, Outcome, Write};
use crate::faults::stage::{Stage, TRIES, stub};

const LONGEST_TIMER_MS: u64 = 1500;

pub async fn prepare_levels(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = "levels";
    stage.create_topic(topic, 2).await?;
    let follower = Follower::by_client(stage.actor("reader"), topic).await?;
    Ok(async move {
        let source = |name| {
            let mut source = Source::new(stage.actor(name), topic);
            source.delay_level = 1;
            source
        };
        let (unary, client) = tokio::join!(
            source("unary").by_unary_calls(),
            source("client").by_client(),
        );
        let delay = |_: &Write| Duration::from_secs(1);
        check_arrivals(&stage, topic, &[unary, client?].concat(), follower, delay).await
    })
}

pub async fn prepare_timers(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    let topic = "timers";
    stage.create_topic(topic, 2).await?;
    let follower = Follower::by_client(stage.actor("reader"), topic).await?;
    Ok(async move {
        let mut source = Source::new(stage.actor("unary"), topic);
        let (mut found, mut delays) = (Vec::new(), std::collections::HashMap::new());
        let mut to_cancel = VecDeque::new();
        while source.goes_on().await {
            let (mut sent, delay_ms) = (source.request(), stage.rng().u64(..LONGEST_TIMER_MS));
            sent.request.delay_ms = Some(delay_ms);
            sent.request.timer_id = format!("timer-{}", sent.first);
            for write in source.writes_of(&sent) {
                write.ordered_by = None;
                delays.insert(write.value.clone(), Duration::from_millis(delay_ms));
            }
            let _ = source.send(&sent, stage.patience()).await;
            to_cancel.extend(stage.rng().bool().then_some(sent));
            // By now it is about as likely to have fired as not.
            if let Some(sent) = (to_cancel.len() > 3)
                .then(|| to_cancel.pop_front())
                .flatten()
            {
                found.extend(cancel(&mut source, &sent).await);
            }
        }
        let delay = |write: &Write| delays[&write.value];
        found.extend(check_arrivals(&stage, topic, &source.writes, follower, delay).await?);
        Ok(found)
    })
}

/// Cancels a timer, and amends what is expected of its records.
async fn cancel(source: &mut Source, sent: &Sent) -> Option<Anomaly> {
    let request = v1::CancelTimerRequest {
        topic: source.topic.clone(),
        timer_id: sent.request.timer_id.clone(),
        ..Default::default()
    };
    let cancel = stub!(TimerServiceClient, cancel_timer, request);
    let answer = source.stage.try_often(TRIES, cancel).await;
    let answer = answer.map(|reply| reply.outcome());
    (source.stage).record(Outcome::of(&answer), (&request, &answer));
    let writes = source.writes_of(sent);
    let outcome = match (&answer, writes[0].outcome) {
        (Ok(CancelOutcome::Cancelled), _) => Outcome::Failed,
        (Ok(CancelOutcome::AlreadyFired), Outcome::Unknown) => Outcome::Succeeded,
        (Ok(CancelOutcome::NotFound), Outcome::Succeeded) => {
            return Some(Kind::Lost.because(format!("{} is not found", request.timer_id)));
        }
        (Err(error), Outcome::Succeeded) if error.is_outcome_unknown() => Outcome::Unknown,
        (_, unchanged) => unchanged,
    };
    writes.iter_mut().for_each(|write| write.outcome = outcome);
    None
}

async fn check_arrivals(
    stage: &Stage,
    topic: &str,
    writes: &[Write],
    follower: Follower,
    delay: impl Fn(&Write) -> Duration,
) -> Findings {
    // What must never arrive gets its chance to.
    tokio::time::sleep(Duration::from_millis(LONGEST_TIMER_MS)).await;
    let arrived = || async { Ok(check::writes(writes, &read_log(stage, topic).await?)) };
    let mut found = stage.converge(arrived).await?;
    let due = |write: &Write| write.made + delay(write) - stage.clock_error();
    let due = writes.iter().map(|write| (write.value.clone(), due(write)));
    found.extend(check::never_early(&due.collect(), &follower.first_seen()));
    Ok(found)
}
