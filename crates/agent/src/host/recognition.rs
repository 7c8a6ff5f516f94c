//! Whether what was found is a disk that has a `LocalDisk`.

use std::collections::HashMap;
use std::sync::Arc;

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_api::{Object, names};
use holystone_erase::{Identifiers, Likeness};

use super::found::{Found, Unseen};
use super::scan::Scan;

/// Stands between an id and a digest, where two disks have had that id.
const NAMESAKE_MARK: char = '#';
const DIGEST_LENGTH: usize = 16;

pub struct Known<'a> {
    disk: &'a LocalDisk,
    identifiers: Identifiers,
    /// An earlier release stored only the id.
    has_only_its_id: bool,
}

impl<'a> Known<'a> {
    pub fn of(disk: &'a LocalDisk) -> Self {
        let stored = disk.metadata.annotation(names::IDENTIFIERS);
        let stored: Option<Identifiers> = stored.and_then(|json| serde_json::from_str(json).ok());
        Self {
            disk,
            has_only_its_id: stored.is_none(),
            identifiers: stored
                .unwrap_or_else(|| Identifiers::of_id(first_id(&disk.spec.identity.id))),
        }
    }

    pub fn identifiers(&self) -> &Identifiers {
        &self.identifiers
    }

    /// Never `Alike`: the path or the id settles that.
    fn compare(&self, found: &Found, agent_path: &str) -> Likeness {
        let (spec, is_device) = (&self.disk.spec, found.identity.kind == DiskKind::Device);
        let has_its_id = first_id(&spec.identity.id) == found.identity.id;
        let likeness = match self.identifiers.compare(&found.identifiers) {
            _ if is_device != (spec.identity.kind == DiskKind::Device) => Likeness::Different,
            Likeness::Same => Likeness::Same,
            _ if self.has_only_its_id && has_its_id => Likeness::Alike,
            likeness => likeness,
        };
        match likeness {
            Likeness::Alike if agent_path == spec.agent_path => Likeness::Same,
            Likeness::Alike if has_its_id && !found.has_copy => Likeness::Same,
            Likeness::Alike => Likeness::Unsure,
            likeness => likeness,
        }
    }

    /// Whether `found`, which is at its path, is this disk.
    pub fn confirm(&self, found: &Found, scan: &Scan) -> Result<(), Unseen> {
        let (spec, id) = (&self.disk.spec, &found.identity.id);
        // Under an earlier release, a disk whose id had changed could get a second `LocalDisk`.
        let is_anothers =
            scan.owner_of(&spec.agent_path, found).is_some_and(|it| it != self.disk.name());
        match self.compare(found, &spec.agent_path) {
            Likeness::Same if found.link.is_blocked && !is_anothers => Err(Unseen::Unreadable(
                "its link is still blocked; if that lasts, make the link anew".into(),
            )),
            Likeness::Same if !is_anothers => Ok(()),
            _ if found.identity.kind == DiskKind::Folder
                && spec.identity.kind == DiskKind::Mount =>
            {
                Err(Unseen::Missing("nothing is mounted there".into()))
            }
            Likeness::Unsure if !is_anothers => Err(Unseen::Unconfirmed(id.clone())),
            _ => Err(Unseen::Missing(format!("another disk is there ({id})"))),
        }
    }
}

/// Gives each entry the identity under which its disk is stored.
pub fn recognise(raw: &Scan, disks: &[Arc<LocalDisk>]) -> Scan {
    let known: Vec<Known> = disks.iter().map(|disk| Known::of(disk)).collect();
    let by_id: HashMap<&str, &Known> =
        known.iter().map(|it| (&*it.disk.spec.identity.id, it)).collect();
    let mut scan = raw.clone();
    for entry in &mut scan.entries {
        let (path, details) = (&entry.agent_path, &mut scan.details);
        let Some(found) = raw.details.found.get(path) else { continue };
        let is_same = |it: &&Known| it.compare(found, path) == Likeness::Same;
        let is_here = |it: &&Known| it.disk.spec.agent_path == *path;
        let namesake = by_id.get(&*found.identity.id).copied();
        let owner =
            namesake.filter(is_same).or_else(|| known.iter().filter(is_same).max_by_key(is_here));
        if let Some(owner) = owner {
            entry.identity.id.clone_from(&owner.disk.spec.identity.id);
            details.owners.insert(path.clone(), owner.disk.name().to_owned());
            continue;
        }
        if namesake.is_some() || found.has_copy {
            let digest = names::digest(&[&serde_json::json!(found.identifiers).to_string()]);
            entry.identity.id = format!("{}{NAMESAKE_MARK}{digest}", found.identity.id);
        }
        let is_unsure = |it: &&Known| it.compare(found, path) == Likeness::Unsure;
        if let Some(possible) = known.iter().filter(is_here).find(is_unsure) {
            details.possible_owners.insert(path.clone(), possible.disk.name().to_owned());
        }
    }
    scan
}

