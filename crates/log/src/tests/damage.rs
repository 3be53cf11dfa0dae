//! Damage is found, never served, and mended from a peer or by salvage.

use std::fs;
use std::ops::ControlFlow;

use super::recovery::{Killed, expected};
use super::*;
use crate::offline::{DAMAGED_DIR, Inspection, Piece, Verdict};

const FRAME_LEN: usize = 558;
/// Where frame 5 starts in the second segment.
const FIFTH: usize = 32 + FRAME_LEN;

/// A closed store with frames 0 to 13, four to a segment, and a large state.
fn closed() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let log = Store::open(dir.path(), tiny()).unwrap().log(LOG);
    append(&log, frames(0..14, 500));
    wait(|done| log.save_state(id(1, 13), vec![1; 5000].into(), done)).unwrap();
    dir
}

fn reports(store: &Store) -> mpsc::Receiver<LogId> {
    let (sender, reports) = mpsc::channel();
    store.on_damage(move |log| _ = sender.send(log));
    reports
}

type Harm = fn(&Path);

/// Each harms the second segment, with the frames that this costs.
const HARMS: [(Harm, std::ops::Range<u64>); 7] = [
    (|file| edit(file, |bytes| bytes[FIFTH + 300] ^= 1), 5..6),
    (|file| edit(file, |bytes| bytes[FIFTH + 33] ^= 1), 5..6),
    (|file| edit(file, |bytes| bytes[FIFTH + 7] ^= 0x80), 5..6),
    (
        |file| edit(file, |bytes| bytes[FIFTH..FIFTH + 700].fill(0)),
        5..7,
    ),
    (|file| edit(file, |bytes| bytes.truncate(FIFTH + 100)), 5..8),
    (|file| edit(file, Vec::clear), 4..8),
    (|file| fs::remove_file(file).unwrap(), 4..8),
];

#[test]
fn a_read_finds_damage_serves_the_rest_and_a_replacement_mends_it() {
    for (harm, lost) in HARMS {
        let dir = closed();
        harm(&log_files(dir.path())[1]);
        let store = Store::open(dir.path(), tiny()).unwrap();
        let (log, reports) = (store.log(LOG), reports(&store));
        assert_eq!(all(&log), frames(0..lost.start, 500));
        let error = log
            .entries(LogIndex(lost.start)..LogIndex(99), 0)
            .unwrap_err();
        assert!(matches!(error, Error::Damaged { log: LOG, .. }), "{error}");
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), [LOG]);
        assert_eq!(
            log.entries(LogIndex(8)..LogIndex(99), usize::MAX),
            Ok(frames(8..14, 500))
        );

        let mut staging = log.stage(None).unwrap();
        staging.append(&frames(0..14, 500)).unwrap();
        log.replace(staging, None).unwrap();
        assert_eq!((log.damage(), all(&log)), (None, frames(0..14, 500)));
    }
}

#[test]
fn a_file_that_shrinks_under_its_map_is_damage_and_no_signal() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options {
        segment_bytes: 1 << 20,
        ..tiny()
    };
    append(
        &Store::open(dir.path(), options.clone()).unwrap().log(LOG),
        frames(0..100, 500),
    );
    let log = Store::open(dir.path(), options).unwrap().log(LOG);
    assert_eq!(all(&log).len(), 100);
    fs::File::options()
        .write(true)
        .open(&log_files(dir.path())[0])
        .unwrap()
        .set_len(8192)
        .unwrap();
    assert_eq!(all(&log), frames(0..14, 500));
    assert!(log.damage().is_some());
}

#[test]
fn appends_go_on_past_a_damaged_last_segment() {
    let dir = closed();
    let store = Store::open(dir.path(), tiny()).unwrap();
    edit(&log_files(dir.path())[3], |bytes| bytes.truncate(100));
    append(&store.log(LOG), frames(14..30, 500));
    assert!(store.log(LOG).damage().is_some());
    drop(store);
    let log = Store::open(dir.path(), tiny()).unwrap().log(LOG);
    assert_eq!(
        log.entries(LogIndex(14)..LogIndex(99), usize::MAX),
        Ok(frames(14..30, 500))
    );
}

