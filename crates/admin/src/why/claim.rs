//! A PersistentVolumeClaim.

use holystone_api::fate::{Fate, Keeping, forecast};
use holystone_api::kubernetes::{Claim, ClaimRef, Volume, true_condition};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::{Object, key, names};

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::released::restore_command;
use super::world::World;
use super::{finalizers, pending, pod, volume};
use crate::text::some_of;

pub fn explain_named(world: &World, namespace: &str, name: &str) -> Finding {
    let named = Named::new::<Claim>(namespace, name);
    match world.claims.get(namespace, name) {
        Some(claim) => explain(world, claim),
        None if !world.claims.is_complete(namespace) => Finding::unreadable(&named),
        None => {
            Finding::new(&named, Verdict::NeedsPerson, Code::NotFound, "there is no such claim")
                .beside(left_behind(world, namespace, name))
        }
    }
}

pub fn explain(world: &World, claim: &Claim) -> Finding {
    if let Some(moving) = super::moves::of_claim(world, claim) {
        return moving;
    }
    let finding = match claim.status.phase.as_str() {
        _ if claim.metadata.is_terminating() => return terminating(world, claim),
        "Bound" => bound(world, claim),
        "Lost" => {
            let name = &claim.spec.volume_name;
            let message = format!(
                "its volume {name} is gone, or belongs to another claim; \
                 a PV of that name that leads to the same storage brings it back"
            );
            Finding::new(claim, Verdict::NeedsPerson, Code::Lost, message)
                .risky_remedy("To give the claim up", kubectl("delete", claim))
        }
        _ => pending::explain(world, claim).since(claim.metadata.creation_timestamp),
    };
    let is_shown = |other: &Finding| finding.chain().iter().any(|shown| shown.name == other.name);
    let mut earlier = left_behind(world, &claim.metadata.namespace, claim.name());
    earlier.retain(|other| !is_shown(other));
    finding.beside(earlier)
}

/// The volumes that earlier claims of this name have left: a replica that came back empty has its data there.
pub fn left_behind(world: &World, namespace: &str, name: &str) -> Vec<Finding> {
    let named = world.volumes.referring_to(&key(namespace, name));
    named.filter(|it| it.release().is_some()).map(|left| volume::explain(world, left)).collect()
}

fn bound(world: &World, claim: &Claim) -> Finding {
    let name = &claim.spec.volume_name;
    let finding = growing(world, claim).unwrap_or_else(|| {
        Finding::new(claim, Verdict::Fine, Code::Bound, format!("it is bound to {name}"))
    });
    finding.because(world.volumes.get("", name).map(|bound| volume::bound(world, bound)))
}

pub fn is_growing(claim: &Claim) -> bool {
    claim
        .status
        .capacity
        .bytes()
        .is_some_and(|size| Some(size) < claim.spec.resources.requests.bytes())
}

fn growing(world: &World, claim: &Claim) -> Option<Finding> {
    let wanted = claim.spec.resources.requests.storage.as_ref().filter(|_| is_growing(claim))?;
    let sizes = format!("it asks for {wanted}, has {}", claim.status.capacity.storage.as_ref()?);
    let condition = |name| true_condition(&claim.status.conditions, name);
    let failed = condition("ControllerResizeError").or_else(|| condition("NodeResizeError"));
    let awaits_kubelet = condition("FileSystemResizePending").is_some();
    // Before Kubernetes 1.32 a failure shows in events alone. One from the stage before is over.
    let event = if awaits_kubelet { "FileSystemResizeFailed" } else { "VolumeResizeFailed" };
    if let Some(cause) =
        failed.map(|it| it.message.as_str()).or_else(|| world.repeated_warning(claim, event))
    {
        let finding = Finding::new(
            claim,
            Verdict::NeedsPerson,
            Code::ResizeFailing,
            format!("{sizes}, and cannot grow: {cause}"),
        );
        return Some(
            finding.since(failed.and_then(|it| it.last_transition_time)).see_events(claim),
        );
    }
    let awaited = if awaits_kubelet {
        "a pod's kubelet to grow its filesystem"
    } else {
        "its volume to be made larger"
    };
    let warning = world.last_warning(claim).unwrap_or_default();
    Some(Finding::new(
        claim,
        Verdict::Waiting,
        Code::Growing,
        format!("{sizes}, and waits for {awaited}{warning}"),
    ))
}

pub fn in_use(world: &World, claim: &Claim) -> Finding {
    let message = match some_of(world.users(claim).map(Object::name)) {
        _ if !world.pods.is_complete(&claim.metadata.namespace) => "it exists".to_owned(),
        pods if pods.is_empty() => "no pod uses it".to_owned(),
        pods => format!("it is used by {pods}"),
    };
    Finding::new(claim, Verdict::Fine, Code::Bound, message)
}

pub fn terminating(world: &World, claim: &Claim) -> Finding {
    let meta = &claim.metadata;
    // A pod counts from when it is scheduled until its object is gone, even if it has ended.
    let holders: Vec<_> = world.users(claim).filter(|pod| !pod.spec.node_name.is_empty()).collect();
    let is_protected = meta.has_finalizer(names::PVC_PROTECTION);
    if is_protected && !world.pods.is_complete(&meta.namespace) {
        let message = "it is deleted, and the pods that may hold it could not be read";
        return Finding::new(claim, Verdict::Unknown, Code::Terminating, message);
    }
    if !is_protected || holders.is_empty() {
        return finalizers::explain(world, claim);
    }
    let names = some_of(holders.iter().map(|pod| pod.name()));
    let (leaving, staying): (Vec<_>, Vec<_>) =
        holders.into_iter().partition(|pod| pod.metadata.is_terminating());
    let mut message = format!("it is deleted, and stays for as long as pod {names} exists");
    if staying.iter().any(|pod| !pod.has_ended()) {
        message += "; if that pod is deleted or evicted, its successor does not get this data";
    }
    let verdict = if staying.is_empty() { Verdict::Waiting } else { Verdict::NeedsPerson };
    let mut finding =
        Finding::new(claim, verdict, Reason::InUse, message).since(meta.deletion_timestamp);
    if let Some(volume) = world.volumes.get("", &claim.spec.volume_name) {
        let own = ClaimRef {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: String::new(),
        };
        finding = offer_retain(world, finding, volume)
            .remedy("To undo the deletion", restore_command(&own));
    }
    for pod in staying {
        finding = finding.risky_remedy("To let the claim go", kubectl("delete", pod));
    }
    finding.because(leaving.into_iter().map(|pod| pod::on_its_own(world, pod)))
}

/// For a volume whose data would go with its claim.
pub fn offer_retain(world: &World, finding: Finding, volume: &Volume) -> Finding {
    let is_kept = |volume: &Volume| {
        let facts = world.facts(volume);
        let fate = forecast(&facts, world.claim_of(volume), world.now);
        matches!(fate, Fate::Keep(keeping) if !matches!(keeping, Keeping::Unserved(_)))
    };
    if is_kept(volume) {
        return finding;
    }
    // The native policy protects it even without Holystone, but an opt-in can overrule that.
    let mut patched = volume.clone();
    patched.spec.reclaim_policy = Reclaim::Retain;
    let command = if is_kept(&patched) {
        let patch = r#"'{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'"#;
        format!("{} -p {patch}", kubectl("patch", volume))
    } else {
        format!("{} --overwrite {}=Retain", kubectl("annotate", volume), names::RECLAIM)
    };
    finding.remedy("To keep the data when the claim goes", command)
}
