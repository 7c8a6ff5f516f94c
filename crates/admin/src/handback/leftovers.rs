//! What would hang, mislead or refuse once Holystone is gone.

use std::collections::HashSet;
use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Phase, Pod};
use holystone_api::names::REPLACING;
use holystone_api::recycling::Recycling;
use holystone_api::{Meta, Object, Operation, Write, names};
use holystone_controllers::reclaim::{claims, has_stopped, recycler_name};
use serde_json::json;

use super::disks::Published;
use super::plan::{Plan, Step};
use super::view::View;

/// The provisioner goes by a Job's name alone. It would take an old success for that of the next release.
pub fn cleanup_jobs(view: &View, published: &[Published], plan: &mut Plan) {
    let adopted = published.iter().filter(|it| it.identity.is_some());
    let adopted: HashSet<_> = adopted.map(|it| it.volume.name()).collect();
    let bound = published.iter().filter(|it| it.volume.status.phase == Phase::Bound);
    let bound: HashSet<_> = bound.map(|it| it.volume.name()).collect();
    let node = view.only_node.as_deref().map(names::label_value);
    let jobs = view.cleanup_jobs.iter().map(Arc::as_ref).filter(|job| {
        let meta = &job.metadata;
        let is_own = meta.annotation(names::RELEASE).is_some()
            && (node.is_none() || meta.label(names::HOSTNAME) == node.as_deref());
        is_own || meta.label("pv").is_some_and(|volume| adopted.contains(volume))
    });
    for job in jobs.filter(|job| !job.metadata.is_terminating()) {
        if !job.is_active() {
            let with_pods = Operation::Delete(json!({ "propagationPolicy": "Background" }));
            plan.preparations.push(Step::new(Write::guarded(job, with_pods), "deleted"));
        } else if let Some(volume) = job.metadata.label("pv").filter(|it| bound.contains(it)) {
            plan.blockers.push(format!(
                "Job {} would erase {volume}, which a claim has again; delete the Job now",
                job.key()
            ));
        } else {
            plan.blockers.push(format!(
                "Job {} is erasing; wait for it, or delete it and leave its disk partly erased",
                job.key()
            ));
        }
    }
}

pub fn claim_finalizers(view: &View, published: &[Published], plan: &mut Plan) {
    let claims: Vec<&Claim> = match view.only_node {
        Some(_) => published.iter().filter_map(|it| view.claim_of(it.volume)).collect(),
        None => view
            .claims
            .values()
            .map(Arc::as_ref)
            .filter(|claim| !is_temporary(view, claim))
            .collect(),
    };
    let guarded = claims.into_iter().filter(|it| it.metadata.has_finalizer(names::UNDO_FINALIZER));
    plan.leftovers.extend(guarded.map(|claim| {
        Step::new(
            Write::remove_finalizer(claim, names::UNDO_FINALIZER),
            "loses Holystone's finalizer",
        )
    }));
}

pub fn of_the_controller(view: &View, plan: &mut Plan) {
    let pods = recyclers(view).filter(|pod| has_stopped(pod));
    plan.leftovers.extend(pods.filter_map(|pod| remove(pod, names::RECYCLER_FINALIZER)));
    let temporary = view.claims.values().map(Arc::as_ref).filter(|claim| is_temporary(view, claim));
    plan.leftovers.extend(temporary.filter_map(|claim| remove(claim, names::UNDO_FINALIZER)));

    // A later Holystone would go on deleting claims for a loss that is long past.
    let replacing = view
        .sets
        .iter()
        .map(Arc::as_ref)
        .filter(|set| set.metadata.annotation(REPLACING).is_some());
    plan.leftovers.extend(replacing.map(|set| {
        let effect =
            "the replacement of a replica is cancelled; if its pod stays Pending, delete it";
        Step::new(Write::annotate(set, REPLACING, None), effect)
    }));
    let binding =
        view.claim_size_policy.iter().map(Arc::as_ref).filter(|it| !it.meta().is_terminating());
    plan.leftovers.extend(binding.map(|binding| {
        Step::new(
            Write::delete(binding),
            "deleted, or StatefulSets with a claim-size would get no claims",
        )
    }));
}

pub fn recyclers(view: &View) -> impl Iterator<Item = &Pod> {
    view.recyclers.iter().map(Arc::as_ref).filter(|pod| is_for_recycling(&pod.metadata))
}

fn is_for_recycling(meta: &Meta) -> bool {
    meta.annotation(names::RECYCLES).is_some_and(|volume| meta.name == recycler_name(volume))
}

/// A tenant can copy a temporary claim's name and annotations, so its volume must agree.
fn is_temporary(view: &View, claim: &Claim) -> bool {
    let mut own = view.volumes.iter().filter(|volume| claims::has(claim, volume));
    is_for_recycling(&claim.metadata) && own.all(|it| matches!(Recycling::stored(it), Ok(Some(_))))
}

fn remove(object: &impl Object, finalizer: &str) -> Option<Step> {
    let meta = object.meta();
    let release = meta.has_finalizer(finalizer).then(|| Write::remove_finalizer(object, finalizer));
    // The first write changes its version.
    let delete = (!meta.is_terminating()).then(|| match release {
        Some(_) => Write::delete(object).at_any_version(),
        None => Write::delete(object),
    });
    let writes: Vec<_> = release.into_iter().chain(delete).collect();
    (!writes.is_empty()).then(|| Step { effect: "deleted".into(), writes })
}
