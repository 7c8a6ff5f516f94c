//! Checks and erasures that run in this process, and the slots that limit how many run at once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holystone_erase::{Bandwidth, Control, Outcome, Progress, Request};
use holystone_runtime::Queue;
use jiff::Timestamp;
use parking_lot::Mutex;

/// Each report is a write to the API server, so a long task reports less often.
const FIRST_REPORT: Duration = Duration::from_secs(1);
const RAREST_REPORT: Duration = Duration::from_secs(15);

pub const STALLED_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Check { identity: String },
    Erase(Request),
}

/// A task as a plan sees it. It changes only when the task reports, so planning twice gives one answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub erases: bool,
    pub progress: Progress,
    /// Bytes or files a second since the report before.
    pub rate: f64,
    pub stalled: bool,
    pub ended: Option<(Ending, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Checked(Result<bool, String>),
    Erasure(Outcome),
}

#[derive(Clone)]
pub struct Tasks {
    running: Arc<Mutex<HashMap<String, (Task, Control)>>>,
    pub bandwidth: Bandwidth,
    queue: Queue,
}

impl Tasks {
    /// A task's disk is added to `queue` whenever the task has something to say.
    pub fn new(queue: Queue) -> Self {
        Self { running: Arc::default(), bandwidth: Bandwidth::default(), queue }
    }

    pub fn get(&self, disk: &str) -> Option<Task> {
        self.running.lock().get(disk).map(|(task, _)| task.clone())
    }

    pub fn erasing(&self) -> usize {
        self.running.lock().values().filter(|(task, _)| task.erases && task.ended.is_none()).count()
    }

    pub fn start(&self, disk: &str, path: PathBuf, work: Work) {
        let control = Control::new(self.bandwidth.clone());
        let task = Task {
            erases: matches!(work, Work::Erase(_)),
            progress: Progress::default(),
            rate: 0.0,
            stalled: false,
            ended: None,
        };
        self.running.lock().insert(disk.to_owned(), (task, control.clone()));
        tokio::spawn(self.clone().supervise(disk.to_owned(), path, work, control));
    }

    pub fn cancel(&self, disk: &str) {
        if let Some((_, control)) = self.running.lock().get(disk) {
            control.cancel();
        }
    }

    pub fn cancel_all(&self) {
        self.running.lock().values().for_each(|(_, control)| control.cancel());
    }

    /// For when its result is stored or unwanted.
    pub fn forget_if_ended(&self, disk: &str) {
        self.running.lock().retain(|name, (task, _)| name != disk || task.ended.is_none());
    }

    pub fn is_empty(&self) -> bool {
        self.running.lock().is_empty()
    }

    async fn supervise(self, disk: String, path: PathBuf, work: Work, control: Control) {
        let worker_control = control.clone();
        let mut worker =
            tokio::task::spawn_blocking(move || perform(&path, &work, &worker_control));
        let started = Instant::now();
        let mut advanced_at = started;
        loop {
            let (pause, paused_at) =
                ((started.elapsed() / 10).clamp(FIRST_REPORT, RAREST_REPORT), Instant::now());
            let ending = tokio::time::timeout(pause, &mut worker).await.ok();
            let done = ending.is_some();
            let mut running = self.running.lock();
            match (ending, running.get_mut(&disk)) {
                // A check that was cancelled looked at a disk that may have changed since.
                (Some(Ok(Ending::Checked(_))), _) if control.is_cancelled() => {
                    drop(running.remove(&disk))
                }
                (Some(Err(_)), _) | (_, None) => drop(running.remove(&disk)),
                (ending, Some((task, _))) => {
                    let progress = control.progress();
                    let advance = (progress.done + progress.files)
                        .saturating_sub(task.progress.done + task.progress.files);
                    task.rate = advance as f64 / paused_at.elapsed().as_secs_f64().max(0.001);
                    advanced_at = if advance > 0 { Instant::now() } else { advanced_at };
                    task.stalled = advanced_at.elapsed() > STALLED_AFTER;
                    task.progress = progress;
                    task.ended =
                        ending.and_then(Result::ok).map(|ending| (ending, Timestamp::now()));
                }
            }
            self.queue.add(disk.clone());
            if done {
                return;
            }
        }
    }
}

fn perform(path: &std::path::Path, work: &Work, control: &Control) -> Ending {
    match work {
        Work::Check { identity } => Ending::Checked(
            holystone_erase::is_clean(path, Some(identity), control)
                .map_err(|error| error.to_string()),
        ),
        Work::Erase(request) => {
            Ending::Erasure(Outcome::new(&holystone_erase::erase(path, request, control), control))
        }
    }
}

/// Which disks may be worked on now, and which are next.
#[derive(Default)]
pub struct Slots {
    taken: HashSet<String>,
    waiting: VecDeque<String>,
    closed: bool,
}

impl Slots {
    pub fn is_free_for(&self, disk: &str, limit: usize) -> bool {
        !self.closed && (self.taken.contains(disk) || self.taken.len() < limit)
    }

    /// Nothing starts after this.
    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn take(&mut self, disk: &str) {
        self.taken.insert(disk.to_owned());
    }

    pub fn wait(&mut self, disk: &str) {
        if !self.waiting.iter().any(|waiting| waiting == disk) {
            self.waiting.push_back(disk.to_owned());
        }
    }

    pub fn give_back(&mut self, disk: &str) {
        self.taken.remove(disk);
    }

    /// The disk that has waited longest, if there is a slot for it.
    pub fn next(&mut self, limit: usize) -> Option<String> {
        (!self.closed && self.taken.len() < limit).then(|| self.waiting.pop_front())?
    }
}
