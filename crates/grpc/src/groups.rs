//! `GroupService`.

use stratalog_api::v1::group_service_server::GroupService;
use stratalog_api::v1::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use crate::{Front, Reply, reply};

/// One reply is read from the log while the one before it is sent.
const REPLIES_AHEAD: usize = 2;

#[tonic::async_trait]
impl GroupService for Front {
    type SubscribeStream = ReceiverStream<Result<SubscribeResponse, Status>>;

    async fn receive(&self, request: Request<ReceiveRequest>) -> Reply<ReceiveResponse> {
        reply(
            self.until_stopped(self.node.receive(request.into_inner()))
                .await,
        )
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        let subscription = self.node.subscribe(request.into_inner()).await?;
        let (replies, stream) = mpsc::channel(REPLIES_AHEAD);
        let front = self.clone();
        tokio::spawn(subscription.run(replies, async move {
            front.stop.cancelled().await;
            front.stopping()
        }));
        reply(Ok(stream.into()))
    }

    async fn ack(&self, request: Request<AckRequest>) -> Reply<AckResponse> {
        reply(self.node.ack(request.into_inner()).await)
    }

    async fn create_group(
        &self,
        request: Request<CreateGroupRequest>,
    ) -> Reply<CreateGroupResponse> {
        reply(self.node.create_group(request.into_inner()).await)
    }

    async fn list_groups(&self, request: Request<ListGroupsRequest>) -> Reply<ListGroupsResponse> {
        reply(self.node.list_groups(request.into_inner()).await)
    }

    async fn describe_group(
        &self,
        request: Request<DescribeGroupRequest>,
    ) -> Reply<DescribeGroupResponse> {
        reply(self.node.describe_group(request.into_inner()).await)
    }

    async fn alter_group(&self, request: Request<AlterGroupRequest>) -> Reply<AlterGroupResponse> {
        reply(self.node.alter_group(request.into_inner()).await)
    }

    async fn seek_group(&self, request: Request<SeekGroupRequest>) -> Reply<SeekGroupResponse> {
        reply(self.node.seek_group(request.into_inner()).await)
    }

    async fn skip_records(
        &self,
        request: Request<SkipRecordsRequest>,
    ) -> Reply<SkipRecordsResponse> {
        reply(self.node.skip_records(request.into_inner()).await)
    }

    async fn redrive_group(
        &self,
        request: Request<RedriveGroupRequest>,
    ) -> Reply<RedriveGroupResponse> {
        reply(self.node.redrive_group(request.into_inner()).await)
    }

    async fn delete_group(
        &self,
        request: Request<DeleteGroupRequest>,
    ) -> Reply<DeleteGroupResponse> {
        reply(self.node.delete_group(request.into_inner()).await)
    }
}
