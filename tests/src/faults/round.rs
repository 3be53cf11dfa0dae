//! One round, from an empty cluster to its verdict.

use std::fmt;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use super::check::{self, Anomaly, Kind};
use super::health::read_replicas;
use super::history::{Calls, History};
use super::nemesis::Nemesis;
use super::plan::{Fault, Plan, name_of};
use super::stage::{Phase, RECOVERY, Stage};
use crate::{Rig, repository};

const ANOMALIES_SHOWN: usize = 8;

pub struct Round {
    plan: Plan,
    rig: Rig,
    history: Arc<History>,
}

pub struct Report {
    pub plan: Plan,
    pub anomalies: Vec<Anomaly>,
    pub calls: Calls,
    pub took: Duration,
    /// Where the history and the nodes' logs are, if they were kept.
    pub evidence: Option<PathBuf>,
}

impl Round {
    /// A round that is ready to run, or why this machine cannot give it disks.
    pub fn new(plan: Plan) -> Result<Self, String> {
        let rig = Rig::new(plan.nodes, plan.faults().any(Fault::needs_disks))?;
        let history = Arc::default();
        Ok(Self { plan, rig, history })
    }

    pub fn run(mut self) -> Report {
        let began = Instant::now();
        let mut anomalies = Vec::new();
        // The harness panics when a node neither starts nor stops.
        let played = catch_unwind(AssertUnwindSafe(|| self.play(&mut anomalies)));
        let stuck = |_| Err(Kind::NoProgress.because("the harness gave up, as printed above"));
        anomalies.extend(played.unwrap_or_else(stuck).err());
        for node in self.rig.cluster.nodes() {
            let log = node.log();
            let panic = log.lines().find(|line| line.contains("panicked at"));
            let crash = |line| Kind::Crash.because(format!("node {}: {line}", node.id()));
            anomalies.extend(panic.map(crash));
        }
        let keeps = self.plan.settings.keep || !anomalies.is_empty();
        let evidence = keeps.then(|| self.keep_evidence(&anomalies));
        // Dropping the cluster reports a node's panic once more.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.rig)));
        Report {
            plan: self.plan,
            anomalies,
            calls: self.history.calls(),
            took: began.elapsed(),
            evidence,
        }
    }

    /// Adds what it finds to `anomalies`. One that keeps the round from going on is the error.
    fn play(&mut self, anomalies: &mut Vec<Anomaly>) -> Result<(), Anomaly> {
        let (rig, plan) = (&mut self.rig, &self.plan);
        rig.cluster.start_all();
        let stage = Stage::new(rig.client(), self.history.clone(), plan);
        (rig.ids().into_iter()).for_each(|id| stage.add_node(id, rig.channel(id)));
        let runtime = rig.runtime().handle().clone();
        let workloads = &plan.settings.workloads;
        let prepared = workloads
            .iter()
            .map(|each| each.prepare(stage.actor(name_of(each))));
        let prepared = runtime.block_on(try_join_all(prepared))?;
        let running = Vec::from_iter(prepared.into_iter().map(|work| runtime.spawn(work)));

        let mut nemesis = Nemesis::new(rig, stage.actor("nemesis"), plan.seed);
        (plan.episodes.iter()).for_each(|episode| nemesis.play(episode));
        stage.enter(Phase::Settling);
        let settled = nemesis.settle();
        anomalies.append(&mut nemesis.crashes);
        settled?;
        stage.enter(Phase::Healed);

        let finishing = running
            .into_iter()
            .map(async |work| timeout(RECOVERY * 2, work).await);
        for (workload, end) in workloads.iter().zip(runtime.block_on(join_all(finishing))) {
            let found = match end {
                Ok(Ok(found)) => found.unwrap_or_else(|anomaly| vec![anomaly]),
                unfinished => vec![Kind::NoProgress.because(format!("{unfinished:?}"))],
            };
            anomalies.extend(
                found
                    .into_iter()
                    .map(|anomaly| anomaly.of(&name_of(workload))),
            );
        }

        // Reading a replica may be what finds its damage, and starts its repair.
        stage.actor("round").note("the replicas are compared");
        let began = Instant::now();
        let replicas = loop {
            match read_replicas(nemesis.rig, &stage.client) {
                Err(why) if began.elapsed() < RECOVERY => {
                    stage.actor("round").note(why);
                    nemesis.settle()?;
                }
                replicas => break replicas?,
            }
        };
        anomalies.append(&mut nemesis.crashes);
        anomalies.extend(check::replicas(&replicas));
        Ok(())
    }

    fn keep_evidence(&self, anomalies: &[Anomaly]) -> PathBuf {
        let directory = repository().join(format!("target/soak/seed-{}", self.plan.seed));
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).expect("room for the evidence");
        let keep = |name: &str, text: String| {
            fs::write(directory.join(name), text).expect("room for the evidence");
        };
        let lines = anomalies.iter().map(|anomaly| format!("{anomaly}\n"));
        keep("anomalies", lines.collect());
        keep("history", self.history.text());
        for node in self.rig.cluster.nodes() {
            keep(&format!("node-{}.log", node.id()), node.log());
        }
        let script = "stratalog cluster status
            for topic in $(stratalog topic list -o json | grep -o '\"name\":\"[^\"]*' | cut -d'\"' -f4)
            do stratalog topic describe $topic; done";
        // A broken cluster could keep each command waiting.
        let status = self
            .rig
            .cluster
            .shell("timeout 30 bash -c \"$0\" || true")
            .arg(script)
            .run();
        let printed = String::from_utf8_lossy(&status.stdout).into_owned();
        keep("status", printed + &status.stderr);
        directory
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, took, .. } = self;
        let Some(evidence) = self
            .evidence
            .as_ref()
            .filter(|_| !self.anomalies.is_empty())
        else {
            return write!(formatter, "ok      {plan} ({took:.1?})");
        };
        writeln!(formatter, "FAILED  {plan} ({took:.1?})")?;
        for anomaly in self.anomalies.iter().take(ANOMALIES_SHOWN) {
            writeln!(formatter, "  {anomaly}")?;
        }
        let (count, evidence) = (self.anomalies.len(), evidence.display());
        writeln!(formatter, "  {count} in all; see {evidence}")?;
        let (seed, settings) = (plan.seed, &plan.settings);
        let flags = format!("--seed {seed} --rounds 1{settings}");
        write!(formatter, "  to repeat it: make soak SOAK='{flags}'")
    }
}
