//! A StatefulSet, under either controller.

use std::collections::BTreeSet;

use holystone_api::kubernetes::{Pod, true_condition};
use holystone_api::names::{SKIP_ORDINALS, START_TOGETHER};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait};
use holystone_controllers::statefulset::{Ordinal, StatefulSet, Strategy, WAITING, revision_of};

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::world::World;
use super::{claim, finalizers, pod, repairs};
use crate::text::some_of;

/// How many pods in trouble are shown, the worst first.
const SHOWN: usize = 5;

/// By its status alone, which needs no pods.
pub fn is_settled(set: &StatefulSet) -> bool {
    let status = &set.status;
    !set.metadata.is_terminating()
        && !repairs::may_concern(set)
        && set.asks_to_skip() == Ok(set.skipped())
        && status.observed_generation >= set.metadata.generation
        && [status.replicas, status.ready_replicas, status.updated_replicas] == [set.replicas(); 3]
}

pub fn explain(world: &World, set: &StatefulSet) -> Finding {
    let namespace = &set.metadata.namespace;
    let members = world.pods.starting_with(namespace, set.name()).filter(|pod| set.selects(pod));
    let mut members: Vec<_> =
        members.filter_map(|pod| Some((set.ordinal_of(pod.name())?, pod))).collect();
    members.sort_by_key(|(ordinal, _)| *ordinal);
    let case = Case { world, set, members };
    if !world.pods.is_complete(namespace) {
        return case.finding(Verdict::Unknown, Code::Unreadable, "; its pods could not be read");
    }
    let mut troubled: Vec<_> =
        case.members.iter().map(|(_, pod)| pod::explain(world, pod)).collect();
    troubled.retain(|finding| !finding.is_fine());
    troubled.extend(case.first_missing());
    troubled.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    let summary = match troubled.is_empty() {
        _ if set.metadata.is_terminating() => finalizers::explain(world, set),
        _ if set.status.observed_generation < set.metadata.generation => case.unobserved(),
        _ if set.asks_to_skip() != Ok(set.skipped()) => case.not_skipped(),
        true => case.with_healthy_pods(),
        false => (case.stuck_rollout().or_else(|| case.waits_for_peers()))
            .unwrap_or_else(|| case.finding(Verdict::Fine, Code::Degraded, "")),
    };
    repairs::amend(summary.because(troubled.into_iter().take(SHOWN)), world, set)
}

struct Case<'a> {
    world: &'a World,
    set: &'a StatefulSet,
    members: Vec<(Ordinal, &'a Pod)>,
}

