//! What `recovery`, `growth` and `unstick` make of a StatefulSet, by their own plans and default flags.

use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::names::{CLAIM_SIZE, REPLACING, UNSTICK};
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan};
use holystone_controllers::recovery::{
    self, Located, PlacedPod, Replica, ReplicaClaim, SetView, plan_set,
};
use holystone_controllers::statefulset::{Ordinal, StatefulSet};
use holystone_controllers::{growth, unstick};

use super::code::Code;
use super::finding::{Finding, Verdict};
use super::world::World;

/// Whether one of them may be waiting although all its pods are ready.
pub fn may_concern(set: &StatefulSet) -> bool {
    [CLAIM_SIZE, REPLACING].iter().any(|name| set.metadata.annotation(name).is_some())
}

/// The pod that `unstick` would delete, if the set had opted in.
pub fn superseded_pod<'a>(world: &'a World, set: &StatefulSet) -> Option<&'a Pod> {
    let mut opted_in = set.clone();
    opted_in.metadata.annotations.insert(UNSTICK.into(), "true".into());
    let own = world.pods.starting_with(&set.metadata.namespace, set.name());
    let own = own.filter(|pod| set.controls(*pod));
    let pods = own.cloned().map(Arc::new).collect();
    let plan = unstick::plan(&unstick::View { set: Arc::new(opted_in), pods, pause: None });
    let target = &plan.writes.first()?.target;
    world.pods.get(&target.namespace, &target.name)
}

/// Adds what `recovery` and `growth` wait for.
pub fn amend(mut finding: Finding, world: &World, set: &StatefulSet) -> Finding {
    if !world.nodes.is_complete("") || !world.volumes.is_complete("") {
        return finding;
    }
    let case = Case { world, set: Arc::new(set.clone()) };
    for plan in [case.recovery(), case.growth()] {
        let Some(wait) = plan.waiting.filter(|wait| wait.kind() != Reason::NotOptedIn) else {
            continue;
        };
        if finding.is_fine() || finding.reason == Code::Degraded {
            finding.reason = Code::from(&wait);
        }
        let asks = plan.events.iter().any(|event| event.warning);
        finding.verdict =
            finding.verdict.max(if asks { Verdict::NeedsPerson } else { Verdict::Waiting });
        finding.message += &format!("; {}", wait.message);
        if wait.kind() == Reason::ReplicaLost && world.paused.is_none() {
            finding =
                finding.remedy("To keep that from happening for now", "holystone pause".into());
        }
    }
    finding
}

struct Case<'a> {
    world: &'a World,
    set: Arc<StatefulSet>,
}

impl Case<'_> {
    fn pod(&self, ordinal: Ordinal) -> Option<Arc<Pod>> {
        self.world.pods.shared(&self.set.metadata.namespace, &self.set.pod_name(ordinal))
    }

    /// With the name of their template, and their ordinal.
    fn claims(&self) -> impl Iterator<Item = (&str, Ordinal, &Claim)> {
        self.world.claims_of_set(&self.set).filter_map(|claim| {
            let (template, ordinal) = self.set.claim_origin(claim.name())?;
            Some((template.name(), ordinal, claim))
        })
    }

    fn locate(&self, claim: &Claim) -> Option<Located> {
        let world = self.world;
        let volume = world.volumes.shared("", &claim.spec.volume_name)?;
        world.claim_of(&volume).filter(|bound| bound.metadata.uid == claim.metadata.uid)?;
        let node = world.node_name(&volume).and_then(|name| world.nodes.shared("", &name));
        Some(Located {
            class: world.classes.shared("", &volume.spec.storage_class_name),
            disk: world.disk_of(&volume).cloned().map(Arc::new),
            nodes: node.map_or_else(|| world.nodes.all_shared(), |node| vec![node]),
            volume,
        })
    }

    fn recovery(&self) -> Plan {
        let world = self.world;
        let mut replicas = std::collections::BTreeMap::new();
        for (_, ordinal, claim) in
            self.claims().filter(|(_, at, _)| self.set.ordinals().contains(at))
        {
            let place = |pod: Arc<Pod>| PlacedPod {
                node: world.nodes.shared("", &pod.spec.node_name),
                pod,
            };
            let fresh =
                || Replica { ordinal, pod: self.pod(ordinal).map(place), claims: Vec::new() };
            let held = ReplicaClaim { claim: Arc::new(claim.clone()), bound: self.locate(claim) };
            replicas.entry(ordinal).or_insert_with(fresh).claims.push(held);
        }
        let view = SetView {
            set: self.set.clone(),
            replicas: replicas.into_values().collect(),
            pause: world.pause(),
            ..SetView::default()
        };
        plan_set(&view, &recovery::Flags::default(), world.now)
    }

    fn growth(&self) -> Plan {
        let world = self.world;
        let view_of = |claim: &Claim, ordinal| growth::ClaimView {
            claim: Arc::new(claim.clone()),
            class: world.classes.shared("", super::pending::class_name(claim)),
            volume: world.volumes.shared("", &claim.spec.volume_name),
            pod: self.pod(ordinal),
        };
        let templates = self.set.spec.volume_claim_templates.iter().map(|template| {
            let own = self.claims().filter(|(name, ..)| *name == template.name());
            let claims =
                own.map(|(_, ordinal, claim)| (ordinal, view_of(claim, ordinal))).collect();
            growth::TemplateView { claims, ..growth::TemplateView::default() }
        });
        let view = growth::View {
            set: self.set.clone(),
            templates: templates.collect(),
            pause: world.pause(),
        };
        growth::plan(&view, world.now)
    }
}
