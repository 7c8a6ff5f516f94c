//! When a volume's data is erased, and by whom. The agent, the controllers and every command ask [`fate`].
//!
//! The first line that applies decides:
//!
//! | The volume | Fate |
//! |---|---|
//! | Is a running static provisioner's, or its provisioner has been told to delete it | Left to that provisioner |
//! | Has an annotation that does not parse | Unclear: nothing is destroyed |
//! | Is the old volume of a move that is under way | Held until that has ended |
//! | Is an agent's, and an admin ran `holystone disk erase` | Destroyed now |
//! | Is annotated `reclaim: Retain`, recovery abandoned it, or its agent quarantined it | Kept |
//! | Is an agent's, with the policy Delete or an opt-in | Erased by that agent |
//! | Opted in, by `reclaim` or by an undo period | Erased by a recycler pod, or deleted by its provisioner |
//! | The same, but was released before it could be switched to Retain | Left to its provisioner or the stock recycler |
//! | Did not opt in | Kept or left to others, by its native policy |
//!
//! What is to be destroyed is first held for its undo period. That is the one on the PV, else on its class, else the
//! one that was noted on the PV for its claim (`promise.rs`). Only a value that is written out shortens it, and
//! `holystone reclaim` ends it for good. The hold has no end, or the fate is unclear, where something that protected the
//! data has vanished and no period takes its place: a `reclaim: Retain`, or a class that an opt-in or an agent's PV needs.
//!
//! A pause, a pod that still runs, a missing disk or key, or a `teardown` script that may need the data delays an
//! erasure, but does not change the volume's fate.

mod facts;
mod forecast;
mod others;
mod promise;
#[cfg(test)]
mod tests;

pub use facts::Facts;
pub use forecast::forecast;
use jiff::Timestamp;
use promise::Promise;

