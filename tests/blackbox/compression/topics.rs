//! Compressed topics behave as plain ones do, in less space.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};
use stratalog_api::v1::record_service_client::RecordServiceClient;
use stratalog_api::v1::*;
use stratalog_api::{Batch, BatchBuilder, NewRecord, limits};
use stratalog_client::Client;
use stratalog_tests::{Cluster, flip_bit_in, wait_until};

use super::{line, lines};

fn size(cluster: &Cluster, topic: &str) -> usize {
    let described = cluster.cli(&format!("topic describe {topic}")).json();
    described["partitions"][0]["size_bytes"].as_u64().unwrap() as usize
}

fn values(records: Vec<Value>) -> String {
    let value = |record: &Value| format!("{}\n", record["value"].as_str().unwrap());
    records.iter().map(value).collect()
}

/// Input for `produce --input json`: each record has an id, one of 10 keys, and a routing key.
fn records(numbers: impl Iterator<Item = usize>) -> String {
    let record = |n: usize| {
        let (id, key, route) = (
            format!("id-{n}"),
            format!("key-{}", n % 10),
            ["even", "odd"][n % 2],
        );
        json!({"value": line(n), "id": id, "key": key, "routing_key": route}).to_string() + "\n"
    };
    numbers.map(record).collect()
}

fn request(numbers: Range<usize>, sequence: u64) -> ProduceRequest {
    let mut batch = BatchBuilder::new();
    numbers.for_each(|number| batch.push(&NewRecord::new(&line(number))));
    ProduceRequest {
        topic: "t".into(),
        batch: batch.finish().into_field(),
        producer_id: "me".into(),
        sequence,
        ..Default::default()
    }
}

#[test]
fn every_setting_stays_readable_through_alters_restarts_and_a_replicas_copy() {
    let mut cluster = Cluster::start(3);
    cluster
        .cli("topic create t --compression gzip")
        .fails("none, lz4 or zstd");
    let created = cluster.cli("topic create t -p 1 --compression LZ4").json();
    assert_eq!(created["compression"], "lz4");
    for (step, codec) in ["lz4", "none", "zstd"].into_iter().enumerate() {
        cluster
            .cli(&format!("topic alter t --compression {codec}"))
            .ok();
        let altered = cluster.cli("topic alter t --max-bytes 1GiB").json();
        assert_eq!(altered["compression"], codec);
        let (input, before) = (lines(step * 4_000..(step + 1) * 4_000), size(&cluster, "t"));
        cluster.cli("produce t").stdin(input.clone()).ok();
        let has_shrunk = size(&cluster, "t") - before < input.len() / 3;
        assert_eq!(has_shrunk, codec != "none", "{codec}");
    }
    cluster.kill_all();
    std::fs::remove_dir_all(&cluster.node(3).data_dir).unwrap();
    cluster.start_all();
    let all = lines(0..12_000);
    wait_until("node 3 to have its copy", || {
        let described = cluster.cli("topic describe t").json();
        described["partitions"][0]["in_sync"]
            .as_array()
            .is_some_and(|nodes| nodes.len() == 3)
    });
    for node in cluster.nodes() {
        assert!(node.cli("consume t --until end").ok() == all);
    }
    let middle = cluster.cli("consume t --from 3998 -n 4004").ok();
    assert!(middle == lines(3_998..8_002));

    let node = cluster.node_mut(3);
    node.terminate();
    assert_eq!(node.offline("verify").json()["sound"], true);
    assert!(values(node.offline("dump t/0 --records").json_lines()) == all);
    let frames = node.offline("dump t/0").json_lines();
    let codecs: BTreeSet<_> = (frames.iter())
        .map(|frame| frame["compression"].as_str().unwrap())
        .collect();
    assert_eq!(codecs, ["lz4", "none", "zstd"].into());
}

