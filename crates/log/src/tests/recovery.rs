//! One test for each row of the recovery table in `docs/storage-format.md`.

use std::sync::Arc;
use std::{fs, io};

use super::power::{Fault, Power};
use super::*;
use crate::codec::{Codec, FileHeader, VERSION};
use crate::disk::{BLOCK, Change, Disk, Layer};
use crate::unsynced::Unsynced;

/// A store that was killed with frames 0 to 7 in two segments, and 8 to 10 in the journal, one to a
/// write.
pub struct Killed {
    pub dir: tempfile::TempDir,
    pub journal: PathBuf,
    /// Where the writes of frames 8, 9 and 10 start.
    pub writes: Vec<usize>,
}

pub fn expected(last: u64) -> Vec<Frame> {
    [frames(0..8, 500), frames(8..last + 1, 50)].concat()
}

impl Killed {
    /// If `idle`, an empty write has followed the last one.
    pub fn new(idle: bool) -> Killed {
        let dir = tempfile::tempdir().unwrap();
        let power = Power::new(dir.path());
        append(&power.open(tiny()).unwrap().log(LOG), frames(0..8, 500));
        let store = power.open(tiny()).unwrap();
        (8..11).for_each(|index| append(&store.log(LOG), frames(index..index + 1, 50)));
        let journal = dir.path().join(journal::NAMES[1]);
        let bytes = fs::read(&journal).unwrap();
        let start = |index| {
            let body = frame(index, 50).body.into_bytes();
            bytes.windows(50).position(|window| window == body).unwrap() / BLOCK * BLOCK
        };
        let writes: Vec<usize> = (8..11).map(start).collect();
        let after = writes[2] + BLOCK;
        eventually(|| !idle || store.shared().journal.lock().cursor.position > after as u64);
        power.kill(store);
        if !idle {
            edit(&journal, |bytes| bytes[after..].fill(0));
        }
        Killed {
            dir,
            journal,
            writes,
        }
    }

    pub fn open(&self) -> Result<Store, Error> {
        Store::open(self.dir.path(), tiny())
    }

    fn assert_refused(&self, cause: &str) {
        for _ in 0..2 {
            let error = self.open().err().unwrap();
            assert!(
                matches!(&error, Error::StoreDamaged(text) if text.contains(cause)),
                "{error}"
            );
            assert_eq!(log_files(self.dir.path()).len(), 2);
        }
    }
}

#[test]
fn sound_writes_are_replayed() {
    assert_eq!(
        all(&Killed::new(false).open().unwrap().log(LOG)),
        expected(10)
    );
}

#[test]
fn a_bad_last_write_is_torn_and_dropped() {
    for at in [0, 10, 100] {
        let killed = Killed::new(false);
        edit(&killed.journal, |bytes| bytes[killed.writes[2] + at] ^= 1);
        let store = killed.open().unwrap();
        assert_eq!(all(&store.log(LOG)), expected(9));
        append(&store.log(LOG), frames(10..12, 50));
        drop(store);
        assert_eq!(all(&killed.open().unwrap().log(LOG)), expected(11));
    }
}

#[test]
fn a_bad_write_before_a_sound_one_is_damage() {
    for (idle, write, at) in [(false, 0, 0), (false, 1, 100), (true, 2, 100)] {
        let killed = Killed::new(idle);
        edit(&killed.journal, |bytes| {
            bytes[killed.writes[write] + at] ^= 1
        });
        killed.assert_refused("cannot be read");
    }
}

#[test]
fn a_journal_file_that_is_short_missing_or_foreign_is_damage() {
    let killed = Killed::new(false);
    edit(&killed.journal, |bytes| bytes.truncate(killed.writes[2]));
    killed.assert_refused("cut short");
    fs::copy(&Killed::new(false).journal, &killed.journal).unwrap();
    killed.assert_refused("header");
    fs::remove_file(&killed.journal).unwrap();
    killed.assert_refused("missing");
}

#[test]
fn a_bad_or_missing_checkpoint_is_damage_and_nothing_is_deleted() {
    let killed = Killed::new(false);
    let path = killed.dir.path().join(checkpoint::NAME);
    edit(&path, |bytes| bytes[60] ^= 1);
    killed.assert_refused("checksum");
    fs::remove_file(&path).unwrap();
    killed.assert_refused("missing");
    journal::NAMES
        .iter()
        .for_each(|name| fs::remove_file(killed.dir.path().join(name)).unwrap());
    killed.assert_refused("missing");
}

