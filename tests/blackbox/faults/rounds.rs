//! Rounds of the fault suite, with every workload. `make soak` runs many more.

use stratalog_tests::did_not_run;
use stratalog_tests::faults::Fault::{self, *};
use stratalog_tests::faults::{Episode, Plan, Round, Settings};

fn round(nodes: u32, episodes: &[&[Fault]]) {
    // One is work enough for two cores.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    let episode = |faults: &&[Fault]| Episode {
        faults: faults.to_vec(),
        lasts: std::time::Duration::from_millis(1800),
    };
    let plan = Plan {
        seed: episodes[0][0] as u64,
        nodes,
        episodes: episodes.iter().map(episode).collect(),
        // Slow enough for debug builds.
        settings: Settings {
            pace_ms: 500,
            ..Settings::default()
        },
    };
    let report = match Round::new(plan) {
        Ok(round) => round.run(),
        Err(why) => return did_not_run(format!("it needs root, to mount a disk image: {why}")),
    };
    let (anomalies, evidence) = (report.anomalies, report.evidence);
    assert!(anomalies.is_empty(), "{anomalies:#?}\nsee {evidence:?}");
    assert!(report.calls.succeeded > 0);
}

#[test]
fn processes_and_the_network() {
    round(
        3,
        &[
            &[Kill, SlowLink],
            &[Cut, DropReplies],
            &[Pause, PairCut],
            &[OneWayCut, ClockStep, AddPartitions],
        ],
    );
}

#[test]
fn disks() {
    round(
        3,
        &[
            &[PowerLoss, FullDisk],
            &[FailedWrite, FlipBits],
            &[SlowDisk, PowerLossAll],
            &[FailedSync, TruncateFile, RemoveFile],
        ],
    );
}

#[test]
fn members_of_five() {
    round(5, &[&[Join, Wipe], &[Drain, Remove], &[RollingRestart]]);
}
