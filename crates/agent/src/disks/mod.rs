//! A disk's life, one step at a time, with no I/O.
//!
//! | Its PV | Is planned by |
//! |---|---|
//! | Is bound | [`in_service::bound`] |
//! | Is released | [`crate::release`] |
//! | Refers to no claim by UID | [`in_service::unbound`] |
//! | Is reserved, or does not exist | [`vacant`], which checks, quarantines or [`offer`]s the disk |
//!
//! A pool's volume differs only before its first PV and after its erasure, which [`pooled`] plans.
//! So does a plain folder, for which [`local_path`] does.

mod identity;
mod in_service;
mod local_path;
mod observe;
mod offer;
mod pooled;
mod quarantine;
mod refresh;
mod restored;
#[cfg(test)]
mod tests;
mod vacant;

use std::ops::ControlFlow;

use holystone_api::disk::Contents;
use jiff::Timestamp;

use crate::step::{Step, StepBuilder, TaskOrder, View, withdraw};
use crate::{release, volume};

pub fn plan(view: &View, now: Timestamp) -> Step {
    let mut next = StepBuilder::new(view.disk, view.volume(), now);
    if let Some(unlabelled) = view.unlabelled_volume() {
        let identity = &view.disk.spec.identity;
        next.after.push(volume::take_over(
            unlabelled,
            &view.settings.node_name,
            identity,
            view.installation,
        ));
        // Nothing is known of the disk until its PV is in view again.
        next.step.task = TaskOrder::Keep;
        return next.finish();
    }
    if let Some(seen) = &view.later_state {
        restored::plan(view, &mut next, seen);
        return next.finish();
    }
    if let Some(step) = pooled::first_step(view, now) {
        return step;
    }
    if local_path::begin(view, &mut next).is_break() {
        return next.finish();
    }
    identity::note(view, &mut next);
    if let Some(volume) = view.volume() {
        if quarantine::hold_against(view, &mut next, volume).is_break() {
            return next.finish();
        }
        observe::claims(view, &mut next, volume);
    }
    observe::probe(view, &mut next);
    observe::decision(view, &mut next);
    observe::shrinking(view, &mut next);
    if finish_erasure(view, &mut next).is_continue() && observe::size(view, &mut next).is_continue()
    {
        remove_second_volumes(view, &mut next);
        match view.volume() {
            Some(volume) if volume.release().is_some() => release::plan(view, &mut next, volume),
            Some(volume) if volume.claim().is_some() => in_service::bound(view, &mut next, volume),
            Some(volume) => in_service::unbound(view, &mut next, volume),
            None => vacant::plan(view, &mut next),
        }
    }
    if let Some(volume) = view.volume() {
        release::notes::update(view, &mut next, volume);
    }
    next.step.needs_live_view |= view.live.is_none() && must_confirm(view, next.status.contents);
    next.finish()
}

/// Whether a PV that is only in the cache could have led to this change of contents, and do harm by it.
fn must_confirm(view: &View, after: Contents) -> bool {
    match view.disk.status.contents {
        // After a restore of etcd, the cache may still show a claim that would account for the data.
        Contents::Unexplained => after != Contents::Unexplained,
        // An erased volume that has left its pool would count as lost.
        Contents::Clean => view.pool.is_some() && after == Contents::Used,
        _ => false,
    }
}

/// Breaks while an erasure, a Job or an erased PV has yet to be dealt with.
fn finish_erasure(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    release::follow::plan(view, next)?;
    release::cleanup_job::remove_stray(view, next)?;
    release::erased::plan(view, next)
}

/// The static provisioner gave a PV to each link to a disk.
fn remove_second_volumes(view: &View, next: &mut StepBuilder) {
    for second in view.volumes.iter().skip(1) {
        let is_let_go = second.metadata.is_terminating() && second.release().is_some();
        if second.claim().is_none() || is_let_go {
            withdraw::remove(next, second);
        }
    }
}
