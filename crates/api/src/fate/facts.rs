//! What a volume's fate is read from, and what must be in place for that fate to hold.

use jiff::Timestamp;

use super::promise::Promise;
use super::{Executor, Fate, fate, with_implied_opt_in};
use crate::disk::{Contents, DecidedAction, LocalDisk};
use crate::kubernetes::{ClaimRef, Class, Volume};
use crate::policy::{EraseMethod, InvalidPolicy, Policy, Reclaim, Treatment, UndoPeriod};
use crate::reason::Reason;
use crate::recycling::Recycling;
use crate::release::ReleaseState;
use crate::{Wait, names};

/// All that a volume's fate depends on.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub(super) volume: &'a Volume,
    pub(super) class: Option<&'a Class>,
    disk: Option<&'a LocalDisk>,
    pub(super) erase_ordered: bool,
    pub(super) released_at: Option<Timestamp>,
}

impl<'a> Facts<'a> {
    /// `class` is `None` only if it is known not to exist.
    pub fn new(volume: &'a Volume, class: Option<&'a Class>) -> Self {
        Self { volume, class, disk: None, erase_ordered: false, released_at: None }
    }

    /// An agent's `LocalDisk` can be abandoned or quarantined, and can carry an order of `holystone disk erase`.
    pub fn with_disk(self, disk: Option<&'a LocalDisk>) -> Self {
        let release = self.volume.release();
        let erase_ordered = disk.zip(release).is_some_and(|(disk, release)| {
            let decided = disk.spec.decision.as_ref().is_some_and(|decision| {
                decision.action == DecidedAction::Erase && decision.claim_uid == release.claim_uid
            });
            let begun = disk.status.erasure.as_ref().filter(|erasure| erasure.ordered);
            decided || begun.is_some_and(|erasure| erasure.release == Some(release))
        });
        Self { disk, ..self }.with_erase_order(erase_ordered)
    }

    pub(super) fn of_copy(self, volume: &'a Volume) -> Self {
        Self { volume, ..self }
    }

    /// Overrules what the `LocalDisk` says of `holystone disk erase`.
    pub fn with_erase_order(self, ordered: bool) -> Self {
        Self { erase_ordered: ordered && self.is_agents(), ..self }
    }

    /// When the release counts from if nobody has noted it, as on a node that is gone.
    pub fn released_at(self, time: Timestamp) -> Self {
        Self { released_at: Some(time), ..self }
    }

    /// Whether Holystone has a part in the volume's release, be it only to keep others from destroying the data.
    pub(crate) fn is_managed(&self) -> bool {
        if self.is_agents() || self.volume.is_out_of_reach() {
            return self.is_agents();
        }
        self.is_abandoned() || self.policy().map_or(true, |policy| policy.opt_in.is_some())
    }

    /// Whether its claim needs [`names::UNDO_FINALIZER`], so that it is described and its PV made safe before it goes.
    pub fn guards_claim(&self) -> bool {
        if !self.is_agents() && self.volume.is_out_of_reach() {
            return false;
        }
        let must_switch = self.is_managed()
            && !self.is_agents()
            && self.volume.native_policy() != Reclaim::Retain
            && !self.is_suspended_while_bound();
        must_switch || self.policy().map_or(true, |policy| policy.undo_period.is_some())
    }

    /// The stock recycler would race Holystone at the release, so such a volume is Retain all the time.
    pub fn is_suspended_while_bound(&self) -> bool {
        self.volume.has_stock_recycler() && self.is_managed()
    }

    /// Whether a PV that was switched to Retain stays so under a new claim. A deleted one has lost its provisioner's
    /// finalizer, and with Delete and no opt-in it would go without its storage.
    #[doc(hidden)]
    pub fn must_stay_suspended(&self, now: Timestamp) -> bool {
        if self.is_suspended_while_bound() {
            return true;
        }
        if !self.volume.metadata.is_terminating() {
            return false;
        }
        let Fate::Hold { until: None, then } = fate(self, now) else { return false };
        then.by == Executor::Provisioner
    }

    /// Whether the PV must say Retain once it is released. An agent's must while its data is kept, because a static
    /// provisioner that is started in the agent's place erases every released PV that says Delete.
    pub fn is_suspended_on_release(&self, now: Timestamp) -> bool {
        if self.is_agents() {
            self.volume.native_policy() == Reclaim::Delete && !fate(self, now).is_due()
        } else {
            self.is_managed()
        }
    }

    /// The undo period in force.
    pub fn undo_period(&self) -> Result<Option<UndoPeriod>, InvalidPolicy> {
        Ok(self.policy()?.undo_period)
    }

    /// The erase method that annotations ask for.
    pub fn erase_method(&self) -> Result<Option<EraseMethod>, InvalidPolicy> {
        Ok(self.policy()?.erase_method)
    }

    /// What they ask for besides.
    pub fn treatment(&self) -> Result<Treatment, InvalidPolicy> {
        Promise::treatment(self)
    }

    pub(crate) fn policy(&self) -> Result<Policy, InvalidPolicy> {
        self.treatment()?;
        let policy = Promise::uphold(self, Policy::stated(self.volume, self.class)?)?;
        let is_settled = policy.opt_in.is_some() || self.is_agents();
        Ok(if is_settled { policy } else { with_implied_opt_in(policy, self) })
    }

    pub fn is_agents(&self) -> bool {
        self.volume.is_agents()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.volume.metadata.annotation(names::ABANDONED).is_some()
            || self.disk.is_some_and(|disk| disk.metadata.annotation(names::ABANDONED).is_some())
    }

    /// Whether the PV names a claim whose data the disk may not hold, as after a restore of etcd.
    pub fn is_claim_outdated(&self) -> bool {
        self.disk.zip(self.volume.claim()).is_some_and(|(disk, claim)| {
            disk.status.contents == Contents::Unexplained
                && disk.metadata.annotation(names::CLAIM_IN_BACKUP) == Some(&claim.uid)
        })
    }

    pub(super) fn has_promise(&self) -> bool {
        matches!(Promise::stored(self), Ok(Some(_)))
    }

    fn recycling(&self) -> Option<Recycling> {
        Recycling::stored(self.volume).ok().flatten()
    }

    /// A recycler pod has emptied it, so nothing is left to hold.
    pub(super) fn is_erased(&self) -> bool {
        self.recycling().is_some_and(|state| state.erased)
    }

    /// The claim whose data it holds. While a recycler pod runs, `claimRef` names a temporary claim instead.
    pub(super) fn tenant(&self) -> Option<ClaimRef> {
        self.recycling().map(|state| state.claim).or_else(|| self.volume.claim().cloned())
    }

    pub(super) fn is_released(&self) -> bool {
        self.volume.release().is_some() || self.recycling().is_some()
    }

    /// What has been noted of the current release.
    pub(super) fn release(&self) -> Result<Option<ReleaseState>, Wait> {
        let Some(tenant) = self.tenant().filter(|_| self.is_released()) else { return Ok(None) };
        let reason = if self.is_agents() { Reason::InvalidPolicy } else { Reason::InvalidState };
        if !self.is_agents() {
            Recycling::stored(self.volume).map_err(|error| reason.wait(error.to_string()))?;
        }
        ReleaseState::stored_for(self.volume, &tenant.uid)
            .map_err(|error| reason.wait(error.to_string()))
    }
}
