//! Whether a cluster is whole: by its own word, and by what each replica holds.

use stratalog_client::v1::cluster_service_client::ClusterServiceClient;
use stratalog_client::v1::record_service_client::RecordServiceClient;
use stratalog_client::v1::{self, partition};
use stratalog_client::{Client, Fetched};

use super::check::{Anomaly, Entry, Kind, Replica};
use super::stage::{HEALED_ANSWER_TIMEOUT, within};
use super::workload::entries_of;
use crate::Rig;

/// What keeps the nodes `members` from being a whole and settled cluster, in the view of any of them.
pub fn unrest(rig: &Rig, members: &[u32]) -> Option<String> {
    members.iter().find_map(|&id| {
        let mut stub = ClusterServiceClient::new(rig.channel(id));
        let asking = within(
            HEALED_ANSWER_TIMEOUT,
            stub.describe_cluster(v1::DescribeClusterRequest {}),
        );
        let status = match rig.runtime().block_on(asking) {
            Ok(status) => status.into_inner(),
            Err(error) => return Some(format!("node {id} does not answer: {error}")),
        };
        let is_well = |node: &v1::Node| node.up && node.problems.is_empty();
        let listed = status.nodes.iter().map(|node| node.id);
        let is_settled = listed.eq(members.iter().copied())
            && status.nodes.iter().all(is_well)
            && (status.leaderless, status.under_replicated, status.moves) == (0, 0, 0);
        (!is_settled).then(|| format!("node {id} reports {status:?}"))
    })
}

/// What every replica of users' topics holds.
///
/// The nodes are cut off from each other meanwhile, so that none can pass on another's records. It
/// fails while a replica is behind, moving or being repaired.
pub fn read_replicas(rig: &Rig, client: &Client) -> Result<Vec<Replica>, Anomaly> {
    let wanted = rig.runtime().block_on(list_replicas(client))?;
    // Followers hear of a log's last commit a second late, and serve nothing past it.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    let ids = rig.ids();
    for &one in &ids {
        ids.iter().for_each(|&other| rig.network.cut(one, other));
    }
    let channels = Vec::from_iter(ids.iter().map(|&id| rig.channel(id)));
    let read = |(mut replica, state): (Replica, v1::PartitionState)| {
        let stub = RecordServiceClient::new(channels[replica.node as usize - 1].clone());
        replica.entries = rig.runtime().block_on(fetch(stub, &replica, &state))?;
        Ok(replica)
    };
    let replicas = wanted.into_iter().map(read).collect();
    rig.network.heal();
    replicas
}

async fn list_replicas(client: &Client) -> Result<Vec<(Replica, v1::PartitionState)>, Anomaly> {
    let mut replicas = Vec::new();
    for topic in client.list_topics(false).await? {
        for partition in client.describe_topic(&topic.name).await?.partitions {
            let Some(partition::Result::State(state)) = partition.result.clone() else {
                return Err(Kind::NoProgress.because(format!("{}: {partition:?}", topic.name)));
            };
            let replica = |&node| Replica {
                topic: topic.name.clone(),
                partition: partition.partition,
                node,
                entries: Vec::new(),
            };
            let held = partition.replicas.iter().map(replica);
            replicas.extend(held.map(|replica| (replica, state.clone())));
        }
    }
    Ok(replicas)
}

async fn fetch(
    mut stub: RecordServiceClient<tonic::transport::Channel>,
    replica: &Replica,
    state: &v1::PartitionState,
) -> Result<Vec<Entry>, Anomaly> {
    let (partition, mut offset) = (replica.partition, state.start_offset);
    let mut entries = Vec::new();
    while offset < state.end_offset {
        let request = v1::FetchRequest {
            topic: replica.topic.clone(),
            cursors: vec![v1::Cursor { partition, offset }],
            ..Default::default()
        };
        let reply = within(HEALED_ANSWER_TIMEOUT, stub.fetch(request)).await;
        let next = reply.as_ref().map(|reply| reply.get_ref().next[0].offset);
        if !next.as_ref().is_ok_and(|&next| next > offset) {
            return Err(Kind::ReplicasDiffer.because(format!(
                "node {} lacks offset {offset} of partition {partition} of {}: {next:?}",
                replica.node, replica.topic
            )));
        }
        let reply = reply?.into_inner();
        offset = reply.next[0].offset;
        let batches = reply.batches.into_iter().map(Fetched::from);
        entries.extend(batches.flat_map(|fetched| entries_of(&fetched)));
    }
    entries.retain(|entry| entry.place.offset < state.end_offset);
    Ok(entries)
}
