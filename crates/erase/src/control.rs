//! Watching, slowing and stopping an erasure from another thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::{Bandwidth, Checkpoint, Error, Result};

/// The longest that a waiting thread takes to notice a cancellation.
pub const CANCEL_LATENCY: Duration = Duration::from_millis(20);

/// The handle on one erasure or check. Clones refer to the same one; use a new one for each call.
#[derive(Clone, Debug, Default)]
pub struct Control {
    cancelled: Arc<AtomicBool>,
    progress: Arc<Mutex<Progress>>,
    bandwidth: Bandwidth,
}

/// How far an erasure or check has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Bytes of a device that are dealt with, over all passes. It drops if a method falls back.
    pub done: u64,
    /// What `done` will reach. Zero for a folder or an external command.
    pub total: u64,
    /// Files and folders removed.
    pub files: u64,
    /// About what `files` will reach, if the folder is a whole filesystem that counts its inodes.
    pub files_estimate: Option<u64>,
    /// Whether this call has begun to destroy data. Once it has returned, this is final.
    pub destroyed: bool,
    /// Where a later call can take over. All that it covers is on stable storage.
    pub checkpoint: Option<Checkpoint>,
}

impl Control {
    /// A handle whose work draws on `bandwidth`.
    pub fn new(bandwidth: Bandwidth) -> Self {
        Self { bandwidth, ..Self::default() }
    }

    /// Makes the call return [`Error::Cancelled`] as soon as the I/O under way has ended.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// The progress so far.
    pub fn progress(&self) -> Progress {
        self.update().clone()
    }

    pub(crate) fn update(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn proceed(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// To be called before the first change, so that a failure is never reported as harmless.
    pub(crate) fn begin_destruction(&self) -> Result<()> {
        self.proceed()?;
        self.update().destroyed = true;
        Ok(())
    }

    /// Waits until the bandwidth limit allows `bytes` more.
    pub(crate) fn throttle(&self, bytes: u64) -> Result<()> {
        let Some(limit) = self.bandwidth.limit() else { return self.proceed() };
        let turn = self.bandwidth.book(bytes, Instant::now());
        loop {
            self.proceed()?;
            let wait = turn.saturating_duration_since(Instant::now());
            if wait.is_zero() || self.bandwidth.limit() != Some(limit) {
                return Ok(());
            }
            std::thread::sleep(wait.min(CANCEL_LATENCY));
        }
    }

    /// Shrinks a request size, a power of two, so that a limit gives a steady flow and not bursts.
    pub(crate) fn request_size(&self, unlimited: u64) -> u64 {
        const SMALLEST: u64 = 64 << 10;
        let steady = |limit: u64| (limit / 16).next_power_of_two().max(SMALLEST).min(unlimited);
        self.bandwidth.limit().map_or(unlimited, steady)
    }
}
