//! A plain stub of the group service that blocks, and takes deliveries apart into records.

use std::future::Future;

use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_api::v1::*;
use stratalog_api::{Batch, Error};
use stratalog_tests::{Cluster, PATIENCE};
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

/// A delivered record.
#[derive(Clone, Debug)]
pub struct Got {
    pub receipt: Receipt,
    pub partition: u32,
    pub offset: u64,
    pub attempt: u32,
    pub value: String,
}

fn records_of(deliveries: Vec<Delivery>) -> Vec<Got> {
    let mut got = Vec::new();
    for delivery in deliveries {
        let batch = Batch::from_reply(delivery.batch);
        let receipt = delivery.receipt.unwrap();
        assert_eq!(
            [receipt.count as usize, delivery.offsets.len()],
            [batch.count() as usize; 2]
        );
        for ((tag, offset), record) in (receipt.tag..).zip(delivery.offsets).zip(batch.records()) {
            got.push(Got {
                receipt: Receipt { tag, count: 1 },
                partition: delivery.partition,
                offset,
                attempt: delivery.attempt,
                value: String::from_utf8_lossy(record.value()).into_owned(),
            });
        }
    }
    got
}

pub fn numbers(got: &[Got]) -> Vec<u64> {
    got.iter().map(|got| got.value.parse().unwrap()).collect()
}

/// A blocking stub for group `g` on one node.
pub struct Stub {
    runtime: Runtime,
    pub client: GroupServiceClient<Channel>,
}

impl Stub {
    pub fn at(cluster: &Cluster, node: u32) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let client = runtime
            .block_on(GroupServiceClient::connect(cluster.node(node).url()))
            .unwrap();
        Self { runtime, client }
    }

    pub fn wait<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Error> {
        let outcome = self
            .runtime
            .block_on(async { tokio::time::timeout(PATIENCE, call).await });
        Ok(outcome.expect("an answer in time")?)
    }

    pub fn receive(&self, consumer: &str, max_records: u32, wait_ms: u32) -> Vec<Got> {
        let (group, consumer) = ("g".into(), consumer.into());
        let request = ReceiveRequest {
            group,
            consumer,
            max_records,
            wait_ms,
            ..Default::default()
        };
        records_of(
            self.wait(self.client.clone().receive(request))
                .unwrap()
                .into_inner()
                .deliveries,
        )
    }

    pub fn subscribe(&self, consumer: &str, prefetch: u32) -> Streaming<SubscribeResponse> {
        let (group, consumer) = ("g".into(), consumer.into());
        let request = SubscribeRequest {
            group,
            consumer,
            prefetch,
            ..Default::default()
        };
        self.wait(self.client.clone().subscribe(request))
            .unwrap()
            .into_inner()
    }

    /// At least `count` records of a stream.
    pub fn read(&self, stream: &mut Streaming<SubscribeResponse>, count: usize) -> Vec<Got> {
        let mut got = Vec::new();
        while got.len() < count {
            got.extend(records_of(
                self.wait(stream.message()).unwrap().unwrap().deliveries,
            ));
        }
        got
    }

    /// Why a stream ends.
    pub fn end_of(&self, mut stream: Streaming<SubscribeResponse>) -> Option<ErrorReason> {
        loop {
            match self.wait(stream.message()) {
                Ok(Some(_)) => {}
                outcome => return outcome.err().map(|error| error.reason()),
            }
        }
    }

    pub fn ack(&self, request: AckRequest) -> Result<AckResponse, Error> {
        let request = AckRequest {
            group: "g".into(),
            ..request
        };
        self.wait(self.client.clone().ack(request))
            .map(Response::into_inner)
    }

    pub fn done<'a>(&self, got: impl IntoIterator<Item = &'a Got>) -> Result<AckResponse, Error> {
        let done = got.into_iter().map(|got| got.receipt).collect();
        self.ack(AckRequest {
            done,
            ..Default::default()
        })
    }

    pub fn describe(&self) -> DescribeGroupResponse {
        let request = DescribeGroupRequest { name: "g".into() };
        self.wait(self.client.clone().describe_group(request))
            .unwrap()
            .into_inner()
    }
}
