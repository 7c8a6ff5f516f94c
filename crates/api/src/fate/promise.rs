//! What a claim was promised, noted on its PV so that deleting a class or removing an annotation does not take it away.

use serde::{Deserialize, Serialize};

use super::Facts;
use crate::policy::{
    DriveErase, EraseMethod, InvalidPolicy, Policy, Reclaim, Treatment, UndoPeriod, with_enrolment,
};
use crate::{Event, Object, Plan, VolumeEdit, names};

/// The value of [`names::PROMISE`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Promise {
    #[serde(rename = "claimUID")]
    claim_uid: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo_period: Option<String>,
    /// The PV has had its own undo period, so a shorter one on the class does not apply to it.
    #[serde(default, skip_serializing_if = "is_false")]
    set_on_volume: bool,
    /// It was annotated `reclaim: Retain`.
    #[serde(default, skip_serializing_if = "is_false")]
    retain: bool,
    /// The PV itself was, so its class's `reclaim` does not end that.
    #[serde(default, skip_serializing_if = "is_false")]
    retain_on_volume: bool,
    /// For when the class is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opt_in: Option<Reclaim>,
    /// For when the class is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    erase_method: Option<String>,
    /// For when the class is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    free_space: Option<String>,
    /// The annotations no longer say as much, and an event has reported that.
    #[serde(default, skip_serializing_if = "is_false")]
    outlasts_annotations: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Promise {
    /// The promise to the claim whose data the volume holds. `restore` passes it on to the claim that it makes.
    pub(super) fn stored(facts: &Facts) -> Result<Option<Self>, InvalidPolicy> {
        let meta = &facts.volume.metadata;
        let Some((text, tenant)) = meta.annotation(names::PROMISE).zip(facts.tenant()) else {
            return Ok(None);
        };
        let promise: Self = serde_json::from_str(text).map_err(|_| damaged(facts))?;
        let is_restored = meta.annotation(names::RESTORED_TO) == Some(&tenant.uid);
        Ok((is_restored || promise.claim_uid == tenant.uid).then_some(promise))
    }

    /// Adds to today's annotations what was promised and has only been removed since.
    pub(super) fn uphold(facts: &Facts, stated: Policy) -> Result<Policy, InvalidPolicy> {
        let Some(promise) = Self::stored(facts)? else { return Ok(stated) };
        let mut policy = stated;
        let is_written_out = has_own(facts, names::UNDO_PERIOD)
            || (policy.undo_period.is_some() && !promise.set_on_volume);
        if !is_written_out && let Some(text) = &promise.undo_period {
            let promised = UndoPeriod::parse(text).ok_or_else(|| damaged(facts))?;
            policy.undo_period = policy.undo_period.max(Some(promised));
        }
        if promise.outlasts_retain(facts, &policy) {
            policy.undo_period = Some(UndoPeriod::Forever);
        }
        if facts.class.is_none()
            && policy.erase_method.is_none()
            && let Some(text) = &promise.erase_method
        {
            policy.erase_method = Some(EraseMethod::parse(text).ok_or_else(|| damaged(facts))?);
        }
        Ok(policy)
    }

    /// Today's annotations, and those of a class that is gone.
    pub(super) fn treatment(facts: &Facts) -> Result<Treatment, InvalidPolicy> {
        let mut treatment = Treatment::stated(Some(facts.volume), facts.class)?;
        let Some(promise) = Self::stored(facts)?.filter(|_| facts.class.is_none()) else {
            return Ok(treatment);
        };
        if !has_own(facts, names::ERASE_METHOD) {
            treatment.drive_erase = promise.erase_method.as_deref().and_then(DriveErase::parse);
        }
        if let (None, Some(text)) = (treatment.free_space, promise.free_space) {
            treatment.free_space = Some(text.parse().map_err(|_| damaged(facts))?);
        }
        Ok(treatment)
    }

    /// Whether Retain was only removed, with no value written in its place. That takes effect on a bound volume whose
    /// class exists. After the release, or together with the class, it would destroy data that nobody has looked at.
    fn outlasts_retain(&self, facts: &Facts, stated: &Policy) -> bool {
        let is_written_out = match stated.opt_in {
            None => false,
            Some(Reclaim::Retain) => true,
            Some(_) => has_own(facts, names::RECLAIM) || !self.retain_on_volume,
        };
        let went_with_class = facts.class.is_none() && !self.retain_on_volume;
        self.retain
            && !is_written_out
            && (facts.is_released() || went_with_class || self.outlasts_annotations)
    }

    /// The opt-in that the volume had from a class that is gone.
    pub(super) fn lost_opt_in(facts: &Facts) -> Option<Reclaim> {
        Self::stored(facts).ok()??.opt_in.filter(|_| facts.class.is_none())
    }

    /// What is to be noted now. `None` if the claim is promised nothing.
    fn due(facts: &Facts) -> Result<Option<Self>, InvalidPolicy> {
        let Some(tenant) = facts.tenant() else { return Ok(None) };
        let earlier = Self::stored(facts)?.unwrap_or_default();
        let stated = Policy::stated(facts.volume, facts.class)?;
        let upheld = Self::uphold(facts, stated.clone())?;
        let outlasts_retain = earlier.outlasts_retain(facts, &stated);
        let retain = outlasts_retain || stated.opt_in == Some(Reclaim::Retain);
        let treatment = Self::treatment(facts)?;
        let promise = Self {
            claim_uid: tenant.uid,
            undo_period: match upheld.undo_period {
                // The endless hold stands for the Retain, and ends with it.
                _ if outlasts_retain => earlier.undo_period,
                period => period.map(|period| period.to_string()),
            },
            set_on_volume: has_own(facts, names::UNDO_PERIOD) || earlier.set_on_volume,
            retain,
            retain_on_volume: retain
                && (has_own(facts, names::RECLAIM) || earlier.retain_on_volume),
            opt_in: stated
                .opt_in
                .or(Self::lost_opt_in(facts))
                .filter(|_| !retain && !has_own(facts, names::RECLAIM)),
            erase_method: (treatment.drive_erase.map(|how| how.to_string()))
                .or(upheld.erase_method.map(|method| method.to_string())),
            free_space: treatment.free_space.map(|how| how.to_string()),
            outlasts_annotations: outlasts_retain || upheld.undo_period != stated.undo_period,
        };
        Ok((promise.undo_period.is_some() || promise.retain).then_some(promise))
    }

    fn announcement(&self, facts: &Facts) -> Event {
        let name = facts.volume.name();
        let message = match self.undo_period.as_deref().filter(|_| !self.retain) {
            Some(period) => format!(
                "its undo period ({period}) was removed, or its StorageClass deleted, but stands for this claim's \
                 data; to have it destroyed with no undo period, run: kubectl annotate --overwrite pv {name} {}=0s",
                names::UNDO_PERIOD
            ),
            None => format!(
                "its {0}=Retain was removed, or its StorageClass deleted, so this claim's data is held with no \
                 end; to have it destroyed instead, run: kubectl annotate pv {name} {0}=Delete",
                names::RECLAIM
            ),
        };
        Event::warning(facts.volume, "UndoPeriodKept", message)
    }
}

