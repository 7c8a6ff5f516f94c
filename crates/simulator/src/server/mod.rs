//! The API server: objects, and the log of their changes that watches follow.

mod admission;
mod merge;
mod requests;
mod stored;
mod writes;

use std::collections::BTreeMap;
use std::rc::Rc;

use holystone_api::{Kind, Object};
use holystone_runtime::Query;

pub use self::merge::merge;
pub use self::stored::{Stored, encode};
use crate::Guard;
use crate::actor::Actor;
use crate::clock::VirtualClock;

type Objects = BTreeMap<String, Rc<Stored>>;

pub struct ApiServer {
    objects: BTreeMap<&'static str, Objects>,
    /// A resourceVersion is the length of the log after the change.
    pub log: Vec<Change>,
    pub removed_guard: Option<Guard>,
    clock: VirtualClock,
}

#[derive(Clone)]
pub struct Change {
    pub by: Actor,
    pub old: Option<Rc<Stored>>,
    /// Its last state, if it was removed.
    pub new: Rc<Stored>,
    pub removed: bool,
}

/// A status code and its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(pub u16, pub &'static str);

const NOT_FOUND: Refusal = Refusal(404, "NotFound");

impl ApiServer {
    pub fn new(clock: VirtualClock, removed_guard: Option<Guard>) -> Self {
        Self { objects: BTreeMap::new(), log: Vec::new(), removed_guard, clock }
    }

    pub fn version(&self) -> usize {
        self.log.len()
    }

    pub fn stored(&self, kind: &Kind, key: &str) -> Option<&Rc<Stored>> {
        self.objects.get(kind.plural)?.get(key)
    }

    pub fn all_stored(&self, kind: &Kind) -> impl Iterator<Item = &Rc<Stored>> + use<'_> {
        self.objects.get(kind.plural).into_iter().flat_map(Objects::values)
    }

    pub fn get<T: Object>(&self, key: &str) -> Option<&T> {
        self.stored(T::KIND, key)?.view()
    }

    pub fn all<T: Object>(&self) -> impl Iterator<Item = &T> {
        self.all_stored(T::KIND).filter_map(|stored| stored.view())
    }

    /// The objects of a kind as they were at that version.
    pub fn snapshot(&self, kind: &Kind, version: usize) -> Objects {
        let mut objects = self.objects.get(kind.plural).cloned().unwrap_or_default();
        for change in self.log.iter().skip(version).rev().filter(|change| change.new.is(kind)) {
            match &change.old {
                Some(old) => objects.insert(old.key.clone(), old.clone()),
                None => objects.remove(&change.new.key),
            };
        }
        objects
    }
}

/// Understands `name=value`, `name` and `!name` for labels, and `path=value` for fields.
pub fn selects(query: &Query, object: &Stored) -> bool {
    let metadata = object.metadata();
    let has_label = |term: &str| match term.split_once('=') {
        Some((name, value)) => metadata["labels"][name] == value,
        None => metadata["labels"][term.trim_start_matches('!')].is_null() == term.starts_with('!'),
    };
    let has_field = |term: &str| {
        term.split_once('=').is_some_and(|(path, value)| {
            path.split('.').fold(&object.json, |parent, name| &parent[name]) == value
        })
    };
    (query.namespace.is_empty() || metadata["namespace"] == query.namespace)
        && query.labels.split_terminator(',').all(has_label)
        && query.fields.split_terminator(',').all(has_field)
}

impl Change {
    pub fn old_view<T: Object>(&self) -> Option<&T> {
        self.old.as_ref()?.view()
    }
}
