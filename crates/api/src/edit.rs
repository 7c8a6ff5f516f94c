//! Several changes to one PV, made in one guarded write or not at all.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::kubernetes::{ClaimRef, Volume};
use crate::policy::Reclaim;
use crate::saved::SuspendedPolicy;
use crate::{Write, names};

/// Each method leaves out what is so already, so an edit that changes nothing gives no write.
#[must_use]
pub struct VolumeEdit<'a> {
    volume: &'a Volume,
    annotations: Map<String, Value>,
    finalizers: Vec<String>,
    /// Its other fields.
    metadata: Map<String, Value>,
    spec: Map<String, Value>,
}

impl<'a> VolumeEdit<'a> {
    pub fn of(volume: &'a Volume) -> Self {
        let finalizers = volume.metadata.finalizers.clone();
        Self { volume, annotations: Map::new(), finalizers, metadata: Map::new(), spec: Map::new() }
    }

    pub fn annotate(mut self, name: &str, value: Option<&str>) -> Self {
        if self.volume.metadata.annotation(name) == value {
            self.annotations.remove(name);
        } else {
            self.annotations.insert(name.to_owned(), value.into());
        }
        self
    }

    /// Keeps `state` as JSON in an annotation.
    pub fn store(self, name: &str, state: &impl Serialize) -> Self {
        self.annotate(name, Some(&json!(state).to_string()))
    }

    pub fn forget(self, annotations: &[&str]) -> Self {
        annotations.iter().fold(self, |edit, name| edit.annotate(name, None))
    }

    /// Takes the label of its node's agent off it.
    pub fn unlabel(mut self) -> Self {
        if self.volume.is_agents() {
            self.metadata.insert("labels".into(), json!({ names::NODE: null }));
        }
        self
    }

    /// Keeps the collector from deleting it with its Node.
    pub fn outlive_node(mut self) -> Self {
        let owners = &self.volume.metadata.owner_references;
        let others: Vec<_> = owners.iter().filter(|owner| owner.kind != "Node").collect();
        if others.len() < owners.len() {
            self.metadata.insert("ownerReferences".into(), json!(others));
        }
        self
    }

    /// The server refuses a new finalizer on a terminating object, so none is added there.
    pub fn finalizer(mut self, name: &str, wanted: bool) -> Self {
        if !wanted {
            self.finalizers.retain(|present| present != name);
        } else if !self.volume.metadata.is_terminating()
            && !self.finalizers.iter().any(|present| present == name)
        {
            self.finalizers.push(name.to_owned());
        }
        self
    }

    /// Binds the volume to this very claim, or with `None` opens it to all.
    pub fn claim(mut self, claim: Option<&ClaimRef>) -> Self {
        if self.volume.spec.claim_ref.as_ref() != claim {
            let reference = claim.map(|ClaimRef { namespace, name, uid }| {
                json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "resourceVersion": null,
                    "namespace": namespace, "name": name, "uid": uid,
                })
            });
            self.spec.insert("claimRef".into(), reference.into());
        }
        self
    }

    /// Sets the native policy for good.
    pub fn policy(mut self, policy: Reclaim) -> Self {
        if self.volume.spec.reclaim_policy != policy {
            self.spec.insert("persistentVolumeReclaimPolicy".into(), json!(policy));
        }
        self.forget(&[names::SUSPENDED_POLICY])
    }

    /// Switches to Retain, under which neither the binder nor a provisioner acts, and notes what was there.
    pub fn suspend_policy(self) -> Self {
        match SuspendedPolicy::describe(self.volume) {
            Some(native) => self.policy(Reclaim::Retain).store(names::SUSPENDED_POLICY, &native),
            None => self,
        }
    }

    /// Undoes [`Self::suspend_policy`]. While the phase is Released this destroys the data.
    pub fn resume_policy(self) -> Self {
        let native = self.volume.native_policy();
        self.policy(native)
    }

    /// Lifts the hold of a rescue or a swap, if there is one.
    pub fn end_rescue(self) -> Self {
        let own = self.volume.own_undo_period();
        self.annotate(names::UNDO_PERIOD, own).forget(&[names::RESCUE])
    }

    /// The PV with the annotations that this edit gives it. `None` if it changes none.
    #[doc(hidden)]
    pub fn annotated(&self) -> Option<Volume> {
        let mut volume = (!self.annotations.is_empty()).then(|| self.volume.clone())?;
        for (name, value) in &self.annotations {
            match value.as_str() {
                Some(value) => volume.metadata.annotations.insert(name.clone(), value.to_owned()),
                None => volume.metadata.annotations.remove(name),
            };
        }
        Some(volume)
    }

    pub fn write(self) -> Option<Write> {
        let mut metadata = self.metadata;
        if !self.annotations.is_empty() {
            metadata.insert("annotations".into(), self.annotations.into());
        }
        if self.finalizers != self.volume.metadata.finalizers {
            metadata.insert("finalizers".into(), self.finalizers.into());
        }
        let changes = !(metadata.is_empty() && self.spec.is_empty());
        changes
            .then(|| Write::patch(self.volume, json!({ "metadata": metadata, "spec": self.spec })))
    }
}
