//! A disk's life, one step at a time, with no I/O.
//!
//! - `claimed`: its PV is bound or released.
//! - `erasure`: an erasure is due or under way.
//! - `vacant`: no claim has it, so it is checked, quarantined or offered.

mod claimed;
mod draft;
mod erasure;
mod outcome;
#[cfg(test)]
mod tests;
mod vacant;
mod view;

use draft::Draft;
pub use draft::{Ended, Slot, Step, TaskOrder};
use holystone_api::disk::{Contents, DecidedAction, State};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::saved::SavedClaim;
use holystone_api::{Object, VolumeEdit, Wait, Write, names, quantity};
use jiff::Timestamp;
pub use outcome::describe_failure;
pub use view::{Live, View};

use crate::volume;

pub fn plan(view: &View, now: Timestamp) -> Step {
    let mut draft = Draft::new(view, now);
    if let Some(unlabelled) = view.unlabelled_volume() {
        draft.after.push(volume::adopt(
            unlabelled,
            &view.settings.node_name,
            &view.disk.spec.identity,
        ));
        // Nothing is known of the disk until its PV is in view again.
        draft.task = TaskOrder::Keep;
        return draft.finish();
    }
    draft.note_sighting();
    if let Some(volume) = view.volume() {
        draft.note_use(volume);
    }
    draft.screen_decision();
    draft.advance();
    draft.update_volume();
    draft.finish()
}

