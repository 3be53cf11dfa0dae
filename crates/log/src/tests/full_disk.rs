//! A disk that another program has filled.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::disk::{Change, Disk, Layer};

const FREE: u64 = u64::MAX;

/// Lets the store's files take so many bytes in all.
struct Quota {
    dir: PathBuf,
    limit: Mutex<u64>,
}

impl Quota {
    fn used(&self) -> u64 {
        let files = std::fs::read_dir(&self.dir)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let files = files
            .filter(|path| path.is_file())
            .chain(log_files(&self.dir));
        files
            .map(|path| path.metadata().map_or(0, |it| it.len()))
            .sum()
    }

    fn fill(&self) {
        let mut limit = self.limit.lock();
        *limit = self.used();
    }

    fn open(self: &Arc<Quota>) -> Store {
        let mut disk = Disk::new(&self.dir);
        disk.layer = Some(self.clone());
        Store::open_disk(disk, tiny()).unwrap()
    }
}

impl Layer for Quota {
    fn change(&self, change: Change, apply: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let limit = self.limit.lock();
        let (name, end) = match change {
            Change::Write(name, at, bytes) => (name, at + bytes.len() as u64),
            Change::Allocate(name, len) => (name, len),
            Change::Sync(_) | Change::SyncDir(_) => return Ok(()),
            _ => return apply(),
        };
        let growth = end.saturating_sub(self.dir.join(name).metadata().map_or(0, |it| it.len()));
        match growth > 0 && self.used() + growth > *limit {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => apply(),
        }
    }
}

#[test]
fn a_full_disk_refuses_only_records_until_space_is_freed() {
    let dir = tempfile::tempdir().unwrap();
    let quota = Arc::new(Quota {
        dir: dir.path().into(),
        limit: Mutex::new(FREE),
    });
    let mut store = quota.open();
    append(&store.log(LogId(8)), frames(0..8, 50_000));
    assert!(store.has_room(5000));
    quota.fill();

    // These were admitted, so the reserve takes them.
    append(&store.log(LOG), frames(0..8, 500));
    for round in 0..2 {
        assert!(!store.has_room(1));
        let log = store.log(LOG);
        for index in 8 + round * 100..108 + round * 100 {
            wait(|done| {
                log.save_vote(
                    Vote {
                        term: index,
                        ..Vote::default()
                    },
                    done,
                )
            })
            .unwrap();
            append(&log, frames(index..index + 1, 10));
        }
        wait(|done| log.save_state(id(1, 9), vec![1; 5000].into(), done)).unwrap();
        assert!(matches!(
            log.stage(None).unwrap().append(&frames(0..8, 500)),
            Err(Error::Full(_))
        ));
        store.close();
        assert!(store.shared().journal.lock().is_empty());
        store = quota.open();
    }
    assert!(!store.has_room(1));
    wait(|done| store.delete(LogId(8), done)).unwrap();
    eventually(|| store.has_room(5000));
    assert_eq!(
        all(&store.log(LOG)),
        [frames(0..8, 500), frames(8..208, 10)].concat()
    );
}

#[test]
fn writes_wait_when_even_the_reserve_is_gone() {
    let dir = tempfile::tempdir().unwrap();
    let quota = Arc::new(Quota {
        dir: dir.path().into(),
        limit: Mutex::new(FREE),
    });
    let store = quota.open();
    *quota.limit.lock() = 0;
    let (sender, answer) = mpsc::channel();
    store.log(LOG).append(
        frames(0..4, 50_000),
        Box::new(move |result| sender.send(result).unwrap()),
    );
    eventually(|| !store.has_room(1));
    assert!(answer.recv_timeout(Duration::from_millis(200)).is_err());
    *quota.limit.lock() = FREE;
    assert_eq!(answer.recv_timeout(DEADLINE), Ok(Ok(())));
    store.close();
    assert_eq!(all(&quota.open().log(LOG)), frames(0..4, 50_000));
}
