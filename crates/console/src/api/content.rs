//! Records as the pages get them. Bytes are `{text}` if they are UTF-8 and else `{hex}`, with their
//! whole `size`, and `cut` if only their start is there.

use serde_json::{Value, json};
use stratalog_client::v1;

/// How much of each field a row of a table gets.
pub const PREVIEW_BYTES: usize = 512;
const PREVIEW_HEADERS: usize = 32;

/// The first `limit` of `bytes`, which are themselves the start of `size`.
pub fn shown(bytes: &[u8], size: usize, limit: usize) -> Value {
    let start = &bytes[..bytes.len().min(limit)];
    let cut = start.len() < size;
    let text = match str::from_utf8(start) {
        Ok(text) => Some(text),
        // The cut fell inside a character.
        Err(fault) if cut && fault.error_len().is_none() => {
            str::from_utf8(&start[..fault.valid_up_to()]).ok()
        }
        Err(_) => None,
    };
    let digits = start.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let hex = digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]));
    match text {
        Some(text) => json!({"text": text, "size": size, "cut": cut}),
        None => json!({"hex": hex.collect::<String>(), "size": size, "cut": cut}),
    }
}

pub fn headers(headers: &[v1::Header], limit: usize) -> Value {
    let pair = |header: &v1::Header| {
        let (name, value) = (header.name.as_bytes(), &header.value);
        json!([
            shown(name, name.len(), limit),
            shown(value, value.len(), limit)
        ])
    };
    headers.iter().map(pair).collect()
}

pub fn preview(record: &v1::Record) -> Value {
    // The last ones, since that is where a dead letter's are.
    let skipped = record.headers.len().saturating_sub(PREVIEW_HEADERS);
    fields(record, &record.headers[skipped..], PREVIEW_BYTES)
}

pub fn whole(record: &v1::Record) -> Value {
    fields(record, &record.headers, usize::MAX)
}

/// Adds where and when a record was stored.
pub fn place(record: &mut Value, at: v1::Cursor, time_ms: u64) {
    record["partition"] = at.partition.into();
    record["offset"] = at.offset.into();
    record["time"] = time_ms.into();
}

fn fields(record: &v1::Record, some_headers: &[v1::Header], limit: usize) -> Value {
    let field = |bytes: &[u8]| shown(bytes, bytes.len(), limit);
    let unless_empty = |text: &str| (!text.is_empty()).then(|| field(text.as_bytes()));
    json!({
        "key": record.key.as_deref().map(field),
        "value": field(&record.value),
        "headers": headers(some_headers, limit),
        "id": unless_empty(&record.id),
        "routing_key": unless_empty(&record.routing_key),
        "timestamp": record.timestamp_ms,
        "ttl": record.ttl_ms,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_inside_a_character_leaves_text() {
        let bytes = "né".as_bytes();
        assert_eq!(
            shown(bytes, 3, 2),
            json!({"text": "n", "size": 3, "cut": true})
        );
        assert_eq!(
            shown(&bytes[..2], 2, 9),
            json!({"hex": "6ec3", "size": 2, "cut": false})
        );
    }
}
