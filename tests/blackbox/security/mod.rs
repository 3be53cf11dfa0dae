//! TLS, tokens and grants, on clusters that `stratalog security init` has set up.

mod console;
mod indirect;
mod methods;
mod revocation;
mod setup;
mod tls;

use std::fmt::Debug;
use std::path::PathBuf;

use hyper_util::rt::TokioIo;
use prost::Message;
use stratalog_api::v1::{self, ErrorReason};
use stratalog_api::{BatchBuilder, Error, NewRecord};
use stratalog_client::Trust;
use stratalog_tests::{Cli, Cluster, cli, raw};
use tonic::codegen::Bytes;
use tonic::transport::{Channel, Endpoint, Uri};

struct Secured {
    cluster: Cluster,
    admin: String,
}

impl Secured {
    fn new(size: u32) -> Self {
        let mut cluster = Cluster::new(size);
        let dir = cluster.directory().join("secrets");
        let nodes = "--node localhost ".repeat(size as usize);
        cli(&format!("security init {nodes}")).arg(&dir).ok();
        for node in cluster.nodes_mut() {
            let own = dir.join(format!("node-{}", node.id()));
            node.args.push(format!("--security-dir={}", own.display()));
        }
        let admin = std::fs::read_to_string(dir.join("admin.token")).unwrap();
        let admin = admin.trim().to_owned();
        Self { cluster, admin }
    }

    fn start(size: u32) -> Self {
        let mut secured = Self::new(size);
        secured.cluster.start_all();
        secured
    }

    fn file(&self, name: &str) -> PathBuf {
        self.cluster.directory().join("secrets").join(name)
    }

    fn cli(&self, token: &str, arguments: &str) -> Cli {
        let command = self.cluster.cli(arguments);
        let command = command.env("STRATALOG_CA", self.file("ca.pem"));
        command.env("STRATALOG_TOKEN", token)
    }

    /// Runs commands as the admin, and returns what the last printed.
    #[track_caller]
    fn run(&self, commands: &[&str]) -> String {
        let printed = commands.iter().map(|line| self.cli(&self.admin, line).ok());
        printed.collect::<Vec<_>>().pop().unwrap()
    }

    /// The secret of a new token: its name, then its grants as flags.
    fn token(&self, arguments: &str) -> String {
        let printed = self.run(&[&format!("token create {arguments}")]);
        printed.trim().to_owned()
    }

    /// The values in a topic, a line each.
    fn values(&self, topic: &str) -> String {
        self.run(&[&format!("consume {topic} --until end")])
    }

    /// A plain stub's connection to one node.
    fn stub(&self, node: u32, token: &str) -> Stub {
        let trust = Trust::from_file(self.file("ca.pem")).unwrap();
        let connector = tower::service_fn(move |uri: Uri| {
            let trust = trust.clone();
            async move {
                let stream = trust.connect("localhost", uri.port_u16().unwrap()).await;
                stream.map(TokioIo::new)
            }
        });
        let endpoint = Endpoint::from_shared(self.cluster.node(node).url()).unwrap();
        Stub {
            channel: endpoint.connect_with_connector_lazy(connector),
            token: token.to_owned(),
        }
    }
}

#[derive(Clone)]
struct Stub {
    channel: Channel,
    /// Empty sends none.
    token: String,
}

impl Stub {
    /// `method` is such as `RecordService/Fetch`.
    async fn open(&self, method: &str, request: impl Message) -> Result<raw::Replies, Error> {
        let path = format!("/stratalog.v1.{method}");
        let requests = tokio_stream::once(request.encode_to_vec().into());
        Ok(raw::call(self.channel.clone(), &path, &self.token, requests).await?)
    }

    async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<R, Error> {
        next(&mut self.open(method, request).await?).await
    }

    async fn send(&self, method: &str, request: impl Message) -> Result<(), Error> {
        self.call(method, request).await
    }
}

async fn next<R: Message + Default>(replies: &mut raw::Replies) -> Result<R, Error> {
    let reply = tokio::time::timeout(stratalog_tests::PATIENCE, replies.message()).await;
    Ok(R::decode(reply.unwrap()?.expect("a reply or an error")).unwrap())
}

#[track_caller]
fn denied<T: Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.reason(), ErrorReason::PermissionDenied, "{error}");
    error.to_string()
}

fn batch(value: &str) -> Vec<Bytes> {
    let mut batch = BatchBuilder::new();
    batch.push(&NewRecord::new(value));
    batch.finish().into_field()
}

fn produce(topic: &str, value: &str) -> v1::ProduceRequest {
    v1::ProduceRequest {
        topic: topic.into(),
        batch: batch(value),
        ..Default::default()
    }
}

fn write(topic: &str) -> v1::Write {
    v1::Write::record(topic, NewRecord::new("smuggled"))
}

fn receive(group: &str, topics: &[&str]) -> v1::ReceiveRequest {
    v1::ReceiveRequest {
        group: group.into(),
        topics: topics.iter().map(ToString::to_string).collect(),
        consumer: "worker".into(),
        ..Default::default()
    }
}
