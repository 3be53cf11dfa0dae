//! `ExchangeService`.

use stratalog_api::v1::exchange_service_server::ExchangeService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, call};

#[tonic::async_trait]
impl ExchangeService for Front {
    async fn create_exchange(
        &self,
        request: Request<CreateExchangeRequest>,
    ) -> Reply<CreateExchangeResponse> {
        call(request).await
    }

    async fn list_exchanges(
        &self,
        request: Request<ListExchangesRequest>,
    ) -> Reply<ListExchangesResponse> {
        call(request).await
    }

    async fn describe_exchange(
        &self,
        request: Request<DescribeExchangeRequest>,
    ) -> Reply<DescribeExchangeResponse> {
        call(request).await
    }

    async fn bind(&self, request: Request<BindRequest>) -> Reply<BindResponse> {
        call(request).await
    }

    async fn unbind(&self, request: Request<UnbindRequest>) -> Reply<UnbindResponse> {
        call(request).await
    }

    async fn delete_exchange(
        &self,
        request: Request<DeleteExchangeRequest>,
    ) -> Reply<DeleteExchangeResponse> {
        call(request).await
    }
}
