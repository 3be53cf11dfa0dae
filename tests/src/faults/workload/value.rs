//! A record's bytes follow from its name, so that any change to them shows.

use stratalog_api::murmur2;

/// Mostly small, and now and then large enough to bypass the journal, or the page cache too.
pub fn bytes_of(name: &str) -> Vec<u8> {
    let hash = murmur2(name.as_bytes()) as usize;
    let bytes = match hash % 1009 {
        0 => 300_000,
        1 => 600_000,
        _ => hash % 800,
    };
    format!("{name} ")
        .repeat(1 + bytes / name.len().max(1))
        .into()
}

pub fn name_of(bytes: &[u8]) -> String {
    let name = bytes.split(|&byte| byte == b' ').next().unwrap_or_default();
    let name = String::from_utf8_lossy(name);
    match bytes == bytes_of(&name) {
        true => name.into(),
        false => format!("a garbled {name}"),
    }
}
