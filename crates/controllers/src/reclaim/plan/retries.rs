//! Between attempts: whether to start one, to give up, or to finish.

use std::time::Duration;

use holystone_api::fate::After;
use holystone_api::kubernetes::true_condition;
use holystone_api::reason::Reason;
use holystone_api::recycling::{Attempt, Recycling, Setbacks};
use holystone_api::release::{OF_THE_LAST_CLAIM, ReleaseState};
use holystone_api::{Event, Object, Plan, Write, duration, names};

use super::check::{self, Checked};
use super::{Case, STARTING, apply, fitness};
use crate::reclaim::note::{Neighbour, Note};

/// A change to another PV wakes only Failed volumes.
const NEIGHBOUR_RECHECK: Duration = Duration::from_secs(30);

pub(super) fn plan(case: &Case, mut release: ReleaseState, state: Option<Recycling>) -> Plan {
    let mut state = state.unwrap_or_else(|| Recycling {
        volume_uid: case.volume.metadata.uid.clone(),
        claim: case.volume.claim().cloned().unwrap_or_default(),
        // An intent with no state beside it may have been carried out in part.
        touched: release.erase_started_at.is_some(),
        ..Recycling::default()
    });
    if state.erased {
        return finish(case);
    }
    if state.requests_seen != release.reclaim_requests {
        state.requests_seen = release.reclaim_requests;
        // A request ends a back-off, but not the time in which a vanished pod could still start.
        let Setbacks { given_up, retry_at, last_error, .. } = state.setbacks;
        let retry_at = retry_at.filter(|_| given_up);
        state.setbacks = Setbacks { retry_at, last_error, ..Setbacks::default() };
    }
    let note = match Note::of(case.volume) {
        Ok(note) => note,
        Err(message) => return case.warn(Reason::InvalidState, message),
    };
    let wait = hindrance(case, &release, &state.setbacks);
    if let Some(wait) = wait.or_else(|| queued(case).filter(|_| note.check.is_none())) {
        return wait;
    }
    let edit = note.with_check(None).store(case.edit());
    match check::check(case, &note) {
        Checked::Passed => {}
        Checked::NotYet(plan) => return plan,
        Checked::Failed { message, lasting } => {
            count_failure(case, &mut state.setbacks, &message, lasting);
            let event = Event::warning(case.volume, "RecycleFailed", message);
            return apply(edit.store(names::RECYCLING, &state)).with_event(event);
        }
    }
    let settings = &case.view.settings;
    release.erase_started_at.get_or_insert(case.now);
    state.attempt = Some(Attempt {
        started_at: case.now,
        start_by: duration::after(case.now, settings.start_limit()),
        limit_seconds: settings.time_limit(case.volume).as_secs(),
        ..Attempt::default()
    });
    let message = format!(
        "erasing the data of claim {}, attempt {}",
        state.claim.key(),
        state.setbacks.failures.saturating_add(1)
    );
    apply(edit.store(names::RELEASE, &release).store(names::RECYCLING, &state))
        .with_event(Event::normal(case.volume, STARTING, message))
}

fn hindrance(case: &Case, release: &ReleaseState, retry: &Setbacks) -> Option<Plan> {
    let Case { view, volume, now, .. } = *case;
    let way_out = if volume.metadata.is_terminating() {
        format!("; to drop the PV with its data left, annotate it {}=Retain", names::RECLAIM)
    } else {
        String::new()
    };
    if retry.given_up {
        let (error, command) = (&retry.last_error, case.reclaim_command());
        return Some(case.fail(&format!("{error}; to try again, run: {command}{way_out}")));
    }
    let Some(site) = &view.site else { return Some(Plan::default()) };
    let dispute = || case.note().dispute(volume);
    if let Some(cause) = fitness::obstacle(volume, site, &view.settings).or_else(dispute) {
        return Some(case.fail(&format!("it cannot be erased: {cause}{way_out}")));
    }
    if let Some(retry_at) = retry.retry_at.filter(|retry_at| now < *retry_at) {
        let message = format!("it is tried again at {retry_at:.0}, after: {}", retry.last_error);
        return Some(case.tell(Reason::BackOff, message).until(retry_at));
    }
    if let Some(node) =
        site.nodes.iter().find(|node| true_condition(&node.status.conditions, "Ready").is_none())
    {
        return Some(case.warn(
            Reason::NodeNotReady,
            format!("it is erased when node {} is Ready", node.name()),
        ));
    }
    if let Some(message) = case.neighbours.iter().find_map(Neighbour::doubt) {
        let again = duration::after(now, NEIGHBOUR_RECHECK);
        return Some(case.warn(Reason::InvalidState, message).until(again));
    }
    if let (None, Err(message)) = (volume.path(), longest_grace(case)) {
        return Some(case.warn(Reason::InvalidState, message));
    }
    let quiet_at = duration::after(release.released_at, network_wait(case));
    if volume.path().is_none() && now < quiet_at {
        let message = format!(
            "it is erased at {quiet_at:.0}, when even a force-deleted pod should have stopped writing"
        );
        return Some(case.tell(Reason::GracePeriod, message).until(quiet_at));
    }
    None
}

fn queued(case: &Case) -> Option<Plan> {
    let view = case.view;
    let limit = view.settings.flags.max_recyclers;
    (view.running >= usize::from(limit)).then(|| {
        case.tell(
            Reason::Queued,
            format!("{limit} volumes are being erased, the most that --max-recyclers allows"),
        )
    })
}

pub(super) fn count_failure(case: &Case, retry: &mut Setbacks, message: &str, lasting: bool) {
    retry.failures = retry.failures.saturating_add(1);
    retry.given_up = lasting || retry.failures > case.view.settings.flags.max_retries;
    back_off(case, retry, message);
}

pub(super) fn back_off(case: &Case, retry: &mut Setbacks, message: &str) {
    let delay = case.view.settings.retry_delay(retry.failures.saturating_add(retry.refusals));
    retry.retry_at = (!retry.given_up).then(|| duration::after(case.now, delay));
    message.clone_into(&mut retry.last_error);
}

/// It has no end while the noted period cannot be read, so that no shorter one is written over that.
pub(super) fn network_wait(case: &Case) -> Duration {
    let noted = longest_grace(case).unwrap_or(Duration::MAX);
    noted.max(case.view.settings.flags.recycler_network_wait)
}

fn longest_grace(case: &Case) -> Result<Duration, String> {
    let text = case.volume.metadata.annotation(names::LONGEST_GRACE).unwrap_or("0");
    text.trim().parse().map(Duration::from_secs).map_err(|_| {
        format!(
            "{} is {text:?}; set it to a number of seconds, or remove it if no pod can still be writing",
            names::LONGEST_GRACE
        )
    })
}

/// The native policy is not put back here: with the phase still Released, a provisioner would act on it.
fn finish(case: &Case) -> Plan {
    let volume = case.volume;
    if volume.metadata.is_terminating() {
        let event = Event::normal(volume, "VolumeDeleted", "it was erased, and its PV is removed");
        return apply(case.edit().finalizer(names::RECLAIM_FINALIZER, false)).with_event(event);
    }
    if case.fate.disposal().is_some_and(|disposal| disposal.after == After::RemovePv) {
        return Plan::write(Write::delete(volume));
    }
    apply(case.edit().claim(None).end_rescue().forget(OF_THE_LAST_CLAIM)).with_event(Event::normal(
        volume,
        "VolumeRecycled",
        "it was erased, and is open to any claim",
    ))
}
