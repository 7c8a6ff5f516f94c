//! Times as they are read from objects.
//!
//! Kubernetes accepts times that [`Timestamp`] cannot hold, such as the last day of the year 9999. They are read as the
//! nearest one that it can, so that they do not make their object undecodable.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub fn parse(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        // With its offset, a time can also end up in the year 10000 or -1.
        let (year, rest) = text.split_at(1 + text.get(1..)?.find('-')?);
        format!("2000{rest}").parse::<Timestamp>().ok()?;
        match year.parse::<i64>().ok()? {
            9999.. => Some(Timestamp::MAX),
            ..0 => Some(Timestamp::MIN),
            _ => None,
        }
    })
}

/// For `#[serde(deserialize_with)]`.
pub fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    optional(deserializer)?.ok_or_else(|| D::Error::custom("a time is null"))
}

/// For `#[serde(default, deserialize_with)]`.
pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let read = |text: String| {
        parse(&text).ok_or_else(|| D::Error::custom(format_args!("{text:?} is not a time")))
    };
    Option::deserialize(deserializer)?.map(read).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::kubernetes::{Pod, Volume};
    use crate::release::ReleaseState;

    const LAST: &str = "9999-12-31T23:59:59Z";

    #[test]
    fn a_time_out_of_range_is_read_as_the_nearest_and_nothing_else_is() {
        assert_eq!(parse("1970-01-01T00:00:00Z"), Some(Timestamp::UNIX_EPOCH));
        assert_eq!([LAST, "10000-01-01T09:59:59Z"].map(parse), [Some(Timestamp::MAX); 2]);
        assert_eq!(parse("-0001-12-31T14:00:00Z"), Some(Timestamp::MIN));
        for text in ["", "-", "é-", "9999", "9999-13-01T00:00:00Z", "2026-02-29T00:00:00Z"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn objects_with_such_times_are_decoded() {
        let state = json!({ "terminated": { "startedAt": LAST, "finishedAt": LAST } });
        let pod = json!({
            "metadata": { "creationTimestamp": null, "deletionTimestamp": LAST },
            "status": {
                "startTime": LAST,
                "conditions": [{ "lastTransitionTime": LAST }],
                "containerStatuses": [{ "state": state }],
            },
        });
        assert!(from_value::<Pod>(pod).unwrap().metadata.is_terminating());
        let volume = json!({ "status": { "lastPhaseTransitionTime": LAST } });
        let status = from_value::<Volume>(volume).unwrap().status;
        assert_eq!(status.last_phase_transition_time, Some(Timestamp::MAX));
        let release = json!({ "volumeUID": "v", "claimUID": "c", "releasedAt": LAST });
        assert_eq!(from_value::<ReleaseState>(release).unwrap().released_at, Timestamp::MAX);
    }
}
