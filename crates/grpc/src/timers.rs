//! `TimerService`.

use stratalog_api::v1::timer_service_server::TimerService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, call};

#[tonic::async_trait]
impl TimerService for Front {
    async fn cancel_timer(
        &self,
        request: Request<CancelTimerRequest>,
    ) -> Reply<CancelTimerResponse> {
        call(request).await
    }

    async fn list_timers(&self, request: Request<ListTimersRequest>) -> Reply<ListTimersResponse> {
        call(request).await
    }
}