#[test]
fn a_newer_format_is_refused_and_not_taken_for_damage() {
    let killed = Killed::new(false);
    edit(&killed.dir.path().join(checkpoint::NAME), |bytes| {
        bytes[8..12].copy_from_slice(&(VERSION + 1).to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..FileHeader::LEN].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(matches!(killed.open(), Err(Error::Invalid(text)) if text.contains("version 2")));
}

#[test]
fn bytes_past_a_segments_end_are_ignored() {
    let killed = Killed::new(false);
    log_files(killed.dir.path())
        .iter()
        .for_each(|file| edit(file, |bytes| bytes.extend([0xff; 999])));
    assert_eq!(all(&killed.open().unwrap().log(LOG)), expected(10));
}

#[test]
fn a_file_that_no_log_names_is_removed() {
    let killed = Killed::new(false);
    let [orphan, foreign] =
        ["logs/7-99.segment", "logs/notes.txt"].map(|name| killed.dir.path().join(name));
    [&orphan, &foreign]
        .iter()
        .for_each(|path| fs::write(path, "x").unwrap());
    killed.open().unwrap();
    assert_eq!((orphan.exists(), foreign.exists()), (false, true));
}

#[test]
fn a_missing_segment_damages_only_its_log() {
    let killed = Killed::new(false);
    append(&killed.open().unwrap().log(LogId(8)), frames(0..8, 500));
    fs::remove_file(&log_files(killed.dir.path())[0]).unwrap();
    let store = killed.open().unwrap();
    assert!(matches!(
        store.log(LOG).damage(),
        Some(Error::Damaged { log: LOG, .. })
    ));
    assert_eq!(all(&store.log(LogId(8))), frames(0..8, 500));
}

#[test]
fn a_missing_state_file_damages_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let log = store.log(LOG);
    append(&log, frames(0..1, 10));
    wait(|done| log.save_state(id(1, 0), vec![1; 5000].into(), done)).unwrap();
    store.close();
    let is_state = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "state");
    fs::remove_file(log_files(dir.path()).into_iter().find(is_state).unwrap()).unwrap();
    let damage = Store::open(dir.path(), tiny()).unwrap().log(LOG).damage();
    assert!(matches!(damage, Some(Error::Damaged { log: LOG, .. })));
}

/// Cuts the power after each change to the disk that `act` makes, until it makes no more.
fn at_every_step(
    prepare: impl Fn(&Arc<Power>) -> Option<Store>,
    act: impl Fn(&Arc<Power>, Option<&Store>) -> bool,
    check: impl Fn(&Store, &Path, bool),
) {
    for step in 0.. {
        let dir = tempfile::tempdir().unwrap();
        let power = Power::new(dir.path());
        let store = prepare(&power);
        power.strike(step, Fault::Dead);
        let finished = act(&power, store.as_ref());
        store.into_iter().for_each(|store| power.kill(store));
        power.heal();
        power.cut(&mut fastrand::Rng::with_seed(step));
        check(&power.open(tiny()).unwrap(), dir.path(), finished);
        if finished && step >= 20 {
            return;
        }
    }
}

fn filled(power: &Arc<Power>) -> Option<Store> {
    let store = power.open(tiny()).unwrap();
    append(&store.log(LOG), frames(0..8, 500));
    (8..13).for_each(|index| append(&store.log(LOG), frames(index..index + 1, 500)));
    wait(|done| {
        store.log(LOG).save_vote(
            Vote {
                term: 5,
                node: 2,
                committed: false,
            },
            done,
        )
    })
    .unwrap();
    Some(store)
}

#[test]
fn an_interrupted_creation_starts_again() {
    at_every_step(
        |_| None,
        |power, _| power.open(tiny()).is_ok(),
        |store, _, _| assert_eq!(store.logs(), []),
    );
}

#[test]
fn an_interrupted_checkpoint_loses_no_frame_and_no_vote() {
    at_every_step(
        filled,
        |_, store| {
            let shared = store.unwrap().shared();
            store.unwrap().close();
            shared.journal.lock().is_empty()
        },
        |store, _, _| {
            assert_eq!(all(&store.log(LOG)), frames(0..13, 500));
            assert_eq!(store.log(LOG).vote().unwrap().term, 5);
        },
    );
}

#[test]
fn an_interrupted_deletion_is_finished_or_never_began() {
    at_every_step(
        filled,
        |_, store| wait(|done| store.unwrap().delete(LOG, done)).is_ok(),
        |store, dir, finished| match store.logs().is_empty() {
            true => assert_eq!(log_files(dir).len(), 0),
            false => assert!(!finished && all(&store.log(LOG)) == frames(0..13, 500)),
        },
    );
}

#[test]
fn an_interrupted_replacement_leaves_the_old_log_or_the_new() {
    let state = (id(1, 30), Bytes::from(vec![3; 5000]));
    let replace = |log: Log| {
        let mut staging = log.stage(Some(id(1, 19)))?;
        staging.append(&frames(20..31, 500))?;
        log.replace(staging, Some(state.clone()))
    };
    at_every_step(
        filled,
        |_, store| replace(store.unwrap().log(LOG)).is_ok(),
        |store, _, finished| {
            let log = store.log(LOG);
            let found = (all(&log), log.saved_state().unwrap());
            let new = found == (frames(20..31, 500), Some(state.clone()));
            assert!(new || (!finished && found == (frames(0..13, 500), None)));
            assert_eq!(log.vote().unwrap().term, 5);
        },
    );
}

