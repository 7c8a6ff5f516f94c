//! Which of the agents' volumes must be kept from the provisioner that takes over, and how a PV is marked so.

use holystone_api::disk::{LocalDisk, State};
use holystone_api::fate::{Facts, Fate, Keeping, fate};
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::{VolumeEdit, Wait, names};
use jiff::Timestamp;

use super::other_volumes::{AWAITS_SAVING, HELD_WITH_NO_END, why_always_retained};
use super::view::View;

/// Why the provisioner must not erase a volume, or offer it, or do either.
pub struct Protection {
    pub retained: Option<String>,
    reserved: Option<String>,
}

pub struct Case<'a> {
    pub view: &'a View,
    pub volume: &'a Volume,
    pub disk: Option<&'a LocalDisk>,
    pub now: Timestamp,
}

impl Case<'_> {
    pub fn protection(&self) -> Option<Protection> {
        let is_unclaimed = self.volume.spec.claim_ref.is_none() || self.volume.is_reserved();
        let facts = Facts::new(self.volume, self.view.class_of(self.volume));
        // A pending `disk erase` is cancelled, and no provisioner is to carry it out.
        let fate = fate(&facts.with_disk(self.disk).with_erase_order(false), self.now);
        let (retained, reserved) = if is_unclaimed {
            (why_always_retained(&fate), self.why_not_offered())
        } else {
            let retained = why_always_retained(&fate).or_else(|| self.why_data_is_kept(&fate));
            (retained.or_else(|| why_unfit(self.disk?)), None)
        };
        (retained.is_some() || reserved.is_some()).then_some(Protection { retained, reserved })
    }

    fn why_data_is_kept(&self, fate: &Fate) -> Option<String> {
        let (view, volume) = (self.view, self.volume);
        match fate {
            Fate::Keep(Keeping::NativeRetain | Keeping::Unserved(_)) => {}
            Fate::Keep(_) => {
                let marks = [Some(&volume.metadata), self.disk.map(|disk| &disk.metadata)];
                let why =
                    marks.into_iter().flatten().find_map(|it| it.annotation(names::ABANDONED));
                return Some(why.unwrap_or("its disk is quarantined").to_owned());
            }
            _ => {}
        }
        if view.awaits_saving(volume) || volume.metadata.annotation(names::RESCUE).is_some() {
            return Some(AWAITS_SAVING.into());
        }
        let claim = volume.claim()?;
        if view.claim_of(volume).is_some_and(|claim| !claim.metadata.is_terminating()) {
            return match fate {
                // As just after a restore. A provisioner goes by the phase alone.
                _ if volume.release().is_some() => {
                    Some("it has a claim, but still reads Released".into())
                }
                Fate::Hold { until: None, .. } => Some(HELD_WITH_NO_END.into()),
                _ => None,
            };
        }
        let why = match fate {
            Fate::Keep(_) => return None,
            Fate::Unclear(_) => "its StorageClass is gone, and with it any undo period",
            Fate::Destroy(_) if view.paused => "all destruction is paused",
            Fate::Destroy(_) if self.disk.is_none() => "nothing is known of its disk",
            Fate::Destroy(_) => return None,
            _ => "it is held for its undo period",
        };
        Some(format!("claim {} left it, and {why}", claim.key()))
    }

    fn why_not_offered(&self) -> Option<String> {
        let Some(disk) = self.disk else { return Some("nothing is known of its disk".into()) };
        let status = &disk.status;
        // A later time on the PV shows that a claim has had it since the agent last looked.
        let is_untouched = status.available_since.is_none()
            || status.available_since == self.volume.status.last_phase_transition_time;
        let is_on_offer = status.contents.is_offered()
            && is_untouched
            && status.reserved_for.is_none()
            && !self.volume.is_reserved();
        why_unfit(disk)
            .or_else(|| (!is_on_offer).then(|| "its disk is not known to be clean".into()))
    }
}

/// What keeps the agent from both erasing and offering a disk. An unknown reason counts.
pub fn why_unfit(disk: &LocalDisk) -> Option<String> {
    let is_serious = |wait: &&Wait| {
        use Reason::{DiskShrunk, EarlierJob, Held, JobTerminating, Paused, Queued, Reserved};
        !matches!(
            wait.kind(),
            DiskShrunk | EarlierJob | Held | JobTerminating | Paused | Queued | Reserved
        )
    };
    let why = match (disk.status.state, disk.status.waiting.as_ref().filter(is_serious)) {
        (State::Quarantined, _) => "is quarantined".into(),
        (State::Missing, _) => "is missing".into(),
        _ if disk.spec.cordoned => "is cordoned".into(),
        _ if disk.spec.decision.is_some() => "waits for a decision to be carried out".into(),
        (_, Some(wait)) => format!("was waiting ({})", wait.reason),
        _ => return None,
    };
    Some(format!("its disk {why}"))
}

pub fn keep(mut edit: VolumeEdit, protection: Protection) -> (VolumeEdit, String) {
    let mut notes = Vec::new();
    if let Some(why) = protection.retained {
        edit = edit.policy(Reclaim::Retain);
        notes.push(format!("retained: {why}"));
    }
    if let Some(why) = protection.reserved {
        edit = edit.claim(Some(&ClaimRef::reservation()));
        notes.push(format!("reserved: {why}"));
    }
    let note = notes.join("; ");
    (edit.outlive_node().annotate(names::KEPT, Some(&note)), note)
}
