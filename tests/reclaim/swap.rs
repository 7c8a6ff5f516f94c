//! Claims that were made again: `holystone restore --swap`, and the `rebind` controller.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{Match, Moment, eventually};
use serde_json::{Value, json};

use crate::common::{self, AgentConfig, Handle, Objects, manifests, text};
use crate::support::{ERASED, Lab, NODE, Tenancy, recycle, recycle_after, refused};

pub async fn a_pruned_namespace_gets_its_data_back_under_the_running_set(lab: Lab) -> Result<()> {
    let (cluster, node) = (&lab.cluster, lab.cluster.node(NODE)?);
    let name = cluster.unique_name("pruned");
    // With one disk to spare, the first replica comes back empty and the second stays Pending.
    for disk in ["a", "b", "c"] {
        node.bind_mount(format!("/mnt/{name}-{disk}"), format!("/mnt/{name}/{disk}")).await?;
    }
    let mut class = manifests::class(&name, "Delete");
    class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: "1h" });
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    cluster.create(class).await?;
    let config = AgentConfig::with_class(cluster, &name, &format!("/mnt/{name}"), "")?;
    let _agent = common::agent_command(cluster, NODE, &config).spawn("agent")?;
    let sync = async || {
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
        let namespace = cluster.create(namespace).await?;
        cluster
            .create(manifests::stateful_set(&name, "db", &name, 2, "hostname >>/data/starts"))
            .await?;
        anyhow::Ok(namespace)
    };
    let claim =
        |ordinal| cluster.object("PersistentVolumeClaim", &name, &format!("data-db-{ordinal}"));
    let until_started = async |tenancy: &Tenancy, expected: &str| {
        let folder = text(&tenancy.volume.get().await?["spec"]["local"]["path"]).to_owned();
        eventually(&format!("{expected:?} in {folder}"), async || {
            let starts = std::fs::read_to_string(node.path(format!("{folder}/starts")))?;
            ensure!(starts == expected, "{starts:?}");
            Ok(())
        })
        .await
    };
    let namespace = sync().await?;
    let old = [lab.tenancy(claim(0)).await?, lab.tenancy(claim(1)).await?];
    until_started(&old[1], "db-1\n").await?;
    namespace.delete().await?;
    namespace.until_gone().await?;
    sync().await?;
    let new = lab.tenancy(claim(0)).await?;
    until_started(&new, "db-0\n").await?;

    let command = format!("holystone restore --swap -n {name} data-db-1");
    claim(1).until("to exist", |_| true).await?;
    claim(1).until_event("EarlierDataHeld", &command).await?;
    let status = lab.holystone(&["status", "-n", &name]).output().await?.stdout;
    ensure!(status.contains(&command) && status.contains("is held until 20"), "{status}");
    refused(new.restore(&["--swap", "--all"]), "pass --yes").await?;
    refused(new.restore(&["--swap", "--all", "--since=0s", "--yes"]), "can be restored").await?;
    new.restore(&["--swap", "--all", "--since=1h", "--yes"]).run().await?;
    until_started(&old[0], "db-0\ndb-0\n").await?;
    until_started(&old[1], "db-1\ndb-1\n").await?;
    let list = new.restore(&["--list"]).run().await?;
    ensure!(list.lines().count() == 2 && !list.contains("forever"), "{list}");
    let status = lab.holystone(&["status", "-n", &name]).output().await?.stdout;
    ensure!(!status.contains("--swap"), "{status}");

    new.restore(&["--swap", "data-db-0", "--yes"]).run().await?;
    until_started(&new, "db-0\ndb-0\n").await
}

/// A set of one replica, whose claim was made again. Nothing schedules its pod.
struct Remade {
    old: Tenancy,
    spare: Handle,
    pod: Handle,
}

impl Remade {
    /// The old volume and the spare one get these annotations.
    async fn new(lab: &Lab, stem: &str, old: Value, spare: Value) -> Result<Self> {
        let cluster = &lab.cluster;
        let namespace = cluster.namespace(stem).await?;
        let offer = async |annotations| {
            let mut volume = lab.volume(stem, "Retain", annotations);
            volume["spec"]["storageClassName"] = namespace.as_str().into();
            cluster.create(volume).await?.until_phase("Available").await
        };
        offer(old).await?;
        let old = lab.occupy(manifests::claim(&namespace, "data-db-0", &namespace)).await?;
        old.hold().await?;
        let spare = offer(spare).await?;
        let spare = cluster.object("PersistentVolume", "", text(&spare["metadata"]["name"]));
        cluster.create(manifests::stateful_set(&namespace, "db", &namespace, 1, "")).await?;
        let pod = cluster.object("Pod", &namespace, "db-0");
        pod.until_phase("Pending").await?;
        Ok(Self { old, spare, pod })
    }

