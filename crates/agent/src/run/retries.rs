//! The pause before a disk's next write after a step has failed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Holds back a disk's writes after a failed step. The queue's own back-off cannot: a step that wrote to the disk
/// before it failed wakes the disk at once.
#[derive(Default)]
pub struct Retries(HashMap<String, (Instant, Duration)>);

impl Retries {
    const FIRST_PAUSE: Duration = Duration::from_millis(100);
    const LONGEST_PAUSE: Duration = Duration::from_secs(15);

    pub fn count(&mut self, disk: &str, now: Instant) {
        // Steps that succeed may lie between two failures of one kind, so only time resets the pause.
        self.0.retain(|_, (at, pause)| now - *at < *pause * 2 + Duration::from_secs(1));
        let pause = self
            .0
            .get(disk)
            .map_or(Self::FIRST_PAUSE, |(_, pause)| Self::LONGEST_PAUSE.min(*pause * 2));
        self.0.insert(disk.to_owned(), (now, pause));
    }

    pub fn pause_left(&self, disk: &str, now: Instant) -> Option<Duration> {
        self.0.get(disk).and_then(|(at, pause)| pause.checked_sub(now - *at))
    }
}
