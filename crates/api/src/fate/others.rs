//! Who, other than Holystone, acts on a volume's native policy.

use crate::kubernetes::Volume;
use crate::names;
use crate::policy::Reclaim;

impl Volume {
    /// Whether the policy Delete has a provisioner destroy the storage. A static CSI volume is matched by its driver.
    pub fn has_provisioner(&self) -> bool {
        let named = self.metadata.annotation(names::PROVISIONED_BY);
        named.is_some_and(|name| !name.is_empty() && name != names::NO_PROVISIONER)
            || (self.spec.csi.is_some() && self.native_policy() == Reclaim::Delete)
    }

    /// Whether the binder itself would scrub it, under its native policy.
    pub fn has_stock_recycler(&self) -> bool {
        self.native_policy() == Reclaim::Recycle
            && (self.spec.host_path.is_some() || self.spec.nfs.is_some())
    }

    /// Whether, under the policy that it has now, a provisioner or the binder destroys the data on release.
    pub fn is_destroyed_by_others(&self) -> bool {
        !self.is_agents()
            && match self.spec.reclaim_policy {
                Reclaim::Retain => false,
                Reclaim::Recycle => self.has_stock_recycler(),
                Reclaim::Delete => self.has_provisioner(),
            }
    }

    /// Whether only its provisioner may act on it: it is a running static provisioner's, its provisioner has been told
    /// to delete it, or it is the temporary copy of such a PV.
    pub fn is_out_of_reach(&self) -> bool {
        let meta = &self.metadata;
        self.is_static_provisioners()
            || meta.annotation(names::STANDS_IN_FOR).is_some()
            || self
                .claim()
                .is_some_and(|claim| meta.annotation(names::HANDED_BACK) == Some(&claim.uid))
    }

    /// Whether it was switched from Retain to Delete for its provisioner, and an admin has rebound it before that acted.
    /// Delete was not meant for the next claim's data.
    #[doc(hidden)]
    pub fn must_be_retained_again(&self) -> bool {
        self.metadata.annotation(names::WAS_RETAIN).is_some() && !self.is_out_of_reach()
    }

    pub(crate) fn is_static_provisioners(&self) -> bool {
        let provisioner = self.metadata.annotation(names::PROVISIONED_BY).unwrap_or_default();
        provisioner.starts_with(names::STATIC_PROVISIONER_PREFIX) && !self.is_agents()
    }
}
