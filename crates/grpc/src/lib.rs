//! Stratalog's gRPC front end: a file per service, each a thin layer over a node's operations.

// The layout of a call's future nests that deep.
#![recursion_limit = "256"]

mod cluster;
mod exchanges;
mod gate;
mod groups;
mod listen;
mod records;
mod timers;
mod tokens;
mod topics;
mod transactions;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use stratalog_api::v1::ErrorReason;
use stratalog_api::v1::cluster_service_server::ClusterServiceServer;
use stratalog_api::v1::exchange_service_server::ExchangeServiceServer;
use stratalog_api::v1::group_service_server::GroupServiceServer;
use stratalog_api::v1::record_service_server::RecordServiceServer;
use stratalog_api::v1::timer_service_server::TimerServiceServer;
use stratalog_api::v1::token_service_server::TokenServiceServer;
use stratalog_api::v1::topic_service_server::TopicServiceServer;
use stratalog_api::v1::transaction_service_server::TransactionServiceServer;
use stratalog_api::{Error, FILE_DESCRIPTOR_SET, limits};
use stratalog_node::{Node, Operation};
use stratalog_tls::Identity;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;

use crate::gate::{Gate, open};

const STREAM_WINDOW: u32 = 8 << 20;
/// Several streams' worth, so that one which is not being read does not block the others.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
const FRAME_BYTES: u32 = 1 << 20;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// A client that has gone without a word gives up what it holds after twice this.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// How long calls that are under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(3);

/// What every service works with. It has no [`Node`], so a service can only ask what its caller may.
#[derive(Clone)]
struct Front {
    node_id: u32,
    stop: CancellationToken,
}

impl Front {
    /// Runs a call that may wait long. Shutting down sends its client to another node at once.
    async fn call_until_stopped<O: Operation>(&self, request: Request<O>) -> Reply<O::Response> {
        let outcome = self.stop.run_until_cancelled(call(request)).await;
        outcome.unwrap_or_else(|| Err(self.stopping().into()))
    }

    async fn stopped(self) -> Error {
        self.stop.cancelled().await;
        self.stopping()
    }

    fn stopping(&self) -> Error {
        let message = format!("node {} is shutting down; use another", self.node_id);
        Error::new(ErrorReason::Unavailable, message)
    }
}

type Served = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(outcome: Result<T, Error>) -> Reply<T> {
    Ok(Response::new(outcome?))
}

async fn call<O: Operation>(request: Request<O>) -> Reply<O::Response> {
    let (caller, request) = open(request);
    reply(caller.call(request).await)
}

/// Serves `node`, over TLS if there is an `identity`, until `stop` is cancelled.
pub fn serve(
    node: Node,
    listener: TcpListener,
    identity: Option<Identity>,
    stop: CancellationToken,
) -> BoxFuture<'static, Served> {
    // Boxed, or every service would be compiled again in the crate that polls it.
    Box::pin(run(node, listener, identity, stop))
}

async fn run(
    node: Node,
    listener: TcpListener,
    identity: Option<Identity>,
    stop: CancellationToken,
) -> Served {
    let front = Front {
        node_id: node.id(),
        stop: stop.clone(),
    };
    macro_rules! service {
        ($server:ident) => {
            $server::new(front.clone()).max_decoding_message_size(limits::REQUEST_BYTES)
        };
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_service_status("", ServingStatus::NotServing)
        .await;
    let routes = Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(service!(RecordServiceServer))
        .add_service(service!(GroupServiceServer))
        .add_service(service!(TopicServiceServer))
        .add_service(service!(ExchangeServiceServer))
        .add_service(service!(TimerServiceServer))
        .add_service(service!(TransactionServiceServer))
        .add_service(service!(TokenServiceServer))
        .add_service(service!(ClusterServiceServer));
    let gate = Gate {
        node: node.clone(),
        routes: routes.prepare(),
    };

    let (accepted, connections) = mpsc::unbounded_channel();
    let tls = identity.map(|identity| identity.acceptor("h2"));
    tokio::spawn(listen::accept_all(listener, tls, accepted));
    let connections = UnboundedReceiverStream::new(connections).map(Ok::<_, Infallible>);
    let serving = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .serve_with_incoming_shutdown(gate, connections, stop.cancelled());
    let lifetime = async {
        stop.run_until_cancelled(node.ready()).await;
        health.set_service_status("", ServingStatus::Serving).await;
        stop.cancelled().await;
        health
            .set_service_status("", ServingStatus::NotServing)
            .await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        biased;
        () = lifetime => Ok(()),
        served = serving => Ok(served?),
    }
}
