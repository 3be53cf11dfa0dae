//! Taking a produce request to the leaders of its partitions.
//!
//! A request passes [`admission`], takes its turn in its stream's [`order`], and goes to its
//! partitions ([`placing`]) or to a log that holds it back ([`held`]). Every batch is sent under a
//! producer id, the caller's or one of this node's, so that trying again stores nothing twice.

mod admission;
mod held;
mod order;
mod placements;
mod placing;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stratalog_api::{Error, v1};
use stratalog_engine::stored::Sender;

pub(crate) use self::admission::Intake;
use self::admission::{Admission, new_producer_id};
use self::order::Order;
use crate::Node;
use crate::calls::start_now;

type Reply = Result<v1::ProduceResponse, Error>;

/// The requests of one stream. Each partition stores them in the order they were submitted.
pub(crate) struct ProduceSession {
    node: Node,
    order: Arc<Order>,
    producer_id: Bytes,
    submitted: u64,
}

impl ProduceSession {
    /// Sets `request` on its way, waiting only for room to do so. The future brings its answer.
    pub async fn submit(&mut self, request: v1::ProduceRequest) -> BoxFuture<'static, Reply> {
        let number = self.submitted;
        self.submitted += 1;
        let own = || Sender {
            producer: self.producer_id.clone(),
            sequence: number,
            oldest_unanswered: self.order.oldest().unwrap_or(number),
            layout: 0,
        };
        let node = self.node.clone();
        match node.admit(request, |_| 0, own).await {
            Err(error) => std::future::ready(Err(error)).boxed(),
            Ok(Admission::Held(request)) => {
                // It is placed when it is released, so no later request waits for that.
                let turn = self.order.turn(number, u32::MAX);
                start_now(node.produce_held(request, Some(turn))).boxed()
            }
            Ok(Admission::Records(request)) if request.direct.is_some() => {
                start_now(node.produce_direct(request)).boxed()
            }
            Ok(Admission::Records(request)) => {
                let turn = self.order.turn(number, 0);
                start_now(node.produce_routed(request, Some(turn))).boxed()
            }
        }
    }
}

impl Node {
    pub(crate) fn produce_session(&self) -> ProduceSession {
        ProduceSession {
            node: self.clone(),
            order: Arc::default(),
            producer_id: new_producer_id(),
            submitted: 0,
        }
    }

    pub(crate) async fn produce(&self, request: v1::ProduceRequest) -> Reply {
        let mut borrowed = None;
        let own = || {
            let spare = self.intake.spare_ids.lock().pop();
            let (producer, sequence) = spare.unwrap_or_else(|| (new_producer_id(), 0));
            borrowed = Some((producer.clone(), sequence + 1));
            Sender {
                producer,
                sequence,
                oldest_unanswered: sequence,
                layout: 0,
            }
        };
        let request = self.admit(request, |sequence| sequence, own).await?;
        let node = self.clone();
        let reply = match request {
            Admission::Held(request) => Box::pin(node.produce_held(request, None)).await,
            Admission::Records(request) if request.direct.is_some() => {
                node.produce_direct(request).await
            }
            Admission::Records(request) => node.produce_routed(request, None).await,
        };
        self.intake.spare_ids.lock().extend(borrowed);
        reply
    }
}
