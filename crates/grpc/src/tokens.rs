//! `TokenService`.

use stratalog_api::v1::token_service_server::TokenService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, call};

#[tonic::async_trait]
impl TokenService for Front {
    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        call(request).await
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        call(request).await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        call(request).await
    }

    async fn describe_caller(
        &self,
        request: Request<DescribeCallerRequest>,
    ) -> Reply<DescribeCallerResponse> {
        call(request).await
    }
}
