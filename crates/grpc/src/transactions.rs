//! `TransactionService`.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use stratalog_api::v1::transaction_service_server::TransactionService;
use stratalog_api::v1::*;
use tonic::{Request, Status};

use crate::{Front, Reply, call, open, reply};

#[tonic::async_trait]
impl TransactionService for Front {
    type WatchChecksStream = BoxStream<'static, Result<WatchChecksResponse, Status>>;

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
        let (caller, request) = open(request);
        let checks = caller.watch_checks(request, self.clone().stopped()).await?;
        reply(Ok(checks.err_into().boxed()))
    }

    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        call(request).await
    }
}
