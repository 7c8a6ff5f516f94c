//! Cleanup Jobs, run by a real kubelet.

use anyhow::{Context, Result};
use holystone_lab::{BUSYBOX_IMAGE, HOLYSTONE_IMAGE, Image, MIB, Process, eventually};
use serde_json::{Value, json};

use crate::common::{self, Handle, Objects, holystone, text};
use crate::devices::BLOCK;
use crate::site::{MARKERS, Site, Tenant, mark, markers_left};
use crate::{JOB_NODE, Machines};

fn start(site: &Site) -> Result<Process> {
    site.config.set("useJobForCleaning", "yes")?;
    site.config.set("jobBackoffLimit", "0")?;
    site.command().env("JOB_CONTAINER_IMAGE", HOLYSTONE_IMAGE).spawn("agent")
}

fn job_of(site: &Site, tenant: &Tenant) -> Handle {
    site.cluster.object("Job", &site.namespace, &format!("cleanup-{}", tenant.volume.name))
}

pub async fn a_job_erases_a_device_and_a_filesystem_across_a_restart(
    machines: Machines,
) -> Result<()> {
    let (site, _turn) = machines.site(JOB_NODE, "").await?;
    site.config.set("jobTolerations", "[{key: extra, operator: Exists}]")?;
    let device = site.add_device("device", 16 * MIB).await?;
    site.add_mount("mount").await?;
    let agent = start(&site)?;
    let tenants = [site.claim("device").await?, site.claim_and_write("mount").await?];
    mark(&device)?;
    // Until the kubelet is back, the Jobs exist but cannot have run.
    site.host()?.stop_kubelet().await?;
    let mut jobs = Vec::new();
    for tenant in &tenants {
        tenant.leave().await?;
        jobs.push(job_of(&site, tenant).until("to exist", |_| true).await?);
    }
    agent.kill().await?;
    site.host()?.restart_kubelet().await?;

    for ((job, tenant), (entry, variable)) in jobs
        .iter()
        .zip(&tenants)
        .zip([("device", "LOCAL_PV_BLKDEVICE"), ("mount", "LOCAL_PV_FILESYSTEM")])
    {
        let (pod, labels) = (
            &job["spec"]["template"]["spec"],
            json!({ "kubernetes.io/hostname": JOB_NODE, "pv": tenant.volume.name, "pvuuid": tenant.volume_uid }),
        );
        assert_eq!(
            (&job["metadata"]["labels"], &job["metadata"]["annotations"]["device"]),
            (&labels, &json!(site.path(entry)))
        );
        assert_eq!(
            pod["containers"][0]["env"],
            json!([{ "name": variable, "value": site.path(entry) }])
        );
        assert_eq!(
            (&pod["containers"][0]["name"], &pod["tolerations"][0]["key"]),
            (&json!("cleaner"), &json!("extra"))
        );
        job_of(&site, tenant).until("to succeed", |job| job["status"]["succeeded"] == 1).await?;
    }
    // Turning Jobs off meanwhile must not bring a second eraser.
    site.config.set("useJobForCleaning", "no")?;
    let _agent = site.start()?;
    for ((job, tenant), (entry, check)) in
        jobs.iter().zip(&tenants).zip([("device", "sampled"), ("mount", "empty")])
    {
        site.until_offered(entry).await?;
        let record = site.record(entry, "Erased").await?;
        let time = |value: &Value| text(value).parse::<jiff::Timestamp>();
        assert_eq!(
            time(&record["startedAt"])?,
            time(&job["metadata"]["annotations"]["start-time"])?
        );
        assert!(
            job_of(&site, tenant).find().await?.is_none()
                && (record["check"] == check || record["check"] == "full"),
            "{record}"
        );
    }
    assert!(
        markers_left(&device)? == 0
            && site.is_empty("mount")?
            && site.cluster.list("Pod", &site.namespace).await?.is_empty()
    );
    Ok(())
}

