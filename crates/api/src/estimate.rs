//! How far an erasure is, as a `LocalDisk` stores it in [`crate::disk::Progress::summary`].

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;

use crate::disk::Progress;
use crate::duration;

/// Stored as `42%` or `42%, 3m 20s left`. Only the agent knows the rate, and how many files to expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    pub percent: u8,
    pub left: Option<Duration>,
}

impl Estimate {
    pub fn new(percent: u8, left: Option<Duration>) -> Self {
        Self { percent, left }
    }

    /// `None` if the agent knows no total.
    pub fn stored(progress: &Progress) -> Option<Self> {
        let (percent, rest) = progress.summary.split_once('%')?;
        let left = rest.strip_prefix(", ").and_then(|rest| rest.strip_suffix(" left"));
        Some(Self::new(percent.parse().ok()?, left.and_then(|left| duration::parse(left).ok())))
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.left.and_then(|left| SignedDuration::try_from(left).ok()) {
            Some(left) => write!(f, "{}%, {left:#} left", self.percent),
            None => write!(f, "{}%", self.percent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_back() {
        let stored = |summary: &str| {
            let summary = summary.to_owned();
            Estimate::stored(&Progress { summary, done_bytes: 0, total_bytes: 0, files: 0 })
        };
        for (text, seconds) in [("42%, 3m 20s left", Some(200)), ("42%", None)] {
            let estimate = Estimate::new(42, seconds.map(Duration::from_secs));
            assert_eq!((stored(text), &*estimate.to_string()), (Some(estimate), text));
        }
        assert_eq!(stored("7 files"), None);
    }
}
