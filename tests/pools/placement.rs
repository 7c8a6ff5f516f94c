//! Which claims get space.

use anyhow::{Result, ensure};
use futures::future::{select_ok, try_join_all};
use holystone_api::names::SELECTED_NODE;
use holystone_api::quantity;
use holystone_lab::{MIB, Match, Moment};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, binary, manifests, text};
use crate::site::{Served, Site, holds_secret, is_given_back};

pub async fn a_burst_never_overbooks_a_pool(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site.start().await?;
    let free = quantity::parse(text(&site.pool().get().await?["status"]["free"]))?;
    let settle = async |number| {
        let claim = site.claim(&format!("data-{number}"), "7Mi").await?;
        claim
            .until("to be Bound or given back", |claim| {
                claim["status"]["phase"] == "Bound" || is_given_back(claim)
            })
            .await
    };
    let claims = try_join_all((0..20).map(settle)).await?;
    let bound = claims.iter().filter(|claim| !is_given_back(claim)).count();
    assert_eq!((bound as u64, site.files()?.len()), (free / (7 * MIB), bound));
    assert_eq!(site.own("LocalDisk").await?.len(), bound);
    Ok(())
}

pub async fn a_pods_claims_are_admitted_together(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site.start().await?;
    let pod_with = async |name: &str, size: &str| -> Result<Vec<Handle>> {
        let (mut pod, mut claims) =
            (manifests::block_pod(&site.name, name, "", "true"), Vec::new());
        pod["spec"]["schedulerName"] = "the-test".into();
        let volume = |part| json!({ "name": part, "persistentVolumeClaim": { "claimName": format!("{name}-{part}") } });
        pod["spec"]["volumes"] = json!([volume("data"), volume("log")]);
        site.cluster.create(pod).await?;
        for part in ["data", "log"] {
            let claim = manifests::sized_claim(
                &site.name,
                &format!("{name}-{part}"),
                &site.name,
                size,
                "Block",
            );
            claims.push(site.cluster.create(claim).await?);
        }
        // It gets this only once the controller has seen its pod.
        let (mut probe, too_large) = (
            manifests::block_pod(
                &site.name,
                &format!("{name}-probe"),
                &format!("{name}-probe"),
                "",
            ),
            "1Ti",
        );
        probe["spec"]["schedulerName"] = "the-test".into();
        site.cluster.create(probe).await?;
        let probe = manifests::sized_claim(
            &site.name,
            &format!("{name}-probe"),
            &site.name,
            too_large,
            "Block",
        );
        site.cluster.create(probe).await?.until_event("PoolFull", "no node has 1Ti free").await?;
        for claim in &claims {
            claim.annotate(SELECTED_NODE, Some(&site.name)).await?;
        }
        Ok(claims)
    };
    // Either would fit alone.
    let large = pod_with("large", "30Mi").await?;
    // Whichever is given back first is told. The other may then only hear that they are apart.
    let cause = "does not have 60Mi free for the pod's claims together";
    select_ok(large.iter().map(|claim| Box::pin(claim.until_event("ProvisioningFailed", cause))))
        .await?;
    try_join_all(large.iter().map(|claim| claim.until("to be given back", is_given_back))).await?;
    site.until_empty().await?;

    let small = pod_with("small", "15Mi").await?;
    try_join_all(small.iter().map(|claim| claim.until_phase("Bound"))).await.map(drop)
}

