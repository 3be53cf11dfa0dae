//! `TimerService`.

use stratalog_api::v1::timer_service_server::TimerService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, reply};

#[tonic::async_trait]
impl TimerService for Front {
    async fn cancel_timer(
        &self,
        request: Request<CancelTimerRequest>,
    ) -> Reply<CancelTimerResponse> {
        reply(self.node.cancel_timer(request.into_inner()).await)
    }

    async fn list_timers(&self, request: Request<ListTimersRequest>) -> Reply<ListTimersResponse> {
        reply(self.node.list_timers(request.into_inner()).await)
    }
}
