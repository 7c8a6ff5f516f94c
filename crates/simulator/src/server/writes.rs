//! Creating, patching and deleting, with preconditions, finalizers and grace periods.

use std::rc::Rc;

use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::{Kind, Object, Operation, Write, key};
use holystone_runtime::Clock;
use serde_json::{Value, json};

use super::{ApiServer, Change, NOT_FOUND, Refusal, Stored, admission, merge};
use crate::actor::Actor;

pub type Answer = Result<Rc<Stored>, Refusal>;

impl ApiServer {
    /// For the user and Kubernetes, who act on what is there at that very moment.
    pub fn apply(&mut self, by: Actor, write: Write) -> Answer {
        let (kind, key) = (write.target.kind, key(&write.target.namespace, &write.target.name));
        match write.operation {
            Operation::Create(body) => self.create(by, kind, body),
            Operation::Patch(patch) => self.patch(by, kind, &key, patch),
            Operation::Delete(options) => self.delete(by, kind, &key, &options),
            _ => Err(Refusal(415, "UnsupportedMediaType")),
        }
    }

    pub(super) fn create(&mut self, by: Actor, kind: &'static Kind, body: Value) -> Answer {
        let mut json = Value::Null;
        merge(&mut json, body);
        admission::fill_in(kind, &mut json);
        json["metadata"]["uid"] = match kind.name {
            // The product finds a Node's UID in a provisioner's name by its length.
            "Node" => format!("uid{:033}", self.version() + 1).into(),
            _ => format!("uid{}", self.version() + 1).into(),
        };
        json["metadata"]["creationTimestamp"] = self.timestamp();
        let new = self.stamped(kind, json);
        if self.stored(kind, &new.key).is_some() {
            return Err(Refusal(409, "AlreadyExists"));
        }
        Ok(self.commit(Change { by, old: None, new, removed: false }))
    }

    pub(super) fn patch(&mut self, by: Actor, kind: &Kind, key: &str, patch: Value) -> Answer {
        let old = self.meeting(kind, key, &patch["metadata"])?;
        let mut json = old.json.clone();
        merge(&mut json, patch);
        admission::review(&old, &json)?;
        if old.is(Volume::KIND) && json["status"]["phase"] != old.json["status"]["phase"] {
            json["status"]["lastPhaseTransitionTime"] = self.timestamp();
        }
        if let Some(generation) = old.metadata()["generation"].as_i64() {
            json["metadata"]["generation"] =
                (generation + i64::from(json["spec"] != old.json["spec"])).into();
        }
        Ok(self.update(by, old, json))
    }

    pub(super) fn delete(&mut self, by: Actor, kind: &Kind, key: &str, options: &Value) -> Answer {
        let old = self.meeting(kind, key, &options["preconditions"])?;
        if options["dryRun"][0].is_string() {
            return Ok(old);
        }
        let mut json = old.json.clone();
        let metadata = &mut json["metadata"];
        let running =
            old.view::<Pod>().filter(|pod| !pod.spec.node_name.is_empty() && !pod.has_ended());
        let grace = running.map_or(0, |_| options["gracePeriodSeconds"].as_i64().unwrap_or(30));
        let earlier = metadata["deletionGracePeriodSeconds"].as_i64();
        metadata["deletionGracePeriodSeconds"] = earlier.unwrap_or(grace).min(grace).into();
        if earlier.is_none() {
            metadata["deletionTimestamp"] = self.timestamp();
            if options["propagationPolicy"] == "Foreground" {
                metadata["finalizers"] = json!(["foregroundDeletion"]);
            }
        }
        Ok(self.update(by, old, json))
    }

    fn meeting(&self, kind: &Kind, key: &str, preconditions: &Value) -> Answer {
        let old = self.stored(kind, key).ok_or(NOT_FOUND)?;
        let is_met =
            |name| preconditions.get(name).is_none_or(|wanted| *wanted == old.metadata()[name]);
        (is_met("uid") && is_met("resourceVersion"))
            .then(|| old.clone())
            .ok_or(Refusal(409, "Conflict"))
    }

    fn update(&mut self, by: Actor, old: Rc<Stored>, json: Value) -> Rc<Stored> {
        if json == old.json {
            return old;
        }
        let metadata = &json["metadata"];
        let removed =
            metadata["deletionGracePeriodSeconds"] == 0 && metadata["finalizers"][0].is_null();
        // A change that removes the object is never stored, so the answer has the version before it.
        let last = removed.then(|| old.clone());
        let new = self.stamped(old.kind, json);
        let new = self.commit(Change { by, old: Some(old), new, removed });
        last.unwrap_or(new)
    }

    fn stamped(&self, kind: &'static Kind, mut json: Value) -> Rc<Stored> {
        json["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        Rc::new(Stored::new(kind, json))
    }

    fn commit(&mut self, change: Change) -> Rc<Stored> {
        let new = change.new.clone();
        let objects = self.objects.entry(new.kind.plural).or_default();
        if change.removed {
            objects.remove(&new.key);
        } else {
            objects.insert(new.key.clone(), new.clone());
        }
        self.log.push(change);
        new
    }

    /// Kubernetes' own timestamps are whole seconds.
    pub fn timestamp(&self) -> Value {
        format!("{:.0}", self.clock.now()).into()
    }
}
