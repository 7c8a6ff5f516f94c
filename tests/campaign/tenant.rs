//! One tenant: it claims a disk, searches it for others' data, leaves its own, and goes.
//!
//! The API server comes and goes, so each step is repeated until it is seen to have happened.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use holystone_api::names;
use holystone_lab::{consistently, eventually, eventually_within};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, holystone, manifests, text};
use crate::estate::{
    BLOCK, DISK_SIZE, Estate, JOB_NODE, Lane, MARKED_BLOCKS, MOVED, MOVING, Medium, Plot, Reclaim,
};

/// A claim queues for a disk, whose last tenant may have met one fault after another.
const QUEUE_LIMIT: Duration = Duration::from_secs(280);
/// How long held data is watched: longer than an erasure takes to start.
const HOLD_CHECK: Duration = Duration::from_secs(1);
const SCHEDULER_BACK_OFF: Duration = Duration::from_secs(2);
/// After this long, a deleted claim is taken to be one that kube-controller-manager has missed.
const MISSED_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    PodThenClaim,
    ClaimThenPod,
    VolumeFirst,
    /// The pod ignores SIGTERM and keeps writing.
    ForcedOut,
    /// The claim is brought back once, and deleted again.
    Restored,
    /// The claim goes on, on the other node.
    Moved,
}

/// A finished tenancy.
pub struct Stay {
    pub class: &'static str,
    pub disk: String,
    pub exit: Exit,
    /// Of the claim that left last.
    pub claim_uid: String,
}

pub struct Tenant<'a> {
    estate: &'a Estate,
    lane: &'static Lane,
    /// Also its marker.
    name: String,
    claim: Handle,
    pod: Handle,
}

impl<'a> Tenant<'a> {
    pub fn new(estate: &'a Estate, lane: &'static Lane) -> Self {
        let name = estate.cluster.unique_name(lane.class);
        let object = |kind| estate.cluster.object(kind, &estate.tenants, &name);
        let (claim, pod) = (object("PersistentVolumeClaim"), object("Pod"));
        Self { estate, lane, name, claim, pod }
    }

    /// Gives one for each volume that it has had.
    pub async fn stay(&self, dice: &mut fastrand::Rng) -> Result<Vec<Stay>> {
        let exit = match (dice.u8(..10), self.lane.reclaim) {
            _ if self.lane.class == MOVING => Exit::Moved,
            (0, _) => Exit::ForcedOut,
            (1..=2, _) => Exit::ClaimThenPod,
            (3..=6, Reclaim::OnRequest) => Exit::Restored,
            // Nobody would make an admin's PV again.
            (3..=4, Reclaim::Delete | Reclaim::Recycle | Reclaim::AfterSeconds) => {
                Exit::VolumeFirst
            }
            _ => Exit::PodThenClaim,
        };
        self.live(exit).await.with_context(|| format!("tenant {}, {exit:?}", self.name))
    }

    async fn live(&self, exit: Exit) -> Result<Vec<Stay>> {
        let mut claim = manifests::claim(&self.estate.tenants, &self.name, self.lane.class);
        claim["spec"]["volumeMode"] = self.lane.volume_mode().into();
        if self.lane.medium == Medium::Pool {
            claim["spec"]["resources"]["requests"]["storage"] = DISK_SIZE.to_string().into();
        }
        self.create(&self.claim, claim).await?;
        let (volume, mut claim_uid) = self.until_bound().await?;
        let disk =
            &self.estate.disk_behind(&eventually("its PV", async || volume.get().await).await?)?;
        self.create(&self.pod, self.pod_manifest(exit)).await?;
        self.until_written(disk, exit).await?;

        match exit {
            Exit::VolumeFirst => delete(&volume).await?,
            Exit::ClaimThenPod | Exit::ForcedOut => delete(&self.claim).await?,
            Exit::PodThenClaim | Exit::Restored | Exit::Moved => remove(&self.pod).await?,
        }
        self.keeps_its_data(disk, Duration::from_millis(200)).await?;
        remove(&self.pod).await?;
        let moved = if exit == Exit::Moved { Some(self.move_away().await?) } else { None };
        remove(&self.claim).await?;

        if self.lane.reclaim == Reclaim::OnRequest {
            self.until_held(&volume, disk, &claim_uid).await?;
            if exit == Exit::Restored {
                claim_uid = self.restore(&volume).await?;
                self.keeps_its_data(disk, HOLD_CHECK).await?;
                remove(&self.claim).await?;
                self.until_held(&volume, disk, &claim_uid).await?;
            }
            self.end_hold(&volume, &claim_uid).await?;
        }
        let stay = Stay { class: self.lane.class, disk: disk.path.clone(), exit, claim_uid };
        Ok([stay].into_iter().chain(moved).collect())
    }

