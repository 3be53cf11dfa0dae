//! The flags that say what the records are, and how a line of input becomes one.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Once;

use anyhow::{Result, ensure};
use stratalog_api::{NewRecord, v1};

use crate::record_json::Line;
use crate::{output, parse};

const CARRIAGE_RETURNS: &str = r"The input has CR LF line ends, and each value keeps its CR. To drop them, pipe through: sed 's/\r$//'";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Input {
    /// Each line is a value, byte for byte
    Lines,
    /// Each line is an object with "value", and optionally "key", "headers" and the other fields
    Json,
}

#[derive(clap::Args)]
pub struct Records {
    /// The one record's value. Without it, each line of standard input is a record
    #[arg(allow_negative_numbers = true)]
    pub value: Option<OsString>,

    /// The key. Records with one key go to one partition, in order
    #[arg(short, long)]
    key: Option<OsString>,

    /// Take what each line has before the first SEP as its key
    #[arg(long, value_name = "SEP", conflicts_with_all = ["key", "input"], value_parser = parse::separator)]
    key_separator: Option<String>,

    /// A header; repeat the flag for more
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse::header)]
    headers: Vec<v1::Header>,

    /// What exchanges and group filters match against
    #[arg(short, long, value_name = "KEY")]
    routing_key: Option<String>,

    /// The one record's id. A topic stores an id once within its --dedup-window
    #[arg(long, requires = "value", value_parser = parse::not_empty)]
    id: Option<String>,

    /// How long the records are worth delivering to a group
    #[arg(long, value_name = "D", value_parser = parse::positive_duration_ms)]
    ttl: Option<u64>,

    /// What the lines are. A JSON line's own fields win over flags
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "lines",
        ignore_case = true
    )]
    input: Input,
}

/// What a line of input holds.
pub enum Parsed<'a> {
    Plain(NewRecord<'a>),
    Json(Line<'a>),
    Nothing,
}

impl Records {
    /// A record with what the flags say, and no value.
    pub fn defaults(&self) -> NewRecord<'_> {
        NewRecord {
            key: self.key.as_deref().map(OsStrExt::as_bytes),
            headers: &self.headers,
            id: self.id.as_deref().unwrap_or_default(),
            routing_key: self.routing_key.as_deref().unwrap_or_default(),
            ttl_ms: self.ttl,
            ..NewRecord::default()
        }
    }

    #[inline]
    pub fn parse<'a>(&'a self, line: &'a [u8]) -> Result<Parsed<'a>> {
        if self.input == Input::Json {
            return self.parse_json(line);
        }
        if line.ends_with(b"\r") {
            static SAID: Once = Once::new();
            SAID.call_once(|| output::note(CARRIAGE_RETURNS));
        }
        let mut record = NewRecord {
            value: line,
            ..self.defaults()
        };
        if let Some(separator) = &self.key_separator {
            let Some(at) = memchr::memmem::find(line, separator.as_bytes()) else {
                let is_blank_line = self.value.is_none() && line.trim_ascii().is_empty();
                ensure!(is_blank_line, "there is no {separator:?} after a key");
                return Ok(Parsed::Nothing);
            };
            // A byte order mark would send the first key to another partition than its equals.
            record.key = Some(without_byte_order_mark(&line[..at]));
            record.value = &line[at + separator.len()..];
        }
        Ok(Parsed::Plain(record))
    }

    fn parse_json<'a>(&self, line: &'a [u8]) -> Result<Parsed<'a>> {
        ensure!(
            !matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "the input is UTF-16: save it as UTF-8"
        );
        // Files that were joined have a byte order mark in more lines than the first.
        let line = without_byte_order_mark(line);
        if line.trim_ascii().is_empty() {
            return Ok(Parsed::Nothing);
        }
        Line::parse(line, &self.headers).map(Parsed::Json)
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