#[test]
fn groups_of_every_mode_filters_find_and_dead_letters_see_the_records() {
    let cluster = Cluster::start(3);
    cluster.cli("topic create t -p 1 --compression zstd").ok();
    cluster.cli("topic create dead -p 1 --compression lz4").ok();
    cluster
        .cli("produce t --input json")
        .stdin(records(0..3_000))
        .ok();
    let all = lines(0..3_000);
    for mode in ["ordered", "shared", "keyed", "broadcast"] {
        let flags = format!("-g {mode} --mode {mode} --name me --prefetch 70 -n 3000");
        let read = cluster.cli(&format!("consume t {flags}")).ok();
        assert!(
            BTreeSet::from_iter(read.lines()) == all.lines().collect(),
            "{mode}"
        );
    }
    let odd = cluster.cli("consume t -g odd --filter odd -n 1500").ok();
    assert!(odd.lines().eq(all.lines().skip(1).step_by(2)));
    let found = cluster.cli("find t --id id-2999").json_lines();
    assert_eq!(
        values(vec![found[0]["record"].clone()]),
        lines(2_999..3_000)
    );

    cluster
        .cli("group create late --topic t --ttl 1ms --dead-letter-topic dead")
        .ok();
    let dead = cluster.cli("consume dead -n 3000").ok();
    assert!(BTreeSet::from_iter(dead.lines()) == all.lines().collect());
    assert!(size(&cluster, "dead") < all.len() / 2);
}

#[test]
fn duplicates_are_left_out_of_a_compressed_batch_also_after_a_restart() {
    let mut cluster = Cluster::start(1);
    cluster
        .cli("topic create t -p 1 --compression zstd --dedup-window 1h")
        .ok();
    cluster
        .cli("produce t --input json")
        .stdin(records(0..100))
        .ok();
    cluster.kill_all();
    cluster.start_all();
    let again = records((50..3_000).flat_map(|number| [number, number / 2]));
    cluster
        .cli("produce t --input json")
        .stdin(again.clone())
        .ok();
    cluster
        .cli("produce t --input json --atomic")
        .stdin(again + &records(3_000..6_000))
        .ok();
    let all = lines(0..6_000);
    assert!(cluster.cli("consume t --until end").ok() == all);
    // The ids' fingerprints take 16 bytes a record.
    assert!(size(&cluster, "t") < all.len() / 4);
}

#[tokio::test]
async fn records_read_early_suit_any_next_fetch_and_do_not_outlive_a_trim() {
    let cluster = Cluster::start(1);
    let stub = RecordServiceClient::connect(cluster.node(1).url());
    let mut stub = stub.await.unwrap();
    for topic in ["none", "lz4"] {
        let create = format!("topic create {topic} -p 1 --compression {topic}");
        cluster.cli(&create).ok();
        for step in 0..30 {
            let mut request = request(step * 3_000..(step + 1) * 3_000, step as u64 + 1);
            request.topic = topic.into();
            stub.produce(request).await.unwrap();
        }
        let fetch = |offset, max_records| FetchRequest {
            topic: topic.into(),
            cursors: vec![Cursor {
                partition: 0,
                offset,
            }],
            max_records,
            ..Default::default()
        };
        let mut offset = 0;
        for max_records in [0, 0, 1, 5_000, 0] {
            let reply = stub.fetch(fetch(offset, max_records)).await.unwrap();
            let batches = reply.into_inner().batches;
            assert!(!batches.is_empty());
            for stored in batches {
                assert_eq!(stored.base_offset, offset);
                for record in Batch::from_reply(stored.batch).records() {
                    assert_eq!(record.value(), line(offset as usize).as_bytes());
                    offset += 1;
                }
            }
        }
        let trim = format!("--yes topic trim {topic} --before {}", offset + 1);
        cluster.cli(&trim).ok();
        let refusal = stub.fetch(fetch(offset, 0)).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::OutOfRange);
        let rest = cluster.cli(&format!("consume {topic} --until end")).ok();
        assert!(rest == lines(offset as usize + 1..90_000));
    }
}

