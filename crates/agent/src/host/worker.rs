//! Runs one check or erasure on a thread, and reports how far it has come.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holystone_node::Invocation;
use jiff::Timestamp;

use super::tasks::{Ending, Reporter, STALLED_AFTER, Task, Work};

/// Each report is a write to the API server, so a long task reports less often.
const FIRST_REPORT: Duration = Duration::from_secs(1);
const RAREST_REPORT: Duration = Duration::from_secs(15);

pub async fn supervise(
    perform: impl FnOnce(&Work, &Reporter) -> Ending + Send + 'static,
    work: Work,
    reporter: Reporter,
) {
    let (mut task, reporter) = (Task::of(&work), Arc::new(reporter));
    let own = reporter.clone();
    let mut worker = tokio::task::spawn_blocking(move || perform(&work, &own));
    let started = Instant::now();
    let mut advanced_at = started;
    while task.ended.is_none() {
        let (pause, paused_at) =
            ((started.elapsed() / 10).clamp(FIRST_REPORT, RAREST_REPORT), Instant::now());
        let Ok(ending) = tokio::time::timeout(pause, &mut worker).await.ok().transpose() else {
            return reporter.report_no_result();
        };
        let progress = reporter.control.progress();
        let advance = (progress.done + progress.files)
            .saturating_sub(task.progress.done + task.progress.files);
        task.rate = advance as f64 / paused_at.elapsed().as_secs_f64().max(0.001);
        advanced_at = if advance > 0 { Instant::now() } else { advanced_at };
        task.stalled = advanced_at.elapsed() > STALLED_AFTER;
        task.progress = progress;
        task.ended = ending.map(|ending| (ending, Timestamp::now()));
        reporter.report(task.clone());
    }
}

pub fn perform_at(path: &Path, work: &Work, reporter: &Reporter) -> Ending {
    let control = &reporter.control;
    match work {
        Work::Check { identity } => Ending::Checked(
            holystone_erase::is_clean(path, Some(identity), control)
                .map_err(|error| error.to_string()),
        ),
        Work::Erase(request) => {
            let invocation = Invocation::new(Some(path), request.clone()).with(reporter.treatment);
            reporter.ending(invocation.run(control))
        }
    }
}
