//! Asks the chosen node for a new claim's volume, or gives the claim back to the scheduler.

use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{DiskSpec, DiskStatus, LocalDisk};
use holystone_api::pool::{LocalPool, PoolVolume, Request};
use holystone_api::reason::Reason;
use holystone_api::{Event, Operation, Plan, Write, duration, names};
use jiff::Timestamp;
use serde_json::json;

use super::claim::{ClaimOfClass, FAILED, PoolClaim, Wanted};

/// The scheduler marks a pod's claims one after another, within moments.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(10);
const WAIT_FOR_AGENT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `None` if it is gone, or is of no pool's class.
    pub claim: Option<ClaimOfClass>,
    /// The requests for it and for earlier claims of its name, and any volume that was made for it.
    pub disks: Vec<Asked>,
    /// Its pod's other claims of pools' classes that have no volume.
    pub others: Vec<ClaimOfClass>,
    /// Since when one of those has had another node, or none.
    pub apart_since: Option<Timestamp>,
    pub is_ephemeral: bool,
    /// On the chosen node, if that exists.
    pub pool: Option<Arc<LocalPool>>,
}

#[derive(Clone, Debug)]
pub struct Asked {
    pub disk: Arc<LocalDisk>,
    pub volume: PoolVolume,
    pub node_exists: bool,
}

impl View {
    pub fn is_apart(&self) -> bool {
        let node = self.claim.as_ref().and_then(|(claim, _)| claim.selected_node());
        node.is_some() && self.servable_others().any(|(other, _)| other.selected_node() != node)
    }

    fn servable_others(&self) -> impl Iterator<Item = (&PoolClaim, Wanted<'_>)> {
        self.others.iter().filter_map(|(claim, class)| Some((&**claim, claim.wanted(class).ok()?)))
    }
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let open = view.claim.as_ref().filter(|(claim, _)| claim.needs_volume());
    let wanted = open.map(|(claim, class)| (&**claim, claim.wanted(class)));
    let (claim, node, wanted) = match wanted {
        Some((claim, Ok(wanted))) if let Some(node) = claim.selected_node() => {
            (claim, node, wanted)
        }
        Some((claim, Err(cause))) => {
            let refused = Plan {
                waiting: Some(Reason::InvalidClaim.wait(&cause)),
                ..withdraw_all(&view.disks)
            };
            return refused.with_event(Event::warning(claim, FAILED, cause));
        }
        // It has just been bound to what was made for it.
        None if view
            .claim
            .as_ref()
            .is_some_and(|(claim, _)| is_bound_to_one_of(claim, &view.disks)) =>
        {
            return Plan::default();
        }
        _ => return withdraw_all(&view.disks),
    };
    let is_current =
        |asked: &&Asked| asked.disk.spec.node == node && asked.volume.name == wanted.name;
    let (current, outdated): (Vec<_>, Vec<_>) = view.disks.iter().partition(is_current);
    let withdrawal = withdraw_all(outdated.iter().copied());
    if !withdrawal.writes.is_empty() {
        return withdrawal;
    }
    // Another node may be making its PV.
    if let Some(other) =
        outdated.iter().find(|it| it.node_exists && it.volume.name.stem() == wanted.name.stem())
    {
        return follow(claim, other, now);
    }
    let request = request(view, claim, node, &wanted);
    let Some(asked) = current.first() else {
        return match (
            &view.pool,
            view.apart_since.map(|since| duration::after(since, WAIT_FOR_OTHERS)),
        ) {
            (None, _) => claim
                .give_back(Plan::default(), &format!("node {node} has no pool {}", wanted.pool)),
            (_, Some(deadline)) if now < deadline => Plan::default().until(deadline),
            (_, Some(_)) => {
                claim.give_back(Plan::default(), "its pod's claims are not all for one node")
            }
            (Some(pool), None) => Plan::write(create(claim, pool, &wanted, &request)),
        };
    };
    let refusal = asked
        .disk
        .status
        .waiting
        .as_ref()
        .filter(|wait| matches!(wait.kind(), Reason::PoolFull | Reason::PoolUnavailable));
    match (is_open(asked), refusal) {
        _ if !asked.node_exists => {
            claim.give_back(withdraw_all([*asked]), &format!("node {node} is gone"))
        }
        (true, Some(refusal)) => claim.give_back(withdraw_all([*asked]), &refusal.message),
        (true, None)
            if view.apart_since.is_some() || asked.volume.request.as_ref() != Some(&request) =>
        {
            withdraw_all([*asked])
        }
        _ if asked.volume.request.is_some() && asked.volume.wanted_bytes != wanted.bytes => {
            Plan::write(Write::annotate(
                &*asked.disk,
                names::WANTED_BYTES,
                Some(&wanted.bytes.to_string()),
            ))
        }
        _ => follow(claim, asked, now),
    }
}

