//! An external provisioner. Like the real ones it goes by a volume's phase and policy alone.

use holystone_api::disk::{DiskKind, Identity};
use holystone_api::kubernetes::{Claim, Class, Phase, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{Object, Write, names};
use serde_json::json;

use super::{Effect, Reaction};
use crate::actor::Actor;
use crate::machines::{DISK_ANNOTATION, Disk, Machines, Source, disk_of};
use crate::scenario::{CSI_DRIVER, POOL_CLASS, PROVISIONED_CLASS};
use crate::server::ApiServer;

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

pub fn reactions(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Reaction> {
    let own = server.all::<Volume>().filter(|volume| is_provisioned(volume));
    let new = server.all().filter_map(|claim| provision(server, machines, claim));
    own.filter_map(|volume| sync(machines, volume)).chain(new)
}

/// Whether it is this provisioner's. A pool's volume has a CSI driver too.
pub fn is_provisioned(volume: &Volume) -> bool {
    volume.spec.csi.is_some() && volume.spec.storage_class_name != POOL_CLASS
}

fn provision(server: &ApiServer, machines: &Machines, claim: &Claim) -> Option<Reaction> {
    let meta = &claim.metadata;
    if !claim.spec.volume_name.is_empty()
        || claim.spec.storage_class_name.as_deref() != Some(PROVISIONED_CLASS)
    {
        return None;
    }
    let (class, name) = (server.get::<Class>(PROVISIONED_CLASS)?, format!("pvc-{}", meta.uid));
    if machines.disks.contains_key(&name)
        || server.all().any(|volume| server.claim_on(volume) == Some(claim))
    {
        return None;
    }
    let volume = json!({
        "metadata": {
            "name": name,
            "annotations": { names::PROVISIONED_BY: class.provisioner, DISK_ANNOTATION: name },
            "finalizers": [FINALIZER],
        },
        "spec": {
            "storageClassName": PROVISIONED_CLASS,
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "capacity": { "storage": "1Gi" },
            "accessModes": ["ReadWriteOnce"],
            "csi": { "driver": CSI_DRIVER, "volumeHandle": name },
            "claimRef": { "namespace": meta.namespace, "name": meta.name, "uid": meta.uid },
        },
    });
    let identity = Identity { kind: DiskKind::Device, id: name.clone(), weak: false };
    let disk = Effect::CreateDisk(Disk::new(Source::Provisioner, identity, "n0", name));
    Some(Reaction::write(Actor::Provisioner, Write::create(Volume::KIND, volume)).with(disk))
}

fn sync(machines: &Machines, volume: &Volume) -> Option<Reaction> {
    let (is_terminating, is_kept) =
        (volume.metadata.is_terminating(), volume.metadata.has_finalizer(FINALIZER));
    let write = match (volume.spec.reclaim_policy, volume.status.phase) {
        (Reclaim::Delete, Phase::Released) if is_kept || !is_terminating => {
            let id = disk_of(volume);
            if machines.disks.get(&id)?.attached {
                return Some(Reaction::effect(Actor::Provisioner, Effect::DeleteDisk(id)));
            }
            if is_terminating {
                Write::remove_finalizer(volume, FINALIZER)
            } else {
                Write::delete(volume)
            }
        }
        (Reclaim::Delete, Phase::Bound) if !is_kept && !is_terminating => {
            Write::add_finalizer(volume, FINALIZER)
        }
        (Reclaim::Retain, _) if is_kept => Write::remove_finalizer(volume, FINALIZER),
        _ => return None,
    };
    Some(Reaction::write(Actor::Provisioner, write))
}
