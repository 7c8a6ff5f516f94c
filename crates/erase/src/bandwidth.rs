//! A limit on bytes per second that several erasures can share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A limit on bytes per second. Clones share one budget. The default is no limit.
#[derive(Clone, Debug, Default)]
pub struct Bandwidth(Arc<Budget>);

#[derive(Debug, Default)]
struct Budget {
    bytes_per_second: AtomicU64,
    spent_until: Mutex<Option<Instant>>,
}

impl Bandwidth {
    /// A new budget. Zero means no limit.
    pub fn new(bytes_per_second: u64) -> Self {
        Self(Arc::new(Budget { bytes_per_second: bytes_per_second.into(), ..Budget::default() }))
    }

    /// Changes the limit, also for erasures under way. Zero means no limit.
    pub fn set(&self, bytes_per_second: u64) {
        if self.0.bytes_per_second.swap(bytes_per_second, Ordering::Relaxed) != bytes_per_second {
            *self.0.spent_until.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        Some(self.0.bytes_per_second.load(Ordering::Relaxed)).filter(|&limit| limit > 0)
    }

    /// Books `bytes`, and says when their turn comes. Unused time is not saved up for a burst.
    pub(crate) fn book(&self, bytes: u64, now: Instant) -> Instant {
        let Some(limit) = self.limit() else { return now };
        let cost = Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / limit);
        let mut spent_until = self.0.spent_until.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = spent_until.map_or(now, |spent_until| spent_until.max(now));
        *spent_until = turn.checked_add(cost);
        turn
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
    fn a_new_limit_ends_the_queue() {
        let (bandwidth, now) = (Bandwidth::new(1), Instant::now());
        bandwidth.book(u64::MAX, now);
        for limit in [1000, 0] {
            bandwidth.set(limit);
            assert_eq!(bandwidth.book(1, now), now);
        }
    }
}
