//! Counts the bytes that arrive, and slows them down.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Meter {
    bytes: Arc<AtomicU64>,
    bytes_per_second: Option<u64>,
}

/// A timer cannot wait for less than a millisecond, so short waits are added up.
const PAUSES_PER_SECOND: u64 = 20;

impl Meter {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second: bytes_per_second.filter(|limit| *limit > 0), ..Self::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(crate) async fn count(&self, bytes: usize) {
        let before = self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        let Some(limit) = self.bytes_per_second else { return };
        let step = limit.div_ceil(PAUSES_PER_SECOND);
        let steps = (before + bytes as u64) / step - before / step;
        if steps > 0 {
            tokio::time::sleep(Duration::from_secs_f64((steps * step) as f64 / limit as f64)).await;
        }
    }
}
