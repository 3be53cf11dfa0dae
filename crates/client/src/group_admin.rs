//! Calls about groups. They take and return the API's own messages.

use stratalog_api::Error;
use stratalog_api::v1::group_service_client::GroupServiceClient;
use stratalog_api::v1::{self, ErrorReason};

use crate::Client;
use crate::admin::deleted;
use crate::client::{fill_id, stub_call};

impl Client {
    /// Creates a group, and returns once its topics keep their records for it.
    pub async fn create_group(
        &self,
        mut request: v1::CreateGroupRequest,
    ) -> Result<v1::Group, Error> {
        fill_id(&mut request.request_id);
        let create = stub_call!(GroupServiceClient, create_group, request);
        Ok(self.call(create).await?.group.unwrap_or_default())
    }

    /// Every group and its lag, or only those that read `topic`.
    pub async fn list_groups(&self, topic: Option<&str>) -> Result<Vec<v1::GroupSummary>, Error> {
        let topic = topic.unwrap_or_default().to_owned();
        let request = v1::ListGroupsRequest { topic };
        let list = stub_call!(GroupServiceClient, list_groups, request);
        Ok(self.call(list).await?.groups)
    }

    /// A group's settings, consumers and positions, and what holds it up.
    pub async fn describe_group(&self, name: &str) -> Result<v1::DescribeGroupResponse, Error> {
        let request = v1::DescribeGroupRequest { name: name.into() };
        let describe = stub_call!(GroupServiceClient, describe_group, request);
        self.call(describe).await
    }

    /// Changes the settings that `settings` sets. Consumers stay connected.
    pub async fn alter_group(
        &self,
        name: &str,
        settings: v1::GroupSettings,
    ) -> Result<v1::Group, Error> {
        let request = v1::AlterGroupRequest {
            name: name.into(),
            settings: Some(settings),
        };
        let alter = stub_call!(GroupServiceClient, alter_group, request);
        Ok(self.call(alter).await?.group.unwrap_or_default())
    }

    /// Moves a group, and returns how each partition's position changed.
    pub async fn seek_group(&self, request: v1::SeekGroupRequest) -> Result<Vec<v1::Move>, Error> {
        let seek = stub_call!(GroupServiceClient, seek_group, request);
        Ok(self.call(seek).await?.moves)
    }

    /// Dead-letters records that hold a group up, and returns how many.
    pub async fn skip_records(&self, request: v1::SkipRecordsRequest) -> Result<u64, Error> {
        // A second try could skip records that have failed since the first.
        let skip = stub_call!(GroupServiceClient, skip_records, request);
        Ok(self.call_at_most_once(skip).await?.skipped)
    }

    /// Delivers a group's dead letters to it again, and returns how many.
    pub async fn redrive_group(&self, request: v1::RedriveGroupRequest) -> Result<u64, Error> {
        let redrive = stub_call!(GroupServiceClient, redrive_group, request);
        Ok(self.call(redrive).await?.redriven)
    }

    /// Forgets a group, or one name of a `broadcast` group, and ends its streams.
    pub async fn delete_group(&self, request: v1::DeleteGroupRequest) -> Result<(), Error> {
        let delete = stub_call!(GroupServiceClient, delete_group, request);
        deleted(self.call(delete).await, ErrorReason::GroupNotFound)
    }
}
