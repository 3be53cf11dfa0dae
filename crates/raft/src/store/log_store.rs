//! Raft's log and vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use stratalog_log::{EntryId, Frame, LogIndex};

use super::Storage;
use crate::records::{durably, on_disk};
use crate::types::{Entry, RaftId, Types, Vote, entry_id, entry_of, frame_of, raft_id, raft_vote};

/// The most that one append to a follower carries, unless a single frame is larger.
const APPEND_BYTES: usize = 2 << 20;
const UNREADABLE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct LogStore(pub Arc<Storage>);

impl LogStore {
    fn purged(&self) -> Option<EntryId> {
        self.0.progress.lock().purged.max(self.0.log.floor())
    }

    /// The part of `range` that Raft can see.
    fn visible(&self, range: impl RangeBounds<u64>) -> Range<LogIndex> {
        let after = |id: Option<EntryId>| id.map_or(0, |id| id.index.0 + 1);
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        let first = self.0.log.first_index().map_or(0, |index| index.0);
        let start = start.max(first).max(after(self.purged()));
        LogIndex(start)..LogIndex(end.min(after(self.0.log.last())))
    }

    async fn headers(&self, range: Range<LogIndex>) -> Result<Vec<Frame>, stratalog_log::Error> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let unapplied = self.0.unapplied.lock().take(range.clone());
        match unapplied.or_else(|| self.0.log.cached_headers(range.clone())) {
            Some(frames) => Ok(frames),
            None => on_disk(&self.0.log, |log| log.headers(range)).await,
        }
    }
}

fn entries_of(frames: Vec<Frame>) -> io::Result<Vec<Entry>> {
    frames.into_iter().map(entry_of).collect()
}

impl RaftLogReader<Types> for LogStore {
    /// Everything but replication reads through here, and none of it needs bodies.
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let frames = self.headers(self.visible(range)).await;
        // What is left of a deleted log must not pass for all that was committed.
        if self.0.is_stopped.load(Relaxed) {
            return Err(io::Error::other("the replica has stopped"));
        }
        entries_of(frames.map_err(io::Error::other)?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let range = self.visible(start..end);
        if range.is_empty() || range.start.0 != start {
            return Ok(Vec::new());
        }
        let frames = match self.0.log.cached_entries(range.clone(), APPEND_BYTES) {
            Some(frames) => Ok(frames),
            None => on_disk(&self.0.log, |log| log.entries(range, APPEND_BYTES)).await,
        };
        match frames {
            Ok(frames) => entries_of(frames),
            // An error would stop the whole replica for the sake of one follower.
            Err(error) => {
                tracing::warn!(%error, "cannot read entries for a follower");
                tokio::time::sleep(UNREADABLE_PAUSE).await;
                Ok(Vec::new())
            }
        }
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        let vote = self.0.log.vote();
        Ok(vote.map(|vote| raft_vote(vote.term, vote.node, vote.committed)))
    }

    /// The last entry of each term.
    async fn get_key_log_ids(&mut self, range: RangeInclusive<RaftId>) -> io::Result<Vec<RaftId>> {
        let starts = self.0.log.term_starts();
        let ends = starts.windows(2).map(|terms| {
            raft_id(EntryId {
                term: terms[0].term,
                index: LogIndex(terms[1].index.0 - 1),
            })
        });
        let before_last = ends.filter(|end| (range.start()..range.end()).contains(&end));
        Ok(before_last.chain([*range.end()]).collect())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.purged();
        Ok(LogState {
            last_purged_log_id: purged.map(raft_id),
            last_log_id: self.0.log.last().or(purged).map(raft_id),
        })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // Every change of role passes here, before anything is done in the new one.
        self.0.end_leadership();
        let vote = stratalog_log::Vote {
            term: vote.leader_id.term,
            node: vote.leader_id.voted_for.into(),
            committed: vote.committed,
        };
        let saved = durably(|done| self.0.log.save_vote(vote, done)).await;
        self.0.poke.notify_one();
        saved.map_err(io::Error::other)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let frames: Vec<Frame> = entries.into_iter().map(frame_of).collect();
        let bytes: usize = frames.iter().map(Frame::encoded_len).sum();
        self.0.unsaved_bytes.fetch_add(bytes as u64, Relaxed);
        let done = |result: Result<(), _>| flushed.io_completed(result.map_err(io::Error::other));
        let last = frames.last().map(|frame| frame.id);
        self.0.unapplied.lock().note(&frames);
        self.0.log.append(frames, Box::new(done));
        // Raft would apply a committed range before it hears of the refusal, and not see it is short.
        match last.is_none() || last == self.0.log.last() {
            true => Ok(()),
            false => Err(io::Error::other("the store takes no more entries")),
        }
    }

    async fn truncate_after(&mut self, last: Option<RaftId>) -> io::Result<()> {
        let from = LogIndex(last.map_or(0, |id| id.index + 1));
        let truncated = durably(|done| self.0.log.truncate_from(from, done)).await;
        truncated.map_err(io::Error::other)
    }

    async fn purge(&mut self, through: RaftId) -> io::Result<()> {
        let through = entry_id(through);
        if self.0.log.last().map(|last| last.index) < Some(through.index) {
            // The next append follows `through`, and a log has no holes.
            let skip = move |log: &stratalog_log::Log| {
                let state = log.saved_state()?.filter(|(at, _)| *at == through);
                log.replace(log.stage(Some(through))?, state)
            };
            on_disk(&self.0.log, skip).await.map_err(io::Error::other)?;
        }
        self.0.progress.lock().purged = Some(through);
        self.0.release();
        Ok(())
    }
}
