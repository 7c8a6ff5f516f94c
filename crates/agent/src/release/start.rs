//! Starts an erasure: the intent is written to the PV, then to the disk, and only then does a task or a Job start.

use std::time::Duration;

use holystone_api::disk::{DecidedAction, Decision, DiskKind, DiskStatus, Erasure, Failure, State};
use holystone_api::fate::Disposal;
use holystone_api::kubernetes::Volume;
use holystone_api::policy::{EraseMethod, Policy, Treatment};
use holystone_api::reason::Reason;
use holystone_api::release::{Release, ReleaseState};
use holystone_api::{Object, VolumeEdit, Wait, names};
use holystone_erase::{Method, Request};

use super::{claim_exists, cleanup_job, outcome};
use crate::host::tasks::Work;
use crate::job::NewJob;
use crate::step::{Slot, StepBuilder, TaskOrder, View, waits};

pub(super) fn released(view: &View, next: &mut StepBuilder, volume: &Volume, disposal: Disposal) {
    let Ok(Some(mut release)) = ReleaseState::of(volume, next.now) else { return };
    let in_job = view.erases_in_job() && !view.live.as_ref().is_some_and(|live| live.cannot_permit);
    if !may_start(view, next, State::Released, in_job) {
        return;
    }
    let request = request(view, &next.status, disposal.how);
    next.step.treatment = disposal.treatment;
    // An order that only retries what the policy asks for can still be stopped by the policy.
    let ordered =
        next.is_decided(DecidedAction::Erase) && !view.fate(volume, false, next.now).is_due();
    note_start(view, next, &request, Some(release.release.clone()), ordered);
    release.erase_started_at.get_or_insert(next.now);
    // With its own policy back, patching the PV to Retain stops the erasure.
    let intent = VolumeEdit::of(volume).annotate(names::RELEASE, Some(&release.to_annotation()));
    next.before.extend(intent.resume_policy().write());
    match &view.live {
        Some(live) if in_job => {
            let job = NewJob {
                settings: view.settings,
                config: view.config,
                placement: &live.placement,
                disk: view.disk,
                volume,
                release: &release,
                request: &request,
                treatment: disposal.treatment,
            };
            next.step.fallback = Some(DiskStatus { state: State::Released, ..next.status.clone() });
            next.after.push(job.create(next.now));
        }
        _ => next.step.task = TaskOrder::Start(Work::Erase(request)),
    }
}

/// For a disk that has no PV or a reserved one, on an admin's order or by `newDisks: erase`.
pub fn unclaimed(view: &View, next: &mut StepBuilder) {
    let how = match view.volume() {
        Some(volume) => view.facts(volume).erase_method(),
        None => Policy::of_class(view.class.as_deref()).map(|policy| policy.erase_method),
    };
    let treatment = match view.volume() {
        Some(volume) => view.facts(volume).treatment(),
        None => Treatment::of_class(view.class.as_deref()),
    };
    match how.and_then(|how| Ok((how, treatment?))) {
        Err(invalid) => next.stuck(State::Found, Reason::InvalidPolicy.wait(invalid.to_string())),
        Ok((how, treatment)) if may_start(view, next, State::Found, false) => {
            next.step.treatment = treatment;
            let request = request(view, &next.status, how);
            note_start(view, next, &request, None, next.is_decided(DecidedAction::Erase));
            next.step.task = TaskOrder::Start(Work::Erase(request));
        }
        Ok(_) => {}
    }
}

/// If not, the step says what it waits for.
fn may_start(view: &View, next: &mut StepBuilder, idle: State, in_job: bool) -> bool {
    let failure = last_failure(&next.status).filter(|_| !is_asked_again(view, next)).cloned();
    if view.size.is_err() || view.user.is_some() {
        // Someone else may write where the erasure has already been.
        outcome::drop_checkpoint(&mut next.status);
    }
    if let Err(cause) = &view.size {
        waits::unseen(view, next, cause);
    } else if let Some(conflict) = view.conflict() {
        waits::conflict(next, idle, conflict);
    } else if let Some(objection) = objection(view)
        && !has_erase_order(next.decision, &next.status)
    {
        let message = format!(
            "{}; to erase it all the same, run: holystone disk erase {}",
            objection.message,
            view.disk.name()
        );
        next.stuck(idle, objection.kind().wait(message));
    } else if let Some(paused) = &view.paused {
        next.wait(idle, paused.clone());
    } else if let Some(failure) = failure
        && !next.has_lasted(Some(failure.retry_at), Duration::ZERO)
    {
        outcome::await_retry(next, idle, &failure);
    } else if in_job && view.settings.job_image.is_empty() {
        let message = "useJobForCleaning is on, but the agent has no JOB_CONTAINER_IMAGE";
        next.stuck(idle, Reason::VolumeFailedDelete.wait(message));
    } else if view.task.is_some() {
        // The last task is ended and forgotten first, so that its result is not taken for this one's.
    } else if !view.slot_is_free {
        waits::free_slot(view, next, idle);
    } else if let Some(live) = &view.live {
        let user = if live.claim_exists { Some(claim_exists()) } else { view.user.clone() };
        match user {
            _ if view.job.is_some() => drop(cleanup_job::remove_stray(view, next)),
            Some(user) => {
                // With `newDisks: erase` alone, what is built on the disk may be the node's own.
                let is_given_up =
                    idle == State::Released || has_erase_order(next.decision, &next.status);
                next.step.deactivate = is_given_up && user.kind() == Reason::InUseByNode;
                next.wait(idle, user);
            }
            None => return true,
        }
        next.poll();
    } else {
        next.step.needs_live_view = true;
    }
    false
}

