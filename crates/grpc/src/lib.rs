//! Stratalog's gRPC front end: a file per service, each a thin layer over a node's operations.

// The layout of a call's future nests that deep.
#![recursion_limit = "256"]

mod cluster;
mod exchanges;
mod gate;
mod groups;
mod listen;
mod memory;
mod outgoing;
mod pieces;
mod produce_stream;
mod records;
mod replies;
mod requests;
mod shape;
mod timers;
mod tokens;
mod topics;
mod transactions;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, try_join};
use prost::Message;
use stratalog_api::v1::ErrorReason;
use stratalog_api::v1::cluster_service_server::ClusterServiceServer;
use stratalog_api::v1::exchange_service_server::ExchangeServiceServer;
use stratalog_api::v1::group_service_server::GroupServiceServer;
use stratalog_api::v1::record_service_server::RecordServiceServer;
use stratalog_api::v1::timer_service_server::TimerServiceServer;
use stratalog_api::v1::token_service_server::TokenServiceServer;
use stratalog_api::v1::topic_service_server::TopicServiceServer;
use stratalog_api::v1::transaction_service_server::TransactionServiceServer;
use stratalog_api::{Error, FILE_DESCRIPTOR_SET};
use stratalog_node::{Node, Operation};
use stratalog_tls::Identity;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;

use crate::gate::{Gate, open};
use crate::listen::Doors;
use crate::memory::Memory;

const STREAM_WINDOW: u32 = 8 << 20;
/// Several streams' worth, so that one which is not being read does not block the others.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// Large frames are quicker, but HTTP/2 keeps a buffer of their size, so only so many connections get them.
/// A request with a producer's full batch fits in one, and is not copied if it comes that way.
const LARGE_FRAME_BYTES: u32 = 2 << 20;
const LARGE_FRAME_CONNECTIONS: usize = 32;
/// HTTP/2's least, and its default.
const SMALL_FRAME_BYTES: u32 = 16 << 10;
/// For the health and reflection services, whose requests are a name.
const STANDARD_REQUEST_BYTES: usize = 4 << 10;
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
    async fn call_until_stopped<O: Operation + Message + Default>(
        &self,
        request: Request<O>,
    ) -> Reply<O::Response> {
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

async fn call<O: Operation + Message + Default>(request: Request<O>) -> Reply<O::Response> {
    let (caller, requests) = open(request);
    let (request, _cost) = requests.only::<O>().await?;
    reply(caller.call(request).await)
}

/// Serves `node`, over TLS if there is an `identity`, until `stop` is cancelled. Clients' connections,
/// calls, requests and replies may take `client_memory` bytes together.
pub fn serve(
    node: Node,
    listener: TcpListener,
    identity: Option<Identity>,
    client_memory: usize,
    stop: CancellationToken,
) -> BoxFuture<'static, Served> {
    // Boxed, or every service would be compiled again in the crate that polls it.
    Box::pin(run(node, listener, identity, client_memory, stop))
}

async fn run(
    node: Node,
    listener: TcpListener,
    identity: Option<Identity>,
    client_memory: usize,
    stop: CancellationToken,
) -> Served {
    let front = Front {
        node_id: node.id(),
        stop: stop.clone(),
    };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    health
        .set_service_status("", ServingStatus::NotServing)
        .await;
    let routes = Routes::new(health_service.max_decoding_message_size(STANDARD_REQUEST_BYTES))
        .add_service(
            reflection()
                .build_v1()?
                .max_decoding_message_size(STANDARD_REQUEST_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()?
                .max_decoding_message_size(STANDARD_REQUEST_BYTES),
        )
        .add_service(RecordServiceServer::new(front.clone()))
        .add_service(GroupServiceServer::new(front.clone()))
        .add_service(TopicServiceServer::new(front.clone()))
        .add_service(ExchangeServiceServer::new(front.clone()))
        .add_service(TimerServiceServer::new(front.clone()))
        .add_service(TransactionServiceServer::new(front.clone()))
        .add_service(TokenServiceServer::new(front.clone()))
        .add_service(ClusterServiceServer::new(front.clone()));
    let gate = Gate {
        node: node.clone(),
        routes: routes.prepare(),
    };

    let server = |frame_bytes| {
        let (accepted, connections) = mpsc::unbounded_channel();
        let connections = UnboundedReceiverStream::new(connections).map(Ok::<_, Infallible>);
        let serving = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(frame_bytes)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE))
            .serve_with_incoming_shutdown(gate.clone(), connections, stop.cancelled());
        (accepted, serving)
    };
    let (large_frames, serving_large) = server(LARGE_FRAME_BYTES);
    let (small_frames, serving_small) = server(SMALL_FRAME_BYTES);
    let doors = Doors {
        tls: identity.map(|identity| identity.acceptor("h2")),
        memory: Memory::new(client_memory),
        stranger: node.caller(None),
        large_frame_places: Arc::new(Semaphore::new(LARGE_FRAME_CONNECTIONS)),
        large_frames,
        small_frames,
    };
    tokio::spawn(doors.accept_all(listener));
    let serving = try_join(serving_large, serving_small);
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
        served = serving => Ok(served.map(drop)?),
    }
}
