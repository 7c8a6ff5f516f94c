//! Durations in Go's spelling, as Kubernetes users write them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 90s, 5m or 24h (there is no unit for days)")]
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
            let signed: SignedDuration = trimmed.parse().map_err(|_| invalid())?;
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
            "7d",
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
        fn no_text_panics(text in "[0-9.hmsunµ+\\- ]{0,30}") {
            if let Ok(duration) = parse(&text) {
                prop_assert!(after(Timestamp::UNIX_EPOCH, duration) >= Timestamp::UNIX_EPOCH);
            }
        }
    }
}
