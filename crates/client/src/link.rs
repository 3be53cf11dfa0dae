//! One address, and the HTTP/2 connection to it, which is made when first needed and after a break.

use std::net::IpAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::MapOk;
use hyper_util::rt::TokioIo;
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use stratalog_compress::wire::{ACCEPT_ENCODING, Codec, ENCODING};
use stratalog_tls::Trust;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::uri::Scheme;
use tonic::codegen::http::{Request, Response, Uri};
use tonic::transport::{self, Endpoint};
use tower::Service;

use crate::produce_stream::ProduceStream;
use crate::{ClientOptions, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A node that hangs or is cut off is given up after these two together.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

/// Far beyond any reply, and an end to one that would inflate for ever.
const INFLATED_REPLY_BYTES: usize = 1 << 30;

/// A batch that arrives in one frame is not copied.
const FRAME_BYTES: u32 = 4 << 20;
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
/// The most that HTTP/2 allows, so that streams nobody reads cannot block the others.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

#[derive(Debug)]
pub struct Link {
    pub address: String,
    pub produce_stream: ProduceStream,
    channel: Channel,
}

impl Link {
    pub fn new(address: &str, options: &ClientOptions) -> Result<Self, Error> {
        let invalid = |fault: &str| {
            let message = format!("{address:?} {fault}");
            Err(Error::new(ErrorReason::InvalidArgument, message))
        };
        let address = match address.split_once("://") {
            Some(("https", _)) if options.trust.is_none() => {
                return invalid("asks for TLS, which needs the CA of the nodes' certificates");
            }
            Some(("http" | "https", address)) => address,
            _ => address,
        };
        let is_host_and_port =
            |endpoint: &Endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/";
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let Some(endpoint) = endpoint.filter(is_host_and_port) else {
            return invalid("is not an address: write it as host:port");
        };
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let connection = match &options.trust {
            Some(trust) => with_tls(endpoint, trust.clone()),
            None if options.token.is_some() && !is_loopback(endpoint.uri()) => {
                return invalid(
                    "is beyond loopback, where a token is sent only over TLS: give the CA of the nodes' certificates",
                );
            }
            None => endpoint.connect_lazy(),
        };
        let channel = Channel {
            connection,
            token: options.token.clone(),
            compression: options.compression,
        };
        Ok(Self {
            address: address.to_owned(),
            produce_stream: ProduceStream::new(channel.clone()),
            channel,
        })
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }
}

/// Another name could resolve to loopback now, and elsewhere at the next connection.
fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The endpoint stays `http`, or tonic would try its own TLS in a program that turns that on.
fn with_tls(endpoint: Endpoint, trust: Trust) -> transport::Channel {
    let mut origin = endpoint.uri().clone().into_parts();
    origin.scheme = Some(Scheme::HTTPS);
    let origin = Uri::from_parts(origin).expect("only the scheme has changed");
    let connector = tower::service_fn(move |uri: Uri| {
        let trust = trust.clone();
        async move {
            let stream = trust.connect(
                uri.host().unwrap_or_default(),
                uri.port_u16().unwrap_or_default(),
            );
            stream.await.map(TokioIo::new)
        }
    });
    endpoint
        .origin(origin)
        .connect_with_connector_lazy(connector)
}

/// What a generated stub is made over: the connection to one node, with the client's token and compression.
#[derive(Clone, Debug)]
pub struct Channel {
    connection: transport::Channel,
    token: Option<Token>,
    compression: Option<Codec>,
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = transport::Error;
    type Future = MapOk<transport::channel::ResponseFuture, fn(Response<Body>) -> Response<Body>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.connection.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(token) = &self.token {
            (request.headers_mut()).insert(AUTHORIZATION, token.authorization());
        }
        if let Some(codec) = self.compression {
            for header in [ENCODING, ACCEPT_ENCODING] {
                request.headers_mut().insert(header, codec.header_value());
            }
            request = request.map(|body| codec.compress_body(body));
        }
        self.connection.call(request).map_ok(decompressed)
    }
}

fn decompressed(mut response: Response<Body>) -> Response<Body> {
    match Codec::take_from(response.headers_mut()) {
        Ok(Some(codec)) => response.map(|body| codec.decompress_body(body, INFLATED_REPLY_BYTES)),
        Ok(None) => response,
        Err(unknown) => unknown.into_http(),
    }
}

/// Whether the connection failed, rather than the node answering with an error of its own.
pub fn is_broken_connection(status: &Status) -> bool {
    status.details().is_empty() && Error::from(status.clone()).is_retry_safe()
}
