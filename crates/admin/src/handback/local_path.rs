//! Gives plain folders back to local-path-provisioner.
//!
//! It deletes every Released PV of policy Delete, with its folder. So what must not be erased gets the policy Retain.

use holystone_api::disk::{Contents, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::local_path::{Folder, Terms};
use holystone_api::policy::Reclaim;
use holystone_api::{Object, Write, names};
use jiff::Timestamp;

use super::disks::mark_dirty;
use super::other_volumes::unmarked;
use super::plan::{Plan, Step};
use super::protection::{Case, keep};
use super::view::View;

/// That provisioner serves all nodes or none, so the folders stay when one node is handed back.
pub fn hand_back(view: &View, now: Timestamp, plan: &mut Plan) {
    if view.only_node.is_some() {
        return;
    }
    let folders: Vec<_> =
        view.disks.iter().filter_map(|disk| Some((&**disk, Folder::of(disk)?))).collect();
    for volume in view.volumes.iter().filter(|volume| volume.is_local_path()) {
        let disk = folders
            .iter()
            .find(|(_, folder)| folder.volume == volume.name())
            .map(|(disk, _)| *disk);
        match give_to_provisioner(&Case { view, volume, disk, now }) {
            Ok(step) => plan.volumes.extend(step),
            Err(blocker) => plan.blockers.push(blocker),
        }
    }
    for (disk, folder) in folders {
        let volume = view.volumes.iter().find(|volume| volume.name() == folder.volume);
        plan.leftovers.extend(leftover(disk, volume.map(|it| &**it)));
    }
}

fn give_to_provisioner(case: &Case) -> Result<Option<Step>, String> {
    let volume = case.volume;
    let named =
        Terms::of(&volume.metadata).map(|terms| terms.provisioner).filter(|name| !name.is_empty());
    let provisioner = named
        .or_else(|| Some(case.view.class_of(volume)?.provisioner.clone()))
        .ok_or_else(|| {
            format!(
                "nothing says which provisioner PV {} goes to; create its StorageClass again",
                volume.name()
            )
        })?;
    let edit = unmarked(volume)
        .unlabel()
        .forget(&[names::LOCAL_PATH, names::DISK_IDENTITY, names::IDENTIFIERS])
        .annotate(names::PROVISIONED_BY, Some(&provisioner));
    let (edit, effect) = match case.protection() {
        Some(protection) => keep(edit, protection),
        None if volume.metadata.is_terminating() => {
            (edit.resume_policy(), "is deleted; its folder stays".into())
        }
        None if volume.release().is_some() && volume.native_policy() == Reclaim::Delete => {
            (edit.resume_policy(), format!("given to {provisioner}, which will delete it"))
        }
        None => (edit.resume_policy(), format!("given to {provisioner}")),
    };
    Ok(edit.write().map(|write| Step::new(write, effect)))
}

/// It stays only where no PV can tell a later Holystone of the data: that there is some, or that it is quarantined.
fn leftover(disk: &LocalDisk, volume: Option<&Volume>) -> Option<Step> {
    let has_volume = volume.is_some_and(|volume| !volume.metadata.is_terminating());
    let effect = match disk.status.contents {
        Contents::Unexplained => return mark_dirty(disk),
        _ if has_volume => "deleted",
        Contents::Unknown | Contents::Clean => "deleted; an empty folder may stay",
        _ => return mark_dirty(disk),
    };
    Some(Step::new(Write::delete(disk), effect))
}
