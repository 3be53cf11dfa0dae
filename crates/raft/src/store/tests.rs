use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftSnapshotBuilder, StorageError};
use stratalog_log::{EntryId, LogId, LogIndex, Offset, Options, Store};

use super::{LogStore, StateMachine, Storage};
use crate::types::{Entry, Types, frame_of, raft_id};
use crate::{Command, Leadership, Machine};

struct Stateless;

impl Machine for Stateless {
    fn apply(&self, _: &[Command]) {}

    fn save(&self) -> Bytes {
        Bytes::new()
    }

    fn restore(&self, _: Bytes) -> Result<(), String> {
        Ok(())
    }

    fn keep_from(&self) -> Offset {
        Offset(u64::MAX)
    }

    fn lead(self: Arc<Self>, _: Leadership) {}
}

struct NewLogs(Store);

impl StoreBuilder<Types, LogStore, StateMachine> for NewLogs {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
        let log = self.0.log(LogId(fastrand::u64(..)));
        let storage = Storage::new(log, Arc::new(Stateless));
        let machine = StateMachine::open(storage.clone()).await.unwrap();
        Ok(((), LogStore(storage), machine))
    }
}

#[tokio::test]
async fn passes_the_openraft_storage_suite() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), Options::default()).unwrap();
    Suite::test_all(NewLogs(store.clone())).await.unwrap();
    store.close();
}

#[tokio::test]
async fn a_late_save_leaves_an_installed_state_alone() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), Options::default()).unwrap();
    let [old, new] = [0, 1].map(LogIndex).map(|index| EntryId { term: 1, index });
    let ((), LogStore(storage), mut machine) = NewLogs(store.clone()).build().await.unwrap();
    let blank = |id| Entry {
        log_id: raft_id(id),
        payload: EntryPayload::Blank,
    };
    let frames = [old, new].map(blank).map(frame_of);
    storage.log.append(frames.into(), Box::new(drop));
    storage.progress.lock().applied = Some(old);
    let mut saver = machine.get_snapshot_builder().await;

    let ((), LogStore(leaders), mut leader) = NewLogs(store.clone()).build().await.unwrap();
    leaders.progress.lock().applied = Some(new);
    let mut sender = leader.get_snapshot_builder().await;
    let sent = sender.build_snapshot().await.unwrap();

    let installing = machine.install_snapshot(&sent.meta, sent.snapshot);
    let (installed, saved) = tokio::join!(biased; installing, saver.build_snapshot());
    assert!(installed.is_ok() && saved.is_ok());
    assert_eq!(storage.log.saved_state().unwrap().unwrap().0, new);
    store.close();
}

#[tokio::test]
async fn an_append_that_the_store_refuses_fails_at_once() {
    use openraft::entry::RaftEntry;
    use openraft::storage::{IOFlushed, RaftLogStorage};

    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), Options::default()).unwrap();
    let mut log = LogStore(Storage::new(store.log(LogId(1)), Arc::new(Stateless)));
    store.close();
    let entry = Entry::new_blank(raft_id(Default::default()));
    assert!(log.append([entry], IOFlushed::noop()).await.is_err());
}

#[tokio::test]
async fn a_stopped_replica_whose_log_is_deleted_gives_no_short_range_to_apply() {
    use openraft::RaftLogReader;
    use openraft::entry::RaftEntry;
    use openraft::storage::{IOFlushed, RaftLogStorage};

    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), Options::default()).unwrap();
    let mut log = LogStore(Storage::new(store.log(LogId(1)), Arc::new(Stateless)));
    let entry = Entry::new_blank(raft_id(Default::default()));
    log.append([entry], IOFlushed::noop()).await.unwrap();
    assert_eq!(log.try_get_log_entries(0..1).await.unwrap().len(), 1);

    (log.0.is_stopped).store(true, std::sync::atomic::Ordering::Relaxed);
    let deleted = crate::records::durably(|done| store.delete(LogId(1), done));
    deleted.await.unwrap();
    assert!(log.try_get_log_entries(0..1).await.is_err());
    store.close();
}
