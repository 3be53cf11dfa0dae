//! Asking the leaders of logs how those stand, with one call to each node.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_raft::{LogNumber, NodeId};
use tokio::time::timeout;

use crate::Node;
use crate::calls::Call;
use crate::cluster::ANSWER_TIMEOUT;
use crate::partition::Partition;
use crate::wire::{Inspect, InspectedLog, Inspection};

impl Node {
    /// Each of `logs` as its leader sees it, or why no leader answered.
    pub(crate) async fn inspect(&self, logs: &[LogNumber]) -> Vec<InspectedLog> {
        let mut inspected = vec![InspectedLog::default(); logs.len()];
        let mut by_leader: BTreeMap<NodeId, Vec<usize>> = BTreeMap::new();
        for (at, &log) in logs.iter().enumerate() {
            match self.leader(log) {
                Ok(leader) => by_leader.entry(leader).or_default().push(at),
                Err(error) => inspected[at] = failed(error),
            }
        }
        let ask = |(leader, places): (NodeId, Vec<usize>)| async move {
            let logs = places.iter().map(|&at| logs[at]).collect();
            let answer = timeout(ANSWER_TIMEOUT, self.call(leader, Inspect { logs })).await;
            let silent = |_| {
                Error::new(
                    ErrorReason::Unavailable,
                    format!("node {leader} did not answer"),
                )
            };
            let answers = match answer.map_err(silent).flatten() {
                Ok(inspection) => inspection.logs,
                Err(error) => vec![failed(error); places.len()],
            };
            places.into_iter().zip(answers)
        };
        for (at, log) in join_all(by_leader.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
        {
            inspected[at] = log;
        }
        inspected
    }

    fn inspect_here(&self, log: LogNumber) -> Option<InspectedLog> {
        let replica = self.host.replica(log).filter(|replica| replica.leads())?;
        let pins = |partition: Arc<Partition>| {
            partition.with_state(|state| state.pins().cloned().collect())
        };
        Some(InspectedLog {
            error: None,
            leader: self.id,
            in_sync: replica.in_sync(),
            size_bytes: replica.records().size(),
            bounds: Some(self.machines.get(log)?.bounds()),
            pins: self.machines.get_as(log).map(pins).unwrap_or_default(),
        })
    }
}

fn failed(error: Error) -> InspectedLog {
    InspectedLog {
        error: Some(error.into()),
        ..InspectedLog::default()
    }
}

impl Call for Inspect {
    type Reply = Inspection;

    async fn serve(self, node: Node) -> Result<Inspection, Error> {
        let inspect = |log| {
            node.inspect_here(log)
                .unwrap_or_else(|| failed(node.not_leader(log)))
        };
        let logs = self.logs.into_iter().map(inspect).collect();
        Ok(Inspection { logs })
    }
}
