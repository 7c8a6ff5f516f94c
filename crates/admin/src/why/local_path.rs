//! A claim that waits for a plain folder, in local-path-provisioner's place.

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Claim;
use holystone_api::local_path::Folder;
use holystone_api::names;
use holystone_api::reason::Reason;

use super::disk;
use super::finding::{Finding, Verdict};
use super::world::World;

/// `None` unless its node has been asked for one. `warning` is its last one, as a clause.
pub fn explain_pending(world: &World, claim: &Claim, warning: &str) -> Option<Finding> {
    let node = claim.metadata.annotation(names::SELECTED_NODE)?;
    let identity = Folder::identity(&format!("pvc-{}", claim.metadata.uid));
    let asked = world.disks.get("", &LocalDisk::name_for(node, &identity))?;
    let verdict = if warning.is_empty() { Verdict::Waiting } else { Verdict::NeedsPerson };
    let message = format!("it waits for its folder on {node}{warning}");
    Some(
        Finding::new(claim, verdict, Reason::Provisioning, message)
            .because([disk::explain(world, asked)]),
    )
}
