//! What `replace` shows before it asks.

use holystone_api::Object;
use holystone_api::fate::{Fate, forecast};
use holystone_controllers::recovery::{Located, Replacement, Replica, ReplicaClaim};
use holystone_controllers::statefulset::StatefulSet;
use jiff::Timestamp;

use crate::text::describe_fate;

pub fn lines(
    set: &StatefulSet,
    replicas: &[Replica],
    replica: &Replica,
    replacement: &Replacement,
) -> Vec<String> {
    let pod = set.pod_name(replica.ordinal);
    let mut lines = vec![format!("Pod {pod} is stopped, and starts again without the data of:")];
    let (old, kept): (Vec<_>, Vec<_>) =
        replica.claims.iter().partition(|held| replacement.gives_up(&held.claim));
    lines.extend(
        old.into_iter().map(|held| format!("  {}", describe(held, replacement.started_at))),
    );
    lines.extend(kept.into_iter().map(|held| format!("It keeps claim {}.", held.claim.name())));

    let others = set.replicas() - 1;
    let ready = replicas
        .iter()
        .filter(|other| other.ordinal != replica.ordinal && other.is_serving())
        .count();
    lines.push(match others {
        0 => {
            "Warning: it is the set's only replica, so no other has a copy of its data.".to_owned()
        }
        _ if i64::try_from(ready) == Ok(others) => "All other replicas are Ready.".to_owned(),
        _ => format!("Warning: only {ready} of the other {others} replicas are Ready."),
    });
    let node = replica.pod.as_ref().and_then(|placed| placed.node.as_deref());
    if let Some(node) = node.filter(|node| !node.spec.unschedulable) {
        let name = node.name();
        lines.push(format!(
            "It may land on node {name} again; to rule that out, first run: kubectl cordon {name}"
        ));
    }
    lines
}

fn describe(held: &ReplicaClaim, now: Timestamp) -> String {
    let claim = held.claim.name();
    let Some((located, fate)) = fate_of(held, now) else {
        return format!("claim {claim}, which has no volume");
    };
    let volume = &located.volume;
    let size = volume.spec.capacity.storage.as_deref().unwrap_or("no size");
    let path = volume.path().or(located.disk.as_ref().map(|disk| &*disk.spec.path));
    let place = match (located.loss(), path.zip(located.homes().next())) {
        (Some(loss), _) => format!(", {loss}"),
        (None, Some((path, node))) => format!(", {path} on node {}", node.name()),
        (None, None) => String::new(),
    };
    format!(
        "claim {claim}, volume {} ({size}{place}): {}",
        volume.name(),
        describe_fate(&fate, volume, now)
    )
}

/// What becomes of the claim's volume when the claim is deleted.
pub fn fate_of(held: &ReplicaClaim, now: Timestamp) -> Option<(&Located, Fate)> {
    let located = held.bound.as_ref()?;
    Some((located, forecast(&located.facts(), Some(&held.claim), now)))
}

#[cfg(test)]
mod tests {
    use holystone_api::names::{NODE, PROVISIONED_BY, RECLAIM, UNDO_FINALIZER, UNDO_PERIOD};
    use serde_json::{Value, json};

    use super::*;

    /// For a Delete volume whose class has an undo period.
    fn described(metadata: Value, claim_finalizers: &[&str]) -> String {
        let spec = json!({ "csi": {}, "persistentVolumeReclaimPolicy": "Delete", "claimRef": { "uid": "c1" } });
        let class = json!({ "metadata": { "annotations": { UNDO_PERIOD: "24h" } } });
        let claim = json!({ "metadata": { "uid": "c1", "finalizers": claim_finalizers } });
        let located = Located {
            volume: serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap(),
            class: serde_json::from_value(class).unwrap(),
            ..Located::default()
        };
        let held =
            ReplicaClaim { claim: serde_json::from_value(claim).unwrap(), bound: Some(located) };
        describe(&held, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn it_says_what_will_happen_to_each_kind_of_volume() {
        let (guarded, unguarded) = (&[UNDO_FINALIZER][..], &[][..]);
        let of_static = json!({ "annotations": { PROVISIONED_BY: "local-volume-provisioner-n1" } });
        let retained = json!({ "annotations": { RECLAIM: "Retain" } });
        let cases = [
            (json!({}), guarded, "held for 24h"),
            (json!({ "labels": { NODE: "n1" } }), unguarded, "held for 24h"),
            (
                of_static,
                unguarded,
                "destroyed, with no undo period, by local-volume-provisioner-n1",
            ),
            (retained.clone(), guarded, "its data is retained"),
            (retained, unguarded, "has not guarded its claim"),
            (json!({}), unguarded, "has not guarded its claim"),
        ];
        for (metadata, finalizers, words) in cases {
            let text = described(metadata, finalizers);
            assert!(text.contains(words), "{words}: {text}");
        }
    }
}
