//! Volumes that wait for a Holystone that is not there, as after an uninstall with no `handback`.

use holystone_api::kubernetes::Volume;
use holystone_api::names::{ERASE_FINALIZER, RECLAIM_FINALIZER};
use holystone_runtime::{Client, Query};
use serde::Serialize;

use crate::handback::Workload;
use crate::why::World;

/// The PVs that have one of Holystone's finalizers, while no pod runs its agent or controller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Unattended {
    pub volumes: usize,
    /// Those of them that still have a deleted claim's data.
    pub released: usize,
}

/// `None` also if the pods cannot be read.
pub async fn read(client: &Client, world: &World) -> Option<Unattended> {
    let is_guarded = |volume: &&Volume| {
        [ERASE_FINALIZER, RECLAIM_FINALIZER].iter().any(|name| volume.metadata.has_finalizer(name))
    };
    let guarded: Vec<_> = world.volumes.all().filter(is_guarded).collect();
    if guarded.is_empty() {
        return None;
    }
    // The chart's labels usually spare the list of all pods.
    let labelled = |value| Query::default().with_label("app.kubernetes.io/component", value);
    for query in [labelled("controller"), labelled("agent"), Query::default()] {
        if client.list::<Workload>(&query).await.ok()?.iter().any(Workload::is_service) {
            return None;
        }
    }
    let released = guarded.iter().filter(|volume| volume.release().is_some()).count();
    Some(Unattended { volumes: guarded.len(), released })
}
