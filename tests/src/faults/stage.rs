//! What a workload has to work with: clients, the history, and the phases of its round.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use stratalog_client::v1::{self, ErrorReason};
use stratalog_client::{Client, Error};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::check::{Anomaly, Kind, Log, Outcome};
use super::history::History;
use super::plan::{Fault, Plan};

/// How long a plain stub waits for an answer during the faults, before it tries elsewhere.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it waits once nothing but a loaded machine could hold the answer up.
pub const HEALED_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough to outlast most faults.
pub const TRIES: u32 = 30;
/// How long a healed cluster may take over one step.
pub const RECOVERY: Duration = crate::PATIENCE;

/// What was found, or what kept the search from finishing.
pub type Findings = Result<Vec<Anomaly>, Anomaly>;

/// Calls `$method` of a generated `$stub` on the channel that it is given.
macro_rules! stub {
    ($stub:ident, $method:ident, $request:expr) => {
        |channel| {
            let request = $request.clone();
            async move { $stub::new(channel).$method(request).await }
        }
    };
}
pub(super) use stub;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Faults,
    Settling,
    Healed,
}

#[derive(Clone)]
pub struct Stage {
    pub client: Client,
    /// Who is acting, in the history.
    pub name: String,
    shared: Arc<Shared>,
}

struct Shared {
    history: Arc<History>,
    rng: Mutex<Rng>,
    nodes: Mutex<BTreeMap<u32, Channel>>,
    topics: Mutex<Vec<String>>,
    phase: Mutex<Phase>,
    clock_error: Duration,
    pace_ms: u64,
}

impl Stage {
    pub fn new(client: Client, history: Arc<History>, plan: &Plan) -> Self {
        // A node whose clock is wrong takes the time from its peers, over the network.
        let steps_clocks = plan.faults().any(|fault| fault == Fault::ClockStep);
        let shared = Arc::new(Shared {
            history,
            rng: Mutex::new(Rng::with_seed(!plan.seed)),
            clock_error: Duration::from_millis(if steps_clocks { 500 } else { 2 }),
            nodes: Mutex::default(),
            topics: Mutex::default(),
            phase: Mutex::new(Phase::Faults),
            pace_ms: plan.settings.pace_ms,
        });
        let name = String::new();
        Self {
            client,
            name,
            shared,
        }
    }

    /// The same stage for another actor, whose name follows this one's.
    pub fn actor(&self, name: impl Display) -> Self {
        let name = format!("{}.{name}", self.name);
        let name = name.trim_start_matches('.').into();
        Self {
            name,
            ..self.clone()
        }
    }

    pub fn rng(&self) -> Rng {
        self.shared.rng.lock().fork()
    }

    pub fn note(&self, what: impl Display) {
        self.shared.history.note(&self.name, what);
    }

    /// Puts a finished call in the history.
    pub fn record(&self, outcome: Outcome, call: impl Debug) {
        self.shared.history.count(outcome);
        self.note(format_args!("{call:?}"));
    }

    pub fn keep_log(&self, topic: &str, log: &Log) {
        self.shared.history.keep_log(topic, log);
    }

    pub fn add_node(&self, id: u32, channel: Channel) {
        self.shared.nodes.lock().insert(id, channel);
    }

    pub fn any_node(&self) -> (u32, Channel) {
        let nodes = self.shared.nodes.lock();
        let (id, channel) = self.rng().choice(&*nodes).expect("there are nodes");
        (*id, channel.clone())
    }

    pub fn any_compression(&self) -> v1::Compression {
        use v1::Compression::{Lz4, None, Zstd};
        [None, Lz4, Zstd][self.rng().usize(..3)]
    }

    /// Creates a topic that the nemesis may add partitions to, changing its compression as it does.
    pub async fn create_topic(&self, name: &str, partitions: u32) -> Result<(), Error> {
        let request = v1::CreateTopicRequest {
            name: name.into(),
            partitions,
            compression: self.any_compression().into(),
            ..Default::default()
        };
        self.client.create_topic(request).await?;
        self.shared.topics.lock().push(name.into());
        Ok(())
    }

