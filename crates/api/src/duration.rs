//! Durations in messages and tables.

use std::fmt::Write;

/// `7d`, `1h30m`, `500ms`: as it would be typed.
pub fn duration_text(mut ms: u64) -> String {
    const UNITS: [(&str, u64); 5] = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1_000),
        ("ms", 1),
    ];
    if ms == 0 {
        return "0s".to_owned();
    }
    let mut text = String::new();
    for (unit, length) in UNITS {
        if ms >= length {
            let _ = write!(text, "{}{unit}", ms / length);
            ms %= length;
        }
    }
    text
}
