//! The ways to consume in a group. Each runs until it is dropped, and now and then misbehaves as
//! real consumers do: it fails a record, rejects one, outstays its lease or vanishes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stratalog_client::v1::group_service_client::GroupServiceClient;
use stratalog_client::v1::{self, ErrorReason, GroupMode};
use stratalog_client::{Batch, Error};

use super::value::name_of;
use crate::faults::check::{Lease, Outcome, Place, Settled, Verdict};
use crate::faults::history::now;
use crate::faults::stage::{Stage, TRIES, stub};

pub const LEASE: Duration = Duration::from_secs(1);
const PREFETCH: u32 = 20;

#[derive(Clone)]
pub struct Consumer {
    pub stage: Stage,
    pub group: String,
    pub mode: GroupMode,
    /// Those of the whole group.
    pub leases: Arc<Mutex<Vec<Lease>>>,
}

impl Consumer {
    /// A plain stub that polls, at another node each time.
    pub async fn by_receiving(self) -> Result<(), Error> {
        let stage = &self.stage;
        let request = v1::ReceiveRequest {
            group: self.group.clone(),
            consumer: stage.name.clone(),
            max_records: PREFETCH,
            wait_ms: 300,
            ..Default::default()
        };
        loop {
            stage.pace().await;
            let receive = stub!(GroupServiceClient, receive, request);
            match stage.try_once(receive).await {
                Ok(reply) => drop(self.handle(reply.deliveries).await),
                Err(error) if error.is_retry_safe() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// A plain stub on a stream, which it opens again after any trouble.
    pub async fn by_subscribing(self) -> Result<(), Error> {
        loop {
            self.stage.pace().await;
            let (node, channel) = self.stage.any_node();
            let mut stub = GroupServiceClient::new(channel);
            let consuming = async {
                let mut replies = self
                    .stage
                    .in_time(stub.subscribe(self.subscription()))
                    .await?;
                while let Some(reply) = self.stage.in_time(replies.get_mut().message()).await? {
                    if !self.handle(reply.deliveries).await {
                        break;
                    }
                }
                Ok::<_, Error>(())
            };
            let ended = consuming.await;
            (self.stage).note(format_args!("its stream to node {node} ends: {ended:?}"));
        }
    }

    /// The Rust client, which must outlast the faults by itself.
    pub async fn by_client(self) -> Result<(), Error> {
        let mut consumer = self.stage.client.consumer(self.subscription()).await?;
        while let Some(delivery) = consumer.recv().await? {
            let records = delivery.records().enumerate();
            let held = Vec::from_iter(records.map(|(index, (offset, record))| {
                let receipt = delivery.lease_of(index).receipt().unwrap_or_default();
                self.receive(receipt.tag, delivery.partition, offset, record.value())
            }));
            held.iter().for_each(|&at| self.begin(at, Verdict::Done));
            consumer.acker().ack(delivery.lease());
            let outcome = match consumer.acker().flush().await {
                Ok(()) => Outcome::Succeeded,
                Err(_) => Outcome::Unknown,
            };
            held.iter().for_each(|&at| self.end(at, outcome));
        }
        Ok(())
    }

    fn subscription(&self) -> v1::SubscribeRequest {
        v1::SubscribeRequest {
            group: self.group.clone(),
            consumer: self.stage.name.clone(),
            prefetch: PREFETCH,
            ..Default::default()
        }
    }

    /// Settles what one reply brought. After `false` the consumer must give up all that it holds,
    /// since acknowledging a later record of a partition would finish these too.
    async fn handle(&self, deliveries: Vec<v1::Delivery>) -> bool {
        let mut held = Vec::new();
        for delivery in deliveries {
            let (batch, partition) = (Batch::from_reply(delivery.batch), delivery.partition);
            let tags = delivery.receipt.unwrap_or_default().tag..;
            for ((record, offset), tag) in batch.records().zip(delivery.offsets).zip(tags) {
                let at = self.receive(tag, partition, offset, record.value());
                held.push((at, v1::Receipt { tag, count: 1 }, partition));
            }
        }
        if held.is_empty() {
            return true;
        }
        match self.stage.rng().u8(..100) {
            0 if !self.stage.is_healed() => return false,
            1 if !self.stage.is_healed() => tokio::time::sleep(LEASE * 6 / 5).await,
            _ => {}
        }

        let mut request = v1::AckRequest {
            group: self.group.clone(),
            ..Default::default()
        };
        let mut given_up = BTreeSet::new();
        held.retain(|&(at, receipt, partition)| {
            if given_up.contains(&partition) {
                return false;
            }
            let verdict = self.judge(receipt, &mut request);
            if verdict == Verdict::Retry && self.is_positional() {
                given_up.insert(partition);
            }
            self.begin(at, verdict);
            true
        });
        let ack = stub!(GroupServiceClient, ack, request);
        let answer = self.stage.try_often(TRIES, ack).await;
        let lost = answer.as_ref().err();
        let lost = lost.filter(|error| error.reason() == ErrorReason::LeaseLost);
        for (at, receipt, _) in held {
            let outcome = match lost {
                Some(error) if error.refused().contains(&receipt) => Outcome::Failed,
                Some(_) => Outcome::Succeeded,
                None => Outcome::of(&answer),
            };
            self.end(at, outcome);
        }
        answer.is_ok() || lost.is_some()
    }

    fn is_positional(&self) -> bool {
        matches!(self.mode, GroupMode::Ordered | GroupMode::Broadcast)
    }

    fn judge(&self, receipt: v1::Receipt, request: &mut v1::AckRequest) -> Verdict {
        let failure = v1::Failure {
            receipt: Some(receipt),
            ..Default::default()
        };
        match self.stage.rng().u8(..30) {
            0 => {
                request.retry.push(failure);
                Verdict::Retry
            }
            // The names of a broadcast group share its dead letters, so these could not be told apart.
            1 if self.mode != GroupMode::Broadcast => {
                request.reject.push(failure);
                Verdict::Reject
            }
            _ => {
                request.done.push(receipt);
                Verdict::Done
            }
        }
    }

    /// Records a lease, and returns its place among the group's.
    fn receive(&self, tag: u64, partition: u32, offset: u64, value: &[u8]) -> usize {
        let lease = Lease {
            consumer: self.stage.name.clone(),
            tag,
            value: name_of(value),
            place: Place { partition, offset },
            received: now(),
            settled: None,
        };
        (self.stage).note(format_args!("gets {} as {tag}", lease.value));
        let mut leases = self.leases.lock();
        leases.push(lease);
        leases.len() - 1
    }

    fn begin(&self, at: usize, verdict: Verdict) {
        self.leases.lock()[at].settled = Some(Settled {
            verdict,
            began: now(),
            outcome: Outcome::Unknown,
        });
    }

    fn end(&self, at: usize, outcome: Outcome) {
        let lease = &mut self.leases.lock()[at];
        lease.settled.as_mut().expect("it was begun").outcome = outcome;
        self.stage.record(outcome, &*lease);
    }
}
