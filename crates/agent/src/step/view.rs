//! All that a step for one disk is decided on.

use std::sync::Arc;

use holystone_api::disk::{Contents, DiskKind, Erasure, Identity, LocalDisk, State};
use holystone_api::fate::{Facts, Fate, fate};
use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::pool::PoolVolume;
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Wait, names};
use holystone_erase::Condition;
use jiff::Timestamp;

use super::InFolder;
use crate::config::{ClassConfig, Config, NewDisks};
use crate::host::found::{Found, Unseen};
use crate::host::last_seen::LastSeen;
use crate::host::tasks::Task;
use crate::installation::Installation;
use crate::job::{Job, JobNews, Placement};
use crate::volume::WantedVolume;
use crate::{Settings, volume};

pub struct View<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub installation: &'a Installation,
    pub disk: &'a LocalDisk,
    /// `None` for a whole disk.
    pub pool: Option<InPool>,
    /// Only for a folder in local-path-provisioner's place.
    pub folder: Option<InFolder>,
    /// What the agent has seen of the disk, if that is later than `disk`.
    pub later_state: Option<LastSeen>,
    /// The disk's size, or why it is not at its path.
    pub size: Result<u64, Unseen>,
    /// What is at its path, be it this disk or another.
    pub found: Option<Found>,
    /// That is the disk of another `LocalDisk`.
    pub found_has_owner: bool,
    /// Another path that leads to this disk.
    pub found_elsewhere: Option<String>,
    /// The path of another disk that shares storage with this one.
    pub overlap: Option<String>,
    /// The identities of all entries that do, if the last scan saw this disk.
    pub overlapping_entries: Option<Vec<String>>,
    /// Another disk of this node that may hold data was not seen by the last scan, or its `LocalDisk` cannot be read.
    pub used_disk_is_absent: bool,
    /// Another node's `LocalDisk` for this disk. Set only while the disk is new here.
    pub known_elsewhere: Option<LocalDisk>,
    /// Its last record says that it was not erased. Set only while the disk is new here.
    pub was_given_up: bool,
    /// Another node's `LocalDisk`, or a PV that no agent looks after, leads to it. Looked for only before an offer or an erasure.
    pub rival: Option<Wait>,
    /// Its root's attributes as they are now, read only while it is free or none are stored.
    pub root_attributes: Option<String>,
    /// Its PVs, in the order of [`volume::ranked`].
    pub volumes: Vec<Arc<Volume>>,
    /// Where it has none: the PVs, read live, that have a name that it had or could have.
    pub volumes_by_name: Vec<Volume>,
    /// Another disk's PV whose path leads to this one.
    pub path_taken_by: Option<String>,
    /// What uses the disk on the node. Looked for only where no claim can be about to.
    pub user: Option<Wait>,
    pub node: Option<Arc<Node>>,
    pub class: Option<Arc<Class>>,
    pub paused: Option<Wait>,
    pub job: Option<Arc<Job>>,
    pub task: Option<Task>,
    /// What the task has stated beyond its ending.
    pub stated: holystone_node::Stated,
    pub slot_is_free: bool,
    /// Present when the PV, class, pause and Job above were read live, as a step can ask.
    pub live: Option<Live>,
}

/// What a pool says of one of its volumes.
#[derive(Clone, Debug, PartialEq)]
pub struct InPool {
    /// Of the `LocalDisk`. A claim whose new volume an admin has erased gets another of the same name.
    pub uid: String,
    pub volume: PoolVolume,
    /// What its claim can use.
    pub size: Result<u64, Unseen>,
    /// A device of its pool, if the pool is missing although that is attached.
    pub attached_as: Option<String>,
    pub fault: Option<Wait>,
    /// Why it is not being made, grown or removed.
    pub waiting: Option<Wait>,
}

#[derive(Clone, Debug, Default)]
pub struct Live {
    /// The claim that the PV refers to is still there, and is not bound elsewhere.
    pub claim_exists: bool,
    pub job_news: JobNews,
    pub placement: Placement,
    /// The disk folder is full or read-only, so no Job could be given its permit.
    pub cannot_permit: bool,
}

