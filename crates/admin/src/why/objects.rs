//! The objects of one kind that were read, and in which namespaces those are all that there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use holystone_api::{Object, key};

pub struct Objects<T> {
    by_key: BTreeMap<String, Arc<T>>,
    /// The namespaces that were read whole. The empty one stands for all.
    complete: BTreeSet<String>,
    /// Built when it is first used.
    by_referent: OnceLock<HashMap<String, Vec<Arc<T>>>>,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), complete: BTreeSet::new(), by_referent: OnceLock::new() }
    }
}

impl<T: Object> Objects<T> {
    pub fn add(&mut self, objects: impl IntoIterator<Item = Arc<T>>) {
        self.by_key.extend(objects.into_iter().map(|object| (object.key(), object)));
        self.by_referent.take();
    }

    pub fn mark_complete(&mut self, namespace: &str) {
        self.complete.insert(namespace.to_owned());
    }

    /// Whether an object that is not here does not exist.
    pub fn is_complete(&self, namespace: &str) -> bool {
        self.complete.contains("") || self.complete.contains(namespace)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.by_key.get(&key(namespace, name)).map(|object| &**object)
    }

    pub fn shared(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.by_key.get(&key(namespace, name)).cloned()
    }

    pub fn all_shared(&self) -> Vec<Arc<T>> {
        self.by_key.values().cloned().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.within("")
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.starting_with(namespace, "")
    }

    pub fn starting_with(
        &self,
        namespace: &str,
        stem: &str,
    ) -> impl Iterator<Item = &T> + use<'_, T> {
        let prefix = key(namespace, stem);
        let from_first = self.by_key.range(prefix.clone()..);
        from_first.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, object)| &**object)
    }
}

/// An object that is looked up by the objects that it refers to.
pub trait Refers {
    fn referents(&self) -> Vec<String>;
}

impl<T: Refers> Objects<T> {
    pub fn referring_to(&self, referent: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        let index = self.by_referent.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for object in self.by_key.values() {
                for referent in BTreeSet::from_iter(object.referents()) {
                    index.entry(referent).or_default().push(object.clone());
                }
            }
            index
        });
        index.get(referent).into_iter().flatten().map(Arc::as_ref)
    }
}
