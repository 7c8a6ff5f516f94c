//! A one-volume world for the plans' tests: writes are applied to JSON objects, with just enough of a binder.

use std::sync::Arc;

use holystone_api::kubernetes::Volume;
use holystone_api::recycling::Recycling;
use holystone_api::{Operation, Plan, Wait, Write, names};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::plan::{fitness, plan_among};
use super::{Flags, Settings, Site, View};

pub const ERASED: &str = r#"{"outcome":"erased","identity":{"id":"fs:1"},"action":"remove","check":"empty","dataMayRemain":false,"bytes":0,"files":2}"#;

/// An object that is `null` does not exist.
pub struct World {
    pub settings: Settings,
    pub now: Timestamp,
    pub volume: Value,
    pub class: Value,
    /// The tenant's.
    pub claim: Value,
    pub users: Vec<Value>,
    pub pod: Value,
    pub temporary_claim: Value,
    pub nodes: Vec<Value>,
    pub neighbours: Vec<Value>,
    pub records: Vec<Value>,
    pub pause: Option<Wait>,
    pub running: usize,
    pub created: usize,
}

pub fn typed<T: DeserializeOwned>(object: &Value) -> Option<Arc<T>> {
    serde_json::from_value(object.clone()).unwrap()
}

pub fn node(name: &str) -> Value {
    let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    json!({ "metadata": { "name": name, "labels": { "zone": "a" } }, "status": ready })
}

pub fn affinity(key: &str, value: &str) -> Value {
    let kind = if key == "metadata.name" { "matchFields" } else { "matchExpressions" };
    json!({ "required": { "nodeSelectorTerms": [{ kind: [{ "key": key, "operator": "In", "values": [value] }] }] } })
}

pub fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return object.clone_from(patch) };
    for (name, value) in fields {
        match object.as_object_mut() {
            Some(present) if value.is_null() => drop(present.remove(name)),
            None if value.is_null() => {}
            _ => merge(&mut object[name], value),
        }
    }
}

impl World {
    /// A `local` volume on node n1 that is to be recycled, just released by the claim app/data.
    pub fn released(changes: Value) -> Self {
        let mut volume = json!({
            "metadata": { "name": "pv", "uid": "v1", "annotations": { names::RECLAIM: "Recycle" } },
            "spec": {
                "local": { "path": "/mnt/a" },
                "nodeAffinity": affinity("metadata.name", "n1"),
                "capacity": { "storage": "2Gi" },
                "accessModes": ["ReadWriteOnce"],
                "claimRef": { "namespace": "app", "name": "data", "uid": "c1" },
            },
            "status": { "phase": "Released" },
        });
        merge(&mut volume, &changes);
        let mut settings = Settings::new("holystone", &Flags::default());
        settings.flags.max_retries = 1;
        Self {
            settings,
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
            volume,
            class: Value::Null,
            claim: Value::Null,
            users: Vec::new(),
            pod: Value::Null,
            temporary_claim: Value::Null,
            nodes: vec![node("n1"), node("n2")],
            neighbours: Vec::new(),
            records: Vec::new(),
            pause: None,
            running: 0,
            created: 0,
        }
    }

    /// The same volume while the claim has it.
    pub fn bound(changes: Value) -> Self {
        let mut world = Self::released(changes);
        world.volume["status"]["phase"] = "Bound".into();
        let metadata = json!({ "namespace": "app", "name": "data", "uid": "c1" });
        world.claim = json!({ "metadata": metadata, "spec": { "volumeName": "pv" } });
        world
    }

    pub fn view(&self) -> View {
        let volume: Option<Arc<Volume>> = typed(&self.volume);
        let nodes: Vec<_> = self.nodes.iter().filter_map(typed).collect();
        let neighbours: Vec<_> = self.neighbours.iter().filter_map(typed).collect();
        View {
            class: typed(&self.class),
            claim: typed(&self.claim),
            users: self.users.iter().filter_map(typed).collect(),
            pause: self.pause.clone(),
            recycler: typed(&self.pod),
            temporary_claim: typed(&self.temporary_claim),
            site: volume.as_ref().map(|volume| Site::on_node(volume, &nodes, &neighbours)),
            running: self.running,
            volume,
            ..View::new(Arc::new(self.settings.clone()))
        }
    }

