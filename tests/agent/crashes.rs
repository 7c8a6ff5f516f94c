//! The agent killed, blind or away.

use anyhow::{Result, ensure};
use futures::future::{Either, select};
use holystone_lab::{Cluster, Match, Moment, eventually};
use serde_json::{Value, json};

use crate::common::text;
use crate::releasing::occupied;

/// Kills the agent just before, and just after, each write of a whole cycle.
pub async fn a_kill_at_any_write_loses_nothing_and_leaks_nothing(cluster: Cluster) -> Result<()> {
    let (before, after) = tokio::try_join!(
        kill_at_each_write(&cluster, Moment::Before),
        kill_at_each_write(&cluster, Moment::After)
    )?;
    assert!(before.min(after) >= 8, "only {before} and {after} writes were reached");
    Ok(())
}

async fn kill_at_each_write(cluster: &Cluster, moment: Moment) -> Result<usize> {
    let (site, mut agent, mut tenant) = occupied(cluster, "Delete").await?;
    let proxy = cluster.proxy().await?;
    for nth in 1.. {
        agent.kill().await?;
        tenant.leave().await?;
        tenant.volume.until_phase("Released").await?;
        let stop = proxy.stop_at(Match::writes().except_resource("events"), nth, moment);
        let doomed = site.command().kubeconfig(proxy.kubeconfig()).spawn("doomed")?;
        let settled = async {
            site.until_offered("a").await?;
            site.disk("a")
                .await?
                .until("to settle", |disk| disk["status"]["availableSince"].is_string())
                .await
        };
        match select(Box::pin(stop.reached()), Box::pin(settled)).await {
            Either::Left((reached, _)) => drop(reached?),
            Either::Right((settled, _)) => return settled.map(|_| nth - 1),
        }
        doomed.kill().await?;
        drop(stop);
        let erased = site.records("a", "Erased").await?.len();
        assert!(
            site.is_empty("a")? || (site.on_offer("a").await?.is_none() && erased < nth),
            "dirty after write {nth}"
        );

        agent = site.start()?;
        site.until_offered("a").await?;
        assert!(site.is_empty("a")?, "offered dirty after write {nth}");
        assert_eq!(site.records("a", "Erased").await?.len(), nth, "one record a release");
        let chain = format!(
            "/apis/holystone.dev/v1alpha1/recordchains?labelSelector=holystone.dev/node={}",
            site.node_name
        );
        let chain = cluster.get(&chain).await?["items"][0]["spec"].take();
        let head: Value = serde_json::from_str(text(&chain["head"]["text"]))?;
        assert!(
            head["last"] == nth && head["takenOverAt"].is_null() && chain["pending"].is_null(),
            "{chain}"
        );
        tenant = site.claim_and_write("a").await?;
    }
    Ok(0)
}

pub async fn a_stale_cache_erases_nothing(cluster: Cluster) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    site.annotate_class("undo-period", Some("1h")).await?;
    tenant.leave().await?;
    site.until_state("a", "Held").await?;
    agent.kill().await?;

    let proxy = cluster.proxy().await?;
    let _blind = proxy.hold_watches("persistentvolumes");
    let _agent = site.command().kubeconfig(proxy.kubeconfig()).spawn("agent")?;
    eventually("the agent's watch", async || {
        ensure!(!proxy.requests(&Match::watches().resource("persistentvolumes")).is_empty());
        Ok(())
    })
    .await?;
    let heir = site.bind(&tenant.volume.get().await?).await?;
    site.annotate_class("undo-period", Some("0s")).await?;
    let disk = site.disk("a").await?;
    disk.until("to know its new claim", |disk| disk["status"]["claim"]["uid"] == heir.claim_uid)
        .await?;
    assert!(site.has_marker("a") && site.records("a", "Erased").await?.is_empty());
    Ok(())
}

pub async fn a_claim_that_the_agent_never_saw_is_noticed(cluster: Cluster) -> Result<()> {
    let site = crate::site::Site::new(&cluster, crate::publishing::PLAIN).await?;
    let entries = ["reopened", "torn-out"];
    entries.into_iter().try_for_each(|entry| site.add_folder(entry))?;
    let agent = site.start()?;
    let mut offered_at = jiff::Timestamp::MIN;
    for entry in entries {
        let disk = site
            .disk(entry)
            .await?
            .until("to settle", |disk| disk["status"]["availableSince"].is_string())
            .await?;
        offered_at = offered_at.max(text(&disk["status"]["availableSince"]).parse()?);
    }
    agent.kill().await?;
    // Phases are stamped in whole seconds.
    eventually("the next second", async || {
        let _: () = ensure!(jiff::Timestamp::now().as_second() > offered_at.as_second());
        Ok(())
    })
    .await?;

    let mut tenants = Vec::new();
    for entry in entries {
        let tenant = site.bind(&site.until_offered(entry).await?).await?;
        site.write_marker(entry)?;
        tenant.leave().await?;
        tenant.volume.until_phase("Released").await?;
        tenants.push(tenant);
    }
    tenants[0].volume.patch(json!({ "spec": { "claimRef": null } })).await?;
    tenants[0].volume.until_phase("Available").await?;
    tenants[1].volume.delete().await?;
    tenants[1].volume.patch(json!({ "metadata": { "finalizers": null } })).await?;

    let _agent = site.start()?;
    for entry in entries {
        site.until_state(entry, "Quarantined").await?;
        assert!(site.on_offer(entry).await?.is_none() && site.has_marker(entry));
    }
    Ok(())
}
