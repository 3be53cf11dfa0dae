//! Strikes a cluster with faults, and heals it.
//!
//! Any fault may follow any other. Only what the broker does not promise to survive is ruled out:
//! one node alone ever loses stored data, and only a minority has wrong clocks.

mod operator;
mod supervisor;

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::task::JoinHandle;

use super::check::{Anomaly, Kind};
use super::health::unrest;
use super::plan::{Episode, Fault};
use super::stage::{RECOVERY, Stage};
use crate::{CLIENTS, Damage, Flow, Rig, Signal, files_under};

const HOUR: i64 = 3600;

pub struct Nemesis<'a> {
    pub rig: &'a mut Rig,
    stage: Stage,
    rng: Rng,
    /// The node whose files may be harmed.
    victim: u32,
    /// The node that may be removed.
    doomed: u32,
    /// The nodes whose clocks may be wrong.
    unpunctual: Vec<u32>,
    is_removing: bool,
    is_damaged: bool,
    is_healed: bool,
    /// The nodes whose present process has met a failing disk, and so may stop.
    excused: BTreeSet<u32>,
    /// The nodes whose replies are held, to be dropped.
    muted: Vec<u32>,
    partitions_added: u32,
    /// An operator's commands, which are repeated until the cluster takes them.
    commands: Vec<JoinHandle<()>>,
    pub crashes: Vec<Anomaly>,
}

impl<'a> Nemesis<'a> {
    pub fn new(rig: &'a mut Rig, stage: Stage, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed.rotate_left(32));
        let mut ids = rig.ids();
        rng.shuffle(&mut ids);
        Self {
            victim: ids[0],
            doomed: ids[1],
            unpunctual: rng.choose_multiple(ids.iter().copied(), (ids.len() - 1) / 2),
            rig,
            stage,
            rng,
            is_removing: false,
            is_damaged: false,
            is_healed: true,
            excused: BTreeSet::new(),
            muted: Vec::new(),
            partitions_added: 0,
            commands: Vec::new(),
            crashes: Vec::new(),
        }
    }

    pub fn play(&mut self, episode: &Episode) {
        self.is_healed = false;
        // No store can be made on a disk that is full from the start.
        if [Fault::Wipe, Fault::FullDisk]
            .iter()
            .all(|fault| episode.faults.contains(fault))
        {
            self.excused.insert(self.victim);
        }
        for &fault in &episode.faults {
            sleep(self.millis(0..500));
            self.reap();
            self.strike(fault);
        }
        sleep(episode.lasts / 2);
        // What one fault has stopped may have to start under the other.
        if episode.faults.len() > 1 && self.rng.bool() {
            self.restart_stopped();
        }
        sleep(episode.lasts / 2);
        self.heal();
        // At times the next fault finds nodes that are still starting.
        if self.rng.u8(..4) > 0 {
            self.rig
                .ids()
                .into_iter()
                .for_each(|id| self.await_ready(id));
        }
    }

    /// Waits until the healed cluster has done all that it was told, and is at rest.
    pub fn settle(&mut self) -> Result<(), Anomaly> {
        let began = Instant::now();
        let mut members = self.rig.ids();
        members.retain(|&id| !self.is_leaving(id));
        loop {
            self.restart_stopped();
            let unrest = match self.commands.iter().all(JoinHandle::is_finished) {
                true => unrest(self.rig, &members),
                false => Some("an operator's command is still refused".into()),
            };
            match unrest {
                None => return Ok(()),
                Some(why) if began.elapsed() > RECOVERY => {
                    return Err(Kind::NoProgress.because(why));
                }
                Some(_) => sleep(Duration::from_millis(250)),
            }
        }
    }

