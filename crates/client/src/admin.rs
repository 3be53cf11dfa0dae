//! Calls about topics and the cluster. They take and return the API's own messages.

use stratalog_api::Error;
use stratalog_api::v1::cluster_service_client::ClusterServiceClient;
use stratalog_api::v1::position::At;
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::topic_service_client::TopicServiceClient;
use stratalog_api::v1::{self, ErrorReason};

use crate::Client;
use crate::client::{fill_id, stub_call};

impl Client {
    /// Creates a topic, and returns once it takes records.
    ///
    /// ```no_run
    /// # use stratalog_client::{Client, Error, v1};
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let request = v1::CreateTopicRequest {
    ///     name: "orders".into(),
    ///     partitions: 8,
    ///     ..Default::default()
    /// };
    /// client.create_topic(request).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_topic(
        &self,
        mut request: v1::CreateTopicRequest,
    ) -> Result<v1::Topic, Error> {
        fill_id(&mut request.request_id);
        let create = stub_call!(TopicServiceClient, create_topic, request);
        Ok(self.call(create).await?.topic.unwrap_or_default())
    }

    /// Users' topics, and the broker's own if `include_internal`.
    pub async fn list_topics(&self, include_internal: bool) -> Result<Vec<v1::Topic>, Error> {
        let request = v1::ListTopicsRequest { include_internal };
        let list = stub_call!(TopicServiceClient, list_topics, request);
        Ok(self.call(list).await?.topics)
    }

    /// A topic's settings, and the state of each partition.
    pub async fn describe_topic(&self, name: &str) -> Result<v1::DescribeTopicResponse, Error> {
        let request = v1::DescribeTopicRequest { name: name.into() };
        let describe = stub_call!(TopicServiceClient, describe_topic, request);
        self.call(describe).await
    }

    /// Changes the settings that `request` sets.
    pub async fn alter_topic(&self, request: v1::AlterTopicRequest) -> Result<v1::Topic, Error> {
        let alter = stub_call!(TopicServiceClient, alter_topic, request);
        Ok(self.call(alter).await?.topic.unwrap_or_default())
    }

    /// Deletes the records before a position, and returns each partition's new start.
    pub async fn trim_topic(
        &self,
        request: v1::TrimTopicRequest,
    ) -> Result<Vec<v1::Cursor>, Error> {
        let trim = stub_call!(TopicServiceClient, trim_topic, request);
        let response = match request.before.and_then(|position| position.at) {
            // Counted from the start, a second trim would delete as many again.
            Some(At::FromStart(1..)) => self.call_at_most_once(trim).await?,
            _ => self.call(trim).await?,
        };
        Ok(response.starts)
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let request = v1::DeleteTopicRequest { name: name.into() };
        let delete = stub_call!(TopicServiceClient, delete_topic, request);
        deleted(self.call(delete).await, ErrorReason::TopicNotFound)
    }

    /// The offset of `position` in each of `partitions`, or in all of them if none is named.
    pub async fn locate(
        &self,
        topic: &str,
        partitions: &[u32],
        position: v1::Position,
    ) -> Result<Vec<v1::Cursor>, Error> {
        let request = v1::LocateRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            position: Some(position),
        };
        let locate = stub_call!(RecordServiceClient, locate, request);
        Ok(self.call(locate).await?.cursors)
    }

    /// One page of the records with an id or a key, and what has become of each. The search is over
    /// when `next_page_token` is empty.
    pub async fn find(&self, request: v1::FindRequest) -> Result<v1::FindResponse, Error> {
        self.call(stub_call!(RecordServiceClient, find, request))
            .await
    }

    /// The cluster as one of its nodes sees it.
    pub async fn describe_cluster(&self) -> Result<v1::DescribeClusterResponse, Error> {
        let request = v1::DescribeClusterRequest {};
        let describe = stub_call!(ClusterServiceClient, describe_cluster, request);
        self.call(describe).await
    }

    /// Starts moving a node's leaderships and replicas away. They have gone when no `moves` are left.
    pub async fn drain_node(&self, node: u32) -> Result<(), Error> {
        let request = v1::DrainNodeRequest { node };
        let drain = stub_call!(ClusterServiceClient, drain_node, request);
        self.call(drain).await.map(drop)
    }

    /// Undoes a drain, or a removal that has not finished.
    pub async fn undrain_node(&self, node: u32) -> Result<(), Error> {
        let request = v1::UndrainNodeRequest { node };
        let undrain = stub_call!(ClusterServiceClient, undrain_node, request);
        self.call(undrain).await.map(drop)
    }

    /// Starts replacing a node's replicas. That is done when the cluster no longer lists the node.
    pub async fn remove_node(&self, node: u32) -> Result<(), Error> {
        let request = v1::RemoveNodeRequest { node };
        let remove = stub_call!(ClusterServiceClient, remove_node, request);
        self.call(remove).await.map(drop)
    }

    /// The probable leader of each of a topic's partitions. There is at least one.
    pub(crate) async fn leaders(&self, topic: &str) -> Result<Vec<u32>, Error> {
        let topic = topic.to_owned();
        let request = v1::GetRoutesRequest { topic };
        let get_routes = stub_call!(TopicServiceClient, get_routes, request);
        let routes = self.call(get_routes).await?;
        for (node, address) in &routes.addresses {
            self.nodes.learn(*node, address);
        }
        if routes.leaders.is_empty() {
            let message = "the broker named no partitions for the topic";
            return Err(Error::new(ErrorReason::Internal, message));
        }
        Ok(routes.leaders)
    }
}

/// A deletion succeeded if it finds its object gone after a try whose answer was lost.
pub(crate) fn deleted<T>(answer: Result<T, Error>, not_found: ErrorReason) -> Result<(), Error> {
    match answer {
        Err(error) if error.reason() == not_found && error.is_outcome_unknown() => Ok(()),
        other => other.map(drop),
    }
}
