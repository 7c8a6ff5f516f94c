//! A set's status.

use holystone_api::kubernetes::{Condition, Pod};
use holystone_api::{Object, Wait, Write};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::history::Revisions;
use super::roster::Roster;
use crate::statefulset::ordinals::{self, SKIPPED};
use crate::statefulset::{StatefulSet, Status, Strategy, revision_of};

/// The type of the condition that says why a set makes no progress. A set with nothing to do does not have it.
pub const WAITING: &str = "Waiting";

/// The status with the revisions of this generation, before the pods are counted.
pub fn naming(set: &StatefulSet, revisions: &Revisions) -> Status {
    Status {
        observed_generation: set.metadata.generation,
        current_revision: revisions.current.name().into(),
        update_revision: revisions.update.name().into(),
        collision_count: revisions.collision_count,
        ..set.status.clone()
    }
}

pub fn counted(roster: &Roster, mut status: Status) -> Status {
    let count = |holds: &dyn Fn(&Pod) -> bool| {
        roster.members.values().map(|pod| i64::from(holds(pod))).sum::<i64>()
    };
    let made_from =
        |name: &str| count(&|pod| !pod.metadata.is_terminating() && revision_of(pod) == name);
    status.replicas = count(&|_| true);
    status.ready_replicas = count(&Pod::is_ready);
    status.available_replicas = count(&|pod| roster.has_settled(pod));
    status.current_replicas = made_from(&status.current_revision);
    status.updated_replicas = made_from(&status.update_revision);

    let set = roster.set;
    let counts = [status.replicas, status.ready_replicas, status.updated_replicas];
    if set.spec.update_strategy.r#type == Strategy::RollingUpdate && counts == [set.replicas(); 3] {
        status.current_revision.clone_from(&status.update_revision);
        status.current_replicas = status.updated_replicas;
    }
    status
}

pub fn write(
    set: &StatefulSet,
    status: &Status,
    waiting: Option<&Wait>,
    now: Timestamp,
) -> Option<Write> {
    let status = Status { conditions: conditions(set, waiting, now), ..status.clone() };
    (status != set.status).then(|| {
        let fields = json!({
            "observedGeneration": status.observed_generation,
            "replicas": status.replicas,
            "readyReplicas": status.ready_replicas,
            "availableReplicas": status.available_replicas,
            "currentReplicas": status.current_replicas,
            "updatedReplicas": status.updated_replicas,
            "currentRevision": status.current_revision,
            "updateRevision": status.update_revision,
            "collisionCount": status.collision_count,
            "conditions": status.conditions.iter().map(condition_json).collect::<Value>(),
        });
        Write::patch_status(set, fields)
    })
}

/// Other writers' conditions are kept.
fn conditions(set: &StatefulSet, waiting: Option<&Wait>, now: Timestamp) -> Vec<Condition> {
    let mut conditions = set.status.conditions.clone();
    let skipped = set.asks_to_skip().unwrap_or_else(|_| set.skipped());
    let list = (!skipped.is_empty()).then(|| ordinals::format(&skipped));
    replace(&mut conditions, SKIPPED, list.as_deref().map(|list| ("Annotated", list)), now);
    replace(&mut conditions, WAITING, waiting.map(|wait| (&*wait.reason, &*wait.message)), now);
    conditions
}

/// Gives the condition of this type a reason and a message, or removes it.
fn replace(
    conditions: &mut Vec<Condition>,
    r#type: &str,
    text: Option<(&str, &str)>,
    now: Timestamp,
) {
    let position = conditions.iter().position(|condition| condition.r#type == r#type);
    let before = position.map(|position| conditions.remove(position));
    if let Some((reason, message)) = text {
        let since = before.and_then(|before| before.last_transition_time).unwrap_or(now);
        let condition = Condition {
            r#type: r#type.into(),
            status: "True".into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: Some(since),
        };
        conditions.insert(position.unwrap_or(conditions.len()), condition);
    }
}

fn condition_json(condition: &Condition) -> Value {
    json!({
        "type": condition.r#type,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message,
        "lastTransitionTime": condition.last_transition_time.map(|time| format!("{time:.0}")),
    })
}
