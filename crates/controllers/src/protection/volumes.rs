//! `pv-protection`

use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::names::PV_PROTECTION;
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan, Write};
use holystone_runtime::{Context, Next};

pub fn plan(volume: &Volume) -> Plan {
    match (volume.metadata.is_terminating(), volume.metadata.has_finalizer(PV_PROTECTION)) {
        (false, false) => Plan::write(Write::add_finalizer(volume, PV_PROTECTION)),
        (true, true) if volume.status.phase == Phase::Bound => {
            let claim = volume.claim().map(|claim| claim.key()).unwrap_or_default();
            Plan::wait(Reason::InUse.wait(format!("it goes when its claim {claim} is deleted")))
        }
        (true, true) => Plan::write(Write::remove_finalizer(volume, PV_PROTECTION)),
        _ => Plan::default(),
    }
}

pub async fn run(context: &Context) -> anyhow::Result<()> {
    let volumes = context.cache::<Volume>();
    let queue = context.queue("pv-protection");
    let due = queue.clone();
    volumes.on_change(move |_, volume| {
        let unsettled = |volume: &&Volume| {
            volume.metadata.is_terminating() == volume.metadata.has_finalizer(PV_PROTECTION)
        };
        volume.filter(unsettled).inspect(|volume| due.add(volume.name()));
    });
    volumes.synced().await;
    let volumes = &volumes;
    let reconcile = |name: String| async move {
        // Bypasses the cache. The watch updates it, so decoding each reply as well would only cost time.
        for write in volumes.get(&name)?.map(|volume| plan(&volume).writes).unwrap_or_default() {
            context.client.write(&write).await?;
        }
        Ok(Next::OnChange)
    };
    queue.run(super::WRITERS, reconcile).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn volume(deleted: bool, finalizers: &[&str], phase: &str) -> Volume {
        let deleted = deleted.then_some("2026-01-01T00:00:00Z");
        let metadata =
            json!({ "name": "pv", "deletionTimestamp": deleted, "finalizers": finalizers });
        serde_json::from_value(json!({ "metadata": metadata, "status": { "phase": phase } }))
            .unwrap()
    }

    #[test]
    fn a_missing_finalizer_is_added_unless_the_volume_is_deleted() {
        let bare = volume(false, &["other"], "Available");
        assert_eq!(plan(&bare).writes, [Write::add_finalizer(&bare, PV_PROTECTION)]);
        assert_eq!(plan(&volume(true, &["other"], "Bound")), Plan::default());
        assert_eq!(plan(&volume(false, &[PV_PROTECTION], "Released")), Plan::default());
    }

    #[test]
    fn only_the_phase_bound_keeps_a_deleted_volume() {
        assert!(plan(&volume(true, &[PV_PROTECTION], "Bound")).writes.is_empty());
        for phase in ["Pending", "Available", "Released", "Failed"] {
            let unused = volume(true, &[PV_PROTECTION], phase);
            assert_eq!(plan(&unused).writes, [Write::remove_finalizer(&unused, PV_PROTECTION)]);
        }
    }
}
