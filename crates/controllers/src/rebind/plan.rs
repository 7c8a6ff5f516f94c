//! Whether a new claim gets the volume that the last claim of its name left. No I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::names::{BOUND_BY_CONTROLLER, PASSED_OVER, REBIND};
use holystone_api::saved::{Namespace, WholeClaim};
use holystone_api::{Meta, Object, duration};
use jiff::Timestamp;

use crate::restore::{Candidate, began_empty, latest_lost};

/// An older claim may have data that matters more than its predecessor's, as after an outage of this controller.
const OLDEST: Duration = Duration::from_secs(600);

pub struct View<'a> {
    pub name: &'a str,
    /// `None` for one that a pod names but that has not been made again.
    pub claim: Option<(&'a Claim, &'a WholeClaim)>,
    /// The claim's volume.
    pub own: Option<&'a Volume>,
    /// The released volumes that claims of the name have left.
    pub left: &'a [Candidate],
    /// One more is about to be released.
    pub is_releasing: bool,
    /// Its class says `never`, so its pod can do without its old data.
    pub is_scratch: bool,
    pub namespace: &'a Namespace,
    pub class_of: &'a dyn Fn(&Candidate) -> Option<&'a Class>,
    /// Whether its node is gone or its disk missing.
    pub is_lost: &'a dyn Fn(&Candidate) -> bool,
}

/// What a `rebind` annotation says.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    SameName,
    Never,
    Invalid,
}

pub enum Verdict<'a> {
    Swap(&'a Candidate),
    /// It does not get old data, so the other claims of its pod do not get theirs.
    Refused(String),
    NothingToRebind,
}

pub fn judge<'a>(view: &View<'a>, now: Timestamp) -> Verdict<'a> {
    let absent = Claim::default();
    let claim = view.claim.map_or(&absent, |(claim, _)| claim);
    let is_new = view.claim.is_none() || now < too_old_at(claim);
    if !is_new
        || !began_empty(claim, view.own)
        || (view.is_scratch && view.left.is_empty() && !view.is_releasing)
    {
        return Verdict::NothingToRebind;
    }
    let why = match latest_lost(claim, view.own, view.left) {
        _ if view.is_releasing => "its last volume is not Released yet",
        None if view.left.is_empty() => {
            "it has no old volume, and its class does not say rebind: never"
        }
        None => "its last volume was given up, or cannot be restored",
        Some(old) => match objection(view, old) {
            Some(why) => why,
            None => return Verdict::Swap(old),
        },
    };
    Verdict::Refused(format!("claim {}: {why}", view.name))
}

fn objection(view: &View, old: &Candidate) -> Option<&'static str> {
    let (volume, class) = (&old.volume, (view.class_of)(old));
    let class_allows = class.and_then(|class| stated(&class.metadata)) == Some(Setting::SameName);
    // A tenant can write a namespace's annotations, and its times prove nothing.
    let is_same_namespace =
        old.saved.as_ref().is_some_and(|it| it.namespace_uid == view.namespace.metadata.uid);
    if setting(volume, class) != Some(Setting::SameName) {
        return Some("the rebind annotation of its last volume does not say same-name");
    } else if !is_same_namespace && !class_allows {
        return Some(
            "its namespace may have been made again, and its class has no rebind annotation",
        );
    } else if volume.metadata.annotation(PASSED_OVER) == Some(&old.claim.uid) {
        return Some("another claim of its name has been in use since that volume was released");
    } else if (view.is_lost)(old) {
        return Some("the node or disk of its last volume is gone");
    }
    let (claim, whole) = view.claim?;
    let spec = &claim.spec;
    if spec.storage_class_name.as_deref().unwrap_or_default() != volume.spec.storage_class_name {
        Some("it is of another class")
    } else if spec.volume_mode != volume.spec.volume_mode {
        Some("it has another volume mode")
    } else if spec.resources.requests.bytes() > volume.spec.capacity.bytes() {
        Some("it asks for more space")
    } else if ["dataSource", "dataSourceRef"].iter().any(|field| !whole.spec[field].is_null()) {
        Some("it has a data source")
    } else if !spec.volume_name.is_empty()
        && claim.metadata.annotation(BOUND_BY_CONTROLLER).is_none()
    {
        Some("it names another volume")
    } else {
        None
    }
}

/// Whether the volume or its class has the annotation, with any value but `never`.
pub fn is_annotated(volume: &Volume, class: Option<&Class>) -> bool {
    setting(volume, class).is_some_and(|value| value != Setting::Never)
}

pub fn is_for_scratch(class: &Class) -> bool {
    stated(&class.metadata) == Some(Setting::Never)
}

fn setting(volume: &Volume, class: Option<&Class>) -> Option<Setting> {
    stated(&volume.metadata).or_else(|| stated(&class?.metadata))
}

fn stated(meta: &Meta) -> Option<Setting> {
    Some(match meta.annotation(REBIND)?.trim().to_ascii_lowercase().as_str() {
        "same-name" => Setting::SameName,
        "never" => Setting::Never,
        _ => Setting::Invalid,
    })
}

/// From then on the claim keeps the volume that it has.
pub fn too_old_at(claim: &Claim) -> Timestamp {
    duration::after(claim.meta().creation_timestamp.unwrap_or(Timestamp::MIN), OLDEST)
}

/// The claim, the other claims of its pods, those of their pods, and so on.
pub fn belonging_with<'a>(claim: &'a str, pods: &'a [Pod]) -> BTreeSet<&'a str> {
    let (mut found, mut unvisited) = (BTreeSet::new(), vec![claim]);
    while let Some(name) = unvisited.pop() {
        if found.insert(name) {
            let users = pods.iter().filter(|pod| pod.claim_names().any(|it| it == name));
            unvisited.extend(users.flat_map(Pod::claim_names));
        }
    }
    found
}
