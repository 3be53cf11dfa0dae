//! Compression, of topics and on the wire.

mod topics;
mod wire;

use std::ops::Range;

/// A line of a JSON log, of about 200 bytes.
fn line(number: usize) -> String {
    let (agent, status) = ("agent ".repeat(20), 200 + number % 7);
    format!(r#"{{"number":{number},"path":"/orders","status":{status},"agent":"{agent}"}}"#)
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|number| line(number) + "\n").collect()
}
