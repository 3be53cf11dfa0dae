use std::convert::Infallible;
use std::io::Write;

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use stratalog_api::v1::{Compression, ErrorReason};
use stratalog_api::{Batch, BatchBuilder, NewRecord};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::HeaderMap;

use crate::framing::{HEADER_BYTES, Messages, WORTH_SHARING, framed};
use crate::stored::{BLOCK_BYTES, Flaw, PLAIN, blocks, pack};
use crate::wire::{ACCEPT_ENCODING, Codec};

const STORED: [Compression; 2] = [Compression::Lz4, Compression::Zstd];
const CODECS: [Codec; 2] = [Codec::Gzip, Codec::Zstd];

fn noise(random: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

/// Bytes that shrink, more or less.
fn text(random: &mut Rng, length: usize) -> Vec<u8> {
    let word_length = random.usize(1..40);
    let word = noise(random, word_length);
    word.repeat(length / word_length + 1)[..length].to_vec()
}

fn batch_of(values: impl IntoIterator<Item = Vec<u8>>) -> Batch {
    let mut builder = BatchBuilder::new();
    for value in values {
        builder.push(&NewRecord::new(&value));
    }
    builder.finish()
}

fn any_batch(random: &mut Rng) -> Batch {
    let longest = [10, 300, 20_000, 2 * BLOCK_BYTES][random.usize(..4)];
    let count = random.usize(1..=(12 * BLOCK_BYTES / longest).min(3_000));
    batch_of(
        (0..count).map(|_| match (random.u8(..5), random.usize(..longest)) {
            (0, length) => noise(random, length),
            (_, length) => text(random, length),
        }),
    )
}

fn unpack(encoding: u8, body: Bytes, count: u32) -> Result<Vec<Batch>, Flaw> {
    let blocks = blocks(encoding, body, count)?.into_iter();
    blocks.map(|block| block.decode()).collect()
}

#[test]
fn a_batch_comes_back_as_it_was_from_blocks_of_whole_records() {
    let mut most_blocks = 0;
    for seed in 0..60 {
        let batch = any_batch(&mut Rng::with_seed(seed));
        let packed = pack(STORED[seed as usize % 2], &batch);
        let Some((encoding, body)) = packed else {
            continue;
        };
        assert!(body.len() < batch.bytes().len(), "seed {seed}");
        let blocks = blocks(encoding, body, batch.count()).unwrap();
        most_blocks = most_blocks.max(blocks.len());
        let mut joined = Vec::new();
        for block in blocks {
            assert!(block.plain_bytes <= BLOCK_BYTES || block.count == 1);
            let expected = batch.slice(block.first, block.count, usize::MAX);
            assert!(block.decode().unwrap() == expected, "seed {seed}");
            joined.extend_from_slice(expected.bytes());
        }
        assert!(joined == batch.bytes()[..], "seed {seed}");
    }
    assert!(most_blocks > 2);
}

#[test]
fn what_does_not_shrink_stays_plain() {
    let random = &mut Rng::with_seed(1);
    for batch in [batch_of([noise(random, 50_000)]), batch_of([vec![0; 100]])] {
        assert!(STORED.iter().all(|&codec| pack(codec, &batch).is_none()));
        let read = unpack(PLAIN, batch.bytes().clone(), 1).unwrap();
        assert_eq!(read[0].bytes().as_ptr(), batch.bytes().as_ptr());
    }
    assert!(pack(Compression::None, &batch_of([vec![0; 50_000]])).is_none());
}

#[test]
fn a_damaged_body_is_refused_or_has_the_size_that_it_states() {
    for seed in 0..2_000 {
        let random = &mut Rng::with_seed(seed);
        let batch = batch_of((0..20).map(|_| text(random, 200)));
        let (encoding, body) = pack(STORED[seed as usize % 2], &batch).unwrap();
        let cut = body.slice(..random.usize(..body.len()));
        assert!(unpack(encoding, cut, 20).is_err(), "seed {seed}");
        let mut body = body.to_vec();
        let reach = if random.bool() { 12 } else { body.len() };
        let at = random.usize(..reach);
        body[at] ^= random.u8(1..);
        if let Ok(read) = unpack(encoding, body.into(), 20) {
            assert!(at >= 12, "seed {seed}");
            assert_eq!(read[0].bytes().len(), batch.bytes().len(), "seed {seed}");
        }
    }
}

#[test]
fn a_lying_length_or_count_and_an_unknown_encoding_are_refused_before_decoding() {
    let (encoding, body) = pack(Compression::Zstd, &batch_of([vec![0; 1_000]])).unwrap();
    let mut lying = body.to_vec();
    lying[4..8].fill(0xff);
    assert_eq!(blocks(encoding, lying.into(), 1).err(), Some(Flaw::Layout));
    assert_eq!(blocks(encoding, body.clone(), 2).err(), Some(Flaw::Layout));
    assert_eq!(blocks(3, body, 1).err(), Some(Flaw::Encoding(3)));
}

/// A body of `bytes` in frames of any size, and then trailers.
fn chopped(random: &mut Rng, mut bytes: Bytes) -> Body {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let longest = [3, 500, 400_000][random.usize(..3)].min(bytes.len());
        frames.push(Frame::data(bytes.split_to(random.usize(..=longest))));
    }
    frames.push(Frame::trailers(HeaderMap::new()));
    let frames = frames.into_iter().map(Ok::<_, Infallible>);
    Body::new(StreamBody::new(futures_util::stream::iter(frames)))
}

