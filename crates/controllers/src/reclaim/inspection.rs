//! Inspection pods, which read the identity of a `local` or `hostPath` volume's disk and change nothing.

use holystone_api::kubernetes::{Phase, Pod, Volume};
use holystone_api::{Object, VolumeEdit, Write, duration, names};
use holystone_node::{Evidence, Storage, termination};
use jiff::Timestamp;
use serde_json::json;

use super::Settings;
use super::note::{Check, Note};
use super::plan::pod_result::why_pending;
use super::pod::{NODE_PROC, NewPod, Rights, VOLUME_PATH, pod_name};

const CONTAINER: &str = "inspect";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    /// To note the disk of a free or bound volume.
    Note,
    /// To answer the [`Check`] that was wanted at this time.
    Check(Timestamp),
}

pub(super) struct Inspection<'a> {
    pub volume: &'a Volume,
    pub purpose: Purpose,
    note: Note,
}

impl<'a> Inspection<'a> {
    /// Goes by the PV alone, so that it can serve an index.
    pub fn wanted(volume: &'a Volume) -> Option<Self> {
        if volume.path().is_none() || !volume.metadata.has_finalizer(names::RECLAIM_FINALIZER) {
            return None;
        }
        let note = Note::of(volume).ok()?;
        // What is at the path after a release says nothing about where the tenant's data went.
        let is_unreleased = matches!(volume.status.phase, Phase::Available | Phase::Bound)
            && volume.metadata.annotation(names::RECYCLING).is_none();
        let has_new_claim =
            volume.claim().is_some_and(|claim| Some(&claim.uid) != note.claim_uid.as_ref());
        let purpose = match note.check {
            Some(Check::Wanted(since)) => Purpose::Check(since),
            _ if is_unreleased && (note.found.is_none() || has_new_claim) => Purpose::Note,
            _ => return None,
        };
        Some(Self { volume, purpose, note })
    }

    pub fn pod_name(&self) -> String {
        pod_name("inspect-", self.volume.name())
    }

    /// A pod that was made while the volume was free still counts, as the first note is the most urgent.
    pub fn owns(&self, pod: &Pod) -> bool {
        self.was_made_for(pod, self.claim_uid()) || self.was_made_for(pod, None)
    }

    /// The `hostPath` types to try, in turn. With no type the runtime would make a folder at a missing path.
    pub fn path_types(&self) -> &'static [&'static str] {
        let spec = &self.volume.spec;
        let was_device = self.note.found.as_ref().map(|found| found.device);
        match &spec.local {
            _ if spec.volume_mode == "Block" => &["BlockDevice"],
            None => &["Directory"],
            Some(local) if was_device.unwrap_or(local.path.starts_with("/dev/")) => {
                &["BlockDevice", "Directory"]
            }
            Some(_) => &["Directory", "BlockDevice"],
        }
    }

    /// It mounts the path itself, as the volume's claim is a tenant's.
    pub fn create_pod(&self, settings: &Settings, node: &str, path_type: &str) -> Write {
        let volume = self.volume;
        let owner = json!({ "apiVersion": "v1", "kind": Volume::KIND.name, "name": volume.name(), "uid": volume.metadata.uid });
        let metadata = json!({
            "namespace": settings.namespace,
            "name": self.pod_name(),
            "labels": { names::ATTEMPT: self.id(self.claim_uid()) },
            "annotations": { names::INSPECTS: volume.name() },
            "ownerReferences": [owner],
        });
        let container = json!({
            "name": CONTAINER,
            "command": ["holystone", "inspect"],
            "args": [VOLUME_PATH, format!("--node-proc={NODE_PROC}"), "--report-file=/dev/termination-log"],
        });
        let mut pod = NewPod::new(metadata, container, settings.start_limit().as_secs() + 1);
        pod.spec["nodeName"] = node.into();
        pod.add_volume(
            json!({ "name": "volume", "hostPath": { "path": volume.path(), "type": path_type } }),
            json!({ "name": "volume", "mountPath": VOLUME_PATH, "readOnly": true, "recursiveReadOnly": "IfPossible" }),
        );
        pod.run_on_node(Rights::Privileged);
        pod.create(settings)
    }

    /// Stores what `pod` found.
    pub fn succeed(&self, pod: &Pod, mut found: Storage, now: Timestamp) -> Option<Write> {
        let note = if self.purpose == Purpose::Note {
            let status = &self.volume.status;
            // An admin who gives released data to a claim by name leaves the PV Available too.
            let was_free_throughout = self.volume.spec.claim_ref.is_none()
                && self.volume.metadata.annotation(names::BOUND_BY_CONTROLLER).is_none()
                && status.last_phase_transition_time <= pod.metadata.creation_timestamp;
            // A tenant may have changed them otherwise, and older recycler pods did not reset them.
            let is_used = self.volume.metadata.annotation(names::RECYCLED_FOLDER).is_some();
            found.root_attributes.take_if(|_| is_used || !was_free_throughout);
            let claim_uid = self.claim_uid().filter(|uid| self.was_made_for(pod, Some(uid)));
            let mut note = self.note.clone();
            note.update(found, claim_uid.map(str::to_owned));
            note
        } else {
            self.note.with_check(Some(Check::Found {
                identity: found.identity,
                device: found.device,
                at: now,
            }))
        };
        note.store(VolumeEdit::of(self.volume)).write()
    }

    /// A check is answered even by a failure. A volume that could not be noted is simply tried again.
    pub fn fail(&self, cause: &str) -> Option<Write> {
        let failed = self.note.with_check(Some(Check::Failed(cause.to_owned())));
        failed.store(VolumeEdit::of(self.volume)).write().filter(|_| self.purpose != Purpose::Note)
    }

    fn claim_uid(&self) -> Option<&str> {
        self.volume.claim().map(|claim| claim.uid.as_str())
    }

    fn was_made_for(&self, pod: &Pod, claim_uid: Option<&str>) -> bool {
        pod.metadata.label(names::ATTEMPT) == Some(&self.id(claim_uid))
    }

    fn id(&self, claim_uid: Option<&str>) -> String {
        let occasion = match self.purpose {
            Purpose::Note => claim_uid.unwrap_or_default().to_owned(),
            Purpose::Check(since) => since.to_string(),
        };
        names::digest(&[&self.volume.metadata.uid, &occasion])
    }
}

pub(super) fn deadline(pod: &Pod, settings: &Settings) -> Timestamp {
    duration::after(pod.metadata.creation_timestamp.unwrap_or_default(), settings.start_limit())
}

/// `None` while the pod may still find out. `mount_failure` is the message of its `FailedMount` event.
pub(super) fn result(
    pod: &Pod,
    mount_failure: Option<&str>,
    settings: &Settings,
    now: Timestamp,
) -> Option<Result<Storage, String>> {
    if pod.has_ended() {
        let report = termination(pod, CONTAINER).filter(|_| pod.status.phase == "Succeeded");
        let found = report.and_then(|report| serde_json::from_str(&report.message).ok());
        return Some(found.ok_or_else(|| Evidence::of_pod(pod, CONTAINER).message().to_owned()));
    }
    if let Some(message) = mount_failure {
        return Some(Err(message.to_owned()));
    }
    let late = || why_pending(pod).unwrap_or("it took longer than --recycler-start-timeout".into());
    (now >= deadline(pod, settings)).then(|| Err(late()))
}
