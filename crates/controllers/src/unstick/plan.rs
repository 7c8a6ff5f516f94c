use std::collections::BTreeMap;
use std::sync::Arc;

use holystone_api::kubernetes::Pod;
use holystone_api::names::UNSTICK;
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Wait, Write};

use crate::recovery::{ask_for_admin, report};
use crate::statefulset::{Ordinal, StatefulSet, Strategy, revision_of};

/// A container's waiting reasons that are unlikely to end by themselves.
const FAILURES: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

#[derive(Clone, Debug, Default)]
pub struct View {
    pub set: Arc<StatefulSet>,
    /// At least the set's own.
    pub pods: Vec<Arc<Pod>>,
    pub pause: Option<Wait>,
}

type Members<'a> = BTreeMap<Ordinal, &'a Pod>;

/// Nothing here depends on the time.
pub fn plan(view: &View) -> Plan {
    let set = &*view.set;
    let own = view.pods.iter().filter(|pod| set.controls(&***pod));
    let members: Members =
        own.filter_map(|pod| Some((set.ordinal_of(pod.name())?, &**pod))).collect();
    let opted_in = match set
        .metadata
        .annotation(UNSTICK)
        .map(|value| value.trim().to_ascii_lowercase())
        .as_deref()
    {
        Some("true") => true,
        Some("false") | None => false,
        Some(value) => {
            let message = format!("{UNSTICK} is {value:?}; it must be true or false");
            return ask_for_admin(set, Reason::InvalidPolicy.wait(message));
        }
    };
    let Some((ordinal, pod)) = first_stuck(set, &members) else { return Plan::default() };
    let stuck = format!(
        "pod {} is not Ready on revision {}, which the set has left for {}",
        pod.name(),
        revision_of(pod),
        set.status.update_revision
    );
    if !opted_in {
        let message = format!("{stuck}; delete the pod, or annotate the set with {UNSTICK}=true");
        return Plan::wait(Reason::NotOptedIn.wait(message));
    }
    if let Some(earlier) = awaited(set, &members, ordinal) {
        let message =
            format!("{stuck}; it is replaced once pod {} is Ready", set.pod_name(earlier));
        return report(set, Reason::AwaitingEarlierPod.wait(message));
    }
    if let Some(pause) = &view.pause {
        return report(set, pause.clone());
    }
    let event =
        Event::normal(set, "Unstuck", format!("{stuck}; it was deleted, and its claims are kept"));
    Plan::write(Write::delete(pod)).with_event(event)
}

fn first_stuck<'a>(set: &StatefulSet, members: &Members<'a>) -> Option<(Ordinal, &'a Pod)> {
    // Until the status has caught up, the update revision that it names may be the bad one.
    let settled = set.status.observed_generation >= set.metadata.generation
        && !set.status.update_revision.is_empty();
    if !settled
        || set.metadata.is_terminating()
        || set.spec.update_strategy.r#type != Strategy::RollingUpdate
    {
        return None;
    }
    let (wanted, partition) = (set.ordinals(), set.partition());
    let stuck = |pod: &Pod| {
        !pod.is_ready() && !pod.metadata.is_terminating() && is_superseded(set, members, pod)
    };
    members
        .iter()
        .map(|(ordinal, pod)| (*ordinal, *pod))
        .find(|(ordinal, pod)| wanted.contains(ordinal) && *ordinal >= partition && stuck(pod))
}

fn is_superseded(set: &StatefulSet, members: &Members, pod: &Pod) -> bool {
    let revision = revision_of(pod);
    if revision.is_empty() || revision == set.status.update_revision {
        return false;
    }
    if revision != set.status.current_revision {
        return true;
    }
    // A set's first template is its current revision even if it never worked. The pod must be failing rather than
    // slow, no pod of its revision may be Ready, and no updated pod unready.
    let any = |revision: &str, ready: bool| {
        members.values().any(|other| revision_of(other) == revision && other.is_ready() == ready)
    };
    is_failing(pod) && !any(revision, true) && !any(&set.status.update_revision, false)
}

fn is_failing(pod: &Pod) -> bool {
    let containers =
        pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let mut waiting = containers.filter_map(|container| container.state.waiting.as_deref());
    waiting.any(|waiting| FAILURES.contains(&waiting.reason.as_str()))
        || pod.status.conditions.iter().any(|condition| condition.reason == "Unschedulable")
}

/// Pods are replaced from the lowest up, so the one before this is among those below it.
fn awaited(set: &StatefulSet, members: &Members, stuck: Ordinal) -> Option<Ordinal> {
    let serving = |pod: &&Pod| pod.is_ready() && !pod.metadata.is_terminating();
    let mut lower = set.ordinals().iter().take_while(|ordinal| *ordinal < stuck);
    lower.find(|ordinal| !members.get(ordinal).is_some_and(serving))
}
