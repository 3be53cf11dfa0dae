//! What the model does not ask: refusals, costs and the order of things.

use super::power::{Fault, Power};
use super::*;

#[test]
fn a_second_store_on_one_directory_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert_eq!(
        Store::open(dir.path(), tiny()).err(),
        Some(Error::Locked(dir.path().into()))
    );
    store.close();
    assert_eq!(
        wait(|done| store.log(LOG).append(frames(0..1, 1), done)),
        Err(Error::Closed)
    );
    Store::open(dir.path(), tiny()).unwrap();
}

#[test]
fn a_write_that_breaks_the_rules_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let log = store.log(LOG);
    append(&log, frames(5..8, 10));
    log.set_committed(LogIndex(6));
    let refused = [
        wait(|done| log.append(frames(9..10, 10), done)),
        wait(|done| log.append(frames(7..8, 10), done)),
        wait(|done| log.append(vec![frame(8, 10), frame(10, 10)], done)),
        wait(|done| log.truncate_from(LogIndex(6), done)),
        log.replace(store.log(LogId(8)).stage(None).unwrap(), None),
        log.stage(Some(id(1, 3))).unwrap().append(&frames(5..6, 10)),
    ];
    assert!(
        refused
            .iter()
            .all(|result| matches!(result, Err(Error::Invalid(_)))),
        "{refused:?}"
    );
    assert_eq!(all(&log), frames(5..8, 10));
}

#[test]
fn a_deleted_log_refuses_its_old_handles() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let old = store.log(LOG);
    append(&old, frames(0..20, 500));
    store.delete(LOG, Box::new(drop));
    wait(|done| store.delete(LOG, done)).unwrap();
    append(&store.log(LOG), frames(0..1, 10));
    assert_eq!(
        wait(|done| old.append(frames(0..1, 10), done)),
        Err(Error::Deleted(LOG))
    );
    assert_eq!(old.entries(EVERYTHING, 0), Err(Error::Deleted(LOG)));
    assert_eq!((store.logs(), log_files(dir.path())), (vec![LOG], vec![]));
}

#[test]
fn small_logs_need_no_files_and_no_syncs_of_their_own() {
    let dir = tempfile::tempdir().unwrap();
    let power = Power::new(dir.path());
    let options = Options {
        reserve_bytes: 8 << 20,
        ..Options::default()
    };
    let store = power.open(options.clone()).unwrap();
    for log in (0..3000).map(|log| store.log(LogId(log))) {
        log.save_vote(Vote::default(), Box::new(drop));
        log.append(frames(0..3, 50), Box::new(drop));
        log.save_state(id(1, 2), Bytes::from_static(b"state"), Box::new(drop));
    }
    store.close();
    let before = power.syncs();
    let store = power.open(options).unwrap();
    assert_eq!(all(&store.log(LogId(2999))), frames(0..3, 50));
    append(&store.log(LOG), frames(3..4, 50));
    store.close();
    assert_eq!((store.logs().len(), log_files(dir.path())), (3000, vec![]));
    assert!(power.syncs() - before < 20);
}

#[test]
fn bulk_is_written_once() {
    let dir = tempfile::tempdir().unwrap();
    let power = Power::new(dir.path());
    let store = power
        .open(Options {
            reserve_bytes: 8 << 20,
            ..Options::default()
        })
        .unwrap();
    let log = store.log(LOG);
    (0..8).for_each(|index| append(&log, frames(index..index + 1, 1 << 20)));
    store.close();
    assert!(
        power.written() < log.size() * 11 / 10,
        "{}",
        power.written()
    );
}

#[test]
fn lookups_work_in_long_segments_before_and_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options {
        segment_bytes: 700 << 10,
        ..tiny()
    };
    let len = frame(0, 1000).encoded_len() as u64;
    for round in 0..2 {
        let store = Store::open(dir.path(), options.clone()).unwrap();
        let log = store.log(LOG);
        if round == 0 {
            append(&log, frames(0..2000, 1000));
        }
        log.set_committed(LogIndex(1989));
        assert_eq!(log.size(), 2000 * len);
        for index in (0..1990).rev().step_by(37) {
            assert_eq!(
                log.records(Offset(index * 10 + 9), 0).unwrap(),
                [frame(index, 1000)]
            );
            assert_eq!(
                log.offset_at_time(index * 1000),
                Ok(Some(Offset(index * 10)))
            );
            assert_eq!(
                log.offset_keeping((2000 - index) * len - 1),
                Ok(Some(Offset(index * 10 + 10)))
            );
        }
        assert_eq!(log.offset_keeping(1000 * len), Ok(Some(Offset(10_000))));
        assert_eq!(log.offset_keeping(0), Ok(Some(Offset(19_900))));
        assert_eq!(log.offset_keeping(2000 * len), Ok(None));
        assert_eq!(log.offset_at_time(1990 * 1000), Ok(None));
    }
}

