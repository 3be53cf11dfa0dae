//! What a client that has only generated stubs, or only reflection, can do.

use stratalog_tests::{Cluster, Process, python, repository, wait_until};
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

async fn channel(cluster: &Cluster) -> Channel {
    let endpoint = Channel::from_shared(cluster.node(1).url()).unwrap();
    endpoint.connect().await.unwrap()
}

#[test]
fn the_python_example_works_through_a_node_that_leads_none_of_its_partitions() {
    if python().is_none() {
        return;
    }
    let cluster = Cluster::start(3);
    // Two partitions leave one of three nodes without any. Which one is not known before.
    for round in 0..12 {
        let (node, topic) = (
            cluster.node([1, 1, 2, 2, 3, 3][round % 6]),
            format!("orders-{round}"),
        );
        let mut example = python().unwrap();
        example
            .arg(repository().join("docs/examples/orders.py"))
            .args([node.address(), topic.clone()]);
        let printed = Process::spawn("orders.py", &mut example).wait().ok();
        let (alice, bob): (Vec<_>, Vec<_>) =
            printed.lines().partition(|line| line.starts_with("alice"));
        assert_eq!(alice, ["alice two pizzas", "alice coffee, a second later"]);
        assert_eq!(bob, ["bob a salad"]);
        assert_eq!(
            cluster
                .cli(&format!("group describe {topic}-kitchen"))
                .json()["lag"],
            0
        );

        let described = cluster.cli(&format!("topic describe {topic}")).json();
        let partitions = described["partitions"].as_array().unwrap();
        if partitions
            .iter()
            .all(|partition| partition["leader"] != node.id())
        {
            return;
        }
    }
    panic!("the node that was asked led a partition every time");
}

#[tokio::test]
async fn health_says_serving_only_once_the_node_has_a_majority() {
    let mut cluster = Cluster::start(3);
    cluster.kill_all();
    cluster.node_mut(1).spawn();
    wait_until("the node to answer", || {
        cluster.node(1).cli("cluster status").run().status.success()
    });
    let mut health = HealthClient::new(channel(&cluster).await);
    let mut statuses = health
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut next = async || statuses.message().await.unwrap().unwrap().status();
    assert_eq!(next().await, ServingStatus::NotServing);
    cluster.start_all();
    assert_eq!(next().await, ServingStatus::Serving);
}

#[tokio::test]
async fn reflection_lists_the_services_and_describes_batches_as_messages() {
    let cluster = Cluster::start(1);
    let mut reflection = ServerReflectionClient::new(channel(&cluster).await);
    let mut ask = async |question| {
        let request = ServerReflectionRequest {
            message_request: Some(question),
            ..Default::default()
        };
        let answers = reflection
            .server_reflection_info(tokio_stream::once(request))
            .await;
        let answer = answers.unwrap().into_inner().message().await.unwrap();
        answer.unwrap().message_response.unwrap()
    };

    let MessageResponse::ListServicesResponse(list) =
        ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!("no list of services");
    };
    for service in ["Record", "Topic", "Group", "Cluster"] {
        let name = format!("stratalog.v1.{service}Service");
        assert!(
            list.service.iter().any(|listed| listed.name == name),
            "{name} is missing"
        );
    }

    let symbol = "stratalog.v1.ProduceRequest".to_owned();
    let MessageResponse::FileDescriptorResponse(files) =
        ask(MessageRequest::FileContainingSymbol(symbol)).await
    else {
        panic!("no descriptor");
    };
    assert!(
        String::from_utf8_lossy(&files.file_descriptor_proto[0]).contains(".stratalog.v1.Batch")
    );
}