impl Case<'_> {
    fn finding(&self, verdict: Verdict, reason: impl Into<Code>, more: &str) -> Finding {
        let (ready, wanted) = (self.set.status.ready_replicas, self.set.replicas());
        Finding::new(
            self.set,
            verdict,
            reason,
            format!("{ready} of {wanted} replicas are ready{more}"),
        )
    }

    fn is_outdated(&self, pod: &Pod) -> bool {
        revision_of(pod) != self.set.status.update_revision
    }

    fn unobserved(&self) -> Finding {
        let edits = self.set.metadata.managed_fields.iter().filter(|by| by.subresource != "status");
        let edited = edits.filter_map(|by| by.time).max();
        let more = "; no StatefulSet controller has seen its latest change";
        self.finding(self.world.patience(edited), Code::Unobserved, more).since(edited)
    }

    fn not_skipped(&self) -> Finding {
        let more = match self.set.asks_to_skip() {
            Err(invalid) => format!("; {}", invalid.message),
            Ok(_) => format!(
                "; its {SKIP_ORDINALS} is not in force, as only Holystone's statefulset controller follows it"
            ),
        };
        self.finding(Verdict::NeedsPerson, Code::NotSkipped, &more)
    }

    /// A pod that is ready only in a quorum, while the rest of that quorum waits for it to be ready.
    fn waits_for_peers(&self) -> Option<Finding> {
        let (world, set, wanted) = (self.world, self.set, self.set.ordinals());
        let (gap, first) =
            self.members.iter().find(|(at, pod)| wanted.contains(at) && !pod.is_ready())?;
        if set.is_parallel() || first.status.phase != "Running" || first.metadata.is_terminating() {
            return None;
        }
        let has_pod = |ordinal| self.members.binary_search_by_key(&ordinal, |(at, _)| *at).is_ok();
        let bound = world.claims_of_set(set).filter(|claim| !claim.spec.volume_name.is_empty());
        let held_up: BTreeSet<Ordinal> = bound
            .filter_map(|claim| Some(set.claim_origin(claim.name())?.1))
            .filter(|at| at > gap && wanted.contains(at) && !has_pod(*at))
            .collect();
        if held_up.is_empty() {
            return None;
        }
        let more = format!(
            "; the set does not start {} until {} is ready, which never happens if that takes a quorum",
            some_of(held_up.into_iter().map(|ordinal| set.pod_name(ordinal))),
            first.name()
        );
        let finding = self.finding(Verdict::Waiting, Code::AwaitsPeers, &more);
        Some(if true_condition(&set.status.conditions, WAITING).is_some() {
            let annotate = kubectl("annotate --overwrite", set);
            finding.remedy("To start them now", format!("{annotate} {START_TOGETHER}=true"))
        } else {
            finding.remedy(
                "To start them now, run this, which keeps pods and claims, and then apply the set with \
                 podManagementPolicy: Parallel",
                format!("{} --cascade=orphan", kubectl("delete", set)),
            )
        })
    }

    /// The lowest wanted pod that does not exist, unless it only waits for its turn.
    fn first_missing(&self) -> Option<Finding> {
        let (world, set, namespace) = (self.world, self.set, &self.set.metadata.namespace);
        let member = |ordinal| self.members.binary_search_by_key(&ordinal, |(at, _)| *at).ok();
        let wanted = set.ordinals();
        let ordinal = wanted.iter().find(|ordinal| member(*ordinal).is_none())?;
        let mut earlier =
            self.members.iter().filter(|(at, _)| *at < ordinal && wanted.contains(at));
        let is_next = set.is_parallel() || earlier.all(|(_, pod)| pod.is_ready());
        if !is_next || set.metadata.is_terminating() {
            return None;
        }
        let name = set.pod_name(ordinal);
        let pod = Named::new::<Pod>(namespace, &name);
        if world.pods.get(namespace, &name).is_some() {
            let message = "a pod that the set does not select has its name";
            return Some(Finding::new(&pod, Verdict::NeedsPerson, Code::PodNameTaken, message));
        }
        let claims = set.claim_names(ordinal).filter_map(|name| world.claims.get(namespace, &name));
        let blocking = claims.filter(|claim| claim.metadata.is_terminating());
        let blocking: Vec<_> = blocking.map(|claim| claim::terminating(world, claim)).collect();
        let reported = true_condition(&set.status.conditions, WAITING)
            .map(|waiting| Wait::new(&waiting.reason, &waiting.message))
            .filter(|wait| !matches!(wait.kind(), Reason::PodNotReady | Reason::PodNotAvailable))
            .map(|waiting| format!("; {}", waiting.message));
        let complaint =
            reported.or_else(|| world.last_warning(set)).filter(|_| blocking.is_empty());
        let verdict = if complaint.is_some() { Verdict::NeedsPerson } else { Verdict::Waiting };
        let message = format!("it has not been created{}", complaint.unwrap_or_default());
        Some(Finding::new(&pod, verdict, Code::NotCreated, message).because(blocking))
    }

    fn stuck_rollout(&self) -> Option<Finding> {
        let (world, set, status) = (self.world, self.set, &self.set.status);
        if set.spec.update_strategy.r#type != Strategy::RollingUpdate {
            return None;
        }
        // No template fixes a pod that lacks its node or its volume.
        let is_sound = |pod: &Pod| pod::explain(world, pod).causes.iter().all(Finding::is_fine);
        if let Some(pod) = repairs::superseded_pod(world, set).filter(|pod| is_sound(pod)) {
            let more = format!(
                "; {} is of an earlier template and not ready, and the rollout waits for it",
                pod.name()
            );
            let finding = self.finding(Verdict::NeedsPerson, Code::RolloutStuck, &more);
            return Some(
                finding.remedy("To replace it, keeping its claims", kubectl("delete", pod)),
            );
        }
        let is_broken = |pod: &Pod| {
            !pod.metadata.is_terminating()
                && pod::on_its_own(world, pod).verdict == Verdict::NeedsPerson
                && is_sound(pod)
        };
        let is_rolling = status.update_revision != status.current_revision;
        let mut updated =
            self.members.iter().filter(|(_, pod)| is_rolling && !self.is_outdated(pod));
        let (_, pod) = updated.find(|(_, pod)| is_broken(pod))?;
        let more =
            format!("; the rollout stops at {}, which fails with the new template", pod.name());
        let finding = self
            .finding(Verdict::NeedsPerson, Code::RolloutStuck, &more)
            .remedy("To go back to the last template", kubectl("rollout undo", set));
        Some(match set.is_parallel() {
            true => finding,
            false => {
                finding.remedy("After that or a fix, to replace the pod", kubectl("delete", *pod))
            }
        })
    }

    fn with_healthy_pods(&self) -> Finding {
        let set = self.set;
        if self.members.iter().any(|(ordinal, _)| !set.ordinals().contains(ordinal)) {
            return self.finding(
                Verdict::Waiting,
                Code::ScalingDown,
                "; surplus pods are being removed",
            );
        }
        let Some((ordinal, pod)) = self.members.iter().rfind(|(_, pod)| self.is_outdated(pod))
        else {
            return self.finding(Verdict::Fine, Code::Ready, ", all on the latest template");
        };
        let name = pod.name();
        if set.spec.update_strategy.r#type == Strategy::OnDelete {
            let more = format!("; under OnDelete, {name} keeps its template until it is deleted");
            self.finding(Verdict::Kept, Code::OnDelete, &more)
                .remedy("To update it", kubectl("delete", *pod))
        } else if *ordinal < set.partition() {
            let more = format!("; the partition keeps {name} and those below on their template");
            let patch = r#"'{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}'"#;
            self.finding(Verdict::Kept, Code::Partitioned, &more)
                .remedy("To update them", format!("{} -p {patch}", kubectl("patch", set)))
        } else {
            self.finding(Verdict::Waiting, Code::RollingOut, &format!("; {name} is updated next"))
        }
    }
}
