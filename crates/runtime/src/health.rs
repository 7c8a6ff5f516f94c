//! What the readiness and liveness probes answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Queue;

/// Every request has a deadline, so a pass that takes this long hangs.
const STUCK_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Health {
    failing: Arc<Mutex<BTreeMap<String, String>>>,
    queues: Arc<Mutex<Vec<Queue>>>,
}

impl Health {
    /// Sets the result of one readiness check.
    pub fn report(&self, check: &str, result: Result<(), String>) {
        match result {
            Ok(()) => self.failing.lock().remove(check),
            Err(problem) => self.failing.lock().insert(check.to_owned(), problem),
        };
    }

    pub fn ready(&self) -> Result<(), String> {
        let failing = self.failing.lock();
        let problems: Vec<String> =
            failing.iter().map(|(check, problem)| format!("{check}: {problem}")).collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
    }

    pub fn alive(&self) -> Result<(), String> {
        self.queues.lock().iter().find_map(|queue| queue.stuck(STUCK_AFTER)).map_or(Ok(()), Err)
    }

    pub(crate) fn start_afresh(&self) {
        self.failing.lock().clear();
        self.queues.lock().clear();
    }

    pub(crate) fn watch(&self, queue: &Queue) {
        self.queues.lock().push(queue.clone());
    }
}
