//! `holystone erase` and the agent's tasks, in two steps: the first harms the data, the second removes the rest.
//!
//! The real eraser also takes the disk exclusively. This one does not, so that no second one may even try.

use holystone_agent::simulation::{Ending, Reporter, Task, Work};
use holystone_erase::{Action, Check, ErrorKind, Failure, Identity, Outcome, Report};
use jiff::Timestamp;

use super::Machines;
use crate::Guard;
use crate::actor::Actor;

pub struct Eraser {
    pub runner: Runner,
    pub node: String,
    pub path: String,
    /// The disk that it must find there.
    pub identity: Option<String>,
    /// The PV whose pods it waits for.
    pub volume: String,
    /// The disk that it has begun to erase.
    pub open: Option<String>,
    /// Until its pod or Job shows it.
    pub outcome: Option<Outcome>,
}

pub enum Runner {
    Task { agent: Actor, work: Box<Work>, reporter: Reporter },
    Job { uid: String },
    Pod { uid: String },
}

impl Eraser {
    pub fn new(runner: Runner, node: &str, path: &str) -> Self {
        let (node, path) = (node.to_owned(), path.to_owned());
        Self {
            runner,
            node,
            path,
            identity: None,
            volume: String::new(),
            open: None,
            outcome: None,
        }
    }

    /// It goes by the arguments that the product gave it.
    pub fn with_arguments(self, arguments: &serde_json::Value) -> Self {
        let value = |flag: &str| {
            let mut words = arguments.as_array()?.iter();
            words.find_map(|word| word.as_str()?.strip_prefix(flag)).map(str::to_owned)
        };
        let volume = value("--kubelet-dir=").and(value("--volume=")).unwrap_or_default();
        Self { identity: value("--identity="), volume, ..self }
    }

    pub fn pod_uid(&self) -> Option<&str> {
        if let Runner::Pod { uid } = &self.runner { Some(uid) } else { None }
    }

    pub fn job_uid(&self) -> Option<&str> {
        if let Runner::Job { uid } = &self.runner { Some(uid) } else { None }
    }

    fn only_checks(&self) -> bool {
        matches!(&self.runner, Runner::Task { work, .. } if matches!(**work, Work::Check { .. }))
    }

    fn failure(&self, kind: ErrorKind) -> Ending {
        Ending::Erasure(failed(kind, self.open.is_some()))
    }
}

impl Machines {
    pub fn can_advance(&self, eraser: &Eraser) -> bool {
        let is_impatient = eraser.pod_uid().is_some() && self.lacks(Guard::RecyclerWaitsForPods);
        let is_alone = self.pods_using(&eraser.volume).all(|pod| Some(pod) == eraser.pod_uid());
        eraser.outcome.is_none() && (eraser.open.is_some() || is_impatient || is_alone)
    }

    /// The disk that the eraser's next step would destroy data on, unless it breaks.
    pub fn target(&self, eraser: &Eraser) -> Option<String> {
        self.reach(eraser).ok().filter(|_| !eraser.only_checks())
    }

    pub fn advance(&mut self, position: usize, breaks: bool, now: Timestamp) {
        let mut eraser = self.erasers.remove(position);
        let reached = if breaks { Err(ErrorKind::Io) } else { self.reach(&eraser) };
        let skips_check = self.lacks(Guard::CleanCheck);
        let disk = reached.and_then(|id| Ok((self.disks.get_mut(&id).ok_or(ErrorKind::Io)?, id)));
        let checks = eraser.only_checks();
        let ending = match disk {
            Ok((disk, _)) if checks => Some(Ending::Checked(Ok(disk.is_clean() || skips_check))),
            Err(kind) if checks => Some(Ending::Checked(Err(format!("{kind:?}")))),
            Err(kind) => Some(eraser.failure(kind)),
            Ok((disk, id)) if eraser.open.is_none() => {
                disk.remains.append(&mut disk.data);
                eraser.open = Some(id);
                None
            }
            // What was written behind it stays.
            Ok((disk, id)) => {
                disk.remains.clear();
                Some(Ending::Erasure(erased(&id)))
            }
        };
        if let Runner::Task { work, reporter, .. } = &eraser.runner {
            let mut task =
                Task { ended: ending.clone().map(|ending| (ending, now)), ..Task::of(work) };
            task.progress.destroyed = eraser.open.is_some();
            reporter.report(task);
            if ending.is_some() {
                return;
            }
        } else if let Some(Ending::Erasure(outcome)) = ending {
            (eraser.open, eraser.outcome) = (None, Some(outcome));
        }
        self.erasers.insert(position, eraser);
    }

    fn reach(&self, eraser: &Eraser) -> Result<String, ErrorKind> {
        if matches!(&eraser.runner, Runner::Task { reporter, .. } if reporter.control.is_cancelled())
        {
            return Err(ErrorKind::Cancelled);
        }
        let found = self.disk_at(&eraser.node, &eraser.path).ok_or(ErrorKind::Io)?;
        let expected = eraser.identity.as_ref().filter(|_| !self.lacks(Guard::Identity));
        match (&eraser.open, expected) {
            (Some(open), _) if open != found => Err(ErrorKind::Io),
            (_, Some(expected)) if expected != found => Err(ErrorKind::WrongIdentity),
            _ => Ok(found.clone()),
        }
    }
}

pub fn erased(disk: &str) -> Outcome {
    Outcome::Erased(Report {
        identity: Identity { id: disk.to_owned(), strong: true },
        action: Action::Zero,
        fallback: None,
        check: Check::Sampled,
        data_may_remain: false,
        bytes: 0,
        files: 0,
        resumed: false,
        output: String::new(),
    })
}

pub fn failed(kind: ErrorKind, destroyed: bool) -> Outcome {
    Outcome::Failed(Failure {
        kind,
        message: format!("{kind:?}"),
        destroyed,
        output: String::new(),
    })
}