#[tokio::test]
async fn fetches_keep_their_limits_and_a_retry_is_recognised_after_an_alter() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1 --compression zstd").ok();
    let mut stub = RecordServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let large = request(0..40_000, 1);
    for (codec, is_duplicate) in [("lz4", false), ("none", true)] {
        let stored = stub.produce(large.clone()).await.unwrap().into_inner();
        assert_eq!(stored.placements[0].duplicate, is_duplicate);
        cluster
            .cli(&format!("topic alter t --compression {codec}"))
            .ok();
    }
    assert!(size(&cluster, "t") < 1 << 20);
    for (max_records, max_bytes) in [(0, u32::MAX), (0, 100_000), (777, 0)] {
        let mut offset = 0;
        while offset < 40_000 {
            let fetch = FetchRequest {
                topic: "t".into(),
                cursors: vec![Cursor {
                    partition: 0,
                    offset,
                }],
                max_records,
                max_bytes,
                ..Default::default()
            };
            let reply = stub.fetch(fetch).await.unwrap().into_inner();
            let batch =
                Batch::from_reply(reply.batches.into_iter().flat_map(|it| it.batch).collect());
            assert!(
                max_bytes == 0
                    || batch.bytes().len() <= limits::REPLY_BYTES.min(max_bytes as usize)
            );
            assert!(max_records == 0 || batch.count() <= max_records);
            for record in batch.records() {
                assert_eq!(record.value(), line(offset as usize).as_bytes());
                offset += 1;
            }
            assert_eq!(reply.next[0].offset, offset);
        }
    }
}

#[tokio::test]
async fn small_batches_do_not_overtake_the_large_ones_before_them() {
    let cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1 --compression zstd").ok();
    let mut end = 0;
    let requests = (0..30).map(|sequence| {
        let start = end;
        end += [3_000, 1, 20][sequence as usize % 3];
        // None names its predecessor, so only the order of arrival keeps them in order.
        let request = ProduceRequest {
            partition: Some(0),
            direct: Some(Direct::default()),
            ..request(start..end, sequence)
        };
        ProduceStreamRequest {
            request: Some(request),
        }
    });
    let requests = tokio_stream::iter(Vec::from_iter(requests));
    let mut stub = RecordServiceClient::connect(cluster.node(1).url())
        .await
        .unwrap();
    let mut answers = stub.produce_stream(requests).await.unwrap().into_inner();
    while answers.message().await.unwrap().is_some() {}
    assert!(cluster.cli("consume t --until end").ok() == lines(0..end));
}

#[tokio::test]
async fn an_unknown_compression_is_refused() {
    let cluster = Cluster::start(1);
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let request = CreateTopicRequest {
        name: "t".into(),
        compression: 9,
        ..Default::default()
    };
    let refusal = client.create_topic(request).await.unwrap_err();
    assert!(refusal.message().contains("none, lz4 or zstd"), "{refusal}");
}

#[test]
fn a_salvage_keeps_the_compressed_frames_around_a_damaged_one() {
    let mut cluster = Cluster::start(1);
    cluster.cli("topic create t -p 1 --compression lz4").ok();
    let marked = format!("QZJXKVWYGHFB{}\n", "x".repeat(1_000));
    for input in [lines(0..2_000), marked, lines(2_000..4_000)] {
        cluster.cli("produce t").stdin(input).ok();
    }
    cluster.node_mut(1).terminate();
    flip_bit_in(&cluster.node(1).data_dir.join("store/logs"), "QZJXKVWYGHFB");
    assert!(
        cluster
            .node(1)
            .offline("salvage --yes")
            .ok()
            .contains("offsets 2000 to 2000")
    );
    cluster.node_mut(1).start();
    assert!(cluster.cli("consume t --until end").ok() == lines(0..4_000));
}
