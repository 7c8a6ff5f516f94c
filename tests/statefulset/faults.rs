//! An API server that refuses, throttles and drops answers, and what the controller asks of it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Match, Moment, Process, Proxy, Request, consistently, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, controller_command, text};
use crate::fixture::{Db, metadata, parallel, template_version};

/// A controller that reaches the cluster through a fault proxy, and a namespace to work in.
pub struct Proxied {
    pub db: Db,
    pub proxy: Proxy,
    controller: Process,
}

impl Proxied {
    pub async fn start(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        // Earlier tests' sets would keep this controller busy.
        for set in cluster.list("StatefulSet", "").await? {
            let namespace = text(&set["metadata"]["namespace"]);
            cluster.object("StatefulSet", namespace, "db").delete().await?;
        }
        let proxy = cluster.proxy().await?;
        let command = controller_command(cluster, "statefulset").args(flags);
        let controller = command.kubeconfig(proxy.kubeconfig()).spawn("controller")?;
        controller.wait_for_log("reconciling StatefulSets").await?;
        Ok(Self { db: Db::prepare(cluster).await?, proxy, controller })
    }

    pub async fn create(&self, spec: Value) -> Result<()> {
        self.db.cluster.create(self.db.manifest(spec)).await.map(drop)
    }

    /// Waits until `count` matching requests have come.
    pub async fn until_requests(&self, which: &Match, count: usize) -> Result<()> {
        eventually(&format!("{count} requests"), async || {
            let requests = self.proxy.requests(which);
            ensure!(requests.len() >= count, "{}", requests.len());
            Ok(())
        })
        .await
    }
}

pub fn request(method: &str, resource: &str) -> Match {
    Match::any().method(method).resource(resource)
}

pub async fn refused_writes_are_reported_and_retried(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    let no_status = proxy.reject_times(request("PATCH", "statefulsets"), 500, 2);
    let no_claims = proxy.reject(request("POST", "persistentvolumeclaims"), 500);
    let no_pods = proxy.reject(request("POST", "pods"), 403);
    test.create(json!({ "replicas": 2 })).await?;
    db.until_waiting("FailedCreate", "data-db-0").await?;
    assert_eq!((no_status.hits().len(), no_pods.hits().len()), (2, 0));
    drop(no_claims);
    db.until_waiting("FailedCreate", "create Pod").await?;
    db.set.until_event("FailedCreate", "create Pod").await?;
    drop(no_pods);
    db.converge().await?;

    let no_patches = proxy.reject(request("PATCH", "pods"), 500);
    let name_label = json!({ "statefulset.kubernetes.io/pod-name": null });
    db.pod(0).patch(metadata("labels", name_label)).await?;
    db.until_waiting("FailedUpdate", "db-0").await?;
    drop(no_patches);
    db.converge().await?;

    for edit in [template_version("v2"), json!({ "replicas": 1 })] {
        let no_deletions = proxy.reject(request("DELETE", "pods"), 500);
        db.edit(edit).await?;
        let set = db.until_waiting("FailedDelete", "db-1").await?;
        assert_eq!([&set["status"]["replicas"], &set["status"]["currentReplicas"]], [2, 2]);
        drop(no_deletions);
        db.converge().await?;
    }
    db.set.until_event("FailedDelete", "db-1").await
}

