//! Many requests in flight from one producer to one log, stored in the order they were pushed.
//!
//! Each try names the request before it that is still unanswered, and the log refuses it with
//! `OutOfOrder` unless that one is stored. So nothing overtakes, whatever happens to connections
//! and leaders. After a failure the tries still out are left to finish, and what they did not
//! store is sent again in order. A request that fails for good does not stop those behind it,
//! unless it is pushed for a client that has yet to hear of that and might send it again.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use stratalog_api::Error;
use stratalog_api::v1::ErrorReason;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::retry::{Backoff, Failures};

type Outcome = Result<Box<dyn Any + Send>, Error>;
type Attempt = Box<dyn FnMut(Option<u64>) -> BoxFuture<'static, Outcome> + Send>;

/// The requests of one producer to one log. They are seen through even if it is dropped.
#[derive(Clone, Debug)]
pub struct Pipeline {
    requests: mpsc::UnboundedSender<Request>,
    unanswered: Arc<AtomicUsize>,
    timeout: Duration,
}

impl Pipeline {
    /// Starts a pipeline on the current tokio runtime. Each request gets `timeout` from its push.
    pub fn new(timeout: Duration) -> Self {
        let (requests, pushed) = mpsc::unbounded_channel();
        let queue = Queue::default();
        let unanswered = queue.unanswered.clone();
        tokio::spawn(queue.run(pushed));
        Self {
            requests,
            unanswered,
            timeout,
        }
    }

    /// Takes the next place in the order at once; the future only brings the answer. The caller
    /// bounds how much it pushes.
    ///
    /// `attempt` makes one try, given the sequence that must be stored before it. Tries are made
    /// and first polled in push order, so one should be on its way before it first waits.
    ///
    /// `untold` lives until a client is told the outcome. If the request fails for a cause that may
    /// pass, so do all that are pushed by then: should the answers be lost, the client would send
    /// it again, and it would be stored after them.
    pub fn push<T, Try, F>(
        &self,
        sequence: u64,
        untold: Option<Weak<()>>,
        mut attempt: F,
    ) -> impl Future<Output = Result<T, Error>> + Send + use<T, Try, F>
    where
        T: Send + 'static,
        Try: Future<Output = Result<T, Error>> + Send + 'static,
        F: FnMut(Option<u64>) -> Try + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let erase = |value: T| Box::new(value) as Box<dyn Any + Send>;
        self.unanswered.fetch_add(1, Ordering::SeqCst);
        // It fails only while the runtime shuts down, which the answer reports.
        let _ = self.requests.send(Request {
            sequence,
            untold,
            attempt: Box::new(move |previous| attempt(previous).map_ok(erase).boxed()),
            answer,
            deadline: Instant::now() + self.timeout,
            number: 0,
            round: None,
            failures: Failures::default(),
            barred: None,
        });
        async move {
            let stopped =
                |_| Error::new(ErrorReason::Unavailable, "shutting down").outcome_unknown();
            let value = answered.await.map_err(stopped)??;
            Ok(*value.downcast().expect("a request's answer has its type"))
        }
    }

    /// Whether every request has been answered.
    pub fn is_idle(&self) -> bool {
        self.unanswered.load(Ordering::SeqCst) == 0
    }
}

struct Request {
    sequence: u64,
    untold: Option<Weak<()>>,
    attempt: Attempt,
    answer: oneshot::Sender<Outcome>,
    deadline: Instant,
    /// Its place in the push order. Sequences cannot serve: a caller may push one twice.
    number: u64,
    /// The round of its try, while one is out.
    round: Option<u64>,
    failures: Failures,
    /// It is behind a failure that it must not pass.
    barred: Option<Error>,
}

/// A try that ended, with no outcome if its request's time ran out.
struct Ended {
    number: u64,
    had_previous: bool,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    pushes: u64,
    /// What new requests fail with, while the client of an earlier failure is untold.
    barrier: Option<(Error, Weak<()>)>,
    /// How many requests at the front have a try out in this round.
    started: usize,
    /// A failure ends a round. Tries of earlier rounds may be doomed, so none is started behind one.
    round: u64,
    paused_until: Option<Instant>,
    backoff: Backoff,
    unanswered: Arc<AtomicUsize>,
}

