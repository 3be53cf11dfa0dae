//! The task that sends a producer's batches, each through the pipeline of its log and straight to
//! that log's leader when it is known.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use stratalog_api::Error;
use stratalog_api::v1::{Direct, ErrorReason, ProduceRequest, ProduceResponse};
use stratalog_route::{Pipeline, retry};
use tokio::time::Instant;

use super::answer::outcome_of;
use super::lanes::Sealed;
use super::{Destination, Shared};
use crate::Client;
use crate::client::unique_id;
use crate::nodes::Nodes;

type Leader = Arc<Mutex<Option<u32>>>;

struct Sender {
    client: Client,
    destination: Destination,
    producer_id: String,
    /// Of each partition, when the layout was read.
    leaders: Vec<u32>,
    /// By lane.
    logs: HashMap<usize, (Pipeline, Leader)>,
    /// When a batch last ran out of time.
    gave_up: Option<Instant>,
}

/// Sends until the producer is dropped and everything is settled.
pub async fn run(client: Client, destination: Destination, leaders: Vec<u32>, shared: Arc<Shared>) {
    let mut sender = Sender {
        client,
        destination,
        producer_id: unique_id(),
        leaders,
        logs: HashMap::default(),
        gave_up: None,
    };
    let mut in_flight = FuturesUnordered::new();
    let mut answers: Vec<(Sealed, Result<ProduceResponse, Error>)> = Vec::new();
    let mut due = Vec::new();
    loop {
        let has_answers = !answers.is_empty();
        let (partitions, needs_layout) = {
            let mut lanes = shared.lanes.lock();
            for (sealed, answer) in answers.drain(..) {
                match answer {
                    Err(error) if error.reason() == ErrorReason::StaleLayout => {
                        lanes.keep_misplaced(sealed);
                    }
                    answer => {
                        if answer.as_ref().is_err_and(Error::is_retry_safe) {
                            sender.gave_up = Some(Instant::now());
                        }
                        let outcome = outcome_of(answer, &sealed.batch, &sender.destination);
                        lanes.answer(sealed, outcome);
                    }
                }
            }
            if lanes.is_finished() {
                return;
            }
            lanes.take_due(&mut due);
            lanes.take_news();
            (lanes.partitions(), lanes.needs_layout())
        };
        if has_answers {
            shared.has_room.notify_waiters();
        }
        if needs_layout {
            match sender.read_new_layout().await {
                Ok(partitions) => shared.lanes.lock().change_layout(partitions),
                Err(error) => shared.lanes.lock().fail_misplaced(&error),
            }
            shared.has_room.notify_waiters();
            continue;
        }
        for (sealed, oldest) in due.drain(..) {
            in_flight.push(sender.send(sealed, oldest, partitions));
        }
        tokio::select! {
            biased;
            Some(answer) = in_flight.next() => answers.push(answer),
            () = shared.has_work.notified() => {}
        }
        while let Some(Some(answer)) = in_flight.next().now_or_never() {
            answers.push(answer);
        }
    }
}

impl Sender {
    fn send(
        &mut self,
        sealed: Sealed,
        oldest_in_flight: u64,
        partitions: u32,
    ) -> impl Future<Output = (Sealed, Result<ProduceResponse, Error>)> + use<> {
        let Sealed { ticket, batch } = &sealed;
        let (pipeline, leader) = self.logs.entry(ticket.lane).or_insert_with(|| {
            let partition = (ticket.partition()).filter(|_| ticket.target.delay_level == 0);
            let leader = partition.and_then(|partition| self.leaders.get(partition as usize));
            let pipeline = Pipeline::new(self.client.timeout);
            (pipeline, Arc::new(Mutex::new(leader.copied())))
        });
        let sequence = ticket.sequence;
        let mut partition_count = ticket.depends_on_layout().then_some(partitions);
        let mut request = ProduceRequest {
            batch: batch.clone().into_field(),
            partition: ticket.partition(),
            producer_id: self.producer_id.clone(),
            sequence,
            delay_level: ticket.target.delay_level,
            ..Default::default()
        };
        match &self.destination {
            Destination::Topic(name) => request.topic.clone_from(name),
            Destination::Exchange(name) => {
                request.exchange.clone_from(name);
                // Its records come from separate calls, so one must not fail the others.
                request.skip_unroutable = true;
                (request.partition, partition_count) = (ticket.target.partition, None);
            }
        }
        let (nodes, leader) = (self.client.nodes.clone(), leader.clone());
        let attempt = move |previous_sequence: Option<u64>| {
            let request = ProduceRequest {
                oldest_unanswered: Some(previous_sequence.map_or(sequence, |_| oldest_in_flight)),
                direct: Some(Direct {
                    previous_sequence,
                    partition_count,
                }),
                ..request.clone()
            };
            try_once(nodes.clone(), leader.clone(), request)
        };
        // Those that waited long behind a batch that ran out of time go with it. Otherwise a full
        // buffer would take many timeouts to fail, one wave after another.
        let is_in_time = self.gave_up < Some(ticket.opened + self.client.timeout / 2);
        let answer = is_in_time.then(|| pipeline.push(sequence, None, attempt));
        async move {
            let message = "the records were not sent: those before them ran out of time";
            let stored = match answer {
                Some(answer) => answer.await,
                None => Err(Error::new(ErrorReason::Unavailable, message)),
            };
            (sealed, stored)
        }
    }

    /// The topic's partition count, once it differs: the node asked may not have heard yet.
    async fn read_new_layout(&mut self) -> Result<u32, Error> {
        let (Destination::Topic(name) | Destination::Exchange(name)) = &self.destination;
        let read = || async {
            let leaders = self.client.leaders(name).await?;
            if leaders.len() == self.leaders.len() {
                let message = "the topic's partitions are changing";
                return Err(Error::new(ErrorReason::Unavailable, message));
            }
            Ok(leaders)
        };
        self.leaders = retry(Instant::now() + self.client.timeout, read).await?;
        Ok(self.leaders.len() as u32)
    }
}

/// Sends `request` at once, and learns from the answer where the next one should go.
fn try_once(
    nodes: Arc<Nodes>,
    leader: Leader,
    request: ProduceRequest,
) -> impl Future<Output = Result<ProduceResponse, Error>> {
    let expected = *leader.lock();
    let link = nodes.pick(expected);
    let answer = nodes.produce(link.clone(), request);
    async move {
        let answer = answer.await;
        match &answer {
            Ok(response) => *leader.lock() = response.leader.or_else(|| nodes.node_of(&link)),
            Err(error) if error.reason() == ErrorReason::OutOfOrder => {}
            Err(error) => *leader.lock() = error.leader(),
        }
        answer
    }
}