#[test]
fn impossible_segments_under_a_sound_checksum_are_damage_to_their_log() {
    let flaws: [fn(&mut segment::Segment); 5] = [
        |segment| segment.marks.clear(),
        |segment| segment.terms.clear(),
        |segment| segment.end.position = 0,
        |segment| segment.end.position = u64::MAX,
        |segment| segment.end.index = LogIndex(7),
    ];
    for flaw in flaws {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::open(dir.path(), tiny()).unwrap().log(LOG);
        let log = open();
        append(&log, frames(0..8, 500));
        wait(|done| log.save_vote(Vote::default(), done)).unwrap();
        drop(log);
        let disk = disk::Disk::new(dir.path());
        let mut stored = checkpoint::Checkpoint::read(&disk).unwrap().unwrap();
        flaw(&mut stored.logs[0].segments[0]);
        stored.write(&disk).unwrap();
        let damage = open().damage().unwrap().to_string();
        assert!(damage.contains("impossible segments"), "{damage}");
    }
}

/// Holds up the sync of frames 8 to 15 until the journal names them, so that it confirms them in a later write.
struct JournalFirst(Arc<Power>, Disk);

impl JournalFirst {
    fn naming(&self) -> Option<usize> {
        let (bytes, mut named) = (fs::read(self.1.path(journal::NAMES[0])).unwrap(), vec![]);
        Unsynced::of(&frames(8..16, 500)).put(&mut named);
        bytes.windows(named.len()).position(|it| it == named)
    }
}

impl Layer for JournalFirst {
    fn change(&self, change: Change, apply: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        if let Change::Sync(name) = change
            && name.ends_with(".segment")
            && fs::metadata(self.1.path(name))?.len() >= position_of(16) as u64
        {
            eventually(|| self.naming().is_some());
        }
        self.0.change(change, apply)
    }
}

/// A store that was killed after two writes in bulk, and its segment. Unless `confirmed`, the journal
/// ends with the write that names frames 8 to 15 as unsynced.
fn killed_in_bulk(confirmed: bool) -> (tempfile::TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let power = Power::new(dir.path());
    let options = Options {
        segment_bytes: 1 << 20,
        ..tiny()
    };
    let mut disk = Disk::new(dir.path());
    let journal = disk.path(journal::NAMES[0]);
    let layer = Arc::new(JournalFirst(power.clone(), disk.clone()));
    disk.layer = Some(layer.clone());
    let store = Store::open_disk(disk, options).unwrap();
    append(&store.log(LOG), frames(0..8, 500));
    append(&store.log(LOG), frames(8..16, 500));
    let after = layer.naming().unwrap().next_multiple_of(BLOCK);
    eventually(|| !confirmed || store.shared().journal.lock().cursor.position > after as u64);
    power.kill(store);
    if !confirmed {
        edit(&journal, |bytes| bytes[after..].fill(0));
    }
    let segment = log_files(dir.path()).remove(0);
    (dir, segment)
}

fn position_of(index: usize) -> usize {
    FileHeader::LEN + index * frame(0, 500).encoded_len()
}

#[test]
fn unsynced_frames_that_are_whole_are_kept() {
    let (dir, _) = killed_in_bulk(false);
    let store = Store::open(dir.path(), tiny()).unwrap();
    assert_eq!(all(&store.log(LOG)), frames(0..16, 500));
    assert!(store.log(LOG).slot.live.lock().contents.segments[0].is_synced());
}

#[test]
fn unsynced_frames_that_do_not_match_are_torn_and_dropped() {
    let tears: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes[position_of(12) + 100] ^= 1,
        |bytes| bytes.truncate(position_of(8)),
        |bytes| {
            let sound_but_other = Frame {
                append_time: 8001,
                ..frame(8, 500)
            };
            sound_but_other.encode(&mut &mut bytes[position_of(8)..]);
        },
    ];
    for tear in tears {
        let (dir, segment) = killed_in_bulk(false);
        edit(&segment, tear);
        let store = Store::open(dir.path(), tiny()).unwrap();
        assert_eq!(all(&store.log(LOG)), frames(0..8, 500));
        append(&store.log(LOG), frames(8..10, 50));
        drop(store);
        let store = Store::open(dir.path(), tiny()).unwrap();
        assert_eq!(all(&store.log(LOG)), expected(9));
    }
}

#[test]
fn unsynced_frames_that_cannot_be_read_are_kept_as_damage() {
    let (dir, segment) = killed_in_bulk(false);
    fs::remove_file(&segment).unwrap();
    // A link to itself cannot be opened.
    std::os::unix::fs::symlink(&segment, &segment).unwrap();
    let log = Store::open(dir.path(), tiny()).unwrap().log(LOG);
    assert_eq!(log.last(), Some(id(1, 15)));
    assert!(matches!(log.damage(), Some(Error::Damaged { .. })));
}

#[test]
fn bad_frames_whose_sync_was_confirmed_are_damage() {
    let (dir, segment) = killed_in_bulk(true);
    edit(&segment, |bytes| bytes[position_of(12) + 100] ^= 1);
    let log = Store::open(dir.path(), tiny()).unwrap().log(LOG);
    assert_eq!(log.last(), Some(id(1, 15)));
    let read = log.entries(LogIndex(12)..LogIndex(13), usize::MAX);
    assert!(matches!(read, Err(Error::Damaged { .. })), "{read:?}");
}
