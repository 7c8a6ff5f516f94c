//! A restore of etcd from an older backup.

use anyhow::Result;
use holystone_lab::{Cluster, Process};
use serde_json::json;

use crate::common::holystone;
use crate::publishing::PLAIN;
use crate::site::{Site, Tenant};

/// Disks named after what they are in the backup.
struct Scene {
    site: Site,
    agent: Process,
    held: Tenant,
    bound: Tenant,
}

impl Scene {
    async fn before_backup(cluster: &Cluster) -> Result<Self> {
        let site = Site::new(cluster, &format!("{PLAIN}, newDisks: erase")).await?;
        for entry in ["free", "held", "bound", "steady"] {
            site.add_folder(entry)?;
        }
        let agent = site.start()?;
        let (held, bound, _) = tokio::try_join!(
            site.claim_and_write("held"),
            site.claim_and_write("bound"),
            site.claim_and_write("steady")
        )?;
        held.volume.annotate("holystone.dev/undo-period", Some("1h")).await?;
        held.leave().await?;
        site.until_state("held", "Held").await?;
        site.until_offered("free").await?;
        Ok(Self { site, agent, held, bound })
    }

    async fn go_on(&self) -> Result<()> {
        let Self { site, held, bound, .. } = self;
        site.add_folder("absent")?;
        let restored = async {
            let restore = ["restore", "-n", &site.namespace, &held.claim.name, "--yes"];
            holystone(&site.cluster, &restore).run().await?;
            site.until_state("held", "Bound").await
        };
        let reused = async {
            bound.leave().await?;
            site.claim_and_write("bound").await
        };
        tokio::try_join!(
            restored,
            reused,
            site.claim_and_write("free"),
            site.claim_and_write("absent")
        )?;
        for entry in ["free", "held", "bound", "absent"] {
            site.until_in_journal(entry).await?;
        }
        Ok(())
    }

    async fn nothing_is_lost_or_offered(&self) -> Result<()> {
        let Self { site, held, bound, .. } = self;
        held.volume.annotate("holystone.dev/undo-period", Some("0s")).await?;
        for entry in ["free", "held", "absent"] {
            site.until_state(entry, "Quarantined").await?;
            assert!(site.has_marker(entry) && site.on_offer(entry).await?.is_none(), "{entry}");
        }
        let object = site.disk("held").await?;
        let uid = object.uid().await?;
        object.delete().await?;
        object.until("to be made again", |disk| disk["metadata"]["uid"] != uid).await?;
        site.until_state("held", "Quarantined").await?;
        bound.claim.until_event("UnexplainedData", "restored").await?;
        bound.leave().await?;
        site.until_state("bound", "Quarantined").await?;
        assert!(site.has_marker("bound"));
        let steady = site.disk("steady").await?.get().await?;
        assert_eq!(
            json!([steady["status"]["contents"], steady["status"]["waiting"]]),
            json!(["Used", null])
        );

        holystone(&site.cluster, &["restore", "-n", &site.namespace, &held.claim.name, "--yes"])
            .run()
            .await?;
        site.until_state("held", "Bound").await?;
        site.decide("erase --yes", "free").await?;
        site.until_offered("free").await?;
        assert!(site.has_marker("held") && site.is_empty("free")?);
        Ok(())
    }
}

pub async fn a_restore_is_noticed_by_a_running_agent_and_by_a_new_one(
    cluster: Cluster,
) -> Result<()> {
    let (running, restarted) =
        tokio::try_join!(Scene::before_backup(&cluster), Scene::before_backup(&cluster))?;
    let backup = cluster.back_up_etcd().await?;
    cluster.restart_controller_manager(&[]).await?;
    tokio::try_join!(running.go_on(), restarted.go_on())?;

    restarted.agent.kill().await?;
    cluster.restore_etcd(&backup).await?;
    let _agent = restarted.site.start()?;
    cluster.restart_controller_manager(&[]).await?;
    tokio::try_join!(running.nothing_is_lost_or_offered(), restarted.nothing_is_lost_or_offered())?;
    Ok(())
}
