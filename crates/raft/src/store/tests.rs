use std::sync::Arc;

use bytes::Bytes;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use stratalog_log::{LogId, Offset, Options, Store};

use super::{LogStore, StateMachine, Storage};
use crate::types::Types;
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
