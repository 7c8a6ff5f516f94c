//! Pools' volumes. No other program can serve them, so they stay as they are for a later Holystone.

use holystone_api::names;

use super::disks::mark_dirty;
use super::other_volumes::unmarked;
use super::plan::{Plan, Step};
use super::view::View;

const EFFECT: &str = "loses Holystone's finalizer; its data stays in its pool, but no pod can start or stop with it \
    until Holystone runs again";

pub fn leave(view: &View, plan: &mut Plan) {
    let node = view.only_node.as_deref().map(names::label_value);
    for volume in view.volumes.iter().filter(|volume| volume.name_in_pool().is_some()) {
        if node.is_none() || volume.metadata.label(names::NODE) == node.as_deref() {
            plan.volumes.extend(unmarked(volume).write().map(|write| Step::new(write, EFFECT)));
        }
    }
    let disks = view.disks.iter().filter(|disk| disk.is_in_pool() && view.covers(&disk.spec.node));
    plan.leftovers.extend(disks.filter_map(|disk| mark_dirty(disk)));
}