pub async fn what_a_pool_cannot_serve_is_refused_with_the_cause(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site.start().await?;
    let class = async |parameters: Value| {
        let name = site.cluster.unique_name("class");
        site.cluster
            .create(manifests::pool_class(&name, &site.name, parameters))
            .await
            .map(|_| json!(name))
    };
    let cases = [
        (
            "dataSource",
            json!({ "kind": "PersistentVolumeClaim", "name": "other" }),
            "it has a data source",
        ),
        ("accessModes", json!(["ReadWriteMany"]), "it asks for ReadWriteMany"),
        ("selector", json!({ "matchLabels": { "a": "b" } }), "it has a selector"),
        (
            "storageClassName",
            class(json!({ "encrypt": "true" })).await?,
            r#"unknown parameter "encrypt""#,
        ),
        (
            "storageClassName",
            class(json!({ "csi.storage.k8s.io/fstype": "zfs" })).await?,
            "must be ext4 or xfs",
        ),
        ("resources", json!({ "requests": { "storage": "7Ei" } }), "does not have 7Ei free"),
    ];
    for (field, value, words) in cases {
        let mut claim = site.manifest(&site.cluster.unique_name("data"), "4Mi");
        claim["spec"][field] = value;
        site.cluster.create(claim).await?.until_event("ProvisioningFailed", words).await?;
    }
    let mut elsewhere = site.manifest("elsewhere", "4Mi");
    elsewhere["metadata"]["annotations"][SELECTED_NODE] = "node-1".into();
    let elsewhere = site.cluster.create(elsewhere).await?;
    elsewhere.until_event("ProvisioningFailed", "node node-1 has no pool").await?;
    elsewhere.until("to be given back", is_given_back).await?;
    site.until_empty().await
}

pub async fn a_claim_that_is_deleted_at_any_write_leaks_nothing(served: Served) -> Result<()> {
    let (site, proxy) = (Site::new(&served, 64).await?, served.cluster.proxy().await?);
    // The grant, the PV, and the status; each just before and just after.
    for (number, moment) in
        (1..=3).flat_map(|number| [(number, Moment::Before), (number, Moment::After)])
    {
        let writes = Match::writes().except_resource("events").except_resource("localpools");
        let stop = proxy.stop_at(writes, number, moment);
        let agent = site.command().kubeconfig(proxy.kubeconfig()).spawn(&site.name)?;
        site.pool().until("to exist", |_| true).await?;
        let claim = site.claim(&site.cluster.unique_name("data"), "4Mi").await?;
        stop.reached().await?;
        agent.kill().await?;
        drop(stop);
        claim.delete().await?;
        claim.until_gone().await?;
        let agent = site.start().await?;
        site.until_empty().await?;
        agent.kill().await?;
    }
    Ok(())
}

pub async fn growth_waits_for_room_and_can_be_lowered(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site.start().await?;
    let (claim, _, file) = site.tenant("data").await?;
    let ask_for = async |size| {
        claim.patch(json!({ "spec": { "resources": { "requests": { "storage": size } } } })).await
    };
    ask_for("1Gi").await?;
    claim.until_event("VolumeResizeFailed", "does not have 1020Mi free").await?;
    ask_for("10Mi").await?;
    let is_the_kubelets = |claim: &Value| {
        claim["status"]["allocatedResourceStatuses"]["storage"] == "NodeResizePending"
    };
    let conditions =
        claim.until("to wait for the kubelet", is_the_kubelets).await?["status"]["conditions"]
            .take();
    ensure!(
        conditions[0]["type"] == "FileSystemResizePending" && conditions[1].is_null(),
        "{conditions}"
    );
    assert!(file.metadata()?.len() == 10 * MIB && holds_secret(&file)?);
    Ok(())
}

pub async fn a_volume_that_cannot_be_made_says_why_and_goes_with_its_claim(
    served: Served,
) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site
        .command_within(site.host.command("env").args(["PATH=/nowhere", binary()]))
        .spawn(&site.name)?;
    site.pool().until("to exist", |_| true).await?;
    let mut claim = site.manifest("data", "16Mi");
    claim["spec"]["volumeMode"] = "Filesystem".into();
    let claim = site.cluster.create(claim).await?;
    claim.until_event("ProvisioningFailed", "cannot run mkfs.ext4").await?;
    claim.delete().await?;
    site.until_empty().await
}
