//! One `ProduceStream` call: its requests are submitted in order, and answered as they end.
//!
//! Each request reserves its answer's place first, so a client that reads no answers stops only its
//! own stream, and holds none of the node's room for requests. One task sees all of them through,
//! also when the client has gone, so answers that were committed together leave together.

use std::future::pending;
use std::pin::pin;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FuturesUnordered};
use prost::Message;
use stratalog_api::v1::produce_stream_response::Result as Outcome;
use stratalog_api::v1::{ProduceStreamRequest, ProduceStreamResponse};
use stratalog_node::Caller;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::Front;
use crate::memory::Charge;
use crate::requests::Requests;

/// Requests of one stream that are unanswered, or whose answers are unread. More wait unread.
const IN_FLIGHT: usize = 1024;

/// What an answer costs besides its placements' indexes, which take up to four times their encoding.
const ANSWER_BYTES: usize = 256;

type Answer = Result<ProduceStreamResponse, Status>;
pub type Answers = BoxStream<'static, Answer>;

pub fn start(front: Front, caller: Caller, requests: Requests) -> Answers {
    let (answers, unread) = mpsc::channel(IN_FLIGHT);
    tokio::spawn(run(front, caller, requests, answers));
    let unread = ReceiverStream::new(unread);
    unread.map(|(answer, _charge)| answer).boxed()
}

async fn run(
    front: Front,
    caller: Caller,
    mut requests: Requests,
    answers: mpsc::Sender<(Answer, Option<Charge>)>,
) {
    let (caller, account) = (&caller, &requests.account().clone());
    let mut session = caller.produce_stream();
    let (mut revoked, mut stopped) = (pin!(caller.revoked()), pin!(front.stopped()));
    let mut unanswered = FuturesUnordered::new();
    let mut request_number = 0;
    let failure = loop {
        let submit_next = async {
            let Ok(place) = answers.reserve().await else {
                return Ok(None);
            };
            let next = tokio::select! {
                biased;
                refusal = &mut revoked => Err(refusal.into()),
                stopping = &mut stopped => Err(stopping.into()),
                next = requests.next::<ProduceStreamRequest>() => next,
            };
            // The node's intake takes over its cost once it is submitted.
            let Some((next, _cost)) = next? else {
                return Ok(None);
            };
            let began = Instant::now();
            let outcome = session.submit(next.request.unwrap_or_default()).await;
            Ok::<_, Status>(Some((place, began, outcome)))
        };
        let answer_earlier = async {
            while unanswered.next().await.is_some() {}
            pending().await
        };
        // Requests that have arrived go first, so that they share a sync and answers leave together.
        // `IN_FLIGHT` and the intake bound that. Pinned here, the large future is not moved again.
        let mut submit_next = pin!(submit_next);
        let submitted = tokio::select! {
            biased;
            submitted = &mut submit_next => submitted,
            never = answer_earlier => never,
        };
        let (place, began, outcome) = match submitted {
            Ok(Some(submitted)) => submitted,
            end => break end.err(),
        };
        unanswered.push(async move {
            let outcome = outcome.await;
            caller.count_call("ProduceStream", began, outcome.as_ref().err());
            let result = Some(match outcome {
                Ok(response) => Outcome::Response(response),
                Err(error) => Outcome::Error(error.into()),
            });
            let answer = ProduceStreamResponse {
                request_number,
                result,
            };
            let charge = account.charge(ANSWER_BYTES + 4 * answer.encoded_len());
            place.send((Ok(answer), Some(charge)));
        });
        request_number += 1;
    };
    unanswered.collect::<()>().await;
    if let Some(failure) = failure {
        let _ = answers.send((Err(failure), None)).await;
    }
}
