//! The release's objects on a real API server with today's CRDs, and what the commands say of them.

use anyhow::{Context, Result};
use holystone_api::kubernetes::Volume;
use holystone_api::recycling::Recycling;
use holystone_lab::Cluster;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::{Handle, Objects, holystone, text};
use crate::compare::{keeps, keeps_but_for};
use crate::{cases, items};

/// Text and advice for people, and what depends on the time of the run.
const MAY_DIFFER: [&str; 6] = ["message", "remedies", "causes", "warnings", "since", "secondsLeft"];

pub async fn old_objects_are_accepted_and_described_as_before(cluster: Cluster) -> Result<()> {
    let mut failures = Vec::new();
    for (name, case) in cases()? {
        let mut loaded = Loaded::default();
        let outcome = async {
            loaded.load(&cluster, items(&case["objects"])?).await?;
            for (line, old) in case["printed"].as_object().context("nothing was printed")? {
                let words: Vec<_> = line.split(' ').collect();
                let output = holystone(&cluster, &words).output().await?;
                let printed: Value = serde_json::from_str(&output.stdout)
                    .with_context(|| format!("holystone {line}: {output:?}"))?;
                let new = json!({ "exitCode": output.status.code(), "output": printed });
                keeps_but_for(&MAY_DIFFER, &loaded.with_new_uids(old)?, &new)
                    .with_context(|| format!("holystone {line}"))?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = outcome.await {
            failures.push(format!("{}: {error:#}", name.display()));
        }
        loaded.remove().await?;
    }
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// One case in the cluster. The API server gives each object a new UID, so references are rewritten.
#[derive(Default)]
struct Loaded {
    handles: Vec<Handle>,
    new_uids: Vec<(String, String)>,
}

impl Loaded {
    async fn load(&mut self, cluster: &Cluster, objects: &[Value]) -> Result<()> {
        for old in objects {
            let mut object = self.with_new_uids(old)?;
            for assigned in ["uid", "creationTimestamp", "deletionTimestamp"] {
                object["metadata"][assigned].take();
            }
            create_namespace(cluster, text(&old["metadata"]["namespace"])).await?;
            let handle = cluster.create(object).await?;
            self.handles.push(handle.clone());
            self.note_new_uid(old, handle.uid().await?)?;
        }
        // Now that every UID is known, the references to later objects can be set.
        for (old, handle) in objects.iter().zip(&self.handles) {
            let object = self.with_new_uids(old)?;
            match handle.kind.as_str() {
                "LocalDisk" | "ErasureRecord" => {
                    let stored = handle.get().await?;
                    for part in ["spec", "status"] {
                        keeps(&object[part], &stored[part]).with_context(|| format!("{handle}"))?;
                    }
                }
                "StorageClass" => {}
                _ => {
                    let notes = json!({ "annotations": object["metadata"]["annotations"] });
                    let mut references = json!({ "metadata": notes });
                    if handle.kind == "PersistentVolume" {
                        references["spec"] = json!({ "claimRef": object["spec"]["claimRef"] });
                    }
                    handle.patch(references).await?;
                    handle.patch_status(object["status"].clone()).await?;
                }
            }
            if old["metadata"]["deletionTimestamp"].is_string() {
                handle.delete().await?;
            }
        }
        Ok(())
    }

    fn note_new_uid(&mut self, old: &Value, uid: String) -> Result<()> {
        // A recycler's claim is labelled with a digest of its PV's UID.
        if old["kind"] == "PersistentVolume" {
            let mut volume = Volume::deserialize(old)?;
            if let Some(attempt) = Recycling::stored(&volume)?.and_then(|state| state.attempt) {
                let old_id = attempt.id(&volume);
                volume.metadata.uid = uid.clone();
                self.new_uids.push((old_id, attempt.id(&volume)));
            }
        }
        self.new_uids.push((text(&old["metadata"]["uid"]).to_owned(), uid));
        Ok(())
    }

    fn with_new_uids(&self, value: &Value) -> Result<Value> {
        let mut json = value.to_string();
        for (old, new) in &self.new_uids {
            json = json.replace(old, new);
        }
        Ok(serde_json::from_str(&json)?)
    }

    async fn remove(self) -> Result<()> {
        for handle in self.handles {
            handle.patch(json!({ "metadata": { "finalizers": null } })).await?;
            if handle.find().await?.is_some() {
                handle.force_delete().await?;
            }
        }
        Ok(())
    }
}

async fn create_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    if !name.is_empty() && cluster.object("Namespace", "", name).find().await?.is_none() {
        let metadata = json!({ "name": name });
        cluster
            .create(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))
            .await?;
    }
    Ok(())
}
