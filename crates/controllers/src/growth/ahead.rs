//! Creates claims for future replicas.
//!
//! A claim's size is fixed until it is bound, and it is bound to a disk that fits that size. So the only way for a
//! later replica to get a disk of the new size is for its claim to be there before the set's controller makes one.

use holystone_api::kubernetes::{Claim, Class};
use holystone_api::names::MADE_AHEAD_FOR;
use holystone_api::{Object, Write};
use serde_json::json;

use super::plan::TemplateView;
use super::sizes::{Size, original};
use crate::statefulset::{ClaimTemplate, Ordinal, StatefulSet};

/// A Parallel set makes its pods all at once, so it gets more claims ahead: as many as it has replicas, up to this.
const MOST_AHEAD: i64 = 8;
/// Keeps a huge replica count from making one huge plan.
const MOST_AT_ONCE: usize = 64;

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
    let wanted = set.wanted();
    let missing = (wanted.start..wanted.end + ahead).filter(|ordinal| {
        // A claim of that name would block `holystone restore`.
        let restorable = !wanted.contains(ordinal) && view.released.contains(ordinal);
        !view.claims.contains_key(ordinal) && !restorable
    });
    missing.take(MOST_AT_ONCE).map(|ordinal| create(set, template, ordinal, size)).collect()
}

fn needs_claims_ahead(class: &Class) -> bool {
    let grows_whatever_it_binds =
        class.allow_volume_expansion && class.provisioner != "kubernetes.io/no-provisioner";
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
    if !set.wanted().contains(&ordinal) {
        annotations.insert(MADE_AHEAD_FOR.into(), set.name().into());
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

/// Made ahead and never bound: the only kind of claim that growth deletes.
pub(super) fn is_spare(claim: &Claim) -> bool {
    is_marked(claim) && claim.spec.volume_name.is_empty() && !claim.metadata.is_terminating()
}
