//! Decides which disk each entry and each PV is: one `LocalDisk` per disk, however it is reached.

mod links;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use holystone_api::disk::{Contents, DiskKind, DiskSpec, DiskStatus, Identity, LocalDisk};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::{Write, names};
use serde_json::json;

use self::links::LinkChange;
use crate::config::Config;
use crate::host::scan::{Entry, Scan};
use crate::installation::Installation;
use crate::volume::{self, ranked};

pub struct View<'a> {
    pub node: &'a str,
    pub config: &'a Config,
    pub installation: &'a Installation,
    pub scan: &'a Scan,
    pub disks: &'a [Arc<LocalDisk>],
    /// The PVs with this node's label.
    pub volumes: &'a [Arc<Volume>],
    /// PVs without it that have the name that an entry's PV would have.
    pub volumes_by_name: &'a [Volume],
}

/// The parts do not depend on each other, so one that fails holds up no other.
#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    pub writes: Vec<Write>,
    pub new_disks: Vec<(DiskSpec, DiskStatus)>,
    pub link_changes: Vec<LinkChange>,
    /// Why entries are not disks of their own, and other things that an admin should hear once.
    pub notes: BTreeSet<String>,
}

pub fn plan(view: &View) -> Survey {
    let (writes, taken_over): (_, Vec<_>) = takeovers(view).unzip();
    let mut survey = Survey { writes, notes: view.scan.strays.clone(), ..Survey::default() };
    survey.link_changes = links::changes(view);
    let own =
        view.volumes.iter().filter(|it| view.installation.looks_after_volume(it, view.config));
    let identified: Vec<_> =
        own.filter_map(|volume| Some((Identity::of(volume)?, volume))).collect();
    let mut by_identity: HashMap<&str, Vec<Arc<Volume>>> = HashMap::new();
    for (identity, volume) in &identified {
        by_identity.entry(&identity.id).or_default().push(Arc::clone(volume));
    }
    let place = |disk: &DiskSpec| {
        place_of(view, disk, by_identity.get(&*disk.identity.id).cloned().unwrap_or_default())
    };
    let mut placed: Vec<DiskSpec> = view.disks.iter().map(|disk| disk.spec.clone()).collect();
    for (disk, spec) in view.disks.iter().zip(&mut placed) {
        if view.installation.looks_after(disk, view.config) {
            *spec = place(spec);
        }
        if *spec != disk.spec {
            let place = json!({ "path": spec.path, "agentPath": spec.agent_path, "storageClass": spec.storage_class });
            survey.writes.push(Write::patch(&**disk, json!({ "spec": place })));
        }
    }
    let known = |placed: &[DiskSpec], identity: &Identity| {
        placed.iter().any(|spec| spec.identity.id == identity.id)
    };
    for (identity, volume) in &identified {
        if !is_let_go(volume) && !known(&placed, identity) {
            let spec = place(&DiskSpec::new(view.node, identity.clone(), "", "", ""));
            placed.push(spec.clone());
            let contents =
                if volume.claim().is_some() { Contents::Used } else { Contents::Unknown };
            let persistent_volume = Some(volume.metadata.name.clone());
            survey
                .new_disks
                .push((spec, DiskStatus { contents, persistent_volume, ..DiskStatus::default() }));
        }
    }
    // Which entry stands for a disk is settled by its PV, so that comes first.
    let settled =
        |entry: &&Entry| !taken_over.iter().any(|other| other.footprint.overlaps(&entry.footprint));
    for entry in view.scan.entries.iter().filter(settled) {
        match obstacle(view, &placed, entry) {
            Some(why) => survey.notes.extend([format!("{:?} is skipped: {why}", entry.host_path)]),
            None if known(&placed, &entry.identity) => {}
            None => {
                placed.push(entry.spec(view.node));
                survey.new_disks.push((entry.spec(view.node), DiskStatus::default()));
            }
        }
    }
    survey.notes.extend(shared_filesystems(view.scan));
    let unstable =
        |entry: &Entry| view.scan.found(&entry.agent_path)?.unstable_link(&entry.host_path);
    survey.notes.extend(view.scan.entries.iter().filter_map(unstable));
    survey
}

fn takeovers<'a>(view: &'a View) -> impl Iterator<Item = (Write, &'a Entry)> {
    let unidentified =
        view.volumes.iter().map(|volume| &**volume).filter(|volume| Identity::of(volume).is_none());
    let take_over = |volume: &Volume| {
        let entry = view.scan.at(volume.path()?).next()?;
        volume::was_published_for(volume, view.node, &entry.host_path).then(|| {
            (volume::take_over(volume, view.node, &entry.identity, view.installation), entry)
        })
    };
    view.volumes_by_name.iter().chain(unidentified).filter_map(take_over)
}

