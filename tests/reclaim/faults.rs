//! Controllers that are killed, doubled, paused or dry. The tests play the kubelet.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use holystone_api::names;
use holystone_lab::{Match, Moment, consistently, eventually, free_port, http_get};
use holystone_runtime::lease::Election;
use holystone_runtime::{Client, ClientOptions};
use serde_json::json;

use crate::common::{Objects, has_finalizer, manifests, text};
use crate::hand_back::is_destroyed;
use crate::provisioner::Provisioner;
use crate::support::{ERASED, FAILED, Lab, native_policy, nudge, recycle, recycle_after};

pub async fn a_dry_run_writes_nothing(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("dry", "Retain", recycle())).await?;
    tenancy.claim.patch(json!({ "metadata": { "finalizers": null } })).await?;
    tenancy.claim.delete().await?;
    tenancy.volume.until_phase("Released").await?;
    let before = lab.proxy.requests(&Match::writes()).len();
    let controller = lab.start(&["--dry-run", "--leader-elect=true"])?;
    controller.wait_for_log(names::RELEASE).await?;
    controller.terminate().await?;
    ensure!(lab.proxy.requests(&Match::writes()).len() == before);
    tenancy.volume.annotate(names::RECLAIM, None).await.map(drop)
}

pub async fn a_crash_after_every_write_loses_nothing(lab: Lab) -> Result<()> {
    let mut crashes = 0;
    let crash_loop = async {
        let mut allowed = 1;
        loop {
            let stop = lab.proxy.stop_at(
                Match::writes().except_resource("events"),
                allowed,
                Moment::After,
            );
            let controller = lab.start(&[])?;
            // A record is created again after a crash, which changes nothing and so is no step forward.
            allowed = if stop.reached().await?.resource() == "erasurerecords" { 2 } else { 1 };
            controller.kill().await?;
            crashes += 1;
        }
    };
    let recycled = async {
        let tenancy = lab.rent(lab.volume("crash", "Delete", recycle_after("1s"))).await?;
        let rival = tenancy.rival().await?;
        tenancy.hold().await?;
        eventually("a pod, with the volume closed meanwhile", async || {
            nudge(&rival).await?;
            tenancy.pod.get().await
        })
        .await?;
        ensure!(rival.get().await?["status"]["phase"] == "Pending");
        tenancy.end_pod(ERASED).await?;
        lab.tenancy(rival).await?;
        ensure!(tenancy.outcomes().await? == ["Erased"]);
        tenancy.is_cleaned_up().await
    };
    let cloud = Provisioner::new(&lab, "1s").await?;
    let handed_back = cloud.during(async {
        let tenancy = cloud.rent("data").await?;
        tenancy
            .volume
            .until("to be seen", |volume| has_finalizer(volume, names::RECLAIM_FINALIZER))
            .await?;
        tenancy.claim.until_guarded().await?;
        tenancy.volume.delete().await?;
        tenancy.claim.delete().await?;
        eventually("the deletion", async || is_destroyed(&cloud, &tenancy).await).await
    });
    tokio::select! {
        result = crash_loop => result,
        result = async { recycled.await?; handed_back.await } => result,
    }?;
    ensure!(crashes > 20, "only {crashes} crashes");
    Ok(())
}

pub async fn a_second_replica_finishes_what_a_killed_leader_began(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("leader", "Retain", recycle())).await?;
    let start = || lab.start(&["--leader-elect=true", "--leader-elect-lease-duration=6s"]);
    let leader = start()?;
    leader.wait_for_log("leading as").await?;
    let follower = start()?;
    follower.wait_for_log("waiting for the lease").await?;
    tenancy.claim.delete().await?;
    tenancy.until_pod().await?;
    ensure!(!follower.log().contains("leading as"));
    leader.kill().await?;
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await?;
    ensure!(follower.log().contains("leading as") && tenancy.outcomes().await? == ["Erased"]);
    Ok(())
}

