//! Values as people type them: durations, times, positions, sizes, headers and addresses.
//!
//! Each parser ignores surrounding space and letter case where that is harmless, and refuses what
//! could mean two things. Its error completes clap's "invalid value 'x' for '--flag': ".

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use stratalog_api::v1::position::At;
use stratalog_api::v1::{Header, Position};

/// `500ms`, `30m`, `7d`, `1h30m`, `1.5h`, `2 hours`: a whole number of milliseconds.
pub fn duration(text: &str) -> Result<Duration> {
    const EXPECTED: &str =
        "expected a number and a unit (ms, s, m, h, d or w), such as 500ms, 1h30m or 7d";
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let mut units = text.split(|character: char| !character.is_alphabetic());
    ensure!(
        !units.any(|unit| unit == "M"),
        "M could be minutes or months: write m for minutes, or a number of days such as 30d"
    );
    // The parser also knows 1:30:00, P1D and 1,5s; the last reads 1,500s as a second and a half.
    ensure!(
        text.starts_with(|first: char| first.is_ascii_digit()) && !text.contains([',', ':']),
        EXPECTED
    );
    let span: Span = text.to_lowercase().parse().ok().context(EXPECTED)?;
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()
        .context("months and years vary in length: write a number of days, such as 30d")?;
    let duration = Duration::try_from(signed).ok().context(EXPECTED)?;
    ensure!(
        duration.subsec_nanos() % 1_000_000 == 0,
        "durations count whole milliseconds"
    );
    Ok(duration)
}

/// A [`duration`], in milliseconds.
pub fn duration_ms(text: &str) -> Result<u64> {
    Ok(duration(text)?.as_millis().try_into()?)
}

/// A [`duration`] other than 0, which elsewhere often means "for ever", in milliseconds.
pub fn positive_duration_ms(text: &str) -> Result<u64> {
    let ms = duration_ms(text)?;
    ensure!(ms > 0, "expected a duration above 0");
    Ok(ms)
}

/// A number other than 0, which the API would take for "the default".
pub fn positive<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let number = text.trim().parse().ok().filter(|&number: &u64| number > 0);
    let number = number.context("expected a whole number from 1")?;
    T::try_from(number).ok().context("the number is too large")
}

/// Text other than the empty one, which an unset shell variable gives and the API would take for "all".
pub fn not_empty(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "it is empty");
    Ok(text.to_owned())
}

/// Text that parts a key from its value. `\t` is a tab, which is hard to type.
pub fn separator(text: &str) -> Result<String> {
    not_empty(&text.replace(r"\t", "\t"))
}

/// `2027-01-01T12:00:00Z`, `2027-01-01 12:00` (local time), `2027-01-01`, `now`, `-1h`, `+10m`,
/// each with or without `@`, as Unix milliseconds.
pub fn time_ms(text: &str) -> Result<u64> {
    time_ms_in(text, Timestamp::now(), TimeZone::system)
}

fn time_ms_in(text: &str, now: Timestamp, local: impl FnOnce() -> TimeZone) -> Result<u64> {
    let text = text.trim();
    let text = text.strip_prefix('@').unwrap_or(text);
    let now_ms = u64::try_from(now.as_millisecond())?;
    if text.eq_ignore_ascii_case("now") {
        return Ok(now_ms);
    }
    if let Some(ago) = text.strip_prefix('-') {
        return Ok(now_ms.saturating_sub(duration_ms(ago)?));
    }
    if let Some(ahead) = text.strip_prefix('+') {
        return Ok(now_ms.saturating_add(duration_ms(ahead)?));
    }
    // Without its dashes, a date cannot be told from a count of seconds.
    let pieces = Pieces::parse(text)
        .ok()
        .filter(|_| text.as_bytes().get(4) == Some(&b'-'))
        .context(
            "expected a time such as 2027-01-01T12:00:00Z, '2027-01-01 12:00' (local time) or -1h",
        )?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let time = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil)?,
        None => pieces
            .to_time_zone()?
            .unwrap_or_else(local)
            .to_ambiguous_timestamp(civil)
            .unambiguous()
            .ok()
            .context("the clocks change at that local time: add an offset, such as +01:00")?,
    };
    Ok(u64::try_from(time.as_millisecond()).unwrap_or(0))
}

/// `start`, `end`, `42`, `start+10`, `end-10`, or `@` and a [time](time_ms).
pub fn position(text: &str) -> Result<Position> {
    const EXPECTED: &str = "expected start, end, an offset such as 42, end-10, or a time such as @2027-01-01T12:00:00Z or @-1h";
    let text = text.trim();
    let number = |digits: &str| {
        let digits = digits.trim();
        let plain = digits.bytes().all(|byte| byte.is_ascii_digit());
        digits
            .parse::<u64>()
            .ok()
            .filter(|_| plain)
            .context(EXPECTED)
    };
    let distance = |rest: &str, sign: char| match rest.trim() {
        "" => Ok(0),
        rest => number(rest.strip_prefix(sign).context(EXPECTED)?),
    };
    let lowercase = text.to_lowercase();
    let at = if text.starts_with('@') {
        At::TimeMs(time_ms(text)?)
    } else if let Some(rest) = lowercase.strip_prefix("start") {
        At::FromStart(distance(rest, '+')?)
    } else if let Some(rest) = lowercase.strip_prefix("end") {
        At::FromEnd(distance(rest, '-')?)
    } else {
        At::Offset(number(text)?)
    };
    Ok(Position { at: Some(at) })
}

