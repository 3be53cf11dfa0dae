//! An operator's commands. Each is repeated in the background until the cluster takes it.

use futures_util::future::join_all;
use stratalog_client::v1::cluster_service_client::ClusterServiceClient;
use stratalog_client::v1::topic_service_client::TopicServiceClient;
use stratalog_client::{Error, v1};

use super::Nemesis;
use crate::faults::stage::{Stage, stub};

impl Nemesis<'_> {
    pub(super) fn join(&mut self) {
        let stays = (1..)
            .find(|&id| id != self.doomed)
            .expect("there are three");
        let node = self.rig.add_node(stays);
        node.spawn();
        let id = node.id();
        self.stage.note(format_args!("node {id} joins"));
        self.stage.add_node(id, self.rig.channel(id));
    }

    pub(super) fn drain(&mut self, node: u32) {
        let (stage, lasts) = (self.stage.clone(), self.millis(100..3000));
        self.command(async move {
            let (drain, undrain) = (
                v1::DrainNodeRequest { node },
                v1::UndrainNodeRequest { node },
            );
            insist(&stage, &drain, || {
                stage.try_once(stub!(ClusterServiceClient, drain_node, drain))
            })
            .await;
            tokio::time::sleep(lasts).await;
            insist(&stage, &undrain, || {
                stage.try_once(stub!(ClusterServiceClient, undrain_node, undrain))
            })
            .await;
        });
    }

    pub(super) fn remove(&mut self) {
        if std::mem::replace(&mut self.is_removing, true) {
            return;
        }
        self.join();
        let (stage, node, nodes) = (self.stage.clone(), self.doomed, self.rig.ids().len());
        self.command(async move {
            // With fewer than three nodes left, topics would have too few replicas to lose one.
            let has_joined = |cluster: v1::DescribeClusterResponse| cluster.nodes.len() >= nodes;
            while !stage.client.describe_cluster().await.is_ok_and(has_joined) {
                stage.pace().await;
            }
            let request = v1::RemoveNodeRequest { node };
            insist(&stage, &request, || {
                stage.try_once(stub!(ClusterServiceClient, remove_node, request))
            })
            .await;
        });
    }

    pub(super) fn add_partitions(&mut self) {
        self.partitions_added += 1;
        let (stage, partitions) = (self.stage.clone(), 4 + self.partitions_added);
        // One after another, since a topic cannot go back to fewer.
        let earlier = std::mem::take(&mut self.commands);
        self.command(async move {
            join_all(earlier).await;
            let stage = &stage;
            let add = |name| async move {
                let request = v1::AlterTopicRequest {
                    name,
                    partitions: Some(partitions),
                    compression: stage.any_compression().into(),
                    ..Default::default()
                };
                insist(stage, &request, || {
                    stage.try_once(stub!(TopicServiceClient, alter_topic, request))
                })
                .await;
            };
            join_all(stage.topics().into_iter().map(add)).await;
        });
    }

    fn command(&mut self, command: impl Future<Output = ()> + Send + 'static) {
        self.commands.push(self.rig.runtime().spawn(command));
    }
}

async fn insist<T, Call>(stage: &Stage, request: &impl std::fmt::Debug, call: impl Fn() -> Call)
where
    Call: Future<Output = Result<T, Error>>,
{
    while call().await.is_err() {
        stage.pace().await;
    }
    stage.note(format_args!("{request:?} is taken"));
}