#[test]
fn retention_frees_whole_segments_and_in_the_end_all() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let log = store.log(LOG);
    // Four to a segment.
    append(&log, frames(0..10, 500));
    let held = log.entries(LogIndex(0)..LogIndex(1), 0).unwrap();
    assert_eq!(log.releasable(Offset(39), LogIndex(9)), None);
    assert_eq!(log.releasable(Offset(99), LogIndex(9)), Some(id(1, 7)));
    assert_eq!(log.releasable(Offset(100), LogIndex(6)), Some(id(1, 3)));
    wait(|done| log.release(id(1, 3), done)).unwrap();
    assert_eq!(
        (all(&log), log_files(dir.path()).len()),
        (frames(4..10, 500), 2)
    );

    // The offsets of truncated records hold nothing back.
    wait(|done| log.truncate_from(LogIndex(9), done)).unwrap();
    eventually(|| log.releasable(Offset(90), LogIndex(8)) == Some(id(1, 8)));
    wait(|done| log.release(id(1, 8), done)).unwrap();
    assert_eq!(
        (log.size(), log.last(), log_files(dir.path())),
        (0, Some(id(1, 8)), vec![])
    );
    assert_eq!(held, frames(0..1, 500));
}

#[test]
fn the_tail_is_bounded_and_holds_the_tip() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let log = store.log(LOG);
    (0..100).for_each(|index| append(&log, frames(index..index + 1, 500)));
    eventually(|| log.cached_entries(LogIndex(80)..LogIndex(81), 0).is_none());
    log.set_committed(LogIndex(99));
    assert_eq!(log.cached_records(Offset(1000), 0), Some(vec![]));
}

#[test]
fn a_small_frame_does_not_pin_the_buffer_it_came_in() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let buffer = Bytes::from(vec![1; 1 << 20]);
    let small = Frame {
        meta: buffer.slice(..8),
        body: Body::new(buffer.slice(8..99)),
        ..frame(0, 0)
    };
    append(&store.log(LOG), vec![small]);
    assert!(buffer.is_unique());
}

#[test]
fn a_failed_sync_stops_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let power = Power::new(dir.path());
    let store = power.open(tiny()).unwrap();
    let (sender, failures) = mpsc::channel();
    store.on_failure(move |error| sender.send(error).unwrap());
    power.strike(1, Fault::Once);
    let failure = wait(|done| store.log(LOG).append(frames(0..1, 10), done)).unwrap_err();
    assert!(
        matches!(&failure, Error::Failed(text) if text.contains("cannot sync")),
        "{failure}"
    );
    assert_eq!(failures.recv_timeout(DEADLINE), Ok(failure.clone()));
    assert_eq!(
        wait(|done| store.log(LogId(8)).save_vote(Vote::default(), done)),
        Err(failure)
    );
}

#[test]
fn readers_see_whole_logs_while_they_change() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let log = store.log(LOG);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..100 {
                append(&log, frames(round * 10..round * 10 + 15, 300));
                log.truncate_from(LogIndex(round * 10 + 10), Box::new(drop));
                log.release(id(1, round * 9), Box::new(drop));
            }
        });
        while !writer.is_finished() {
            let read = all(&log);
            let first = read.first().map_or(0, |frame| frame.id.index.0);
            assert_eq!(read, frames(first..first + read.len() as u64, 300));
        }
    });
    assert_eq!(log.damage(), None);
}

#[test]
fn no_bytes_make_a_decoder_panic() {
    use crate::codec::Codec;
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut sound = Vec::new();
    let delta = delta::Delta {
        frames: frames(0..2, 20),
        ..Default::default()
    };
    delta.put(&mut sound);
    assert!(sound.len() <= delta.len_bound());
    let mut one = Vec::new();
    frame(0, 20).encode(&mut one);
    for _ in 0..5000 {
        let (mut bytes, at) = (sound.clone(), rng.usize(..sound.len()));
        bytes[at] ^= rng.u8(1..);
        assert_ne!(delta::Delta::take(&mut &bytes[..]).as_ref(), Some(&delta));
        assert_eq!(delta::Delta::take(&mut &sound[..at]), None);
        let mut bytes = one.clone();
        bytes[at % one.len()] ^= rng.u8(1..);
        assert!(Frame::decode(&mut bytes.into()).is_err());
    }
}
