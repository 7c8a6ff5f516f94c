//! A set's ControllerRevisions: the current one, the update revision, and those to prune.

use std::collections::HashSet;

use holystone_api::{Meta, Object, Operation, Write, names, object};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::adoption::controller_reference;
use super::roster::Roster;
use super::{View, equivalence};
use crate::statefulset::{StatefulSet, Template, revision_of};

const HASH_LABEL: &str = "controller.kubernetes.io/hash";
const DEFAULT_HISTORY_LIMIT: i32 = 10;
const NAME_STEM_LIMIT: usize = 223;

/// A ControllerRevision.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Revision {
    pub metadata: Meta,
    #[serde(rename = "data", deserialize_with = "template_in_data")]
    pub template: Template,
    pub revision: i64,
}
object!(Revision, "apps/v1", "ControllerRevision", "controllerrevisions");

fn template_in_data<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Template, D::Error> {
    Ok(Template::of_revision_data(&Value::deserialize(deserializer)?))
}

impl Revision {
    /// The prefix of a set's revision names, before the hash.
    pub fn name_stem(set: &StatefulSet) -> &str {
        &set.name()[..set.name().floor_char_boundary(NAME_STEM_LIMIT)]
    }
}

pub struct Revisions<'a> {
    /// The revision from before the rollout. Pods below the partition stay on it.
    pub current: &'a Revision,
    /// The set's template.
    pub update: &'a Revision,
    pub collision_count: i32,
}

pub enum Choice<'a> {
    Settled(Revisions<'a>),
    /// A write to the revisions that must succeed before any pod is created.
    First(Write),
}

pub fn choose(view: &View) -> Choice<'_> {
    let set = &*view.set;
    let history = history(view);
    let newest = history.last().copied();
    let next_number = newest.map_or(1, |newest| newest.revision.saturating_add(1));
    let slot = name_slot(view);

    let equal = history.iter().copied().rfind(|revision| revision.template == set.spec.template);
    let update = match (equal, newest) {
        (Some(equal), Some(newest)) if equal.name() == newest.name() => newest,
        (Some(older), _) => {
            return Choice::First(Write::patch(older, json!({ "revision": next_number })));
        }
        (None, Some(newest)) if is_known_as_same(set, newest) => newest,
        (None, Some(newest)) if only_the_server_changed(set, newest) => {
            // The next edit of the set changes its generation, so store the match on the revision.
            return Choice::First(Write::annotate(
                newest,
                names::SAME_TEMPLATE,
                Some(&digest(set)),
            ));
        }
        (None, _) => match slot.holder {
            Some(equal_but_not_ours) => equal_but_not_ours,
            None => return Choice::First(creation(set, &slot.name, next_number)),
        },
    };
    let current = history.iter().find(|revision| revision.name() == set.status.current_revision);
    let collision_count =
        if update.name() == slot.name { slot.collision_count } else { set.status.collision_count };
    Choice::Settled(Revisions { current: current.unwrap_or(&update), update, collision_count })
}

/// Deletions of the oldest revisions that nothing uses, down to the set's limit.
pub fn expired(view: &View, roster: &Roster, revisions: &Revisions) -> Vec<Write> {
    let limit = view.set.spec.revision_history_limit.unwrap_or(DEFAULT_HISTORY_LIMIT);
    let Ok(limit) = usize::try_from(limit) else { return Vec::new() };
    let mut used: HashSet<&str> = roster.members.values().map(|pod| revision_of(pod)).collect();
    used.extend([revisions.current.name(), revisions.update.name()]);
    let mut unused = history(view);
    unused.retain(|revision| !used.contains(revision.name()));
    unused.truncate(unused.len().saturating_sub(limit));
    let present = unused.into_iter().filter(|revision| !revision.metadata.is_terminating());
    present.map(Write::delete).collect()
}

/// The set's own revisions, oldest first.
fn history(view: &View) -> Vec<&Revision> {
    let set = &view.set;
    let mut history: Vec<&Revision> = view.revisions.iter().map(|revision| &**revision).collect();
    history.retain(|revision| {
        set.controls(*revision) && set.spec.selector.matches(&revision.metadata.labels)
    });
    history.sort_by_key(|revision| {
        (revision.revision, revision.metadata.creation_timestamp, &revision.metadata.name)
    });
    history
}

/// The first name for the set's template that no other template has taken.
struct NameSlot<'a> {
    name: String,
    collision_count: i32,
    holder: Option<&'a Revision>,
}

fn name_slot(view: &View) -> NameSlot<'_> {
    let (set, template) = (&view.set, &view.set.spec.template);
    let mut collision_count = set.status.collision_count;
    loop {
        let name = format!("{}-{}", Revision::name_stem(set), template.hash(collision_count));
        let holder = view.revisions.iter().map(|revision| &**revision).find(|r| r.name() == name);
        if holder.is_none_or(|holder| holder.template == *template) {
            return NameSlot { name, collision_count, holder };
        }
        collision_count = collision_count.wrapping_add(1);
    }
}

fn is_known_as_same(set: &StatefulSet, revision: &Revision) -> bool {
    revision.metadata.annotation(names::SAME_TEMPLATE) == Some(&digest(set))
        || equivalence::adds_only_known_defaults(&revision.template, &set.spec.template)
}

/// The revision was chosen for this generation of the set, so what the template has gained since came from an
/// upgraded API server and not from an edit.
fn only_the_server_changed(set: &StatefulSet, revision: &Revision) -> bool {
    set.status.observed_generation == set.metadata.generation
        && set.status.update_revision == revision.name()
        && equivalence::only_adds(&revision.template, &set.spec.template)
}

fn digest(set: &StatefulSet) -> String {
    names::digest(&[set.spec.template.revision_data()])
}

fn creation(set: &StatefulSet, name: &str, number: i64) -> Write {
    let template = &set.spec.template;
    let labels = template.to_json().pointer("/metadata/labels").and_then(Value::as_object).cloned();
    let mut labels = labels.unwrap_or_default();
    labels.insert(HASH_LABEL.into(), template.hash(set.status.collision_count).into());
    let metadata = json!({
        "namespace": set.metadata.namespace,
        "name": name,
        "labels": labels,
        "annotations": set.metadata.annotations,
        "ownerReferences": [controller_reference(set)],
    });
    // The server stores `data` as it is sent, and the stock controller compares the bytes.
    let body = format!(
        r#"{{"apiVersion":"apps/v1","kind":"ControllerRevision","metadata":{metadata},"revision":{number},"data":{}}}"#,
        template.revision_data()
    );
    let write = Write::create(Revision::KIND, json!({ "metadata": metadata }));
    Write { operation: Operation::CreateVerbatim(body), ..write }
}