pub async fn a_failed_job_blocks_the_disk_until_a_retry(machines: Machines) -> Result<()> {
    let script = "test -e /mnt/*/permit || { echo no permit; exit 3; }; dd if=/dev/zero of=$LOCAL_PV_BLKDEVICE bs=1M count=$(echo 16) conv=fsync";
    let (site, _turn) = machines
        .site(
            JOB_NODE,
            &format!("{BLOCK}, namePattern: a, blockCleanerCommand: [sh, -c, '{script}']"),
        )
        .await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    let _agent = start(&site)?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    tenant.leave().await?;
    tenant
        .volume
        .until_event("VolumeFailedDelete", "no permit; to try again, delete the Job")
        .await?;
    let job = job_of(&site, &tenant);
    let first = job.uid().await?;
    assert!(
        text(&site.record("a", "Failed").await?["message"]).contains("no permit")
            && markers_left(&disk)? == MARKERS
    );

    job.delete().await?;
    job.until("to fail again", |job| {
        job["metadata"]["uid"] != first && job["status"]["failed"] == 1
    })
    .await?;
    site.disk("a")
        .await?
        .until("to count it", |disk| disk["status"]["erasure"]["failure"]["count"] == 2)
        .await?;
    std::fs::write(site.file("permit"), "")?;
    holystone(&site.cluster, &["reclaim", &tenant.volume.name]).run().await?;
    site.until_offered("a").await?;
    assert_eq!((markers_left(&disk)?, site.records("a", "Failed").await?.len()), (0, 2));
    Ok(())
}

pub async fn only_this_releases_job_is_believed(machines: Machines) -> Result<()> {
    let (site, _turn) = machines.site(JOB_NODE, BLOCK).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    let agent = start(&site)?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    agent.terminate().await?;
    // The right name, node and PV UID, but an earlier claim's release.
    let release = json!({ "volumeUID": tenant.volume_uid, "claimUID": "earlier", "releasedAt": "2020-01-01T00:00:00Z" });
    let pod = json!({ "nodeName": crate::POD_NODE, "restartPolicy": "Never", "containers": [{ "name": "c", "image": BUSYBOX_IMAGE, "command": ["true"] }] });
    let metadata = json!({
        "namespace": site.namespace,
        "name": job_of(&site, &tenant).name,
        "labels": { "kubernetes.io/hostname": JOB_NODE, "pvuuid": tenant.volume_uid },
        "annotations": { "holystone.dev/release": release.to_string() },
    });
    let stale = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": { "template": { "spec": pod } } });
    site.cluster
        .create(stale)
        .await?
        .until("to succeed", |job| job["status"]["succeeded"] == 1)
        .await?;
    tenant.leave().await?;
    tenant.volume.until_phase("Released").await?;
    let _agent = start(&site)?;
    site.until_offered("a").await?;
    assert_eq!(markers_left(&disk)?, 0);
    Ok(())
}

pub async fn a_job_that_cannot_start_says_why_and_checks_identity_when_it_does(
    machines: Machines,
) -> Result<()> {
    let (site, _turn) = machines.site(JOB_NODE, BLOCK).await?;
    let (disk, other) = (site.add_device("a", 16 * MIB).await?, site.cluster.disk(16 * MIB).await?);
    let namespace = site.cluster.object("Namespace", "", &site.namespace);
    let enforce = |level: &str| json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": level } } });
    namespace.patch(enforce("baseline")).await?;
    let agent = start(&site)?;
    let tenant = site.claim("a").await?;
    mark(&disk).and(mark(&other))?;
    tenant.leave().await?;
    tenant.volume.until_event("JobInTrouble", "violates PodSecurity").await?;

    agent.kill().await?;
    site.host()?.link(&other, site.path("a")).await?;
    namespace.patch(enforce("privileged")).await?;
    job_of(&site, &tenant)
        .until("to fail", |job| job["status"]["conditions"].to_string().contains("\"Failed\""))
        .await?;
    assert_eq!((markers_left(&disk)?, markers_left(&other)?), (MARKERS, MARKERS));
    site.host()?.link(&disk, site.path("a")).await?;
    let _agent = start(&site)?;
    site.until_waiting("a", "VolumeFailedDelete", "expected the disk").await?;
    std::fs::remove_file(site.file("a"))?;
    Ok(())
}

pub async fn a_replaced_disk_leaves_its_successors_job_alone(machines: Machines) -> Result<()> {
    let (site, _turn) = machines.site(JOB_NODE, BLOCK).await?;
    site.add_device("a", 16 * MIB).await?;
    let _agent = start(&site)?;
    site.until_offered("a").await?;
    std::fs::remove_file(site.file("a"))?;
    site.until_state("a", "Missing").await?;
    let successor = site.add_device("a", 32 * MIB).await?;
    let sized = async || {
        site.on_offer("a")
            .await?
            .filter(|volume| volume["spec"]["capacity"]["storage"] == "32Mi")
            .context("not yet")
    };
    let tenant = site.bind(&eventually("the successor's PV", sized).await?).await?;
    mark(&successor)?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert_eq!(markers_left(&successor)?, 0);
    Ok(())
}

