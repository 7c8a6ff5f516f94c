//! Lets a volume's provisioner delete it, as nothing else can destroy the storage.
//!
//! Provisioners skip a terminating PV that lacks their finalizer. They drop it under Retain, and it cannot be added
//! again. So such a PV is created again, and a temporary copy keeps its spec while its name is free.

use holystone_api::fate::Executor;
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::saved::SuspendedPolicy;
use holystone_api::{Event, Object, Plan, Wait, Write, names};
use serde_json::{Value, json};

use super::{Case, apply};

pub fn copy_name(volume: &str) -> String {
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
        let edit = handed_back()
            .store(names::RELEASE, &release)
            .annotate(names::WAS_RETAIN, is_retained(volume).then_some("true"))
            .policy(Reclaim::Delete);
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
        (Some(other), _) if other.metadata.is_terminating() => Plan::wait(copy_is_going()),
        (Some(other), _) if other.claim() == volume.claim() => apply(handed_back()),
        (Some(other), _) => name_taken(case, other),
        // It is read apart from the volume, and a later one may name another claim.
        (None, Some(manifest))
            if manifest["metadata"]["resourceVersion"] == volume.metadata.resource_version =>
        {
            let mut temporary = copy(volume, manifest, &copy_name(volume.name()));
            temporary["metadata"]["annotations"][names::STANDS_IN_FOR] = volume.name().into();
            let writes =
                [Write::create(Volume::KIND, temporary)].into_iter().chain(handed_back().write());
            Plan { writes: writes.collect(), ..Plan::default() }
        }
        (None, _) => Plan::default(),
    }
}

fn is_retained(volume: &Volume) -> bool {
    volume.native_policy() == Reclaim::Retain
}

/// Whether [`plan`] may have made a temporary copy of it, and has yet to let it go.
pub fn may_have_copy(volume: &Volume) -> bool {
    let release = ReleaseState::stored(volume).ok().flatten();
    volume.metadata.is_terminating()
        && !volume.is_out_of_reach()
        && release.is_some_and(|release| release.erase_started_at.is_some())
}

/// If the volume's fate has changed since, its copy must go first: that would still have the storage deleted.
pub(super) fn remove_outdated_copy(case: &Case) -> Option<Plan> {
    let copy = case.view.twin.as_deref()?;
    let is_own = copy.metadata.annotation(names::STANDS_IN_FOR) == Some(case.volume.name());
    let is_due = case.fate.is_due() && case.fate.executor() == Some(Executor::Provisioner);
    let is_outdated = is_own && may_have_copy(case.volume) && !is_due;
    (is_outdated && !copy.metadata.is_terminating()).then(|| Plan::write(Write::delete(copy)))
}

pub(super) fn copy_is_going() -> Wait {
    Reason::HandingBack.wait("its temporary copy is being removed")
}

/// Whether this recreated PV must stay until its temporary copy is deleted.
pub fn is_recreated(volume: &Volume) -> bool {
    volume.metadata.annotation(names::HANDED_BACK).is_some()
        && volume.is_out_of_reach()
        && volume.metadata.has_finalizer(names::RECLAIM_FINALIZER)
}

pub(super) fn recreate_original(case: &Case, original: &str) -> Plan {
    let temporary = case.volume;
    if temporary.metadata.is_terminating() {
        return Plan::default();
    }
    // The binder sets its phase meanwhile, which does not matter.
    let remove = Write::delete(temporary).at_any_version();
    match (&case.view.twin, &case.view.manifest, &case.view.pause) {
        (Some(other), ..) if was_rebound(other, temporary) => Plan::write(remove),
        (Some(other), ..) if other.claim() != temporary.claim() => name_taken(case, other),
        // An admin may have changed the policy of the one that was created again, which waits for this copy to go.
        (Some(other), ..)
            if other.spec.reclaim_policy == Reclaim::Delete || is_recreated(other) =>
        {
            Plan::write(remove)
        }
        (Some(other), ..) => {
            let finalizers = other.metadata.finalizers.join(", ");
            case.tell(Reason::HandingBack, format!("PersistentVolume {original} must go first, and has the finalizers [{finalizers}]"))
        }
        (None, _, Some(pause)) => case.report(pause.clone(), false),
        (None, Some(manifest), None) => {
            let mut recreated = copy(temporary, manifest, original);
            recreated["spec"]["persistentVolumeReclaimPolicy"] = json!(Reclaim::Delete);
            // Ours keeps it until the temporary copy has gone, or a crash now would have it created yet again.
            let mut finalizers = provisioner_finalizers(temporary);
            finalizers.push(names::RECLAIM_FINALIZER.into());
            recreated["metadata"]["finalizers"] = finalizers.into();
            if let Some(annotations) = recreated["metadata"]["annotations"].as_object_mut() {
                annotations.remove(names::STANDS_IN_FOR);
                annotations.remove(names::SUSPENDED_POLICY);
                annotations.insert(
                    names::HANDED_BACK.into(),
                    json!(temporary.claim().map(|claim| &claim.uid)),
                );
                if is_retained(temporary) {
                    annotations.insert(names::WAS_RETAIN.into(), "true".into());
                }
            }
            let writes = vec![Write::create(Volume::KIND, recreated), remove];
            Plan { writes, ..Plan::default() }.with_event(told(temporary))
        }
        (None, None, None) => Plan::default(),
    }
}

/// The original was given to another claim before it could go. Its temporary copy would get that claim's data deleted.
fn was_rebound(other: &Volume, temporary: &Volume) -> bool {
    let is_original = other.metadata.is_terminating()
        && other.metadata.creation_timestamp <= temporary.metadata.creation_timestamp;
    is_original && other.claim() != temporary.claim()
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
