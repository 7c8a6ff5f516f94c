//! `holystone erase` and the agent's tasks, in two steps: the first harms the data, the second removes the rest.
//!
//! The real eraser also takes the disk exclusively. This one does not, so that no second one may even try.

use std::path::PathBuf;

use holystone_agent::simulation::{Ending, Reporter, Task, Work};
use holystone_erase::{Action, Check, ErrorKind, Failure, Identity, Outcome, Report};
use jiff::Timestamp;
use serde_json::Value;

use super::{Disk, Machines, RANGE, disk_with};
use crate::actor::Actor;

/// The identity of the empty folder that is left where a filesystem is not mounted.
pub const BARE_MOUNT_POINT: &str = "a mount point";

pub struct Eraser {
    pub runner: Runner,
    pub node: String,
    pub path: String,
    pub orders: Orders,
    /// The disk that it has begun to erase, and the size that this had.
    pub open: Option<(String, u64)>,
    /// Until its pod or Job shows it.
    pub exit: Option<Exit>,
}

pub enum Runner {
    Task { agent: Actor, work: Box<Work>, reporter: Reporter },
    Job { uid: String },
    Pod { uid: String },
}

/// An eraser makes only the checks that the product asks for.
#[derive(Default)]
pub struct Orders {
    /// Of the disk that it must find.
    pub identity: Option<String>,
    pub root_attributes: Option<Value>,
    /// The PV whose pods it waits for.
    pub volume: String,
    pub refuses_bare_mount_point: bool,
    /// A file, and what it must hold.
    pub permit: PathBuf,
    pub permit_token: Option<String>,
}

/// How a container ended.
pub struct Exit {
    pub succeeded: bool,
    pub report: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Breaks,
    /// A container ends after this step, with status 0 and no report. Its image is the wrong one, or the report is lost.
    EndsSilently,
}

impl Orders {
    pub fn from_arguments(arguments: &Value) -> Self {
        let value = |flag: &str| {
            let mut words = arguments.as_array()?.iter();
            words.find_map(|word| word.as_str()?.strip_prefix(flag)).map(str::to_owned)
        };
        Self {
            identity: value("--identity="),
            root_attributes: value("--root-attributes=")
                .and_then(|json| json.parse().ok())
                .or(value("--reset-root-attributes").map(|_| Value::Null)),
            permit: value("--permit=").unwrap_or_default().into(),
            permit_token: value("--permit-token="),
            volume: value("--kubelet-dir=").and(value("--volume=")).unwrap_or_default(),
            refuses_bare_mount_point: value("--refuse-bare-mount-point").is_some(),
        }
    }

    pub fn from_work(work: &Work) -> Self {
        let (identity, attributes) = match work {
            Work::Check { identity } => (Some(identity.clone()), None),
            Work::Erase(request) => (request.identity.clone(), request.root_attributes.as_ref()),
        };
        let root_attributes = attributes.map(|attributes| serde_json::json!(attributes));
        Self { identity, root_attributes, ..Self::default() }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        let succeeded = matches!(outcome, Outcome::Erased(_));
        Self { succeeded, report: outcome.to_termination_message() }
    }
}

impl Eraser {
    pub fn new(runner: Runner, node: &str, path: &str, orders: Orders) -> Self {
        let (node, path) = (node.to_owned(), path.to_owned());
        Self { runner, node, path, orders, open: None, exit: None }
    }

    pub fn pod_uid(&self) -> Option<&str> {
        if let Runner::Pod { uid } = &self.runner { Some(uid) } else { None }
    }

    pub fn job_uid(&self) -> Option<&str> {
        if let Runner::Job { uid } = &self.runner { Some(uid) } else { None }
    }

    pub fn open_disk(&self) -> Option<&String> {
        self.open.as_ref().map(|(id, _)| id)
    }

    fn only_checks(&self) -> bool {
        matches!(&self.runner, Runner::Task { work, .. } if matches!(**work, Work::Check { .. }))
    }
}

impl Machines {
    pub fn can_advance(&self, eraser: &Eraser) -> bool {
        let is_alone =
            self.pods_using(&eraser.orders.volume).all(|pod| Some(pod) == eraser.pod_uid());
        eraser.exit.is_none() && (eraser.open.is_some() || is_alone)
    }

    /// The disk that the eraser's next step would destroy data on, unless it breaks.
    pub fn target(&self, eraser: &Eraser) -> Option<String> {
        self.reach(eraser).ok().flatten().filter(|_| !eraser.only_checks())
    }

