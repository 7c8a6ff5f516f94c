//! The admission policies, on a real API server. Every request is a dry run.

use anyhow::{Result, bail, ensure};
use holystone_lab::{Cluster, Group, eventually};
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use crate::chart::{self, NAMESPACE};
use crate::common::{Objects, manifests};

const VOLUMES: &str = "/api/v1/persistentvolumes";
const TAINT: &str = "example.com/not-ready";

pub fn add_to(group: Group) -> Group {
    group
        .test("an_agent_changes_only_its_own_nodes_objects", confines_an_agent)
        .test("a_dirty_volumes_claim_ref_cannot_be_cleared", guards_the_claim_ref)
        .test("a_record_cannot_be_edited", guards_records)
}

pub fn values() -> Value {
    let controller = json!({ "controllers": crate::roles::CONTROLLERS });
    json!({ "useJobForCleaning": true, "removeNodeNotReadyTaint": true, "provisionerNotReadyNodeTaintKey": TAINT, "controller": controller })
}

/// Installs the chart, whose pods have no node to run on, and waits until both policies are enforced.
pub async fn install(cluster: Cluster) -> Result<Cluster> {
    chart::install(&cluster, &values()).await?;
    let mut used = volume("probe", "probe", "probe");
    crate::predecessor::release(&mut used);
    cluster.create(used).await?;
    let unbound = cluster.service_account_kubeconfig(NAMESPACE, "holystone-agent").await?;
    let unbound = cluster.client_as(&unbound).await?;
    eventually("the policies to be enforced", async || {
        refused(patch(&cluster.client(), VOLUMES, "probe", clear_claim_ref()).await, "old data")?;
        refused(delete(&unbound, VOLUMES, "probe").await, "token must be that of a pod")
    })
    .await?;
    Ok(cluster)
}

