//! Reading, changing and waiting for API objects as JSON, without the cost of running kubectl.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::names::UNDO_FINALIZER;
use holystone_lab::{Cluster, eventually};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::Value;

/// A string field, or the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&finalizer.into()))
}

/// The namespace of a cluster-scoped object is empty.
pub trait Objects {
    fn object(&self, kind: &str, namespace: &str, name: &str) -> Handle;
    async fn create(&self, manifest: Value) -> Result<Handle>;
    async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>>;
}

impl Objects for Cluster {
    fn object(&self, kind: &str, namespace: &str, name: &str) -> Handle {
        Handle {
            cluster: self.clone(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    async fn create(&self, manifest: Value) -> Result<Handle> {
        let (kind, namespace) = (text(&manifest["kind"]), text(&manifest["metadata"]["namespace"]));
        let request = Request::new(collection(kind, namespace));
        let request = request.create(&PostParams::default(), manifest.to_string().into_bytes())?;
        let created: Value =
            self.client().request(request).await.with_context(|| format!("creating {manifest}"))?;
        Ok(self.object(kind, namespace, text(&created["metadata"]["name"])))
    }

    async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        Ok(self.get(&collection(kind, namespace)).await?["items"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }
}

/// An object by name, whether or not it exists.
#[derive(Clone)]
pub struct Handle {
    cluster: Cluster,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Handle {
    pub async fn find(&self) -> Result<Option<Value>> {
        match self
            .cluster
            .client()
            .request(self.request().get(&self.name, &Default::default())?)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub async fn get(&self) -> Result<Value> {
        self.find().await?.with_context(|| format!("{self} does not exist"))
    }

    pub async fn uid(&self) -> Result<String> {
        Ok(text(&self.get().await?["metadata"]["uid"]).to_owned())
    }

    /// A JSON merge patch.
    pub async fn patch(&self, patch: Value) -> Result<Value> {
        let request =
            self.request().patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.cluster.client().request(request).await.with_context(|| format!("patching {self}"))
    }

    pub async fn patch_status(&self, status: Value) -> Result<Value> {
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        let request = self.request().patch_subresource(
            "status",
            &self.name,
            &PatchParams::default(),
            &patch,
        )?;
        self.cluster
            .client()
            .request(request)
            .await
            .with_context(|| format!("patching the status of {self}"))
    }

    /// Sets an annotation, or removes it with `None`.
    pub async fn annotate(&self, name: &str, value: Option<&str>) -> Result<Value> {
        self.patch(serde_json::json!({ "metadata": { "annotations": { name: value } } })).await
    }

    /// Asks for its deletion, and does not wait for it.
    pub async fn delete(&self) -> Result<()> {
        self.delete_with(&DeleteParams::background()).await
    }

    /// Deletes a pod with no grace period.
    pub async fn force_delete(&self) -> Result<()> {
        self.delete_with(&DeleteParams::background().grace_period(0)).await
    }

    /// Waits until it exists and meets `condition`, and returns it.
    pub async fn until(
        &self,
        description: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(&format!("{self} {description}"), async || {
            let mut object = self.get().await?;
            if !condition(&object) {
                object["metadata"]["managedFields"].take();
                bail!("{object}");
            }
            Ok(object)
        })
        .await
    }

    pub async fn until_phase(&self, phase: &str) -> Result<Value> {
        self.until(&format!("to be {phase}"), |object| object["status"]["phase"] == phase).await
    }

    /// Only a claim that is guarded when it is deleted gets described, and so is restored without a question.
    pub async fn until_guarded(&self) -> Result<()> {
        self.until("to be guarded", |claim| has_finalizer(claim, UNDO_FINALIZER)).await.map(drop)
    }

    pub async fn until_gone(&self) -> Result<()> {
        eventually(&format!("{self} to go"), async || match self.find().await? {
            Some(object) => bail!(
                "finalizers {}, status {}",
                object["metadata"]["finalizers"],
                object["status"]
            ),
            None => Ok(()),
        })
        .await
    }

    /// The messages of its events with this reason.
    pub async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        let about = format!(
            "involvedObject.kind={},involvedObject.name={},reason={reason}",
            self.kind, self.name
        );
        let events = self
            .cluster
            .get(&format!("{}?fieldSelector={about}", collection("Event", namespace)))
            .await?;
        Ok(events["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|event| text(&event["message"]).to_owned())
            .collect())
    }

    /// Waits for an event with this reason whose message contains `words`.
    pub async fn until_event(&self, reason: &str, words: &str) -> Result<()> {
        eventually(&format!("a {reason} event on {self} that says {words:?}"), async || {
            let messages = self.events(reason).await?;
            ensure!(messages.iter().any(|message| message.contains(words)), "{messages:?}");
            Ok(())
        })
        .await
    }

    async fn delete_with(&self, options: &DeleteParams) -> Result<()> {
        let request = self.request().delete(&self.name, options)?;
        self.cluster
            .client()
            .request_text(request)
            .await
            .map(drop)
            .with_context(|| format!("deleting {self}"))
    }

    fn request(&self) -> Request {
        Request::new(collection(&self.kind, &self.namespace))
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, holystone_api::key(&self.namespace, &self.name))
    }
}

fn collection(kind: &str, namespace: &str) -> String {
    let group = match kind {
        "StatefulSet" | "ControllerRevision" | "DaemonSet" | "Deployment" => "apis/apps/v1",
        "Job" => "apis/batch/v1",
        "Lease" => "apis/coordination.k8s.io/v1",
        "PodDisruptionBudget" => "apis/policy/v1",
        "CSIStorageCapacity" => return "/apis/storage.k8s.io/v1/csistoragecapacities".into(),
        "StorageClass" | "CSIDriver" | "CSINode" => "apis/storage.k8s.io/v1",
        "CustomResourceDefinition" => "apis/apiextensions.k8s.io/v1",
        "LocalDisk" | "LocalPool" | "ErasureRecord" | "RecordChain" | "VolumeMove" => {
            "apis/holystone.dev/v1alpha1"
        }
        _ => "api/v1",
    };
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!(
        "/{group}{scope}/{}{}",
        kind.to_lowercase(),
        if kind.ends_with('s') { "es" } else { "s" }
    )
}
