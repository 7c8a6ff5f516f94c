//! What a recycler pod's status says.

use holystone_api::kubernetes::{ContainerState, Pod};
use holystone_api::recycling::{Erasure, Verdict};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::reclaim::recycler::CONTAINER;

const MESSAGE_LIMIT: usize = 700;
/// Kinds of failure that another attempt would meet again.
const LASTING: [&str; 3] = ["SystemFolder", "Unsuitable", "WrongIdentity"];

/// The termination message of `holystone erase`.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Report {
    Erased {
        identity: Identity,
        action: Value,
        check: String,
        data_may_remain: bool,
        bytes: u64,
        files: u64,
    },
    Failed {
        kind: String,
        message: String,
        destroyed: bool,
    },
}

#[derive(Deserialize)]
struct Identity {
    id: String,
}

/// For a pod that has ended. Success takes both the phase and the eraser's own report.
pub(super) fn verdict(pod: &Pod) -> Verdict {
    let ended = container(pod).and_then(|state| state.terminated.as_deref());
    let report = ended.and_then(|ended| serde_json::from_str(&ended.message).ok());
    let succeeded = pod.status.phase == "Succeeded";
    match (report, ended) {
        (Some(Report::Erased { identity, action, check, data_may_remain, bytes, files }), _) if succeeded => {
            let method = method_name(&action);
            Verdict::Erased(Erasure { identity: identity.id, method, check, data_may_remain, bytes, files })
        }
        _ if pod.status.reason == "DeadlineExceeded" => failed(
            "the recycler pod ran out of time; raise --recycler-minimum-timeout or --recycler-timeout-increment".into(),
        ),
        (Some(Report::Failed { kind, message, destroyed }), _) => Verdict::Failed {
            message: shortened(format!("the recycler pod failed: {message}")),
            lasting: LASTING.contains(&kind.as_str()),
            untouched: !destroyed,
        },
        _ if succeeded => failed("the recycler pod reported no erasure; does its image run Holystone?".into()),
        (_, Some(ended)) if pod.status.message.is_empty() => failed(format!(
            "the recycler pod failed with status {} ({}): {}",
            ended.exit_code,
            ended.reason,
            ended.message.trim()
        )),
        _ => failed(format!("the recycler pod failed ({}): {}", pod.status.reason, pod.status.message)),
    }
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

pub(super) fn why_pending(pod: &Pod) -> Option<String> {
    let waiting = container(pod).and_then(|state| state.waiting.as_deref());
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

/// As `--method` spells it.
fn method_name(action: &Value) -> String {
    match (action.as_str(), action.get("shred")) {
        (Some("zeroOffloaded"), _) => "zero".into(),
        (Some(name), _) => name.into(),
        (None, Some(passes)) => format!("shred:{passes}"),
        (None, None) => action.to_string(),
    }
}

fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
    message
}
