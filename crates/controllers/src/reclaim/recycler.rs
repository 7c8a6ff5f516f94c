//! The recycler pod and its temporary claim, as they are created.

use std::path::Path;

use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::policy::{EraseMethod, Treatment};
use holystone_api::recycling::Attempt;
use holystone_api::{Object, Write, names};
use holystone_node::{Guards, How, Invocation, Storage, kubelet_mount, method_of};
use serde_json::{Value, json};

use super::View;
use super::note::Neighbour;
use super::pod::{NODE_PROC, NewPod, Rights, VOLUME_PATH, pod_name};

pub(super) const NAME_PREFIX: &str = "recycle-";
pub(super) const CONTAINER: &str = "erase";
const NODE_KUBELET: &str = "/node/kubelet";

/// The one name of a volume's recycler pod and temporary claim.
pub fn recycler_name(volume: &str) -> String {
    pod_name(NAME_PREFIX, volume)
}

pub(super) fn writable_mode(volume: &Volume) -> Option<&str> {
    volume.spec.access_modes.iter().map(String::as_str).find(|mode| *mode != "ReadOnlyMany")
}

pub(super) fn is_node_folder(volume: &Volume) -> bool {
    volume.path().is_some() && volume.spec.volume_mode != "Block"
}

pub(super) fn create_claim(view: &View, volume: &Volume, attempt: &Attempt) -> Write {
    let mode = Some(volume.spec.volume_mode.as_str()).filter(|mode| !mode.is_empty());
    let spec = json!({
        "volumeName": volume.name(),
        "storageClassName": volume.spec.storage_class_name,
        "volumeMode": mode,
        "accessModes": [writable_mode(volume)],
        "resources": { "requests": { "storage": volume.spec.capacity.storage } },
    });
    let metadata = metadata(view, volume, &attempt.id(volume));
    Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": spec }))
}

/// Everything that a recycler pod is made from.
pub(super) struct NewRecycler<'a> {
    pub view: &'a View,
    pub volume: &'a Volume,
    pub attempt: &'a Attempt,
    pub method: Option<EraseMethod>,
    pub treatment: Treatment,
    pub noted: Option<&'a Storage>,
    pub neighbours: &'a [Neighbour],
}

impl NewRecycler<'_> {
    /// The pod is labelled with its claim's UID, which nothing made before this attempt can know.
    pub fn create(&self, claim: &Claim) -> Write {
        let Self { view, volume, attempt, .. } = *self;
        let mut metadata = metadata(view, volume, &claim.metadata.uid);
        metadata["finalizers"] = json!([names::RECYCLER_FINALIZER]);
        let mut args = self.invocation().args();
        args.extend(volume.spec.local.as_ref().map(|_| "--own-pod=$(POD_UID)".into()));
        let container =
            json!({ "name": CONTAINER, "command": ["holystone", "erase"], "args": args });
        let deadline = view.settings.start_limit().as_secs() + attempt.limit_seconds + 1;

        let mut pod = NewPod::new(metadata, container, deadline);
        let place = if volume.spec.volume_mode == "Block" { "devicePath" } else { "mountPath" };
        pod.add_volume(
            json!({ "name": "volume", "persistentVolumeClaim": { "claimName": claim.name() } }),
            json!({ "name": "volume", place: VOLUME_PATH }),
        );
        if volume.spec.local.is_some() {
            let pods = Path::new(&view.settings.flags.kubelet_dir).join("pods");
            pod.add_volume(
                json!({ "name": "kubelet", "hostPath": { "path": pods, "type": "Directory" } }),
                kubelet_mount("kubelet", Path::new(NODE_KUBELET)),
            );
        }
        if volume.path().is_some() {
            pod.run_on_node(self.rights());
        }
        pod.create(&view.settings)
    }

    fn invocation(&self) -> Invocation {
        let (volume, own) = (self.volume, self.own());
        let is_local = volume.spec.local.is_some();
        let mut guards = Guards {
            node_proc: volume.path().map(|_| NODE_PROC.into()),
            kubelet_dir: is_local.then(|| NODE_KUBELET.into()),
            volume: is_local.then(|| volume.name().to_owned()),
            refuse_shared: volume.path().is_some(),
            identity_boot: own.and_then(|own| own.boot.clone()),
            start_by: Some(self.attempt.start_by),
            ..Guards::default()
        };
        if is_node_folder(volume) {
            // The kubelet's folder shows only this PV's own users, and a folder that was not noted may have others.
            guards.wait_for_containers = !is_local || self.noted.is_none();
            guards.refuse_bare_mount_point = !self.is_declared_plain();
            guards.known_folder = self.known_folder().filter(|_| guards.refuse_bare_mount_point);
        }
        let root_attributes = own.and_then(|own| own.root_attributes.clone());
        Invocation {
            path: Some(VOLUME_PATH.into()),
            method: How::Method(self.method.map(method_of).unwrap_or_default()),
            identity: own.map(|own| own.identity.clone()),
            not_identity: self.others().map(|other| other.identity.clone()).collect(),
            reset_root_attributes: volume.spec.volume_mode != "Block" && root_attributes.is_none(),
            root_attributes,
            guards,
            ..Invocation::default()
        }
        .with(self.treatment)
    }

    /// What the pod must find. A device that the kubelet has mounted for it was checked before the attempt.
    fn own(&self) -> Option<&Storage> {
        self.noted.filter(|noted| self.can_see(noted))
    }

    /// What the pod must not find, where it cannot rely on [`Self::own`].
    fn others(&self) -> impl Iterator<Item = &Storage> {
        let is_sure = self.own().is_some_and(|own| own.boot.is_none());
        let neighbours = if is_sure { &[] } else { self.neighbours };
        neighbours.iter().filter_map(Neighbour::storage).filter(|other| self.can_see(other))
    }

    fn can_see(&self, storage: &Storage) -> bool {
        storage.device != is_node_folder(self.volume)
    }

    fn rights(&self) -> Rights {
        let mut compared = self.own().into_iter().chain(self.others());
        if compared.any(|it| it.privileged) { Rights::Privileged } else { Rights::Capabilities }
    }

    fn is_declared_plain(&self) -> bool {
        let own = self.volume.metadata.annotation(names::PLAIN_FOLDER);
        let inherited = || self.view.class.as_ref()?.metadata.annotation(names::PLAIN_FOLDER);
        own.or_else(inherited).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    fn known_folder(&self) -> Option<String> {
        let known = self.volume.metadata.annotation(names::RECYCLED_FOLDER)?;
        // An unprivileged pod gave it this name for lack of the UUID, which a privileged one can read.
        let is_outdated = known.starts_with("dev:") && self.rights() == Rights::Privileged;
        (!is_outdated).then(|| known.to_owned())
    }
}

fn metadata(view: &View, volume: &Volume, attempt: &str) -> Value {
    json!({
        "namespace": view.settings.namespace,
        "name": recycler_name(volume.name()),
        "labels": { names::ATTEMPT: attempt },
        "annotations": { names::RECYCLES: volume.name() },
    })
}
