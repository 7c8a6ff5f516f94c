//! Every volume and disk once, with its current use.

use holystone_api::Object;
use holystone_api::disk::{LocalDisk, State};
use holystone_api::estimate::Estimate;
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;
use jiff::Timestamp;
use serde::Serialize;

use crate::why::{Code, Finding, Verdict, World, disk, volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Use {
    Free,
    Bound,
    Held,
    Erasing,
    /// Retained, or reserved for a claim by name.
    Retained,
    /// Quarantined, missing, cordoned, failing, unchecked, or on a node that is down.
    Unusable,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub class: String,
    pub node: Option<String>,
    pub volume: Option<String>,
    pub disk: Option<String>,
    pub path: Option<String>,
    pub bytes: u64,
    pub r#use: Use,
    pub reason: String,
    /// The claim whose data is on it.
    pub claim: Option<ClaimRef>,
    pub erasure: Option<Erasure>,
    #[serde(skip)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    pub method: Option<String>,
    pub started_at: Option<Timestamp>,
    pub percent: Option<u8>,
    pub seconds_left: Option<u64>,
    pub files: Option<u64>,
}

pub fn take(world: &World) -> Vec<Entry> {
    let volumes = world.volumes.all().map(|volume| of_volume(world, volume));
    let mut entries: Vec<_> = volumes.collect();
    let seen: std::collections::HashSet<_> =
        entries.iter().filter_map(|entry| entry.disk.clone()).collect();
    let unpublished = world.disks.all().filter(|disk| !seen.contains(disk.name()));
    entries.extend(unpublished.map(|disk| of_disk(world, disk)));
    entries.sort_by(|a, b| (&a.class, &a.node, &a.path).cmp(&(&b.class, &b.node, &b.path)));
    entries
}

fn of_volume(world: &World, volume: &Volume) -> Entry {
    let (finding, disk) = (volume::explain(world, volume), world.disk_of(volume));
    let recycling = Recycling::stored(volume).ok().flatten();
    let attempt = recycling.as_ref().and_then(|state| state.attempt.as_ref());
    let by_pod = attempt.map(|attempt| Erasure {
        method: Some("recycler pod".into()),
        started_at: Some(attempt.started_at),
        ..Erasure::default()
    });
    let r#use = if volume::is_taken(volume) { Use::Bound } else { use_of(&finding, disk) };
    Entry {
        class: volume.spec.storage_class_name.clone(),
        node: world.node_name(volume),
        volume: Some(volume.name().to_owned()),
        disk: disk.map(|disk| disk.name().to_owned()),
        path: volume.path().map(String::from).or_else(|| Some(disk?.spec.path.clone())),
        bytes: volume.spec.capacity.bytes().unwrap_or(0),
        r#use,
        reason: root_reason(&finding).to_string(),
        claim: (recycling.as_ref().map(|state| &state.claim))
            .or(volume.claim())
            .or_else(|| disk?.status.claim.as_ref())
            .cloned(),
        erasure: (r#use == Use::Erasing).then(|| by_pod.or(disk.map(erasure)).unwrap_or_default()),
        finding,
    }
}

fn of_disk(world: &World, disk: &LocalDisk) -> Entry {
    let finding = disk::explain(world, disk);
    // With no PV no claim can bind it, whatever its state.
    let r#use = if finding.is_fine() { Use::Unusable } else { use_of(&finding, Some(disk)) };
    Entry {
        class: disk.spec.storage_class.clone(),
        node: Some(disk.spec.node.clone()),
        volume: None,
        disk: Some(disk.name().to_owned()),
        path: Some(disk.spec.path.clone()),
        bytes: disk.status.size_bytes.unwrap_or(0),
        r#use,
        reason: root_reason(&finding).to_string(),
        claim: disk.status.claim.clone(),
        erasure: (r#use == Use::Erasing).then(|| erasure(disk)),
        finding,
    }
}

/// The reason of the deepest cause that is not a pod or claim.
fn root_reason(finding: &Finding) -> &Code {
    let mut causes = finding.causes.iter().filter(|cause| cause.namespace.is_empty());
    causes.next().map_or(&finding.reason, root_reason)
}

fn use_of(finding: &Finding, disk: Option<&LocalDisk>) -> Use {
    // Also while it waits for its turn, or for a pod to let go.
    let is_unchecked =
        disk.is_some_and(|disk| matches!(disk.status.state, State::Checking | State::Found));
    match (finding.verdict, root_reason(finding)) {
        (Verdict::Fine, _) => Use::Free,
        (Verdict::NeedsPerson | Verdict::Unknown, _) => Use::Unusable,
        (_, Code::Wait(Reason::Held | Reason::Paused) | Code::Disk(State::Held)) => Use::Held,
        (_, Code::Wait(Reason::Retained | Reason::Reserved) | Code::Disk(State::Retained)) => {
            Use::Retained
        }
        (Verdict::Kept, _) | (_, Code::Wait(Reason::Provisioning) | Code::Pending) => Use::Unusable,
        _ if is_unchecked => Use::Unusable,
        _ => Use::Erasing,
    }
}

fn erasure(disk: &LocalDisk) -> Erasure {
    let status = &disk.status;
    let (begun, progress) = (status.erasure.as_ref(), status.progress.as_ref());
    let progress = progress.filter(|_| status.state == State::Erasing);
    let estimate = progress.and_then(Estimate::stored);
    Erasure {
        method: begun.map(|begun| begun.method.clone()),
        started_at: begun.map(|begun| begun.started_at),
        percent: estimate.map(|estimate| estimate.percent),
        seconds_left: estimate.and_then(|estimate| estimate.left).map(|left| left.as_secs()),
        files: progress.map(|progress| progress.files),
    }
}
