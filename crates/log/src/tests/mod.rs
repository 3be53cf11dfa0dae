//! The store's tests, and what they share.

mod api;
mod damage;
mod direct;
mod full_disk;
mod model;
mod power;
mod recovery;

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::*;

const DEADLINE: Duration = Duration::from_secs(60);
const LOG: LogId = LogId(7);
const EVERYTHING: std::ops::Range<LogIndex> = LogIndex(0)..LogIndex(u64::MAX);

/// Small enough for a few frames to reach every path.
fn tiny() -> Options {
    Options {
        segment_bytes: 2000,
        journal_bytes: 64 << 10,
        bulk_bytes: 3000,
        tail_bytes: 4000,
        inline_bytes: 800,
        reserve_bytes: 256 << 10,
        scrub_bytes_per_second: 0,
        ..Options::default()
    }
}

fn id(term: u64, index: u64) -> EntryId {
    EntryId {
        term,
        index: LogIndex(index),
    }
}

/// Ten records from offset `index * 10`, appended at `index` seconds.
fn frame(index: u64, len: usize) -> Frame {
    let mut body = vec![0; len];
    fastrand::Rng::with_seed(index).fill(&mut body);
    Frame {
        id: id(1, index),
        kind: FrameKind::Command,
        encoding: 0,
        base_offset: Offset(index * 10),
        count: 10,
        append_time: index * 1000,
        meta: Bytes::from_static(b"meta"),
        body: Body::new(body.into()),
    }
}

fn frames(indexes: std::ops::Range<u64>, len: usize) -> Vec<Frame> {
    indexes.map(|index| frame(index, len)).collect()
}

fn wait(write: impl FnOnce(Done)) -> Result<(), Error> {
    let (sender, receiver) = mpsc::channel();
    write(Box::new(move |result| _ = sender.send(result)));
    receiver
        .recv_timeout(DEADLINE)
        .expect("the write is answered")
}

fn append(log: &Log, frames: Vec<Frame>) {
    wait(|done| log.append(frames, done)).unwrap();
}

fn all(log: &Log) -> Vec<Frame> {
    log.entries(EVERYTHING, usize::MAX).unwrap()
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "it never came to pass");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The segments and states, in the order of their numbers.
fn log_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = disk::Disk::new(dir).log_files().unwrap();
    files.sort_by_key(|file| file.number());
    files.iter().map(|file| dir.join(file.name())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}
