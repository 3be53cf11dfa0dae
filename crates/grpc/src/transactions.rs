//! `TransactionService`.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use stratalog_api::v1::transaction_service_server::TransactionService;
use stratalog_api::v1::*;
use tonic::{Request, Status};

use crate::{Front, Reply, reply};

#[tonic::async_trait]
impl TransactionService for Front {
    type WatchChecksStream = BoxStream<'static, Result<WatchChecksResponse, Status>>;

    async fn prepare(&self, request: Request<PrepareRequest>) -> Reply<PrepareResponse> {
        reply(self.node.prepare(request.into_inner()).await)
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        reply(self.node.commit(request.into_inner()).await)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<RollbackResponse> {
        reply(self.node.rollback(request.into_inner()).await)
    }

    async fn watch_checks(
        &self,
        request: Request<WatchChecksRequest>,
    ) -> Reply<Self::WatchChecksStream> {
        let checks = self.node.watch_checks(request.into_inner()).await?;
        let checks = checks
            .map(Ok)
            .take_until(self.stop.clone().cancelled_owned());
        reply(Ok(checks
            .chain(stream::iter([Err(self.stopping().into())]))
            .boxed()))
    }

    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Reply<ListTransactionsResponse> {
        reply(self.node.list_transactions(request.into_inner()).await)
    }
}
