//! Where the agent would treat this configuration otherwise than the static provisioner does.

use std::collections::BTreeSet;

use holystone_api::Object;
use holystone_erase::{Cleaner, Method};

use super::View;
use crate::config::{ClassConfig, NewDisks};
use crate::discovery;

pub(super) fn list(view: &View) -> BTreeSet<String> {
    let config = &view.config;
    let mut notes = BTreeSet::new();
    for (name, class) in &config.classes {
        let exists = view.classes.iter().any(|class| class.name() == name);
        let absent =
            (!exists).then(|| "its StorageClass does not exist, so no disk is offered".to_owned());
        let selects = (class.devices.is_some() && view.scan.is_none()).then(|| {
            "devices takes blank disks; to see which, run this on a node with --node NAME --scan"
                .to_owned()
        });
        let of_class =
            cleaning(class).into_iter().chain(leftovers(class)).chain(absent).chain(selects);
        notes.extend(of_class.map(|note| format!("class {name}: {note}")));
    }
    let general = [
        (config.classes.is_empty(), "no class is configured, so nothing is taken over"),
        (
            config.use_job_for_cleaning,
            "useJobForCleaning: folders are emptied in Jobs too, not only devices",
        ),
        (config.use_alpha_api, "useAlphaAPI: node affinity goes into the PV's spec as well"),
        (
            config.remove_taint,
            "removeNodeNotReadyTaint: the taint is removed, which version 2.9 never does",
        ),
        (
            config.set_pv_owner_ref,
            "setPVOwnerRef: a PV that is collected with its Node waits until its data is dealt with",
        ),
    ];
    notes
        .extend(general.iter().filter(|(applies, _)| *applies).map(|(_, note)| (*note).to_owned()));

    let namespaces: BTreeSet<_> = view.jobs.iter().map(|job| &job.metadata.namespace).collect();
    notes.extend(namespaces.into_iter().map(|namespace| {
        format!(
            "there are cleanup Jobs in {namespace}, and the agent sees only those of its own namespace; \
             install it there, or remove them first"
        )
    }));
    if let Some(scan) = &view.scan {
        let node = view.only_node.as_deref().unwrap_or_default();
        let disks = discovery::View {
            node,
            config,
            installation: &Default::default(),
            scan,
            disks: &[],
            volumes: &[],
            volumes_by_name: &[],
        };
        notes.extend(discovery::plan(&disks).notes.into_iter().chain(scan.errors.clone()));
    }
    notes
}

fn cleaning(class: &ClassConfig) -> Option<String> {
    let command = class.cleaner_command.join(" ");
    Some(match &class.cleaner {
        None => {
            "a released device is zeroed, which takes longer than quick_reset.sh and leaves no data"
                .into()
        }
        Some(Cleaner { method: Method::Command(_), .. }) => {
            format!("{command:?} runs in Holystone's image, so it must be there")
        }
        Some(Cleaner { method, .. }) => {
            format!("{command:?} becomes the method {method}, whose result is checked")
        }
    })
}

/// The stock default makes a filesystem and removes only its signature.
fn leftovers(class: &ClassConfig) -> Option<String> {
    let leaves_data =
        class.cleaner_command.first().is_none_or(|program| program.ends_with("/quick_reset.sh"));
    (leaves_data && class.new_disks == NewDisks::Check && class.devices.is_none()).then(|| {
        "a free device that quick_reset.sh has cleaned does not read as zeros, and is quarantined; \
         newDisks: erase would erase it instead"
            .into()
    })
}
