//! Checks and erasures that run in this process, and the slots that limit how many run at once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::policy::Treatment;
use holystone_erase::{Bandwidth, Control, Outcome, Progress, Request};
use holystone_node::{Account, Stated};
use holystone_runtime::Queue;
use jiff::Timestamp;
use parking_lot::Mutex;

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
    pub has_reported: bool,
    pub ended: Option<(Ending, Timestamp)>,
}

impl Task {
    /// One that has just begun.
    pub fn of(work: &Work) -> Self {
        let erases = matches!(work, Work::Erase(_));
        Self {
            erases,
            progress: Progress::default(),
            rate: 0.0,
            stalled: false,
            has_reported: false,
            ended: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Checked(Result<bool, String>),
    Erasure(Outcome),
}

type Running = (Task, Control, Stated);

#[derive(Clone)]
pub struct Tasks {
    running: Arc<Mutex<HashMap<String, Running>>>,
    bandwidth: Bandwidth,
    queue: Queue,
}

impl Tasks {
    /// A task's disk is added to `queue` whenever the task has something to say.
    pub fn new(queue: Queue, bandwidth: Bandwidth) -> Self {
        Self { running: Arc::default(), bandwidth, queue }
    }

    pub fn get(&self, disk: &str) -> Option<Task> {
        self.running.lock().get(disk).map(|(task, ..)| task.clone())
    }

    /// Complete once [`Self::get`] has shown the task's end.
    pub fn stated(&self, disk: &str) -> Stated {
        self.running.lock().get(disk).map(|(.., stated)| stated.clone()).unwrap_or_default()
    }

    pub fn erasing(&self) -> usize {
        self.running
            .lock()
            .values()
            .filter(|(task, ..)| task.erases && task.ended.is_none())
            .count()
    }

    pub fn add(&self, disk: &str, work: &Work, treatment: Treatment) -> Reporter {
        let control = Control::new(self.bandwidth.clone());
        self.running
            .lock()
            .insert(disk.to_owned(), (Task::of(work), control.clone(), Stated::default()));
        Reporter { tasks: self.clone(), disk: disk.to_owned(), control, treatment }
    }

    pub fn cancel(&self, disk: &str) {
        if let Some((_, control, _)) = self.running.lock().get(disk) {
            control.cancel();
        }
    }

    pub fn cancel_all(&self) {
        self.running.lock().values().for_each(|(_, control, _)| control.cancel());
    }

    /// For when its result is stored or unwanted.
    pub fn forget_if_ended(&self, disk: &str) {
        self.running.lock().retain(|name, (task, ..)| name != disk || task.ended.is_none());
    }

    pub fn is_empty(&self) -> bool {
        self.running.lock().is_empty()
    }
}

/// The end of a task that its worker holds.
pub struct Reporter {
    tasks: Tasks,
    disk: String,
    pub control: Control,
    /// What an erasure is asked for beyond its [`Work`].
    pub(crate) treatment: Treatment,
}

impl Reporter {
    /// Keeps what the eraser states beyond its outcome, for which an [`Ending`] has no room.
    pub(crate) fn ending(&self, Account { outcome, stated }: Account) -> Ending {
        if let Some((.., known)) = self.tasks.running.lock().get_mut(&self.disk) {
            *known = stated;
        }
        Ending::Erasure(outcome)
    }

    pub fn report(&self, task: Task) {
        // A check that was cancelled looked at a disk that may have changed since.
        if matches!(task.ended, Some((Ending::Checked(_), _))) && self.control.is_cancelled() {
            return self.report_no_result();
        }
        if let Some((known, ..)) = self.tasks.running.lock().get_mut(&self.disk) {
            *known = Task { has_reported: true, ..task };
        }
        self.tasks.queue.add(&self.disk);
    }

    pub fn report_no_result(&self) {
        self.tasks.running.lock().remove(&self.disk);
        self.tasks.queue.add(&self.disk);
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
