//! A pod.

use std::time::Duration;

use holystone_api::kubernetes::{Condition, ContainerStatus, Pod};

use super::code::Code;
use super::finding::{Finding, Verdict, kubectl};
use super::world::World;
use super::{claim, finalizers};

/// A database may replay its log for a good while before it is ready.
const START_PATIENCE: Duration = Duration::from_secs(600);

pub fn explain(world: &World, pod: &Pod) -> Finding {
    let own = on_its_own(world, pod);
    if pod.metadata.is_terminating() || pod.has_ended() {
        return own;
    }
    let namespace = &pod.metadata.namespace;
    let mut claims: Vec<_> =
        pod.all_claim_names().map(|name| claim::explain_named(world, namespace, &name)).collect();
    if !pod.spec.node_name.is_empty() {
        // Its volumes lead to the same node, and know the remedy.
        let repeats = |node: &Finding| claims.iter().any(|claim| claim.chain().contains(&node));
        let causes = own.causes.iter().filter(|node| !repeats(node)).cloned().collect();
        return Finding { causes, ..own }.because(claims);
    }
    let worst = claims.iter().map(|claim| claim.verdict).max().unwrap_or(Verdict::Fine);
    if worst != Verdict::Fine {
        claims.retain(|claim| !claim.is_fine());
        return Finding { verdict: worst, remedies: Vec::new(), ..own }.beside(claims);
    }
    let volumes = pod.all_claim_names().filter_map(|name| {
        world.volumes.get("", &world.claims.get(namespace, &name)?.spec.volume_name)
    });
    let barrier = volumes.into_iter().find_map(|volume| world.node_barrier(volume));
    own.beside(claims).because(barrier)
}

/// Why the scheduler has found no node for it.
pub fn refusal(pod: &Pod) -> Option<&Condition> {
    unmet(pod, "PodScheduled")
}

fn unmet<'a>(pod: &'a Pod, condition: &str) -> Option<&'a Condition> {
    pod.status.conditions.iter().find(|found| found.r#type == condition && found.status != "True")
}

/// Leaves its claims out, as a claim's explanation calls this.
pub fn on_its_own(world: &World, pod: &Pod) -> Finding {
    let (meta, node) = (&pod.metadata, &pod.spec.node_name);
    if meta.is_terminating() {
        return terminating(world, pod);
    }
    if pod.has_ended() {
        let failed = pod.status.phase == "Failed";
        let verdict = if failed { Verdict::NeedsPerson } else { Verdict::Fine };
        let message = format!("it has ended. {} {}", pod.status.reason, pod.status.message);
        let finding =
            Finding::new(pod, verdict, &*pod.status.phase, message.trim_end_matches([' ', '.']));
        return if failed { finding.see_events(pod) } else { finding };
    }
    if node.is_empty() {
        let finding = match refusal(pod) {
            Some(refusal) => {
                // Drops the scheduler's notes on preemption and resource claims.
                let suffixes = [" no new claims to deallocate", " preemption: "];
                let why = suffixes
                    .iter()
                    .fold(&*refusal.message, |why, more| why.split(more).next().unwrap_or(why));
                let message = format!("it has no node: {}", why.trim_end_matches('.'));
                Finding::new(pod, Verdict::NeedsPerson, &*refusal.reason, message).see_events(pod)
            }
            None => {
                let verdict = world.patience(meta.creation_timestamp);
                Finding::new(pod, verdict, Code::Pending, "no scheduler has given it a node yet")
            }
        };
        return finding.since(meta.creation_timestamp);
    }
    if let Some(trouble) = world.trouble_on(node) {
        let message = format!("its node {node} does not report on it");
        return Finding::new(pod, Verdict::NeedsPerson, Code::OutOfReach, message)
            .because([trouble]);
    }
    if pod.is_ready() {
        return Finding::new(pod, Verdict::Fine, Code::Ready, format!("it runs on {node}"));
    }
    let since = unmet(pod, "Ready").and_then(|ready| ready.last_transition_time);
    let since = since.or(meta.creation_timestamp);
    let mut containers =
        pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let finding = containers.find_map(|container| failing(pod, container)).unwrap_or_else(|| {
        let is_late = world.has_lasted(since, START_PATIENCE);
        let verdict = if is_late { Verdict::NeedsPerson } else { Verdict::Waiting };
        let (reason, state) = match pod.status.phase.as_str() {
            "Running" => (Code::NotReady, "is not ready"),
            _ => (Code::Starting, "has not started"),
        };
        let warning = world.last_warning(pod).unwrap_or_default();
        Finding::new(pod, verdict, reason, format!("it {state} on {node}{warning}")).see_events(pod)
    });
    finding.since(since)
}

fn failing(pod: &Pod, container: &ContainerStatus) -> Option<Finding> {
    let is_fault = |reason: &str| !matches!(reason, "" | "ContainerCreating" | "PodInitializing");
    let waiting = container.state.waiting.as_ref().filter(|state| is_fault(&state.reason));
    let crashed = container.state.terminated.as_ref().filter(|state| state.exit_code != 0);
    let (state, name) = (waiting.or(crashed)?, &container.name);
    let detail = match state.message.trim() {
        "" if crashed.is_some() => format!("exit code {}", state.exit_code),
        "" => state.reason.clone(),
        message => message.to_owned(),
    };
    let message = format!("container {name} does not run: {detail}");
    let finding = Finding::new(pod, Verdict::NeedsPerson, &*state.reason, message);
    let logs = format!("{} -c {name}", kubectl("logs", pod));
    Some(match state.reason.as_str() {
        _ if crashed.is_some() => finding.remedy("To see its log", logs),
        "CrashLoopBackOff" => finding.remedy("To see its log", logs + " --previous"),
        _ => finding.see_events(pod),
    })
}

fn terminating(world: &World, pod: &Pod) -> Finding {
    let (meta, node) = (&pod.metadata, &pod.spec.node_name);
    // The kubelet sets the grace period to zero once it has stopped the pod.
    if meta.deletion_grace_period_seconds == Some(0) {
        return finalizers::explain(world, pod);
    }
    let Some(trouble) = world.trouble_on(node) else {
        let end = meta.deletion_timestamp.unwrap_or(world.now);
        let warning = world.last_warning(pod).unwrap_or_default();
        let message = format!(
            "the kubelet on {node} is stopping it, with a grace period until {end:.0}{warning}"
        );
        return Finding::new(pod, world.patience(Some(end)), Code::Terminating, message)
            .see_events(pod);
    };
    let message = format!("it is deleted, but {node} cannot confirm that it has stopped writing");
    Finding::new(pod, Verdict::NeedsPerson, Code::Terminating, message)
        .risky_remedy(
            "Only once the machine is known to be off",
            format!("{} --force --grace-period=0", kubectl("delete", pod)),
        )
        .because([trouble])
}