/// `1048576`, `500MB`, `1.5GiB`, as bytes.
pub fn size(text: &str) -> Result<u64> {
    // Rounded down, 1.5 would be a limit of one byte, and 0.5 no limit.
    ensure!(
        !text.contains('.') || text.contains(char::is_alphabetic),
        "a fraction needs a unit, such as 1.5GiB"
    );
    let size: bytesize::ByteSize = text
        .parse()
        .map_err(|_| anyhow!("expected a size such as 500MB or 10GiB"))?;
    Ok(size.as_u64())
}

/// `NAME=VALUE`. The value is taken as it is.
pub fn header(text: &str) -> Result<Header> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok(Header {
            name: name.to_owned(),
            value: value.to_owned().into(),
        }),
        _ => bail!("expected NAME=VALUE"),
    }
}

/// `HOST:PORT`, where the host is a name, an IPv4 address, or an IPv6 address in brackets.
pub fn address(text: &str) -> Result<String> {
    let text = text.trim();
    let is_name = |host: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        !host.is_empty() && host.bytes().all(allowed)
    };
    let named = text
        .split_once(':')
        .is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
    ensure!(
        named || text.parse::<std::net::SocketAddr>().is_ok(),
        "expected HOST:PORT, such as 127.0.0.1:7420"
    );
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::output;

    const NOON_MS: u64 = 1_798_804_800_000;

    fn time_in_berlin(text: &str) -> Result<u64> {
        let now = Timestamp::from_millisecond(NOON_MS as i64).unwrap();
        time_ms_in(text, now, || {
            TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
        })
    }

    #[test]
    fn durations_are_read_as_typed() {
        for (text, ms) in [
            ("0", 0),
            ("500ms", 500),
            (" 30m ", 1_800_000),
            ("7d", 604_800_000),
            ("7D", 604_800_000),
            ("1w", 604_800_000),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("2 Hours", 7_200_000),
            ("10 sec", 10_000),
        ] {
            assert_eq!(duration_ms(text).unwrap(), ms, "{text}");
        }
    }

    #[test]
    fn doubtful_durations_are_refused() {
        for text in [
            "", "5", "1M", "1mo", "1y", "-1s", "1h ago", "1,500s", "1:30", "1 30m", "10us", "s",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_typed() {
        for text in [
            "2027-01-01T12:00:00Z",
            "@2027-01-01t12:00:00.000z",
            "2027-01-01 12:00Z",
            "2027-01-01T07:00:00-05:00",
            "2027-01-01 13:00",
            "Now",
        ] {
            assert_eq!(time_in_berlin(text).unwrap(), NOON_MS, "{text}");
        }
        assert_eq!(
            time_in_berlin("2027-01-01").unwrap(),
            NOON_MS - 13 * 3_600_000
        );
        assert_eq!(time_in_berlin("@-1h").unwrap(), NOON_MS - 3_600_000);
        assert_eq!(time_in_berlin("+10s").unwrap(), NOON_MS + 10_000);
    }

    #[test]
    fn doubtful_times_are_refused() {
        for text in [
            "01/02/2027",
            "20270101",
            "1798804800",
            "1h",
            "2027-02-30",
            "2027-03-28 02:30",
            "2027-10-31 02:30",
        ] {
            assert!(time_in_berlin(text).is_err(), "{text}");
        }
    }

    #[test]
    fn doubtful_positions_are_refused() {
        for text in [
            "", "-1", "+1", "end+1", "start-1", "end-", "end--1", "end10", "1.5", "@",
        ] {
            assert!(position(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_has_a_host_and_a_port() {
        for text in ["127.0.0.1:7420", "[::1]:0", "node-1.example:80"] {
            assert_eq!(address(text).unwrap(), text);
        }
        for text in [
            "7420",
            ":7420",
            "host",
            "host:",
            "host:70000",
            "http://host:1",
            "::1:80",
        ] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_printed_duration_reads_back(ms in 0..100_000_000_000u64, scale in 0..6u32) {
            let ms = ms / 10u64.pow(scale) * 10u64.pow(scale);
            prop_assert_eq!(duration_ms(&output::duration(ms)).unwrap(), ms);
        }

        #[test]
        fn a_printed_time_reads_back(ms in 0..100_000_000_000_000u64) {
            let at = position(&format!("@{}", output::time(ms))).unwrap().at;
            prop_assert_eq!(at, Some(At::TimeMs(ms)));
        }

        #[test]
        fn positions_ignore_case_and_space(count: u64, space in " {0,2}", upper: bool) {
            for (text, at) in [
                (format!("{space}{count}{space}"), At::Offset(count)),
                (format!("end{space}-{space}{count}"), At::FromEnd(count)),
                (format!("start{space}+{space}{count}"), At::FromStart(count)),
                (format!("{space}end{space}"), At::FromEnd(0)),
                (format!("{space}start{space}"), At::FromStart(0)),
            ] {
                let text = if upper { text.to_uppercase() } else { text };
                prop_assert_eq!(position(&text).unwrap().at, Some(at));
            }
        }

        #[test]
        fn no_text_panics_a_parser(text in "(@|end|start|[-+:. TZ=é]|[0-9]{1,20}|ms|[smhdwyM]|GiB){0,8}") {
            let _ = (duration_ms(&text), time_ms(&text), position(&text));
            let _ = (size(&text), header(&text), address(&text));
        }
    }
}
