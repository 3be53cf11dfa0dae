//! A steady producer and a reader at the tip, for stories in which no call may fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use stratalog_client::{Error, NewRecord, ReadOptions, Stored};
use stratalog_tests::{PATIENCE, Rig, wait_until};
use tokio::task::JoinHandle;

pub struct Load {
    stop: Arc<AtomicBool>,
    done: Arc<AtomicUsize>,
    task: JoinHandle<Result<(), Error>>,
}

impl Load {
    /// Writes to a new topic, and reads each record back from where it was said to be.
    pub fn start(rig: &Rig) -> Self {
        rig.cluster.cli("topic create load --partitions 6").ok();
        let (stop, done) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (client, is_stopped, count) = (rig.client(), stop.clone(), done.clone());
        let task = rig.runtime().spawn(async move {
            let producer = client.producer("load").await?;
            let mut reader = client.reader("load", ReadOptions::default()).await?;
            while !is_stopped.load(Relaxed) {
                let value = count.load(Relaxed).to_string();
                let stored = producer
                    .send(NewRecord::new(&value).key(&value))
                    .await?
                    .await?;
                let fetched = tokio::time::timeout(PATIENCE, reader.recv()).await;
                let fetched = fetched.expect("the record is read")?.unwrap();
                let partition = fetched.partition;
                let read = fetched.records();
                let read = read.map(|(offset, it)| (Stored::At { partition, offset }, it.value()));
                assert_eq!(Vec::from_iter(read), [(stored, value.as_bytes())]);
                count.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        });
        let load = Self { stop, done, task };
        load.goes_on();
        load
    }

    /// Waits for enough more records to reach every partition.
    #[track_caller]
    pub fn goes_on(&self) {
        let wanted = self.done.load(Relaxed) + 30;
        wait_until("more records", || {
            self.done.load(Relaxed) >= wanted || self.task.is_finished()
        });
    }

    /// Asserts that no call failed, and returns how many records were stored.
    #[track_caller]
    pub fn finish(self, rig: &Rig) -> usize {
        self.goes_on();
        self.stop.store(true, Relaxed);
        rig.runtime().block_on(self.task).unwrap().unwrap();
        self.done.load(Relaxed)
    }
}
