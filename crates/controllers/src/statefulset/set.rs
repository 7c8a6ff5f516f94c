//! The view of a StatefulSet, and the names that follow from it.

use std::ops::Range;

use holystone_api::kubernetes::{Condition, Pod, Requirement};
use holystone_api::{Labels, Meta, Object, object};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Template;

/// On a pod: the whole name of the revision that it was made from.
pub const REVISION_LABEL: &str = "controller-revision-hash";
pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
pub const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// Kubernetes' ordinals are 32 bits wide; sums of them need more.
pub type Ordinal = i64;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StatefulSet {
    pub metadata: SetMeta,
    pub spec: Spec,
    pub status: Status,
}
object!(StatefulSet, "apps/v1", "StatefulSet", "statefulsets");

/// The usual metadata, which it derefs to, and who has written the set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetMeta {
    #[serde(flatten)]
    pub common: Meta,
    pub managed_fields: Vec<Writer>,
}

impl std::ops::Deref for SetMeta {
    type Target = Meta;

    fn deref(&self) -> &Meta {
        &self.common
    }
}

impl std::ops::DerefMut for SetMeta {
    fn deref_mut(&mut self) -> &mut Meta {
        &mut self.common
    }
}

/// An entry of `managedFields`, without its fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Writer {
    pub manager: String,
    pub subresource: String,
    #[serde(deserialize_with = "holystone_api::time::optional")]
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// See [`StatefulSet::replicas`].
    pub replicas: Option<i32>,
    pub ordinals: Ordinals,
    pub selector: Selector,
    pub service_name: String,
    pub template: Template,
    pub volume_claim_templates: Vec<ClaimTemplate>,
    pub pod_management_policy: PodManagement,
    pub update_strategy: UpdateStrategy,
    pub min_ready_seconds: i32,
    pub revision_history_limit: Option<i32>,
    pub persistent_volume_claim_retention_policy: RetentionPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Ordinals {
    pub start: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

impl Selector {
    /// A selector that is not understood matches nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        let met = |requirement: &Requirement| {
            requirement.admits(labels.get(&requirement.key).map(String::as_str)) == Some(true)
        };
        self.is_understood()
            && self.match_labels.iter().all(|(name, value)| labels.get(name) == Some(value))
            && self.match_expressions.iter().all(met)
    }

    pub fn is_understood(&self) -> bool {
        !(self.match_labels.is_empty() && self.match_expressions.is_empty())
            && self.match_expressions.iter().all(|requirement| requirement.admits(None).is_some())
    }
}

/// Raw JSON, so that a claim gets the fields that this build does not know.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimTemplate {
    pub metadata: Map<String, Value>,
    pub spec: Value,
}