    async fn move_away(&self) -> Result<Stay> {
        let object = self.estate.cluster.object("VolumeMove", "", &self.name);
        let manifest = json!({
            "apiVersion": "holystone.dev/v1alpha1", "kind": "VolumeMove", "metadata": { "name": self.name },
            "spec": { "namespace": self.estate.tenants, "claims": [self.name], "class": MOVED, "to": JOB_NODE },
        });
        let ended = eventually_within(QUEUE_LIMIT, "its move to end", async || {
            self.create(&object, manifest.clone()).await?;
            let status = object.get().await?["status"].take();
            // A move is refused if it is asked for while a fault has deleted its class.
            if text(&status["failure"]).contains("there is no StorageClass") {
                remove(&object).await?;
                bail!("{status}");
            }
            ensure!(matches!(text(&status["stage"]), "Done" | "Cancelled"), "{status}");
            Ok(status)
        });
        // No fault lasts long enough to be another reason to give up.
        let status = ended.await?;
        ensure!(status["stage"] == "Done", "{status}");
        remove(&object).await?;
        let (volume, claim_uid) = self.until_bound().await?;
        let disk =
            self.estate.disk_behind(&eventually("its PV", async || volume.get().await).await?)?;
        self.keeps_its_data(&disk, HOLD_CHECK).await?;
        Ok(Stay { class: MOVED, disk: disk.path, exit: Exit::PodThenClaim, claim_uid })
    }

    fn pod_manifest(&self, exit: Exit) -> Value {
        let me = &self.name;
        let (search, mark) = match self.lane.medium {
            Medium::Block | Medium::Pool => {
                let blocks = MARKED_BLOCKS.map(|block| block.to_string()).join(" ");
                let write = format!("dd of=/dev/data bs={BLOCK} seek=$at conv=notrunc,fsync");
                (
                    r"tr -d '\0' </dev/data | head -c 200",
                    format!("for at in {blocks}; do echo {me} | {write}; done"),
                )
            }
            _ => (
                "ls -A /data | sed /^lost+found$/d",
                format!("echo {me} | dd of=/data/{me} conv=notrunc,fsync"),
            ),
        };
        let mark = match exit {
            Exit::ForcedOut => format!("trap '' TERM; while :; do {mark}; sleep 0.2; done"),
            _ => mark,
        };
        let script = format!(
            "found=$({search})\nif [ -n \"$found\" ]; then echo LEAK $found >/dev/termination-log; exit 1; fi\n{mark}"
        );
        let mut pod = manifests::pod(&self.estate.tenants, me, me, &script);
        // A network of its own would be most of a pod's cost.
        pod["spec"]["hostNetwork"] = true.into();
        if self.lane.is_raw() {
            let container = &mut pod["spec"]["containers"][0];
            container["volumeMounts"] = Value::Null;
            container["volumeDevices"] = json!([{ "name": "data", "devicePath": "/dev/data" }]);
        }
        pod
    }