    /// Checks that nothing of a swap is left on the volume and the pod.
    async fn until_settled_on(&self, volume: &Handle) -> Result<()> {
        self.old
            .claim
            .until("to have its volume", |it| it["spec"]["volumeName"] == *volume.name)
            .await?;
        let is_plain = |volume: &Value| {
            let annotations = &volume["metadata"]["annotations"];
            [names::SWAP, names::RESCUE].iter().all(|mark| annotations[mark].is_null())
        };
        volume.until("to lose the swap's marks", is_plain).await?;
        let is_new = |pod: &Value| {
            pod["metadata"]["finalizers"].is_null() && pod["status"]["phase"] == "Pending"
        };
        self.pod.until("to be made again", is_new).await.map(drop)
    }
}

pub async fn a_swap_that_is_killed_after_any_write_is_finished_by_the_next(lab: Lab) -> Result<()> {
    let remade = Remade::new(&lab, "killed", recycle_after("1h"), recycle_after("1h")).await?;
    let old = &remade.old;
    let new = lab.tenancy(old.claim.clone()).await?;
    let proxy = lab.cluster.proxy().await?;
    for writes in 1.. {
        let (wanted, other) = if writes % 2 == 1 { (old, &new) } else { (&new, old) };
        other.volume.until_phase("Bound").await?;
        wanted.volume.until_phase("Released").await?;
        let stop = proxy.stop_at(Match::writes(), writes, Moment::After);
        let swap = old.restore(&["--swap", "data-db-0", "--yes"]).kubeconfig(proxy.kubeconfig());
        let swap = swap.spawn("swap")?;
        let is_finished = tokio::select! {
            reached = stop.reached() => reached.map(|_| false)?,
            status = swap.wait() => status?.success(),
        };
        swap.kill().await?;
        if !wanted.volume.get().await?["metadata"]["annotations"][names::SWAP].is_null() {
            old.restore(&["--swap"]).run().await?;
        }
        remade.until_settled_on(&wanted.volume).await?;
        let left = other.volume.get().await?;
        ensure!(left["metadata"]["annotations"][names::UNDO_PERIOD] == "1h", "{writes}: {left}");
        if is_finished {
            ensure!(writes > 10, "only {writes} writes");
            break;
        }
    }
    ensure!(old.outcomes().await?.is_empty() && new.outcomes().await?.is_empty());
    refused(old.restore(&["--swap"]), "has no unfinished swap").await
}

pub async fn an_interrupted_swap_gives_nothing_to_the_next_namespace(lab: Lab) -> Result<()> {
    let remade = Remade::new(&lab, "ended", recycle_after("1h"), recycle_after("1h")).await?;
    let (old, proxy) = (&remade.old, lab.cluster.proxy().await?);
    let interrupt = async || {
        let stop = proxy.stop_at(Match::writes().resource("pods"), 1, Moment::After);
        let swap = old.restore(&["--swap", "--all", "--yes"]).kubeconfig(proxy.kubeconfig());
        let swap = swap.spawn("swap")?;
        stop.reached().await?;
        swap.kill().await
    };
    interrupt().await?;
    refused(old.restore(&["--swap", "other"]), "swap of data-db-0 is unfinished").await?;
    refused(lab.holystone(&["reclaim", &old.volume.name, "--yes"]), "part of an unfinished swap")
        .await?;
    refused(old.restore(&["data-db-0", "--as", "beside"]), "part of an unfinished swap").await?;
    old.restore(&["--swap", "--cancel", "--yes"]).run().await?;
    ensure!(remade.pod.get().await?["metadata"]["finalizers"].is_null());

    // A run that is under way notices that it was given up.
    let stop = proxy.stop_at(Match::writes().resource("pods"), 1, Moment::After);
    let swap =
        old.restore(&["--swap", "--all", "--yes"]).kubeconfig(proxy.kubeconfig()).spawn("swap")?;
    stop.reached().await?;
    old.restore(&["--swap", "--cancel", "--yes"]).run().await?;
    stop.resume();
    ensure!(!swap.wait().await?.success() && swap.log().contains("given it up"), "{}", swap.log());
    ensure!(old.volume.get().await?["status"]["phase"] == "Released");

    interrupt().await?;
    let namespace = lab.cluster.object("Namespace", "", &old.claim.namespace);
    namespace.delete().await?;
    refused(old.restore(&["--swap"]), "was deleted during a swap").await?;
    remade.pod.until_gone().await?;
    ensure!(old.restore(&["--list"]).run().await?.contains("forever"));
    old.volume.until_phase("Released").await.map(drop)
}

