//! A deleted object that no pod or claim holds.

use holystone_api::Object;
use holystone_api::names::{MOVE_FINALIZER, PV_PROTECTION, PVC_PROTECTION, SWAP_FINALIZER};
use serde_json::json;

use super::code::Code;
use super::finding::{Finding, Verdict, kubectl};
use super::world::World;
use crate::text::quoted;

pub fn explain(world: &World, object: &impl Object) -> Finding {
    let meta = object.meta();
    let verdict = world.patience(meta.deletion_timestamp);
    let mut finding =
        Finding::new(object, verdict, Code::Finalizer, "").since(meta.deletion_timestamp);
    let mut awaited = Vec::new();
    for (position, name) in meta.finalizers.iter().enumerate() {
        awaited.push(format!(
            "{name}, {}",
            remover(name).unwrap_or("which its own controller removes")
        ));
        if name == SWAP_FINALIZER {
            let command = format!("holystone restore --swap -n {}", quoted(&meta.namespace));
            finding = finding.remedy("To finish the swap of its claims", command);
        } else if name == MOVE_FINALIZER {
            finding = finding.remedy("To see the move of its claims", "holystone why move".into());
        } else if name.starts_with("holystone.dev/") {
            finding = finding.see_whether_holystone_runs();
        } else if remover(name).is_none() {
            // The test makes the patch fail, rather than remove another, if the list has changed.
            let path = format!("/metadata/finalizers/{position}");
            let patch = json!([
                { "op": "test", "path": path, "value": name },
                { "op": "remove", "path": path },
            ]);
            finding = finding.risky_remedy(
                &format!("If the controller of {name} is gone for good, to skip its clean-up"),
                format!(
                    "{} --type=json -p {}",
                    kubectl("patch", object),
                    quoted(&patch.to_string())
                ),
            );
        }
    }
    if awaited.is_empty() {
        return Finding::new(object, Verdict::Waiting, Code::Terminating, "it is about to go");
    }
    let message =
        format!("it is deleted, and waits for the finalizer {}", awaited.join(", and for "));
    Finding { message, ..finding }
}

/// Who removes a finalizer that guards data, and so is never offered for removal by hand.
fn remover(finalizer: &str) -> Option<&'static str> {
    Some(match finalizer {
        PV_PROTECTION | PVC_PROTECTION => {
            "which the protection controller of kube-controller-manager or Holystone removes"
        }
        "foregroundDeletion" | "orphan" => {
            "which the garbage collector removes when it has dealt with the dependents"
        }
        "kubernetes.io/pv-controller" | "external-provisioner.volume.kubernetes.io/finalizer" => {
            "which the provisioner removes when it has deleted the storage"
        }
        _ if finalizer.starts_with("holystone.dev/") => "which Holystone removes",
        _ => return None,
    })
}
