//! A limit on bytes per second that several erasures can share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A limit on bytes per second. Clones share one budget. The default is no limit.
#[derive(Clone, Debug, Default)]
pub struct Bandwidth(Arc<Mutex<Budget>>);

#[derive(Debug, Default)]
struct Budget {
    bytes_per_second: u64,
    spent_until: Option<Instant>,
}

impl Bandwidth {
    /// A new budget. Zero means no limit.
    pub fn new(bytes_per_second: u64) -> Self {
        Self(Arc::new(Mutex::new(Budget { bytes_per_second, spent_until: None })))
    }

    /// Changes the limit, also for erasures under way. Zero means no limit.
    pub fn set(&self, bytes_per_second: u64) {
        self.budget().bytes_per_second = bytes_per_second;
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        Some(self.budget().bytes_per_second).filter(|&limit| limit > 0)
    }

    /// Books `bytes`, and says when their turn comes. Unused time is not saved up for a burst.
    pub(crate) fn book(&self, bytes: u64, now: Instant) -> Instant {
        let mut budget = self.budget();
        let Some(nanos) = bytes.saturating_mul(1_000_000_000).checked_div(budget.bytes_per_second)
        else {
            return now;
        };
        let turn = budget.spent_until.map_or(now, |spent_until| spent_until.max(now));
        budget.spent_until = turn.checked_add(Duration::from_nanos(nanos));
        turn
    }

    fn budget(&self) -> MutexGuard<'_, Budget> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_queue_for_one_budget() {
        let (first, now) = (Bandwidth::new(1000), Instant::now());
        let second = first.clone();
        assert_eq!(first.book(500, now), now);
        assert_eq!(second.book(2000, now), now + Duration::from_millis(500));
        assert_eq!(first.book(1, now), now + Duration::from_millis(2500));
    }

    #[test]
    fn idle_time_buys_no_burst() {
        let (bandwidth, now) = (Bandwidth::new(1000), Instant::now());
        bandwidth.book(1000, now);
        let later = now + Duration::from_secs(60);
        assert_eq!(bandwidth.book(1000, later), later);
        assert_eq!(bandwidth.book(1000, later), later + Duration::from_secs(1));
    }

    #[test]
    fn lifting_the_limit_ends_the_queue() {
        let (bandwidth, now) = (Bandwidth::new(1), Instant::now());
        bandwidth.book(u64::MAX, now);
        bandwidth.set(0);
        assert_eq!(bandwidth.book(1, now), now);
    }
}
