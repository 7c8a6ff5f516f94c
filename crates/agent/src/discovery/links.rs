//! Which links must lead nowhere, because they would lead a claim's pods to a disk that is not theirs.

use holystone_api::disk::{DiskKind, Identity};
use holystone_erase::{Identifiers, Likeness};

use super::View;
use crate::host::found::Found;
use crate::host::link::Link;
use crate::host::scan::Entry;

#[derive(Debug, PartialEq)]
pub struct LinkChange {
    pub agent_path: String,
    /// As it was read.
    pub link: Link,
    pub block: bool,
}

pub fn changes(view: &View) -> Vec<LinkChange> {
    let mut changes = Vec::new();
    for entry in view.scan.entries.iter().filter(|it| it.identity.kind == DiskKind::Device) {
        let Some(found) = view.scan.found(&entry.agent_path) else { continue };
        let block = misleads(view, entry, found);
        if block != found.link.is_blocked && found.link.can_be_blocked(&entry.host_path) {
            changes.push(LinkChange {
                agent_path: entry.agent_path.clone(),
                link: found.link.clone(),
                block,
            });
        }
    }
    changes
}

fn misleads(view: &View, entry: &Entry, found: &Found) -> bool {
    let details = &view.scan.details;
    view.volumes.iter().any(|volume| {
        let may_get_a_pod = volume.path() == Some(&entry.host_path)
            && volume.spec.claim_ref.is_some()
            && !volume.is_reserved()
            && volume.release().is_none();
        // Where the disk may only have changed its identifiers, its pods must not be kept from it.
        let is_another_disk = |own: Identity| {
            let Some(disk) = view.disks.iter().find(|disk| disk.spec.identity.id == own.id) else {
                return false;
            };
            let is_proven = !disk.spec.identity.weak
                && !details.possible_owners.contains_key(&entry.agent_path)
                // An earlier release gave the PVs of two twins one identity.
                && Identifiers::of_id(&own.id).compare(&found.identifiers) != Likeness::Alike;
            own.id != entry.identity.id
                && (is_proven || details.owners.contains_key(&entry.agent_path))
        };
        may_get_a_pod && Identity::of(volume).is_some_and(is_another_disk)
    })
}
