//! A disk that no claim has: it is checked, quarantined or offered.

use std::time::Duration;

use holystone_api::disk::{Contents, DecidedAction, DiskKind, DiskStatus, State};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::policy::Policy;
use holystone_api::{Object, Wait, Write, names};
use serde_json::{Value, json};

use super::draft::{Draft, Slot, TaskOrder};
use crate::config::NewDisks;
use crate::tasks::{Ending, Work};
use crate::volume::{self, NewVolume};

const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Draft<'_> {
    /// Its PV refers to no claim by UID.
    pub(super) fn unbound(&mut self, volume: &Volume) {
        let view = self.view;
        let kept_for = volume.spec.claim_ref.as_ref().filter(|_| !volume.is_reserved());
        if self.status.contents == Contents::Clean && !volume.is_reserved() {
            self.status.contents = Contents::Offered;
        }
        let unfit =
            view.sighting.is_err() || view.entry().is_none() || view.is_for_another_node(volume);
        // A reservation by name is how an admin gives data back, and must outlast a passing fault.
        if volume.metadata.is_terminating() || (unfit && kept_for.is_none()) {
            self.status.state = State::Found;
            self.remove(volume);
            return view.sighting.as_ref().err().into_iter().for_each(|cause| self.missing(cause));
        }
        let size = match &view.sighting {
            Ok(size) => *size,
            Err(cause) => return self.missing(cause),
        };
        let erase = self.is_decided(DecidedAction::Erase);
        match kept_for {
            None if volume.is_reserved() => self.vacant(),
            Some(_) if self.decision.is_some() => self.after.push(volume::reserve(volume)),
            Some(claim) if !self.is_offered() => {
                let message = format!(
                    "{} is kept, with its data, for the claim {}",
                    volume.name(),
                    claim.key()
                );
                self.wait(State::Retained, Wait::new("Reserved", message));
            }
            None if self.status.contents == Contents::Used => self.reserve_dirty(volume),
            None if erase
                || self.status.reserved_for.is_some()
                || !self.is_offered()
                || view.disk.spec.cordoned
                || view.conflict().is_some() =>
            {
                self.after.push(volume::reserve(volume));
            }
            _ => {
                self.status.state = State::Available;
                self.status.available_since = volume
                    .status
                    .last_phase_transition_time
                    .filter(|_| volume.status.phase == Phase::Available);
                self.maintain(volume, volume::capacity(size));
            }
        }
    }

    pub(super) fn reserve_dirty(&mut self, volume: &Volume) {
        self.warn(
            "DirtyVolume",
            format!(
                "{} was open to claims with old data on it, and is now reserved",
                volume.name()
            ),
        );
        self.after.push(volume::reserve(volume));
    }

    /// It has no PV, or one that is reserved, so no claim can get it.
    pub(super) fn vacant(&mut self) {
        let view = self.view;
        self.status.available_since = None;
        if let Err(cause) = &view.sighting {
            return self.missing(cause);
        }
        if let Some(conflict) = view.conflict().or_else(|| self.rival_for_path()) {
            return self.await_end_of(conflict, State::Found);
        }
        let new_disks = view.entry().map(|(class, _)| class.new_disks);
        // A new disk may be an absent one under another name.
        let new_disks = new_disks.filter(|_| !view.used_disk_is_absent);
        if self.is_decided(DecidedAction::Erase) {
            return self.erase_without_release();
        }
        if self.is_decided(DecidedAction::Adopt) {
            return self.offer(Contents::Adopted);
        }
        match self.status.contents {
            _ if self.is_abandoned() && !matches!(self.status.contents, Contents::Clean) => {
                self.quarantine()
            }
            Contents::Clean => self.offer(Contents::Offered),
            // Its PV has been in view all along.
            offered @ (Contents::Offered | Contents::Adopted) if view.volume().is_some() => {
                self.offer(offered)
            }
            Contents::Unknown if new_disks == Some(NewDisks::Trust) => {
                self.offer(Contents::Offered)
            }
            Contents::Unknown if new_disks == Some(NewDisks::Erase) && view.class.is_some() => {
                self.erase_without_release()
            }
            // A PV that is gone may have been claimed unseen.
            Contents::Unknown | Contents::Doubted | Contents::Offered => self.check(),
            Contents::Adopted | Contents::Used | Contents::Unexplained => self.quarantine(),
        }
    }

    fn rival_for_path(&self) -> Option<Wait> {
        let view = self.view;
        let here = |volume: &&Volume| {
            volume.path() == Some(&view.disk.spec.path) && !view.is_for_another_node(volume)
        };
        view.namesakes.iter().find(here).map(|rival| super::view::path_taken_by(rival.name()))
    }

    pub(super) fn erase_without_release(&mut self) {
        let class = self.view.class.as_deref();
        let how = match self.view.volume() {
            Some(volume) => self.view.facts(volume).erase_method(),
            None => Policy::of_class(class).map(|policy| policy.erase_method),
        };
        match how {
            Ok(how) => self.start_erasure(how, None),
            Err(invalid) => {
                self.stuck(State::Found, Wait::new("InvalidPolicy", invalid.to_string()))
            }
        }
    }

    fn quarantine(&mut self) {
        self.stuck(State::Quarantined, self.quarantine_notice());
    }

    pub(super) fn quarantine_notice(&self) -> Wait {
        let whose =
            self.status.claim.as_ref().map(|claim| format!("the data of claim {}", claim.key()));
        let whose = whose.unwrap_or_else(|| "data that no known claim wrote".to_owned());
        let (reason, note) = match (self.status.damaged, self.is_abandoned()) {
            (true, _) => ("DamagedData", ", partly erased"),
            (_, true) => ("Abandoned", ", which was replaced while the disk was away"),
            _ => ("UnexplainedData", ""),
        };
        let name = self.view.disk.name();
        let remedy = format!(
            "to destroy it, run: holystone disk erase {name}; to offer the disk with it: holystone disk adopt {name}"
        );
        Wait::new(reason, format!("it may hold {whose}{note}; {remedy}"))
    }

    /// What keeps even a clean disk from being offered.
    fn withheld(&mut self) -> bool {
        let (view, class) = (self.view, &self.view.disk.spec.storage_class);
        if view.disk.spec.cordoned {
            let message =
                format!("to offer it again, run: holystone disk uncordon {}", view.disk.name());
            self.wait(State::Cordoned, Wait::new("Cordoned", message));
        } else if view.entry().is_none() {
            let message = format!(
                "class {class} no longer covers it; configure that, or run: holystone disk forget {}",
                view.disk.name()
            );
            self.wait(State::Found, Wait::new("NotConfigured", message));
        } else if view.class.is_none() {
            self.stuck(
                State::Found,
                Wait::new(
                    "NoStorageClass",
                    format!("StorageClass {class} does not exist; create it"),
                ),
            );
        } else if let Some(user) = &view.user {
            self.stuck(State::Found, user.clone());
            self.poll();
        }
        if self.status.waiting.is_some() {
            self.doubt();
        }
        self.status.waiting.is_some()
    }

    fn check(&mut self) {
        if self.withheld() {
            return;
        }
        let view = self.view;
        let is_device = view.disk.spec.identity.kind == DiskKind::Device;
        match view.task.as_ref().map(|task| (task, &task.ended)) {
            Some((task, None)) if !task.erases => self.show_running(State::Checking, task),
            // Its end wakes the disk.
            Some((_, None)) => {}
            Some((_, Some((Ending::Checked(Ok(true)), _)))) => {
                self.status.contents = Contents::Clean
            }
            Some((_, Some((Ending::Checked(Ok(false)), _)))) => {
                self.status.contents = Contents::Unexplained;
                self.quarantine();
            }
            Some((_, Some((Ending::Checked(Err(cause)), at))))
                if !self.has_lasted(Some(*at), RETRY_AFTER) =>
            {
                self.task = TaskOrder::Keep;
                self.stuck(
                    State::Checking,
                    Wait::new("CheckFailed", format!("{cause}; it is tried again")),
                );
            }
            _ if is_device && !view.slot_is_free => self.await_slot(State::Checking),
            _ => {
                self.status.state = State::Checking;
                self.step.slot = if is_device { Slot::Held } else { Slot::Unneeded };
                self.task =
                    TaskOrder::Start(Work::Check { identity: view.disk.spec.identity.id.clone() });
            }
        }
    }

    /// Sets the dirty mark, and only then opens a PV to claims.
    fn offer(&mut self, contents: Contents) {
        // A task's result must not outlive the offer, so the task is ended and forgotten first.
        if self.withheld() || self.view.task.is_some() {
            return;
        }
        let earlier = self.status.reserved_for.clone().filter(|_| contents == Contents::Adopted);
        let kept_for = self.decision.map_or(earlier, |decision| decision.reserve_for.clone());
        let claim_ref = kept_for.as_ref().map_or(
            Value::Null,
            |claim| json!({ "namespace": claim.namespace, "name": claim.name }),
        );
        let write = match self.view.volume() {
            Some(volume) => {
                let annotations = json!({ names::ABANDONED: null });
                Write::patch(
                    volume,
                    json!({ "metadata": { "annotations": annotations }, "spec": { "claimRef": claim_ref } }),
                )
            }
            None => match self.new_volume(claim_ref) {
                Some(write) => write,
                None => return,
            },
        };
        self.step.fallback = self
            .view
            .volume()
            .is_none()
            .then(|| DiskStatus { state: State::Found, ..self.status.clone() });
        self.clears_abandoned = self.is_abandoned();
        self.decision = None;
        let status = &mut self.status;
        (status.state, status.contents, status.claim, status.damaged) =
            (State::Available, contents, None, false);
        (status.persistent_volume, status.reserved_for) =
            (Some(write.target.name.clone()), kept_for);
        self.after.push(write);
    }

    fn new_volume(&mut self, claim_ref: Value) -> Option<Write> {
        let (view, disk) = (self.view, &self.view.disk.spec);
        let Some((node, hostname)) =
            view.node.as_ref().and_then(|node| Some((node, node.metadata.label(names::HOSTNAME)?)))
        else {
            self.stuck(
                State::Found,
                Wait::new(
                    "NoNode",
                    format!("there is no Node {} with a hostname label", disk.node),
                ),
            );
            return None;
        };
        let ((class_config, entry), class) = (view.entry()?, view.class.as_ref()?);
        let candidates = volume::candidate_names(entry, &disk.node, &disk.storage_class);
        let Some(name) =
            candidates.iter().find(|name| view.namesakes.iter().all(|taken| taken.name() != *name))
        else {
            self.stuck(
                State::Found,
                Wait::new(
                    "NameTaken",
                    format!("other PVs have the names {candidates:?}; rename the disk's entry"),
                ),
            );
            return None;
        };
        let size = *view.sighting.as_ref().ok()?;
        Some(
            NewVolume {
                name,
                disk,
                size,
                node,
                hostname,
                class,
                class_config,
                config: view.config,
                claim_ref,
            }
            .create(),
        )
    }
}