impl Draft<'_> {
    fn advance(&mut self) {
        if self.follow_erasure().is_break()
            || self.remove_stray_job().is_break()
            || self.dispose_of_erased_volume().is_break()
        {
            return;
        }
        self.remove_second_volumes();
        match self.view.volume() {
            Some(volume) if volume.release().is_some() => self.released(volume),
            Some(volume) if volume.claim().is_some() => self.bound(volume),
            Some(volume) => self.unbound(volume),
            None => self.vacant(),
        }
    }

    /// In any state, but in a step that has nothing else to write to the PV or to start.
    fn update_volume(&mut self) {
        let view = self.view;
        let is_idle = self.before.is_empty()
            && self.after.is_empty()
            && view.task.is_none()
            && !matches!(self.task, TaskOrder::Start(_));
        let Some(volume) = view.volume() else { return };
        if !is_idle {
            return;
        }
        let facts = view.facts(volume);
        if let Some(notes) = facts.update_notes() {
            self.step.needs_live_view |=
                view.live.is_none() && volume.metadata.annotation(names::PROMISE).is_some();
            self.after.extend(notes.writes);
            self.step.plan.events.extend(notes.events);
            return;
        }
        // The reclaim controller describes a claim and switches its PV to Retain just before it lets the claim go.
        let is_leaving =
            volume.claim().is_some_and(|claim| SavedClaim::stored(volume, &claim.uid).is_some());
        if volume.release().is_some() && facts.is_suspended_on_release(self.now) {
            self.after.extend(VolumeEdit::of(volume).suspend_policy().write());
        } else if matches!(volume.status.phase, Phase::Bound | Phase::Available) && !is_leaving {
            self.after.extend(VolumeEdit::of(volume).resume_policy().write());
        }
    }

    fn note_sighting(&mut self) {
        if let Ok(size) = self.view.sighting {
            if let Some(overlaps) = &self.view.overlapping_entries {
                self.status.overlaps.clone_from(overlaps);
            }
            self.status.root_attributes =
                self.status.root_attributes.take().or(self.view.root_attributes.clone());
            let capacity = Some(quantity::format(volume::capacity(size)));
            // A filesystem's size can waver, which is not worth a write.
            if self.status.capacity != capacity {
                (self.status.capacity, self.status.size_bytes) = (capacity, Some(size));
            }
        }
    }

    /// Sets the dirty mark if a claim has, or has had, the PV.
    fn note_use(&mut self, volume: &Volume) {
        self.status.persistent_volume = Some(volume.name().to_owned());
        let erased =
            self.status.erasure.as_ref().is_some_and(|erasure| {
                erasure.finished_at.is_some() && view::is_for(erasure, volume)
            });
        let available_since = volume
            .status
            .last_phase_transition_time
            .filter(|_| volume.status.phase == Phase::Available);
        let claimed_unseen =
            self.status.available_since.zip(available_since).is_some_and(|(then, now)| then != now);
        // That time is in whole seconds. The binder's mark stays until the agent reserves the PV.
        let was_bound = self.status.contents == Contents::Offered
            && volume.metadata.annotation(names::BOUND_BY_CONTROLLER).is_some();
        if (volume.claim().is_some() && !erased) || claimed_unseen || was_bound {
            self.status.contents = Contents::Used;
            self.status.claim = volume.claim().cloned();
            (self.status.available_since, self.status.reserved_for) = (None, None);
        }
    }

    /// Refuses a decision that no longer fits, so that it cannot lie in wait for later data.
    fn screen_decision(&mut self) {
        let Some(decision) = self.decision else { return };
        let volume = self.view.volume();
        let last_claim = self.status.claim.as_ref().map_or("", |claim| &claim.uid);
        let on_offer =
            volume.is_some_and(|volume| volume.spec.claim_ref.is_none()) && self.is_offered();
        let why = if self.view.sighting.is_err() {
            "the disk is missing"
        } else if volume
            .is_some_and(|volume| volume.claim().is_some() && volume.release().is_none())
        {
            "the disk is bound to a claim"
        } else if decision.claim_uid != last_claim {
            "another claim has had the disk since"
        } else if decision.action == DecidedAction::Adopt && on_offer {
            "the disk is on offer already"
        } else {
            return;
        };
        self.decision = None;
        self.warn("DecisionRefused", format!("{:?} was not carried out: {why}", decision.action));
    }

    /// The static provisioner gave a PV to each link to a disk.
    fn remove_second_volumes(&mut self) {
        for second in self.view.volumes.iter().skip(1) {
            if second.claim().is_none()
                || (second.metadata.is_terminating() && second.release().is_some())
            {
                self.remove(second);
            }
        }
    }

    /// The next of the two writes that remove a PV. Each is guarded, so a claim that binds it meanwhile wins.
    fn remove(&mut self, volume: &Volume) {
        if !volume.metadata.is_terminating() {
            self.after.push(Write::delete(volume));
        } else if volume.metadata.has_finalizer(names::ERASE_FINALIZER) {
            self.after.push(Write::remove_finalizer(volume, names::ERASE_FINALIZER));
        } else if self.has_lasted(volume.metadata.deletion_timestamp, draft::PATIENCE) {
            let message = format!(
                "{} is deleted, but waits for the finalizers {:?}",
                volume.name(),
                volume.metadata.finalizers
            );
            self.stuck(self.status.state, Wait::new("VolumeTerminating", message));
        }
    }

    fn missing(&mut self, cause: &str) {
        let (disk, path) = (self.view.disk, &self.view.disk.spec.path);
        let remedy = match &self.view.found_elsewhere {
            Some(other) => {
                format!("the same disk is at {other:?}, so make {path:?} lead to it again")
            }
            None => format!(
                "bring it back or, if it is gone for good, run: holystone disk forget {}",
                disk.name()
            ),
        };
        self.doubt();
        self.stuck(
            State::Missing,
            Wait::new("DiskMissing", format!("the disk is not at {path:?}: {cause}; {remedy}")),
        );
    }

    /// Whoever has a disk that is out of sight or out of service may write to it.
    fn doubt(&mut self) {
        if matches!(self.status.contents, Contents::Clean | Contents::Offered) {
            self.status.contents = Contents::Doubted;
        }
    }

    /// No watch reports the end of every conflict.
    fn await_end_of(&mut self, conflict: Wait, state: State) {
        self.doubt();
        self.stuck(state, conflict);
        self.poll();
    }

    fn is_offered(&self) -> bool {
        matches!(self.status.contents, Contents::Offered | Contents::Adopted)
    }
}
