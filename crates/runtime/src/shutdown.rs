//! A clean stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// How long a stopping process waits for its last writes; well inside a pod's default grace period.
pub const GRACE: Duration = Duration::from_secs(10);

/// Installs the handlers now, and returns a future that ends on SIGTERM or SIGINT.
pub fn requested() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
