//! Asks for a bound claim's volume to grow, and keeps the claim's status as the kubelet expects it.
//!
//! The agent grows the volume and its PV. The kubelet then has the filesystem grown, and ends the resize.

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::pool::PoolVolume;
use holystone_api::{Event, Object, Plan, Write, names};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::claim::PoolClaim;

const CONDITIONS: [&str; 3] = ["Resizing", "ControllerResizeError", "FileSystemResizePending"];

pub struct View<'a> {
    pub claim: &'a PoolClaim,
    pub volume: &'a Volume,
    pub disk: &'a LocalDisk,
    pub pods: &'a [Arc<Pod>],
    /// Which holds stand in its way, if its pool is full.
    pub advice: Option<String>,
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let View { claim, volume, disk, .. } = *view;
    let sizes =
        (claim.spec.resources.requests.bytes(), volume.spec.capacity.bytes(), PoolVolume::of(disk));
    let (Some(requested), Some(capacity), Some(in_pool)) = sizes else { return Plan::default() };
    let (mut plan, stage) =
        (Plan::default(), claim.status.allocated_resource_statuses.storage.as_deref());
    // A request that cannot be met may be lowered again.
    if requested.max(in_pool.wanted_bytes) > capacity && requested != in_pool.wanted_bytes {
        plan.writes.push(Write::annotate(disk, names::WANTED_BYTES, Some(&requested.to_string())));
    }
    if requested > capacity {
        let trouble = disk.status.waiting.as_ref().map(|wait| match &view.advice {
            Some(advice) => format!("{}; {advice}", wait.message),
            None => wait.message.clone(),
        });
        let mut conditions = vec![(CONDITIONS[0], String::new())];
        conditions.extend(trouble.clone().map(|message| (CONDITIONS[1], message)));
        plan.writes.extend(set_status(claim, "ControllerResizeInProgress", &conditions, now));
        plan.events
            .extend(trouble.map(|message| Event::warning(claim, "VolumeResizeFailed", message)));
    } else if claim.status.capacity.bytes().is_some_and(|size| size < capacity) {
        if !stage.is_some_and(|stage| stage.starts_with("NodeResize")) {
            let message = "the kubelet of a pod that uses it grows its filesystem".to_owned();
            plan.writes.extend(set_status(
                claim,
                "NodeResizePending",
                &[(CONDITIONS[2], message)],
                now,
            ));
        }
        // A kubelet looks at a volume's size when its pod changes, and otherwise only every minute or so.
        let mark = format!("{}={capacity}", claim.name());
        for pod in view.pods.iter().filter(|pod| pod.status.phase == "Running") {
            if pod.metadata.annotation(names::NUDGED) != Some(&mark) {
                plan.writes
                    .push(Write::annotate(&**pod, names::NUDGED, Some(&mark)).at_any_version());
            }
        }
    }
    plan
}

/// `None` if the claim says that already. Each condition is its type and its message.
fn set_status(
    claim: &PoolClaim,
    stage: &str,
    wanted: &[(&str, String)],
    now: Timestamp,
) -> Option<Write> {
    let (status, requested) = (&claim.status, &claim.spec.resources.requests);
    let is_own = |condition: &&Value| CONDITIONS.iter().any(|own| condition["type"] == *own);
    let mut conditions: Vec<Value> =
        status.conditions.iter().filter(|it| !is_own(it)).cloned().collect();
    for (kind, message) in wanted {
        let is_same = |it: &&Value| {
            it["type"] == *kind && it["message"].as_str().unwrap_or_default() == message
        };
        let new = || json!({ "type": kind, "status": "True", "message": message, "lastTransitionTime": format!("{now:.0}") });
        conditions.push(status.conditions.iter().find(is_same).cloned().unwrap_or_else(new));
    }
    let is_current = conditions.len() == status.conditions.len()
        && conditions.iter().all(|condition| status.conditions.contains(condition))
        && status.allocated_resources.bytes() == requested.bytes()
        && status.allocated_resource_statuses.storage.as_deref() == Some(stage);
    let status = json!({
        "conditions": conditions,
        "allocatedResources": { "storage": requested.storage },
        "allocatedResourceStatuses": { "storage": stage },
    });
    (!is_current).then(|| Write::patch_status(claim, status))
}
