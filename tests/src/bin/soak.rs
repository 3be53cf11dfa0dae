//! Runs many rounds of the fault suite. `make soak` starts it.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use stratalog_tests::faults::{Calls, Fault, Plan, Report, Round, Settings};

/// Runs seeded rounds of faults against real processes, and checks what clients saw
#[derive(Parser)]
struct Soak {
    /// The seed of the first round; each later round has the next [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 200)]
    rounds: u64,
    /// How many rounds run at once
    #[arg(long, default_value_t = 4)]
    parallel: usize,
    /// Begin no round after this long, such as 10m
    #[arg(long, value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn main() -> ExitCode {
    let soak = Soak::parse();
    thread::spawn(note_interrupt);
    let first = soak.seed.unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    let (next, began) = (AtomicU64::new(first), Instant::now());
    let next_plan = || {
        let seed = next.fetch_add(1, Relaxed);
        let is_late = soak.time_limit.is_some_and(|limit| began.elapsed() > limit);
        let goes_on = seed - first < soak.rounds && !is_late && !INTERRUPTED.load(Relaxed);
        goes_on.then(|| Plan::new(seed, &soak.settings))
    };
    let mut totals = Totals::default();
    thread::scope(|scope| {
        let (sender, reports) = mpsc::channel();
        for sender in vec![sender; soak.parallel] {
            scope.spawn(move || {
                while let Some(plan) = next_plan() {
                    let round = Round::new(plan).unwrap_or_else(|why| {
                        panic!("power-loss, power-loss-all and full-disk need root: {why}")
                    });
                    sender.send(round.run()).expect("reports are read");
                }
            });
        }
        // A terminal's interrupt also stops the nodes, so what is found after it means nothing.
        for report in reports.iter().filter(|_| !INTERRUPTED.load(Relaxed)) {
            println!("{report}");
            totals.add(&report);
        }
    });
    totals.print(began.elapsed());
    ExitCode::from(u8::from(!totals.failed.is_empty()))
}

/// Lets the rounds that have begun end, so that they unmount their disks.
#[tokio::main(flavor = "current_thread")]
async fn note_interrupt() {
    tokio::signal::ctrl_c().await.expect("a signal handler");
    INTERRUPTED.store(true, Relaxed);
    eprintln!("ending the rounds that have begun");
}

#[derive(Default)]
struct Totals {
    rounds_by_size: BTreeMap<u32, u64>,
    strikes: BTreeMap<Fault, u64>,
    calls: Calls,
    failed: Vec<u64>,
}

impl Totals {
    fn add(&mut self, report: &Report) {
        *self.rounds_by_size.entry(report.plan.nodes).or_default() += 1;
        for fault in report.plan.faults() {
            *self.strikes.entry(fault).or_default() += 1;
        }
        self.calls += report.calls;
        if !report.anomalies.is_empty() {
            self.failed.push(report.plan.seed);
        }
    }

    fn print(&self, took: Duration) {
        let sizes = self.rounds_by_size.iter();
        let sizes = Vec::from_iter(sizes.map(|(size, rounds)| format!("{rounds} on {size} nodes")));
        println!("\nrounds: {}, in {took:.0?}", sizes.join(", "));
        let strikes = self.strikes.iter();
        let strikes = Vec::from_iter(strikes.map(|(fault, count)| format!("{count} {fault}")));
        println!("faults: {}", strikes.join(", "));
        let Calls {
            succeeded,
            failed,
            unknown,
        } = self.calls;
        println!("calls: {succeeded} succeeded, {failed} failed, {unknown} unknown");
        println!("seeds with anomalies: {:?}", self.failed);
    }
}
