//! Makes the scheduler look again at pods that wait beside a free volume.
//!
//! Before Kubernetes 1.35 it can retry a pod before its own cache has the PV that became free (kubernetes#93552), and
//! then leaves the pod alone for minutes. Any change to any PV makes it retry all pods that wait for a volume.

use std::time::Duration;

use holystone_api::kubernetes::{Claim, Phase, Pod, Volume};
use holystone_api::{Plan, Write, duration, names};
use jiff::Timestamp;

/// A scheduler that needs no nudge has taken the volume by then.
const FIRST_DELAY: Duration = Duration::from_millis(125);
/// The delay doubles each time. A pod that still waits after all of these has another reason.
const MOST_NUDGES: u32 = 9;

/// The nudges in one class since one of its volumes last became free. After a restart they begin again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Nudges {
    sent: u32,
    due: Option<Timestamp>,
}

impl Nudges {
    /// Keeps the time of the next one, or a stream of free volumes would put it off for ever.
    pub fn start_afresh(&mut self, now: Timestamp) {
        let soon = duration::after(now, FIRST_DELAY);
        *self = Self { sent: 0, due: self.due.map(|due| due.min(soon)) };
    }

    /// `free` is the claim of a pod which the scheduler has refused, and a volume that fits it.
    pub fn plan(self, free: Option<(&Claim, &Volume)>, now: Timestamp) -> (Self, Plan) {
        let Some((claim, volume)) = free.filter(|_| self.sent < MOST_NUDGES) else {
            return (Self { due: None, ..self }, Plan::default());
        };
        let delay = |sent: u32| FIRST_DELAY * 2u32.pow(sent);
        let due = self.due.unwrap_or_else(|| duration::after(now, delay(self.sent)));
        if now < due {
            return (Self { due: Some(due), ..self }, Plan::default().until(due));
        }
        // A change to the volume can make the scheduler's own write to it fail, which costs seconds. One to the claim
        // cannot, but reaches only that claim's pod.
        let nudge = match self.sent {
            0 => Write::annotate(claim, names::NUDGED, Some(&now.to_string())),
            _ => Write::annotate(volume, names::NUDGED, Some(&now.to_string())),
        };
        let sent = self.sent + 1;
        let due = duration::after(now, delay(sent));
        (Self { sent, due: Some(due) }, Plan::write(nudge).until(due))
    }
}

/// Whether the scheduler may give it to a claim.
pub(super) fn is_free(volume: &Volume) -> bool {
    volume.status.phase == Phase::Available && volume.claim().is_none() && !volume.is_reserved()
}

pub(super) fn is_refused(pod: &Pod) -> bool {
    pod.spec.node_name.is_empty()
        && !pod.metadata.is_terminating()
        && pod.status.conditions.iter().any(|condition| condition.reason == "Unschedulable")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tick(tick: i64) -> Timestamp {
        duration::after(Timestamp::UNIX_EPOCH, FIRST_DELAY * tick as u32)
    }

    /// When there is a nudge, in multiples of the first delay.
    fn nudged(is_waiting: bool, becomes_free: impl Fn(i64) -> bool) -> Vec<i64> {
        let (mut nudges, claim, volume) = (Nudges::default(), Claim::default(), Volume::default());
        let is_nudged = |now: &i64| {
            if becomes_free(*now) {
                nudges.start_afresh(tick(*now));
            }
            let (next, plan) = nudges.plan(is_waiting.then_some((&claim, &volume)), tick(*now));
            nudges = next;
            !plan.writes.is_empty()
        };
        (0..3600).filter(is_nudged).collect()
    }

    #[test]
    fn nudges_back_off_and_end_until_another_volume_becomes_free() {
        assert_eq!(nudged(true, |_| false), [1, 3, 7, 15, 31, 63, 127, 255, 511]);
        assert_eq!(nudged(true, |now| now == 1000)[9..12], [1001, 1003, 1007]);
        assert_eq!(nudged(true, |_| true)[0], 1);
    }

    #[test]
    fn the_claim_is_nudged_before_the_volume() {
        let (claim, volume) = (Claim::default(), Volume::default());
        let (mut nudges, mut kinds) = (Nudges::default(), Vec::new());
        for now in 0..4 {
            let (next, plan) = nudges.plan(Some((&claim, &volume)), tick(now));
            kinds.extend(plan.writes.iter().map(|write| write.target.kind.name));
            nudges = next;
        }
        assert_eq!(kinds, ["PersistentVolumeClaim", "PersistentVolume"]);
    }

    #[test]
    fn nothing_is_nudged_while_no_pod_waits() {
        assert_eq!(nudged(false, |now| now % 100 == 0), [0; 0]);
    }
}
