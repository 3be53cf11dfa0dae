//! Makes other people's bytes safe to show: nothing that comes out of here can steer a terminal.

use std::fmt::Write;

/// Control characters other than tab, and those that reorder the text around them.
fn steers_terminal(character: char) -> bool {
    (character.is_control() && character != '\t')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with `\n`, `\u{1b}` and the like for control characters, and `\xff` for what is not UTF-8.
pub fn text(bytes: &[u8]) -> String {
    let mut safe = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if steers_terminal(character) {
                safe.extend(character.escape_default());
            } else {
                safe.push(character);
            }
        }
        safe.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    safe
}

/// Like [`text`], but keeps the line breaks, and ends with one.
pub fn lines(lines: &str) -> String {
    let escaped = lines.lines().map(|line| text(line.as_bytes()) + "\n");
    escaped.collect()
}

/// The same lines of JSON, with escapes also for the control characters that JSON allows raw.
pub fn json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && steers_terminal(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_shows_what_would_steer_a_terminal() {
        let hostile = b"\x1b[2J\r\n\x7f\xc2\x9b\xff \xe2\x80\xae caf\xc3\xa9\t";
        let shown = concat!(r"\u{1b}[2J\r\n\u{7f}\u{9b}\xff \u{202e} café", "\t");
        assert_eq!(text(hostile), shown);
    }

    #[test]
    fn json_keeps_its_meaning() {
        let value = serde_json::Value::from("\u{1b}\u{7f}\u{9b}\u{2066}\n");
        let safe = json(&value.to_string());
        assert!(safe.bytes().all(|byte| byte.is_ascii_graphic()), "{safe}");
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&safe).unwrap(),
            value
        );
    }
}
