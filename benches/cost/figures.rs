//! Taking and printing figures.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use holystone_lab::{MIB, Match, Proxy, Usage};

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

/// The median of each figure.
pub fn describe(runs: &[Cost]) -> String {
    let times: Vec<Duration> = runs.iter().map(|run| run.time).collect();
    let cpu = median(runs.iter().map(|run| run.usage.cpu));
    let memory = mebibytes(median(runs.iter().map(|run| run.usage.peak_rss)));
    format!("{:.2?}, CPU {cpu:.2?}, {memory}; runs {times:.2?}", median(times.clone()))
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
