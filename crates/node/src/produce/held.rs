//! Taking a produce request that is delayed, atomic or published to the log that holds its records.

use stratalog_api::v1;
use tokio::sync::OwnedSemaphorePermit;

use super::Reply;
use super::order::Turn;
use crate::Node;
use crate::wire::Hold;

/// Such a request, once it has passed its checks.
pub(super) struct Held {
    pub call: Hold,
    pub anonymous: bool,
    pub direct: Option<v1::Direct>,
    pub _room: OwnedSemaphorePermit,
}

impl Node {
    pub(super) async fn produce_held(self, request: Box<Held>, turn: Option<Turn>) -> Reply {
        let (call, log) = (request.call.clone(), request.call.log);
        let timer_id = call.timer_id().unwrap_or_default().to_owned();
        let sender = call.sender.clone().unwrap_or_default();
        let after = move |previous_sequence| Hold {
            previous_sequence,
            ..call.clone()
        };
        let (stored, leader) = match request.direct {
            Some(direct) => {
                let leader = self.leader(log)?;
                let stored = self.call(leader, after(direct.previous_sequence)).await;
                (stored, Some(leader).filter(|&leader| leader != self.id))
            }
            None => {
                // Timers have no order among themselves.
                let turn = turn.as_ref().filter(|_| timer_id.is_empty());
                (self.send(log, sender, turn, after).await, None)
            }
        };
        match stored {
            Ok(stored) => Ok(v1::ProduceResponse {
                placements: Vec::new(),
                due_time_ms: Some(stored.due_ms).filter(|&due_ms| due_ms > 0),
                leader,
                timer_id,
                unroutable: stored.remark.unwrap_or_default().unroutable,
            }),
            Err(error) if request.anonymous => Err(error.not_retry_safe_if_applied()),
            Err(error) => Err(error),
        }
    }
}
