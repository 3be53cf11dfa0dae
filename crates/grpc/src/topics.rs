//! `TopicService`.

use stratalog_api::v1::topic_service_server::TopicService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, reply};

#[tonic::async_trait]
impl TopicService for Front {
    async fn create_topic(
        &self,
        request: Request<CreateTopicRequest>,
    ) -> Reply<CreateTopicResponse> {
        reply(self.node.create_topic(request.into_inner()).await)
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Reply<ListTopicsResponse> {
        reply(self.node.list_topics(request.into_inner()).await)
    }

    async fn describe_topic(
        &self,
        request: Request<DescribeTopicRequest>,
    ) -> Reply<DescribeTopicResponse> {
        reply(self.node.describe_topic(request.into_inner()).await)
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Reply<AlterTopicResponse> {
        reply(self.node.alter_topic(request.into_inner()).await)
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Reply<TrimTopicResponse> {
        reply(self.node.trim_topic(request.into_inner()).await)
    }

    async fn delete_topic(
        &self,
        request: Request<DeleteTopicRequest>,
    ) -> Reply<DeleteTopicResponse> {
        reply(self.node.delete_topic(request.into_inner()).await)
    }

    async fn get_routes(&self, request: Request<GetRoutesRequest>) -> Reply<GetRoutesResponse> {
        reply(self.node.routes(request.into_inner()).await)
    }
}
