//! Half messages and atomic produces, each over two topics.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stratalog_client::Error;
use stratalog_client::v1::transaction_service_client::TransactionServiceClient;
use stratalog_client::v1::{self, ErrorReason};
use tokio_util::task::AbortOnDropHandle;

use super::Findings;
use super::producers::{Sent, Source};
use super::readers::read_log;
use crate::faults::check::{self, Anomaly, Kind, Outcome};
use crate::faults::stage::{Stage, TRIES, stub};

const TOPICS: [&str; 2] = ["debits", "credits"];
const GROUP: &str = "bank";

/// The producer's own database: whether each transaction is to be committed, once that is known.
type Intents = Arc<Mutex<HashMap<String, bool>>>;

/// Makes units of work that write to both topics.
struct Teller {
    stage: Stage,
    sources: [Source; 2],
    units: Vec<Vec<String>>,
}

pub async fn prepare(stage: Stage) -> Result<impl Future<Output = Findings>, Anomaly> {
    for topic in TOPICS {
        stage.create_topic(topic, 2).await?;
    }
    Ok(async move {
        let intents = Intents::default();
        let answering = answer_checks(stage.actor("checks"), intents.clone());
        let _answering = AbortOnDropHandle::new(tokio::spawn(answering));
        let mut half = Teller::new(stage.actor("half"));
        let mut atomic = Teller::new(stage.actor("atomic"));
        let (mut found, ()) = tokio::join!(half.transact(&intents), atomic.produce_atomically());

        let units = [&half.units[..], &atomic.units].concat();
        let arrived = || async {
            let (mut found, mut logs) = (Vec::new(), Vec::new());
            for (half, atomic) in half.sources.iter().zip(&atomic.sources) {
                let log = read_log(&stage, &half.topic).await?;
                let writes = [&half.writes[..], &atomic.writes].concat();
                found.extend(check::writes(&writes, &log));
                logs.push(log);
            }
            found.extend(check::all_or_none(&units, &logs));
            Ok(found)
        };
        found.extend(stage.converge(arrived).await?);
        Ok(found)
    })
}

impl Teller {
    fn new(stage: Stage) -> Self {
        Self {
            sources: TOPICS.map(|topic| Source::new(stage.actor(topic), topic)),
            stage,
            units: Vec::new(),
        }
    }

    fn unit(&mut self) -> [Sent; 2] {
        let mut values = Vec::new();
        let unit = self.sources.each_mut().map(|source| {
            let sent = source.request();
            for write in source.writes_of(&sent) {
                write.ordered_by = None;
                values.push(write.value.clone());
            }
            sent
        });
        self.units.push(values);
        unit
    }

    fn expect(&mut self, unit: &[Sent; 2], outcome: Outcome) {
        for (source, sent) in self.sources.iter_mut().zip(unit) {
            for write in source.writes_of(sent) {
                write.outcome = outcome;
                self.stage.record(outcome, &*write);
            }
        }
    }

    async fn produce_atomically(&mut self) {
        use v1::record_service_client::RecordServiceClient;

        while self.sources[0].goes_on().await {
            let unit = self.unit();
            let request = v1::ProduceRequest {
                atomic: true,
                more_writes: vec![unit[1].as_write()],
                ..unit[0].request.clone()
            };
            let produce = stub!(RecordServiceClient, produce, request);
            let answer = self.stage.try_often(self.stage.patience(), produce).await;
            self.expect(&unit, Outcome::of(&answer));
        }
    }

    async fn transact(&mut self, intents: &Intents) -> Vec<Anomaly> {
        let (stage, mut found) = (self.stage.clone(), Vec::new());
        while self.sources[0].goes_on().await {
            let (unit, id) = (self.unit(), format!("transaction-{}", self.units.len()));
            let request = v1::PrepareRequest {
                transaction_id: id.clone(),
                producer_group: GROUP.into(),
                writes: unit.iter().map(Sent::as_write).collect(),
                check_after_ms: 500,
                check_interval_ms: 1000,
            };
            let prepare = stub!(TransactionServiceClient, prepare, request);
            let is_prepared = stage.try_often(stage.patience(), prepare).await.is_ok();
            let commits = is_prepared && stage.rng().u8(..4) > 0;
            let mut outcome = Outcome::of_decision(commits);
            if is_prepared && stage.rng().u8(..5) == 0 {
                let both = tokio::join!(decide(&stage, &id, true), decide(&stage, &id, false));
                outcome = match both {
                    (Ok(one), Ok(other)) if one != other => {
                        found.push(Kind::HalfTransaction.because(format!("{id} went both ways")));
                        Outcome::Unknown
                    }
                    (Ok(committed), _) | (_, Ok(committed)) => Outcome::of_decision(committed),
                    _ => Outcome::Unknown,
                };
            } else {
                intents.lock().insert(id.clone(), commits);
                // Otherwise the producer dies here, and leaves the decision to a check.
                if stage.rng().u8(..4) > 0 {
                    let _ = decide(&stage, &id, commits).await;
                }
            }
            self.expect(&unit, outcome);
        }
        found
    }
}

impl Outcome {
    fn of_decision(committed: bool) -> Self {
        if committed {
            Self::Succeeded
        } else {
            Self::Failed
        }
    }
}

/// Asks for a commit or a rollback, and returns whether the decision that stands is a commit.
async fn decide(stage: &Stage, id: &str, commits: bool) -> Result<bool, Error> {
    let transaction_id = id.to_owned();
    let answer = if commits {
        let request = v1::CommitRequest { transaction_id };
        let commit = stub!(TransactionServiceClient, commit, request);
        stage.try_often(TRIES, commit).await.map(drop)
    } else {
        let request = v1::RollbackRequest { transaction_id };
        let rollback = stub!(TransactionServiceClient, rollback, request);
        stage.try_often(TRIES, rollback).await.map(drop)
    };
    stage.note(format_args!("{id} commits: {commits}; {answer:?}"));
    match answer {
        Ok(()) => Ok(commits),
        Err(error) if error.reason() == ErrorReason::TransactionCommitted => Ok(true),
        Err(error) if error.reason() == ErrorReason::TransactionRolledBack => Ok(false),
        Err(error) => Err(error),
    }
}

async fn answer_checks(stage: Stage, intents: Intents) {
    loop {
        stage.pace().await;
        let producer_group = GROUP.into();
        let mut stub = TransactionServiceClient::new(stage.any_node().1);
        let watching = stub.watch_checks(v1::WatchChecksRequest { producer_group });
        let Ok(mut checks) = stage.in_time(watching).await else {
            continue;
        };
        // A stream that falls silent may be one that was cut off.
        while let Ok(Some(check)) = stage.in_time(checks.get_mut().message()).await {
            let id = check.transaction.unwrap_or_default().transaction_id;
            if let Some(&commits) = intents.lock().get(&id) {
                let stage = stage.clone();
                tokio::spawn(async move { decide(&stage, &id, commits).await });
            }
        }
    }
}