impl ClaimTemplate {
    pub fn name(&self) -> &str {
        self.metadata.get("name").and_then(Value::as_str).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodManagement {
    #[default]
    OrderedReady,
    Parallel,
    /// A value from a later Kubernetes version.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    pub r#type: Strategy,
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Strategy {
    #[default]
    RollingUpdate,
    OnDelete,
    /// A value from a later Kubernetes version.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    /// A number of replicas, from the first; see [`StatefulSet::partition`].
    pub partition: i32,
    /// A number or a percentage; see [`StatefulSet::max_unavailable`].
    pub max_unavailable: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetentionPolicy {
    pub when_deleted: Retention,
    pub when_scaled: Retention,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Retention {
    Delete,
    /// Also any value that this build does not know.
    #[default]
    #[serde(other)]
    Retain,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub replicas: i64,
    pub ready_replicas: i64,
    pub available_replicas: i64,
    pub current_replicas: i64,
    pub updated_replicas: i64,
    pub current_revision: String,
    pub update_revision: String,
    pub collision_count: i32,
    pub conditions: Vec<Condition>,
}

impl StatefulSet {
    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1).max(0).into()
    }

    /// The ordinals that its spec names. [`Self::ordinals`] also takes account of skipped ones.
    pub fn wanted(&self) -> Range<Ordinal> {
        let start = Ordinal::from(self.spec.ordinals.start);
        start..start + self.replicas()
    }

    /// The lowest ordinal that a rolling update replaces.
    pub fn partition(&self) -> Ordinal {
        let rolling = self.spec.update_strategy.rolling_update.as_ref();
        self.ordinals().at(rolling.map_or(0, |rolling| rolling.partition.into()))
    }

    /// How many pods a rolling update may have down at once. A percentage rounds down, to no less than one.
    pub fn max_unavailable(&self) -> i64 {
        let limit = || {
            let limit = &self.spec.update_strategy.rolling_update.as_ref()?.max_unavailable;
            limit.as_i64().or_else(|| {
                let percent: u8 = limit.as_str()?.strip_suffix('%')?.parse().ok()?;
                Some(self.replicas() * i64::from(percent) / 100)
            })
        };
        limit().unwrap_or(1).max(1)
    }

    pub fn is_parallel(&self) -> bool {
        self.spec.pod_management_policy == PodManagement::Parallel
    }

    pub fn pod_name(&self, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}", self.name())
    }

    /// The prefix of a template's claim names, before the ordinal.
    pub fn claim_stem(&self, template: &ClaimTemplate) -> String {
        format!("{}-{}", template.name(), self.name())
    }

    pub fn claim_name(&self, template: &ClaimTemplate, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}", self.claim_stem(template))
    }

    /// The claims of one replica, in the order of their templates.
    pub fn claim_names(&self, ordinal: Ordinal) -> impl Iterator<Item = String> {
        let templates = self.spec.volume_claim_templates.iter();
        templates.map(move |template| self.claim_name(template, ordinal))
    }

    /// The ordinal for which [`Self::pod_name`] gives this name.
    pub fn ordinal_of(&self, pod_name: &str) -> Option<Ordinal> {
        split_ordinal(pod_name).filter(|(stem, _)| *stem == self.name()).map(|(_, ordinal)| ordinal)
    }

    /// The template and ordinal for which [`Self::claim_name`] gives this name.
    pub fn claim_origin(&self, claim_name: &str) -> Option<(&ClaimTemplate, Ordinal)> {
        let (stem, ordinal) = split_ordinal(claim_name)?;
        let template_name = stem.strip_suffix(self.name())?.strip_suffix('-')?;
        let mut templates = self.spec.volume_claim_templates.iter();
        Some((templates.find(|template| template.name() == template_name)?, ordinal))
    }

    /// Whether this set, and not an earlier one of its name, is the object's controller.
    pub fn controls(&self, object: &impl Object) -> bool {
        object.meta().controller().is_some_and(|owner| owner.uid == self.metadata.uid)
    }

    /// Whether the pod's name and labels make it one of this set's, whoever controls it.
    pub fn selects(&self, pod: &Pod) -> bool {
        numbered_stem(pod.name()) == Some(self.name())
            && self.spec.selector.matches(&pod.metadata.labels)
    }
}

/// The name of the revision that a pod was made from.
pub fn revision_of(pod: &Pod) -> &str {
    pod.metadata.label(REVISION_LABEL).unwrap_or_default()
}

/// `db` for `db-3`: what comes before the final digits of a pod's or claim's name.
pub fn numbered_stem(name: &str) -> Option<&str> {
    let (stem, digits) = name.rsplit_once('-')?;
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())).then_some(stem)
}

/// `ns/data-db` for each of a set's claim templates.
pub(crate) fn claim_stems(set: &StatefulSet) -> Vec<String> {
    let templates = set.spec.volume_claim_templates.iter();
    templates
        .map(|template| holystone_api::key(&set.metadata.namespace, &set.claim_stem(template)))
        .collect()
}

/// `ns/data-db` for `ns/data-db-3`.
pub(crate) fn stem_of(claim_key: &str) -> Option<String> {
    numbered_stem(claim_key).map(str::to_owned)
}

/// `("db", 3)` for `db-3`. `db-03` has no ordinal, or two pods could share one.
pub fn split_ordinal(name: &str) -> Option<(&str, Ordinal)> {
    let stem = numbered_stem(name)?;
    let digits = name.get(stem.len() + 1..)?;
    let ordinal: i32 = digits.parse().ok()?;
    (digits == "0" || !digits.starts_with('0')).then_some((stem, ordinal.into()))
}
