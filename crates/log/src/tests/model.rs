//! Random writes against a model, on a disk that fails. After each fault, every log must be as it
//! was after some write no earlier than the last acknowledged one.
//!
//! `STRATALOG_MODEL_SEEDS=100..2000` runs other seeds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;

use super::power::{Fault, Power};
use super::*;

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    vote: Option<Vote>,
    floor: Option<EntryId>,
    frames: Vec<Frame>,
    state: Option<(EntryId, Bytes)>,
}

impl Model {
    fn of(log: &Log) -> Model {
        Model {
            vote: log.vote(),
            floor: log.floor(),
            frames: all(log),
            state: log.saved_state().unwrap(),
        }
    }

    fn last(&self) -> Option<EntryId> {
        self.frames.last().map(|frame| frame.id).or(self.floor)
    }

    /// Adds frames of all kinds and sizes, with gaps in their offsets.
    fn grow(&mut self, rng: &mut Rng) -> Vec<Frame> {
        let most = [3, 3, 3, 12][rng.usize(..4)];
        let before = self.frames.len();
        for _ in 0..rng.usize(..=most) {
            let last = self.last().unwrap_or(id(0, rng.u64(..5)));
            let record = self.frames.iter().rfind(|frame| frame.count > 0);
            let (end, time) = record.map_or((last.index.0 * 100, last.index.0 * 100), |it| {
                (it.end_offset().0, it.append_time)
            });
            let most = [1, 100, 100, 700, 5000][rng.usize(..5)];
            let mut bytes = vec![0; rng.usize(..most)];
            rng.fill(&mut bytes);
            let mut meta = Bytes::from(bytes);
            let body = Body::new(meta.split_off(meta.len().min(rng.usize(..20))));
            let count = rng.u32(..4);
            self.frames.push(Frame {
                id: id(last.term + u64::from(rng.u8(..10) == 0), last.index.0 + 1),
                kind: FrameKind::Command,
                encoding: rng.u8(..),
                base_offset: Offset(if count > 0 {
                    end + rng.u64(..2)
                } else {
                    rng.u64(..)
                }),
                count,
                append_time: if count > 0 {
                    time + rng.u64(..2)
                } else {
                    rng.u64(..)
                },
                meta,
                body,
            });
        }
        self.frames[before..].to_vec()
    }

    fn any_id(&self, rng: &mut Rng) -> Option<EntryId> {
        rng.choice(&self.frames).map(|frame| frame.id)
    }

    fn new_state(&mut self, rng: &mut Rng) -> Option<(EntryId, Bytes)> {
        let mut bytes = vec![0; [10, 2000][rng.usize(..2)]];
        rng.fill(&mut bytes);
        self.state = Some((self.any_id(rng)?, bytes.into()));
        self.state.clone()
    }
}

/// One log, and all that it has been since the store was opened.
struct Story {
    log: Log,
    history: Vec<Model>,
    committed_end: u64,
    /// The last step whose frames, vote and floor are acknowledged, and the last whose state is.
    acknowledged: Arc<[AtomicUsize; 2]>,
}

impl Story {
    fn begin(log: Log) -> Story {
        Story {
            history: vec![Model::of(&log)],
            log,
            committed_end: 0,
            acknowledged: Arc::default(),
        }
    }

    /// `with_state` says that an earlier large state may not trail this write.
    fn done(&self, with_state: bool) -> Done {
        let (step, acknowledged) = (self.history.len(), self.acknowledged.clone());
        Box::new(move |result| match result {
            Ok(()) => acknowledged[..1 + usize::from(with_state)]
                .iter()
                .for_each(|it| _ = it.fetch_max(step, SeqCst)),
            Err(error) => assert!(
                matches!(error, Error::Failed(_) | Error::Full(_) | Error::Io(_)),
                "{error}"
            ),
        })
    }