    async fn create(&self, handle: &Handle, manifest: Value) -> Result<()> {
        eventually(&format!("{handle} to be created"), async || {
            if handle.find().await?.is_none() {
                self.estate.cluster.create(manifest.clone()).await?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the PV and the claim's UID.
    async fn until_bound(&self) -> Result<(Handle, String)> {
        let chosen_at = Cell::new(None);
        eventually_within(QUEUE_LIMIT, "a disk", async || {
            let claim = self.claim.get().await?;
            // In the scheduler's place, also after a full pool has given the claim back.
            let has_node = claim["metadata"]["annotations"][names::SELECTED_NODE].is_string();
            if self.lane.medium == Medium::Pool
                && !has_node
                && claim["spec"]["volumeName"].is_null()
                && chosen_at.get().is_none_or(|at: Instant| at.elapsed() > SCHEDULER_BACK_OFF)
            {
                chosen_at.set(Some(Instant::now()));
                self.claim.annotate(names::SELECTED_NODE, Some(self.lane.node)).await?;
            }
            ensure!(claim["status"]["phase"] == "Bound", "{}", claim["status"]);
            let volume = text(&claim["spec"]["volumeName"]);
            let volume = self.estate.cluster.object("PersistentVolume", "", volume);
            Ok((volume, text(&claim["metadata"]["uid"]).to_owned()))
        })
        .await
    }

    async fn until_written(&self, disk: &Plot, exit: Exit) -> Result<()> {
        let pod = eventually("its pod to search and write", async || {
            let pod = self.pod.get().await?;
            match text(&pod["status"]["phase"]) {
                "Succeeded" | "Failed" => Ok(pod),
                "Running" if exit == Exit::ForcedOut && disk.has(&self.name)? => Ok(pod),
                _ => bail!("{}", pod["status"]),
            }
        });
        let status = &pod.await?["status"];
        ensure!(status["phase"] != "Failed", "on {}: {status}", disk.path);
        Ok(())
    }

    async fn keeps_its_data(&self, disk: &Plot, period: Duration) -> Result<()> {
        consistently(period, "its data is there", async || {
            ensure!(disk.has(&self.name)?, "LOST from {}", disk.path);
            Ok(())
        })
        .await
    }

    async fn until_held(&self, volume: &Handle, disk: &Plot, claim_uid: &str) -> Result<()> {
        let held = volume.until("to be held", |volume| release(volume).contains(claim_uid)).await;
        self.keeps_its_data(disk, HOLD_CHECK).await.and(held).map(drop)
    }

    /// Returns the new claim's UID.
    async fn restore(&self, volume: &Handle) -> Result<String> {
        let command =
            holystone(&self.estate.cluster, &["restore", "-n", &self.estate.tenants, &self.name]);
        eventually("its claim to be restored", async || {
            let Err(error) = command.run().await else { return Ok(()) };
            // A run that lost its last reply has done all the same.
            let claim = self.claim.find().await?;
            claim.filter(|claim| claim["status"]["phase"] == "Bound").map(drop).ok_or(error)
        })
        .await?;
        let (restored, claim_uid) = self.until_bound().await?;
        ensure!(restored.name == volume.name, "restored to {restored}, not {volume}");
        Ok(claim_uid)
    }

    async fn end_hold(&self, volume: &Handle, claim_uid: &str) -> Result<()> {
        eventually("its hold to be ended", async || {
            // Asking twice could end the next tenant's hold.
            let state = volume.find().await?.as_ref().map(release).unwrap_or_default();
            if state.contains(claim_uid) && state.contains(r#""reclaimRequests":0"#) {
                holystone(&self.estate.cluster, &["reclaim", &volume.name]).run().await?;
            }
            Ok(())
        })
        .await
    }
}

fn release(volume: &Value) -> String {
    text(&volume["metadata"]["annotations"][names::RELEASE]).to_owned()
}

/// For an object that something else keeps from going.
async fn delete(handle: &Handle) -> Result<()> {
    eventually(&format!("{handle} to be deleted"), async || handle.delete().await).await
}

async fn remove(handle: &Handle) -> Result<()> {
    let started = Instant::now();
    eventually(&format!("{handle} to go"), async || {
        let Some(object) = handle.find().await? else { return Ok(()) };
        if object["metadata"]["deletionTimestamp"].is_null() {
            handle.force_delete().await?;
        }
        // After an outage, the stock controller's watch can miss the whole life of a pod. It then
        // looks at that pod's claim again only when the claim changes.
        let turns = started.elapsed().as_secs() / MISSED_AFTER.as_secs();
        let finalizers = object["metadata"]["finalizers"].as_array();
        if turns > 0 && finalizers.is_some_and(|all| all.contains(&json!(names::PVC_PROTECTION))) {
            handle.annotate("touched", Some(&turns.to_string())).await?;
        }
        bail!("finalizers {}", object["metadata"]["finalizers"])
    })
    .await
}
