//! Removing the PV of a node or disk that is gone for good, with a record that its data was not erased.

use std::time::Duration;

use holystone_api::fate::{Fate, Keeping, fate};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::names::REPLACE_LOST_AFTER;
use holystone_api::names::{ABANDONED, ERASE_FINALIZER, KEPT_UNTIL};
use holystone_api::reason::Reason;
use holystone_api::release::Hold;
use holystone_api::{Event, Plan, Wait, Write, duration};
use holystone_node::{Cause, Evidence, Subject, record};
use jiff::Timestamp;
use serde_json::json;

use super::census::Census;
use super::flags::Flags;
use super::marks::{self, ask_for_admin};
use super::presence::{Located, Loss};
use super::view::VolumeView;

/// For a volume whose node or disk is gone and that has no claim.
pub(super) fn plan(view: &VolumeView, loss: &Loss, flags: &Flags, now: Timestamp) -> Plan {
    let (located, volume) = (&view.located, &*view.located.volume);
    let deleted = volume.metadata.is_terminating();
    if !is_unclaimed(volume) || (deleted && !volume.metadata.has_finalizer(ERASE_FINALIZER)) {
        return Plan::default();
    }
    let wait = |reason: Reason, why: &str| reason.wait(format!("{loss}; {why}"));
    let delay = match delay(located, loss, flags) {
        Ok(Some(delay)) => delay,
        // Its agent says what it waits for.
        Ok(None) if !loss.is_node() => return Plan::default(),
        Ok(None) => {
            let advice = format!(
                "to give up any data on it, delete the PV or annotate its class with {REPLACE_LOST_AFTER}"
            );
            return Plan::wait(wait(Reason::NotOptedIn, &advice));
        }
        Err(invalid) => return ask_for_admin(volume, invalid),
    };
    let since = located.lost_since().unwrap_or(now);
    let due = match hold(located, since, now) {
        Ok(Hold::Over) => duration::after(since, delay),
        Ok(Hold::Until(end)) => duration::after(since, delay).max(end),
        Ok(Hold::Forever) => {
            let why = "the PV is retained or held; to give its data up, end any hold with holystone reclaim, and delete it";
            return Plan::wait(wait(Reason::Retained, why));
        }
        Err(unclear) => return ask_for_admin(volume, unclear),
    };
    if now < due {
        let until_due =
            wait(wait_reason(loss), &format!("the PV is retired at {due:.0} unless that changes"));
        let writes = marks::note_loss(located, None, now).into_iter().collect();
        return Plan { writes, ..Plan::wait(until_due).until(due) };
    }
    hold_back(&view.census, view.pause.as_ref(), loss, flags, now)
        .unwrap_or_else(|| retire(located, loss, flags, now))
}

pub(super) fn wait_reason(loss: &Loss) -> Reason {
    if loss.is_node() { Reason::NodeGone } else { Reason::DiskMissing }
}

/// The guards for all that is retired.
pub(super) fn hold_back(
    census: &Census,
    pause: Option<&Wait>,
    loss: &Loss,
    flags: &Flags,
    now: Timestamp,
) -> Option<Plan> {
    let Some(excess) = census.excess(flags.max_lost_nodes_percent) else {
        return pause.cloned().map(Plan::wait);
    };
    let halted = Reason::RecoveryHalted.wait(format!("{loss}; nothing is retired while {excess}"));
    Some(Plan::wait(halted).until(duration::after(now, flags.recheck_interval())))
}

/// A PV that an admin has reserved for a claim by name does not count.
fn is_unclaimed(volume: &Volume) -> bool {
    let free = volume.spec.claim_ref.is_none() || volume.is_reserved();
    let set_aside = !free && volume.claim().is_none();
    volume.release().is_some()
        || (free && volume.status.phase != Phase::Bound)
        || (set_aside && volume.metadata.is_terminating())
}

fn delay(located: &Located, loss: &Loss, flags: &Flags) -> Result<Option<Duration>, Wait> {
    let (volume, by_class) = (&located.volume, flags.delay(located)?);
    if !loss.is_node() {
        // It keeps the next disk from its path, so an abandoned one is not kept longer. Its LocalDisk is.
        return Ok(by_class);
    }
    let abandoned = volume.metadata.annotation(ABANDONED).map(|_| flags.keep_abandoned(volume));
    // A deleted PV needs no opt-in: it hangs on a finalizer that no agent is left to remove.
    let deleted = volume.metadata.is_terminating().then_some(flags.pvc_deletion_delay);
    Ok(abandoned.or(by_class).into_iter().chain(deleted).min())
}

/// How long a released PV must stay so that `restore` can still use it. Recovery's own mark does not count.
fn hold(located: &Located, lost_since: Timestamp, now: Timestamp) -> Result<Hold, Wait> {
    let located = marks::unmarked(located);
    let (volume, is_deleted) = (&located.volume, located.volume.metadata.is_terminating());
    // No agent was there to note the release.
    let released_at = volume.status.last_phase_transition_time.unwrap_or(lost_since);
    let facts = located.facts().released_at(released_at);
    let until = match fate(&facts, now) {
        Fate::Unclear(wait) if wait.kind() != Reason::NoStorageClass => {
            return Err(Reason::InvalidPolicy.wait(wait.message));
        }
        _ if volume.release().is_none() => return Ok(Hold::Over),
        Fate::Unclear(wait) if !is_deleted => return Err(wait),
        Fate::Destroy(_) => return Ok(Hold::Over),
        Fate::Hold { until, .. } => until,
        Fate::Keep(keeping) if !is_deleted && !matches!(keeping, Keeping::Unserved(_)) => None,
        // Holystone does not hold these, but nothing can erase them while their node is gone.
        _ => match facts.undo_period() {
            Ok(Some(period)) => period.end(released_at),
            _ => return Ok(Hold::Over),
        },
    };
    Ok(until.map_or(Hold::Forever, Hold::Until))
}

fn retire(located: &Located, loss: &Loss, flags: &Flags, now: Timestamp) -> Plan {
    let volume = &*located.volume;
    let message = format!("the PV was retired and its data was not erased: {loss}");
    let mut subject = located.disk.as_deref().map(Subject::of_disk).unwrap_or_default();
    subject.node.get_or_insert_with(|| loss.node().to_owned());
    let evidence = Evidence::NotErased(message.clone());
    let occasion = ["retired", &volume.metadata.uid, volume.claim().map_or("", |claim| &claim.uid)];
    let mut plan = Plan::write(record(
        &subject.with_volume(volume),
        &evidence,
        Cause::Lost,
        now..now,
        &occasion,
    ));
    match (volume.metadata.annotation(ABANDONED), located.disk.as_deref()) {
        _ if volume.claim().is_none() => {}
        (Some(reason), Some(disk)) if !loss.is_node() => {
            let since = located.lost_since().unwrap_or(now);
            let end = duration::after(since, flags.keep_abandoned(volume));
            let marks = json!({ ABANDONED: reason, KEPT_UNTIL: end });
            plan.writes.push(Write::patch(disk, json!({ "metadata": { "annotations": marks } })));
        }
        (reason, _) => plan.writes.extend(marks::abandon_disk(located, reason.unwrap_or(&message))),
    }
    plan.writes.push(match volume.metadata.is_terminating() {
        true => Write::remove_finalizer(volume, ERASE_FINALIZER),
        false => Write::delete(volume),
    });
    plan.with_event(Event::warning(volume, "VolumeRetired", message))
}
