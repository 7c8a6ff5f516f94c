//! The objects of one kind as last seen, with their indexes. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use holystone_api::Object;
use serde::Deserialize;

pub(crate) type IndexKeys<T> = fn(&T) -> Vec<String>;

/// An object as the server sent it.
pub(crate) struct Seen<T> {
    pub key: String,
    /// resourceVersions of one kind are increasing integers on every conformant API server.
    pub version: u64,
    /// The decoding error, if there is no object.
    pub object: Result<Arc<T>, String>,
}

impl<T: Object> Seen<T> {
    /// `None` if it does not even have a name and a version.
    pub fn decode(json: &[u8]) -> Option<Self> {
        match serde_json::from_slice::<T>(json) {
            // A clone has no spare capacity, which would be a fifth of the cache.
            Ok(object) => Self::of(object.clone()),
            Err(error) => {
                let Header { metadata } = serde_json::from_slice(json).ok()?;
                let key = holystone_api::key(&metadata.namespace, &metadata.name);
                Some(Self {
                    key,
                    version: metadata.resource_version.parse().ok()?,
                    object: Err(error.to_string()),
                })
            }
        }
    }

    pub fn of(object: T) -> Option<Self> {
        let version = object.meta().resource_version.parse().ok()?;
        Some(Self { key: object.key(), version, object: Ok(Arc::new(object)) })
    }
}

#[derive(Deserialize)]
pub(crate) struct Header {
    pub metadata: HeaderMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeaderMeta {
    name: String,
    namespace: String,
    pub resource_version: String,
}

/// An object before and after. One that could not be decoded is `None`, like one that is not there.
pub(crate) struct Change<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

struct Entry<T> {
    version: u64,
    object: Result<Arc<T>, String>,
}

struct Index<T> {
    keys_of: IndexKeys<T>,
    /// Each list is sorted. Most have one member, for which a set would take eight times the room.
    members: HashMap<String, Vec<Arc<str>>>,
}

impl<T> Index<T> {
    fn update(&mut self, key: &Arc<str>, old: Option<&T>, new: Option<&T>) {
        let (old, new) =
            (old.map(self.keys_of).unwrap_or_default(), new.map(self.keys_of).unwrap_or_default());
        if old == new {
            return;
        }
        for index_key in old {
            let Some(members) = self.members.get_mut(&index_key) else { continue };
            if let Ok(place) = members.binary_search(key) {
                members.remove(place);
            }
            if members.is_empty() {
                self.members.remove(&index_key);
            }
        }
        for index_key in new {
            let members = self.members.entry(index_key).or_insert_with(|| Vec::with_capacity(1));
            if let Err(place) = members.binary_search(key) {
                members.insert(place, key.clone());
            }
        }
    }
}

pub(crate) struct Store<T> {
    /// In order, so that the same events always lead to the same plans.
    entries: BTreeMap<Arc<str>, Entry<T>>,
    indexes: Vec<Index<T>>,
    undecodable: BTreeSet<Arc<str>>,
    /// How far the watch has come.
    watched: u64,
    /// The highest version that was known when the list that is being read was asked for.
    known_before_list: u64,
}

impl<T> Store<T> {
    pub fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            indexes: Vec::new(),
            undecodable: BTreeSet::new(),
            watched: 0,
            known_before_list: 0,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Result<Arc<T>, String>> {
        self.entries.get(key).map(|entry| &entry.object)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.entries.values().filter_map(|entry| entry.object.clone().ok()).collect()
    }

    pub fn undecodable(&self) -> impl Iterator<Item = &str> {
        self.undecodable.iter().map(|key| &**key)
    }

    pub fn add_index(&mut self, keys_of: IndexKeys<T>) -> usize {
        // Several controllers ask for the same one.
        let is_same = |index: &Index<T>| std::ptr::fn_addr_eq(index.keys_of, keys_of);
        if let Some(position) = self.indexes.iter().position(is_same) {
            return position;
        }
        let mut index = Index { keys_of, members: HashMap::new() };
        for (key, entry) in &self.entries {
            index.update(key, None, entry.object.as_deref().ok());
        }
        self.indexes.push(index);
        self.indexes.len() - 1
    }

    pub fn find(&self, index: usize, index_key: &str) -> Vec<Arc<T>> {
        let members = self.indexes.get(index).and_then(|index| index.members.get(index_key));
        members.into_iter().flatten().filter_map(|key| self.get(key)?.clone().ok()).collect()
    }

    /// Takes a watch event, unless a later state is already known from a reply.
    pub fn observe(&mut self, seen: Seen<T>, deleted: bool) -> Option<Change<T>> {
        self.watched = self.watched.max(seen.version);
        match self.entries.get(&*seen.key) {
            Some(known) if known.version > seen.version => None,
            _ if deleted => Some(self.set(&seen.key, None)),
            Some(known) if known.version == seen.version => None,
            _ => Some(
                self.set(&seen.key, Some(Entry { version: seen.version, object: seen.object })),
            ),
        }
    }

    /// Takes a reply that is ahead of the watch. One that is not could bring a deleted object back.
    pub fn remember(&mut self, seen: Seen<T>) -> Option<Change<T>> {
        let known = self.entries.get(&*seen.key).map_or(0, |known| known.version);
        let entry = Entry { version: seen.version, object: seen.object };
        (entry.version > self.watched.max(known)).then(|| self.set(&seen.key, Some(entry)))
    }

    /// The next list is later than all that is known now, even if a restore of etcd has given it lower versions.
    pub fn expect_list(&mut self) {
        let known = self.entries.values().map(|entry| entry.version);
        self.known_before_list = known.fold(self.watched, u64::max);
    }

