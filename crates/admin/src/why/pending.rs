//! A claim that has no volume yet.

use std::collections::{BTreeMap, BTreeSet};

use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Object, names};
use holystone_controllers::statefulset::Selector;

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::world::World;
use super::{disk, pod, volume};
use crate::text::{quoted, size, some_of};

/// How many volumes that could be freed are shown.
const SHOWN: usize = 3;
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub fn class_name(claim: &Claim) -> &str {
    let annotated = claim.metadata.annotation(CLASS_ANNOTATION);
    annotated.or(claim.spec.storage_class_name.as_deref()).unwrap_or_default()
}

pub fn explain(world: &World, claim: &Claim) -> Finding {
    let warning = world.last_warning(claim).unwrap_or_default();
    if !world.volumes.is_complete("") || !world.classes.is_complete("") {
        let message =
            format!("it has no volume, and volumes or classes could not be read{warning}");
        return Finding::new(claim, Verdict::Unknown, "Pending", message);
    }
    let search = Search { world, claim, class: world.classes.get("", class_name(claim)) };
    if !claim.spec.volume_name.is_empty() {
        return search.named_volume();
    }
    let is_late =
        search.class.is_some_and(|class| class.volume_binding_mode == "WaitForFirstConsumer");
    let consumer = world.users(claim).find(|pod| !pod.has_ended());
    match consumer.filter(|_| is_late) {
        None if is_late && world.pods.is_complete(&claim.metadata.namespace) => {
            let message = "its class binds it only when a pod uses it, and none does";
            return Finding::new(claim, Verdict::Waiting, "NoConsumer", message);
        }
        Some(pod) if !pod.spec.node_name.is_empty() => {
            let message = format!(
                "only the scheduler binds claims of its class, and pod {} has a node already; \
                 create the pod again, with a nodeSelector in place of any nodeName",
                pod.name()
            );
            let verdict = world.patience(claim.metadata.creation_timestamp);
            return Finding::new(claim, verdict, "SchedulerBypassed", message);
        }
        _ => {}
    }
    let usable = |volume: &&Volume| search.is_open(volume) && world.node_barrier(volume).is_none();
    let free: Vec<_> = search.fitting().filter(usable).collect();
    let refused = consumer.filter(|pod| is_late && pod::refusal(pod).is_some());
    let provisioner = search.class.map(|class| &class.provisioner);
    let verdict = world.patience(claim.metadata.creation_timestamp);
    match (free.first(), provisioner.filter(|name| *name != names::NO_PROVISIONER), refused) {
        (None, None, _) => search.shortage(),
        (None, Some(provisioner), _) => {
            let message = format!("it waits for {provisioner} to make a volume{warning}");
            let verdict = if warning.is_empty() { verdict } else { Verdict::NeedsPerson };
            Finding::new(claim, verdict, "Provisioning", message)
                .remedy("To see its events", kubectl("describe", claim))
        }
        (Some(_), _, Some(pod)) => {
            let nodes: BTreeSet<_> = free.iter().filter_map(|free| world.node_name(free)).collect();
            let message = format!(
                "free volumes fit it on {}, but the scheduler puts pod {} on none of them",
                if nodes.is_empty() { "any node".into() } else { some_of(nodes) },
                pod.name()
            );
            Finding::new(claim, Verdict::NeedsPerson, "NoVolumeForPod", message)
                .remedy("To see what rules those nodes out", kubectl("describe", pod))
                .beside(search.unavailable().into_iter().take(SHOWN))
        }
        (Some(volume), _, None) => {
            let binder = if is_late { "the scheduler" } else { "kube-controller-manager" };
            let message = format!("{} fits it, and {binder} has yet to bind it", volume.name());
            Finding::new(claim, verdict, "Binding", message + &warning)
        }
    }
}

struct Search<'a> {
    world: &'a World,
    claim: &'a Claim,
    class: Option<&'a Class>,
}

