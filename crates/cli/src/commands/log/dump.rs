//! `stratalog log dump`: lists the logs, or prints one's frames or records.

use std::io::Write;
use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use stratalog_api::Batch;
use stratalog_compress::stored::compression_of;
use stratalog_log::offline::Piece;
use stratalog_log::{Frame, FrameKind, LogId, LogIndex};
use stratalog_node::Stopped;

use super::Directory;
use super::verify::{gap_json, loss};
use crate::context::Context;
use crate::escape;
use crate::output::{self, Format, Table};
use crate::record_json::{self, Origin};

const WRITE_BYTES: usize = 64 << 10;

/// List the logs, or print the frames of one. Its last frames may not have been committed
#[derive(clap::Args)]
pub struct Args {
    /// A name from the list, such as orders/0
    log: Option<String>,

    /// Start at the frame with this index
    #[arg(long, value_name = "INDEX", default_value_t = 0, requires = "log")]
    from_index: u64,

    /// Print the records, as `consume -o json` does
    #[arg(long, requires = "log")]
    records: bool,

    #[command(flatten)]
    directory: Directory,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let node = args.directory.open()?;
    if let Some(damage) = node.store.journal_damage()? {
        output::note(format!(
            "warning: {}; nothing after that is shown",
            damage.detail
        ));
    }
    let Some(name) = &args.log else {
        return list(&node, context);
    };
    let mut logs = node.store.logs().into_iter().map(|summary| summary.log);
    let log = logs
        .rfind(|log| node.name_of(*log) == *name || log.to_string() == *name)
        .ok_or_else(|| {
            anyhow!("this node holds no log {name}\n`stratalog log dump` lists them.")
        })?;
    dump(&node, log, args, context)
}

fn list(node: &Stopped, context: &Context) -> Result<()> {
    let mut table = Table::new([
        "LOG", "ID", "FIRST", "LAST", "TERM", "SAVED-AT", "SEGMENTS", "SIZE",
    ]);
    let mut logs = Vec::new();
    for log in node.store.logs() {
        let name = node.name_of(log.log);
        let first = log.first_index.map(|index| index.0);
        let [last, saved_at] = [log.last, log.state].map(|id| id.map(|id| id.index.0));
        let term = log.vote.map(|vote| vote.term);
        table.row([
            &name,
            &log.log,
            &output::list(first),
            &output::list(last),
            &output::list(term),
            &output::list(saved_at),
            &log.segments,
            &output::size(log.bytes),
        ]);
        logs.push(json!({
            "log": name,
            "id": log.log.to_string(),
            "first_index": first,
            "last_index": last,
            "term": term,
            "voted_for": log.vote.map(|vote| vote.node),
            "saved_at": saved_at,
            "segments": log.segments,
            "size_bytes": log.bytes,
        }));
    }
    context.print(json!({"logs": logs}), table)
}

fn dump(node: &Stopped, log: LogId, args: &Args, context: &Context) -> Result<()> {
    let (topic, partition) = node.partition_of(log).unwrap_or_default();
    let (mut out, mut sound) = (Vec::new(), true);
    if !args.records && context.output == Format::Table {
        out.extend(
            row([
                "INDEX",
                "TERM",
                "KIND",
                "OFFSET",
                "RECORDS",
                "BYTES",
                "COMPRESSION",
                "APPENDED",
            ]
            .map(String::from))
            .bytes(),
        );
    }
    let flush = |out: &mut Vec<u8>| {
        let written = output::write(escape::json(&String::from_utf8_lossy(out)).as_bytes());
        out.clear();
        written
    };
    let read = node.store.read(log, LogIndex(args.from_index), |piece| {
        sound &= matches!(piece, Piece::Frame(_));
        match (piece, args.records) {
            (Piece::Frame(frame), true) => write_records(&mut out, topic, partition, frame),
            (Piece::Frame(frame), false) => write_frame(&mut out, &frame, context.output),
            (Piece::Gap(gap), false) if context.output == Format::Json => {
                _ = writeln!(out, "{}", json!({"damage": gap_json(&gap)}));
            }
            (Piece::Gap(gap), _) => {
                output::note(format!("damaged: {}; lost: {}", gap.detail, loss(&gap)))
            }
        }
        match (out.len() >= WRITE_BYTES).then(|| flush(&mut out)) {
            Some(Err(error)) => ControlFlow::Break(error),
            _ => ControlFlow::Continue(()),
        }
    })?;
    if let ControlFlow::Break(error) = read {
        return Err(error);
    }
    flush(&mut out)?;
    ensure!(
        sound,
        "the log is damaged, and only what is sound was printed"
    );
    Ok(())
}

fn write_records(out: &mut Vec<u8>, topic: &str, partition: u32, frame: Frame) {
    // The store has shown this frame as sound.
    let batches = Stopped::batches_of(&frame).unwrap_or_default();
    let offsets = frame.base_offset.0..frame.base_offset.0 + u64::from(frame.count);
    for (offset, record) in offsets.zip(batches.iter().flat_map(Batch::records)) {
        let origin = Origin {
            topic,
            partition,
            offset,
            append_time_ms: frame.append_time,
            attempt: None,
        };
        record_json::write(out, origin, record);
        out.push(b'\n');
    }
}

fn write_frame(out: &mut Vec<u8>, frame: &Frame, format: Format) {
    let kind = match frame.kind {
        FrameKind::Blank => "blank",
        FrameKind::Membership => "membership",
        FrameKind::Command => "command",
    };
    let has_records = frame.count > 0;
    let offset = has_records.then_some(frame.base_offset.0);
    let time = has_records.then_some(frame.append_time);
    let compression = compression_of(frame.encoding).unwrap_or_default().name();
    let line = match format {
        Format::Table => row([
            frame.id.index.to_string(),
            frame.id.term.to_string(),
            kind.into(),
            output::list(offset),
            frame.count.to_string(),
            frame.encoded_len().to_string(),
            compression.into(),
            output::list(time.map(output::time)),
        ]),
        Format::Json => {
            let frame = json!({
                "index": frame.id.index.0,
                "term": frame.id.term,
                "kind": kind,
                "offset": offset,
                "records": frame.count,
                "size_bytes": frame.encoded_len(),
                "compression": compression,
                "append_time_ms": time,
            });
            format!("{frame}\n")
        }
    };
    out.extend(line.bytes());
}

/// Fixed widths, since the rows are printed as they are read.
fn row([index, term, kind, offset, records, bytes, codec, time]: [String; 8]) -> String {
    format!(
        "{index:<12} {term:<6} {kind:<11} {offset:<14} {records:<8} {bytes:<9} {codec:<12} {time}\n"
    )
}
