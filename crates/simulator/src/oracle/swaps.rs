//! What must hold of data that a swap puts back, or puts aside.

use std::time::Duration;

use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::{Object, names};
use serde_json::Value;

use super::{Checked, DiskHistory, Invariant, Oracle};
use crate::actor::Actor;
use crate::machines::{Container, disk_of};
use crate::server::Change;
use crate::tally::Count;
use crate::world::World;

/// Of those that the user sets.
const SHORTEST_PERIOD: Duration = Duration::from_secs(20);

impl World {
    pub(super) fn follow_swaps(&mut self, change: &Change) {
        let edits_a_volume = change.by == Actor::User && change.new.is(Volume::KIND);
        if edits_a_volume || self.oracle.overrule_swaps.contains(&change.by) {
            self.oracle.forget_swap();
        }
        self.follow_edits_since_hold(change);
        if let (Some(old), Some(new)) =
            (change.old_view().and_then(note), change.new.view().and_then(note))
            && old["isBegun"] != new["isBegun"]
        {
            self.note_begun_swap(&old, change.by);
        }
        let Some((old, new)) = change.old_view::<Claim>().zip(change.new.view::<Claim>()) else {
            return;
        };
        if !new.metadata.is_terminating() || old.metadata.is_terminating() {
            return;
        }
        if !change.by.restores() {
            self.oracle.forget_swap();
        } else if let Some(volume) = self.server.get::<Volume>(&new.spec.volume_name)
            && volume.claim().is_some_and(|it| it.uid == new.metadata.uid)
        {
            self.oracle.disk(&disk_of(volume)).is_swapped_out = true;
        }
    }

    fn note_begun_swap(&mut self, note: &Value, by: Actor) {
        let is_automatic = matches!(by, Actor::Rebind(_));
        self.tally.count(if is_automatic { Count::AutomaticSwaps } else { Count::SwapsBegun });
        // An admin can have edited, deleted or restored a volume since the swap held it.
        let held = note["pairs"].as_array().into_iter().flatten().map(|pair| {
            let volume: &Volume = self.server.get(pair["volume"].as_str()?)?;
            let is_as_held = pair["leftBy"]["uid"] == *volume.claim()?.uid
                && volume.metadata.annotation(names::UNDO_PERIOD) == Some("forever")
                && !volume.metadata.is_terminating();
            is_as_held.then(|| volume.metadata.name.clone())
        });
        self.oracle.swapped_in = held.collect::<Option<_>>().unwrap_or_default();
    }

    fn follow_edits_since_hold(&mut self, change: &Change) {
        let held_for = |it: &Volume| it.metadata.annotation(names::SWAPPED_OUT).map(str::to_owned);
        if change.new.is(Class::KIND) {
            self.oracle.disks.values_mut().for_each(|disk| disk.is_edited_since_hold = true);
        } else if let Some((old, new)) = change.old_view::<Volume>().zip(change.new.view()) {
            let disk = self.oracle.disk(&disk_of(new));
            if change.by == Actor::User {
                disk.is_edited_since_hold = true;
            } else if held_for(new).is_some() && held_for(new) != held_for(old) {
                disk.is_edited_since_hold = false;
            }
        }
    }

    /// With an undo period, the other invariants say when.
    pub(super) fn check_swapped_out_data_may_go(&self, id: &str, history: &DiskHistory) -> Checked {
        // One that an admin has removed can have been promised all the same, even to a PV that was made afterwards.
        let may_be_promised = history.is_edited || !history.promise.must_end();
        let has_period =
            self.volume_of(id).is_some_and(|it| !self.terms(it).undo_period().is_zero())
                || (may_be_promised && !self.is_within(SHORTEST_PERIOD, history));
        if !history.is_swapped_out
            || history.is_reclaim_requested
            || history.is_edited_since_hold
            || has_period
        {
            return Ok(());
        }
        Invariant::KeepsWhatIsSwapped
            .broken(format!("{id} was swapped out, and is destroyed at once"))
    }
}

impl Oracle {
    /// An admin has given it up, edited a PV, or restored or deleted one of its claims.
    fn forget_swap(&mut self) {
        self.swapped_in.clear();
    }

    pub fn check_swapped_together(&mut self, containers: &[Container]) -> Checked {
        let is_used = |volume: &&String| containers.iter().any(|it| it.volume == **volume);
        let (used, unused): (Vec<_>, Vec<_>) = self.swapped_in.iter().partition(is_used);
        match (used.first(), unused.first()) {
            (Some(used), Some(unused)) => Invariant::SwapsTogether
                .broken(format!("a pod starts with {used}, but not with {unused}")),
            (Some(_), None) => {
                self.forget_swap();
                Ok(())
            }
            (None, _) => Ok(()),
        }
    }
}

fn note(volume: &Volume) -> Option<Value> {
    volume.metadata.annotation(names::SWAP)?.parse().ok()
}
