//! `TopicService`.

use stratalog_api::v1::topic_service_server::TopicService;
use stratalog_api::v1::*;
use tonic::Request;

use crate::{Front, Reply, call};

#[tonic::async_trait]
impl TopicService for Front {
    async fn create_topic(
        &self,
        request: Request<CreateTopicRequest>,
    ) -> Reply<CreateTopicResponse> {
        call(request).await
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Reply<ListTopicsResponse> {
        call(request).await
    }

    async fn describe_topic(
        &self,
        request: Request<DescribeTopicRequest>,
    ) -> Reply<DescribeTopicResponse> {
        call(request).await
    }

    async fn alter_topic(&self, request: Request<AlterTopicRequest>) -> Reply<AlterTopicResponse> {
        call(request).await
    }

    async fn trim_topic(&self, request: Request<TrimTopicRequest>) -> Reply<TrimTopicResponse> {
        call(request).await
    }

    async fn delete_topic(
        &self,
        request: Request<DeleteTopicRequest>,
    ) -> Reply<DeleteTopicResponse> {
        call(request).await
    }

    async fn get_routes(&self, request: Request<GetRoutesRequest>) -> Reply<GetRoutesResponse> {
        call(request).await
    }
}