impl Search<'_> {
    fn named_volume(&self) -> Finding {
        let (world, claim, name) = (self.world, self.claim, &self.claim.spec.volume_name);
        let stuck = |reason: &str, why: &str| {
            Finding::new(claim, Verdict::NeedsPerson, reason, format!("it asks for {name}, {why}"))
        };
        let Some(wanted) = world.volumes.get("", name) else {
            let message = "there is no such volume";
            let absent = Named::new::<Volume>("", name);
            return stuck("VolumeMissing", "by name").because([Finding::new(
                &absent,
                Verdict::NeedsPerson,
                "NotFound",
                message,
            )]);
        };
        let is_own = wanted.claim().is_some_and(|bound| bound.uid == claim.metadata.uid);
        match self.misfit(wanted) {
            _ if !is_own && !self.is_open(wanted) => {
                stuck("VolumeTaken", "which is not free").beside([volume::explain(world, wanted)])
            }
            Some(misfit) if !is_own => stuck("VolumeMismatch", &format!("which is {misfit}")),
            _ => Finding {
                verdict: world.patience(claim.metadata.creation_timestamp),
                ..stuck("Binding", "and kube-controller-manager has yet to bind the two")
            },
        }
    }

    fn is_open(&self, volume: &Volume) -> bool {
        let is_for_it = |kept: &holystone_api::kubernetes::ClaimRef| {
            kept.key() == self.claim.key() && ["", &self.claim.metadata.uid].contains(&&*kept.uid)
        };
        !volume.metadata.is_terminating() && volume.spec.claim_ref.as_ref().is_none_or(is_for_it)
    }

    fn misfit(&self, volume: &Volume) -> Option<&'static str> {
        let (claim, wanted, offered) = (self.claim, &self.claim.spec, &volume.spec);
        let selector = self.world.selectors.get(&claim.metadata.namespace, claim.name());
        let selector = selector.map(|claim| &claim.spec.selector);
        let is_unselected = |selector: &Selector| {
            selector.is_understood() && !selector.matches(&volume.metadata.labels)
        };
        // A volume that is kept for the claim by name need not match its class or selector.
        let is_promised = offered.claim_ref.is_some() && self.is_open(volume);
        if !is_promised && offered.storage_class_name != class_name(claim) {
            Some(OTHER_CLASS)
        } else if offered.volume_mode != wanted.volume_mode {
            Some("of the other volumeMode")
        } else if offered.capacity.bytes() < wanted.resources.requests.bytes() {
            Some("too small")
        } else if !wanted.access_modes.iter().all(|mode| offered.access_modes.contains(mode)) {
            Some("without its access modes")
        } else if !is_promised && selector.is_some_and(is_unselected) {
            Some("outside its selector")
        } else {
            None
        }
    }

    fn fitting(&self) -> impl Iterator<Item = &Volume> {
        self.world.volumes.all().filter(|volume| self.misfit(volume).is_none())
    }

    /// Disks that have no PV now, and might fit if they had.
    fn unpublished(&self) -> impl Iterator<Item = &LocalDisk> {
        self.world.disks.all().filter(|disk| {
            disk.spec.storage_class == class_name(self.claim)
                && self.world.volume_of(disk).is_none()
                && disk.status.size_bytes >= self.claim.spec.resources.requests.bytes()
        })
    }

    /// What would fit and serves no claim, but cannot be had now. What comes by itself is first.
    fn unavailable(&self) -> Vec<Finding> {
        let world = self.world;
        let volumes = self.fitting().filter_map(|volume| match self.is_open(volume) {
            true => {
                let barrier = world.node_barrier(volume)?;
                let free = Finding::new(volume, Verdict::Waiting, "OutOfReach", "it is free");
                Some(free.because([barrier]))
            }
            false => (!is_taken(volume)).then(|| volume::explain(world, volume)),
        });
        let disks = self.unpublished().map(|disk| disk::explain(world, disk));
        let mut findings: Vec<_> = volumes.chain(disks).collect();
        findings.sort_by_key(|finding| (!is_coming(finding), finding.verdict != Verdict::Waiting));
        findings
    }

    fn shortage(&self) -> Finding {
        let (claim, class) = (self.claim, class_name(self.claim));
        let mut tally = BTreeMap::<&str, usize>::new();
        let mut largest_free = None;
        for volume in self.world.volumes.all() {
            let why_not = match self.misfit(volume) {
                Some(OTHER_CLASS) => continue,
                _ if is_taken(volume) => "bound",
                Some(misfit) => misfit,
                None => continue,
            };
            *tally.entry(why_not).or_default() += 1;
            if why_not == "too small" && self.is_open(volume) {
                largest_free = largest_free.max(volume.spec.capacity.bytes());
            }
        }
        let unavailable = self.unavailable();
        if tally.is_empty() && unavailable.is_empty() && self.class.is_none() {
            let message = match class {
                "" => "it has no StorageClass, and there is no volume without one".to_owned(),
                _ => format!("there is no StorageClass {class}, and no volume of that class"),
            };
            return Finding::new(claim, Verdict::NeedsPerson, "NoStorageClass", message)
                .remedy("To see the classes", "kubectl get storageclasses".into());
        }
        tally.extend((!unavailable.is_empty()).then_some(("not on offer", unavailable.len())));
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
        let mut finding = Finding::new(claim, verdict, "NoFittingVolume", message);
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
        finding.beside(unavailable.into_iter().take(SHOWN))
    }
}

const OTHER_CLASS: &str = "of another class";

fn is_taken(volume: &Volume) -> bool {
    let is_recycled = matches!(holystone_api::recycling::Recycling::stored(volume), Ok(Some(_)));
    volume.claim().is_some() && volume.release().is_none() && !is_recycled
}

/// A hold ends by itself too, but a claim that waits a day for it needs an admin.
fn is_coming(finding: &Finding) -> bool {
    finding.verdict == Verdict::Waiting
        && finding
            .chain()
            .iter()
            .all(|link| !matches!(link.reason, Code::Wait(Reason::Held) | Code::Disk(State::Held)))
}