impl Queue {
    async fn run(mut self, mut pushed: mpsc::UnboundedReceiver<Request>) {
        let mut tries = FuturesUnordered::new();
        loop {
            let paused_until = self.paused_until;
            tokio::select! {
                biased;
                Some(ended) = tries.next() => self.end_try(ended),
                Some(()) = sleep_if_some(paused_until) => self.paused_until = None,
                Some(request) = pushed.recv() => self.enter(request),
                else => return,
            }
            while let Some(started) = self.start_next() {
                tries.push(started);
            }
        }
    }

    fn enter(&mut self, mut request: Request) {
        self.barrier
            .take_if(|(_, untold)| untold.strong_count() == 0);
        request.barred = self.barrier.as_ref().map(|(error, _)| error.clone());
        self.pushes += 1;
        request.number = self.pushes;
        self.requests.push_back(request);
    }

    fn start_next(&mut self) -> Option<impl Future<Output = Ended> + use<>> {
        loop {
            let next = self.requests.get(self.started)?;
            if next.round.is_some() || self.paused_until.is_some() {
                return None;
            }
            match &next.barred {
                Some(error) => {
                    let error = next.failures.refused(error.clone());
                    self.answer(self.started, Err(error));
                }
                _ if next.deadline > Instant::now() => break,
                _ => self.fail(self.started, next.failures.timed_out()),
            }
        }
        let before = self.started.checked_sub(1);
        let previous = before.map(|place| self.requests[place].sequence);
        let request = &mut self.requests[self.started];
        self.started += 1;
        request.round = Some(self.round);
        let number = request.number;
        let attempt = timeout_at(request.deadline, (request.attempt)(previous));
        Some(attempt.map(move |outcome| Ended {
            number,
            had_previous: previous.is_some(),
            outcome: outcome.ok(),
        }))
    }

    fn end_try(&mut self, ended: Ended) {
        let place = (self.requests).partition_point(|request| request.number < ended.number);
        let request = &mut self.requests[place];
        let error = match ended.outcome {
            Some(Ok(value)) => {
                self.backoff = Backoff::default();
                return self.answer(place, Ok(value));
            }
            Some(Err(error)) if error.is_retry_safe() => {
                // One that only waits for its predecessor needs no pause of its own.
                let is_early = ended.had_previous && error.reason() == ErrorReason::OutOfOrder;
                request.failures.note(error);
                if request.round.take() == Some(self.round) {
                    self.round += 1;
                    self.started = 0;
                }
                if place == 0 && !is_early {
                    let pause = self.backoff.next_pause();
                    self.paused_until = (!pause.is_zero()).then(|| Instant::now() + pause);
                }
                return;
            }
            Some(Err(error)) => request.failures.refused(error),
            None => {
                request.failures.note_unanswered();
                request.failures.timed_out()
            }
        };
        self.fail(place, error);
    }

    fn fail(&mut self, place: usize, error: Error) {
        use ErrorReason::{BacklogFull, DiskFull};
        if (error.is_retry_safe() || matches!(error.reason(), DiskFull | BacklogFull))
            && self.requests[place].barred.is_none()
            && let Some(untold) = self.requests[place].untold.take()
        {
            let message = format!("an earlier request failed: {}", error.message());
            let barred = Error::new(error.reason(), message);
            for behind in self.requests.range_mut(place + 1..) {
                behind.barred = Some(barred.clone());
            }
            self.barrier = Some((barred, untold));
        }
        self.answer(place, Err(error));
    }

    fn answer(&mut self, place: usize, outcome: Outcome) {
        if let Some(request) = self.requests.remove(place) {
            self.started -= usize::from(place < self.started);
            self.unanswered.fetch_sub(1, Ordering::SeqCst);
            // The caller need not wait for its answer.
            let _ = request.answer.send(outcome);
        }
    }
}