pub async fn the_controller_outlasts_outages_at_its_start_and_as_leader(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("outage", "Retain", recycle())).await?;
    let (port, outage) = (free_port()?, lab.proxy.reject(Match::any(), 503));
    let listen = format!("--listen-address=127.0.0.1:{port}");
    let lease = ["--leader-elect-resource-name=outage", "--leader-elect-lease-duration=6s"];
    let controller = lab.start(&["--leader-elect=true", lease[0], lease[1], &listen])?;
    outage.reached().await?;
    drop(outage);
    tenancy.volume.until("to be guarded", |it| has_finalizer(it, names::RECLAIM_FINALIZER)).await?;

    // Only the lease is out of reach, so a controller that went on would get its writes through.
    let outage = lab.proxy.reject(Match::any().resource("leases"), 503);
    controller.wait_for_log("lost the lease").await?;
    tenancy.claim.delete().await?;
    consistently(Duration::from_secs(1), "nothing is done without the lease", async || {
        ensure!(tenancy.claim.find().await?.is_some());
        ensure!(http_get(port, "/healthz").await?.status == 200);
        Ok(())
    })
    .await?;

    drop(outage);
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await?;
    let metrics = http_get(port, "/metrics").await?.body;
    ensure!(metrics.matches("# TYPE holystone_reclaim_steps ").count() == 1, "{metrics}");
    Ok(())
}

pub async fn work_that_blocks_its_thread_keeps_the_lease(lab: Lab) -> Result<()> {
    let lease = lab.cluster.object("Lease", &lab.namespace, "blocked");
    let (kubeconfig, namespace) = (Some(lab.proxy.kubeconfig().to_owned()), lab.namespace.clone());
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let lead = async move {
        let client = Client::connect(ClientOptions { kubeconfig, ..Default::default() }).await?;
        let mut election = Election::new(&client, &namespace, "blocked", Duration::from_secs(6));
        anyhow::Ok(election.lead(async move { blocked.recv() }).await??)
    };
    let leader = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(lead)
    });
    let mut last = json!(null);
    for _ in 0..3 {
        let renewed = lease.until("to be renewed", |it| it["spec"]["renewTime"] != last).await?;
        last = renewed["spec"]["renewTime"].clone();
    }
    unblock.send(())?;
    leader.await?
}

pub async fn a_pause_stops_a_running_erasure_until_resume(lab: Lab) -> Result<()> {
    let _controller = lab.start(&[])?;
    let running = lab.rent(lab.volume("running", "Retain", recycle())).await?;
    let later = lab.rent(lab.volume("later", "Retain", recycle())).await?;
    running.claim.delete().await?;
    running.until_pod().await?;
    lab.holystone(&["pause", "--reason=audit"]).run().await?;
    later.claim.delete().await?;
    for tenancy in [&running, &later] {
        tenancy.volume.until_event("Paused", "audit").await?;
        tenancy.is_cleaned_up().await?;
    }
    lab.holystone(&["resume"]).run().await?;
    for tenancy in [&running, &later] {
        tenancy.end_pod(ERASED).await?;
        tenancy.until_recycled().await?;
    }
    ensure!(
        running.outcomes().await? == ["Abandoned", "Erased"]
            && later.outcomes().await? == ["Erased"]
    );
    Ok(())
}

pub async fn a_hold_outlasts_its_namespace_and_the_controller(lab: Lab) -> Result<()> {
    let cloud = Provisioner::new(&lab, "1h").await?;
    let test = async {
        let controller = lab.start(&[])?;
        let tenancies = [cloud.rent("data").await?, cloud.rent("logs").await?];
        try_join_all(tenancies.iter().map(|tenancy| tenancy.claim.until_guarded())).await?;
        controller.kill().await?;
        let namespace = lab.cluster.object("Namespace", "", &tenancies[0].claim.namespace);
        namespace.delete().await?;
        for tenancy in &tenancies {
            tenancy
                .claim
                .until("to be deleted", |claim| claim["metadata"]["deletionTimestamp"].is_string())
                .await?;
            // As the stock controller would.
            tenancy
                .claim
                .patch(json!({ "metadata": { "finalizers": [names::UNDO_FINALIZER] } }))
                .await?;
        }

        let controller = lab.start(&[])?;
        try_join_all(tenancies.iter().map(|tenancy| tenancy.volume.until_event("Held", "until")))
            .await?;
        let list = tenancies[0].restore(&["--list"]);
        let deadlines = list.run().await?;
        controller.kill().await?;
        let _controller = lab.start(&[])?;
        namespace.until_gone().await?;
        ensure!(deadlines.lines().count() == 3 && list.run().await? == deadlines, "{deadlines}");
        tenancies[0].restore(&["--all"]).run().await?;
        for tenancy in &tenancies {
            tenancy.is_bound_to(&tenancy.claim.name).await?;
            ensure!(
                cloud.has_disk(tenancy) && native_policy(&tenancy.volume.get().await?) == "Delete"
            );
        }
        Ok(())
    };
    cloud.during(test).await
}