    fn strike(&mut self, fault: Fault) {
        let ids = self.rig.ids();
        let one = ids[self.rng.usize(..ids.len())];
        let others = Vec::from_iter(ids.iter().copied().filter(|&id| id != one));
        // Mostly one node, and otherwise any number of them.
        let count = if self.rng.u8(..3) > 0 { 0 } else { ids.len() };
        let count = self.rng.usize(..=count).min(others.len());
        let mut some = self.rng.choose_multiple(others.iter().copied(), count);
        some.insert(0, one);
        let stage = self.stage.clone();
        let note = |what: String| stage.note(format_args!("{fault} {what}"));
        note(format!("with node {one}, or nodes {some:?}"));
        let network = &self.rig.network;
        match fault {
            Fault::Kill => some.iter().for_each(|&id| self.stop(id, Signal::KILL)),
            Fault::Pause => some.iter().for_each(|&id| self.signal(id, Signal::STOP)),
            Fault::RollingRestart => {
                for id in ids {
                    self.stop(id, Signal::TERM);
                    self.rig.cluster.node_mut(id).spawn();
                    self.await_ready(id);
                }
            }
            Fault::Cut => {
                some.truncate(ids.len() / 2);
                for other in ids.iter().filter(|id| !some.contains(id)) {
                    some.iter().for_each(|&id| network.cut(id, *other));
                }
            }
            Fault::OneWayCut => {
                let way = self.rng.usize(..4);
                note(["sending", "receiving", "dialling", "being dialled"][way].into());
                others.iter().for_each(|&other| match way {
                    0 => network.set_flow(one, other, Flow::Held),
                    1 => network.set_flow(other, one, Flow::Held),
                    2 => network.block_dialling(one, other),
                    _ => network.block_dialling(other, one),
                });
            }
            Fault::PairCut => {
                let other = others[self.rng.usize(..others.len())];
                note(format!("and node {other}"));
                network.cut(one, other);
            }
            Fault::SlowLink => {
                let slow = Flow::Slow(self.millis(10..200));
                note(format!("{slow:?}"));
                for other in others {
                    self.rig.network.set_flow(one, other, slow);
                    self.rig.network.set_flow(other, one, slow);
                }
            }
            Fault::DropReplies => {
                network.set_flow(one, CLIENTS, Flow::Held);
                self.muted.push(one);
            }
            Fault::PowerLoss => self.rig.cut_power(&[one]),
            Fault::PowerLossAll => self.rig.cut_power(&ids),
            Fault::FullDisk => some.iter().for_each(|&id| self.rig.fill_disk(id)),
            Fault::FailedWrite => {
                self.excused.insert(one);
                self.rig.shim(one).fail_writes();
            }
            Fault::FailedSync => {
                self.excused.insert(one);
                self.rig.shim(one).fail_syncs();
            }
            Fault::SlowDisk => {
                let delay = self.millis(20..1000);
                note(format!("{delay:?}"));
                self.rig.shim(one).delay_syncs(delay);
            }
            Fault::FlipBits => self.damage(Damage::FlipBit),
            Fault::TruncateFile => self.damage(Damage::Truncate),
            Fault::RemoveFile => self.damage(Damage::Remove),
            Fault::Wipe => {
                note(format!("node {}", self.victim));
                self.stop(self.victim, Signal::KILL);
                let data_dir = &self.rig.cluster.node(self.victim).data_dir;
                if data_dir.exists() {
                    fs::remove_dir_all(data_dir).expect("the directory can be removed");
                }
            }
            Fault::ClockStep => {
                for &id in &self.unpunctual {
                    let step = if self.rng.bool() { HOUR } else { -HOUR };
                    note(format!("node {id} by {step} s"));
                    self.rig.shim(id).step_clock(step);
                }
            }
            Fault::Join => self.join(),
            // Undraining the doomed node would call off its removal.
            Fault::Drain => self.drain(if one == self.doomed { self.victim } else { one }),
            Fault::Remove => self.remove(),
            Fault::AddPartitions => self.add_partitions(),
        }
    }

    fn heal(&mut self) {
        self.stage.note("heal");
        self.is_healed = true;
        for id in self.muted.drain(..) {
            self.rig.network.reset(CLIENTS, id);
        }
        self.rig.network.heal();
        for id in self.rig.ids() {
            self.rig.shim(id).heal();
            self.rig.free_disk(id);
            self.signal(id, Signal::CONT);
        }
        self.restart_stopped();
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    fn is_leaving(&self, id: u32) -> bool {
        self.is_removing && id == self.doomed
    }

    fn damage(&mut self, damage: Damage) {
        // A clean stop leaves all in segments and the checkpoint; a kill leaves much in the journal.
        let signal = if self.rng.bool() {
            Signal::TERM
        } else {
            Signal::KILL
        };
        self.stop(self.victim, signal);
        self.is_damaged = true;
        let mut files = files_under(&self.rig.cluster.node(self.victim).data_dir);
        if self.rng.bool() {
            // Harm to anything else mostly costs the node its whole store, which hides the rest.
            files.retain(|file| file.extension().is_some_and(|kind| kind == "segment"));
        }
        let count = self.rng.usize(1..=3);
        for file in self.rng.choose_multiple(files, count) {
            self.stage.note(damage.apply(&file, &mut self.rng));
        }
    }
}
