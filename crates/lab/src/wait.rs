//! Waiting on conditions, so that no test needs to sleep.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long [`eventually`] waits. It is generous because test machines are often overloaded.
pub const DEADLINE: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Polls `check` until it returns `Ok`, for up to [`DEADLINE`]; on timeout, reports its last error.
///
/// State the condition with `ensure!`, or turn an `Option` into it with `.context("…")`.
pub async fn eventually<T>(description: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(DEADLINE, description, check).await
}

/// [`eventually`] with another deadline.
pub async fn eventually_within<T>(
    limit: Duration,
    description: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut last_error = anyhow!("the check never returned");
    let mut pause = FIRST_PAUSE;
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    Err(last_error.context(format!("waited {limit:?} in vain for: {description}")))
}

/// Polls `check` throughout `period` and fails at its first error: for showing that something does
/// not happen.
pub async fn consistently(
    period: Duration,
    description: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let end = Instant::now() + period;
    loop {
        check().await.with_context(|| format!("stopped being true: {description}"))?;
        if Instant::now() >= end {
            return Ok(());
        }
        sleep(LONGEST_PAUSE.min(period / 4)).await;
    }
}
