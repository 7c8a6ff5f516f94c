//! What `status` says, as a plain function of what was read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::moves::VolumeMove;
use holystone_api::names::{ERASE_FINALIZER, PAUSED, RECLAIM_FINALIZER};
use holystone_api::pool::LocalPool;
use holystone_api::{Object, quantity};
use holystone_controllers::restore::EarlierData;
use holystone_controllers::statefulset::StatefulSet;
use serde::Serialize;

use super::claims::{claimless_pods, earlier_data};
use super::inventory::{self, Entry, Use};
use super::settings::{self, ClassSummary};
use crate::why::{Finding, Verdict, World, claim, moves, pending, pool, set};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub paused: Option<String>,
    pub needs_person: Vec<Finding>,
    pub earlier_data: Vec<EarlierData>,
    /// Those that have not ended.
    pub moves: Vec<Finding>,
    pub classes: Vec<ClassSummary>,
    pub capacity: Vec<Capacity>,
    pub pools: Vec<Pool>,
    pub volumes: Vec<Entry>,
    pub warnings: BTreeSet<String>,
    pub unattended: Option<Unattended>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub class: String,
    pub node: Option<String>,
    pub free: Amount,
    pub bound: Amount,
    pub held: Amount,
    pub erasing: Amount,
    pub retained: Amount,
    pub unusable: Amount,
    pub largest_free_bytes: u64,
}

/// The PVs that have one of Holystone's finalizers, while no pod runs its agent or controller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Unattended {
    pub volumes: usize,
    /// Those of them that still have a deleted claim's data.
    pub released: usize,
}

impl Unattended {
    fn of(world: &World) -> Option<Self> {
        let is_guarded = |volume: &&Volume| {
            [ERASE_FINALIZER, RECLAIM_FINALIZER]
                .iter()
                .any(|name| volume.metadata.has_finalizer(name))
        };
        let guarded: Vec<_> = world.volumes.all().filter(is_guarded).collect();
        let released = guarded.iter().filter(|volume| volume.release().is_some()).count();
        (world.services.as_ref()?.pods.is_empty() && !guarded.is_empty())
            .then_some(Self { volumes: guarded.len(), released })
    }
}

/// In bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Pool {
    pub name: String,
    pub node: String,
    pub size: u64,
    pub used: u64,
    pub held: u64,
    pub erasing: u64,
    pub free: u64,
}

impl Pool {
    fn of(pool: &LocalPool) -> Self {
        let status = &pool.status;
        let [size, used, held, erasing] =
            [&status.size, &status.used, &status.held, &status.erasing]
                .map(|size| quantity::parse(size).unwrap_or(0));
        Self {
            name: pool.spec.pool.clone(),
            node: pool.spec.node.clone(),
            size,
            used,
            held,
            erasing,
            free: pool.free_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    pub count: usize,
    pub bytes: u64,
}

impl Capacity {
    pub fn of<'a>(
        class: &str,
        node: Option<String>,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Self {
        let mut sum = Self { class: class.to_owned(), node, ..Self::default() };
        for entry in entries {
            let amount = match entry.r#use {
                Use::Free => {
                    sum.largest_free_bytes = sum.largest_free_bytes.max(entry.bytes);
                    &mut sum.free
                }
                Use::Bound => &mut sum.bound,
                Use::Held => &mut sum.held,
                Use::Erasing => &mut sum.erasing,
                Use::Retained => &mut sum.retained,
                Use::Unusable => &mut sum.unusable,
            };
            amount.count += 1;
            amount.bytes = amount.bytes.saturating_add(entry.bytes);
        }
        sum
    }
}

#[derive(Default)]
pub struct Filter {
    /// Empty for all.
    pub namespace: String,
    pub class: Option<String>,
    pub nodes: Option<BTreeSet<String>>,
}

impl Filter {
    fn admits(&self, class: &str, node: Option<&String>) -> bool {
        self.class.as_ref().is_none_or(|wanted| wanted == class)
            && self.nodes.as_ref().is_none_or(|nodes| node.is_some_and(|node| nodes.contains(node)))
    }

