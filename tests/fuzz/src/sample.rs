//! The files of a small, real store, as a crash would leave them. Targets replace one at a time.

use std::collections::BTreeMap;
use std::fs;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::{LazyLock, mpsc};

use stratalog_log::offline::{Inspection, Piece};
use stratalog_log::{
    Body, Done, EntryId, Frame, FrameKind, LogId, LogIndex, Offset, Options, Store, Vote,
};
use tempfile::TempDir;

/// Its frames are all in one segment.
pub const SEGMENTED: LogId = LogId(1);
/// It has every kind of change that the journal records.
const JOURNALLED: LogId = LogId(2);

/// By their names within the store.
pub static FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path(), options()).unwrap();
    let read = |name: String| (name.clone(), fs::read(dir.path().join(name)).unwrap());
    let mut files = BTreeMap::from([read("checkpoint".into())]);

    wait(|done| store.log(SEGMENTED).append(frames(0..8), done));
    let log = store.log(JOURNALLED);
    let vote = Vote {
        term: 1,
        node: 1,
        committed: true,
    };
    wait(|done| log.save_vote(vote, done));
    wait(|done| log.append(frames(0..3), done));
    wait(|done| log.truncate_from(LogIndex(2), done));
    wait(|done| log.save_state(id(1), "state".into(), done));
    wait(|done| log.release(id(0), done));

    files.extend(["journal-0", "journal-1"].map(|name| read(name.into())));
    for entry in fs::read_dir(dir.path().join("logs")).unwrap() {
        files.extend([read(format!(
            "logs/{}",
            entry.unwrap().file_name().display()
        ))]);
    }
    files
});

pub fn options() -> Options {
    Options {
        bulk_bytes: 400,
        // A smaller one would call for a checkpoint.
        reserve_bytes: 256 << 10,
        scrub_bytes_per_second: 0,
        ..Options::default()
    }
}

fn id(index: u64) -> EntryId {
    EntryId {
        term: 1 + index / 5,
        index: LogIndex(index),
    }
}

fn frames(indexes: Range<u64>) -> Vec<Frame> {
    let frame = |index| Frame {
        id: id(index),
        kind: FrameKind::Command,
        encoding: 0,
        base_offset: Offset(index * 10),
        count: if index == 3 { 0 } else { 10 },
        append_time: index * 1000,
        meta: "meta".into(),
        body: Body::new("body".into()),
    };
    indexes.map(frame).collect()
}

fn wait(write: impl FnOnce(Done)) {
    let (sender, receiver) = mpsc::channel();
    write(Box::new(move |result| _ = sender.send(result)));
    receiver.recv().unwrap().unwrap();
}

/// A copy of the store in which these files are different.
pub fn with(changed: &[(&str, &[u8])]) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("logs")).unwrap();
    for (name, stored) in &*FILES {
        let change = changed.iter().find(|(other, _)| other == name);
        fs::write(dir.path().join(name), change.map_or(&stored[..], |it| it.1)).unwrap();
    }
    dir
}

/// Recovers a store and reads all of it, as `log verify` does. Says whether it is whole.
pub fn is_sound(dir: &Path) -> bool {
    let store = Inspection::open(dir).expect("the checkpoint is untouched");
    let mut is_sound = store.journal_damage().unwrap().is_none();
    for summary in store.logs() {
        let mut last = None;
        let read = store.read(summary.log, LogIndex(0), |piece| {
            match piece {
                Piece::Frame(frame) => {
                    let index = Some(frame.id.index);
                    assert!(std::mem::replace(&mut last, index) < index, "indexes rise");
                }
                Piece::Gap(_) => is_sound = false,
            }
            ControlFlow::<()>::Continue(())
        });
        is_sound &= read.is_ok() && store.saved_state(summary.log).is_ok();
    }
    is_sound && store.logs().len() == 2
}
