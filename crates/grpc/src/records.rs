//! `RecordService`.

use stratalog_api::v1::record_service_server::RecordService;
use stratalog_api::v1::*;
use tonic::{Request, Streaming};

use crate::{Front, Reply, call, open, produce_stream, reply};

#[tonic::async_trait]
impl RecordService for Front {
    type ProduceStreamStream = produce_stream::Answers;

    async fn produce(&self, request: Request<ProduceRequest>) -> Reply<ProduceResponse> {
        call(request).await
    }

    async fn produce_stream(
        &self,
        request: Request<Streaming<ProduceStreamRequest>>,
    ) -> Reply<Self::ProduceStreamStream> {
        let (caller, requests) = open(request);
        reply(Ok(produce_stream::start(self.clone(), caller, requests)))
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
        reply(answer.map_err(|error| match is_anonymous {
            true => error.not_retry_safe_if_applied(),
            false => error,
        }))
    }

    async fn find(&self, request: Request<FindRequest>) -> Reply<FindResponse> {
        self.call_until_stopped(request).await
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateResponse> {
        call(request).await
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
