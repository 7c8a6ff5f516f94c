//! A volume's fate as an admin is told it.

use jiff::Timestamp;

use super::{Facts, Fate, Other, fate};
use crate::kubernetes::Claim;
use crate::names;
use crate::policy::Reclaim;

/// [`fate`], unless something else destroys the data before Holystone can switch the PV to Retain. That is so if the
/// PV has been released under a policy that destroys, or if its `claim` can go without waiting for Holystone.
pub fn forecast(facts: &Facts, claim: Option<&Claim>, now: Timestamp) -> Fate {
    let (volume, decided) = (facts.volume, fate(facts, now));
    let is_guarded = claim.is_some_and(|claim| claim.metadata.has_finalizer(names::UNDO_FINALIZER));
    if is_guarded || facts.is_agents() || matches!(decided, Fate::LeftToOthers { .. }) {
        return decided;
    }
    let to = match volume.spec.reclaim_policy {
        Reclaim::Recycle if volume.has_stock_recycler() => Other::StockRecycler,
        Reclaim::Delete if volume.has_provisioner() => Other::Provisioner,
        Reclaim::Delete if volume.spec.host_path.is_some() => Other::Binder,
        _ => return decided,
    };
    Fate::LeftToOthers { to, opted_in: true }
}