fn is_let_go(volume: &Volume) -> bool {
    volume.metadata.is_terminating()
        && !volume.metadata.has_finalizer(names::ERASE_FINALIZER)
        && volume.status.phase != Phase::Bound
}

/// A disk with a PV stays where that points. One without follows its entry.
fn place_of(view: &View, disk: &DiskSpec, its_volumes: Vec<Arc<Volume>>) -> DiskSpec {
    let (class, path) = match ranked(its_volumes, disk).first() {
        Some(volume) => {
            (volume.spec.storage_class_name.clone(), volume.path().unwrap_or_default().to_owned())
        }
        None => {
            let usable =
                view.scan.paths_to(&disk.identity).filter(|entry| volume_at(view, entry).is_none());
            let entry = usable.min_by_key(|entry| {
                (entry.host_path != disk.path, entry.class != disk.storage_class)
            });
            entry.map_or((disk.storage_class.clone(), disk.path.clone()), |entry| {
                (entry.class.clone(), entry.host_path.clone())
            })
        }
    };
    let configured = view
        .config
        .classes
        .get(&class)
        .and_then(|class| Some(class.mount_dir.join(class.entry_name(&path)?)));
    let agent_path = match configured {
        Some(configured) => configured.to_string_lossy().into_owned(),
        // Without its class it may still be where it was. Its identity is checked whatever the path.
        None if path == disk.path => disk.agent_path.clone(),
        None => path.clone(),
    };
    DiskSpec { storage_class: class, path, agent_path, ..disk.clone() }
}

fn volume_at<'a>(view: &View<'a>, entry: &Entry) -> Option<&'a Volume> {
    view.volumes
        .iter()
        .map(|volume| &**volume)
        .find(|volume| volume.path() == Some(&entry.host_path))
}

/// Why this entry is not to be a disk's place.
fn obstacle(view: &View, placed: &[DiskSpec], entry: &Entry) -> Option<String> {
    if let Some(same) = placed.iter().find(|spec| spec.identity.id == entry.identity.id) {
        let elsewhere = same.path != entry.host_path || same.storage_class != entry.class;
        return elsewhere.then(|| {
            format!("it is the same disk as {:?} of class {}", same.path, same.storage_class)
        });
    }
    if let Some(volume) = volume_at(view, entry) {
        return Some(format!("{} points there, and belongs to another disk", volume.metadata.name));
    }
    if let Some(name) = view.scan.details.possible_owners.get(&entry.agent_path) {
        return Some(format!(
            "it may be the disk {name} under other identifiers; see: holystone why disk/{name}"
        ));
    }
    if let Some(absent) = placed
        .iter()
        .find(|spec| spec.path == entry.host_path && entry.identity.kind == DiskKind::Folder)
    {
        let name = LocalDisk::name_for(view.node, &absent.identity);
        return Some(format!(
            "it may be the bare mount point of a missing disk; if that is gone for good, give up its data with: holystone disk forget {name}"
        ));
    }
    let remembered =
        view.disks.iter().find(|disk| disk.status.overlaps.contains(&entry.identity.id));
    overlapping(view.scan, placed.iter(), &entry.identity)
        .or(remembered.map(|disk| &disk.spec))
        .map(|other| format!("it shares storage with {:?}", other.path))
}

/// Another of `disks` that erasing this one could destroy.
fn overlapping<'a>(
    scan: &Scan,
    mut disks: impl Iterator<Item = &'a DiskSpec>,
    identity: &Identity,
) -> Option<&'a DiskSpec> {
    let others = scan.overlapping(identity)?;
    disks.find(|disk| others.contains(&disk.identity.id))
}

fn shared_filesystems(scan: &Scan) -> Vec<String> {
    let mut groups: Vec<Vec<&Entry>> = Vec::new();
    for entry in &scan.entries {
        let shares = |other: &&Entry| {
            other.identity.id != entry.identity.id
                && other.footprint.shares_filesystem(&entry.footprint)
        };
        match groups.iter_mut().find(|group| group.first().is_some_and(shares)) {
            Some(group) => group.push(entry),
            None => groups.push(vec![entry]),
        }
    }
    let warning = |group: &Vec<&Entry>| match &group[..] {
        [first, _, ..] => Some(format!(
            "{} disks share one filesystem, {:?} among them: each PV shows all of its size, and they can fill it for each other",
            group.len(),
            first.host_path
        )),
        _ => None,
    };
    groups.iter().filter_map(warning).collect()
}
