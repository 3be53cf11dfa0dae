//! Stops nodes, judges how each one ended, and starts them again as a supervisor would.

use std::os::unix::process::ExitStatusExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::Nemesis;
use crate::Signal;
use crate::faults::check::Kind;

/// Another fault may keep a restarted node from serving, so the wait for it has an end.
const READY_WITHIN: Duration = Duration::from_secs(2);

impl Nemesis<'_> {
    pub(super) fn signal(&mut self, id: u32, signal: Signal) {
        let node = self.rig.cluster.node_mut(id);
        if node.is_started() {
            node.process().signal(signal);
        }
    }

    pub(super) fn stop(&mut self, id: u32, signal: Signal) {
        self.reap();
        if !self.rig.cluster.node(id).is_started() {
            return;
        }
        self.signal(id, signal);
        self.signal(id, Signal::CONT);
        self.bury(id, Some(signal));
    }

    /// Notices the nodes that have stopped by themselves.
    pub(super) fn reap(&mut self) {
        for id in self.rig.ids() {
            let node = self.rig.cluster.node_mut(id);
            if node.is_started() && node.process().exit_status().is_some() {
                self.bury(id, None);
            }
        }
    }

    /// Waits for a node to end, and judges how it did.
    fn bury(&mut self, id: u32, sent: Option<Signal>) {
        let ended = self.rig.cluster.node_mut(id).wait();
        let has_cause = self.excused.contains(&id)
            || self.is_leaving(id)
            || (self.is_damaged && id == self.victim);
        let is_orderly = match (ended.status.code(), sent) {
            (Some(0), Some(_)) => true,
            (Some(1), _) => has_cause,
            (_, sent) => sent.is_some() && ended.status.signal() == sent.map(Signal::as_raw),
        };
        let cause = ended
            .stderr
            .lines()
            .rfind(|line| line.starts_with("error:"));
        let last_words = cause.unwrap_or_default();
        let end = format!("node {id} ended ({}): {last_words}", ended.status);
        self.stage.note(&end);
        if !is_orderly {
            self.crashes.push(Kind::Crash.because(end));
        }
    }

    pub(super) fn restart_stopped(&mut self) {
        self.reap();
        for id in self.rig.ids() {
            let is_leaving = self.is_leaving(id);
            let node = self.rig.cluster.node_mut(id);
            let is_gone = is_leaving && node.log().contains("was removed from the cluster");
            if !node.is_started() && !is_gone {
                self.stage.note(format_args!("node {id} starts"));
                if self.is_healed {
                    self.excused.remove(&id);
                }
                node.spawn();
            }
        }
    }

    pub(super) fn await_ready(&mut self, id: u32) {
        let (node, began) = (self.rig.cluster.node_mut(id), Instant::now());
        while node.is_started()
            && node.process().exit_status().is_none()
            && !node.process().stdout().contains("is ready")
            && began.elapsed() < READY_WITHIN
        {
            sleep(Duration::from_millis(20));
        }
    }
}