    /// Plans and applies until there is nothing to write, and returns that last plan.
    pub fn settle(&mut self) -> Plan {
        for _ in 0..50 {
            let view = self.view();
            let nodes: Vec<_> = self.nodes.iter().filter_map(typed).collect();
            let others: Vec<_> = self.neighbours.iter().filter_map(typed).collect();
            let neighbours =
                view.volume.as_ref().map(|it| fitness::neighbours(it, &nodes, &others));
            let plan = plan_among(&view, &neighbours.unwrap_or_default(), self.now);
            if plan.writes.is_empty() {
                return plan;
            }
            plan.writes.iter().for_each(|write| self.apply(write));
        }
        panic!("it does not settle: {}", self.volume);
    }

    /// The reason and message of what it settles on.
    pub fn wait(&mut self) -> String {
        self.settle()
            .waiting
            .map(|wait| format!("{}: {}", wait.reason, wait.message))
            .unwrap_or_default()
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn state(&self) -> Recycling {
        Recycling::stored(&typed(&self.volume).unwrap()).unwrap().unwrap()
    }

    pub fn annotate(&mut self, name: &str, value: Option<&str>) {
        merge(&mut self.volume, &json!({ "metadata": { "annotations": { name: value } } }));
    }

    pub fn start_pod(&mut self) {
        self.set_pod_status("Running", json!({ "running": { "startedAt": self.now } }));
    }

    pub fn end_pod(&mut self, phase: &str, message: &str) {
        self.set_pod_status(phase, json!({ "terminated": { "message": message } }));
    }

    fn set_pod_status(&mut self, phase: &str, state: Value) {
        assert!(!self.pod.is_null(), "there is no pod: {}", self.volume);
        self.pod["spec"]["nodeName"] = "n1".into();
        self.pod["status"] =
            json!({ "phase": phase, "containerStatuses": [{ "name": "erase", "state": state }] });
    }

    pub fn apply(&mut self, write: &Write) {
        let mut record = Value::Null;
        let object = match write.target.kind.name {
            "PersistentVolume" => &mut self.volume,
            "Pod" => &mut self.pod,
            "PersistentVolumeClaim" => &mut self.temporary_claim,
            _ => &mut record,
        };
        match &write.operation {
            Operation::Create(body) => {
                assert!(object.is_null(), "{write} meets an object");
                self.created += 1;
                merge(object, body);
                object["metadata"]["uid"] = format!("made-{}", self.created).into();
            }
            Operation::Patch(patch) => merge(object, patch),
            Operation::StrategicPatch(_) => object["metadata"]["finalizers"] = json!([]),
            _ => object["metadata"]["deletionTimestamp"] = json!(self.now),
        }
        let metadata = object["metadata"].clone();
        if metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null() {
            *object = Value::Null;
        }
        self.records.extend(record.get("spec").cloned());
        self.bind();
    }

    fn bind(&mut self) {
        let Some(volume) = typed::<Volume>(&self.volume) else { return };
        let has = |claim: &Value| {
            volume.claim().is_some_and(|bound| claim["metadata"]["uid"] == bound.uid.as_str())
        };
        let is_temporary = has(&self.temporary_claim);
        self.volume["status"]["phase"] = match volume.claim() {
            None => "Available",
            Some(_) if is_temporary || has(&self.claim) => "Bound",
            Some(_) if self.volume["status"]["phase"] == "Failed" => "Failed",
            Some(_) => "Released",
        }
        .into();
        if is_temporary
            && self.temporary_claim["metadata"]["annotations"].get(names::NUDGED).is_some()
        {
            self.temporary_claim["status"]["phase"] = "Bound".into();
        }
    }
}