pub async fn conflicts_and_lost_replies_raise_no_warning(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    test.create(json!({ "replicas": 1 })).await?;
    db.converge().await?;

    // The pod is made by someone else while the controller's own request is on its way.
    let slow = proxy.stop_at(request("POST", "pods"), 1, Moment::Before);
    db.pod(0).delete().await?;
    cluster.create(serde_json::from_str(&slow.reached().await?.body)?).await?;
    slow.resume();
    test.until_requests(&request("POST", "pods").when(|post| post.status == Some(409)), 1).await?;
    db.converge().await?;

    let conflicts = proxy.reject_times(request("PATCH", "pods"), 409, 3);
    let name_label = json!({ "statefulset.kubernetes.io/pod-name": null });
    db.pod(0).patch(metadata("labels", name_label)).await?;
    db.set.until_event("SuccessfulUpdate", "db-0").await?;
    assert_eq!(conflicts.hits().len(), 3);
    assert_eq!(db.set.events("SuccessfulCreate").await?.len(), 2);
    assert_eq!(
        [db.set.events("FailedCreate").await?, db.set.events("FailedUpdate").await?],
        [[""; 0]; 2]
    );

    let lost = proxy.stop_at(request("POST", "controllerrevisions"), 1, Moment::After);
    db.release("v2").await?;
    lost.reached().await?;
    drop(lost);
    db.converge().await?;
    assert_eq!(db.uids("ControllerRevision").await?.len(), 2);
    Ok(())
}

pub async fn creation_starts_slowly_and_is_bounded(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    let pod_creations = request("POST", "pods");
    let refusal = proxy.reject(pod_creations.clone(), 403);
    test.create(parallel(json!({ "replicas": 1000 }))).await?;
    test.until_requests(&pod_creations, 4).await?;
    ensure!(refusal.hits().iter().all(|request| request.body.contains(r#""db-0""#)));

    // The server stops answering after the batches of 1 to 32, in the one of 64.
    let stalled = proxy.stop_at(pod_creations.clone().when(is_from_63), 1, Moment::Before);
    drop(refusal);
    let unanswered = Match::writes().except_resource("events").when(|write| write.status.is_none());
    stalled.reached().await?;
    test.until_requests(&unanswered.clone().resource("pods"), 16).await?;
    consistently(Duration::from_millis(500), "16 requests in flight", async || {
        ensure!(proxy.requests(&unanswered).len() == 16);
        Ok(())
    })
    .await?;

    // An edit does not wait for the rest of the plan.
    db.edit(json!({ "replicas": 1 })).await?;
    stalled.resume();
    db.converge().await?;
    let claims = db.uids("PersistentVolumeClaim").await?.len();
    ensure!(claims < 500, "{claims} claims");
    Ok(())
}

fn is_from_63(creation: &Request) -> bool {
    let pod: Value = serde_json::from_str(&creation.body).unwrap_or_default();
    let index = pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str();
    index.and_then(|index| index.parse::<u32>().ok()).is_some_and(|index| index >= 63)
}

pub async fn throttling_is_honoured(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let throttle = test.proxy.reject_times(request("POST", "pods"), 429, 1);
    let started = Instant::now();
    test.create(json!({ "replicas": 1 })).await?;
    test.db.pod(0).until_phase("Pending").await?;
    ensure!(throttle.hits().len() == 1 && started.elapsed() >= Duration::from_secs(1));
    Ok(())
}

pub async fn a_dry_run_writes_nothing(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &["--dry-run"]).await?;
    test.create(json!({})).await?;
    test.controller.wait_for_log("would create ControllerRevision").await?;
    test.controller.terminate().await?;
    assert_eq!(test.proxy.requests(&Match::writes()).len(), 0);
    Ok(())
}

pub async fn one_pods_change_costs_the_same_in_a_large_set(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    test.create(parallel(json!({}))).await?;
    let calls = Match::any().except_resource("events").when(|request| !request.is_watch());
    for replicas in [3, 40] {
        db.edit(json!({ "replicas": replicas })).await?;
        db.converge().await?;
        let before = proxy.requests(&calls).len();
        db.pod(1).delete().await?;
        db.until_waiting("PodNotReady", "db-1").await?;
        db.converge().await?;
        let methods: Vec<_> =
            proxy.requests(&calls).drain(before..).map(|call| call.method).collect();
        // The first status tells of the terminating pod, if the controller saw that moment.
        let expected = ["PATCH", "POST", "PATCH", "PATCH"];
        ensure!(
            methods == expected || methods == expected[1..],
            "{replicas} replicas: {methods:?}"
        );
    }
    Ok(())
}
