//! Frames that were written past the page cache read the same as any others.

use super::*;

/// Nothing stays in memory, so every read goes to a segment.
fn open(dir: &Path) -> (Store, Log) {
    let options = Options {
        segment_bytes: 8 << 20,
        tail_bytes: 0,
        scrub_bytes_per_second: 0,
        ..Options::default()
    };
    let store = Store::open(dir, options).unwrap();
    let log = store.log(LOG);
    (store, log)
}

fn credit(log: &Log) -> u64 {
    let live = log.slot.live.lock();
    let segments = live.contents.segments.iter();
    segments.map(|it| it.direct_credit - it.direct_spent).sum()
}

#[test]
fn large_and_small_writes_in_turn_read_back_directly_through_the_map_and_after_reopening() {
    for seed in 0..4 {
        let (mut rng, dir) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (store, log) = open(dir.path());
        let mut written = Vec::new();
        for round in 0..12 {
            let (count, most) = [(3, 1 << 20), (400, 4000), (2, 300), (1, 5 << 20)][round % 4];
            let next = written.len() as u64;
            let sized = |index| frame(index, rng.usize(most / 2..most));
            let new: Vec<Frame> = (next..next + count).map(sized).collect();
            written.extend(new.iter().cloned());
            append(&log, new);
        }
        log.set_committed(written.last().unwrap().id.index);
        assert!(credit(&log) > 0, "seed {seed}");

        let headers: Vec<Frame> = written.iter().map(Frame::without_body).collect();
        assert!(log.headers(EVERYTHING).unwrap() == headers, "seed {seed}");
        for _ in 0..50 {
            let index = rng.usize(..written.len());
            let offset = Offset(index as u64 * 10 + rng.u64(..2));
            let found = log.records(offset, rng.usize(..3 << 20)).unwrap();
            assert!(!found.is_empty() && written[index..].starts_with(&found));
        }
        for _ in 0..4 {
            assert!(all(&log) == written, "seed {seed}");
        }
        assert_eq!(credit(&log), 0, "seed {seed}");
        store.close();
        assert!(all(&open(dir.path()).1) == written, "seed {seed}");
    }
}

#[test]
fn frames_that_readers_keep_are_not_overwritten_and_hold_up_no_other_read() {
    let dir = tempfile::tempdir().unwrap();
    let (_store, log) = open(dir.path());
    let written = frames(0..70, 600_000);
    append(&log, written.clone());
    eventually(|| log.cached_headers(LogIndex(69)..LogIndex(70)).is_none());
    let before = credit(&log);
    let read = |index| log.entries(LogIndex(index)..LogIndex(index + 1), 0);
    let kept: Vec<Frame> = (0..70).flat_map(|index| read(index).unwrap()).collect();
    assert!(kept == written);
    assert!(before - credit(&log) >= 70 * 600_000);
}

#[test]
fn what_is_read_during_a_write_counts_against_the_credit() {
    let dir = tempfile::tempdir().unwrap();
    let (_store, log) = open(dir.path());
    append(&log, frames(0..3, 600_000));
    eventually(|| log.cached_headers(EVERYTHING).is_none());
    let writers_copy = Vec::from_iter(log.slot.live.lock().contents.segments.iter().cloned());
    let before = credit(&log);
    all(&log);
    let after = credit(&log);
    log.slot.live.lock().contents.adopt(writers_copy, None);
    assert!(after < before && credit(&log) == after);
}

#[test]
fn damage_is_reported_and_what_precedes_it_is_served() {
    let harms: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes[900_000] ^= 1,
        |bytes| bytes[32 + 600_058 + 20] ^= 1,
        |bytes| bytes.truncate(900_000),
    ];
    for harm in harms {
        let dir = tempfile::tempdir().unwrap();
        let (_store, log) = open(dir.path());
        append(&log, frames(0..3, 600_000));
        eventually(|| log.cached_headers(EVERYTHING).is_none());
        edit(&log_files(dir.path())[0], harm);
        assert!(all(&log) == frames(0..1, 600_000));
        let error = log.entries(LogIndex(1)..LogIndex(2), 0).unwrap_err();
        assert!(matches!(error, Error::Damaged { log: LOG, .. }), "{error}");
    }
}

#[test]
fn joined_pieces_stay_as_they_were_whatever_their_size_and_however_many_are_held() {
    let (buffers, mut rng) = (crate::ReadBuffers::default(), fastrand::Rng::with_seed(1));
    let noise = Vec::from_iter((0..1 << 20).map(|_| rng.u8(..)));
    let mut held = Vec::new();
    // More than the buffers lend at once.
    for round in 0..240 {
        let (room, len) = [(1 << 20, 700_000), (1 << 20, 900), (900, 900)][round % 3];
        let (mut joiner, wanted) = (buffers.joiner(room), &noise[round..][..len]);
        (wanted.chunks(rng.usize(100..50_000))).for_each(|piece| joiner.push(piece));
        held.push((joiner.finish(), wanted));
    }
    assert!(held.iter().all(|(joined, wanted)| joined == wanted));
}
