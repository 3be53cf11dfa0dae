//! Request and reply.

use std::time::Duration;

use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{Error, NewRecord};

use crate::Client;
use crate::client::stub_call;

/// How much longer than its timeout a request waits for the broker to say that no reply came.
const GRACE: Duration = Duration::from_secs(1);

impl Client {
    /// Produces `record` once, and waits for a consumer's reply, also through a failover. After
    /// `timeout` the record expires, and the call fails with `NoReply`. Many calls can run at a time.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use stratalog_client::{Client, Error, NewRecord};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let reply = client.request("prices", NewRecord::new("tea"), Duration::from_secs(5)).await?;
    /// println!("{:?}", reply.value);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn request(
        &self,
        topic: &str,
        record: NewRecord<'_>,
        timeout: Duration,
    ) -> Result<v1::RequestResponse, Error> {
        record.check()?;
        let (producer_id, sequence) = self.spare_ids.take();
        let request = v1::RequestRequest {
            topic: topic.into(),
            record: Some(record.into()),
            timeout_ms: u64::try_from(timeout.as_millis())
                .unwrap_or(u64::MAX)
                .max(1),
            producer_id,
            sequence,
        };
        let timeout = timeout.min(stratalog_api::limits::LONGEST_REQUEST);
        let ask = self.call_near(
            None,
            timeout,
            stub_call!(RecordServiceClient, request, request),
        );
        let reply = tokio::time::timeout(timeout + GRACE, ask).await;
        self.spare_ids.give_back(request.producer_id, sequence);
        let silence = |_| {
            let message =
                "no reply came in time, and the broker did not say whether the request is stored";
            Error::new(ErrorReason::NoReply, message).outcome_unknown()
        };
        // The caller cannot send it again under the same sequence.
        reply
            .map_err(silence)?
            .map_err(Error::not_retry_safe_if_applied)
    }
}
