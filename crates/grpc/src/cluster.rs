//! `ClusterService`.

use stratalog_api::v1::cluster_service_server::ClusterService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, call};

#[tonic::async_trait]
impl ClusterService for Front {
    async fn describe_cluster(
        &self,
        request: Request<DescribeClusterRequest>,
    ) -> Reply<DescribeClusterResponse> {
        call(request).await
    }

    async fn drain_node(&self, request: Request<DrainNodeRequest>) -> Reply<DrainNodeResponse> {
        call(request).await
    }

    async fn undrain_node(
        &self,
        request: Request<UndrainNodeRequest>,
    ) -> Reply<UndrainNodeResponse> {
        call(request).await
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Reply<RemoveNodeResponse> {
        call(request).await
    }
}