pub async fn deadlines_and_counts_survive_a_restart(lab: Lab) -> Result<()> {
    let template = lab.cluster.temp_dir()?.join("pod.yaml");
    std::fs::write(
        &template,
        "spec:\n  containers:\n  - image: eraser:1\n    resources: {limits: {memory: 64Mi}}\n",
    )?;
    let controller = lab
        .start(&["--retry-delay=1h", &format!("--recycler-pod-template={}", template.display())])?;
    let tenancy = lab.rent(lab.volume("restart", "Retain", recycle())).await?;
    tenancy.claim.delete().await?;
    let container = tenancy.until_pod().await?["spec"]["containers"][0].take();
    ensure!(
        container["image"] == "eraser:1" && container["resources"]["limits"]["memory"] == "64Mi",
        "{container}"
    );
    tenancy.end_pod(FAILED).await?;
    tenancy.volume.until_event("BackOff", "disk on fire").await?;
    controller.kill().await?;

    let _controller = lab.start(&["--recycler-start-timeout=1s", "--record-max-count=1"])?;
    consistently(Duration::from_secs(1), "the back-off holds", async || {
        tenancy.is_cleaned_up().await
    })
    .await?;
    tenancy.reclaim().await?;
    let failed = tenancy.volume.until_phase("Failed").await?;
    ensure!(
        text(&failed["status"]["message"]).contains("within --recycler-start-timeout"),
        "{failed}"
    );
    tenancy.is_cleaned_up().await?;
    eventually("records to be pruned", async || {
        ensure!(lab.cluster.list("ErasureRecord", "").await?.len() == 1);
        Ok(())
    })
    .await
}

pub async fn recyclers_are_bounded_and_lost_volumes_take_none(lab: Lab) -> Result<()> {
    let lost = stream::iter(0..200).map(async |index| {
        let name = format!("lost-{index}");
        let mut volume = manifests::local_volume(&name, "lost", "gone", &format!("/mnt/{name}"));
        volume["metadata"]["annotations"] = recycle();
        volume["spec"]["claimRef"] = json!({ "namespace": "gone", "name": name, "uid": name });
        lab.cluster.create(volume).await.map(drop)
    });
    lost.buffer_unordered(8).try_collect::<()>().await?;
    let port = free_port()?;
    let _controller =
        lab.start(&["--max-recyclers=1", &format!("--listen-address=127.0.0.1:{port}")])?;
    let first = lab.rent(lab.volume("first", "Retain", recycle())).await?;
    let second = lab.rent(lab.volume("second", "Retain", recycle())).await?;
    first.claim.delete().await?;
    first.until_pod().await?;
    second.claim.delete().await?;
    second.volume.until_event("Queued", "--max-recyclers").await?;
    second.is_cleaned_up().await?;
    for tenancy in [&first, &second] {
        tenancy.end_pod(ERASED).await?;
        tenancy.until_recycled().await?;
    }
    let failed =
        lab.cluster.object("PersistentVolume", "", "lost-199").until_phase("Failed").await?;
    ensure!(text(&failed["status"]["message"]).contains("no node matches"), "{failed}");
    eventually("the metrics", async || {
        let metrics = http_get(port, "/metrics").await?.body;
        ensure!(
            metrics.contains("holystone_reclaim_steps_total{reason=\"VolumeRecycled\"} 2"),
            "{metrics}"
        );
        ensure!(
            metrics.contains("holystone_reclaim_waiting_volumes{reason=\"ReclaimFailed\"} 20"),
            "{metrics}"
        );
        Ok(())
    })
    .await
}
