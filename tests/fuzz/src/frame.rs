//! The three readers of frames: from a peer, from a segment offline, and from a mapped segment.
//!
//! The input's first byte picks the reader, and the rest are the frames.

use bytes::Bytes;
use stratalog_log::{Frame, LogIndex, Offset, Store};

use crate::sample::{self, FILES, SEGMENTED};
use crate::seal;

const FILE_HEADER_LEN: usize = 32;
const OFFLINE: u8 = 1;
const MAPPED: u8 = 2;

pub fn run(input: &[u8]) -> bool {
    let Some((&reader, frames)) = input.split_first() else {
        return false;
    };
    let frames = seal::sealed(frames);
    if ![OFFLINE, MAPPED].contains(&reader) {
        return decode_all(frames.into());
    }
    let (name, stored) = segment();
    let file = [&stored[..FILE_HEADER_LEN], &frames].concat();
    let dir = sample::with(&[(name, &file)]);
    match reader {
        OFFLINE => sample::is_sound(dir.path()),
        _ => read_mapped(&Store::open(dir.path(), sample::options()).unwrap(), &file),
    }
}

fn segment() -> (&'static String, &'static Vec<u8>) {
    let prefix = format!("logs/{SEGMENTED}-");
    let segment = FILES.iter().find(|(name, _)| name.starts_with(&prefix));
    segment.expect("the sample has a segment")
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

fn decode_all(mut rest: Bytes) -> bool {
    while !rest.is_empty() {
        let before = rest.clone();
        let Ok(frame) = Frame::decode(&mut rest) else {
            assert_eq!(rest, before, "a refusal takes nothing");
            return false;
        };
        assert_eq!(encoded(&frame), before[..before.len() - rest.len()]);
    }
    true
}

fn read_mapped(store: &Store, file: &[u8]) -> bool {
    let log = store.log(SEGMENTED);
    log.set_committed(log.last().unwrap().index);
    _ = (log.offset_at_time(4500), log.offset_keeping(200));
    _ = log.headers(LogIndex(2)..LogIndex(7));
    let reads = [
        log.records(Offset(45), usize::MAX),
        log.entries(LogIndex(0)..LogIndex(u64::MAX), usize::MAX),
    ];
    for frame in reads.iter().flatten().flatten() {
        let is_stored = memchr::memmem::find(file, &encoded(frame)).is_some();
        assert!(is_stored, "a reader makes up nothing");
    }
    reads.iter().all(Result::is_ok)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frames = seal::marked(&segment().1[FILE_HEADER_LEN..]);
    let end = frames.iter().rposition(|&byte| byte != 0).unwrap();
    [0, OFFLINE, MAPPED]
        .map(|reader| [&[reader], &frames[..=end]].concat())
        .into()
}