#[tokio::test]
async fn messages_come_back_as_they_were_however_their_frames_are_cut() {
    for seed in 0..40 {
        let (random, codec) = (&mut Rng::with_seed(seed), CODECS[seed as usize % 2]);
        let mut sent = Vec::new();
        for length in [0, 100, 5_000, random.usize(..200_000)] {
            for message in [text(random, length), noise(random, length / 10)] {
                sent.put_u8(0);
                sent.put_u32(message.len() as u32);
                sent.extend(message);
            }
        }
        let packed = codec.compress_body(chopped(random, sent.clone().into()));
        let packed = packed.collect().await.unwrap().to_bytes();
        assert!(packed.len() < sent.len() / 2, "seed {seed}");
        let plain = codec.decompress_body(chopped(random, packed), 200_000);
        let plain = plain.collect().await.unwrap();
        assert!(plain.trailers().is_some());
        assert!(plain.to_bytes() == sent, "seed {seed}");
    }
}

#[tokio::test]
async fn a_body_that_ends_within_a_message_or_states_too_long_a_one_fails() {
    let whole = framed(0, b"seven b");
    let read = async |length: usize, limit| {
        let body = chopped(&mut Rng::with_seed(length as u64), whole.slice(..length));
        let mut messages = Messages::new(body, || Status::aborted("cut"));
        match messages.header(limit).await? {
            Some(header) => messages.framed(header).await.map(Some),
            None => Ok(None),
        }
    };
    assert_eq!(read(0, 7).await.unwrap(), None);
    for length in 1..whole.len() {
        assert_eq!(read(length, 7).await.unwrap_err().message(), "cut");
    }
    assert_eq!(read(whole.len(), 7).await.unwrap().as_ref(), Some(&whole));
    let over = read(whole.len(), 6).await.unwrap_err();
    assert!(over.message().ends_with("the limit is 6"), "{over}");
}

#[tokio::test]
async fn only_a_large_message_that_ends_its_frame_stays_in_it() {
    let cases = [
        (WORTH_SHARING, 0, true),
        (WORTH_SHARING - 1, 0, false),
        (WORTH_SHARING, 9, false),
    ];
    for (length, following, is_shared) in cases {
        let sent = noise(&mut Rng::with_seed(1), length);
        let frame = Bytes::from([&framed(0, &sent)[..], &vec![0; following]].concat());
        let body = Body::new(http_body_util::Full::new(frame.clone()));
        let mut messages = Messages::new(body, || Status::aborted("cut"));
        let header = messages.header(usize::MAX).await.unwrap().unwrap();
        let message = messages.message(header).await.unwrap();
        assert!(message == sent);
        assert_eq!(
            message.as_ptr() == frame[HEADER_BYTES..].as_ptr(),
            is_shared
        );
    }
}

#[tokio::test]
async fn a_message_inflates_up_to_the_limit_and_no_further() {
    for length in [1_000, 1 << 20] {
        let plain = vec![7; length];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&plain).unwrap();
        let half = zstd::bulk::compress(&plain[..length / 2], 1).unwrap();
        for (codec, packed) in [
            (Codec::Gzip, gzip.finish().unwrap()),
            (Codec::Zstd, zstd::bulk::compress(&plain, 1).unwrap()),
            (Codec::Zstd, zstd::encode_all(&plain[..], 1).unwrap()),
            (Codec::Zstd, half.repeat(2)),
        ] {
            let packed = Bytes::from(packed);
            let inflate = |packed, limit| codec.decompress(packed, limit, |plain| plain);
            assert!(inflate(packed.clone(), length).await.unwrap() == plain);
            let over = inflate(packed.clone(), length - 1).await.unwrap_err();
            assert_eq!(over.reason(), ErrorReason::LimitExceeded);
            let cut = inflate(packed.slice(..packed.len() - 1), length).await;
            assert_eq!(cut.unwrap_err().reason(), ErrorReason::InvalidArgument);
        }
    }
}

#[test]
fn a_codec_is_accepted_only_if_it_is_listed() {
    let mut headers = HeaderMap::new();
    assert!(!Codec::Gzip.is_accepted_by(&headers));
    headers.insert(ACCEPT_ENCODING, "identity, deflate, gzip".parse().unwrap());
    assert!(Codec::Gzip.is_accepted_by(&headers) && !Codec::Zstd.is_accepted_by(&headers));
}
