//! Writes a record as JSON straight from its batch.

use std::io::Write;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use serde::Serialize;
use serde_json::Value;
use stratalog_api::{Batch, RecordView, v1};

/// Where and when a record was stored.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: u64,
    pub append_time_ms: u64,
    /// Which delivery to its group this is, if it was read in one.
    pub attempt: Option<u32>,
}

/// Appends the record's object, without a line end.
pub fn write(out: &mut Vec<u8>, origin: Origin<'_>, record: RecordView<'_>) {
    put(out, r#"{"topic":"#, origin.topic);
    put(out, r#","partition":"#, origin.partition);
    put(out, r#","offset":"#, origin.offset);
    put_parts(out, record);
    let timestamp = record.timestamp_ms();
    put(
        out,
        r#","timestamp":"#,
        timestamp.unwrap_or(origin.append_time_ms as i64),
    );
    if timestamp.is_some() {
        put(out, r#","append_time":"#, origin.append_time_ms);
    }
    put_options(out, record);
    if let Some(attempt) = origin.attempt {
        put(out, r#","attempt":"#, attempt);
    }
    out.push(b'}');
}

/// The record's own fields, for one that has no place in a topic to go with them.
pub fn content(record: v1::Record) -> Value {
    let batch = Batch::from_records(&[record]);
    let record = batch.records().next().unwrap_or_default();
    let mut out = Vec::new();
    put_parts(&mut out, record);
    put_options(&mut out, record);
    out[0] = b'{';
    out.push(b'}');
    serde_json::from_slice(&out).expect("it was written as JSON")
}

#[inline]
fn put_parts(out: &mut Vec<u8>, record: RecordView<'_>) {
    match record.key() {
        Some(key) => put_bytes(out, "key", key),
        None => out.extend_from_slice(br#","key":null"#),
    }
    put_bytes(out, "value", record.value());
    put_headers(out, record);
}

#[inline]
fn put_options(out: &mut Vec<u8>, record: RecordView<'_>) {
    for (prefix, text) in [
        (r#","id":"#, record.id()),
        (r#","routing_key":"#, record.routing_key()),
    ] {
        if !text.is_empty() {
            put(out, prefix, text);
        }
    }
    if let Some(ttl_ms) = record.ttl_ms() {
        put(out, r#","ttl_ms":"#, ttl_ms);
    }
}

fn put_headers(out: &mut Vec<u8>, record: RecordView<'_>) {
    let as_text = || {
        let headers = record.headers();
        headers.map_while(|(name, value)| Some((name, str::from_utf8(value).ok()?)))
    };
    let mut names: Vec<&str> = as_text().map(|(name, _)| name).collect();
    names.sort_unstable();
    names.dedup();
    let fits_an_object = names.len() == record.headers().count();

    out.extend_from_slice(br#","headers":"#);
    let comma = |index| if index == 0 { "" } else { "," };
    if fits_an_object {
        out.push(b'{');
        for (index, (name, value)) in as_text().enumerate() {
            put(out, comma(index), name);
            put(out, ":", value);
        }
        out.push(b'}');
    } else {
        out.push(b'[');
        for (index, (name, value)) in record.headers().enumerate() {
            out.extend_from_slice(comma(index).as_bytes());
            put(out, r#"{"name":"#, name);
            put_bytes(out, "value", value);
            out.push(b'}');
        }
        out.push(b']');
    }
}

/// `,"name":"text"`, or `,"name_base64":"..."`.
fn put_bytes(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    if let Ok(text) = str::from_utf8(bytes) {
        return put(out, "\":", text);
    }
    out.extend_from_slice(br#"_base64":""#);
    // Dropping the encoder writes its padding.
    EncoderWriter::new(&mut *out, &BASE64_STANDARD)
        .write_all(bytes)
        .expect("a Vec takes any bytes");
    out.push(b'"');
}

fn put(out: &mut Vec<u8>, prefix: &str, value: impl Serialize) {
    out.extend_from_slice(prefix.as_bytes());
    serde_json::to_writer(out, &value).expect("a Vec takes any string or number");
}