    fn step(&mut self, store: &Store, rng: &mut Rng) {
        let mut model = self.history.last().unwrap().clone();
        let log = &self.log.clone();
        match rng.u8(..100) {
            0..50 => log.append(model.grow(rng), self.done(false)),
            50..60 => {
                let from = model
                    .any_id(rng)
                    .map_or(0, |id| id.index.0)
                    .max(self.committed_end);
                model.frames.retain(|frame| frame.id.index.0 < from);
                log.truncate_from(LogIndex(from), self.done(false));
            }
            60..65 => {
                let vote = Vote {
                    term: rng.u64(..),
                    node: rng.u64(..),
                    committed: rng.bool(),
                };
                model.vote = Some(vote);
                log.save_vote(vote, self.done(false));
            }
            65..73 => {
                let Some((at, state)) = model.new_state(rng) else {
                    return;
                };
                log.save_state(at, state, self.done(true));
            }
            73..81 => {
                let Some(committed) = model.any_id(rng) else {
                    return;
                };
                log.set_committed(committed.index);
                self.committed_end = self.committed_end.max(committed.index.0 + 1);
                return;
            }
            81..89 => {
                let keep_from = rng
                    .choice(&model.frames)
                    .map_or(Offset(0), |frame| frame.base_offset);
                let Some(any) = model.any_id(rng) else { return };
                let through = match rng.u8(..8) {
                    0 => id(
                        model.last().unwrap().term,
                        model.last().unwrap().index.0 + 3,
                    ),
                    1 | 2 => any,
                    _ => {
                        let Some(through) = log.releasable(keep_from, any.index) else {
                            return;
                        };
                        if store.shared().check_sound().is_ok() {
                            let mut released = model
                                .frames
                                .iter()
                                .filter(|it| it.id.index <= through.index);
                            assert!(
                                through.index <= any.index
                                    && model.frames.iter().any(|it| it.id == through)
                            );
                            assert!(
                                released.all(|it| it.count == 0 || it.end_offset() <= keep_from)
                            );
                        }
                        through
                    }
                };
                model.frames.retain(|frame| frame.id.index > through.index);
                model.floor = Some(through);
                log.release(through, self.done(true));
            }
            89..92 => {
                let floor = rng.bool().then(|| id(rng.u64(..3), rng.u64(..50)));
                model = Model {
                    vote: model.vote,
                    floor,
                    ..Model::default()
                };
                let Ok(mut staging) = log.stage(floor) else {
                    return;
                };
                if (0..rng.u8(..4)).any(|_| staging.append(&model.grow(rng)).is_err())
                    || rng.u8(..4) == 0
                {
                    return;
                }
                let state = rng.bool().then(|| model.new_state(rng)).flatten();
                let applied_end = state.as_ref().map_or(0, |(at, _)| at.index.0 + 1);
                match log.replace(staging, state) {
                    Err(Error::Full(_) | Error::Io(_)) => return,
                    result => self.done(true)(result),
                }
                let end = model.last().map_or(0, |last| last.index.0 + 1);
                self.committed_end = self.committed_end.max(applied_end).min(end);
            }
            92..94 => {
                model = Model::default();
                self.done(true)(wait(|done| store.delete(log.id(), done)));
                (self.log, self.committed_end) = (store.log(log.id()), 0);
            }
            _ => self.done(false)(wait(|done| log.append(Vec::new(), done))),
        }
        self.history.push(model);
    }

    /// Asks the log what a reader might. An answer counts only if the store took every write.
    fn check_reads(&self, store: &Store, rng: &mut Rng) {
        if store.shared().check_sound().is_err() {
            return;
        }
        let (log, model) = (&self.log, self.history.last().unwrap());
        assert_eq!(
            (log.last(), log.floor(), log.vote()),
            (model.last(), model.floor, model.vote)
        );
        assert_eq!(
            log.first_index(),
            model.frames.first().map(|frame| frame.id.index)
        );
        let terms = model
            .frames
            .chunk_by(|a, b| a.id.term == b.id.term)
            .map(|term| term[0].id);
        assert_eq!(log.term_starts(), terms.collect::<Vec<_>>());
        assert!(log.size() >= contents::bytes_of(&model.frames));

        let max_bytes = [0, 500, 5000, usize::MAX][rng.usize(..4)];
        let limited = |frames: Vec<&Frame>| {
            let mut total = 0;
            let fits = |(at, frame): &(usize, &Frame)| {
                total += frame.encoded_len();
                *at == 0 || total <= max_bytes
            };
            frames
                .into_iter()
                .enumerate()
                .take_while(fits)
                .map(|(_, it)| it.clone())
                .collect::<Vec<_>>()
        };
        let same =
            |cached: Option<Vec<Frame>>, read: Result<Vec<Frame>, Error>, expected: Vec<Frame>| {
                assert!(cached.is_none_or(|cached| cached == expected));
                let (read, ids) = (read.unwrap(), |frames: &[Frame]| {
                    frames.iter().map(|it| it.id).collect::<Vec<_>>()
                });
                assert_eq!(ids(&read), ids(&expected));
                assert!(read == expected);
            };
        let start =
            (model.any_id(rng).unwrap_or_default().index.0 + 1).saturating_sub(rng.u64(..4));
        let range = LogIndex(start)..LogIndex(start + rng.u64(..30));
        let within = || {
            model
                .frames
                .iter()
                .filter(|frame| range.contains(&frame.id.index))
        };
        let expected = limited(within().collect());
        same(
            log.cached_entries(range.clone(), max_bytes),
            log.entries(range.clone(), max_bytes),
            expected,
        );
        let expected = within().map(Frame::without_body).collect();
        same(
            log.cached_headers(range.clone()),
            log.headers(range.clone()),
            expected,
        );

        let with_records: Vec<&Frame> = model
            .frames
            .iter()
            .filter(|frame| frame.count > 0)
            .collect();
        let committed = || {
            with_records
                .iter()
                .copied()
                .filter(|it| it.id.index.0 < self.committed_end)
        };
        let near = rng
            .choice(&with_records)
            .map_or((0, 0), |it| (it.base_offset.0, it.append_time));
        let (from, time) = (
            Offset((near.0 + rng.u64(..5)).saturating_sub(1)),
            near.1 + rng.u64(..2),
        );
        let wanted = || committed().filter(|frame| frame.end_offset() > from);
        same(
            log.cached_records(from, max_bytes),
            log.records(from, max_bytes),
            limited(wanted().collect()),
        );
        same(
            None,
            log.record_headers(from, 3),
            wanted().take(3).map(Frame::without_body).collect(),
        );
        let expected = committed()
            .find(|frame| frame.append_time >= time)
            .map(|frame| frame.base_offset);
        assert_eq!(log.offset_at_time(time), Ok(expected));
    }