use crate::kubernetes::{ClaimRef, Volume};
use crate::policy::{EraseMethod, Policy, Reclaim, Treatment, UndoPeriod};
use crate::reason::Reason;
use crate::release::ReleaseState;
use crate::{Object, Wait, names};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// Nothing destroys the data.
    Keep(Keeping),
    /// Holystone cannot tell what is wanted, and keeps the data until an admin has fixed that.
    Unclear(Wait),
    /// Something else destroys the data on release, with no undo period. If the volume had `opted_in`, it was released
    /// before Holystone could switch it to Retain.
    LeftToOthers {
        to: Other,
        opted_in: bool,
    },
    /// With no `until`, only `holystone reclaim` ends the hold.
    Hold {
        until: Option<Timestamp>,
        then: Disposal,
    },
    Destroy(Disposal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keeping {
    /// Its native policy is Retain, and it has not opted in.
    NativeRetain,
    /// It or its class is annotated `reclaim: Retain`.
    AnnotatedRetain,
    /// Recovery gave its claim up.
    Abandoned,
    /// Its PV comes from a backup that is older than the disk's data, or appeared while the disk was quarantined.
    Quarantined,
    /// Nothing in the cluster carries out this native policy for it.
    Unserved(Reclaim),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Other {
    Provisioner,
    StaticProvisioner,
    StockRecycler,
    /// It deletes a `hostPath` volume itself.
    Binder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disposal {
    pub by: Executor,
    /// `None` leaves the choice to the executor's configuration.
    pub how: Option<EraseMethod>,
    pub treatment: Treatment,
    pub after: After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Executor {
    /// The agent of the node that the PV's label names, or its cleanup Job.
    Agent,
    /// A recycler pod of the `reclaim` controller.
    Recycler,
    /// Its provisioner, once the `reclaim` controller lets it.
    Provisioner,
}

/// What becomes of the PV once its data is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum After {
    OfferAgain,
    RemovePv,
}

/// For a volume that is not released: what would happen if it were released now.
pub fn fate(facts: &Facts, now: Timestamp) -> Fate {
    let volume = facts.volume;
    if !facts.is_agents() && volume.is_out_of_reach() {
        return without_holystone(facts);
    }
    let policy = match facts.policy() {
        Ok(policy) => policy,
        Err(invalid) => return Fate::Unclear(Reason::InvalidPolicy.wait(invalid.to_string())),
    };
    let then = match disposal(facts, &policy) {
        Ok(disposal) => disposal,
        Err(kept_or_left) => return kept_or_left,
    };
    if volume.release().is_some() && volume.is_destroyed_by_others() {
        let to =
            if volume.has_stock_recycler() { Other::StockRecycler } else { Other::Provisioner };
        return Fate::LeftToOthers { to, opted_in: true };
    }
    let release = match facts.release() {
        Ok(release) => release,
        Err(unreadable) => return Fate::Unclear(unreadable),
    };
    // It is released for a moment, and can be the only whole copy.
    if volume.release().is_some() && volume.metadata.annotation(names::MOVING).is_some() {
        return Fate::Hold { until: None, then };
    }
    let is_ended = release.as_ref().is_some_and(|release| release.reclaim_requests > 0);
    if is_ended || facts.erase_ordered || facts.is_erased() {
        return Fate::Destroy(then);
    }
    // An agent's volume always had a class. It may have set an undo period that nobody saw.
    if facts.is_agents() && facts.class.is_none() && !facts.has_promise() {
        let (class, name) = (&volume.spec.storage_class_name, volume.name());
        return Fate::Unclear(Reason::NoStorageClass.wait(format!(
            "StorageClass {class} is gone, and with it any undo period; create it or, to have the data destroyed now, run: holystone reclaim {name}"
        )));
    }
    // A release that is not noted yet counts from now, so an outage makes a hold longer, never shorter.
    let released_at = release.map_or(facts.released_at.unwrap_or(now), |state| state.released_at);
    match policy.undo_period.map(|period| period.end(released_at)) {
        Some(None) => Fate::Hold { until: None, then },
        Some(Some(end)) if now < end => Fate::Hold { until: Some(end), then },
        _ => Fate::Destroy(then),
    }
}

/// Who destroys the data once any hold is over, or else the fate that the volume has instead.
pub(crate) fn disposal(facts: &Facts, policy: &Policy) -> Result<Disposal, Fate> {
    let (volume, native) = (facts.volume, facts.volume.native_policy());
    let is_abandoned = facts.is_abandoned();
    let recycles = policy.opt_in == Some(Reclaim::Recycle) && !is_abandoned;
    // A pool's space is offered again as part of the pool, and a folder's as part of its filesystem.
    let keeps_pv = recycles && volume.name_in_pool().is_none() && !volume.is_local_path();
    let after = if keeps_pv { After::OfferAgain } else { After::RemovePv };
    let treatment = (facts.treatment())
        .map_err(|invalid| Fate::Unclear(Reason::InvalidPolicy.wait(invalid.to_string())))?;
    let by = |by| Ok(Disposal { by, how: policy.erase_method, treatment, after });
    if facts.is_agents() {
        return match (policy.opt_in, native) {
            _ if facts.erase_ordered => by(Executor::Agent),
            _ if is_abandoned => Err(Fate::Keep(Keeping::Abandoned)),
            _ if facts.is_claim_outdated() => Err(Fate::Keep(Keeping::Quarantined)),
            (Some(Reclaim::Retain), _) => Err(Fate::Keep(Keeping::AnnotatedRetain)),
            (None, Reclaim::Retain) => Err(Fate::Keep(Keeping::NativeRetain)),
            (None, Reclaim::Recycle) => Err(Fate::Keep(Keeping::Unserved(native))),
            (None, Reclaim::Delete) | (Some(_), _) => by(Executor::Agent),
        };
    }
    let by_provisioner = Ok(Disposal {
        by: Executor::Provisioner,
        how: None,
        treatment: Treatment::default(),
        after: After::RemovePv,
    });
    match policy.opt_in {
        Some(Reclaim::Retain) => Err(Fate::Keep(Keeping::AnnotatedRetain)),
        _ if is_abandoned => Err(Fate::Keep(Keeping::Abandoned)),
        None => Err(without_holystone(facts)),
        Some(Reclaim::Delete) if volume.has_provisioner() => by_provisioner,
        // A deleted PV is never offered again, and only its provisioner can free the storage.
        Some(Reclaim::Recycle)
            if volume.metadata.is_terminating()
                && volume.has_provisioner()
                && native == Reclaim::Delete =>
        {
            by_provisioner
        }
        Some(_) => by(Executor::Recycler),
    }
}

/// What Kubernetes and the volume's provisioner do by themselves.
fn without_holystone(facts: &Facts) -> Fate {
    let volume = facts.volume;
    let left_to = |to| Fate::LeftToOthers { to, opted_in: false };
    if volume.is_out_of_reach() && !volume.is_static_provisioners() {
        return left_to(Other::Provisioner);
    }
    // A suspended policy is put back while the volume is bound, but never after its release, and on a static
    // provisioner's only by `restore`.
    let stays = volume.release().is_some() || volume.is_static_provisioners();
    match if stays { volume.spec.reclaim_policy } else { volume.native_policy() } {
        Reclaim::Retain => Fate::Keep(Keeping::NativeRetain),
        Reclaim::Delete if volume.is_static_provisioners() => left_to(Other::StaticProvisioner),
        Reclaim::Delete if volume.has_provisioner() => left_to(Other::Provisioner),
        Reclaim::Delete if volume.spec.host_path.is_some() => left_to(Other::Binder),
        Reclaim::Recycle if volume.has_stock_recycler() => left_to(Other::StockRecycler),
        unserved => Fate::Keep(Keeping::Unserved(unserved)),
    }
}

/// The opt-in that a native policy implies for a volume that is no agent's and has no `reclaim` annotation.
fn with_implied_opt_in(policy: Policy, facts: &Facts) -> Policy {
    let volume = facts.volume;
    let is_held = policy.undo_period.is_some();
    let class_recycles =
        Policy::of_class(facts.class).is_ok_and(|class| class.opt_in == Some(Reclaim::Recycle));
    // A deleted PV cannot get its provisioner's finalizer back, so Delete would leave the storage behind.
    let is_suspended = volume.spec.reclaim_policy == Reclaim::Retain
        && (volume.release().is_some() || volume.metadata.is_terminating());
    let with = |opt_in| Policy { opt_in: Some(opt_in), ..policy };
    match volume.native_policy() {
        // No class can have the native policy Recycle, so such a PV was not changed against its class.
        Reclaim::Recycle if class_recycles || (is_held && volume.has_stock_recycler()) => {
            with(Reclaim::Recycle)
        }
        Reclaim::Delete if is_held && volume.has_provisioner() => with(Reclaim::Delete),
        // Holystone switched it to Retain, and nothing says for how long, so an admin must end the hold.
        Reclaim::Delete if is_suspended && volume.has_provisioner() => {
            Policy { undo_period: Some(UndoPeriod::Forever), ..with(Reclaim::Delete) }
        }
        // Without its finalizer, a PV that is deleted together with its class would go neither erased nor restorable.
        _ => match Promise::lost_opt_in(facts) {
            Some(opt_in) => Policy { undo_period: Some(UndoPeriod::Forever), ..with(opt_in) },
            None => policy,
        },
    }
}

/// What a volume under [`Fate::Hold`] waits for.
pub fn held(volume: &Volume, until: Option<Timestamp>) -> Wait {
    let how_long = until.map_or("with no end".to_owned(), |end| format!("until {end:.0}"));
    let end_it = format!("to erase it now, run: holystone reclaim {}", volume.name());
    let has_begun = ReleaseState::stored(volume)
        .is_ok_and(|stored| stored.is_some_and(|release| release.erase_started_at.is_some()));
    Reason::Held.wait(match volume.claim() {
        Some(ClaimRef { namespace, name, .. }) if !has_begun => format!(
            "held {how_long}; to undo the deletion, run: holystone restore -n {namespace} {name}; {end_it}"
        ),
        _ => format!("held {how_long}, but erasing had begun, so it cannot be restored; {end_it}"),
    })
}

impl Fate {
    /// How Holystone has the data destroyed, now or after the hold.
    pub fn disposal(&self) -> Option<Disposal> {
        match self {
            Self::Hold { then, .. } | Self::Destroy(then) => Some(*then),
            _ => None,
        }
    }

    pub fn executor(&self) -> Option<Executor> {
        self.disposal().map(|disposal| disposal.by)
    }

    pub fn is_due(&self) -> bool {
        matches!(self, Self::Destroy(_))
    }
}
