//! What must end before `handback`. Holystone's pods would undo its changes, or erase what it retains.

use holystone_api::{Object, names};
use holystone_controllers::reclaim::has_stopped;

use super::view::View;

pub fn running_pods(view: &View) -> Vec<String> {
    let workloads = view.workloads.iter().filter(|pod| {
        !pod.has_ended()
            && pod.metadata.label(names::ATTEMPT).is_none()
            && view.covers(&pod.spec.node_name)
    });
    let services = workloads.filter_map(|pod| {
        if pod.metadata.label(names::LOCAL_PATH_HELPER).is_some() {
            return Some(format!(
                "pod {} runs a setup or teardown script; wait until it has ended",
                pod.key()
            ));
        }
        let remedy = pod.spec.subcommands().find_map(|it| match it {
            "controller" if view.only_node.is_some() => None,
            "agent" | "controller" => Some("is Holystone's; stop that, and wait until it is gone"),
            "erase" => Some("is erasing; wait until it has ended"),
            _ => None,
        })?;
        Some(format!("pod {} {remedy}", pod.key()))
    });
    let recyclers = super::leftovers::recyclers(view)
        .filter(|pod| view.only_node.is_none() && !has_stopped(pod))
        .map(|pod| {
            format!(
                "recycler pod {} has not stopped; wait for it, or delete it and leave its volume partly erased. \
                 Remove its finalizers only if its machine is off for good, as it may go on erasing",
                pod.key()
            )
        });
    services.chain(recyclers).collect()
}

/// Its pods have a finalizer that only the end of the swap removes.
pub fn unfinished_swaps(view: &View) -> Vec<String> {
    let noted = view.volumes.iter().filter(|it| it.metadata.annotation(names::SWAP).is_some());
    let namespaces = noted.filter_map(|volume| Some(&volume.claim()?.namespace));
    let blocker =
        |it| format!("a swap of claims is unfinished; run: holystone restore --swap -n {it}");
    namespaces.map(blocker).collect()
}

/// Only the move controller removes its finalizers.
pub fn unfinished_moves(view: &View) -> Vec<String> {
    let moves = view.volumes.iter().filter_map(|it| it.metadata.annotation(names::MOVING));
    moves
        .map(|name| {
            format!("VolumeMove {name} is unfinished; start Holystone again until it has ended")
        })
        .collect()
}