    fn check_recovered(&self, log: &Log) {
        assert_eq!(log.damage(), None);
        let found = Model::of(log);
        let [least, least_state] = [0, 1].map(|which| self.acknowledged[which].load(SeqCst));
        let is_found = |step: usize| {
            let model = &self.history[step];
            // A state never runs ahead of the frames, and never trails the release that followed it.
            let since_release = (least_state..=step)
                .rev()
                .take_while(|at| self.history[*at].floor == model.floor);
            (model.vote, model.floor, &model.frames) == (found.vote, found.floor, &found.frames)
                && since_release
                    .into_iter()
                    .any(|at| self.history[at].state == found.state)
        };
        let outline = |model: &Model| {
            (
                model.vote,
                model.floor,
                model.last(),
                model.state.as_ref().map(|(at, state)| (*at, state.len())),
            )
        };
        assert!(
            (least..self.history.len()).any(is_found),
            "found {:?}, with {least} and {least_state} acknowledged of {:?}",
            outline(&found),
            self.history
                .iter()
                .map(outline)
                .enumerate()
                .skip(least_state)
                .collect::<Vec<_>>()
        );
    }
}

fn run(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let dir = tempfile::tempdir().unwrap();
    let power = Power::new(dir.path());
    let mut stories: Vec<Story> = Vec::new();
    for _ in 0..5 {
        let options = Options {
            segment_bytes: [1, 2000, 20_000, 1 << 20][rng.usize(..4)],
            bulk_bytes: [200, 3000, 1 << 20][rng.usize(..3)],
            journal_bytes: [4 << 10, 64 << 10][rng.usize(..2)],
            scrub_bytes_per_second: [0, 1 << 30][rng.usize(..2)],
            scrub_pause: Duration::from_millis(5),
            ..tiny()
        };
        if rng.u8(..4) == 0 {
            power.strike(rng.u64(..20), Fault::Dead);
            drop(power.open(options.clone()));
            power.heal();
            power.cut(rng);
        }
        let store = power.open(options).unwrap();
        stories
            .iter()
            .for_each(|story| story.check_recovered(&store.log(story.log.id())));
        stories = (0..3)
            .map(|log| Story::begin(store.log(LogId(log))))
            .collect();

        let fault = [
            Fault::Dead,
            Fault::Dead,
            Fault::Once,
            Fault::Full(rng.u64(1..4)),
        ][rng.usize(..4)];
        power.strike(rng.u64(..200), fault);
        for _ in 0..rng.usize(..150) {
            let story = &mut stories[rng.usize(..3)];
            story.step(&store, rng);
            story.check_reads(&store, rng);
            assert_eq!(story.log.damage(), None);
        }
        if rng.u8(..4) > 0 {
            power.strike(rng.u64(..10), Fault::Dead);
        }
        store.close();
        power.heal();
        if rng.u8(..4) > 0 {
            power.cut(rng);
        }
    }

    let store = power.open(tiny()).unwrap();
    for story in &stories {
        story.check_recovered(&store.log(story.log.id()));
        wait(|done| store.delete(story.log.id(), done)).unwrap();
    }
    assert_eq!((store.logs(), log_files(dir.path())), (vec![], vec![]));
}

#[test]
fn a_log_is_always_as_its_model_was() {
    let seeds = std::env::var("STRATALOG_MODEL_SEEDS").unwrap_or("0..25".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        run(seed);
    }
}
