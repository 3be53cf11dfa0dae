//! Requests that the broker stores as a whole, such as a timer: they are neither batched nor split.

use prost::Message;
use stratalog_api::v1::{ErrorReason, ProduceRequest, ProduceResponse};
use stratalog_api::{Error, limits};
use stratalog_route::retry;
use tokio::time::Instant;

use crate::Client;

impl Client {
    /// Stores `request` once, however often it has to be sent.
    pub(crate) async fn produce_whole(
        &self,
        mut request: ProduceRequest,
    ) -> Result<ProduceResponse, Error> {
        let _numbered = self.numbering.number(&mut request);
        // One that is too large would end the stream that others share.
        check_size(request.encoded_len())?;
        let attempt = || self.nodes.produce(self.nodes.pick(None), request.clone());
        let response = retry(Instant::now() + self.produce_timeout(), attempt).await;
        // The caller cannot send it again under the same sequence.
        response.map_err(Error::not_retry_safe_if_applied)
    }
}

/// Refuses a request that, with what a stream adds to it, is past the limit.
pub(crate) fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes + 8 <= limits::REQUEST_BYTES {
        return Ok(());
    }
    let message = format!(
        "the request is {bytes} bytes; the limit is {} (16 MiB)",
        limits::REQUEST_BYTES
    );
    Err(Error::new(ErrorReason::LimitExceeded, message))
}