impl<'a> Facts<'a> {
    /// Brings up to date what the PV remembers of its annotations and its class's. `None` if nothing has changed.
    ///
    /// A note that is there already must be changed only on a live read of the class.
    pub fn update_notes(&self) -> Option<Plan> {
        let (edit, event) = self.notes();
        Some(Plan { events: Vec::from_iter(event), ..Plan::write(edit.write()?) })
    }

    /// The same as an edit, which can take further changes.
    #[doc(hidden)]
    pub fn notes(&self) -> (VolumeEdit<'a>, Option<Event>) {
        let edit = VolumeEdit::of(self.volume);
        if self.volume.is_out_of_reach() {
            return (edit, None);
        }
        let edit = with_enrolment(edit, self.volume, self.class);
        // What is promised depends on the enrolment.
        let enrolled = edit.annotated();
        let mut facts = *self;
        facts.volume = enrolled.as_ref().unwrap_or(self.volume);
        facts.with_promise(edit)
    }

    fn with_promise<'e>(&self, edit: VolumeEdit<'e>) -> (VolumeEdit<'e>, Option<Event>) {
        // An admin has cleared `claimRef` or its UID. If the claim exists, the binder gives it the volume again.
        if self.tenant().is_none() {
            return (edit, None);
        }
        let (Ok(due), Ok(earlier)) = (Promise::due(self), Promise::stored(self)) else {
            return (edit, None);
        };
        let meta = &self.volume.metadata;
        // The undo period that `restore` sets during a rescue is not an admin's. The class can still opt out meanwhile.
        let is_rescued = meta.annotation(names::RESCUE).is_some()
            && meta.annotation(names::UNDO_PERIOD) == Some("forever");
        let promise = match (due, &earlier) {
            (Some(due), _) if !is_rescued => due,
            (Some(due), Some(earlier)) => Promise { opt_in: due.opt_in, ..earlier.clone() },
            _ if is_rescued => return (edit, None),
            _ => return (edit.forget(&[names::PROMISE]), None),
        };
        if earlier.as_ref() == Some(&promise) {
            return (edit, None);
        }
        let was_told = earlier.is_some_and(|earlier| earlier.outlasts_annotations);
        let event = (promise.outlasts_annotations && !was_told).then(|| promise.announcement(self));
        (edit.store(names::PROMISE, &promise), event)
    }
}

fn has_own(facts: &Facts, annotation: &str) -> bool {
    facts.volume.metadata.annotation(annotation).is_some()
}

fn damaged(facts: &Facts) -> InvalidPolicy {
    let text = facts.volume.metadata.annotation(names::PROMISE).unwrap_or_default();
    InvalidPolicy::damaged(facts.volume, names::PROMISE, text)
}
