//! Declaring tests and the cluster that they need.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;

use super::batch::{Batch, Job, Setup, Shared};
use crate::{Cluster, Options};

const DEFAULT_CONCURRENCY: usize = 4;
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// Adds functions to a [`Group`] as tests named after them: `tests!(group, disks::are_published)`.
/// Each takes the group's fixture, or anything that it converts into.
#[macro_export]
macro_rules! tests {
    ($group:expr, $($test:path),+ $(,)?) => {
        $group$(.test(stringify!($test), |fixture| $test(fixture.into())))+
    };
}

/// Tests that share one cluster and run side by side. The cluster starts only if one of them is
/// selected.
///
/// Each test is given a clone of a `T`: the [`Cluster`], or what the group's setup made of it.
#[must_use]
pub struct Group<T = Cluster> {
    name: String,
    options: Options,
    setup: Setup,
    concurrency: usize,
    timeout: Duration,
    shared: Vec<Job>,
    alone: Vec<Job>,
    fixture: std::marker::PhantomData<T>,
}

impl Group {
    /// A group whose tests are named `name::…` and are given the cluster.
    pub fn new(name: &str, options: Options) -> Self {
        Self::with_setup(name, options, async |cluster| Ok(cluster))
    }
}

impl<T: Clone + Send + Sync + 'static> Group<T> {
    /// A group that runs `setup` once on each of its clusters, to install CRDs or start the
    /// product, say. What it returns lives until that cluster's last test has ended.
    pub fn with_setup<F>(
        name: &str,
        options: Options,
        setup: impl Fn(Cluster) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T>> + 'static,
    {
        Self {
            name: name.into(),
            options,
            setup: Arc::new(move |cluster| {
                setup(cluster).map(|made| Ok(Arc::new(made?) as Shared)).boxed_local()
            }),
            concurrency: DEFAULT_CONCURRENCY,
            timeout: DEFAULT_TIMEOUT,
            shared: vec![],
            alone: vec![],
            fixture: std::marker::PhantomData,
        }
    }

    /// How many of its tests may run at once: 4 by default. With 1 they run in the order given.
    pub fn concurrency(mut self, tests: usize) -> Self {
        self.concurrency = tests;
        self
    }

    /// How long each of its tests may take: 5 minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Adds a test on the shared cluster.
    pub fn test<F>(mut self, name: &str, test: impl FnOnce(T) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + 'static,
    {
        self.shared.push(self.job(name, test));
        self
    }

    /// Adds a test with a cluster to itself, of the same options and setup. It is
    /// queued after the others.
    pub fn test_alone<F>(mut self, name: &str, test: impl FnOnce(T) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + 'static,
    {
        self.alone.push(self.job(name, test));
        self
    }

    /// Adds a test on the shared cluster that runs only with `--ignored` or `--include-ignored`.
    pub fn test_on_demand<F>(
        mut self,
        name: &str,
        test: impl FnOnce(T) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + 'static,
    {
        self.shared.push(Job { on_demand: true, ..self.job(name, test) });
        self
    }

    fn job<F>(&self, name: &str, test: impl FnOnce(T) -> F + Send + 'static) -> Job
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let body = move |shared: Shared| {
            async move {
                test(shared.downcast_ref::<T>().context("another group's setup")?.clone()).await
            }
            .boxed_local()
        };
        Job {
            name: format!("{}::{name}", self.name),
            on_demand: false,
            body: Box::new(body),
            report: None,
        }
    }

    pub(super) fn into_batches(self) -> Vec<Batch> {
        let Self { options, setup, concurrency, timeout, shared, alone, .. } = self;
        let job_lists = [shared].into_iter().chain(alone.into_iter().map(|job| vec![job]));
        job_lists
            .map(|jobs| Batch {
                options: options.clone(),
                setup: Some(setup.clone()),
                concurrency,
                timeout,
                jobs,
            })
            .collect()
    }
}