async fn sleep_if_some(until: Option<Instant>) -> Option<()> {
    sleep_until(until?).await;
    Some(())
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::sync::Mutex;

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// A log behind a network that delays, reorders and loses requests and answers.
    async fn append(
        log: Arc<Mutex<Vec<u64>>>,
        mut random: fastrand::Rng,
        sequence: u64,
        previous: Option<u64>,
    ) -> Result<usize, Error> {
        let lost = Error::new(ErrorReason::Unavailable, "lost").outcome_unknown();
        sleep(Duration::from_millis(random.u64(..3))).await;
        if random.u8(..8) == 0 {
            return Err(lost);
        }
        if sequence == 13 {
            return Err(Error::new(ErrorReason::DiskFull, "full"));
        }
        let offset = {
            let mut log = log.lock().unwrap();
            if !log.contains(&sequence) {
                if previous.is_some_and(|previous| !log.contains(&previous)) {
                    return Err(Error::new(ErrorReason::OutOfOrder, "early"));
                }
                log.push(sequence);
            }
            log.iter().position(|stored| *stored == sequence).unwrap()
        };
        sleep(Duration::from_millis(random.u64(..3))).await;
        if random.u8(..8) == 0 {
            Err(lost)
        } else {
            Ok(offset)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn requests_are_stored_once_and_in_order_over_a_bad_network() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let log = Arc::new(Mutex::new(Vec::new()));
            let pipeline = Pipeline::new(Duration::from_secs(60));
            let mut answers = Vec::new();
            for sequence in 0..30 {
                sleep(Duration::from_millis(random.u64(..2))).await;
                let (log, mut random) = (log.clone(), random.fork());
                answers.push(pipeline.push(sequence, None, move |previous| {
                    append(log.clone(), random.fork(), sequence, previous)
                }));
            }
            let mut answers = join_all(answers).await;
            assert!(pipeline.is_idle());
            assert_eq!(
                answers.remove(13).unwrap_err().reason(),
                ErrorReason::DiskFull
            );
            assert_eq!(answers, Vec::from_iter((0..29).map(Ok)), "seed {seed}");
            let expected = Vec::from_iter((0..30).filter(|sequence| *sequence != 13));
            assert_eq!(*log.lock().unwrap(), expected, "seed {seed}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn tries_overlap_and_silence_ends_as_an_unknown_outcome() {
        let pipeline = Pipeline::new(Duration::from_secs(5));
        let silent = pipeline.push(7, None, |_| pending::<Result<(), Error>>());
        assert_eq!(
            pipeline.push(9, None, |previous| ready(Ok(previous))).await,
            Ok(Some(7))
        );
        assert!(!pipeline.is_idle());
        assert!(silent.await.unwrap_err().is_outcome_unknown());
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_passes_a_failure_until_its_client_is_told() {
        let pipeline = Pipeline::new(Duration::from_secs(5));
        let log = Arc::new(Mutex::new(Vec::new()));
        let push = |sequence, untold: &Arc<()>| {
            let (log, mut random) = (log.clone(), fastrand::Rng::with_seed(sequence));
            let attempt = move |previous| append(log.clone(), random.fork(), sequence, previous);
            let answer = pipeline.push(sequence, Some(Arc::downgrade(untold)), attempt);
            answer.map_err(|error| error.reason())
        };
        let (failing, others) = (Arc::new(()), Arc::new(()));
        let answers = join_all([push(12, &others), push(13, &failing), push(14, &others)]).await;
        let full = Err(ErrorReason::DiskFull);
        assert_eq!(answers, [Ok(0), full, full]);
        assert_eq!(push(15, &others).await, full);
        drop(failing);
        assert_eq!(push(16, &others).await, Ok(1));
        assert_eq!(*log.lock().unwrap(), [12, 16]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_refusal_is_reported_to_every_request() {
        let pipeline = Pipeline::new(Duration::from_secs(5));
        let refusal = Error::new(ErrorReason::Unavailable, "no majority");
        let answers = (0..3).map(|sequence| {
            let refusal = refusal.clone();
            pipeline.push(sequence, None, move |_| {
                ready(Err::<(), _>(refusal.clone()))
            })
        });
        assert_eq!(join_all(answers).await, vec![Err(refusal); 3]);
    }
}
