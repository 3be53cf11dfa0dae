//! Every gRPC method, with no token, a wrong one, each that is too narrow, and the least that will do.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use prost_types::FileDescriptorSet;
use stratalog_api::v1::*;
use stratalog_api::{Error, FILE_DESCRIPTOR_SET};
use stratalog_tests::raw;
use tonic::codegen::Bytes;
use tonic_health::pb::HealthCheckRequest;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use super::{Secured, Stub, produce, receive, write};

/// What a method needs on the names that start with `shop.`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Nothing,
    AnyToken,
    /// Any token, and the answer shows `shop.` names only to one with this right on them.
    ListsFor(Right),
    AnyRight,
    A(Right),
    Operator,
}

const TOKENS: [&str; 7] = [
    "outsider --admin other.,_,shop.x.,hop.",
    "producer --produce shop.",
    "consumer --consume shop.",
    "owner --admin shop.",
    "all-producer --produce * --admin other.",
    "all-consumer --consume * --admin other.",
    "all-user --produce * --consume *",
];

impl Need {
    /// The tokens that are too narrow, and one that is just wide enough.
    fn tokens(self) -> (&'static [&'static str], &'static str) {
        match self {
            Need::Nothing | Need::AnyToken => (&[], "outsider"),
            Need::ListsFor(Right::Produce) => (&[], "producer"),
            Need::ListsFor(_) => (&[], "consumer"),
            Need::AnyRight => (&["outsider"], "producer"),
            Need::A(Right::Produce) => (&["outsider", "all-consumer"], "producer"),
            Need::A(Right::Consume) => (&["outsider", "all-producer"], "consumer"),
            Need::A(_) => (&["outsider", "all-user"], "owner"),
            Need::Operator => (&["outsider", "all-user", "owner"], "admin"),
        }
    }
}

