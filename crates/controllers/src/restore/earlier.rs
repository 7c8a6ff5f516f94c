//! A claim that was made again while the data of an earlier claim of its name is still there.

use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::release::Hold;
use holystone_api::{Event, Object, names};
use jiff::Timestamp;
use serde::Serialize;

use super::{Candidate, Keep};

/// Held data that a claim was probably meant to have.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EarlierData {
    pub namespace: String,
    pub claim: String,
    pub volume: String,
    /// `None` if the hold has no end.
    pub until: Option<Timestamp>,
    /// Puts it back under the claim.
    pub command: String,
}

impl EarlierData {
    /// `own` is the claim's volume, and `left` has the volumes that claims of its name have left.
    pub fn of(claim: &Claim, own: Option<&Volume>, left: &[Candidate]) -> Option<Self> {
        let latest = latest_lost(claim, own, left)?;
        let until = match latest.keep {
            Ok(Keep::Held(Hold::Until(end))) => Some(end),
            Ok(Keep::Held(Hold::Forever)) => None,
            _ => return None,
        };
        let (namespace, name, volume) =
            (&claim.metadata.namespace, claim.name(), latest.volume.name());
        let mut command = format!("holystone restore --swap -n {namespace} {name}");
        if left.len() > 1 {
            command += &format!(" --volume {volume}");
        }
        Some(Self {
            namespace: namespace.clone(),
            claim: name.into(),
            volume: volume.into(),
            until,
            command,
        })
    }

    pub fn how_long(&self) -> String {
        self.until.map_or("with no end".to_owned(), |end| format!("until {end:.0}"))
    }

    pub(crate) fn event(&self, claim: &Claim) -> Event {
        let message = format!(
            "the data of an earlier claim of this name is held on {} {}; to put it back under this claim, an admin runs: {}",
            self.volume,
            self.how_long(),
            self.command
        );
        Event::warning(claim, "EarlierDataHeld", message)
    }
}

/// What the last claim of this name left, if it can be restored and nobody meant this claim to start without it.
pub(crate) fn latest_lost<'a>(
    claim: &Claim,
    own: Option<&Volume>,
    left: &'a [Candidate],
) -> Option<&'a Candidate> {
    let is_being_restored = left.iter().any(|it| it.volume.name() == claim.spec.volume_name);
    if !began_empty(claim, own) || is_being_restored || claim.metadata.is_terminating() {
        return None;
    }
    // `released_at` is when Holystone noticed, so after an outage it says nothing about the order.
    let latest = left.iter().max_by_key(|candidate| {
        let phase_changed_at = candidate.volume.status.last_phase_transition_time;
        (phase_changed_at.into_iter().chain(candidate.released_at).min(), candidate.released_at)
    })?;
    (latest.keep.is_ok() && !latest.was_given_up() && !latest.was_swapped_out()).then_some(latest)
}

/// Whether the claim was not restored. An ephemeral one is meant to be empty, and does not count.
pub(crate) fn began_empty(claim: &Claim, own: Option<&Volume>) -> bool {
    let meta = &claim.metadata;
    own.is_none_or(|it| it.metadata.annotation(names::RESTORED_TO) != Some(&meta.uid))
        && meta.controller().is_none_or(|owner| owner.kind != Pod::KIND.name)
}
