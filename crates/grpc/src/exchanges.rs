//! `ExchangeService`.

use stratalog_api::v1::exchange_service_server::ExchangeService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, reply};

#[tonic::async_trait]
impl ExchangeService for Front {
    async fn create_exchange(
        &self,
        request: Request<CreateExchangeRequest>,
    ) -> Reply<CreateExchangeResponse> {
        reply(self.node.create_exchange(request.into_inner()).await)
    }

    async fn list_exchanges(
        &self,
        _: Request<ListExchangesRequest>,
    ) -> Reply<ListExchangesResponse> {
        reply(self.node.list_exchanges().await)
    }

    async fn describe_exchange(
        &self,
        request: Request<DescribeExchangeRequest>,
    ) -> Reply<DescribeExchangeResponse> {
        reply(self.node.describe_exchange(request.into_inner()).await)
    }

    async fn bind(&self, request: Request<BindRequest>) -> Reply<BindResponse> {
        reply(self.node.bind(request.into_inner()).await)
    }

    async fn unbind(&self, request: Request<UnbindRequest>) -> Reply<UnbindResponse> {
        reply(self.node.unbind(request.into_inner()).await)
    }

    async fn delete_exchange(
        &self,
        request: Request<DeleteExchangeRequest>,
    ) -> Reply<DeleteExchangeResponse> {
        reply(self.node.delete_exchange(request.into_inner()).await)
    }
}
