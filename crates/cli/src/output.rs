//! What the commands print: tables, JSON and values in words.
//!
//! Whatever goes through here is safe on a terminal, and a reader that has gone away is [`Closed`]
//! rather than a failure.

use std::fmt::Display;
use std::io::{self, Write as _};
use std::time::Duration;

use anyhow::Result;
use comfy_table::presets::NOTHING;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use stratalog_api::duration_text as duration;

use crate::escape;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Nobody reads standard output any more, as after `| head`.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Writes to standard output, unchanged and at once.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        Err(error) => Err(anyhow::Error::new(error).context("cannot write to standard output")),
    }
}

/// Prints lines of text on standard output.
pub fn text(text: impl Display) -> Result<()> {
    write(escape::lines(&text.to_string()).as_bytes())
}

/// Prints a JSON value as one line on standard output.
pub fn json(value: &serde_json::Value) -> Result<()> {
    write(escape::json(&format!("{value}\n")).as_bytes())
}

/// Prints a message for people on standard error.
pub fn note(message: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(escape::lines(&message.to_string()).as_bytes());
}

/// Awaits `work`. If that takes a while, a terminal shows `what` and the time so far.
pub async fn waiting<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
        return result;
    }
    let _spinner = spinner(&format!("{what} ({{elapsed}})"));
    work.await
}

/// A line of progress on standard error, if that is a terminal. It goes when it is dropped.
pub fn spinner(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {template}"));
    let spinner = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// A [`spinner`] with a bar, for work that has `length` steps.
pub fn bar(length: u64, template: &str) -> ProgressBar {
    let bar = spinner(&format!("{{bar:30}} {{percent:>3}}% {template}"));
    bar.set_length(length);
    bar
}

/// Aligned columns without borders, so that `grep` and `awk` work on them.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new<const N: usize>(headings: [&str; N]) -> Self {
        let mut table = Self::without_headings();
        table.0.set_header(headings);
        table
    }

    /// For names and their values.
    pub fn without_headings() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        Self(table)
    }

    pub fn row<const N: usize>(&mut self, cells: [&dyn Display; N]) -> &mut Self {
        self.0.add_row(cells.map(|cell| match &*cell.to_string() {
            "" => "-".to_owned(),
            text => escape::text(text.as_bytes()).replace('\t', "\\t"),
        }));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut table = self.0.clone();
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        formatter.write_str(&table.trim_fmt())
    }
}

/// Unix milliseconds as `2027-01-01T12:00:00.000Z`.
pub fn time(ms: u64) -> String {
    let time = i64::try_from(ms).map(jiff::Timestamp::from_millisecond);
    match time {
        Ok(Ok(time)) => format!("{time:.3}"),
        _ => ms.to_string(),
    }
}

/// `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `1 record`, `2 records`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Text of the API, which is empty when there is none.
pub fn if_set(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// What a `create` says that it did. With `--if-not-exists` it cannot tell whether it made anything.
pub fn created(if_not_exists: bool) -> &'static str {
    if if_not_exists { "ready:" } else { "created" }
}

/// `1,2,3`, or `-` for none, so that a cell is never empty.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return "-".to_owned();
    }
    items.join(",")
}
