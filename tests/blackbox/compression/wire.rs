//! gzip and zstd between a client and a node.

use std::io::{Read, Write};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use stratalog_api::limits::REQUEST_BYTES;
use stratalog_api::v1::*;
use stratalog_api::{Batch, Error};
use stratalog_tests::{Cluster, Process, python};
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::lines;

const FETCH: &str = "/stratalog.v1.RecordService/Fetch";

fn compress(codec: &str, plain: &[u8]) -> Vec<u8> {
    if codec == "zstd" {
        return zstd::encode_all(plain, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// One call with these headers. It returns the codec that the reply went through, and the reply.
async fn call(
    cluster: &Cluster,
    path: &str,
    headers: &[(&str, &str)],
    (flag, message): (u8, &[u8]),
) -> Result<(Option<String>, Bytes), Status> {
    let mut request = Request::post(path).header("content-type", "application/grpc");
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let framed = [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let request = request
        .body(Body::new(Full::new(Bytes::from(framed))))
        .unwrap();
    let channel = Channel::from_shared(cluster.node(1).url())
        .unwrap()
        .connect_lazy();
    let response = channel.oneshot(request).await;
    let response = response.map_err(|broken| Status::unavailable(broken.to_string()))?;
    let (parts, body) = response.into_parts();
    let body = body.collect().await?;
    let status = Status::from_header_map(body.trailers().unwrap_or(&parts.headers)).unwrap();
    if status.code() != Code::Ok {
        return Err(status);
    }
    let body = body.to_bytes();
    if body[0] == 0 {
        return Ok((None, body.slice(5..)));
    }
    let (codec, mut plain) = (parts.headers["grpc-encoding"].to_str().unwrap(), Vec::new());
    match codec {
        "zstd" => plain = zstd::decode_all(&body[5..]).unwrap(),
        _ => {
            _ = flate2::read::GzDecoder::new(&body[5..])
                .read_to_end(&mut plain)
                .unwrap()
        }
    }
    Ok((Some(codec.into()), plain.into()))
}

#[tokio::test]
async fn only_a_call_that_uses_a_codec_and_accepts_it_is_answered_in_it() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1").ok();
    cluster.cli("produce t").stdin(lines(0..1_000)).ok();
    let topic = "t".into();
    let fetch = FetchRequest {
        topic,
        ..Default::default()
    }
    .encode_to_vec();
    for (uses, accepts, expected) in [
        ("identity", "identity, deflate, gzip, zstd", None),
        ("gzip", "identity", None),
        ("zstd", "gzip", None),
        ("gzip", "identity, deflate, gzip", Some("gzip")),
        ("zstd", "gzip,zstd", Some("zstd")),
    ] {
        let headers = [("grpc-encoding", uses), ("grpc-accept-encoding", accepts)];
        let packed = compress(uses, &fetch);
        let packed = (uses != "identity").then_some((1, &packed[..]));
        for message in [(0, &fetch[..])].into_iter().chain(packed) {
            let (codec, reply) = call(&cluster, FETCH, &headers, message).await.unwrap();
            assert_eq!(codec.as_deref(), expected, "{headers:?}");
            let batches = FetchResponse::decode(reply).unwrap().batches.into_iter();
            assert_eq!(
                Batch::from_reply(batches.flat_map(|it| it.batch).collect()).count(),
                1_000
            );
        }
    }
    let (health, gzip) = ("/grpc.health.v1.Health/Check", [("grpc-encoding", "gzip")]);
    call(&cluster, health, &gzip, (1, &compress("gzip", b"")))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_request_that_inflates_past_the_limit_or_not_at_all_is_refused() {
    let cluster = Cluster::start(1);
    let refusal = async |path, codec, message: &[u8]| {
        let headers = [("grpc-encoding", codec)];
        call(&cluster, path, &headers, (1, message))
            .await
            .unwrap_err()
    };
    for codec in ["gzip", "zstd"] {
        // Members and frames join, so this would be 4 GiB.
        let small = compress(codec, &vec![0; REQUEST_BYTES / 8]).repeat(if codec == "zstd" {
            2048
        } else {
            9
        });
        assert!(small.len() < 1 << 20);
        for path in [
            "/stratalog.v1.RecordService/Produce",
            "/stratalog.v1.RecordService/ProduceStream",
        ] {
            let error = Error::from(refusal(path, codec, &small).await);
            assert_eq!(error.reason(), ErrorReason::LimitExceeded, "{error}");
            assert!(
                error.message().contains(&REQUEST_BYTES.to_string()),
                "{error}"
            );
        }
        let small = compress(codec, &[0; 100_000]);
        let status = refusal("/grpc.health.v1.Health/Check", codec, &small).await;
        assert!(status.message().contains("limit of 4096"), "{status}");
        let status = refusal(FETCH, codec, b"not compressed at all").await;
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    }
    let status = refusal(FETCH, "snappy", b"").await;
    assert_eq!(status.code(), Code::Unimplemented);
    assert_eq!(
        status.metadata().get("grpc-accept-encoding").unwrap(),
        "zstd,gzip,identity"
    );
    assert_eq!(
        refusal(FETCH, "identity", b"").await.code(),
        Code::InvalidArgument
    );
}

#[tokio::test]
async fn waiting_requests_take_their_decompressed_size_of_the_clients_memory() {
    let cluster = Cluster::start_with(1, &["--client-memory", "128MiB"]);
    cluster.cli("topic create t -p 1").ok();
    let (topic, wait_ms) = ("t".into(), 60_000);
    let mut fetch = FetchRequest {
        topic,
        wait_ms,
        ..Default::default()
    }
    .encode_to_vec();
    // A field that the node does not know.
    prost::encoding::bytes::encode(99, &vec![0; 15 << 20], &mut fetch);
    let small = compress("zstd", &fetch);
    let waiting = (0..8).map(|_| {
        Box::pin(call(
            &cluster,
            FETCH,
            &[("grpc-encoding", "zstd")],
            (1, &small),
        ))
    });
    let (first, ..) = futures_util::future::select_all(waiting).await;
    assert_eq!(first.unwrap_err().code(), Code::Unavailable);
}

#[test]
fn the_command_line_produces_and_consumes_through_either_codec() {
    let cluster = Cluster::start(1);
    let input = lines(0..5_000);
    for codec in ["gzip", "zstd"] {
        let cli = |command: &str| cluster.cli(&format!("{command} --wire-compression {codec}"));
        cli(&format!("consume {codec}")).fails("no topic");
        cli(&format!("topic create {codec}")).ok();
        cli(&format!("produce {codec}")).stdin(input.clone()).ok();
        for flags in ["", "--group g"] {
            assert!(cli(&format!("consume {codec} --until end {flags}")).ok() == input);
        }
    }
    cluster
        .cli("topic list --wire-compression lz4")
        .fails("gzip or zstd");
}

#[test]
fn a_python_stub_works_on_a_channel_with_gzip() {
    let Some(mut python) = python() else { return };
    let script = r#"
import sys, grpc
from stratalog.v1 import record_pb2 as record, records_pb2 as records, records_pb2_grpc
stub = records_pb2_grpc.RecordServiceStub(grpc.insecure_channel(sys.argv[1], compression=grpc.Compression.Gzip))
batch = record.Batch(records=[record.Record(value=b"%d pizzas" % n * 20) for n in range(1000)])
stub.Produce(records.ProduceRequest(topic="t", batch=batch))
print(stub.Fetch(records.FetchRequest(topic="t")).batches[0].batch == batch)
try:
    stub.Produce(records.ProduceRequest(topic="t", batch=record.Batch(records=[record.Record(value=bytes(2 << 20))] * 9)))
except grpc.RpcError as error:
    print(error.details())
"#;
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1").ok();
    python.args(["-c", script, &cluster.node(1).address()]);
    assert_eq!(
        Process::spawn("python", &mut python).wait().ok(),
        format!("True\ndecompressed, the message is over the limit of {REQUEST_BYTES} bytes\n")
    );
}
