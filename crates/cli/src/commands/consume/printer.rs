//! Prints records: byte for byte into a pipe or a file, and made safe on a terminal.

use std::io::{self, IsTerminal};

use anyhow::Result;
use stratalog_api::RecordView;

use crate::escape;
use crate::output::{self, Format};
use crate::record_json::{self, Origin};

/// A file takes these a third faster than writes of 64 KiB, and they still fit the processor's cache.
const WORTH_A_WRITE: usize = 512 << 10;

pub struct Printer {
    format: Format,
    key_separator: Option<String>,
    on_terminal: bool,
    unwritten: Vec<u8>,
}

impl Printer {
    pub fn new(format: Format, key_separator: Option<String>) -> Self {
        Self {
            format,
            key_separator,
            on_terminal: io::stdout().is_terminal(),
            unwritten: Vec::new(),
        }
    }

    /// Takes a record. It is sure to be printed only after [`Printer::flush`].
    #[inline]
    pub fn push(&mut self, origin: Origin<'_>, record: RecordView<'_>) -> Result<()> {
        let out = &mut self.unwritten;
        let start = out.len();
        match self.format {
            Format::Json => record_json::write(out, origin, record),
            Format::Table => {
                if let Some(separator) = &self.key_separator {
                    out.extend_from_slice(record.key().unwrap_or_default());
                    out.extend_from_slice(separator.as_bytes());
                }
                out.extend_from_slice(record.value());
            }
        }
        if self.on_terminal {
            let line = out.split_off(start);
            let safe = match self.format {
                Format::Json => escape::json(&String::from_utf8_lossy(&line)),
                Format::Table => escape::text(&line),
            };
            out.extend_from_slice(safe.as_bytes());
        }
        out.push(b'\n');
        if out.len() >= WORTH_A_WRITE {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = output::write(&self.unwritten);
        self.unwritten.clear();
        written
    }
}
