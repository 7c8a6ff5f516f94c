//! Time that passes only when the scheduler says so.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use holystone_api::duration;
use holystone_runtime::Clock;
use jiff::Timestamp;
use parking_lot::Mutex;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// When it is due, and which of the timers for that moment it is.
type Timer = (Duration, u64);

#[derive(Clone)]
pub struct VirtualClock {
    origin: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    elapsed: Duration,
    timers: BTreeMap<Timer, Waker>,
    timers_made: u64,
}

impl VirtualClock {
    pub fn new() -> Self {
        Self { origin: Instant::now(), state: Arc::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.state.lock().elapsed
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.state.lock().timers.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn advance_to(&self, time: Duration) {
        let mut state = self.state.lock();
        let now = state.elapsed.max(time);
        state.elapsed = now;
        while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        duration::after(START, self.elapsed())
    }

    /// Like a real one, it never reads the same twice: a delay with nothing left must run out.
    fn instant(&self) -> Instant {
        let mut state = self.state.lock();
        state.elapsed += Duration::from_nanos(1);
        self.origin + state.elapsed
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let mut state = self.state.lock();
        state.timers_made += 1;
        let timer = (state.elapsed + duration, state.timers_made);
        Box::pin(Sleep { state: self.state.clone(), timer })
    }
}

struct Sleep {
    state: Arc<Mutex<State>>,
    timer: Timer,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let mut state = self.state.lock();
        if state.elapsed >= self.timer.0 {
            return Poll::Ready(());
        }
        state.timers.insert(self.timer, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.state.lock().timers.remove(&self.timer);
    }
}