pub async fn a_job_that_succeeds_with_no_report_has_erased_nothing(
    machines: Machines,
) -> Result<()> {
    const IMAGE: &str = "localhost/silent:lab";
    let (site, _turn) = machines.site(JOB_NODE, BLOCK).await?;
    let silent = Image::busybox().named(IMAGE).file("/usr/local/bin/holystone", "#!/bin/sh\n");
    site.cluster.load_image(silent).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    site.config.set("useJobForCleaning", "yes")?;
    let agent = site.command().env("JOB_CONTAINER_IMAGE", IMAGE).spawn("agent")?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    tenant.leave().await?;
    tenant.volume.until_event("VolumeFailedDelete", "reported no erasure").await?;
    assert_eq!(site.record("a", "Failed").await?["dataMayRemain"], true);
    assert!(site.on_offer("a").await?.is_none() && site.records("a", "Erased").await?.is_empty());

    agent.terminate().await?;
    let _agent = start(&site)?;
    site.until_offered("a").await?;
    assert_eq!(markers_left(&disk)?, 0);
    Ok(())
}

pub async fn a_pod_that_outlives_its_job_erases_nothing(machines: Machines) -> Result<()> {
    let script = "while test ! -e /mnt/*/proceed; do sleep 0.1; done; dd if=/dev/zero of=$LOCAL_PV_BLKDEVICE bs=1M count=16 conv=fsync";
    let class = format!("{BLOCK}, namePattern: a, blockCleanerCommand: [sh, -c, '{script}']");
    let (site, _turn) = machines.site(JOB_NODE, &class).await?;
    let (cluster, node) = (&site.cluster, site.host()?);
    let bystander = common::start_bystander(cluster, node).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    let _agent = start(&site)?;
    let tenant = site.claim("a").await?;
    tenant.leave().await?;
    let job = job_of(&site, &tenant);
    let spec = job.until("to exist", |_| true).await?["spec"]["template"]["spec"].take();
    let only_pod = async || cluster.list("Pod", &site.namespace).await?.pop().context("none");
    let pod = eventually("the Job's pod", only_pod).await?;
    let pod = cluster.object("Pod", &site.namespace, text(&pod["metadata"]["name"]));
    common::until_logged(cluster, &pod, "About to run").await?;

    // While it runs, its view of the kubelet's folder can be looked at too.
    common::cannot_reach_volume(cluster, &pod, "/var/lib/kubelet", &bystander).await?;
    node.create_dir("/mnt/not-the-kubelets/pods")?;
    let misplaced = spec
        .to_string()
        .replace(r#""path":"/var/lib/kubelet/pods""#, r#""path":"/mnt/not-the-kubelets/pods""#);
    let report = common::report_of(cluster, serde_json::from_str(&misplaced)?).await?;
    assert!(report.contains("is not the kubelet's folder"), "{report}");

    // A pod that is left running is stopped, and the next Job takes over.
    cluster.kubectl(["delete", "job", "-n", &job.namespace, &job.name, "--cascade=orphan"]).await?;
    pod.until_phase("Failed").await?;
    std::fs::write(site.file("proceed"), "")?;
    let _next_tenant = site.claim("a").await?;
    mark(&disk)?;
    let report = common::report_of(cluster, spec).await?;
    assert!(report.contains("no longer permits"), "{report}");
    assert_eq!(markers_left(&disk)?, MARKERS);
    std::fs::remove_file(site.file("proceed"))?;
    assert_eq!(std::fs::read_dir(site.file(""))?.count(), 1, "a permit was left behind");
    Ok(())
}

pub async fn with_no_room_for_a_permit_the_agent_erases_the_disk_itself(
    machines: Machines,
) -> Result<()> {
    let (site, _turn) = machines.site(JOB_NODE, BLOCK).await?;
    let node = site.host()?;
    node.sh(&format!("mount -t tmpfs tmpfs {}", site.folder)).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    node.sh(&format!("mount -o remount,ro {}", site.folder)).await?;
    let _agent = start(&site)?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert_eq!(markers_left(&disk)?, 0);
    Ok(())
}
