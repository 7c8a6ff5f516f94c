//! A claim that has no volume yet.

use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Object, names};

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::supply::{Need, Survey, is_coming};
use super::world::World;
use super::{local_path, pod, pool, volume};
use crate::text::{quoted, size};

pub fn class_name(claim: &Claim) -> &str {
    let annotated = claim.metadata.annotation(names::BETA_CLASS);
    annotated.or(claim.spec.storage_class_name.as_deref()).unwrap_or_default()
}

pub fn explain(world: &World, claim: &Claim) -> Finding {
    let warning = world.last_warning(claim).unwrap_or_default();
    if !world.volumes.is_complete("") || !world.classes.is_complete("") {
        let message =
            format!("it has no volume, and volumes or classes could not be read{warning}");
        return Finding::new(claim, Verdict::Unknown, Code::Pending, message);
    }
    let class = world.classes.get("", class_name(claim));
    let search = Search { world, claim, class, need: Need::of(world, claim) };
    if !claim.spec.volume_name.is_empty() {
        return search.named_volume();
    }
    if let Some(finding) = local_path::explain_pending(world, claim, &warning) {
        return finding;
    }
    let is_late =
        search.class.is_some_and(|class| class.volume_binding_mode == "WaitForFirstConsumer");
    let consumer = world.users(claim).find(|pod| !pod.has_ended());
    match consumer.filter(|_| is_late) {
        None if is_late && world.pods.is_complete(&claim.metadata.namespace) => {
            let message = "its class binds it only when a pod uses it, and none does";
            return Finding::new(claim, Verdict::Waiting, Code::NoConsumer, message);
        }
        Some(pod) if !pod.spec.node_name.is_empty() => {
            let message = format!(
                "only the scheduler binds claims of its class, and pod {} has a node already; \
                 create the pod again, with a nodeSelector in place of any nodeName",
                pod.name()
            );
            let verdict = world.patience(claim.metadata.creation_timestamp);
            return Finding::new(claim, verdict, Code::SchedulerBypassed, message);
        }
        _ => {}
    }
    let survey = search.need.survey();
    if survey.first_free.is_none()
        && let Some(finding) = pool::explain_pending(world, claim, &warning)
    {
        return finding;
    }
    let refused = consumer.filter(|pod| is_late && pod::refusal(pod).is_some());
    let provisioner = search.class.map(|class| &class.provisioner);
    let verdict = world.patience(claim.metadata.creation_timestamp);
    match (&survey.first_free, provisioner.filter(|name| *name != names::NO_PROVISIONER), refused) {
        (None, None, _) => search.shortage(&survey),
        (None, Some(provisioner), _) => {
            let message = format!("it waits for {provisioner} to make a volume{warning}");
            let verdict = if warning.is_empty() { verdict } else { Verdict::NeedsPerson };
            Finding::new(claim, verdict, Reason::Provisioning, message).see_events(claim)
        }
        (Some(_), _, Some(pod)) => {
            let message = format!(
                "free volumes fit it on {}, but the scheduler puts pod {} on none of them",
                if survey.free_nodes.is_empty() { "any node" } else { &survey.free_nodes },
                pod.name()
            );
            Finding::new(claim, Verdict::NeedsPerson, Code::NoVolumeForPod, message)
                .remedy("To see what rules those nodes out", kubectl("describe", pod))
                .beside(survey.unavailable.iter().cloned())
        }
        (Some(volume), _, None) => {
            let binder = if is_late { "the scheduler" } else { "kube-controller-manager" };
            let message = format!("{volume} fits it, and {binder} has yet to bind it");
            Finding::new(claim, verdict, Reason::Binding, message + &warning)
        }
    }
}

struct Search<'a> {
    world: &'a World,
    claim: &'a Claim,
    class: Option<&'a Class>,
    need: Need<'a>,
}

impl Search<'_> {
    fn named_volume(&self) -> Finding {
        let (world, claim, name) = (self.world, self.claim, &self.claim.spec.volume_name);
        let stuck = |reason: Code, why: &str| {
            Finding::new(claim, Verdict::NeedsPerson, reason, format!("it asks for {name}, {why}"))
        };
        let Some(wanted) = world.volumes.get("", name) else {
            let message = "there is no such volume";
            let absent = Named::new::<Volume>("", name);
            return stuck(Code::VolumeMissing, "by name").because([Finding::new(
                &absent,
                Verdict::NeedsPerson,
                Code::NotFound,
                message,
            )]);
        };
        let is_own = wanted.claim().is_some_and(|bound| bound.uid == claim.metadata.uid);
        match self.need.misfit(wanted) {
            _ if !is_own && !self.need.is_open(wanted) => {
                stuck(Code::VolumeTaken, "which is not free")
                    .beside([volume::explain(world, wanted)])
            }
            Some(misfit) if !is_own => stuck(Code::VolumeMismatch, &format!("which is {misfit}")),
            _ => Finding {
                verdict: world.patience(claim.metadata.creation_timestamp),
                ..stuck(
                    Reason::Binding.into(),
                    "and kube-controller-manager has yet to bind the two",
                )
            },
        }
    }

    fn shortage(&self, survey: &Survey) -> Finding {
        let (claim, class) = (self.claim, class_name(self.claim));
        let Survey { tally, unavailable, largest_free, .. } = survey;
        if tally.is_empty() && self.class.is_none() {
            let message = match class {
                "" => "it has no StorageClass, and there is no volume without one".to_owned(),
                _ => format!("there is no StorageClass {class}, and no volume of that class"),
            };
            return Finding::new(claim, Verdict::NeedsPerson, Reason::NoStorageClass, message)
                .remedy("To see the classes", "kubectl get storageclasses".into());
        }
        let tally: Vec<_> = tally.iter().map(|(why, number)| format!("{number} {why}")).collect();
        let mut message = format!(
            "no free volume of class {class:?} fits {} {} ({})",
            claim.spec.resources.requests.storage.as_deref().unwrap_or("any"),
            claim.spec.volume_mode,
            if tally.is_empty() { "the class has none".into() } else { tally.join(", ") },
        );
        message.extend(
            largest_free.map(|bytes| format!("; the largest free one has {}", size(bytes))),
        );
        let verdict = match unavailable.first() {
            Some(first) if is_coming(first) => Verdict::Waiting,
            _ => Verdict::NeedsPerson,
        };
        let mut finding = Finding::new(claim, verdict, Code::NoFittingVolume, message);
        if unavailable.is_empty() {
            let look = match self.world.lacks_crds || class.is_empty() {
                true => "kubectl get pv".to_owned(),
                false => {
                    format!("holystone status --class {} -o wide", quoted(class))
                }
            };
            finding =
                finding.remedy("Add a disk, free one, or ask for less; to see what there is", look);
        }
        finding.beside(unavailable.iter().cloned())
    }
}