/// What keeps the policy from erasing it, but not an admin.
fn objection(view: &View) -> Option<Wait> {
    if let Some(why) = view.disk.metadata.annotation(names::KEPT_FOR_TEARDOWN) {
        return Some(Reason::VolumeFailedDelete.wait(why));
    }
    // The key may be on a drive that is only out of sight, and would outlast the erasure.
    view.fault().filter(|fault| fault.kind() == Reason::KeyMissing)
}

pub fn has_erase_order(decision: Option<&Decision>, status: &DiskStatus) -> bool {
    decision.is_some_and(|it| it.action == DecidedAction::Erase)
        || status.erasure.as_ref().is_some_and(|it| it.ordered)
}

/// Whether an admin wants a failed erasure tried again now.
pub(super) fn is_asked_again(view: &View, next: &StepBuilder) -> bool {
    last_failure(&next.status).is_some_and(|failure| {
        view.reclaim_requests() > failure.reclaim_requests || next.is_decided(DecidedAction::Erase)
    })
}

pub(super) fn last_failure(status: &DiskStatus) -> Option<&Failure> {
    status.erasure.as_ref()?.failure.as_ref()
}

fn note_start(
    view: &View,
    next: &mut StepBuilder,
    request: &Request,
    release: Option<Release>,
    ordered: bool,
) {
    let spec = &view.disk.spec;
    let is_device = spec.identity.kind == DiskKind::Device;
    let method = match next.step.treatment.drive_erase {
        Some(command) => command.to_string(),
        None if is_device => request.method.to_string(),
        None => "remove".into(),
    };
    // On the PV, where the static provisioner says it.
    let about = view.volume().map_or(view.disk.reference(), Object::reference);
    next.announce(about, "VolumeDelete", format!("erasing {:?} ({method})", spec.path));
    let erasure = next.status.erasure.get_or_insert_with(|| Erasure {
        release,
        claim: next.status.claim.clone(),
        ordered,
        method: String::new(),
        started_at: next.now,
        finished_at: None,
        destroyed: false,
        checkpoint: None,
        failure: None,
    });
    erasure.method = method;
    erasure.ordered |= ordered;
    if let Some(failure) = &mut erasure.failure {
        (failure.retry_at, failure.reclaim_requests) = (next.now, view.reclaim_requests());
    }
    next.annotate(names::QUARANTINED, None);
    (next.status.state, next.step.slot, next.decision) = (State::Erasing, Slot::Held, None);
}

fn request(view: &View, status: &DiskStatus, how: Option<EraseMethod>) -> Request {
    let disk = &view.disk.spec;
    let class = view.config.classes.get(&disk.storage_class);
    let cleaner = class.and_then(|class| class.cleaner.as_ref()).filter(|_| how.is_none());
    let method = match how {
        _ if disk.identity.kind != DiskKind::Device => Method::Zero,
        None => cleaner.map(|cleaner| cleaner.method.clone()).unwrap_or_default(),
        Some(how) => holystone_node::method_of(how),
    };
    let checkpoint = status.erasure.as_ref().and_then(|erasure| erasure.checkpoint.as_deref());
    Request {
        identity: Some(view.id_for_eraser()),
        method,
        verification: class.map(|class| class.verification).unwrap_or_default(),
        root_attributes: status
            .root_attributes
            .as_deref()
            .and_then(|json| serde_json::from_str(json).ok()),
        resume_from: checkpoint.and_then(|json| serde_json::from_str(json).ok()),
        idle_priority: cleaner.is_some_and(|cleaner| cleaner.idle_priority),
        ..Request::default()
    }
}
