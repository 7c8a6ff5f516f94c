//! Whether a lost replica of a StatefulSet is replaced: the guards.

use std::time::Duration;

use holystone_api::names::{RECOVERY_HALTED, REPLACE_LOST_AFTER, REPLACING};
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan, Wait, duration};
use jiff::Timestamp;

use super::flags::{Flags, annotated_delay};
use super::marks::{self, ask_for_admin, report};
use super::pods;
use super::presence::Loss;
use super::replacement::Replacement;
use super::view::{Replica, SetView};

pub fn plan_set(view: &SetView, flags: &Flags, now: Timestamp) -> Plan {
    match Replacement::stored(&view.set) {
        Ok(under_way) => Planner { view, flags, now, under_way }.plan(),
        Err(wait) => ask_for_admin(&*view.set, wait),
    }
}

struct Planner<'a> {
    view: &'a SetView,
    flags: &'a Flags,
    now: Timestamp,
    under_way: Option<Replacement>,
}

enum Decision {
    Replace,
    NotNow(Plan),
}

impl Planner<'_> {
    fn plan(&self) -> Plan {
        let set = &*self.view.set;
        let notes = self.note_losses();
        if !notes.writes.is_empty() {
            return notes;
        }
        if let Some(replacement) = &self.under_way {
            return self.go_on(replacement);
        }
        if set.metadata.is_terminating() {
            return Plan::default();
        }
        if let Some(Err(invalid)) = annotated_delay(set) {
            return ask_for_admin(set, invalid);
        }
        let mut opted_in =
            self.replicas().filter(|replica| matches!(self.delay(replica), Ok(Some(_))));
        if let Some(removal) = opted_in.find_map(|replica| pods::remove_if_misplaced(set, replica))
        {
            return self.view.pause.clone().map_or(removal, |pause| report(set, pause));
        }
        // Lowest first: under OrderedReady no later pod comes back before it.
        let Some((replica, loss)) = self.lost().next() else { return Plan::default() };
        match self.judge(replica, &loss) {
            Decision::Replace => self.begin(replica, &loss),
            Decision::NotNow(plan) => plan,
        }
    }

    fn go_on(&self, replacement: &Replacement) -> Plan {
        let set = &*self.view.set;
        let absent = Replica { ordinal: replacement.ordinal, ..Replica::default() };
        let mut replicas = self.view.replicas.iter();
        let replica =
            replicas.find(|replica| replica.ordinal == replacement.ordinal).unwrap_or(&absent);
        let judged = replica.loss().map(|loss| (self.judge(replica, &loss), loss));
        let is_justified = matches!(
            &judged,
            Some((Decision::Replace, loss)) if follows_from(replacement, replica, loss)
        );
        // Its fresh volumes may be lost too, and their delay still running.
        let next_due = match &judged {
            Some((Decision::NotNow(plan), _)) => plan.wake_at,
            _ => None,
        };
        let is_wanted = !set.metadata.is_terminating() && set.ordinals().contains(&replica.ordinal);
        if replacement.loss.is_some() && !replacement.is_past_return(replica) {
            match judged {
                Some((Decision::Replace, _)) if is_justified => {}
                Some((Decision::Replace, _)) => {
                    return replacement.cancel(set, "it does not match what is lost");
                }
                Some((Decision::NotNow(plan), _)) => {
                    let why = plan.waiting.map(|wait| wait.message).unwrap_or_default();
                    return replacement.cancel(set, &why);
                }
                None => return replacement.cancel(set, "its volumes are back"),
            }
        } else if let Some((Decision::Replace, loss)) = judged
            && replacement.old_claims(replica).is_empty()
            && set.ordinals().contains(&replica.ordinal)
        {
            // Its fresh volumes were lost too, before it was Ready.
            return self.begin(replica, &loss);
        } else if is_wanted && !is_justified && !replacement.is_approved(replica, self.now) {
            let message = format!(
                "{REPLACING} on the set is not approved on the volumes of pod {}, so nothing is deleted. To cancel \
                 it, remove that annotation; {}",
                set.pod_name(replica.ordinal),
                self.by_hand(replica),
            );
            return ask_for_admin(set, Reason::NotApproved.wait(message));
        }
        let plan = replacement.plan(set, replica, self.view.pause.as_ref());
        Plan { wake_at: plan.wake_at.into_iter().chain(next_due).min(), ..plan }
    }

    fn by_hand(&self, replica: &Replica) -> String {
        let set = &*self.view.set;
        let (namespace, pod) = (&set.metadata.namespace, set.pod_name(replica.ordinal));
        format!("to give the replica's data up, run: holystone replace -n {namespace} {pod}")
    }

    fn begin(&self, replica: &Replica, loss: &Loss) -> Plan {
        let claims = replica.local_volumes().map(|(claim, _)| claim);
        Replacement::new(&self.view.set, replica, claims, Some(loss.to_string()), self.now)
            .begin(&self.view.set)
    }

    fn judge(&self, replica: &Replica, loss: &Loss) -> Decision {
        let set = &*self.view.set;
        let pod = set.pod_name(replica.ordinal);
        let by_hand = self.by_hand(replica);
        let wait = |reason: Reason, why: String| {
            reason.wait(format!("pod {pod} has lost its data ({loss}); {why}"))
        };
        let delay = match self.delay(replica) {
            Ok(Some(delay)) => delay,
            Ok(None) => {
                let advice = format!(
                    "with {REPLACE_LOST_AFTER} on the set it gets empty volumes; or {by_hand}"
                );
                return Decision::NotNow(Plan::wait(wait(Reason::NotOptedIn, advice)));
            }
            Err(invalid) => return Decision::NotNow(ask_for_admin(set, invalid)),
        };
        if let Some((volume, reason)) = self.halted() {
            let why = format!(
                "recovery has stopped because {reason}. Bring back what was lost; or remove \
                 {RECOVERY_HALTED} from PV {volume}, and its data is given up if the guards then allow; or {by_hand}"
            );
            return Decision::NotNow(ask_for_admin(set, wait(Reason::RecoveryHalted, why)));
        }
        let since = replica.lost_volumes().filter_map(|(_, located, _)| located.lost_since()).min();
        let due = duration::after(since.unwrap_or(self.now), delay);
        let plan = if self.now < due {
            let why = format!("it gets fresh claims at {due:.0} unless that changes");
            ask_for_admin(set, wait(Reason::ReplicaLost, why)).until(due)
        } else if let Some((down, all)) =
            self.half_or_more(|replica| self.is_down(replica) || is_silent(replica))
        {
            let why = format!(
                "{down} of {all} replicas are lost or on nodes that are not Ready. Bring those back; or {by_hand}"
            );
            ask_for_admin(set, wait(Reason::TooFewReplicasLeft, why))
        } else if let Some(pause) = &self.view.pause {
            report(set, pause.clone())
        } else {
            return Decision::Replace;
        };
        Decision::NotNow(plan)
    }

    fn note_losses(&self) -> Plan {
        let mut plan = Plan::default();
        let mut opted_in = self
            .lost()
            .filter(|(replica, _)| matches!(self.delay(replica), Ok(Some(_))))
            .peekable();
        let halt = opted_in.peek().and_then(|_| self.reason_to_halt());
        for (replica, loss) in opted_in {
            for (claim, located, loss) in replica.lost_volumes() {
                if let Some(note) = marks::note_loss(located, halt.as_deref(), self.now) {
                    plan.writes.push(note);
                    plan.events.push(marks::tell_owner(claim, &loss));
                }
            }
            // For a dry run, which gets no further than the notes.
            if plan.waiting.is_none() && !plan.writes.is_empty() {
                let pod = self.view.set.pod_name(replica.ordinal);
                plan.waiting = match (&halt, self.judge(replica, &loss)) {
                    (Some(reason), _) => {
                        Some(Reason::RecoveryHalted.wait(format!("recovery stops: {reason}")))
                    }
                    (None, Decision::NotNow(later)) => later.waiting,
                    (None, Decision::Replace) => Some(
                        Reason::ReplicaLost.wait(format!("pod {pod} gets fresh claims: {loss}")),
                    ),
                };
            }
        }
        plan
    }

    fn reason_to_halt(&self) -> Option<String> {
        match self.half_or_more(|replica| self.is_down(replica)) {
            Some((_, 1)) => Some("the set's only replica is lost".to_owned()),
            Some((down, all)) => {
                Some(format!("{down} of the set's {all} replicas were lost at once"))
            }
            None => self.view.census.excess(self.flags.max_lost_nodes_percent),
        }
    }

    fn halted(&self) -> Option<(&str, &str)> {
        let mut lost = self.replicas().flat_map(Replica::lost_volumes);
        lost.find_map(|(_, located, _)| {
            Some((located.volume.name(), marks::halted(&located.volume)?))
        })
    }

    /// Counts among the replicas that have data or are getting it back: one that never started holds no copy.
    fn half_or_more(&self, counts: impl Fn(&Replica) -> bool) -> Option<(usize, usize)> {
        let has_data = |replica: &&Replica| {
            self.is_being_replaced(replica)
                || replica.claims.iter().any(|held| held.bound.is_some())
        };
        let holders: Vec<_> = self.replicas().filter(has_data).collect();
        let counted = holders.iter().filter(|replica| counts(replica)).count();
        (counted * 2 >= holders.len()).then_some((counted, holders.len()))
    }

    /// All of a replica's local claims go together, so each must have opted in, and the longest delay counts.
    fn delay(&self, replica: &Replica) -> Result<Option<Duration>, Wait> {
        let set = &*self.view.set;
        if let Some(own) = annotated_delay(set) {
            return own;
        }
        let delays = replica.local_volumes().map(|(_, located)| self.flags.delay(located));
        let delays: Option<Vec<_>> = delays.collect::<Result<_, _>>()?;
        Ok(delays.and_then(|delays| delays.into_iter().max()))
    }

    fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.view
            .replicas
            .iter()
            .filter(|replica| self.view.set.ordinals().contains(&replica.ordinal))
    }

    fn lost(&self) -> impl Iterator<Item = (&Replica, Loss)> {
        self.replicas().filter_map(|replica| Some((replica, replica.loss()?)))
    }

    fn is_down(&self, replica: &Replica) -> bool {
        self.is_being_replaced(replica) || replica.loss().is_some()
    }

    fn is_being_replaced(&self, replica: &Replica) -> bool {
        self.under_way.as_ref().is_some_and(|replacement| {
            replacement.ordinal == replica.ordinal && !replacement.is_complete(replica)
        })
    }
}

/// Whether it does no more than recovery would decide for this loss.
fn follows_from(replacement: &Replacement, replica: &Replica, loss: &Loss) -> bool {
    let is_local = |name: &str| replica.local_volumes().any(|(claim, _)| claim.name() == name);
    replacement.loss == Some(loss.to_string())
        && replacement.old_claims(replica).iter().all(|old| is_local(old.claim.name()))
}

fn is_silent(replica: &Replica) -> bool {
    replica.local_volumes().any(|(_, located)| located.is_silent())
}
