//! `GroupService`.

use futures_util::stream::Empty;
use stratalog_api::v1::group_service_server::GroupService;
use stratalog_api::v1::*;
use tonic::{Request, Status};

use crate::replies::streamed;
use crate::{Front, Reply, call, open, pieces};

#[tonic::async_trait]
impl GroupService for Front {
    type SubscribeStream = Empty<Result<SubscribeResponse, Status>>;

    async fn receive(&self, request: Request<ReceiveRequest>) -> Reply<ReceiveResponse> {
        self.call_until_stopped(request).await
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        let (caller, requests) = open(request);
        let (request, cost) = requests.only().await?;
        let replies = caller.subscribe(request, self.clone().stopped()).await?;
        Ok(streamed(replies, pieces::of_deliveries, cost))
    }

    async fn ack(&self, request: Request<AckRequest>) -> Reply<AckResponse> {
        call(request).await
    }

    async fn create_group(
        &self,
        request: Request<CreateGroupRequest>,
    ) -> Reply<CreateGroupResponse> {
        call(request).await
    }

    async fn list_groups(&self, request: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        call(request).await
    }

    async fn describe_group(
        &self,
        request: Request<DescribeGroupRequest>,
    ) -> Reply<DescribeGroupResponse> {
        call(request).await
    }

    async fn alter_group(&self, request: Request<AlterGroupRequest>) -> Reply<AlterGroupResponse> {
        call(request).await
    }

    async fn seek_group(&self, request: Request<SeekGroupRequest>) -> Reply<SeekGroupResponse> {
        call(request).await
    }

    async fn skip_records(
        &self,
        request: Request<SkipRecordsRequest>,
    ) -> Reply<SkipRecordsResponse> {
        call(request).await
    }

    async fn redrive_group(
        &self,
        request: Request<RedriveGroupRequest>,
    ) -> Reply<RedriveGroupResponse> {
        call(request).await
    }

    async fn delete_group(
        &self,
        request: Request<DeleteGroupRequest>,
    ) -> Reply<DeleteGroupResponse> {
        call(request).await
    }
}
