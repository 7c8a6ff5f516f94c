//! The `main` of a test binary whose tests need clusters.

mod batch;
mod group;

use std::process::ExitCode;
use std::sync::mpsc;

use futures::FutureExt;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use batch::{Batch, Job, in_parallel};
pub use group::Group;

use crate::Options;

/// The tests of one binary, declared in Cargo.toml with `harness = false`.
///
/// ```no_run
/// use holystone_lab::{Cluster, Group, Options, Suite};
///
/// async fn has_a_default_namespace(cluster: Cluster) -> anyhow::Result<()> {
///     cluster.kubectl(["get", "namespace", "default"]).await.map(drop)
/// }
///
/// fn main() -> std::process::ExitCode {
///     let api = Group::new("api", Options::control_plane());
///     Suite::new().group(api.test("has_a_default_namespace", has_a_default_namespace)).run()
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Suite {
    batches: Vec<Batch>,
    overlaps: bool,
}

impl Suite {
    /// A suite with no tests.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs two groups at a time, so that one works while the other waits.
    pub fn overlapping(mut self) -> Self {
        self.overlaps = true;
        self
    }

    /// Adds a group. Groups start in the order given.
    pub fn group<T: Clone + Send + Sync + 'static>(mut self, group: Group<T>) -> Self {
        self.batches.extend(group.into_batches());
        self
    }

    /// Adds a test that is given no cluster.
    pub fn test<F>(self, name: &str, test: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        self.test_that_starts(Options::control_plane(), name, test)
    }

    /// Adds a test that starts a cluster by other means, and is skipped where that cannot run.
    pub fn test_that_starts<F>(
        mut self,
        options: Options,
        name: &str,
        test: impl FnOnce() -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        let body = Box::new(move |_| test().boxed_local());
        let jobs = vec![Job { name: name.into(), on_demand: false, body, report: None }];
        let timeout = group::DEFAULT_TIMEOUT;
        self.batches.push(Batch { options, setup: None, concurrency: 1, timeout, jobs });
        self
    }

    /// Runs the tests that the command line selects, with the flags and the output of `cargo test`.
    pub fn run(mut self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        let skips_fail = std::env::var("CI").is_ok_and(|value| value == "true");
        let mut trials = Vec::new();
        for batch in &mut self.batches {
            batch.concurrency =
                arguments.test_threads.unwrap_or(batch.concurrency).min(batch.concurrency);
            let obstacle = batch.options.missing_privileges();
            batch.jobs.retain_mut(|job| {
                let trial = trial(job, obstacle, skips_fail);
                let selected = !(arguments.is_filtered_out(&trial) || arguments.is_ignored(&trial));
                trials.push(trial);
                selected && obstacle.is_none() && !arguments.list && !arguments.bench
            });
        }

        let lanes = if self.overlaps && arguments.test_threads != Some(1) { 2 } else { 1 };
        // The batches decide what runs when. libtest-mimic only collects the outcomes, in order.
        arguments.test_threads = Some(1);
        let batches = std::thread::spawn(move || {
            let runtime = tokio::runtime::Runtime::new()?;
            in_parallel(self.batches, lanes, |batch| batch.run(runtime.handle()));
            std::io::Result::Ok(())
        });
        let conclusion = libtest_mimic::run(&arguments, trials);
        match batches.join() {
            Ok(Ok(())) => conclusion.exit_code(),
            outcome => {
                eprintln!("lab: the tests could not be run: {outcome:?}");
                ExitCode::FAILURE
            }
        }
    }
}

/// A trial that reports the job's outcome, or that it was skipped because of `obstacle`.
fn trial(job: &mut Job, obstacle: Option<&'static str>, skips_fail: bool) -> Trial {
    let (report, outcome) = mpsc::channel();
    job.report = Some(report);
    let conclude = move || match obstacle {
        Some(reason) if skips_fail => {
            Err(Failed::from(format!("skipped, which CI=true forbids: {reason}")))
        }
        Some(reason) => Ok(Completion::ignored_with(format!("skipped: {reason}"))),
        None => outcome.recv()?.map(|()| Completion::Completed).map_err(Failed::from),
    };
    Trial::ignorable_test(&job.name, conclude).with_ignored_flag(job.on_demand)
}