fn is_bound_to_one_of(claim: &PoolClaim, disks: &[Asked]) -> bool {
    // A request with no grant is a second one, left on a node that was chosen earlier.
    matches!(disks, [only] if only.volume.name.stem() == claim.spec.volume_name && !is_open(only))
}

/// Whether the agent has given it no space. It cannot after the object has been deleted under its version.
fn is_open(asked: &Asked) -> bool {
    asked.volume.request.is_some() && asked.volume.granted_bytes == 0
}

/// An agent that has granted the space gives it back if it can. Else the volume gets its PV, which is then released.
fn withdraw_all<'a>(disks: impl IntoIterator<Item = &'a Asked>) -> Plan {
    let mut plan = Plan::default();
    for asked in disks {
        if is_open(asked) {
            plan.writes.push(Write::delete(&*asked.disk));
        } else if asked.volume.request.is_some() && asked.volume.wanted_bytes > 0 {
            plan.writes.push(Write::annotate(&*asked.disk, names::WANTED_BYTES, None));
        }
    }
    plan
}

fn follow(claim: &PoolClaim, asked: &Asked, now: Timestamp) -> Plan {
    claim.relay_wait(&asked.disk).unwrap_or_else(|| await_answer(claim, asked, now))
}

/// An agent that runs has made the PV by the deadline, or says why not.
fn await_answer(claim: &PoolClaim, asked: &Asked, now: Timestamp) -> Plan {
    let asked_at =
        asked.disk.metadata.creation_timestamp.filter(|_| asked.volume.request.is_some());
    match asked_at.map(|time| duration::after(time, WAIT_FOR_AGENT)) {
        None => Plan::default(),
        Some(deadline) if now < deadline => Plan::default().until(deadline),
        Some(_) => {
            let message = format!(
                "the agent of node {} has not answered; an admin can see whether it runs with: holystone status",
                asked.disk.spec.node
            );
            Plan::default().with_event(Event::warning(claim, FAILED, message))
        }
    }
}

fn request(view: &View, claim: &PoolClaim, node: &str, wanted: &Wanted) -> Request {
    let others = view.servable_others().map(|(_, other)| other.name);
    let mut request = claim.request(view.is_ephemeral);
    request.together = others
        .chain([wanted.name.clone()])
        .map(|name| LocalDisk::name_for(node, &name.identity()))
        .collect();
    request.together.sort();
    request
}

fn create(claim: &PoolClaim, pool: &LocalPool, wanted: &Wanted, request: &Request) -> Write {
    let spec = DiskSpec::in_pool(&pool.spec.node, claim.class_name(), wanted.pool, &wanted.name);
    let mut annotations = json!({ names::REQUEST: json!(request).to_string(), names::WANTED_BYTES: wanted.bytes.to_string() });
    if let Some(installation) = pool.metadata.annotation(names::INSTALLATION) {
        annotations[names::INSTALLATION] = installation.into();
    }
    let mut create = LocalDisk::create(&spec, &DiskStatus::default());
    if let Operation::Create(body) = &mut create.operation {
        body["metadata"]["annotations"] = annotations;
    }
    create
}
