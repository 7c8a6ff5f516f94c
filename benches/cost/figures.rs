//! Taking and printing figures.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use holystone_lab::{Cluster, Component, MIB, Match, Process, Proxy, Usage};

pub const POLL: Duration = Duration::from_millis(25);
/// How often a short, and so noisy, run is repeated.
pub const ROUNDS: usize = 3;
/// Longer than the agent's discovery period.
const IDLE_PERIOD: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    Holystone,
    /// kube-controller-manager, with its rate limit lifted.
    Stock,
}

impl Controller {
    pub const BOTH: [Self; 2] = [Self::Holystone, Self::Stock];
}

impl Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(if *self == Self::Stock { "stock" } else { "holystone" })
    }
}

pub fn print(work: &str, subject: impl Display, figures: impl Display) {
    println!("  {work:<46} {subject:<19} {figures}");
}

/// Like [`print`], and adds how Holystone's `value` compares once a peer's for the same work is known.
pub fn compare(work: &str, subject: impl Display, figures: impl Display, value: f64) {
    thread_local!(static OWN: RefCell<HashMap<String, f64>> = RefCell::default());
    let subject = subject.to_string();
    if subject == Controller::Holystone.to_string() {
        OWN.with_borrow_mut(|own| own.insert(work.to_owned(), value));
        return print(work, subject, figures);
    }
    let ratio = OWN.with_borrow(|own| own.get(work).map(|own| own / value));
    let ratio =
        ratio.map(|ratio| format!("; holystone takes {ratio:.3} of that, or 1/{:.1}", 1.0 / ratio));
    print(work, subject, format!("{figures}{}", ratio.unwrap_or_default()));
}

pub fn compare_time(work: &str, subject: impl Display, time: Duration) {
    compare(work, subject, format!("{time:.2?}"), time.as_secs_f64());
}

pub fn median<T: Ord + Default>(figures: impl IntoIterator<Item = T>) -> T {
    let mut figures: Vec<T> = figures.into_iter().collect();
    figures.sort_unstable();
    let middle = figures.len() / 2;
    figures.into_iter().nth(middle).unwrap_or_default()
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

/// How long a piece of work took, and what the controller used for it.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub usage: Usage,
}

/// Prints the median of each figure, and compares the times.
pub fn compare_costs(work: &str, controller: Controller, runs: &[Cost]) {
    let times: Vec<Duration> = runs.iter().map(|run| run.time).collect();
    let (time, cpu) = (median(times.clone()), median(runs.iter().map(|run| run.usage.cpu)));
    let memory = mebibytes(median(runs.iter().map(|run| run.usage.peak_rss)));
    let figures = format!("CPU {cpu:.2?}, {memory}; runs {times:.2?}; median {time:.2?}");
    compare(work, controller, figures, time.as_secs_f64());
}

/// The CPU time of a process, and of those that it waits for.
pub struct Shares([Duration; 4]);

impl Shares {
    pub fn now(cluster: &Cluster, process: &Process) -> Result<Self> {
        let of = |component| anyhow::Ok(cluster.component(component)?.usage()?.cpu);
        let controllers = of(Component::ControllerManager).unwrap_or_default();
        Ok(Self([
            process.usage()?.cpu,
            of(Component::ApiServer)?,
            of(Component::Etcd)?,
            controllers,
        ]))
    }

    pub fn until_now(&self, cluster: &Cluster, process: &Process) -> Result<String> {
        let now = Self::now(cluster, process)?;
        let [own, server, etcd, controllers] =
            std::array::from_fn(|it| now.0[it].saturating_sub(self.0[it]));
        Ok(format!(
            "its own {own:.1?}, API server {server:.1?}, etcd {etcd:.1?}, kube-controller-manager {controllers:.1?}"
        ))
    }
}

/// Measures both controllers in turns, so that noise hits them alike.
pub async fn in_turns<T>(
    rounds: usize,
    measure: impl AsyncFn(Controller) -> Result<T>,
) -> Result<[(Controller, Vec<T>); 2]> {
    let mut sides = Controller::BOTH.map(|controller| (controller, Vec::new()));
    for _ in 0..rounds {
        for (controller, runs) in &mut sides {
            runs.push(measure(*controller).await?);
        }
    }
    Ok(sides)
}

/// Waits until a count has stayed the same for `quiet`, and returns it.
pub async fn at_rest<T: PartialEq + Copy>(
    quiet: Duration,
    count: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let mut before = count().await?;
    loop {
        tokio::time::sleep(quiet).await;
        let now = count().await?;
        if std::mem::replace(&mut before, now) == now {
            return Ok(now);
        }
    }
}

/// Waits for the writes through a proxy to end, and then counts those of an idle period. Leases are left out.
pub async fn idle_writes(proxy: &Proxy) -> Result<String> {
    let writes = || proxy.requests(&Match::writes().except_resource("leases")).len();
    let before = at_rest(Duration::from_secs(2), async || Ok(writes())).await?;
    tokio::time::sleep(IDLE_PERIOD).await;
    Ok(format!("{} writes in {IDLE_PERIOD:?} idle", writes() - before))
}
