//! Every operation that is answered once: what it needs, what it does, and what it may show.
//!
//! A row does not compile without its `needs`. That may also adapt the request to the caller.

use std::future::Future;

use stratalog_api::Error;
use stratalog_api::v1::Right::{Admin, Consume, Produce};
use stratalog_api::v1::*;
use stratalog_engine::access::Rights;

use super::Permit;
use super::groups::{check_deliveries, is_listed};
use super::writes::addressee;

/// Outside this crate it cannot be named, so nothing there can run it or add to it.
pub trait Guarded: Send + Sized {
    type Response: Send;

    /// The name of the request's type, for metrics.
    const NAME: &'static str;
    /// It can wait long, so a revocation ends it.
    const WAITS: bool = false;
    /// Without this, a node that is starting judges it by the tokens that it knew before.
    const NEEDS_MAJORITY: bool = true;

    fn authorize(&mut self, permit: &Permit<'_>) -> impl Future<Output = Result<(), Error>> + Send;

    fn run(self, permit: &Permit<'_>)
    -> impl Future<Output = Result<Self::Response, Error>> + Send;

    /// Takes out what a caller who is no operator may not see.
    fn censor(_response: &mut Self::Response, _rights: &Rights) {}
}

macro_rules! operations {
    (|$request:ident, $permit:ident, $rights:ident, $node:ident, $response:ident| $(
        $kind:ty => $answer:ty {
            $(const $flag:ident = $value:literal;)*
            needs: $needs:expr,
            does: $does:expr,
            $(shows: $shows:expr,)?
        }
    )*) => {$(
        // Each row uses some of the names.
        #[allow(unused_variables)]
        impl Guarded for $kind {
            type Response = $answer;
            const NAME: &'static str = stringify!($kind);
            $(const $flag: bool = $value;)*

            async fn authorize(&mut self, $permit: &Permit<'_>) -> Result<(), Error> {
                let ($request, $rights) = (self, &$permit.rights);
                $needs
            }

            async fn run(self, $permit: &Permit<'_>) -> Result<$answer, Error> {
                let ($request, $rights, $node) = (self, &$permit.rights, $permit.node);
                $does
            }

            $(fn censor($response: &mut $answer, $rights: &Rights) {
                $shows
            })?
        }
    )*};
}

/// Any valid token will do, since the answer shows only what is the caller's.
const ANY_TOKEN: Result<(), Error> = Ok(());

operations! { |request, permit, rights, node, response|
    ProduceRequest => ProduceResponse {
        needs: permit.produce(request).await,
        does: node.produce(request).await,
    }
    FetchRequest => FetchResponse {
        const WAITS = true;
        needs: rights.require(Consume, "topic", &request.topic),
        does: node.fetch(request).await,
    }
    LocateRequest => LocateResponse {
        needs: rights.require(Consume, "topic", &request.topic),
        does: node.locate(request).await,
    }
    RequestRequest => RequestResponse {
        const WAITS = true;
        needs: {
            permit.scope(&mut request.producer_id);
            rights.require(Produce, "topic", &request.topic)
        },
        does: node.request(request).await,
    }
    FindRequest => FindResponse {
        const WAITS = true;
        needs: rights.require(Consume, "topic", &request.topic),
        does: node.find(request).await,
        shows: for found in &mut response.records {
            found.groups.retain(|trace| rights.allows(Consume, &trace.group));
            for trace in &mut found.groups {
                trace.dead_letter.take_if(|letter| !rights.sees(&letter.topic));
            }
            if let Some(found_record::Place::Held(holder)) = &mut found.place {
                for name in [&mut holder.transaction_id, &mut holder.exchange] {
                    if !name.is_empty() && !rights.sees(name) {
                        *name = "(hidden)".into();
                    }
                }
            }
        },
    }

    ReceiveRequest => ReceiveResponse {
        const WAITS = true;
        needs: {
            let settings = request.create.as_ref().and_then(|new| new.settings.as_ref());
            permit.enrolment(&request.group, &request.topics, settings).await
        },
        does: {
            let group = request.group.clone();
            let response = node.receive(request).await?;
            check_deliveries(rights, &group, &response.deliveries).map(|()| response)
        },
    }
    AckRequest => AckResponse {
        needs: {
            permit.group(Consume, &request.group).await?;
            permit.writes(&request.produce).await
        },
        does: node.ack(request).await,
    }
    CreateGroupRequest => CreateGroupResponse {
        needs: permit.enrolment(&request.name, &request.topics, request.settings.as_ref()).await,
        does: node.create_group(request).await,
    }
    ListGroupsRequest => ListGroupsResponse {
        needs: match request.topic.as_str() {
            "" => ANY_TOKEN,
            topic => rights.require_sight("topic", topic),
        },
        does: node.list_groups(request).await,
        shows: response.groups.retain(|summary| {
            summary.group.as_ref().is_some_and(|group| is_listed(rights, group))
        }),
    }
    DescribeGroupRequest => DescribeGroupResponse {
        needs: permit.group(Consume, &request.name).await.map(drop),
        does: node.describe_group(request).await,
    }
    AlterGroupRequest => AlterGroupResponse {
        needs: permit.alter_group(request).await,
        does: node.alter_group(request).await,
    }
    SeekGroupRequest => SeekGroupResponse {
        needs: permit.group(Admin, &request.name).await.map(drop),
        does: node.seek_group(request).await,
    }
    SkipRecordsRequest => SkipRecordsResponse {
        needs: permit.group(Admin, &request.name).await.map(drop),
        does: node.skip_records(request).await,
    }
    RedriveGroupRequest => RedriveGroupResponse {
        needs: permit.redrive(&request.name).await,
        does: node.redrive_group(request).await,
    }
    DeleteGroupRequest => DeleteGroupResponse {
        needs: permit.group(Admin, &request.name).await.map(drop),
        does: node.delete_group(request).await,
    }

    CreateTopicRequest => CreateTopicResponse {
        needs: rights.require(Admin, "topic", &request.name),
        does: node.create_topic(request).await,
    }
    ListTopicsRequest => ListTopicsResponse {
        needs: ANY_TOKEN,
        does: node.list_topics(request).await,
        shows: response.topics.retain(|topic| rights.sees(&topic.name)),
    }
    DescribeTopicRequest => DescribeTopicResponse {
        needs: rights.require_sight("topic", &request.name),
        does: node.describe_topic(request).await,
        // It names groups, which may be others'.
        shows: if !response.topic.as_ref().is_some_and(|topic| rights.allows(Admin, &topic.name)) {
            response.kept_by.clear();
        },
    }
    AlterTopicRequest => AlterTopicResponse {
        needs: rights.require(Admin, "topic", &request.name),
        does: node.alter_topic(request).await,
    }
    TrimTopicRequest => TrimTopicResponse {
        needs: rights.require(Admin, "topic", &request.name),
        does: node.trim_topic(request).await,
    }
    DeleteTopicRequest => DeleteTopicResponse {
        needs: rights.require(Admin, "topic", &request.name),
        does: node.delete_topic(request).await,
    }
    GetRoutesRequest => GetRoutesResponse {
        needs: rights.require_sight("topic", &request.topic),
        does: node.routes(request).await,
    }

    CreateExchangeRequest => CreateExchangeResponse {
        needs: rights.require(Admin, "exchange", &request.name),
        does: node.create_exchange(request).await,
    }
    ListExchangesRequest => ListExchangesResponse {
        needs: ANY_TOKEN,
        does: node.list_exchanges().await,
        shows: response.exchanges.retain(|exchange| rights.sees(&exchange.name)),
    }
    DescribeExchangeRequest => DescribeExchangeResponse {
        needs: rights.require_sight("exchange", &request.name),
        does: node.describe_exchange(request).await,
        shows: response.bindings.retain(|binding| rights.sees(&binding.topic)),
    }
    BindRequest => BindResponse {
        needs: permit.bindings(&request.exchange, &request.bindings),
        does: node.bind(request).await,
    }
    UnbindRequest => UnbindResponse {
        needs: permit.bindings(&request.exchange, &request.bindings),
        does: node.unbind(request).await,
    }
    DeleteExchangeRequest => DeleteExchangeResponse {
        needs: rights.require(Admin, "exchange", &request.name),
        does: node.delete_exchange(request).await,
    }

    CancelTimerRequest => CancelTimerResponse {
        needs: permit.destination(&request.topic, &request.exchange),
        does: node.cancel_timer(request).await,
    }
    ListTimersRequest => ListTimersResponse {
        needs: match addressee(&request.topic, &request.exchange) {
            "" => ANY_TOKEN,
            name => rights.require_sight("topic or exchange", name),
        },
        does: node.list_timers(request).await,
        shows: response.timers.retain(|timer| rights.sees(addressee(&timer.topic, &timer.exchange))),
    }

    PrepareRequest => PrepareResponse {
        needs: permit.prepare(request).await,
        does: node.prepare(request).await,
    }
    CommitRequest => CommitResponse {
        needs: permit.transaction(&request.transaction_id),
        does: node.commit(request).await,
    }
    RollbackRequest => RollbackResponse {
        needs: permit.transaction(&request.transaction_id),
        does: node.rollback(request).await,
    }
    ListTransactionsRequest => ListTransactionsResponse {
        needs: match request.producer_group.as_str() {
            "" => ANY_TOKEN,
            group => rights.require(Produce, "producer group", group),
        },
        does: node.list_transactions(request).await,
        shows: response.transactions.retain(|open| rights.allows(Produce, &open.producer_group)),
    }

    DescribeClusterRequest => DescribeClusterResponse {
        const NEEDS_MAJORITY = false;
        needs: ANY_TOKEN,
        does: Ok(node.describe_cluster().await),
        // Problems name topics.
        shows: for node in &mut response.nodes {
            node.problems.clear();
        },
    }
    DrainNodeRequest => DrainNodeResponse {
        needs: rights.require_operator(),
        does: node.drain_node(request.node).await.map(|()| DrainNodeResponse {}),
    }
    UndrainNodeRequest => UndrainNodeResponse {
        needs: rights.require_operator(),
        does: node.undrain_node(request.node).await.map(|()| UndrainNodeResponse {}),
    }
    RemoveNodeRequest => RemoveNodeResponse {
        needs: rights.require_operator(),
        does: node.remove_node(request.node).await.map(|()| RemoveNodeResponse {}),
    }

    CreateTokenRequest => CreateTokenResponse {
        needs: rights.require_operator(),
        does: node.create_token(request).await,
    }
    ListTokensRequest => ListTokensResponse {
        needs: rights.require_operator(),
        does: node.list_tokens(request).await,
    }
    RevokeTokenRequest => RevokeTokenResponse {
        needs: rights.require_operator(),
        does: node.revoke_token(request).await,
    }
    DescribeCallerRequest => DescribeCallerResponse {
        const NEEDS_MAJORITY = false;
        needs: ANY_TOKEN,
        does: Ok(DescribeCallerResponse { token: rights.token().map(|token| token.describe()) }),
    }
}
