//! The handle to a cluster, and the one way that a unary call reaches it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use stratalog_api::Error;
use stratalog_api::limits::RETRY_WINDOW;
use stratalog_api::v1::ErrorReason;
use stratalog_route::retry;
use stratalog_tls::Trust;
use tokio::time::Instant;
use tonic::{Response, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::WireCompression;
use crate::link::{Channel, Link};
use crate::nodes::Nodes;
use crate::numbering::{Numbering, SpareIds};
use crate::token::Token;

/// Settings of a [`Client`].
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// How long a call goes on trying, for example through a failover. 30 s by default.
    pub timeout: Duration,
    /// Connects with TLS, to nodes whose certificates are from these CAs.
    pub trust: Option<Trust>,
    /// Sent with each call. Without `trust`, only loopback addresses are dialled, so that it stays secret.
    pub token: Option<Token>,
    /// Compresses requests, and so asks for compressed replies. It pays on a slow or metered network.
    pub compression: Option<WireCompression>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            trust: None,
            token: None,
            compression: None,
        }
    }
}

/// A handle to a cluster. Clones share one connection to each node.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) timeout: Duration,
    pub(crate) numbering: Arc<Numbering>,
    pub(crate) spare_ids: Arc<SpareIds>,
}

impl Client {
    /// Connects to the first of `addresses` that answers, and fails at once if none does. Each is
    /// `host:port`, or several of those with commas between. One node is enough to find the others.
    pub async fn connect(addresses: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Self::connect_with(addresses, ClientOptions::default()).await
    }

    /// [`Client::connect`] with other settings.
    pub async fn connect_with(
        addresses: impl IntoIterator<Item: AsRef<str>>,
        options: ClientOptions,
    ) -> Result<Self, Error> {
        // Far enough to mean never, and near enough to add to any instant.
        let timeout = options.timeout.min(Duration::from_secs(u32::MAX.into()));
        let nodes = Nodes::new(addresses, options)?;
        nodes.reach_one(timeout).await?;
        Ok(Self {
            nodes,
            timeout,
            numbering: Arc::default(),
            spare_ids: Arc::default(),
        })
    }

    /// Whether the node at `address` serves, by the standard health check. It needs no token.
    pub async fn is_serving(address: &str, options: &ClientOptions) -> Result<bool, Error> {
        let mut stub = HealthClient::new(Link::new(address, options)?.channel());
        let answer =
            tokio::time::timeout(options.timeout, stub.check(HealthCheckRequest::default()));
        let silent = |_| Error::new(ErrorReason::Unavailable, "no answer came in time");
        Ok(answer.await.map_err(silent)??.get_ref().status() == ServingStatus::Serving)
    }

    /// Makes a call through a generated stub, and makes it again on another node while that is
    /// safe and the timeout allows. The call must be one that may take effect twice.
    ///
    /// ```no_run
    /// # use stratalog_client::{Client, Error, v1};
    /// # use v1::topic_service_client::TopicServiceClient;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let list = |channel| async move {
    ///     let request = v1::ListTopicsRequest::default();
    ///     TopicServiceClient::new(channel).list_topics(request).await
    /// };
    /// let topics = client.call(list).await?.topics;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn call<T, Call>(&self, call: impl Fn(Channel) -> Call) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_near(None, Duration::ZERO, call).await
    }

    /// [`Client::call`] for a call that must not take effect twice: it is not made again once an
    /// outcome is unknown.
    pub async fn call_at_most_once<T, Call>(
        &self,
        call: impl Fn(Channel) -> Call,
    ) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let attempt = || (self.try_call(None, &call)).map_err(Error::not_retry_safe_if_applied);
        retry(Instant::now() + self.timeout, attempt).await
    }

    /// [`Client::call`] that tries `node` first, and allows for the broker to wait for `wait`.
    pub(crate) async fn call_near<T, Call>(
        &self,
        mut node: Option<u32>,
        wait: Duration,
        call: impl Fn(Channel) -> Call,
    ) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let attempt = || self.try_call(node.take(), &call);
        retry(Instant::now() + wait + self.timeout, attempt).await
    }

    fn try_call<T, Call>(
        &self,
        node: Option<u32>,
        call: impl FnOnce(Channel) -> Call,
    ) -> impl Future<Output = Result<T, Error>>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let link = self.nodes.pick(node);
        let answer = call(link.channel());
        async move { self.nodes.judge(&link, answer.await) }
    }

    /// How long a produce goes on trying. Past the retry window, a repeat would be stored anew.
    pub(crate) fn produce_timeout(&self) -> Duration {
        self.timeout.min(RETRY_WINDOW - Duration::from_secs(60))
    }
}

/// The argument of [`Client::call`] that sends `$request` to `$method` of a generated `$stub`.
macro_rules! stub_call {
    ($stub:ident, $method:ident, $request:expr) => {
        |channel| {
            let request = $request.clone();
            async move {
                let mut stub = $stub::new(channel).max_decoding_message_size(usize::MAX);
                stub.$method(request).await
            }
        }
    };
}
pub(crate) use stub_call;

/// 128 random bits as text, for an id that nobody else uses.
pub(crate) fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Gives a request an id unless it has one, so that the broker knows it when it is sent again.
pub(crate) fn fill_id(request_id: &mut String) {
    if request_id.is_empty() {
        *request_id = unique_id();
    }
}