    /// Free volumes show for every namespace.
    fn admits_entry(&self, entry: &Entry) -> bool {
        let is_its = entry.claim.as_ref().is_some_and(|claim| claim.namespace == self.namespace);
        self.admits(&entry.class, entry.node.as_ref())
            && (self.namespace.is_empty() || is_its || entry.r#use == Use::Free)
    }

    fn admits_claim(&self, world: &World, claim: &Claim) -> bool {
        let volume = world.volumes.get("", &claim.spec.volume_name);
        self.admits(pending::class_name(claim), volume.and_then(|pv| world.node_name(pv)).as_ref())
    }

    fn admits_pool(&self, world: &World, pool: &LocalPool) -> bool {
        let is_of = |class: &String| {
            world.pool_classes.get("", class).is_some_and(|it| it.pool() == Some(&pool.spec.pool))
        };
        self.class.as_ref().is_none_or(is_of)
            && self.nodes.as_ref().is_none_or(|nodes| nodes.contains(&pool.spec.node))
    }

    fn classes<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Class> {
        let is_wanted =
            |class: &&Class| self.class.as_ref().is_none_or(|name| name == class.name());
        world
            .classes
            .all()
            .filter(is_wanted)
            .filter(|class| class.metadata.annotation(PAUSED).is_none())
    }

    fn admits_move(&self, VolumeMove { spec, status, .. }: &VolumeMove) -> bool {
        let is_placed_so = |class: &str| {
            [&status.source_node, &status.target_node]
                .iter()
                .any(|node| self.admits(class, Some(node)))
        };
        (self.namespace.is_empty() || self.namespace == spec.namespace)
            && (self.admits_any_place() || status.volumes.iter().any(|it| is_placed_so(&it.class)))
    }

    fn admits_any_place(&self) -> bool {
        self.class.is_none() && self.nodes.is_none()
    }

    /// Sets without claims are left out.
    fn admits_set(&self, world: &World, set: &StatefulSet) -> bool {
        (self.admits_any_place() && !set.spec.volume_claim_templates.is_empty())
            || world.claims_of_set(set).any(|claim| self.admits_claim(world, claim))
    }

    fn unsettled_sets<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a StatefulSet> {
        let sets = world.sets.within(&self.namespace);
        sets.filter(|set| !set::is_settled(set) && self.admits_set(world, set))
    }

    fn unsettled_claims<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Claim> {
        let is_settled = |claim: &Claim| {
            claim.status.phase == "Bound"
                && !claim.metadata.is_terminating()
                && !claim::is_growing(claim)
        };
        let claims = world.claims.within(&self.namespace);
        claims.filter(move |claim| !is_settled(claim) && self.admits_claim(world, claim))
    }

    /// The namespaces whose pods and events the report needs.
    pub fn troubled_namespaces(&self, world: &World) -> BTreeSet<String> {
        let is_busy = |volume: &&Volume| {
            volume.metadata.is_terminating()
                || volume.metadata.annotation(holystone_api::names::RECYCLING).is_some()
        };
        let of_volumes = world.volumes.all().filter(is_busy).filter_map(Volume::claim);
        (of_volumes.map(|claim| &claim.namespace))
            .chain(self.unsettled_sets(world).map(|set| &set.metadata.namespace))
            .chain(self.unsettled_claims(world).map(|claim| &claim.metadata.namespace))
            .cloned()
            .collect()
    }
}

pub fn compile(world: &World, filter: &Filter) -> Report {
    let mut volumes = inventory::take(world);
    volumes.retain(|entry| filter.admits_entry(entry));
    let pools: Vec<_> = world.pools.all().filter(|pool| filter.admits_pool(world, pool)).collect();
    let is_shown = |it: &&VolumeMove| !it.status.stage.has_ended() && filter.admits_move(it);
    let moves: Vec<_> =
        world.moves.all().filter(is_shown).map(|it| moves::explain(world, it)).collect();

    // Workloads come before storage, which is then left out where it is their cause.
    let mut findings = moves.clone();
    findings.extend(filter.unsettled_sets(world).map(|set| set::explain(world, set)));
    if filter.admits_any_place() {
        findings.extend(claimless_pods(world, &filter.namespace));
    }
    findings.extend(filter.unsettled_claims(world).map(|claim| claim::explain(world, claim)));
    findings.extend(pools.iter().filter_map(|it| pool::trouble(it)));
    let mut needs_person = stopped_services(world, filter);
    needs_person.extend(distinct_problems(findings.iter().chain(storage_findings(&volumes))));
    needs_person.extend(ignored_settings(world, filter, &volumes));

    let earlier_data = (world.claims.within(&filter.namespace))
        .filter_map(|claim| {
            earlier_data(world, claim).filter(|_| filter.admits_claim(world, claim))
        })
        .collect();
    Report {
        paused: world.paused.clone(),
        needs_person,
        earlier_data,
        moves,
        classes: filter.classes(world).map(ClassSummary::of).collect(),
        capacity: capacity(&volumes),
        pools: pools.into_iter().map(Pool::of).collect(),
        volumes,
        warnings: world.gaps.clone(),
        unattended: Unattended::of(world),
    }
}

/// By class and node.
fn capacity(volumes: &[Entry]) -> Vec<Capacity> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for entry in volumes {
        places.entry((&entry.class, &entry.node)).or_default().push(entry);
    }
    places.into_iter().map(|((class, node), own)| Capacity::of(class, node.clone(), own)).collect()
}

/// Bound volumes first. The idle disks of a dead node are one problem, so only the first is listed.
fn storage_findings(volumes: &[Entry]) -> impl Iterator<Item = &Finding> {
    let (bound, mut idle): (Vec<_>, Vec<_>) =
        volumes.iter().partition(|entry| entry.r#use == Use::Bound);
    let mut dead_nodes = HashSet::new();
    idle.retain(|entry| {
        let node = entry.finding.chain().into_iter().find(|link| link.kind == "Node");
        node.is_none_or(|node| dead_nodes.insert(&node.name))
    });
    bound.into_iter().chain(idle).map(|entry| &entry.finding)
}

/// Those that need a person, and that no earlier one has as a cause.
fn distinct_problems<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Finding> {
    let identify = |link: &'a Finding| (link.kind, &link.namespace, &link.name);
    let (mut problems, mut shown) = (Vec::new(), HashSet::new());
    for finding in findings {
        if finding.verdict == Verdict::NeedsPerson && !shown.contains(&identify(finding)) {
            shown.extend(finding.chain().into_iter().map(identify));
            problems.push(finding.clone());
        }
    }
    problems
}

fn stopped_services(world: &World, filter: &Filter) -> Vec<Finding> {
    let Some(services) = &world.services else { return Vec::new() };
    let mut findings = services.agent_troubles(world);
    findings.retain(|node| filter.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.name)));
    services.controller_trouble(world).into_iter().chain(findings).collect()
}

fn ignored_settings(world: &World, filter: &Filter, entries: &[Entry]) -> Vec<Finding> {
    let (mut findings, in_use) =
        (Vec::new(), entries.iter().map(|it| &*it.class).collect::<HashSet<_>>());
    for class in filter.classes(world) {
        let is_used = in_use.contains(class.name());
        if is_used || (filter.nodes.is_none() && filter.namespace.is_empty()) {
            findings.extend(settings::ignored_key(class));
            findings.extend(settings::invalid_value(class).filter(|_| !is_used));
        }
    }
    let volumes = entries.iter().filter_map(|entry| world.volumes.get("", entry.volume.as_ref()?));
    findings.extend(volumes.filter_map(settings::ignored_key));
    for set in world.sets.within(&filter.namespace) {
        findings.extend(settings::ignored_key(set).filter(|_| filter.admits_set(world, set)));
    }
    for claim in world.claims.within(&filter.namespace) {
        findings.extend(settings::ignored_key(claim).filter(|_| filter.admits_claim(world, claim)));
    }
    findings
}
