//! `ClusterService`.

use stratalog_api::v1::cluster_service_server::ClusterService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, reply};

#[tonic::async_trait]
impl ClusterService for Front {
    async fn describe_cluster(
        &self,
        _: Request<DescribeClusterRequest>,
    ) -> Reply<DescribeClusterResponse> {
        reply(Ok(self.node.describe_cluster().await))
    }

    async fn drain_node(&self, request: Request<DrainNodeRequest>) -> Reply<DrainNodeResponse> {
        self.node.drain_node(request.get_ref().node).await?;
        reply(Ok(DrainNodeResponse {}))
    }

    async fn undrain_node(
        &self,
        request: Request<UndrainNodeRequest>,
    ) -> Reply<UndrainNodeResponse> {
        self.node.undrain_node(request.get_ref().node).await?;
        reply(Ok(UndrainNodeResponse {}))
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Reply<RemoveNodeResponse> {
        self.node.remove_node(request.get_ref().node).await?;
        reply(Ok(RemoveNodeResponse {}))
    }
}
