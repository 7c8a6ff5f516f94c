//! Creates claims for future replicas.
//!
//! A claim's size is fixed until it is bound, and it is bound to a disk that fits that size. So the only way for a
//! later replica to get a disk of the new size is for its claim to be there before the set's controller makes one.

use std::ops::RangeInclusive;

use holystone_api::kubernetes::{Claim, Class};
use holystone_api::names::{MADE_AHEAD_FOR, MADE_AHEAD_SIZE, NO_PROVISIONER};
use holystone_api::{Object, Write};
use serde_json::json;

use super::plan::TemplateView;
use super::sizes::{Size, original};
use crate::statefulset::{ClaimTemplate, Ordinal, StatefulSet, numbered_stem};

/// A Parallel set makes its pods all at once, so it gets more claims ahead: as many as it has replicas, up to this.
const MOST_AHEAD: i64 = 8;
/// How many claims a set may have that no pod uses yet. Under OrderedReady: for the next pod and the one after it.
const ORDERED_LEAD: usize = 2;
/// For a Parallel set: as many as it has pods, within these bounds.
const PARALLEL_LEAD: RangeInclusive<usize> = 8..=64;

pub(super) fn create_missing(
    set: &StatefulSet,
    template: &ClaimTemplate,
    view: &TemplateView,
    size: Size,
) -> Vec<Write> {
    let class = view.class.as_deref();
    if size.bytes == original(template).bytes {
        return Vec::new();
    }
    let ahead = match (class.is_some_and(needs_claims_ahead), set.is_parallel()) {
        (false, _) => 0,
        (true, false) => 1,
        (true, true) => set.replicas().clamp(1, MOST_AHEAD),
    };
    let wanted = set.ordinals();
    let lead = match set.is_parallel() {
        true => {
            let pods = view.claims.values().filter(|held| held.pod.is_some()).count();
            pods.clamp(*PARALLEL_LEAD.start(), *PARALLEL_LEAD.end())
        }
        false => ORDERED_LEAD,
    };
    let without_pod = (0..set.replicas() + ahead)
        .map(|position| wanted.at(position))
        .filter(|ordinal| view.claims.get(ordinal).is_none_or(|held| held.pod.is_none()));
    let missing = without_pod.take(lead).filter(|ordinal| {
        // A claim of that name would block `holystone restore`.
        let restorable = !wanted.contains(ordinal) && view.released.contains(ordinal);
        !view.claims.contains_key(ordinal) && !restorable
    });
    missing.map(|ordinal| create(set, template, ordinal, size)).collect()
}

fn needs_claims_ahead(class: &Class) -> bool {
    let grows_whatever_it_binds =
        class.allow_volume_expansion && class.provisioner != NO_PROVISIONER;
    // A claim that does not wait for its pod would take a disk, or have one made, long before it is needed.
    class.volume_binding_mode == "WaitForFirstConsumer" && !grows_whatever_it_binds
}

/// It gets no owner: the set's controller adds the one that the retention policy calls for.
fn create(set: &StatefulSet, template: &ClaimTemplate, ordinal: Ordinal, size: Size) -> Write {
    let entries = |field| {
        template.metadata.get(field).and_then(|map| map.as_object()).cloned().unwrap_or_default()
    };
    let (mut labels, mut annotations) = (entries("labels"), entries("annotations"));
    labels.extend(
        set.spec.selector.match_labels.iter().map(|(name, value)| (name.clone(), json!(value))),
    );
    if !set.ordinals().contains(&ordinal) {
        annotations.insert(MADE_AHEAD_FOR.into(), set.name().into());
        annotations.insert(MADE_AHEAD_SIZE.into(), size.bytes.to_string().into());
    }
    let mut spec = template.spec.clone();
    if let Some(request) = spec.pointer_mut("/resources/requests/storage") {
        *request = size.text.into();
    }
    let metadata = json!({
        "namespace": set.metadata.namespace,
        "name": set.claim_name(template, ordinal),
        "labels": labels,
        "annotations": annotations,
        "finalizers": template.metadata.get("finalizers"),
    });
    Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": spec }))
}

pub(super) fn is_marked(claim: &Claim) -> bool {
    claim.metadata.annotation(MADE_AHEAD_FOR).is_some()
}

pub(super) fn unmark(claim: &Claim) -> Write {
    let marks = json!({ MADE_AHEAD_FOR: null, MADE_AHEAD_SIZE: null });
    Write::patch(claim, json!({ "metadata": { "annotations": marks } }))
}

/// Whether the set made this spare claim for a size that it no longer wants. The request alone does not tell: admission
/// may change it, and two sets can share a claim's name. The claim would then be made and deleted without end.
pub(super) fn is_outdated(spare: &Claim, set: &StatefulSet, size: Option<Size>) -> bool {
    let noted = spare.metadata.annotation(MADE_AHEAD_SIZE).and_then(|text| text.parse().ok());
    spare.metadata.annotation(MADE_AHEAD_FOR) == Some(set.name())
        && noted.or(spare.spec.resources.requests.bytes()) != size.map(|size| size.bytes)
}

/// Whether its name is one that a set of this name could have given it.
pub(super) fn is_named_for(claim: &Claim, set: &str) -> bool {
    let template = numbered_stem(claim.name()).and_then(|stem| stem.strip_suffix(set));
    template.is_some_and(|template| template.ends_with('-'))
}

/// Made ahead and never bound: the only kind of claim that growth deletes.
pub(super) fn is_spare(claim: &Claim) -> bool {
    is_marked(claim) && claim.spec.volume_name.is_empty() && !claim.metadata.is_terminating()
}
