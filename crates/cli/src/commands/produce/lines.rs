//! Cuts input into lines where it lies, and never holds much more than the longest line allowed.

use std::io::{self, BufRead};

use stratalog_api::limits::RECORD_BYTES;

/// JSON takes up to six bytes for one of a record.
const LONGEST_LINE: usize = 8 * RECORD_BYTES;

pub struct Lines<R> {
    input: R,
    /// The start of a line whose end has not come yet.
    carried: Vec<u8>,
    /// How much of the input's buffer the last call lent out.
    lent: usize,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            carried: Vec::new(),
            lent: 0,
        }
    }

    /// The lines that have arrived, each without its `\n`. It waits for at least one, and is `None`
    /// at the end of the input.
    pub fn arrived(&mut self) -> io::Result<Option<impl Iterator<Item = &[u8]>>> {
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
        let mut lines = Lines::new(io::BufReader::new(io::repeat(b'x')));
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
            let mut lines = Lines::new(io::BufReader::with_capacity(buffer, text.as_bytes()));
            let mut found = Vec::new();
            while let Some(arrived) = lines.arrived().unwrap() {
                found.extend(arrived.map(|line| String::from_utf8(line.to_vec()).unwrap()));
            }
            prop_assert_eq!(found, Vec::from_iter(text.split_terminator('\n')));
        }
    }
}
