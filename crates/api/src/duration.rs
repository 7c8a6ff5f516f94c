//! Durations in Go's spelling, as Kubernetes users write them, and with days and weeks.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 90s, 5m, 24h, 7d or 2w")]
pub struct InvalidDuration(String);

/// Parses a duration that is neither empty nor negative: either would shorten a wait without a word.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let invalid = || InvalidDuration(text.to_owned());
    // `1M` may be meant as a month, and `1,800s` as half an hour.
    let has_capital_m = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
    match text.trim().to_ascii_lowercase().as_str() {
        _ if has_capital_m || text.contains(',') => Err(invalid()),
        "0" => Ok(Duration::ZERO),
        // jiff reads what Go prints, and also "1h 30m" and "2 hours".
        trimmed => {
            // A span has days, but not the longest times that earlier releases accepted.
            let with_days =
                |_| trimmed.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
            let signed =
                trimmed.parse::<SignedDuration>().or_else(with_days).map_err(|_| invalid())?;
            Duration::try_from(signed).map_err(|_| invalid())
        }
    }
}

/// `start + duration`, or the end of time.
pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// The time from `start` to `end`, or zero if `end` comes first.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    Duration::try_from(end.duration_since(start)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn go_durations_are_read() {
        let cases = [
            ("0", 0),
            ("0s", 0),
            ("1H", 3_600_000),
            ("250ms", 250),
            ("5m0s", 300_000),
            ("1.5h", 5_400_000),
            (" 24h\n", 86_400_000),
            ("7d", 604_800_000),
            ("1W", 604_800_000),
            ("1d12h", 129_600_000),
        ];
        for (text, milliseconds) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
    }

    #[test]
    fn what_could_shorten_a_wait_is_refused() {
        for text in [
            "",
            " ",
            "-1h",
            "24",
            "-7d",
            "1mo",
            "1y",
            "h",
            "1h ago",
            "soon",
            "1M",
            "1,800s",
            "99999999999999999999h",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_text_panics(text in "[0-9.dwhmsunµ+\\- ]{0,30}") {
            if let Ok(duration) = parse(&text) {
                prop_assert!(after(Timestamp::UNIX_EPOCH, duration) >= Timestamp::UNIX_EPOCH);
            }
        }
    }
}
