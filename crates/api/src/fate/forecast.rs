//! A volume's fate as an admin is told it.

use jiff::Timestamp;

use super::{Facts, Fate, Other, fate};
use crate::kubernetes::{Claim, Phase};
use crate::names;
use crate::policy::Reclaim;

/// [`fate`], unless something else destroys the data before Holystone can switch the PV to Retain. That is so if the
/// PV has been released under a policy that destroys, or if its `claim` can go without waiting for Holystone.
pub fn forecast(facts: &Facts, claim: Option<&Claim>, now: Timestamp) -> Fate {
    let (volume, decided) = (facts.volume, fate(facts, now));
    // A suspended policy is not put back under a claim that is leaving.
    if matches!(decided, Fate::LeftToOthers { opted_in: false, .. })
        && volume.spec.reclaim_policy == Reclaim::Retain
        && claim.is_some_and(|claim| claim.metadata.is_terminating())
    {
        let mut released = volume.clone();
        released.status.phase = Phase::Released;
        return fate(&facts.of_copy(&released), now);
    }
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::kubernetes::Volume;

    #[test]
    fn a_volume_that_is_still_switched_to_retain_when_its_claim_leaves_is_held() {
        let annotations = json!({
            names::PROVISIONED_BY: "csi.example.com", names::SUSPENDED_POLICY: r#"{"policy":"Delete"}"#,
        });
        let volume: Volume = from_value(json!({
            "metadata": { "name": "pv", "annotations": annotations },
            "spec": {
                "persistentVolumeReclaimPolicy": "Retain", "claimRef": { "name": "a", "uid": "c1" },
                "csi": { "driver": "csi.example.com", "volumeHandle": "v1" },
            },
            "status": { "phase": "Bound" },
        }))
        .unwrap();
        let with = |metadata| {
            let claim: Claim = from_value(json!({ "metadata": metadata })).unwrap();
            forecast(&Facts::new(&volume, None), Some(&claim), Timestamp::UNIX_EPOCH)
        };
        assert!(matches!(with(json!({})), Fate::LeftToOthers { .. }));
        let leaving = with(json!({ "deletionTimestamp": Timestamp::UNIX_EPOCH }));
        assert!(matches!(leaving, Fate::Hold { until: None, .. }), "{leaving:?}");
    }
}
