//! What a person is shown before a replica's data is given up.

use holystone_api::Object;
use holystone_api::policy::{Policy, Reclaim, UndoPeriod};
use holystone_controllers::recovery::{Located, Replacement, Replica, ReplicaClaim};
use holystone_controllers::statefulset::StatefulSet;
use jiff::SignedDuration;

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
    lines.extend(old.into_iter().map(|held| format!("  {}", describe(held))));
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

fn describe(held: &ReplicaClaim) -> String {
    let claim = held.claim.name();
    let Some(located) = &held.bound else { return format!("claim {claim}, which has no volume") };
    let volume = &located.volume;
    let size = volume.spec.capacity.storage.as_deref().unwrap_or("no size");
    let place = match (located.loss(), volume.path().zip(located.homes().next())) {
        (Some(loss), _) => format!(", {loss}"),
        (None, Some((path, node))) => format!(", {path} on node {}", node.name()),
        (None, None) => String::new(),
    };
    format!("claim {claim}, volume {} ({size}{place}): {}", volume.name(), fate(located))
}

fn fate(located: &Located) -> String {
    let policy = match Policy::of(&located.volume, located.class.as_deref()) {
        Ok(policy) => policy,
        Err(invalid) => {
            return format!(
                "its policy is broken ({invalid}); do not count on the data being kept"
            );
        }
    };
    match (policy.opt_in.unwrap_or(located.volume.spec.reclaim_policy), policy.undo_period) {
        // Only the agent puts the annotation above a native policy that destroys.
        (Reclaim::Retain, _)
            if located.is_agents() || located.volume.spec.reclaim_policy == Reclaim::Retain =>
        {
            "its data is retained".to_owned()
        }
        (_, Some(UndoPeriod::Forever)) => "its data is held until holystone reclaim".to_owned(),
        (_, Some(UndoPeriod::For(period))) if !period.is_zero() => {
            let period = SignedDuration::try_from(period).unwrap_or(SignedDuration::MAX);
            format!("its data is held for {period:#}, and then destroyed")
        }
        _ => "its data is destroyed, with no undo period".to_owned(),
    }
}
