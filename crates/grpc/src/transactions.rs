//! `TransactionService`.

use futures_util::stream::Empty;
use stratalog_api::v1::transaction_service_server::TransactionService;
use stratalog_api::v1::*;
use tonic::{Request, Status};

use crate::replies::streamed;
use crate::{Front, Reply, call, open, pieces};

#[tonic::async_trait]
impl TransactionService for Front {
    type WatchChecksStream = Empty<Result<WatchChecksResponse, Status>>;

    async fn prepare(&self, request: Request<PrepareRequest>) -> Reply<PrepareResponse> {
        call(request).await
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        call(request).await
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<RollbackResponse> {
        call(request).await
    }

    async fn watch_checks(
        &self,
        request: Request<WatchChecksRequest>,
    ) -> Reply<Self::WatchChecksStream> {
        let (caller, requests) = open(request);
        let (request, cost) = requests.only().await?;
        let checks = caller.watch_checks(request, self.clone().stopped()).await?;
        Ok(streamed(checks, pieces::of_message, cost))
    }

    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        call(request).await
    }
}
