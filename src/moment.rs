//! Times on the command line: a while ago, a UTC date, or an RFC 3339 time; and periods.

use std::time::Duration;

use anyhow::{Context, Result};
use holystone_api::duration;
use jiff::Timestamp;

pub fn since(text: &str) -> Result<Timestamp> {
    moment(text, "00:00:00", Timestamp::now())
}

/// A date includes its whole day.
pub fn until(text: &str) -> Result<Timestamp> {
    moment(text, "23:59:59.999999999", Timestamp::now())
}

/// A duration that is not zero.
pub fn period(text: &str) -> Result<Duration> {
    let period = duration::parse(text)?;
    anyhow::ensure!(!period.is_zero(), "it must be longer than zero");
    Ok(period)
}

fn moment(text: &str, time_of_day: &str, now: Timestamp) -> Result<Timestamp> {
    // Whole days have no upper limit here, unlike in an undo period.
    let days = || text.strip_suffix('d')?.parse::<u64>().ok()?.checked_mul(24 * 3600);
    let ago = days().map(Duration::from_secs).or_else(|| duration::parse(text).ok());
    ago.map(|ago| now.checked_sub(ago).unwrap_or(Timestamp::MIN))
        .or_else(|| text.parse().or_else(|_| format!("{text}T{time_of_day}Z").parse()).ok())
        .context("expected 36h, 7d, 2026-03-01 or 2026-03-01T12:00:00Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_relative_dates_or_exact() {
        let now = "2026-03-10T12:00:00Z".parse().unwrap();
        let read = |text| moment(text, "23:59:59", now).map(|time| time.to_string()).ok();
        assert_eq!(read("36h").unwrap(), "2026-03-09T00:00:00Z");
        assert_eq!(read("7d").unwrap(), "2026-03-03T12:00:00Z");
        assert_eq!(read("2026-03-01").unwrap(), "2026-03-01T23:59:59Z");
        assert_eq!(read("2026-03-01T02:00:00+02:00").unwrap(), "2026-03-01T00:00:00Z");
        assert!(read("99999999999d").is_some());
        for bad in ["", "d", "-1h", "yesterday", "2026-02-30", "2026-03-01T02:00:00"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
