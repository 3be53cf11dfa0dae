//! A node with default settings stays under 1 GiB whatever its clients do, and serves one that behaves.
//!
//! Each kind of client here would take more than that if nothing bounded it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process};
use stratalog_api::limits::{LIST_ITEMS, REQUEST_BYTES};
use stratalog_api::v1::*;
use stratalog_api::{Error, NewRecord};
use stratalog_client::Client;
use stratalog_tests::{Cluster, PATIENCE, allow_most_files, connect, raw};
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

const MIB: usize = 1 << 20;
const CAP: usize = 1024 * MIB;
const CONNECTIONS: usize = 2_000;
/// A request that takes this long to arrive, as on a crowded machine, rightly gives way to others.
const STALLED_AFTER: Duration = Duration::from_secs(5);
const SHEDDING: &str = "have used up --client-memory";

/// The most memory that a process has had, mapped files included.
fn peak(pid: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM:"))?;
    Some(line.split_whitespace().nth(1)?.parse::<usize>().ok()? << 10)
}

struct Siege {
    cluster: Cluster,
    pid: u32,
    normal: Client,
    /// What the other clients keep open, and what enforces the cap.
    tasks: JoinSet<()>,
}

impl Siege {
    async fn start() -> Siege {
        allow_most_files();
        let mut cluster = Cluster::start(1);
        cluster.cli("topic create normal --partitions 1").ok();
        cluster.cli("topic create large --partitions 1").ok();
        let records = ("x".repeat(MIB - 100) + "\n").repeat(8);
        cluster
            .cli("topic create packed --partitions 1 --compression zstd")
            .ok();
        cluster.cli("produce large").stdin(records.clone()).ok();
        cluster.cli("produce packed").stdin(records).ok();
        let normal = connect(&cluster.addresses()).await;
        let (pid, mut tasks) = (cluster.node_mut(1).process().id(), JoinSet::new());
        tasks.spawn(async move {
            while peak(pid).is_some_and(|peak| peak < CAP) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
        });
        Siege {
            normal,
            cluster,
            pid,
            tasks,
        }
    }

    /// It takes no more than `window` of a reply that nobody reads.
    async fn connect(&self, window: u32) -> Channel {
        let endpoint = Endpoint::from_shared(self.cluster.node(1).url()).unwrap();
        let endpoint = endpoint.initial_stream_window_size(window);
        endpoint.connect().await.unwrap()
    }

    fn call_and_never_read(&mut self, channel: Channel, path: &'static str, request: impl Message) {
        let request = tokio_stream::once(request.encode_to_vec().into());
        self.tasks.spawn(async move {
            let _unread = raw::call(channel, path, "", request).await;
            std::future::pending().await
        });
    }

    /// Sends `start` and then `mebibytes` of zeros, counts what is taken of them, and never ends or reads.
    async fn send_and_stall(
        &mut self,
        path: &str,
        start: Vec<u8>,
        mebibytes: usize,
        taken: &Arc<AtomicUsize>,
    ) {
        static ZEROS: [u8; MIB] = [0; MIB];
        let taken = taken.clone();
        let parts = stream::iter([start.into()])
            .chain(stream::repeat(Bytes::from_static(&ZEROS)).take(mebibytes));
        let frames = parts.chain(stream::pending()).map(move |part| {
            taken.fetch_add(1, Relaxed);
            Ok::<_, tonic::Status>(Frame::data(part))
        });
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let request = request.body(Body::new(StreamBody::new(frames))).unwrap();
        let channel = self.connect(1).await;
        self.tasks.spawn(async move {
            let _unread = channel.clone().oneshot(request).await;
            std::future::pending().await
        });
    }

    /// The normal client writes a record that is not small, and reads it back, until `is_done`.
    async fn serve_until(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        let (value, started) = (vec![7; 100 << 10], Instant::now());
        let producer = self.normal.producer("normal").await.unwrap();
        loop {
            let is_last = is_done();
            let peak = peak(self.pid).filter(|&peak| peak < CAP);
            let peak = peak.unwrap_or_else(|| panic!("the node passed the cap with {what}"));
            let receipt = producer.send(NewRecord::new(&value)).await.unwrap();
            receipt.await.unwrap();
            let read = self.normal.call(|channel| async {
                let at = Some(position::At::FromEnd(1));
                let fetch = FetchRequest {
                    topic: "normal".into(),
                    from: Some(Position { at }),
                    ..Default::default()
                };
                record_service_client::RecordServiceClient::new(channel)
                    .fetch(fetch)
                    .await
            });
            assert_eq!(read.await.unwrap().batches.len(), 1);
            if is_last {
                return println!("peak after {what}: {} MiB", peak / MIB);
            }
            assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn serve_until_shedding(&self, what: &str, before: usize) {
        self.serve_until(what, || self.sheddings() > before).await;
    }

    async fn serve_until_stalled(&self, what: &str, taken: &AtomicUsize) {
        let mut before = 0;
        let has_stalled = || {
            let now = taken.load(Relaxed);
            now > 0 && now == std::mem::replace(&mut before, now)
        };
        self.serve_until(what, has_stalled).await;
    }

    fn sheddings(&self) -> usize {
        self.cluster.node(1).log().matches(SHEDDING).count()
    }
}

fn framed(length: usize, message: &[u8]) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes(), message].concat()
}

