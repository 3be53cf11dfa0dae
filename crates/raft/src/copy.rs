//! Filling a replica that is behind the leader's floor.
//!
//! Raft sends nothing from before a snapshot, so the retained frames are copied and synced first,
//! and become the follower's log in the same step as the state.

use openraft::type_config::alias::SnapshotOf;
use parking_lot::Mutex;
use stratalog_log::{Frame, Log, LogIndex, Staging};

use crate::network::{Remote, UNEXPECTED};
use crate::records::on_disk;
use crate::store::{SnapshotData, Storage, snapshot_meta};
use crate::types::{Raft, Types, Vote, entry_id, raft_id};
use crate::wire::{self, reply, request};

const CHUNK_BYTES: usize = 4 << 20;

/// Keeps the leader's segments from being freed while they are read.
struct Reading<'a>(&'a Storage);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.progress.lock().copies -= 1;
    }
}

/// Copies the log and its saved state to `remote`, and returns the vote that it has afterwards.
pub(crate) async fn send(storage: &Storage, remote: &Remote, vote: Vote) -> Result<Vote, String> {
    storage.progress.lock().copies += 1;
    let _reading = Reading(storage);
    let log = &storage.log;
    let floor = log.floor();
    let id = fastrand::u64(..);
    let start = request::Kind::CopyStart(wire::CopyStart {
        id,
        floor: floor.map(|floor| raft_id(floor).into()),
    });
    remote.ask(start, Vec::new()).await?;

    // Raft's own snapshot may be older than the floor by now; the saved state never is.
    let saved = on_disk(log, Log::saved_state).await;
    let saved = saved.map_err(|error| error.to_string())?;
    let (at, state) = saved.ok_or("the leader has no saved state")?;
    let mut next = floor.map_or(0, |floor| floor.index.0 + 1);
    while next <= at.index.0 {
        let range = LogIndex(next)..LogIndex(at.index.0 + 1);
        let frames = on_disk(log, |log| log.entries(range, CHUNK_BYTES)).await;
        let frames = frames.map_err(|error| error.to_string())?;
        let last = frames.last().ok_or("the leader's log ends early")?;
        next = last.id.index.0 + 1;
        remote.ask(request::Kind::CopyFrames(id), frames).await?;
    }
    let finish = request::Kind::CopyFinish(wire::CopyFinish {
        id,
        vote: Some(vote.into()),
        at: Some(raft_id(at).into()),
        state,
    });
    match remote.ask(finish, Vec::new()).await? {
        reply::Kind::Vote(vote) => Ok(vote.into()),
        _ => Err(UNEXPECTED.into()),
    }
}

/// The copy that a replica is receiving, with its id. A new one displaces it.
#[derive(Default)]
pub(crate) struct Incoming(Mutex<Option<Box<(u64, Staging)>>>);

impl Incoming {
    pub async fn start(&self, log: &Log, start: wire::CopyStart) -> Result<(), String> {
        self.0.lock().take();
        let floor = start.floor.map(|floor| entry_id(floor.into()));
        let staging = on_disk(log, move |log| log.stage(floor)).await;
        let staging = staging.map_err(|error| error.to_string())?;
        *self.0.lock() = Some(Box::new((start.id, staging)));
        Ok(())
    }

    pub async fn add(&self, log: &Log, id: u64, frames: Vec<Frame>) -> Result<(), String> {
        let mut staging = self.take(id)?;
        let staging = on_disk(log, move |_| staging.append(&frames).map(|()| staging)).await;
        let staging = staging.map_err(|error| error.to_string())?;
        self.0.lock().get_or_insert(Box::new((id, staging)));
        Ok(())
    }

    pub async fn finish(&self, raft: &Raft, finish: wire::CopyFinish) -> Result<Vote, String> {
        let frames = Some(self.take(finish.id)?);
        let state = finish.state;
        let meta = snapshot_meta(finish.at.unwrap_or_default().into(), &state);
        let snapshot = SnapshotOf::<Types, _> {
            meta: meta.map_err(|error| error.to_string())?,
            snapshot: SnapshotData { state, frames },
        };
        let vote = finish.vote.unwrap_or_default().into();
        let installed = raft.install_full_snapshot(vote, snapshot).await;
        Ok(installed.map_err(|error| error.to_string())?.vote)
    }

    fn take(&self, id: u64) -> Result<Staging, String> {
        let copy = self.0.lock().take_if(|copy| copy.0 == id);
        Ok(copy.ok_or("the copy was displaced by another")?.1)
    }
}
