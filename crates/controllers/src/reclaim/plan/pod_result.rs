//! What a recycler pod's status says.

use holystone_api::kubernetes::{ContainerState, Pod, Volume};
use holystone_api::recycling::Verdict;
use holystone_erase::ErrorKind;
use holystone_node::{Evidence, Stated};
use jiff::Timestamp;

use crate::reclaim::note::remedy;
use crate::reclaim::recycler::CONTAINER;

const MESSAGE_LIMIT: usize = 700;
/// Kinds of failure that another attempt would meet again.
const LASTING: [ErrorKind; 3] =
    [ErrorKind::SystemFolder, ErrorKind::Unsuitable, ErrorKind::WrongIdentity];

/// For a pod that has ended.
pub(super) fn verdict(pod: &Pod, volume: &Volume) -> Verdict {
    match Evidence::of_pod(pod, CONTAINER) {
        Evidence::Erased { erasure, .. } => Verdict::Erased(erasure),
        _ if pod.status.reason == "DeadlineExceeded" => failed(
            "the recycler pod ran out of time; raise --recycler-minimum-timeout or --recycler-timeout-increment".into(),
        ),
        Evidence::Failed { kind, message, destroyed, .. } => {
            let mut message = shortened(format!("the recycler pod failed: {message}"));
            if kind == Some(ErrorKind::WrongIdentity) {
                message = format!("{message}; {}", remedy(volume));
            }
            let lasting = kind.is_some_and(|kind| LASTING.contains(&kind));
            Verdict::Failed { message, lasting, untouched: !destroyed }
        }
        Evidence::Cancelled(message) | Evidence::NotErased(message) => failed(message),
    }
}

/// What a [`Verdict`] has no field for, as JSON.
pub(super) fn stated(pod: &Pod) -> Option<String> {
    let evidence = Evidence::of_pod(pod, CONTAINER);
    serde_json::to_string(evidence.stated().filter(|stated| **stated != Stated::default())?).ok()
}

/// Whether the pod found the folder that it expected, and that is unfit to be erased, as a bare mount point is.
pub(super) fn found_unsuitable(pod: &Pod) -> bool {
    let evidence = Evidence::of_pod(pod, CONTAINER);
    matches!(evidence, Evidence::Failed { kind: Some(ErrorKind::Unsuitable), .. })
}

pub(super) fn failed(message: String) -> Verdict {
    Verdict::Failed { message: shortened(message), lasting: false, untouched: false }
}

pub(super) fn vanished() -> Verdict {
    let message = "the recycler pod vanished with no final status and may still be running; make sure that it is not";
    Verdict::Failed { message: message.into(), lasting: true, untouched: false }
}

/// The pod collector marks a lost node's pods Failed without knowing, so the containers are asked too.
pub fn has_stopped(pod: &Pod) -> bool {
    let can_never_start = pod.metadata.is_terminating() && pod.spec.node_name.is_empty();
    let runs = pod.status.container_statuses.iter().any(|status| status.state.running.is_some());
    can_never_start || (pod.has_ended() && !runs)
}

pub(super) fn running_since(pod: &Pod) -> Option<Timestamp> {
    let state = container(pod)?;
    state.running.as_ref().or(state.terminated.as_ref())?.started_at
}

pub(in crate::reclaim) fn why_pending(pod: &Pod) -> Option<String> {
    let waiting = pod.status.container_statuses.iter().find_map(|it| it.state.waiting.as_deref());
    let unscheduled =
        pod.status.conditions.iter().find(|condition| condition.r#type == "PodScheduled");
    let messages =
        [waiting.map(|waiting| &waiting.message), unscheduled.map(|condition| &condition.message)];
    messages.into_iter().flatten().find(|message| !message.is_empty()).cloned()
}

fn container(pod: &Pod) -> Option<&ContainerState> {
    pod.status
        .container_statuses
        .iter()
        .find(|status| status.name == CONTAINER)
        .map(|status| &status.state)
}

fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
    message
}