    /// Returns the report of an erasure that this step has finished.
    pub fn advance(
        &mut self,
        position: usize,
        mishap: Option<Mishap>,
        now: Timestamp,
    ) -> Option<Report> {
        let mut eraser = self.erasers.remove(position);
        let reached =
            if mishap == Some(Mishap::Breaks) { Err(ErrorKind::Io) } else { self.reach(&eraser) };
        let disk = reached.map(|id| self.disks.get_mut(&id?));
        let mut finished = None;
        let ending = match (disk, &eraser.open) {
            (Ok(Some(disk)), _) if eraser.only_checks() => {
                Some(Ending::Checked(Ok(disk.is_clean())))
            }
            (Err(kind), _) if eraser.only_checks() => {
                Some(Ending::Checked(Err(format!("{kind:?}"))))
            }
            (Err(kind), open) => Some(Ending::Erasure(failed(kind, open.is_some()))),
            (Ok(None), _) => Some(Ending::Erasure(Outcome::Erased(erased(BARE_MOUNT_POINT)))),
            (Ok(Some(disk)), None) => {
                disk.begin_erasure();
                eraser.open = Some((disk_with(&disk.identity.id).to_owned(), disk.size));
                None
            }
            (Ok(Some(disk)), Some((_, size))) => {
                disk.finish_erasure(*size, eraser.orders.root_attributes.as_ref());
                finished = Some(report(disk, *size));
                finished.clone().map(|report| Ending::Erasure(Outcome::Erased(report)))
            }
        };
        if let Runner::Task { work, reporter, .. } = &eraser.runner {
            let mut task =
                Task { ended: ending.clone().map(|ending| (ending, now)), ..Task::of(work) };
            task.progress.destroyed = eraser.open.is_some();
            reporter.report(task);
            if ending.is_some() {
                return finished;
            }
        } else if mishap == Some(Mishap::EndsSilently) {
            (eraser.open, eraser.exit) =
                (None, Some(Exit { succeeded: true, report: String::new() }));
        } else if let Some(Ending::Erasure(outcome)) = ending {
            (eraser.open, eraser.exit) = (None, Some(outcome.into()));
        }
        self.erasers.insert(position, eraser);
        finished
    }

    /// `None` is a bare mount point, which only a recycler pod can get.
    fn reach(&self, eraser: &Eraser) -> Result<Option<String>, ErrorKind> {
        let Eraser { runner, node, path, orders, .. } = eraser;
        if matches!(runner, Runner::Task { reporter, .. } if reporter.control.is_cancelled()) {
            return Err(ErrorKind::Cancelled);
        }
        let permit = self.permits.get(&orders.permit);
        if orders.permit_token.is_some() && orders.permit_token.as_ref() != permit {
            return Err(ErrorKind::Cancelled);
        }
        let found = self.disk_at(node, path);
        let identity = found.map(|disk| &disk.identity.id);
        let id = identity.map(|identity| disk_with(identity).to_owned());
        let is_mount_point = || self.disks.values().any(|it| it.path == *path && !it.is_device());
        match (&eraser.open, found) {
            (Some((open, size)), Some(disk)) if id.as_ref() == Some(open) && *size <= disk.size => {
                Ok(id)
            }
            (Some(_), _) => Err(ErrorKind::Io),
            (None, None) if eraser.pod_uid().is_none() || !is_mount_point() => Err(ErrorKind::Io),
            (None, None) if orders.refuses_bare_mount_point => Err(ErrorKind::Unsuitable),
            _ if orders.identity.is_some() && orders.identity.as_ref() != identity => {
                Err(ErrorKind::WrongIdentity)
            }
            _ => Ok(id),
        }
    }
}

fn report(disk: &Disk, size: u64) -> Report {
    let identity = Identity { id: disk.identity.id.clone(), strong: !disk.identity.weak };
    let emptied = Report { identity, ..erased("") };
    if disk.is_device() {
        Report { action: Action::Zero, check: Check::Sampled, bytes: size * RANGE, ..emptied }
    } else {
        emptied
    }
}

pub fn erased(folder: &str) -> Report {
    Report {
        identity: Identity { id: folder.to_owned(), strong: true },
        action: Action::Remove,
        fallback: None,
        check: Check::Empty,
        data_may_remain: false,
        bytes: 0,
        files: 0,
        resumed: false,
        output: String::new(),
    }
}

pub fn failed(kind: ErrorKind, destroyed: bool) -> Outcome {
    Outcome::Failed(Failure {
        kind,
        message: format!("{kind:?}"),
        destroyed,
        output: String::new(),
    })
}
