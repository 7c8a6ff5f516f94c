//! Showing an erasure's progress, and cancelling it on a signal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use holystone_erase::{Control, Progress};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::terminal::note;

const BAR_INTERVAL: Duration = Duration::from_millis(250);
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// Something that is over sooner needs no line.
const FIRST_LINE: Duration = Duration::from_secs(1);

/// Runs `work`, which reports to `control`, and returns its result.
pub fn watch<T: Send>(control: &Control, work: impl FnOnce() -> T + Send) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let bar = io::stderr().is_terminal().then(ProgressBar::no_length);
    if let Some(bar) = &bar {
        bar.set_style(ProgressStyle::with_template("{bar:24} {wide_msg}")?);
    }
    let start = Instant::now();
    let mut ticks = match bar {
        Some(_) => interval_at(start + BAR_INTERVAL, BAR_INTERVAL),
        None => interval_at(start + FIRST_LINE, LINE_INTERVAL),
    };
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);

    let (sender, mut finished) = tokio::sync::oneshot::channel();
    let result = std::thread::scope(|scope| {
        scope.spawn(|| drop(sender.send(work())));
        runtime.block_on(async {
            loop {
                tokio::select! {
                    result = &mut finished => return result,
                    _ = terminate.recv() => control.cancel(),
                    _ = interrupt.recv() => control.cancel(),
                    _ = ticks.tick() => show(bar.as_ref(), &control.progress(), start.elapsed()),
                }
            }
        })
    });
    bar.inspect(ProgressBar::finish_and_clear);
    Ok(result?)
}

fn show(bar: Option<&ProgressBar>, progress: &Progress, elapsed: Duration) {
    let line = describe(progress, elapsed);
    let Some(bar) = bar else { return note(&line) };
    if let (done, Some(total)) = position(progress) {
        bar.set_length(total);
        bar.set_position(done);
    }
    bar.set_message(line);
}

/// In bytes for a device, and in files for a folder.
fn position(progress: &Progress) -> (u64, Option<u64>) {
    match progress.total {
        0 => (progress.files, progress.files_estimate),
        total => (progress.done, Some(total)),
    }
}

fn describe(progress: &Progress, elapsed: Duration) -> String {
    let (done, total) = position(progress);
    let per_second = done as f64 / elapsed.as_secs_f64();
    let rate = per_second as u64;
    let amount = match (progress.total, done) {
        (0, 0) => return format!("working for {}", HumanDuration(elapsed)),
        (0, _) => format!("{} removed, {}/s", HumanCount(done), HumanCount(rate)),
        (total, _) => {
            format!("{} of {}, {}/s", HumanBytes(done), HumanBytes(total), HumanBytes(rate))
        }
    };
    let seconds_left = total.map(|total| total.saturating_sub(done) as f64 / per_second);
    match seconds_left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(left) => format!("{amount}, {} left", HumanDuration(left)),
        None => amount,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_what_is_known() {
        let line = |progress| describe(&progress, Duration::from_secs(2));
        let device = |done| Progress { done, total: 10 << 20, ..Progress::default() };
        assert_eq!(line(device(2 << 20)), "2.00 MiB of 10.00 MiB, 1.00 MiB/s, 8 seconds left");
        assert_eq!(line(device(0)), "0 B of 10.00 MiB, 0 B/s");
        assert_eq!(line(Progress { files: 3000, ..Progress::default() }), "3,000 removed, 1,500/s");
        assert_eq!(line(Progress::default()), "working for 2 seconds");
    }
}