#[test]
fn the_scrub_finds_damage_that_nobody_reads() {
    let options = Options {
        scrub_bytes_per_second: 1 << 30,
        scrub_pause: Duration::from_millis(5),
        ..tiny()
    };
    // A segment, and the state.
    for file in [1, 4] {
        let dir = closed();
        let store = Store::open(dir.path(), options.clone()).unwrap();
        edit(&log_files(dir.path())[file], |bytes| bytes[1000] ^= 1);
        assert_eq!(reports(&store).recv_timeout(DEADLINE), Ok(LOG));
    }
    let dir = closed();
    let _store = Store::open(dir.path(), options).unwrap();
    fs::remove_file(dir.path().join(checkpoint::NAME)).unwrap();
    eventually(|| dir.path().join(checkpoint::NAME).exists());
}

fn salvage(dir: &Path) -> Verdict {
    let inspection = Inspection::open(dir).unwrap();
    let verdict = inspection.verify(LOG, drop).unwrap();
    inspection
        .salvage(std::slice::from_ref(&verdict), drop)
        .unwrap();
    verdict
}

#[test]
fn salvage_loses_only_what_verify_names() {
    for (harm, lost) in HARMS {
        let dir = closed();
        let file = &log_files(dir.path())[1];
        harm(file);
        let existed = file.exists();
        let gap = salvage(dir.path()).gaps.pop().unwrap();
        assert_eq!(gap.frames, LogIndex(lost.start)..LogIndex(lost.end));
        assert_eq!(gap.offsets, Offset(lost.start * 10)..Offset(lost.end * 10));
        let kept = dir
            .path()
            .join(DAMAGED_DIR)
            .join("1")
            .join(file.file_name().unwrap());
        assert_eq!(kept.exists(), existed);

        assert!(
            Inspection::open(dir.path())
                .unwrap()
                .verify(LOG, drop)
                .unwrap()
                .is_sound()
        );
        let log = Store::open(dir.path(), tiny()).unwrap().log(LOG);
        log.set_committed(LogIndex(13));
        let rest = [frames(0..lost.start, 500), frames(lost.end..14, 500)].concat();
        assert_eq!(log.records(Offset(0), usize::MAX), Ok(rest));
        assert_eq!(
            (all(&log).len(), log.saved_state().unwrap().unwrap().0),
            (14, id(1, 13))
        );
    }
}

#[test]
fn a_damaged_state_is_dropped_only_if_the_frames_can_build_it_again() {
    for released in [false, true] {
        let dir = closed();
        if released {
            wait(|done| {
                Store::open(dir.path(), tiny())
                    .unwrap()
                    .log(LOG)
                    .release(id(1, 3), done)
            })
            .unwrap();
        }
        edit(log_files(dir.path()).last().unwrap(), |bytes| {
            bytes[99] ^= 1
        });
        let verdict = salvage(dir.path());
        assert!(verdict.state_damage.is_some() && verdict.salvageable != released);
        let state = Store::open(dir.path(), tiny())
            .unwrap()
            .log(LOG)
            .saved_state();
        assert!(if released {
            state.is_err()
        } else {
            state == Ok(None)
        });
    }
}

#[test]
fn salvage_gives_up_a_journal_from_its_damage_on() {
    let killed = Killed::new(true);
    edit(&killed.journal, |bytes| bytes[killed.writes[1] + 50] ^= 1);
    let damage = Inspection::open(killed.dir.path())
        .unwrap()
        .journal_damage()
        .unwrap()
        .unwrap();
    assert_eq!(damage.later, [(LOG, Offset(90)..Offset(110))]);
    assert!(salvage(killed.dir.path()).is_sound());
    let log = killed.open().unwrap().log(LOG);
    assert_eq!(all(&log), expected(8));
    append(&log, frames(9..10, 50));
    drop(log);
    assert_eq!(all(&killed.open().unwrap().log(LOG)), expected(9));
}

#[test]
fn an_inspection_reads_what_recovery_would_and_needs_a_stopped_store() {
    let killed = Killed::new(false);
    let inspection = Inspection::open(killed.dir.path()).unwrap();
    let mut pieces = Vec::new();
    let collect = |piece| {
        pieces.push(piece);
        ControlFlow::<()>::Continue(())
    };
    assert!(
        inspection
            .read(LOG, LogIndex(2), collect)
            .unwrap()
            .is_continue()
    );
    assert_eq!(
        pieces,
        expected(10)
            .into_iter()
            .skip(2)
            .map(Piece::Frame)
            .collect::<Vec<_>>()
    );
    assert_eq!(inspection.logs()[0].last, Some(id(1, 10)));
    assert!(matches!(killed.open(), Err(Error::Locked(_))));
    assert!(matches!(
        Inspection::open(&killed.dir.path().join("logs")),
        Err(Error::Invalid(_))
    ));
}
