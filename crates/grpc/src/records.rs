//! `RecordService`.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use prost::Message;
use stratalog_api::v1::produce_stream_response::Result as Outcome;
use stratalog_api::v1::record_service_server::RecordService;
use stratalog_api::v1::*;
use stratalog_node::Caller;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Request, Status, Streaming};

use crate::memory::Charge;
use crate::requests::Requests;
use crate::{Front, Reply, call, open, reply};

/// Requests of one stream that are unanswered, or whose answers are unread. More wait unread.
const STREAM_IN_FLIGHT: usize = 1024;

/// What an answer costs besides its placements' indexes, which take up to four times their encoding.
const ANSWER_BYTES: usize = 256;

type Answer = Result<ProduceStreamResponse, Status>;

#[tonic::async_trait]
impl RecordService for Front {
    type ProduceStreamStream = BoxStream<'static, Answer>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Reply<ProduceResponse> {
        call(request).await
    }

    async fn produce_stream(
        &self,
        request: Request<Streaming<ProduceStreamRequest>>,
    ) -> Reply<Self::ProduceStreamStream> {
        let (answers, stream) = mpsc::channel(STREAM_IN_FLIGHT);
        let (caller, requests) = open(request);
        tokio::spawn(self.clone().run_stream(caller, requests, answers));
        let answers = ReceiverStream::new(stream).map(|(answer, _)| answer);
        reply(Ok(answers.boxed()))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<FetchResponse> {
        self.call_until_stopped(request).await
    }

    async fn request(&self, request: Request<RequestRequest>) -> Reply<RequestResponse> {
        let deadline_ms = deadline_ms(&request);
        let (caller, requests) = open(request);
        let (mut request, _cost) = requests.only::<RequestRequest>().await?;
        // Each try has its own deadline, and a request that is sent again must make the same record.
        let is_anonymous = request.producer_id.is_empty();
        if request.timeout_ms == 0 && is_anonymous {
            request.timeout_ms = deadline_ms.unwrap_or(0);
        }
        let answer = self.stop.run_until_cancelled(caller.call(request));
        let answer = answer
            .await
            .unwrap_or_else(|| Err(self.stopping().outcome_unknown()));
        reply(
            answer.map_err(|error| match is_anonymous && error.is_outcome_unknown() {
                true => error.not_retry_safe(),
                false => error,
            }),
        )
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<FindResponse> {
        self.call_until_stopped(request).await
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateResponse> {
        call(request).await
    }
}

impl Front {
    /// Each request reserves its answer's place first, so a client that reads no answers stops
    /// only its own stream, and holds none of the node's room for requests.
    async fn run_stream(
        self,
        caller: Caller,
        mut requests: Requests,
        answers: mpsc::Sender<(Answer, Option<Charge>)>,
    ) {
        let mut session = caller.produce_stream();
        let mut revoked = pin!(caller.revoked());
        let unanswered = TaskTracker::new();
        let mut request_number = 0;
        let failure = loop {
            let Ok(place) = answers.clone().reserve_owned().await else {
                return;
            };
            let next = tokio::select! {
                biased;
                refusal = &mut revoked => break refusal.into(),
                next = self.stop.run_until_cancelled(requests.next::<ProduceStreamRequest>()) => next,
            };
            // The node's intake takes over its cost once it is submitted.
            let (request, _cost) = match next {
                Some(Ok(Some((next, cost)))) => (next.request.unwrap_or_default(), cost),
                Some(Ok(None)) => return,
                Some(Err(status)) => break status,
                None => break self.stopping().into(),
            };
            let (counter, began) = (caller.clone(), std::time::Instant::now());
            let answer = session.submit(request).await;
            let account = requests.account().clone();
            unanswered.spawn(async move {
                let answer = answer.await;
                counter.count_call("ProduceStream", began, answer.as_ref().err());
                let result = Some(match answer {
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
        unanswered.close();
        unanswered.wait().await;
        let _ = answers.send((Err(failure), None)).await;
    }
}

/// How long the caller waits, up to the longest request. gRPC sends that as a number and a unit.
fn deadline_ms<T>(request: &Request<T>) -> Option<u64> {
    let timeout = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (number, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let nanoseconds: u128 = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1_000,
        "n" => 1,
        _ => return None,
    };
    let ms = (u128::from(number.parse::<u64>().ok()?) * nanoseconds).div_ceil(1_000_000);
    Some(ms.clamp(1, stratalog_api::limits::LONGEST_REQUEST.as_millis()) as u64)
}
