//! A work queue: no key is worked on twice at once, and a failing key backs off without delaying the others.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use crate::{Clock, Error};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Later wake-ups are brought forward to this, so that a clock that was set wrong does no lasting harm.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// A stale view is routine and passes by itself; it is worth a warning only when it does not.
const QUIET_RETRIES: u32 = 6;
/// Passes that only read caches never wait, so after this long the queue lets watches, probes and other queues run.
const TURN: Duration = Duration::from_millis(10);

/// When a key is due again, if nothing adds it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    After(Duration),
    At(jiff::Timestamp),
}

impl Next {
    pub fn at(wake_at: Option<jiff::Timestamp>) -> Self {
        wake_at.map_or(Self::OnChange, Self::At)
    }

    fn delay(self, now: jiff::Timestamp) -> Option<Duration> {
        match self {
            Self::OnChange => None,
            Self::After(delay) => Some(delay),
            Self::At(time) => Some(holystone_api::duration::between(now, time)),
        }
    }
}

/// Made by [`crate::Context::queue`].
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    name: &'static str,
    state: Mutex<State>,
    wake: Notify,
    depth: Gauge,
    clock: Arc<dyn Clock>,
}

#[derive(Default)]
struct State {
    keys: HashMap<String, KeyState>,
    ready: VecDeque<String>,
    timers: BTreeSet<(Instant, String)>,
}

#[derive(Default)]
struct KeyState {
    /// In `ready`, or to go there when its running pass ends.
    wanted: bool,
    running_since: Option<Instant>,
    timer: Option<Instant>,
    failures: u32,
}

impl State {
    fn add(&mut self, key: String) {
        let state = self.keys.entry(key.clone()).or_default();
        if !std::mem::replace(&mut state.wanted, true) && state.running_since.is_none() {
            self.ready.push_back(key);
        }
    }

    fn add_at(&mut self, key: String, due: Instant) {
        let state = self.keys.entry(key.clone()).or_default();
        if state.timer.is_none_or(|timer| due < timer) {
            if let Some(later) = state.timer.replace(due) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((due, key));
        }
    }

    fn take(&mut self, now: Instant) -> Option<String> {
        while let Some((due, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.timers.remove(&(due, key.clone()));
            self.keys.entry(key.clone()).or_default().timer = None;
            self.add(key);
        }
        let key = self.ready.pop_front()?;
        let state = self.keys.entry(key.clone()).or_default();
        (state.wanted, state.running_since) = (false, Some(now));
        Some(key)
    }

    /// `next` is absent after a failure, else the delay that was asked for. Returns how many passes in a row have failed.
    fn finish(&mut self, key: &str, next: Option<Option<Duration>>, now: Instant) -> u32 {
        let state = self.keys.entry(key.to_owned()).or_default();
        state.running_since = None;
        state.failures = if next.is_some() { 0 } else { state.failures.saturating_add(1) };
        let (failures, wanted, idle) = (state.failures, state.wanted, state.timer.is_none());
        if wanted {
            self.ready.push_back(key.to_owned());
        }
        let back_off =
            || FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures - 1)).min(LONGEST_RETRY);
        match next.unwrap_or_else(|| Some(back_off())) {
            Some(delay) => self.add_at(key.to_owned(), now + delay.min(LONGEST_SLEEP)),
            None if idle && !wanted => drop(self.keys.remove(key)),
            None => {}
        }
        failures
    }
}

impl Queue {
    pub(crate) fn new(name: &'static str, depth: Gauge, clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Shared { name, state: Mutex::default(), wake: Notify::new(), depth, clock }))
    }

    pub fn add(&self, key: impl Into<String>) {
        self.change(|state| state.add(key.into()));
    }

    /// Of several delays for one key, the shortest counts.
    pub fn add_after(&self, key: impl Into<String>, delay: Duration) {
        self.change(|state| {
            state.add_at(key.into(), self.0.clock.instant() + delay.min(LONGEST_SLEEP))
        });
    }

    /// Works on up to `workers` keys at once, until it is dropped.
    pub async fn run<F>(&self, workers: usize, reconcile: impl Fn(String) -> F)
    where
        F: Future<Output = Result<Next, Error>>,
    {
        let mut running = FuturesUnordered::new();
        // The simulator has no runtime, and its runs must not depend on real time.
        let takes_turns = tokio::runtime::Handle::try_current().is_ok();
        let mut turn = Instant::now();
        loop {
            if takes_turns && turn.elapsed() > TURN {
                tokio::task::yield_now().await;
                turn = Instant::now();
            }
            let mut timer = None;
            {
                let mut state = self.0.state.lock();
                let mut keys = Vec::new();
                while running.len() + keys.len() < workers.max(1) {
                    let Some(key) = state.take(self.0.clock.instant()) else {
                        timer = state.timers.first().map(|(due, _)| *due);
                        break;
                    };
                    keys.push(key);
                }
                self.0.depth.set(i64::try_from(state.ready.len()).unwrap_or(i64::MAX));
                let reconcile = &reconcile;
                running.extend(
                    keys.into_iter().map(|key| async move { (reconcile(key.clone()).await, key) }),
                );
            }
            let left = timer.map(|due| due.saturating_duration_since(self.0.clock.instant()));
            tokio::select! {
                biased;
                Some((result, key)) = running.next() => self.finish(&key, result),
                () = self.0.wake.notified() => {}
                Some(()) = OptionFuture::from(left.map(|left| self.0.clock.sleep(left))) => {}
            }
        }
    }