async fn confines_an_agent(cluster: Cluster) -> Result<()> {
    // One name starts with the other, and one is too long for a label.
    let (own, other) = (&format!("{}.example.com", "long".repeat(15)), "long");
    let label = holystone_api::names::label_value(own);
    let taints = json!([{ "key": TAINT, "effect": "NoSchedule" }, { "key": "reserved", "effect": "NoSchedule" }]);
    for name in [own, other] {
        let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name }, "spec": { "taints": taints } });
        cluster.create(node).await?;
    }
    let connect = async |node| {
        cluster
            .client_as(
                &cluster.service_account_kubeconfig_on(node, NAMESPACE, "holystone-agent").await?,
            )
            .await
    };
    let (agent, stranger) = (connect(own).await?, connect(other).await?);

    let ours = volume("ours", &format!("{own}-0b5e6f1c-1111-2222-3333-444455556666"), &label);
    create(&agent, VOLUMES, &ours).await?;
    refused(create(&stranger, VOLUMES, &ours).await, "own node")?;
    let mut folder = ours.clone();
    folder["metadata"]["annotations"][holystone_api::names::PROVISIONED_BY] =
        holystone_api::local_path::PROVISIONER.into();
    refused(create(&agent, VOLUMES, &folder).await, "only below one of localPath.paths")?;
    let mut unadopted = ours.clone();
    unadopted["metadata"]["labels"].take();
    cluster.create(unadopted).await?;
    patch(&agent, VOLUMES, "ours", json!({ "metadata": ours["metadata"] })).await?;
    delete(&agent, VOLUMES, "ours").await?;
    let taken_over = json!({ "metadata": volume("ours", other, other)["metadata"] });
    refused(patch(&stranger, VOLUMES, "ours", taken_over).await, "own node")?;
    refused(delete(&stranger, VOLUMES, "ours").await, "own node")?;

    let metadata = json!({ "name": "node-ours", "labels": { "holystone.dev/node": label } });
    let identity = json!({ "kind": "Device", "id": "x" });
    let disk = json!({ "node": own, "storageClass": "c", "path": "/a", "agentPath": "/a", "identity": identity });
    let record = json!({ "node": own, "outcome": "Erased", "startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:00Z" });
    for (kind, plural, spec) in [
        ("LocalDisk", "localdisks", disk),
        ("ErasureRecord", "erasurerecords", record),
        ("RecordChain", "recordchains", json!({ "node": own })),
    ] {
        let path = format!("/apis/holystone.dev/v1alpha1/{plural}");
        let mut object = json!({ "apiVersion": "holystone.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec });
        create(&agent, &path, &object).await?;
        object["metadata"]["labels"].take();
        refused(create(&stranger, &path, &object).await, "disks and records of its own node")?;
    }

    let chains = "/apis/holystone.dev/v1alpha1/recordchains";
    let chain = |name| json!({ "apiVersion": "holystone.dev/v1alpha1", "kind": "RecordChain", "metadata": { "name": name }, "spec": { "node": own } });
    refused(create(&agent, chains, &chain("reclaim")).await, "chains of the controllers")?;
    cluster.create(chain("node-ours")).await?;
    refused(
        patch(&stranger, chains, "node-ours", json!({ "spec": { "node": other } })).await,
        "its own node",
    )?;

    let jobs = format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs");
    let job = |node: &str, token: bool| {
        let containers = json!([{ "name": "cleaner", "image": "holystone" }]);
        let pod = json!({ "nodeName": node, "restartPolicy": "Never", "automountServiceAccountToken": token, "containers": containers });
        json!({ "metadata": { "name": "ours", "labels": { "kubernetes.io/hostname": label } }, "spec": { "template": { "spec": pod } } })
    };
    create(&agent, &jobs, &job(own, false)).await?;
    refused(create(&agent, &jobs, &job(other, false)).await, "only on its own node")?;
    refused(create(&agent, &jobs, &job(own, true)).await, "no token")?;

    let nodes = "/api/v1/nodes";
    let without = async |node: &str, key: &str| -> Result<Value> {
        let mut node = cluster.object("Node", "", node).get().await?;
        node["spec"]["taints"]
            .as_array_mut()
            .into_iter()
            .for_each(|taints| taints.retain(|taint| taint["key"] != key));
        Ok(json!({ "spec": { "taints": node["spec"]["taints"] } }))
    };
    // The node controller changes the taints too.
    eventually("the taint to be removable", async || {
        patch(&agent, nodes, own, without(own, TAINT).await?).await
    })
    .await?;
    refused(patch(&agent, nodes, own, without(own, "reserved").await?).await, "start-up taint")?;
    refused(patch(&agent, nodes, other, without(other, TAINT).await?).await, "start-up taint")?;
    refused(
        patch(&agent, nodes, own, json!({ "metadata": { "labels": { "a": "b" } } })).await,
        "start-up taint",
    )
}

async fn guards_the_claim_ref(cluster: Cluster) -> Result<()> {
    let admin = cluster.client();
    let used = json!({ "namespace": "db", "name": "data", "uid": "c1" });
    let by_name = json!({ "namespace": "db", "name": "data" });
    let cases = [
        ("used", &used, json!({ "labels": { "holystone.dev/node": "n" } }), false),
        ("recycled", &used, json!({ "finalizers": ["holystone.dev/reclaim"] }), false),
        (
            "quarantined",
            &json!({ "namespace": "holystone.dev", "name": "reserved" }),
            json!({ "labels": { "holystone.dev/node": "n" } }),
            false,
        ),
        (
            "given-back",
            &by_name,
            json!({ "labels": { "holystone.dev/node": "n" }, "annotations": { "holystone.dev/release": "{}" } }),
            false,
        ),
        ("never-used", &by_name, json!({ "labels": { "holystone.dev/node": "n" } }), true),
        ("not-ours", &used, json!({}), true),
    ];
    for (name, claim, metadata, allowed) in cases {
        let mut volume = manifests::local_volume(name, "guarded", "n", "/a");
        (volume["metadata"], volume["spec"]["claimRef"]) = (metadata, claim.clone());
        volume["metadata"]["name"] = name.into();
        cluster.create(volume).await?;
        let cleared = patch(&admin, VOLUMES, name, clear_claim_ref()).await;
        if allowed { cleared? } else { refused(cleared, &format!("holystone why pv/{name}"))? }
    }
    let agent = "system:serviceaccount:second:agent";
    let grant =
        ["create", "clusterrolebinding", "second", "--clusterrole=cluster-admin", "--user", agent];
    cluster.kubectl(grant).await?;
    for (installation, allowed) in [("second:agent/second", true), ("second:agent-2/third", false)]
    {
        let marked = cluster.object("PersistentVolume", "", "quarantined");
        marked.annotate("holystone.dev/installation", Some(installation)).await?;
        let clear = clear_claim_ref().to_string();
        eventually("another installation's agent to open only its own PV", async || {
            let words =
                ["patch", "pv", "quarantined", "--dry-run=server", "--as", agent, "-p", &clear];
            match cluster.kubectl(words).await {
                cleared if allowed => cleared.map(drop),
                cleared => refused(cleared.map(drop), "old data"),
            }
        })
        .await?;
    }
    // Giving the data back to a named claim stays possible.
    patch(&admin, VOLUMES, "used", json!({ "spec": { "claimRef": { "uid": null } } })).await
}

async fn guards_records(cluster: Cluster) -> Result<()> {
    let (admin, records) = (cluster.client(), "/apis/holystone.dev/v1alpha1/erasurerecords");
    let spec = json!({ "outcome": "Failed", "startedAt": "2120-01-01T00:00:00Z", "finishedAt": "2120-01-01T00:00:00Z" });
    let metadata = json!({ "name": "kept", "annotations": { "holystone.dev/signature": "a" } });
    cluster.create(json!({ "apiVersion": "holystone.dev/v1alpha1", "kind": "ErasureRecord", "metadata": metadata, "spec": spec })).await?;
    for edit in [
        json!({ "spec": { "outcome": "Erased" } }),
        json!({ "metadata": { "annotations": null } }),
        json!({ "metadata": { "labels": { "holystone.dev/chain": "other" } } }),
    ] {
        eventually("an edit to be refused", async || {
            refused(patch(&admin, records, "kept", edit.clone()).await, "cannot be edited")
        })
        .await?;
    }
    patch(&admin, records, "kept", json!({ "metadata": { "labels": { "case": "17" } } })).await
}

fn volume(name: &str, owner: &str, label: &str) -> Value {
    let mut volume = manifests::local_volume(name, "guarded", "n", "/a");
    let owner = format!("local-volume-provisioner-{owner}");
    volume["metadata"]["annotations"] = json!({ "pv.kubernetes.io/provisioned-by": owner });
    volume["metadata"]["labels"] = json!({ "holystone.dev/node": label });
    volume
}

fn clear_claim_ref() -> Value {
    json!({ "spec": { "claimRef": null } })
}

fn refused(result: Result<()>, words: &str) -> Result<()> {
    let Err(error) = result else { bail!("it was allowed, and not refused with {words:?}") };
    ensure!(error.to_string().contains(words), "{words:?} is not in: {error}");
    Ok(())
}

async fn create(client: &Client, path: &str, object: &Value) -> Result<()> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Ok(client
        .request_text(Request::new(path).create(&dry_run, object.to_string().into())?)
        .await
        .map(drop)?)
}

async fn patch(client: &Client, path: &str, name: &str, patch: Value) -> Result<()> {
    let request =
        Request::new(path).patch(name, &PatchParams::default().dry_run(), &Patch::Merge(patch))?;
    Ok(client.request_text(request).await.map(drop)?)
}

async fn delete(client: &Client, path: &str, name: &str) -> Result<()> {
    let request = Request::new(path).delete(name, &DeleteParams::default().dry_run())?;
    Ok(client.request_text(request).await.map(drop)?)
}
