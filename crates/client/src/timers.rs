//! Setting, cancelling and listing timers.

use stratalog_api::Error;
use stratalog_api::v1::timer_service_client::TimerServiceClient;
use stratalog_api::v1::{self, CancelOutcome, ErrorReason, Write};

use crate::Client;
use crate::client::stub_call;

/// A timer that is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduled {
    /// The id that it was given, or that the broker picked.
    pub timer_id: String,
    /// In Unix milliseconds.
    pub due_time_ms: u64,
}

impl Client {
    /// Stores a timer, once however often it has to be sent. Many calls can run at a time.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use stratalog_client::{Client, Error, NewRecord, v1};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let timeout = v1::Write::record("timeouts", NewRecord::new("order-17"));
    /// let timer = client.schedule(timeout.after(Duration::from_secs(1800))).await?;
    /// client.cancel_timer("timeouts", &timer.timer_id).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn schedule(&self, write: Write) -> Result<Scheduled, Error> {
        if write.delay_ms.or(write.due_time_ms).is_none() {
            let message = "a timer needs a delay or a due time: see `Write::after` and `Write::at`";
            return Err(Error::new(ErrorReason::InvalidArgument, message));
        }
        let response = self.produce_whole(write.into()).await?;
        Ok(Scheduled {
            due_time_ms: response.due_time_ms(),
            timer_id: response.timer_id,
        })
    }

    /// Once this returns `Cancelled`, the timer's records never enter the topic.
    pub async fn cancel_timer(&self, topic: &str, timer_id: &str) -> Result<CancelOutcome, Error> {
        let request = v1::CancelTimerRequest {
            topic: topic.into(),
            timer_id: timer_id.into(),
            ..Default::default()
        };
        self.cancel(request).await
    }

    /// [`Client::cancel_timer`] for a timer that was published to an exchange.
    pub async fn cancel_exchange_timer(
        &self,
        exchange: &str,
        timer_id: &str,
    ) -> Result<CancelOutcome, Error> {
        let request = v1::CancelTimerRequest {
            exchange: exchange.into(),
            timer_id: timer_id.into(),
            ..Default::default()
        };
        self.cancel(request).await
    }

    async fn cancel(&self, request: v1::CancelTimerRequest) -> Result<CancelOutcome, Error> {
        let cancel = stub_call!(TimerServiceClient, cancel_timer, request);
        Ok(self.call(cancel).await?.outcome())
    }

    /// One page of pending timers, in the order they fall due.
    pub async fn list_timers(
        &self,
        request: v1::ListTimersRequest,
    ) -> Result<v1::ListTimersResponse, Error> {
        self.call(stub_call!(TimerServiceClient, list_timers, request))
            .await
    }
}