async fn refusal(channel: Channel, method: &str, request: Bytes) -> Error {
    let path = format!("/stratalog.v1.{method}");
    loop {
        let requests = tokio_stream::once(request.clone());
        let replies = raw::call(channel.clone(), &path, "", requests).await;
        let outcome = async { replies?.message().await }.await;
        match Error::from(outcome.unwrap_err()) {
            busy if busy.is_retry_safe() => tokio::time::sleep(Duration::from_millis(100)).await,
            refusal => return refusal,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_stays_under_a_gibibyte_and_serves_whatever_other_clients_do() {
    let mut siege = Siege::start().await;
    let mut crowd = Vec::new();
    for _ in 0..CONNECTIONS {
        crowd.push(siege.connect(64 << 10).await);
    }
    let greet = |channel: &Channel| {
        let request = tokio_stream::once(Bytes::new());
        raw::call(
            channel.clone(),
            "/stratalog.v1.TokenService/DescribeCaller",
            "",
            request,
        )
    };
    assert!(
        join_all(crowd.iter().map(greet))
            .await
            .iter()
            .all(Result::is_ok)
    );
    siege.serve_until("2,000 connections", || true).await;

    // Each of these empty items takes two bytes, and would be decoded into a struct.
    let list_of = |field: u8| Bytes::from([field << 3 | 2, 0].repeat(REQUEST_BYTES / 2));
    let in_stream = [&[10, 0x80, 0x80, 0x80, 0x04][..], &list_of(13)[..8 * MIB]].concat();
    let (items, bytes) = (LIST_ITEMS.to_string(), REQUEST_BYTES.to_string());
    let past_limits = [
        ("RecordService/Produce", list_of(13), &items),
        ("RecordService/ProduceStream", in_stream.into(), &items),
        ("GroupService/Ack", list_of(10), &items),
        ("GroupService/Subscribe", list_of(2), &items),
        ("ExchangeService/Bind", list_of(2), &items),
        ("TransactionService/Prepare", list_of(3), &items),
        (
            "RecordService/Produce",
            vec![0; REQUEST_BYTES + 1].into(),
            &bytes,
        ),
    ];
    let refuse =
        |((method, request, limit), channel): (&(&'static str, Bytes, &String), &Channel)| {
            let (refused, limit) = (
                refusal(channel.clone(), method, request.clone()),
                limit.to_string(),
            );
            async move {
                let refusal = refused.await;
                assert_eq!(refusal.reason(), ErrorReason::LimitExceeded, "{refusal}");
                assert!(refusal.message().contains(&limit), "{refusal}");
            }
        };
    let began = Instant::now();
    join_all(past_limits.iter().cycle().zip(&crowd[..21]).map(refuse)).await;
    let may_have_stalled = began.elapsed() >= STALLED_AFTER;
    siege.serve_until("requests past the limits", || true).await;
    let before = siege.sheddings();
    assert!(
        before == 0 || may_have_stalled,
        "refusals closed connections"
    );

    siege
        .cluster
        .cli("group create deaf --topic large --mode broadcast")
        .ok();
    for (channel, number) in crowd[..400].iter().zip(0..) {
        let subscribe = SubscribeRequest {
            group: "deaf".into(),
            consumer: format!("deaf-{number}"),
            ..Default::default()
        };
        siege.call_and_never_read(
            channel.clone(),
            "/stratalog.v1.GroupService/Subscribe",
            subscribe,
        );
    }
    siege
        .serve_until_shedding("consumers that never read", before)
        .await;

    for topic in ["packed", "large"] {
        let (before, greedy) = (siege.sheddings(), siege.connect(1).await);
        for _ in 0..500 {
            let fetch = FetchRequest {
                topic: topic.into(),
                max_bytes: 3 * MIB as u32,
                ..Default::default()
            };
            siege.call_and_never_read(greedy.clone(), "/stratalog.v1.RecordService/Fetch", fetch);
        }
        siege
            .serve_until_shedding(&format!("fetches of {topic} that are never read"), before)
            .await;
    }

    let taken = Arc::default();
    for _ in 0..80 {
        let (path, start) = (
            "/stratalog.v1.RecordService/ProduceStream",
            framed(REQUEST_BYTES, &[]),
        );
        siege.send_and_stall(path, start, 15, &taken).await;
    }
    siege
        .serve_until_stalled("requests that never end", &taken)
        .await;

    // Reflection stops reading after a few unread answers, and the rest piles up in HTTP/2.
    let taken = Arc::default();
    for _ in 0..150 {
        let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
        let list_services = framed(2, &[58, 0]).repeat(500);
        siege.send_and_stall(path, list_services, 8, &taken).await;
    }
    siege
        .serve_until_stalled("streams that send and never read", &taken)
        .await;
    siege.tasks.shutdown().await;
}