    pub fn topics(&self) -> Vec<String> {
        self.shared.topics.lock().clone()
    }

    /// Whether the faults are over, and the cluster says that it is whole again.
    pub fn is_healed(&self) -> bool {
        self.phase() == Phase::Healed
    }

    fn phase(&self) -> Phase {
        *self.shared.phase.lock()
    }

    pub fn enter(&self, phase: Phase) {
        self.actor("round").note(format_args!("{phase:?}"));
        *self.shared.phase.lock() = phase;
    }

    /// The pause between an actor's calls. Rounds mostly wait, so that many can run at once.
    pub async fn pace(&self) {
        let slowdown = if self.phase() == Phase::Settling {
            4
        } else {
            1
        };
        let pause = self.rng().u64(..=self.shared.pace_ms * slowdown);
        sleep(Duration::from_millis(pause)).await;
    }

    /// How many tries to give a call. Some are given up at once, and leave their outcome unknown.
    pub fn patience(&self) -> u32 {
        if self.rng().u8(..4) > 0 { TRIES } else { 1 }
    }

    /// How far the cluster's clock may be from the true one.
    pub fn clock_error(&self) -> Duration {
        self.shared.clock_error
    }

    /// The answer of a stub, unless its caller would have given up.
    pub async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        match self.phase() {
            Phase::Faults => within(ANSWER_TIMEOUT, answer).await,
            _ => within(HEALED_ANSWER_TIMEOUT, answer).await,
        }
    }

    /// One try at any node.
    pub async fn try_once<T, Call>(&self, call: impl Fn(Channel) -> Call) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let (node, channel) = self.any_node();
        let answer = self.in_time(call(channel)).await.map(Response::into_inner);
        answer.inspect_err(|error| self.note(format_args!("node {node} says {error:?}")))
    }

    /// Up to `tries` tries, for as long as the errors say that another is safe. The last error has
    /// an unknown outcome if an earlier try may have had any effect.
    pub async fn try_often<T, Call>(
        &self,
        tries: u32,
        call: impl Fn(Channel) -> Call,
    ) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let mut answer = self.try_once(&call).await;
        for _ in 1..tries {
            let is_doubtful = match &answer {
                Err(error) if error.is_retry_safe() => had_effect(error),
                _ => break,
            };
            self.pace().await;
            answer = match self.try_once(&call).await {
                Err(error) if is_doubtful => Err(error.outcome_unknown()),
                answer => answer,
            };
        }
        answer
    }

    /// Checks until nothing is found that waiting could mend.
    pub async fn converge<Check>(&self, mut check: impl FnMut() -> Check) -> Findings
    where
        Check: Future<Output = Findings>,
    {
        let began = Instant::now();
        loop {
            let found = check().await?;
            if !found.iter().any(|found| found.kind.may_pass()) || began.elapsed() > RECOVERY {
                return Ok(found);
            }
            sleep(Duration::from_millis(50) + began.elapsed() / 4).await;
        }
    }

    /// Asks `probe` until it has no complaint, and otherwise reports its last one.
    pub async fn eventually<T, Probe>(&self, mut probe: impl FnMut() -> Probe) -> Result<T, Anomaly>
    where
        Probe: Future<Output = Result<T, Anomaly>>,
    {
        let began = Instant::now();
        loop {
            match probe().await {
                Err(_) if began.elapsed() < RECOVERY => self.pace().await,
                outcome => return outcome,
            }
        }
    }
}

/// Whether a call that failed may have done something all the same.
pub fn had_effect(error: &Error) -> bool {
    error.is_outcome_unknown() || !error.stored().is_empty()
}

pub async fn within<T>(
    limit: Duration,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T, Error> {
    match timeout(limit, answer).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Error::new(ErrorReason::Unavailable, "no answer").outcome_unknown()),
    }
}

/// Outside the faults, every call must succeed.
impl From<Error> for Anomaly {
    fn from(error: Error) -> Self {
        Kind::NoProgress.because(format!("a call failed: {error:?}"))
    }
}
