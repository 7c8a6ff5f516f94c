//! Gives a volume back to its provisioner, the only one that can destroy the storage.
//!
//! Provisioners skip a terminating PV that lacks their finalizer. They drop it under Retain, and it cannot be added
//! again. So such a PV is created anew, and a retained copy stands in for it while its name is free.

use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::saved::SuspendedPolicy;
use holystone_api::{Event, Object, Plan, Write, names};
use serde_json::{Value, json};

use super::{Case, apply};

pub fn stand_in_name(volume: &str) -> String {
    format!("{}-stand-in", names::shortened(volume, 200))
}

pub(super) fn plan(case: &Case, mut release: ReleaseState) -> Plan {
    let volume = case.volume;
    let claim_uid = release.release.claim_uid.clone();
    let handed_back = || {
        case.edit()
            .annotate(names::HANDED_BACK, Some(&claim_uid))
            .finalizer(names::RECLAIM_FINALIZER, false)
    };
    if !volume.metadata.is_terminating() {
        // Provisioners skip the phase Failed.
        if case.is_in_phase(Phase::Failed) {
            return Plan::write(Write::patch_status(
                volume,
                json!({ "phase": Phase::Released, "message": null }),
            ));
        }
        release.erase_started_at.get_or_insert(case.now);
        let edit = handed_back().store(names::RELEASE, &release).policy(Reclaim::Delete);
        let edit = provisioner_finalizers(volume)
            .iter()
            .fold(edit, |edit, name| edit.finalizer(name, true));
        return apply(edit).with_event(told(volume));
    }
    if release.erase_started_at.is_none() {
        release.erase_started_at = Some(case.now);
        return Plan::write(release.store(volume));
    }
    match (&case.view.twin, &case.view.manifest) {
        (Some(twin), _) if twin.claim() == volume.claim() => apply(handed_back()),
        (Some(twin), _) => name_taken(case, twin),
        // It is read apart from the volume, and a later one may name another claim.
        (None, Some(manifest))
            if manifest["metadata"]["resourceVersion"] == volume.metadata.resource_version =>
        {
            let mut stand_in = copy(volume, manifest, &stand_in_name(volume.name()));
            stand_in["metadata"]["annotations"][names::STANDS_IN_FOR] = volume.name().into();
            let writes =
                [Write::create(Volume::KIND, stand_in)].into_iter().chain(handed_back().write());
            Plan { writes: writes.collect(), ..Plan::default() }
        }
        (None, _) => Plan::default(),
    }
}

/// Whether it was created anew, and has yet to outlast its stand-in.
pub fn is_anew(volume: &Volume) -> bool {
    volume.metadata.annotation(names::HANDED_BACK).is_some()
        && volume.is_out_of_reach()
        && volume.metadata.has_finalizer(names::RECLAIM_FINALIZER)
}

pub(super) fn replace_stand_in(case: &Case, original: &str) -> Plan {
    let stand_in = case.volume;
    if stand_in.metadata.is_terminating() {
        return Plan::default();
    }
    // The binder sets its phase meanwhile, which does not matter.
    let remove = Write::delete(stand_in).at_any_version();
    match (&case.view.twin, &case.view.manifest, &case.view.pause) {
        (Some(twin), ..) if was_rebound(twin, stand_in) => Plan::write(remove),
        (Some(twin), ..) if twin.claim() != stand_in.claim() => name_taken(case, twin),
        (Some(twin), ..) if twin.spec.reclaim_policy == Reclaim::Delete => Plan::write(remove),
        (Some(twin), ..) => {
            let finalizers = twin.metadata.finalizers.join(", ");
            case.tell(Reason::HandingBack, format!("PersistentVolume {original} must go first, and has the finalizers [{finalizers}]"))
        }
        (None, _, Some(pause)) => case.report(pause.clone(), false),
        (None, Some(manifest), None) => {
            let mut anew = copy(stand_in, manifest, original);
            anew["spec"]["persistentVolumeReclaimPolicy"] = json!(Reclaim::Delete);
            // Ours keeps it until the stand-in has gone, or a crash now would have it created yet again.
            let mut finalizers = provisioner_finalizers(stand_in);
            finalizers.push(names::RECLAIM_FINALIZER.into());
            anew["metadata"]["finalizers"] = finalizers.into();
            if let Some(annotations) = anew["metadata"]["annotations"].as_object_mut() {
                annotations.remove(names::STANDS_IN_FOR);
                annotations.remove(names::SUSPENDED_POLICY);
                annotations.insert(
                    names::HANDED_BACK.into(),
                    json!(stand_in.claim().map(|claim| &claim.uid)),
                );
            }
            let writes = vec![Write::create(Volume::KIND, anew), remove];
            Plan { writes, ..Plan::default() }.with_event(told(stand_in))
        }
        (None, None, None) => Plan::default(),
    }
}

/// The original was given to another claim before it could go. Its stand-in would have that one's data deleted later.
fn was_rebound(twin: &Volume, stand_in: &Volume) -> bool {
    let is_original = twin.metadata.is_terminating()
        && twin.metadata.creation_timestamp <= stand_in.metadata.creation_timestamp;
    is_original && twin.claim() != stand_in.claim()
}

fn copy(volume: &Volume, manifest: &Value, name: &str) -> Value {
    let mut annotations = volume.metadata.annotations.clone();
    annotations.retain(|name, _| name != names::RELEASE && name != names::SAVED_CLAIM);
    let metadata =
        json!({ "name": name, "labels": volume.metadata.labels, "annotations": annotations });
    let spec = manifest.get("spec").and_then(Value::as_object).cloned().unwrap_or_default();
    json!({ "metadata": metadata, "spec": spec })
}

fn provisioner_finalizers(volume: &Volume) -> Vec<String> {
    SuspendedPolicy::stored(volume).map(|suspended| suspended.finalizers).unwrap_or_default()
}

fn told(volume: &Volume) -> Event {
    Event::normal(volume, "HandedBack", "its provisioner is told to delete the storage")
}

fn name_taken(case: &Case, other: &Volume) -> Plan {
    case.warn(
        Reason::NameTaken,
        format!(
            "it cannot go to its provisioner while another PersistentVolume is named {}",
            other.name()
        ),
    )
}
