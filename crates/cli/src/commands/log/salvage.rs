//! `stratalog log salvage`: gives up what `verify` finds damaged.
//!
//! It leaves alone what other nodes hold too: a salvaged replica would differ from theirs, and a
//! salvaged journal would forget votes.

use anyhow::{Result, bail, ensure};
use stratalog_log::offline::{DAMAGED_DIR, Verdict};
use stratalog_node::Stopped;

use super::verify::{Findings, REFILL};
use crate::context::Context;
use crate::output;

pub fn run(node: Stopped, context: &Context) -> Result<()> {
    let findings = Findings::gather(&node)?;
    findings.print(&node, context)?;
    if findings.is_sound() {
        output::note("Nothing is damaged, so nothing has changed.");
        return Ok(());
    }
    let (replicated, lone): (Vec<_>, Vec<_>) = findings
        .damaged()
        .partition(|it| node.is_replicated(it.log));
    let (chosen, hopeless): (Vec<_>, Vec<_>) =
        lone.into_iter().partition(|verdict| verdict.salvageable);
    let names = |logs: Vec<&Verdict>| Vec::from_iter(logs.iter().map(|it| node.name_of(it.log)));
    let (replicated, hopeless) = (names(replicated), names(hopeless));
    if findings.journal.is_some() && node.has_peers() {
        bail!("a node of a cluster must not go on with part of its journal\n{REFILL}");
    }
    if findings.journal.is_some() || !chosen.is_empty() {
        context.confirm("give up for good what is listed as lost")?;
        let chosen: Vec<Verdict> = chosen.into_iter().cloned().collect();
        let progress = output::spinner("copying ({binary_bytes})");
        node.store.salvage(&chosen, |bytes| progress.inc(bytes))?;
        drop(progress);
        output::note(format!(
            "Salvaged. The damaged files are kept under store/{DAMAGED_DIR}.\n\
             If a partition lost its last records, their offsets may be given out again: \
             before producing, seek each group that had read them to the end."
        ));
    }
    if !replicated.is_empty() {
        output::note(format!(
            "Left alone, since other nodes hold them: {}\n{REFILL}",
            output::list(replicated)
        ));
    }
    ensure!(
        hopeless.is_empty(),
        "cannot salvage {}\nSave the records with `stratalog log dump LOG --records`, then delete the topic or restore a backup.",
        output::list(&hopeless)
    );
    Ok(())
}
