//! A record as a line of JSON: what `consume -o json` writes and `produce --input json` reads.
//!
//! ```text
//! {"topic":"t","partition":0,"offset":7,"key":"k","value":"v","headers":{"a":"b"},"timestamp":1798804800000}
//! ```
//!
//! No record loses anything on the way. A key or value that is not UTF-8 is `key_base64` or
//! `value_base64`. Headers that an object cannot hold, because a name repeats or a value is not
//! UTF-8, are a list of `{"name", "value" or "value_base64"}`. `id`, `routing_key` and `ttl_ms` are
//! there when they are set. `timestamp` is the record's own, or else its append time.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::Line;
pub use write::{Origin, content, write};
