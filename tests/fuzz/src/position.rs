//! The command line's parsers: of positions, and of the times, durations and sizes beside them.

use stratalog_api::v1::position::At;

use crate::parse;

pub fn run(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    _ = (parse::size(text), parse::header(text), parse::address(text));
    if let Ok(ms) = parse::duration_ms(text) {
        assert_eq!(parse::duration_ms(&format!(" {text}\r\n")).ok(), Some(ms));
    }
    let Ok(position) = parse::position(text) else {
        return false;
    };
    let (word, number) = match position.at.expect("a position is set") {
        At::TimeMs(_) => return true,
        At::Offset(offset) => ("", offset),
        At::FromStart(distance) => ("start", distance),
        At::FromEnd(distance) => ("end", distance),
    };
    // It means what it says, and nothing that it says is passed over.
    let letters: String = text.matches(char::is_alphabetic).collect();
    let digits: String = text.matches(char::is_numeric).collect();
    assert_eq!(letters.to_lowercase(), word);
    assert_eq!(format!("0{digits}").parse(), Ok(number));
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "start+10",
        " END - 18446744073709551615",
        "42",
        "@-1h 30m",
        "@+1.5 hours",
        "@now",
        "@2027-01-01T12:00:00.000Z",
        "@9999-12-30 12:00+01:00[+01:00]",
        "@2027-01-01 12:00[UTC]",
    ]
    .map(Vec::from)
    .into()
}
