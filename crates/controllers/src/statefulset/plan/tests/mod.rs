//! Plans are carried out on objects in memory, and the tests read what was written and in which order.

mod annotations;
mod history;
mod ownership;
mod retention;
mod rollout;
mod scaling;

use std::collections::BTreeMap;

use holystone_api::{Object, Operation};
use serde_json::{Value, json};

use super::*;

const START: &str = "2026-01-01T00:00:00Z";

/// The set `db`, with the claim template `data`, and the objects around it by `pod/db-0` and the like.
struct World {
    objects: BTreeMap<String, Value>,
    now: Timestamp,
    created: u32,
}

impl World {
    /// `spec` is merged into that of a three-replica set.
    fn new(spec: Value) -> Self {
        let labels = json!({ "app": "db" });
        let mut set = json!({
            "metadata": { "namespace": "ns", "name": "db", "uid": "set", "generation": 1 },
            "spec": {
                "replicas": 3,
                "serviceName": "peers",
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": { "containers": [{ "image": "v1" }] } },
                "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": {} }],
                "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "partition": 0 } },
            },
        });
        merge(&mut set["spec"], &spec);
        Self { objects: [("set/db".into(), set)].into(), now: START.parse().unwrap(), created: 0 }
    }

    /// The same with every pod available.
    fn running(spec: Value) -> Self {
        let mut world = Self::new(spec);
        world.converge();
        world
    }

    fn edit(&mut self, spec: Value) {
        let generation = self.set().metadata.generation + 1;
        self.patch("set/db", json!({ "metadata": { "generation": generation }, "spec": spec }));
    }

    fn set_image(&mut self, image: &str) {
        self.edit(json!({ "template": { "spec": { "containers": [{ "image": image }] } } }));
    }

    fn patch(&mut self, key: &str, patch: Value) {
        merge(self.objects.entry(key.into()).or_default(), &patch);
    }

    fn set_ready(&mut self, ordinal: u32, ready: bool) {
        self.report(&format!("pod/db-{ordinal}"), ready);
    }

    fn report(&mut self, pod: &str, ready: bool) {
        assert!(self.objects.contains_key(pod), "there is no {pod}");
        let status = if ready { "True" } else { "False" };
        let ready = json!({ "type": "Ready", "status": status, "lastTransitionTime": self.now });
        self.patch(pod, json!({ "status": { "phase": "Running", "conditions": [ready] } }));
    }

    fn terminate(&mut self, key: &str) {
        self.patch(key, json!({ "metadata": { "deletionTimestamp": START } }));
    }

    fn pass(&mut self, seconds: i64) {
        self.now += jiff::SignedDuration::from_secs(seconds);
    }

    fn all<T: Object>(&self, kind: &str) -> Vec<Arc<T>> {
        let objects = self.objects.iter().filter(|(key, _)| key.starts_with(kind));
        objects.map(|(_, object)| serde_json::from_value(object.clone()).unwrap()).collect()
    }

    fn set(&self) -> Arc<StatefulSet> {
        self.all("set/").remove(0)
    }

    fn plan(&self) -> Plan {
        let (pods, claims) = (self.all("pod/"), self.all("claim/"));
        plan(&View { set: self.set(), pods, claims, revisions: self.all("revision/") }, self.now)
    }

    /// Plans until nothing is left to do, and names the writes to pods and claims.
    fn settle(&mut self) -> Vec<String> {
        let mut log = Vec::new();
        for _ in 0..50 {
            let plan = self.plan();
            log.extend(plan.writes().map(|write| self.apply(write)));
            let status = self.plan().status_write(&self.set(), self.now);
            if status.map(|write| self.apply(&write)).is_none() && plan.stages.is_empty() {
                log.retain(|entry| !entry.contains("revision/"));
                return log;
            }
        }
        panic!("no rest after {log:?}");
    }

    /// Settles while new pods turn available, and names the pods that were created (`+0`) and deleted (`-0`).
    fn converge(&mut self) -> String {
        let mut log = Vec::new();
        loop {
            log.extend(self.settle());
            let mut pods = self.all::<Pod>("pod/");
            pods.retain(|pod| pod.status.phase == "Pending");
            if pods.is_empty() {
                return turnover(&log);
            }
            pods.iter().for_each(|pod| self.report(&format!("pod/{}", pod.name()), true));
            self.pass(self.set().spec.min_ready_seconds.into());
        }
    }

    fn turnover(&mut self) -> String {
        turnover(&self.settle())
    }

    fn apply(&mut self, write: &Write) -> String {
        let kind = match write.target.kind.name {
            "Pod" => "pod",
            "PersistentVolumeClaim" => "claim",
            "ControllerRevision" => "revision",
            _ => "set",
        };
        let key = format!("{kind}/{}", write.target.name);
        let creates =
            matches!(write.operation, Operation::Create(_) | Operation::CreateVerbatim(_));
        assert_ne!(creates, self.objects.contains_key(&key), "{write}");
        self.patch(&key, serde_json::from_str(&write.body()).unwrap());
        if creates {
            self.created += 1;
            let metadata = json!({ "uid": format!("uid-{}", self.created) });
            self.patch(&key, json!({ "metadata": metadata, "status": { "phase": "Pending" } }));
            format!("create {key}")
        } else if matches!(write.operation, Operation::Delete(_)) {
            assert_eq!(self.objects[&key]["metadata"]["uid"], write.target.uid);
            if self.objects[&key]["metadata"]["finalizers"].is_null() {
                self.objects.remove(&key);
            } else {
                self.terminate(&key);
            }
            format!("delete {key}")
        } else {
            format!("patch {key}")
        }
    }

    fn images(&self) -> Vec<&str> {
        let pods = self.objects.iter().filter(|(key, _)| key.starts_with("pod/"));
        pods.map(|(_, pod)| pod["spec"]["containers"][0]["image"].as_str().unwrap()).collect()
    }

    /// The names of an object's owners.
    fn owners(&self, key: &str) -> Vec<&str> {
        let owners = self.objects[key]["metadata"]["ownerReferences"].as_array();
        owners.into_iter().flatten().map(|owner| owner["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_waits(&self, reason: &str, words: &str) {
        let set = self.set();
        let condition = set.status.conditions.iter().find(|condition| condition.r#type == WAITING);
        let condition = condition.expect("the set does not wait");
        assert!(condition.reason == reason && condition.message.contains(words), "{condition:?}");
    }
}

fn parallel(mut spec: Value) -> Value {
    spec["podManagementPolicy"] = "Parallel".into();
    spec
}

fn turnover(log: &[String]) -> String {
    let short =
        |entry: &String| entry.replace("create pod/db-", "+").replace("delete pod/db-", "-");
    log.iter()
        .map(short)
        .filter(|entry| entry.starts_with(['+', '-']))
        .collect::<Vec<_>>()
        .join(" ")
}

fn merge(object: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return object.clone_from(patch) };
    if !object.is_object() {
        *object = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(object.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut object[name], value),
        }
    }
}
