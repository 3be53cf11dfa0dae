//! Cuts input into lines where it lies, and never holds much more than the longest line allowed.

use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use stratalog_api::limits::RECORD_BYTES;

use super::records::Records;

const READ_BYTES: usize = 256 << 10;
/// JSON takes up to six bytes for one of a record.
const LONGEST_LINE: usize = 8 * RECORD_BYTES;

/// Where the input's lines go.
pub(super) trait Sink {
    async fn line(&mut self, records: &Records, line: &[u8]) -> Result<()>;

    /// All lines that have arrived are taken, and the next may be long in coming.
    async fn pause(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Gives `sink` the VALUE, or else each line of standard input. It blocks its thread.
pub(super) async fn pour(records: &Records, sink: &mut impl Sink) -> Result<()> {
    if let Some(value) = &records.value {
        return sink.line(records, value.as_bytes()).await;
    }
    let mut input = Lines::new(BufReader::with_capacity(READ_BYTES, io::stdin()));
    let mut number = 1_u64;
    while let Some(lines) =
        (input.arrived()).with_context(|| format!("cannot read line {number}"))?
    {
        for line in lines {
            (sink.line(records, line).await).with_context(|| format!("line {number}"))?;
            number += 1;
        }
        sink.pause().await?;
    }
    Ok(())
}

struct Lines<R> {
    input: R,
    /// The start of a line whose end has not come yet.
    carried: Vec<u8>,
    /// How much of the input's buffer the last call lent out.
    lent: usize,
}

impl<R: BufRead> Lines<R> {
    fn new(input: R) -> Self {
        Self {
            input,
            carried: Vec::new(),
            lent: 0,
        }
    }

    /// The lines that have arrived, each without its `\n`. It waits for at least one, and is `None`
    /// at the end of the input.
    fn arrived(&mut self) -> io::Result<Option<impl Iterator<Item = &[u8]>>> {
        Ok(self.block()?.map(|block| {
            let ends = memchr::memchr_iter(b'\n', block).chain([block.len()]);
            ends.scan(0, |start, end| {
                Some(&block[std::mem::replace(start, end + 1)..end])
            })
        }))
    }

    /// Whole lines, less the last line end.
    fn block(&mut self) -> io::Result<Option<&[u8]>> {
        self.input.consume(std::mem::take(&mut self.lent));
        self.carried.clear();
        let buffered = self.input.fill_buf()?;
        if buffered.is_empty() {
            return Ok(None);
        }
        if let Some(end) = memchr::memrchr(b'\n', buffered) {
            self.lent = end + 1;
            return Ok(Some(&self.input.fill_buf()?[..end]));
        }
        let mut at_most = io::Read::take(&mut self.input, LONGEST_LINE as u64);
        at_most.read_until(b'\n', &mut self.carried)?;
        if self.carried.pop_if(|last| *last == b'\n').is_none()
            && self.carried.len() == LONGEST_LINE
        {
            let limit = RECORD_BYTES >> 20;
            return Err(io::Error::other(format!(
                "it is far longer than the limit of {limit} MiB on a record"
            )));
        }
        Ok(Some(&self.carried))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(BufReader::new(io::repeat(b'x')));
        assert!(lines.block().unwrap_err().to_string().contains("3 MiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_do_not_depend_on_how_the_input_arrives(text in "[ab\r\n]{0,40}", buffer in 1..20usize) {
            let mut lines = Lines::new(BufReader::with_capacity(buffer, text.as_bytes()));
            let mut found = Vec::new();
            while let Some(arrived) = lines.arrived().unwrap() {
                found.extend(arrived.map(|line| String::from_utf8(line.to_vec()).unwrap()));
            }
            prop_assert_eq!(found, Vec::from_iter(text.split_terminator('\n')));
        }
    }
}