pub async fn of_two_swaps_in_a_namespace_the_later_gives_way(lab: Lab) -> Result<()> {
    let remade = Remade::new(&lab, "rivals", recycle_after("1h"), recycle_after("1h")).await?;
    let (old, namespace) = (&remade.old, &remade.old.claim.namespace);
    lab.tenancy(old.claim.clone()).await?;
    let mut volume = lab.volume("rivals", "Retain", recycle_after("1h"));
    volume["spec"]["storageClassName"] = namespace.as_str().into();
    lab.cluster.create(volume).await?;
    let other = lab.occupy(manifests::claim(namespace, "other", namespace)).await?;
    other.hold().await?;
    let start = async |claim, moment| {
        let proxy = lab.cluster.proxy().await?;
        let stop = proxy.stop_at(Match::writes(), 1, moment);
        let swap = old.restore(&["--swap", claim, "--yes"]).kubeconfig(proxy.kubeconfig());
        let swap = swap.spawn("swap")?;
        stop.reached().await?;
        anyhow::Ok((proxy, stop, swap))
    };
    let (_proxy, stop_later, later) = start("other", Moment::Before).await?;
    let (_proxy, stop_first, first) = start("data-db-0", Moment::After).await?;
    stop_later.resume();
    ensure!(!later.wait().await?.success(), "{}", later.log());
    ensure!(later.log().contains("another swap has begun"), "{}", later.log());
    let notes = other.volume.get().await?["metadata"]["annotations"].take();
    ensure!(notes[names::SWAP].is_null() && notes[names::UNDO_PERIOD] == "1h", "{notes}");
    stop_first.resume();
    ensure!(first.wait().await?.success(), "{}", first.log());
    remade.until_settled_on(&old.volume).await
}

pub async fn a_damaged_note_holds_up_only_its_own_namespace(lab: Lab) -> Result<()> {
    let (damaged, whole) = tokio::try_join!(
        Remade::new(&lab, "damaged", recycle_after("1h"), recycle_after("1h")),
        Remade::new(&lab, "whole", recycle_after("1h"), recycle_after("1h")),
    )?;
    damaged
        .old
        .volume
        .patch(json!({ "metadata": { "annotations": { names::SWAP: "{" } } }))
        .await?;
    refused(damaged.old.restore(&["--swap", "data-db-0", "--yes"]), "is damaged").await?;
    lab.tenancy(whole.old.claim.clone()).await?;
    whole.old.restore(&["--swap", "data-db-0", "--yes"]).run().await?;
    whole.until_settled_on(&whole.old.volume).await
}

pub async fn newer_data_with_no_undo_period_is_held_all_the_same(lab: Lab) -> Result<()> {
    let remade = Remade::new(&lab, "unheld", recycle_after("1h"), recycle()).await?;
    let new = lab.tenancy(remade.old.claim.clone()).await?;
    let finalizers = |names: Value| json!({ "metadata": { "finalizers": names } });
    new.claim.patch(finalizers(json!(["example.com/backup"]))).await?;
    let swap = || new.restore(&["--swap", "data-db-0", "--yes"]);
    refused(swap(), "example.com/backup").await?;
    new.claim.patch(finalizers(json!([names::PVC_PROTECTION]))).await?;

    let said = swap().run().await?;
    ensure!(said.contains(&format!("holystone reclaim {}", new.volume.name)), "{said}");
    remade.until_settled_on(&remade.old.volume).await?;
    new.volume.until_phase("Released").await?;
    remade.old.volume.until_phase("Bound").await?;
    swap().run().await?;
    remade.until_settled_on(&new.volume).await?;
    ensure!(new.volume.get().await?["metadata"]["annotations"][names::UNDO_PERIOD].is_null());

    // The endless hold was for this claim's data, and not for the volume's next tenant.
    remade.old.volume.until_phase("Released").await?;
    swap().run().await?;
    new.volume.until_phase("Released").await?;
    new.reclaim().await?;
    new.end_pod(ERASED).await?;
    let offered = new.volume.until_phase("Available").await?;
    ensure!(offered["metadata"]["annotations"][names::UNDO_PERIOD].is_null(), "{offered}");
    Ok(())
}

pub async fn rebind_gives_a_remade_claim_its_volume_but_no_rival(lab: Lab) -> Result<()> {
    let mut rebinding = recycle_after("1h");
    rebinding[names::REBIND] = "same-name".into();
    let remade = Remade::new(&lab, "rebind", rebinding.clone(), rebinding).await?;
    let old = &remade.old;
    remade.until_settled_on(&old.volume).await?;
    old.claim.until_event("Rebound", &old.volume.name).await?;

    lab.cluster.object("StatefulSet", &old.claim.namespace, "db").delete().await?;
    remade.pod.until_gone().await?;
    // If the binder gave it to the claim just as that went, it would count as the later release.
    let is_settled = |it: &Value| {
        it["spec"]["claimRef"].is_null()
            || it["metadata"]["annotations"][names::RELEASE].is_string()
    };
    remade.spare.until("to be free or held", is_settled).await?;
    old.hold().await?;
    let rival =
        lab.cluster.create(manifests::claim(&old.claim.namespace, "data-db-0", "other")).await?;
    rival.until_event("NotRebound", "it is of another class").await?;
    ensure!(old.volume.get().await?["status"]["phase"] == "Released");
    Ok(())
}