/// Whether another disk has had the same id, so that this one may have a past.
pub fn has_namesake(id: &str) -> bool {
    first_id(id) != id
}

/// The id as the kernel gave it when the disk was first seen.
pub fn first_id(id: &str) -> &str {
    match id.rsplit_once(NAMESAKE_MARK) {
        Some((first, digest)) if digest.len() == DIGEST_LENGTH => first,
        _ => id,
    }
}

#[cfg(test)]
pub mod tests {
    use holystone_api::disk::{DiskSpec, Identity};
    use serde_json::{Value, json};

    use super::*;
    use crate::host::scan::Entry;

    pub fn device(id: &str, identifiers: Value) -> Found {
        Found {
            identity: Identity { kind: DiskKind::Device, id: id.to_owned(), weak: false },
            identifiers: serde_json::from_value(identifiers).unwrap(),
            numbered_id: format!("{id}#8:0"),
            has_copy: false,
            size: 1 << 30,
            faults: Vec::new(),
            link: Default::default(),
        }
    }

    fn disk(name: &str, id: &str, identifiers: Option<&Found>) -> Arc<LocalDisk> {
        let identity = Identity { kind: DiskKind::Device, id: id.to_owned(), weak: false };
        let stored =
            identifiers.map(|it| json!({ names::IDENTIFIERS: json!(it.identifiers).to_string() }));
        let metadata = json!({ "name": name, "annotations": stored.unwrap_or(json!({})) });
        let spec = DiskSpec::new("n1", identity, "fast", "/d/a", "/d/a");
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    /// The id of the entry at /d/a, and whether each disk is seen there.
    fn meet(found: &Found, disks: &[Arc<LocalDisk>]) -> (String, Vec<Result<(), Unseen>>) {
        let mut scan = Scan::default();
        scan.entries.push(Entry {
            class: "fast".into(),
            name: "a".into(),
            host_path: "/d/a".into(),
            agent_path: "/d/a".into(),
            identity: found.identity.clone(),
            size: found.size,
            footprint: Default::default(),
        });
        scan.details.found.insert("/d/a".into(), found.clone());
        let scan = recognise(&scan, disks);
        let verdicts = disks.iter().map(|disk| Known::of(disk).confirm(found, &scan));
        (scan.entries[0].identity.id.clone(), verdicts.collect())
    }

    #[test]
    fn a_disk_that_a_new_kernel_names_otherwise_keeps_its_stored_identity() {
        let old = "serial:%00%80%00%04ZA12";
        let now = device("serial:ZA12", json!({ "trusted": { "serial": "ZA12" } }));
        assert_eq!(meet(&now, &[disk("d", old, None)]), (old.to_owned(), vec![Ok(())]));

        let (id, verdicts) =
            meet(&now, &[disk("old", old, None), disk("new", "serial:ZA12", None)]);
        assert!(id == "serial:ZA12" && matches!(verdicts[..], [Err(Unseen::Missing(_)), Ok(())]));
    }

    #[test]
    fn a_disk_with_nothing_to_compare_is_not_missing() {
        let now = device("wwid:nvme.1", json!({ "trusted": { "wwid.nvme": "1" } }));
        let (_, verdicts) = meet(&now, &[disk("d", "wwid:eui.0025", None)]);
        assert_eq!(verdicts, [Err(Unseen::Unconfirmed("wwid:nvme.1".into()))]);
    }

    #[test]
    fn a_twin_that_took_over_the_id_is_another_disk() {
        let twin = |serial| {
            device("wwid:eui.0025", json!({ "trusted": { "wwid.eui": "0025", "serial": serial } }))
        };
        let (id, verdicts) = meet(&twin("B2"), &[disk("d", "wwid:eui.0025", Some(&twin("A1")))]);
        assert!(has_namesake(&id) && verdicts[0].is_err(), "{id}");
    }
}