    /// Takes a whole list, and names what vanished since the last. Only replies that came meanwhile can be ahead of it.
    pub fn replace(&mut self, list: Vec<Seen<T>>, version: u64) -> Vec<Change<T>> {
        let superseded = std::mem::take(&mut self.known_before_list);
        let listed: std::collections::HashSet<&str> =
            list.iter().map(|seen| seen.key.as_str()).collect();
        let vanished = self.entries.iter().filter(|(key, entry)| {
            entry.version <= version.max(superseded) && !listed.contains(&***key)
        });
        let vanished: Vec<Arc<str>> = vanished.map(|(key, _)| key.clone()).collect();
        let mut changes: Vec<_> = vanished.iter().map(|key| self.set(key, None)).collect();
        for seen in list {
            match self.entries.get(&*seen.key).map(|known| known.version) {
                Some(known) if seen.version < known && known <= superseded => {
                    let entry = Entry { version: seen.version, object: seen.object };
                    changes.push(self.set(&seen.key, Some(entry)));
                }
                _ => changes.extend(self.observe(seen, false)),
            }
        }
        self.watched = version;
        changes
    }

    fn set(&mut self, key: &str, entry: Option<Entry<T>>) -> Change<T> {
        let (key, old) = match self.entries.remove_entry(key) {
            Some((key, old)) => (key, old.object.ok()),
            None => (Arc::from(key), None),
        };
        let new = entry.as_ref().and_then(|entry| entry.object.clone().ok());
        for index in &mut self.indexes {
            index.update(&key, old.as_deref(), new.as_deref());
        }
        if entry.is_some() && new.is_none() {
            self.undecodable.insert(key.clone());
        } else {
            self.undecodable.remove(&key);
        }
        self.entries.extend(entry.map(|entry| (key, entry)));
        Change { old, new }
    }
}

#[cfg(test)]
mod tests {
    use holystone_api::kubernetes::Volume;
    use serde_json::json;

    use super::*;

    fn seen(name: &str, version: u64, phase: &str) -> Seen<Volume> {
        let metadata = json!({ "name": name, "resourceVersion": version.to_string() });
        Seen::decode(
            json!({ "metadata": metadata, "status": { "phase": phase } }).to_string().as_bytes(),
        )
        .unwrap()
    }

    fn by_phase(store: &mut Store<Volume>) -> impl Fn(&Store<Volume>, &str) -> Vec<String> + use<> {
        let index = store.add_index(|volume| vec![format!("{:?}", volume.status.phase)]);
        move |store, phase| store.find(index, phase).iter().map(|volume| volume.key()).collect()
    }

    #[test]
    fn indexes_follow_changes_and_deletions() {
        let mut store = Store::new();
        store.replace(vec![seen("a", 1, "Bound"), seen("b", 2, "Bound")], 2);
        let find = by_phase(&mut store);
        assert_eq!(find(&store, "Bound"), ["a", "b"]);
        store.observe(seen("a", 3, "Released"), false);
        store.observe(seen("b", 4, "Bound"), true);
        assert_eq!(
            (find(&store, "Bound"), find(&store, "Released")),
            (vec![], vec!["a".to_owned()])
        );
    }

    #[test]
    fn a_relist_names_what_vanished_and_nothing_that_stayed() {
        let mut store = Store::new();
        store.replace(vec![seen("a", 1, "Bound"), seen("b", 2, "Bound")], 2);
        let changes = store.replace(vec![seen("b", 2, "Bound")], 9);
        let [Change { old: Some(old), new: None }] = &changes[..] else {
            panic!("expected one deletion")
        };
        assert_eq!(old.name(), "a");
    }

    #[test]
    fn a_reply_survives_older_events_and_lists() {
        let mut store = Store::new();
        let find = by_phase(&mut store);
        store.remember(seen("a", 5, "Released"));
        assert!(store.observe(seen("a", 3, "Bound"), false).is_none());
        assert!(store.observe(seen("a", 4, "Bound"), true).is_none());
        assert!(store.replace(vec![], 4).is_empty());
        assert_eq!(find(&store, "Released"), ["a"]);
    }

    #[test]
    fn a_list_from_a_restored_etcd_replaces_higher_versions() {
        let mut store = Store::new();
        let find = by_phase(&mut store);
        store.replace(vec![seen("a", 50, "Bound"), seen("b", 60, "Bound")], 60);
        store.remember(seen("c", 61, "Bound"));
        store.expect_list();
        assert_eq!(store.replace(vec![seen("a", 5, "Released")], 9).len(), 3);
        assert_eq!((find(&store, "Bound"), find(&store, "Released")), (vec![], vec!["a".into()]));
        assert!(store.remember(seen("a", 10, "Bound")).is_some());
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_object_back() {
        let mut store = Store::new();
        store.observe(seen("a", 6, "Bound"), true);
        assert!(store.remember(seen("a", 5, "Bound")).is_none());
        assert!(store.get("a").is_none());
    }

    #[test]
    fn an_undecodable_object_is_unknown_until_it_is_fixed() {
        let mut store = Store::new();
        store.replace(vec![seen("a", 1, "Evaporated"), seen("b", 2, "Bound")], 2);
        assert!(matches!(store.get("a"), Some(Err(_))));
        assert_eq!((store.all().len(), store.undecodable().collect::<Vec<_>>()), (1, vec!["a"]));
        store.observe(seen("a", 3, "Bound"), false);
        assert_eq!((store.all().len(), store.undecodable().count()), (2, 0));
    }
}
