//! `RecordService`.

use futures_util::StreamExt;
use stratalog_api::v1::produce_stream_response::Result as Outcome;
use stratalog_api::v1::record_service_server::RecordService;
use stratalog_api::v1::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Request, Status, Streaming};

use crate::{Front, Reply, reply};

/// Requests of one stream that are unanswered, or whose answers are unread. More wait unread.
const STREAM_IN_FLIGHT: usize = 1024;

type Answer = Result<ProduceStreamResponse, Status>;

#[tonic::async_trait]
impl RecordService for Front {
    type ProduceStreamStream = ReceiverStream<Answer>;

    async fn produce(&self, request: Request<ProduceRequest>) -> Reply<ProduceResponse> {
        reply(self.node.produce(request.into_inner()).await)
    }

    async fn produce_stream(
        &self,
        request: Request<Streaming<ProduceStreamRequest>>,
    ) -> Reply<Self::ProduceStreamStream> {
        let (answers, stream) = mpsc::channel(STREAM_IN_FLIGHT);
        tokio::spawn(self.clone().run_stream(request.into_inner(), answers));
        reply(Ok(stream.into()))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<FetchResponse> {
        reply(
            self.until_stopped(self.node.fetch(request.into_inner()))
                .await,
        )
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateResponse> {
        reply(self.node.locate(request.into_inner()).await)
    }
}

impl Front {
    /// Each request reserves its answer's place first, so a client that reads no answers stops
    /// only its own stream, and holds none of the node's room for requests.
    async fn run_stream(
        self,
        mut requests: Streaming<ProduceStreamRequest>,
        answers: mpsc::Sender<Answer>,
    ) {
        let mut session = self.node.produce_session();
        let unanswered = TaskTracker::new();
        let mut request_number = 0;
        let failure = loop {
            let Ok(place) = answers.clone().reserve_owned().await else {
                return;
            };
            let request = match self.stop.run_until_cancelled(requests.next()).await {
                Some(Some(Ok(next))) => next.request.unwrap_or_default(),
                Some(Some(Err(status))) => break status,
                Some(None) => return,
                None => break self.stopping().into(),
            };
            let answer = session.submit(request).await;
            unanswered.spawn(async move {
                let result = Some(match answer.await {
                    Ok(response) => Outcome::Response(response),
                    Err(error) => Outcome::Error(error.into()),
                });
                place.send(Ok(ProduceStreamResponse {
                    request_number,
                    result,
                }));
            });
            request_number += 1;
        };
        unanswered.close();
        unanswered.wait().await;
        let _ = answers.send(Err(failure)).await;
    }
}