    /// A key whose pass has been running for longer than `limit`.
    pub(crate) fn stuck(&self, limit: Duration) -> Option<String> {
        let state = self.0.state.lock();
        let mut keys = state.keys.iter();
        let (key, _) = keys
            .find(|(_, state)| state.running_since.is_some_and(|since| since.elapsed() > limit))?;
        Some(format!("{} has been working on {key} for more than {limit:?}", self.0.name))
    }

    fn finish(&self, key: &str, result: Result<Next, Error>) {
        let result = result.or_else(|error| {
            if matches!(error, Error::DryRun) { Ok(Next::OnChange) } else { Err(error) }
        });
        let clock = &self.0.clock;
        let delay = result.as_ref().ok().map(|next| next.delay(clock.now()));
        let failures = self.0.state.lock().finish(key, delay, clock.instant());
        match result {
            Err(error) if error.is_stale() && failures <= QUIET_RETRIES => {
                tracing::debug!(key, "{error}")
            }
            Err(error) => tracing::warn!(queue = self.0.name, key, failures, "{error}"),
            Ok(_) => {}
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.state.lock());
        self.0.wake.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_added_while_it_runs_waits_for_that_pass_and_runs_once_more() {
        let (mut state, now) = (State::default(), Instant::now());
        state.add("a".into());
        state.add("a".into());
        assert_eq!(state.take(now).as_deref(), Some("a"));
        state.add("a".into());
        assert_eq!(state.take(now), None);
        state.finish("a", Some(None), now);
        assert_eq!(state.take(now).as_deref(), Some("a"));
        state.finish("a", Some(None), now);
        assert!(state.keys.is_empty() && state.ready.is_empty());
    }

    #[test]
    fn failures_back_off_per_key_up_to_a_limit_and_a_success_resets_them() {
        let (mut state, mut now) = (State::default(), Instant::now());
        state.add("bad".into());
        let mut delays = Vec::new();
        for _ in 0..40 {
            assert_eq!(state.take(now).as_deref(), Some("bad"));
            state.finish("bad", None, now);
            state.add("good".into());
            assert_eq!(state.take(now).as_deref(), Some("good"));
            state.finish("good", Some(None), now);
            let due = state.timers.first().unwrap().0;
            delays.push(due - std::mem::replace(&mut now, due));
        }
        assert_eq!(delays[..3], [10, 20, 40].map(Duration::from_millis));
        assert_eq!(delays.last(), Some(&LONGEST_RETRY));
        state.take(now);
        assert_eq!(state.finish("bad", Some(None), now), 0);
    }

    #[test]
    fn only_a_pass_that_has_not_ended_counts_as_stuck() {
        let (queue, limit) = (
            Queue::new("disks", Default::default(), Arc::new(crate::clock::SystemClock)),
            Duration::from_millis(10),
        );
        queue.add("a");
        assert_eq!(queue.stuck(limit), None);
        queue.0.state.lock().take(Instant::now() - limit * 2);
        assert!(queue.stuck(limit).unwrap().starts_with("disks has been working on a"));
        assert_eq!(queue.stuck(limit * 100_000), None);
        queue.finish("a", Ok(Next::OnChange));
        assert_eq!(queue.stuck(limit), None);
    }

    #[tokio::test]
    async fn passes_that_never_wait_let_other_tasks_run() {
        let queue = Queue::new("busy", Default::default(), Arc::new(crate::clock::SystemClock));
        let (other, started) = (tokio::spawn(async {}), Instant::now());
        queue.add("a");
        let again = |key| {
            assert!(started.elapsed() < Duration::from_secs(60), "nothing else gets to run");
            queue.add(key);
            std::future::ready(Ok(Next::OnChange))
        };
        tokio::select! {
            () = queue.run(1, again) => panic!("the queue ended"),
            result = other => result.unwrap(),
        }
    }

    #[test]
    fn the_earliest_timer_counts() {
        let (mut state, now) = (State::default(), Instant::now());
        for seconds in [5, 2, 9] {
            state.add_at("a".into(), now + Duration::from_secs(seconds));
        }
        assert_eq!(state.take(now + Duration::from_secs(1)), None);
        assert_eq!(state.take(now + Duration::from_secs(2)).as_deref(), Some("a"));
        assert!(state.timers.is_empty());
    }
}