/// In an order in which each can succeed.
#[rustfmt::skip]
fn table() -> Vec<(String, Need, Bytes)> {
    use Need::*;
    use Right::{Admin, Consume, Produce};
    macro_rules! rows {
        ($($method:literal, $need:expr, $kind:ident { $($field:ident: $value:expr),* };)*) => {
            vec![$({
                #[allow(clippy::needless_update)]
                let request = $kind { $($field: $value.into(),)* ..Default::default() };
                let package = if $method.starts_with("grpc.") { "" } else { "stratalog.v1." };
                (format!("/{package}{}", $method), $need, request.encode_to_vec().into())
            }),*]
        };
    }
    let (topic, group, exchange) = ("shop.orders", "shop.packing", "shop.events");
    let topics = || vec![topic.to_owned()];
    let bindings = || vec![Binding { topic: topic.into(), ..Default::default() }];
    let grants = vec![Grant { right: Admin.into(), prefix: "shop.".into() }];
    let list_services = || MessageRequest::ListServices(String::new());
    rows! {
        "RecordService/Produce", A(Produce), ProduceRequest { topic: topic, batch: produce(topic, "a").batch };
        "RecordService/ProduceStream", A(Produce), ProduceStreamRequest { request: produce(topic, "b") };
        "RecordService/Fetch", A(Consume), FetchRequest { topic: topic };
        "RecordService/Locate", A(Consume), LocateRequest { topic: topic };
        "RecordService/Request", A(Produce), RequestRequest { topic: topic, record: Record::default(), timeout_ms: 1u64 };
        "RecordService/Find", A(Consume), FindRequest { topic: topic, by: find_request::By::Id("x".into()) };

        "GroupService/CreateGroup", A(Consume), CreateGroupRequest { name: group, topics: topics() };
        "GroupService/Receive", A(Consume), ReceiveRequest { group: group, consumer: receive(group, &[]).consumer };
        "GroupService/Subscribe", A(Consume), SubscribeRequest { group: group };
        "GroupService/Ack", A(Consume), AckRequest { group: group, consumer: "worker", leave: true };
        "GroupService/ListGroups", ListsFor(Consume), ListGroupsRequest {};
        "GroupService/DescribeGroup", A(Consume), DescribeGroupRequest { name: group };
        "GroupService/AlterGroup", A(Admin), AlterGroupRequest { name: group };
        "GroupService/SeekGroup", A(Admin), SeekGroupRequest { name: group, to: Position::default() };
        "GroupService/SkipRecords", A(Admin), SkipRecordsRequest { name: group };
        "GroupService/RedriveGroup", A(Admin), RedriveGroupRequest { name: group };
        "GroupService/DeleteGroup", A(Admin), DeleteGroupRequest { name: group };

        "TimerService/ListTimers", ListsFor(Produce), ListTimersRequest {};
        "TimerService/CancelTimer", A(Produce), CancelTimerRequest { topic: topic, timer_id: "later" };

        "TransactionService/Prepare", A(Produce), PrepareRequest { transaction_id: "shop.1", producer_group: "shop.web", writes: [write(topic)] };
        "TransactionService/ListTransactions", ListsFor(Produce), ListTransactionsRequest {};
        "TransactionService/WatchChecks", A(Produce), WatchChecksRequest { producer_group: "shop.web" };
        "TransactionService/Commit", A(Produce), CommitRequest { transaction_id: "shop.1" };
        "TransactionService/Rollback", A(Produce), RollbackRequest { transaction_id: "shop.2" };

        "ExchangeService/CreateExchange", A(Admin), CreateExchangeRequest { name: exchange, r#type: ExchangeType::Fanout };
        "ExchangeService/Bind", A(Admin), BindRequest { exchange: exchange, bindings: bindings() };
        "ExchangeService/ListExchanges", ListsFor(Produce), ListExchangesRequest {};
        "ExchangeService/DescribeExchange", AnyRight, DescribeExchangeRequest { name: exchange };
        "ExchangeService/Unbind", A(Admin), UnbindRequest { exchange: exchange, bindings: bindings() };
        "ExchangeService/DeleteExchange", A(Admin), DeleteExchangeRequest { name: exchange };

        "TopicService/CreateTopic", A(Admin), CreateTopicRequest { name: "shop.new", partitions: 1u32 };
        "TopicService/ListTopics", ListsFor(Consume), ListTopicsRequest { include_internal: true };
        "TopicService/DescribeTopic", AnyRight, DescribeTopicRequest { name: topic };
        "TopicService/GetRoutes", AnyRight, GetRoutesRequest { topic: topic };
        "TopicService/AlterTopic", A(Admin), AlterTopicRequest { name: topic, max_bytes: 1u64 << 30 };
        "TopicService/TrimTopic", A(Admin), TrimTopicRequest { name: topic, before: Position::default() };
        "TopicService/DeleteTopic", A(Admin), DeleteTopicRequest { name: "shop.new" };

        "ClusterService/DescribeCluster", AnyToken, DescribeClusterRequest {};
        "ClusterService/DrainNode", Operator, DrainNodeRequest { node: 9u32 };
        "ClusterService/UndrainNode", Operator, UndrainNodeRequest { node: 9u32 };
        "ClusterService/RemoveNode", Operator, RemoveNodeRequest { node: 9u32 };

        "TokenService/CreateToken", Operator, CreateTokenRequest { name: "new", grants: grants };
        "TokenService/ListTokens", Operator, ListTokensRequest {};
        "TokenService/RevokeToken", Operator, RevokeTokenRequest { name: "new" };
        "TokenService/DescribeCaller", AnyToken, DescribeCallerRequest {};

        "grpc.health.v1.Health/Check", Nothing, HealthCheckRequest {};
        "grpc.health.v1.Health/Watch", Nothing, HealthCheckRequest {};
        "grpc.reflection.v1.ServerReflection/ServerReflectionInfo", AnyToken, ServerReflectionRequest { message_request: list_services() };
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", AnyToken, ServerReflectionRequest { message_request: list_services() };
    }
}

#[test]
fn the_table_has_every_method() {
    let mut served = BTreeSet::new();
    for encoded in [
        FILE_DESCRIPTOR_SET,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ] {
        for file in FileDescriptorSet::decode(encoded).unwrap().file {
            for service in &file.service {
                let (package, name) = (file.package(), service.name());
                let methods = service.method.iter();
                served.extend(methods.map(|method| format!("/{package}.{name}/{}", method.name())));
            }
        }
    }
    let listed: BTreeSet<String> = table().into_iter().map(|(path, ..)| path).collect();
    let odd: Vec<_> = served.symmetric_difference(&listed).collect();
    assert!(odd.is_empty(), "say what these need, in `table`: {odd:?}");
}

/// The first reply, as text.
async fn attempt(stub: &Stub, token: &str, path: &str, request: &Bytes) -> Result<String, Error> {
    let requests = tokio_stream::once(request.clone());
    let mut replies = raw::call(stub.channel.clone(), path, token, requests).await?;
    if path.ends_with("WatchChecks") {
        return Ok(String::new());
    }
    let reply = replies.message().await?.unwrap();
    if path.ends_with("ProduceStream")
        && let Some(produce_stream_response::Result::Error(error)) =
            ProduceStreamResponse::decode(reply.clone()).unwrap().result
    {
        return Err(error.into());
    }
    Ok(String::from_utf8_lossy(&reply).into())
}

#[tokio::test]
async fn each_method_takes_only_a_token_that_is_wide_enough() {
    let secured = Secured::start(1);
    secured.run(&[
        "topic create shop.orders --partitions 1",
        "produce shop.orders later --delay 1d --timer-id later",
    ]);
    let create = |token: &'static str| (token.split(' ').next().unwrap(), secured.token(token));
    let mut tokens: BTreeMap<_, _> = TOKENS.map(create).into();
    tokens.insert("admin", secured.admin.clone());
    let revoked = secured.token("revoked --admin *");
    secured.run(&["token revoke revoked --yes"]);
    let hash = std::fs::read_to_string(secured.file("node-1/admin-token.sha256")).unwrap();
    let wrong = ["", "slt_wrong", &secured.admin[..67], hash.trim(), &revoked];

    let stub = secured.stub(1, "");
    for (path, need, request) in table() {
        let attempt = |token| attempt(&stub, token, &path, &request);
        for token in wrong {
            let refusal = attempt(token).await.err().map(|error| error.reason());
            let expected = (need != Need::Nothing).then_some(ErrorReason::Unauthenticated);
            assert_eq!(refusal, expected, "{path} with {token:?}");
        }
        let (too_narrow, enough) = need.tokens();
        for &name in too_narrow {
            let refusal = attempt(&tokens[name])
                .await
                .err()
                .map(|error| error.reason());
            assert_eq!(
                refusal,
                Some(ErrorReason::PermissionDenied),
                "{path} as {name}"
            );
        }
        let shown = match attempt(&tokens[enough]).await {
            // Nobody replies, and there is no such node.
            Err(error) if error.reason() == ErrorReason::NoReply => continue,
            Err(error) if error.message().contains("no node 9") => continue,
            outcome => outcome.unwrap_or_else(|error| panic!("{path} as {enough}: {error}")),
        };
        if let Need::ListsFor(_) = need {
            assert!(
                shown.contains("shop.") && !shown.contains("__"),
                "{path}: {shown}"
            );
            assert_eq!(attempt(&tokens["outsider"]).await.unwrap(), "", "{path}");
        }
    }
}
