//! Running tests on one cluster, from its start to its removal.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::LocalBoxFuture;
use tokio::runtime::Handle;

use crate::{Cluster, Options, lock};

/// What a group's setup made, with its type erased so that groups of all types fit one suite.
pub(super) type Shared = Arc<dyn Any + Send + Sync>;
pub(super) type Setup =
    Arc<dyn Fn(Cluster) -> LocalBoxFuture<'static, Result<Shared>> + Send + Sync>;
type Body = Box<dyn FnOnce(Shared) -> LocalBoxFuture<'static, Result<()>> + Send>;
type Outcome = Result<(), String>;
type Reporter = Option<mpsc::Sender<Outcome>>;

pub(super) struct Job {
    pub name: String,
    pub on_demand: bool,
    pub body: Body,
    pub report: Reporter,
}

pub(super) struct Batch {
    pub options: Options,
    /// Without it no cluster is started, and `options` only tell which privileges are needed.
    pub setup: Option<Setup>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub jobs: Vec<Job>,
}

impl Batch {
    pub fn run(self, runtime: &Handle) {
        let Self { options, setup, concurrency, timeout, jobs } = self;
        if jobs.is_empty() {
            return;
        }
        let Some(setup) = setup else {
            for Job { body, report, .. } in jobs {
                let outcome = contain(runtime, timeout, || body(Arc::new(())));
                send(&report, outcome.map_err(|error| format!("{error:?}")));
            }
            return;
        };
        let fail_all = |jobs: &[Job], why: String| {
            jobs.iter().for_each(|job| send(&job.report, Err(why.clone())))
        };
        let cluster = match runtime.block_on(Cluster::start(options)) {
            Ok(cluster) => cluster,
            Err(error) => return fail_all(&jobs, format!("{error:?}")),
        };
        let explain = |error: anyhow::Error| {
            format!("{error:?}\n\nlogs are kept in {}", cluster.keep_logs().display())
        };
        // The fixture may need the runtime when it is dropped.
        let _context = runtime.enter();
        let shared = match contain(runtime, timeout, || setup(cluster.clone()))
            .context("setting up the group")
        {
            Ok(shared) => shared,
            Err(error) => return fail_all(&jobs, explain(error)),
        };

        // The last outcome is held back until the cluster is gone, so that a failed clean-up fails
        // a test.
        let unfinished = Mutex::new(jobs.len());
        let last = Mutex::new(None);
        // A thread per running test: its future need not be Send, and it may block without stalling
        // the others.
        in_parallel(jobs, concurrency, |Job { body, report, .. }| {
            let outcome = contain(runtime, timeout, || body(shared.clone())).map_err(explain);
            let mut unfinished = lock(&unfinished);
            *unfinished -= 1;
            match *unfinished {
                0 => *lock(&last) = Some((report, outcome)),
                _ => send(&report, outcome),
            }
        });

        drop(shared);
        let removal = runtime.block_on(cluster.shutdown()).map_err(|error| format!("{error:?}"));
        if let Some((report, outcome)) = lock(&last).take() {
            send(&report, outcome.and(removal));
        }
    }
}

/// Works through the items on this many threads, starting them in order.
pub(super) fn in_parallel<T: Send>(items: Vec<T>, threads: usize, work: impl Fn(T) + Sync) {
    let queue = Mutex::new(items.into_iter());
    let next = || lock(&queue).next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    std::thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(drain))));
}

/// Runs a future to its end, and turns a panic or a timeout into an error.
fn contain<T>(
    runtime: &Handle,
    limit: Duration,
    start: impl FnOnce() -> LocalBoxFuture<'static, Result<T>>,
) -> Result<T> {
    let bounded = async {
        tokio::time::timeout(limit, start())
            .await
            .map_err(|_| anyhow!("timed out after {limit:?}"))?
    };
    catch_unwind(AssertUnwindSafe(|| runtime.block_on(bounded))).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("panicked: {}", message.unwrap_or("no message")))
    })
}

fn send(report: &Reporter, outcome: Outcome) {
    if let Some(report) = report {
        // The receiver is gone only if the main thread is.
        let _ = report.send(outcome);
    }
}
