//! Counts the acknowledgements, and says what was stored, whether the run ends well or not.

use std::io::Write;

use anyhow::{Result, anyhow};
use stratalog_client::{Error, Stored};

use crate::output;

/// The records that are acknowledged, from the first on with no gap.
#[derive(Default)]
pub struct Tally {
    pub stored: u64,
    duplicates: u64,
    last: Option<Stored>,
    prints: bool,
    unprinted: Vec<u8>,
}

impl Tally {
    /// With `prints`, each record gets a line of JSON.
    pub fn new(prints: bool) -> Self {
        Self {
            prints,
            ..Self::default()
        }
    }

    #[inline]
    pub fn add(&mut self, stored: Stored) {
        self.stored += 1;
        self.duplicates += u64::from(matches!(stored, Stored::Duplicate { .. }));
        self.last = Some(stored);
        if self.prints {
            let out = &mut self.unprinted;
            let written = match stored {
                Stored::At { partition, offset } => {
                    writeln!(out, r#"{{"partition":{partition},"offset":{offset}}}"#)
                }
                Stored::Duplicate { partition, offset } => {
                    writeln!(
                        out,
                        r#"{{"partition":{partition},"offset":{offset},"duplicate":true}}"#
                    )
                }
                Stored::Routed => writeln!(out, r#"{{"routed":true}}"#),
                Stored::Delayed { due_time_ms } => {
                    writeln!(out, r#"{{"due_time_ms":{due_time_ms}}}"#)
                }
            };
            written.expect("a Vec takes any bytes");
        }
    }

    pub fn print(&mut self) -> Result<()> {
        let printed = output::write(&self.unprinted);
        self.unprinted.clear();
        match printed {
            // The records are the job, and go on without a reader.
            Err(error) if error.is::<output::Closed>() => {
                self.prints = false;
                Ok(())
            }
            other => other,
        }
    }

    pub fn summary(&self) -> String {
        let records = output::count(self.stored - self.duplicates, "record");
        match self.last {
            Some(Stored::At { partition, offset }) if self.stored == 1 => {
                format!("stored in partition {partition} at offset {offset}")
            }
            Some(Stored::Delayed { due_time_ms }) => {
                format!("stored {records}, due by {}", output::time(due_time_ms))
            }
            Some(Stored::Duplicate { partition, offset }) if self.stored == 1 => {
                format!("a duplicate: its id is in partition {partition} at offset {offset}")
            }
            Some(Stored::Routed) => format!("routed {records}"),
            _ if self.duplicates > 0 => {
                let duplicates = output::count(self.duplicates, "duplicate");
                format!("stored {records}, and left out {duplicates}")
            }
            _ => format!("stored {records}"),
        }
    }

    pub fn bad_input(&self, error: anyhow::Error) -> anyhow::Error {
        match self.stored {
            0 => anyhow!("{error:#}\nNothing was stored."),
            stored => {
                let records = output::count(stored, "record");
                anyhow!(
                    "{error:#}\nStored: the {records} before that line. Nothing after it was sent."
                )
            }
        }
    }

    pub fn failure(&self, error: &Error, from_input: bool) -> anyhow::Error {
        let fate = match error.is_outcome_unknown() {
            true => "may or may not be stored",
            false => "was not stored",
        };
        if !from_input {
            return anyhow!("{error}\nThe record {fate}.");
        }
        let number = self.stored + 1;
        anyhow!(
            "{error}\nRecord {number} {fate}. Those before it are stored, and later ones may be."
        )
    }
}