impl View<'_> {
    pub fn volume(&self) -> Option<&Volume> {
        self.volumes.first().map(|volume| &**volume)
    }

    pub fn facts<'a>(&'a self, volume: &'a Volume) -> Facts<'a> {
        Facts::new(volume, self.class.as_deref()).with_disk(Some(self.disk))
    }

    /// With or without an admin's order to erase the disk.
    pub fn fate(&self, volume: &Volume, ordered: bool, now: Timestamp) -> Fate {
        fate(&self.facts(volume).with_erase_order(ordered), now)
    }

    /// Whether recovery gave the disk's claim up.
    pub fn is_abandoned(&self) -> bool {
        let is_marked = |volume: &Volume| volume.metadata.annotation(names::ABANDONED).is_some();
        self.disk.metadata.annotation(names::ABANDONED).is_some()
            || self.volume().is_some_and(is_marked)
    }

    /// A disk that recovery gave up is kept by that mark alone.
    pub fn is_quarantined(&self) -> bool {
        let status = &self.disk.status;
        let was_abandoned =
            status.waiting.as_ref().is_some_and(|it| it.kind() == Reason::Abandoned);
        let is_marked = self.disk.metadata.annotation(names::QUARANTINED).is_some();
        is_marked || (status.state == State::Quarantined && !was_abandoned && !self.is_abandoned())
    }

    /// What an erasure or a check must insist on.
    pub fn id_for_eraser(&self) -> String {
        let found = self.found.as_ref().filter(|_| self.size.is_ok());
        found.map_or(&*self.disk.spec.identity.id, Found::id_for_eraser).to_owned()
    }

    /// A disk at its path that an admin could say is this one.
    pub fn identifiable(&self) -> Option<&Found> {
        let kind = self.disk.spec.identity.kind;
        let is_other = matches!(self.size, Err(Unseen::Missing(_) | Unseen::Unconfirmed(_)));
        let found = self.found.as_ref().filter(|found| found.identity.kind == kind);
        found.filter(|_| is_other && !self.found_has_owner && self.found_elsewhere.is_none())
    }

    /// Why the disk is no good for a claim, although it is there.
    pub fn fault(&self) -> Option<Wait> {
        if let Some(pool) = &self.pool {
            return pool.fault.clone();
        }
        let is_for_readers =
            self.entry().is_some_and(|(class, _)| class.access_mode == "ReadOnlyMany");
        let mut faults = self.found.as_ref()?.faults.clone();
        faults.retain(|it| {
            !is_for_readers || !matches!(it.condition, Condition::ReadOnly | Condition::Full)
        });
        let descriptions: Vec<&str> = faults.iter().map(|fault| &*fault.description).collect();
        let what = descriptions.join("; ");
        Some(match faults.first()?.condition {
            Condition::Full => Reason::DiskFull.wait(format!("{what}; make room on it")),
            _ => failing(&what),
        })
    }

    /// `None` while its class, its configuration or its Node is lacking.
    pub fn wanted_volume<'a>(&'a self, name: &'a str) -> Option<WantedVolume<'a>> {
        let node = self.node.as_deref()?;
        Some(WantedVolume {
            name,
            disk: &self.disk.spec,
            node,
            hostname: node.metadata.label(names::HOSTNAME)?,
            class: self.class.as_deref()?,
            class_config: self.entry()?.0,
            config: self.config,
            installation: self.installation,
        })
    }

    /// Whether its class or its pool is still the agent's to serve. An unknown pool makes its volumes unreadable.
    pub fn is_configured(&self) -> bool {
        self.pool.is_some() || self.folder.is_some() || self.entry().is_some()
    }

    /// What a PV offers of a disk of this size.
    pub fn capacity(&self, size: u64) -> u64 {
        if self.pool.is_some() || self.folder.is_some() { size } else { volume::capacity(size) }
    }

    /// A pool's volume has no path that a Job could mount, and a folder is emptied in moments.
    pub fn erases_in_job(&self) -> bool {
        self.config.use_job_for_cleaning && self.pool.is_none() && self.folder.is_none()
    }

    pub fn is_device(&self) -> bool {
        self.disk.spec.identity.kind == DiskKind::Device
    }

    /// How often `holystone reclaim` was run for the current release.
    pub fn reclaim_requests(&self) -> u32 {
        let stored = self.volume().and_then(|volume| ReleaseState::stored(volume).ok()?);
        stored.map_or(0, |release| release.reclaim_requests)
    }

    /// A PV of this disk that lacks the node's label: the static provisioner's, or one that lost it.
    pub fn unlabelled_volume(&self) -> Option<&Volume> {
        let spec = &self.disk.spec;
        self.volumes_by_name.iter().find(|found| match Identity::of(found) {
            Some(identity) if identity.id != spec.identity.id => false,
            None if self.size.is_err() => false,
            Some(_) if self.pool.is_some() => {
                // With this node's label, it is one that the cache has yet to hear of.
                let label = found.metadata.label(names::NODE);
                label.is_none_or(|label| label == names::label_value(&spec.node))
                    && !self.is_for_another_node(found)
            }
            _ => volume::was_published_for(found, &spec.node, &spec.path),
        })
    }

    /// A PV with the disk's path on this node, among those that were looked up by name.
    pub fn named_volume_at_path(&self) -> Option<&Volume> {
        self.volumes_by_name.iter().find(|volume| {
            volume.path() == Some(&self.disk.spec.path) && !self.is_for_another_node(volume)
        })
    }

    /// The Job that is erasing the disk now. One from a backup was for the data of that time.
    pub fn erasing_job(&self) -> Option<&Job> {
        let erasure = self.disk.status.erasure.as_ref().filter(|it| it.finished_at.is_none())?;
        let release = erasure.release.as_ref().filter(|_| self.later_state.is_none())?;
        let job = self.job.as_deref()?;
        (job.is_active() && !job.metadata.is_terminating() && job.serves(release)).then_some(job)
    }

    /// The class's configuration and the entry's name, while the configuration covers the disk's path.
    pub fn entry(&self) -> Option<(&ClassConfig, &str)> {
        let class = self.config.classes.get(&self.disk.spec.storage_class)?;
        Some((class, class.entry_name(&self.disk.spec.path)?))
    }

    /// What is done with the disk, if it has not been looked at yet.
    pub fn new_disks(&self) -> NewDisks {
        // A missing disk may be back with a new identity, so ignore the setting then.
        let entry = self.entry().filter(|_| !self.used_disk_is_absent);
        entry.map_or(NewDisks::Check, |(class, _)| class.new_disks)
    }

    pub fn is_for_another_node(&self, volume: &Volume) -> bool {
        self.node
            .as_ref()
            .zip(volume.required_nodes())
            .is_some_and(|(node, nodes)| nodes.admits(node) == Some(false))
    }

    /// Why the disk can be neither offered nor erased, although it is there.
    pub fn conflict(&self) -> Option<Wait> {
        if let Some(other) = self.overlap.as_ref().filter(|_| self.folder.is_some()) {
            let remedy = match self.disk.status.contents {
                Contents::Unknown => "a claim needs a folder of its own".to_owned(),
                _ => format!(
                    "once it has no claim, leave the data to that one with: holystone disk forget {}",
                    self.disk.name()
                ),
            };
            return Some(
                Reason::SharedStorage
                    .wait(format!("it shares storage with another volume, at {other:?}; {remedy}")),
            );
        }
        if let Some(other) = &self.overlap {
            let message =
                format!("it shares storage with {other:?}; take one of the two out of its folder");
            return Some(Reason::SharedStorage.wait(message));
        }
        if let Some(other) = &self.path_taken_by {
            return Some(path_taken_by(other));
        }
        if self.rival.is_some() {
            return self.rival.clone();
        }
        let second = self.volumes.get(1)?;
        let message = format!(
            "{} is a second PV of this disk, so two claims may have data on it; save what each needs, then delete the \
             claim and PV of one of the two, which gives up that claim's data",
            second.name()
        );
        Some(Reason::SecondVolume.wait(message))
    }
}

/// Whether the PV still refers to the claim whose data the erasure is for.
pub fn is_for(erasure: &Erasure, volume: &Volume) -> bool {
    erasure.release.as_ref().is_some_and(|release| {
        release.volume_uid == volume.metadata.uid
            && volume.claim().is_some_and(|claim| claim.uid == release.claim_uid)
    })
}

pub fn failing(what: &str) -> Wait {
    Reason::DiskFailing
        .wait(format!("{what}; save any data that is needed, then repair or replace the disk"))
}

pub fn path_taken_by(other: &str) -> Wait {
    Reason::PathTaken.wait(format!(
        "PV {other} is for another disk, but its path leads to this one; make that path lead to its own disk again, \
         or see: holystone why pv/{other}"
    ))
}
