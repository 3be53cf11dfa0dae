//! `stratalog log verify`, and the findings that `salvage` starts from.

use std::ops::Range;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use stratalog_log::offline::{JournalDamage, Verdict};
use stratalog_log::{Gap, Offset};
use stratalog_node::Stopped;

use crate::context::Context;
use crate::output::{self, count};

pub struct Findings {
    pub journal: Option<JournalDamage>,
    pub logs: Vec<Verdict>,
}

pub fn run(node: &Stopped, context: &Context) -> Result<()> {
    let findings = Findings::gather(node)?;
    findings.print(node, context)?;
    let replicated = |verdict: &Verdict| node.is_replicated(verdict.log);
    match &findings.journal {
        None if findings.is_sound() => Ok(()),
        None if findings.damaged().all(replicated) => bail!("damage was found\n{REFILL}"),
        Some(_) if node.has_peers() => bail!("damage was found\n{REFILL}"),
        _ => bail!(
            "damage was found\nRestore a backup, or give up what is damaged with `stratalog log salvage`."
        ),
    }
}

pub const REFILL: &str = "Start the node: it replaces what is damaged with copies from the others.";

impl Findings {
    pub fn gather(node: &Stopped) -> Result<Findings> {
        let summaries = node.store.logs();
        let bytes = summaries.iter().map(|summary| summary.bytes).sum();
        let progress = output::bar(bytes, "checking {binary_total_bytes}, {eta} left");
        let logs = summaries
            .iter()
            .map(|summary| node.store.verify(summary.log, |bytes| progress.inc(bytes)));
        Ok(Findings {
            journal: node.store.journal_damage()?,
            logs: logs.collect::<Result<_, _>>()?,
        })
    }

    pub fn damaged(&self) -> impl Iterator<Item = &Verdict> {
        self.logs.iter().filter(|verdict| !verdict.is_sound())
    }

    pub fn is_sound(&self) -> bool {
        self.journal.is_none() && self.damaged().next().is_none()
    }

    pub fn print(&self, node: &Stopped, context: &Context) -> Result<()> {
        let mut lines = Vec::new();
        let journal = self.journal.as_ref().map(|journal| {
            lines.push(format!("journal: {}", journal.detail));
            lines.push(
                "  lost: every write from there on, to any log. Those that can be read changed:"
                    .into(),
            );
            let later = journal.later.iter().map(|(log, offsets)| {
                lines.push(format!("  {}: {}", node.name_of(*log), records_in(offsets)));
                json!({"log": node.name_of(*log), "offsets": range(offsets)})
            });
            json!({"detail": journal.detail, "later": later.collect::<Vec<_>>()})
        });
        let mut damaged = Vec::new();
        for verdict in self.damaged() {
            let name = node.name_of(verdict.log);
            for gap in &verdict.gaps {
                lines.push(format!("{name}: {}\n  lost: {}", gap.detail, loss(gap)));
            }
            if let Some(detail) = &verdict.state_damage {
                let loss = match verdict.salvageable {
                    true => "nothing, since the frames can build it again",
                    false => "the saved state, without which the log cannot run",
                };
                lines.push(format!("{name}: {detail}\n  lost: {loss}"));
            }
            damaged.push(json!({
                "log": name,
                "gaps": verdict.gaps.iter().map(gap_json).collect::<Vec<_>>(),
                "state": verdict.state_damage,
                "replicated": node.is_replicated(verdict.log),
            }));
        }
        let records: u64 = self.logs.iter().map(|verdict| verdict.records).sum();
        lines.push(format!(
            "{} checked: {} damaged, {} sound",
            count(self.logs.len() as u64, "log"),
            damaged.len(),
            count(records, "record"),
        ));
        let json = json!({
            "sound": self.is_sound(),
            "logs": self.logs.len(),
            "records": records,
            "journal": journal,
            "damaged": damaged,
        });
        context.print(json, lines.join("\n"))
    }
}

pub fn loss(gap: &Gap) -> String {
    format!(
        "{}, with {}",
        count(gap.frames.end.0 - gap.frames.start.0, "frame"),
        records_in(&gap.offsets)
    )
}

pub fn gap_json(gap: &Gap) -> Value {
    json!({
        "detail": gap.detail,
        "frames": {"start": gap.frames.start.0, "end": gap.frames.end.0},
        "offsets": range(&gap.offsets),
    })
}

fn records_in(offsets: &Range<Offset>) -> String {
    match offsets.is_empty() {
        true => "no records".into(),
        false => format!(
            "the records at offsets {} to {}",
            offsets.start,
            offsets.end.0 - 1
        ),
    }
}

fn range(offsets: &Range<Offset>) -> Value {
    json!({"start": offsets.start.0, "end": offsets.end.0})
}
