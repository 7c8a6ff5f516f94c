//! One namespace's objects and their history, and what of them must be the same on both clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use holystone_controllers::statefulset::{View, plan};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::common::text;

pub const PODS: &str = "pods";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const REVISIONS: &str = "controllerrevisions";
pub const SETS: &str = "statefulsets";

#[derive(Clone, Default)]
pub struct Snapshot {
    objects: BTreeMap<(&'static str, String), Arc<Value>>,
    /// By resourceVersion, which one etcd counts across all kinds.
    history: BTreeMap<u64, Happening>,
}

#[derive(Clone)]
struct Happening {
    resource: &'static str,
    name: String,
    created: bool,
}

impl Snapshot {
    pub fn observe(&mut self, resource: &'static str, mut object: Value, gone: bool) {
        let key = (resource, name(&object).to_owned());
        let before = self.objects.remove(&key);
        let created = before.is_none();
        if created
            || ((gone || is_terminating(&object))
                && !before.is_some_and(|old| is_terminating(&old)))
        {
            self.history
                .insert(version(&object), Happening { resource, name: key.1.clone(), created });
        }
        if !gone {
            object["metadata"]["managedFields"] = json!([]);
            self.objects.insert(key, Arc::new(object));
        }
    }

    pub fn versions(&self) -> BTreeSet<u64> {
        self.objects.values().map(|object| version(object)).collect()
    }

    pub fn all(&self, resource: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((of, _), _)| *of == resource).map(|(_, object)| &**object)
    }

    pub fn view(&self) -> Result<View> {
        Ok(View {
            set: self.decoded(SETS)?.pop().context("there is no set yet")?,
            pods: self.decoded(PODS)?,
            claims: self.decoded(CLAIMS)?,
            revisions: self.decoded(REVISIONS)?,
        })
    }

    /// Neither Holystone nor the garbage collector has anything to do.
    pub fn require_rest(&self) -> Result<()> {
        let (view, now) = (self.view()?, Timestamp::now());
        let plan = plan(&view, now);
        if let Some(write) = plan.writes().next().cloned().or(plan.status_write(&view.set, now)) {
            anyhow::bail!("Holystone has yet to {write}");
        }
        for claim in self.all(CLAIMS) {
            let is_owned = owners(claim).all(|owner| self.has_uid(&owner["uid"]));
            ensure!(is_owned && !is_terminating(claim), "{} has yet to go", name(claim));
        }
        Ok(())
    }

    /// The first thing in which Holystone's side differs from this, the stock controller's.
    pub fn difference(&self, ours: &Self) -> Option<String> {
        let (stock, ours) = (self.comparable(), ours.comparable());
        let what = stock.keys().chain(ours.keys()).find(|key| stock.get(*key) != ours.get(*key))?;
        let show =
            |side: &BTreeMap<String, Value>| side.get(what).unwrap_or(&Value::Null).to_string();
        Some(format!("{what} differs\n    stock: {}\nHolystone: {}", show(&stock), show(&ours)))
    }

    fn comparable(&self) -> BTreeMap<String, Value> {
        let mut facts: BTreeMap<String, Value> = (self.objects.iter())
            .map(|((resource, name), object)| {
                (format!("{resource}/{name}"), self.portable(resource, object))
            })
            .collect();
        let in_order =
            self.all(SETS).any(|set| set["spec"]["podManagementPolicy"] == "OrderedReady");
        for Happening { resource, name, created } in self.history.values() {
            let ordinal = name.rsplit('-').next().unwrap_or_default();
            // Where a controller promises no order, each object or replica has a history of its own.
            let (strand, entry) = match (*resource, created) {
                (PODS, _) | (CLAIMS, true) if in_order => ("the set".to_owned(), ordinal),
                (PODS, _) | (CLAIMS, true) => (format!("replica {ordinal}"), ordinal),
                _ => (name.clone(), name.as_str()),
            };
            let entries = facts.entry(format!("the history of {strand}")).or_insert(json!([]));
            let entry = format!("{}{resource}/{entry}", if *created { '+' } else { '-' });
            entries
                .as_array_mut()
                .into_iter()
                .for_each(|entries| entries.push(entry.as_str().into()));
        }
        facts
    }

    /// The object without what differs between any two clusters.
    fn portable(&self, resource: &str, object: &Value) -> Value {
        if resource == SETS {
            // The stock controller sets no conditions.
            let mut status = object["status"].clone();
            status["conditions"] = Value::Null;
            return status;
        }
        let mut portable = object.clone();
        let metadata = &mut portable["metadata"];
        for field in ["namespace", "uid", "resourceVersion", "creationTimestamp", "generation"] {
            metadata[field] = Value::Null;
        }
        metadata["deletionTimestamp"] = is_terminating(object).into();
        for owner in metadata["ownerReferences"].as_array_mut().into_iter().flatten() {
            owner["uid"] = self.has_uid(&owner["uid"]).into();
        }
        if resource == PODS {
            portable["status"] = object["status"]["phase"].clone();
            // The stock controller lists the volumes of claims in no fixed order.
            let volumes = portable["spec"]["volumes"].as_array_mut().into_iter();
            volumes.for_each(|volumes| {
                let claimed = volumes.partition_point(|volume| volume["emptyDir"].is_null());
                volumes[..claimed].sort_by_key(Value::to_string);
            });
        }
        portable
    }

    fn has_uid(&self, uid: &Value) -> bool {
        self.objects.values().any(|object| object["metadata"]["uid"] == *uid)
    }

    fn decoded<T: DeserializeOwned>(&self, resource: &str) -> Result<Vec<Arc<T>>> {
        self.all(resource).map(|object| Ok(Arc::new(T::deserialize(object)?))).collect()
    }
}

pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}
