//! An admin's template for recycler pods.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holystone_api::yaml::{self, LARGEST_FILE};
use serde_json::{Map, Value};

const TOP_FIELDS: [&str; 4] = ["apiVersion", "kind", "metadata", "spec"];
const METADATA_FIELDS: [&str; 5] =
    ["labels", "annotations", "name", "namespace", "creationTimestamp"];
const SPEC_FIELDS: [&str; 10] = [
    "affinity",
    "containers",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
];
const CONTAINER_FIELDS: [&str; 6] =
    ["env", "image", "imagePullPolicy", "name", "resources", "securityContext"];

pub(super) type Fields = Map<String, Value>;

/// The parts of a Pod that may be chosen. Any other field is refused: the server would drop a misspelt one in
/// silence, and the rest decide what is erased.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub(super) labels: Fields,
    pub(super) annotations: Fields,
    pub(super) spec: Fields,
    pub(super) container: Fields,
}

impl Template {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than 1 MiB");
        Self::parse(str::from_utf8(&bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?)
    }

    /// Reads a Pod manifest in YAML or JSON.
    pub fn parse(text: &str) -> Result<Self> {
        let pod = parse_manifest(text)?;
        [&pod["spec"], &pod["spec"]["containers"][0]].into_iter().try_for_each(check_ids)?;
        let mut pod = fields(Some(pod), "the template", &TOP_FIELDS)?;
        ensure!(!pod.is_empty(), "it is empty");
        if let Some(kind) = pod.get("kind").filter(|kind| *kind != "Pod") {
            bail!("its kind is {kind}; it must be Pod");
        }
        let mut metadata = fields(pod.remove("metadata"), "metadata", &METADATA_FIELDS)?;
        let mut spec = fields(pod.remove("spec"), "spec", &SPEC_FIELDS)?;
        let container = match spec.remove("containers") {
            None => None,
            Some(Value::Array(mut containers)) if containers.len() <= 1 => containers.pop(),
            Some(_) => bail!("spec.containers must be a list of one container"),
        };
        Ok(Self {
            labels: texts(metadata.remove("labels"), "metadata.labels")?,
            annotations: texts(metadata.remove("annotations"), "metadata.annotations")?,
            spec,
            container: fields(container, "spec.containers[0]", &CONTAINER_FIELDS)?,
        })
    }
}

/// Any manifest that an admin has written, within the limits of [`yaml`].
pub(crate) fn parse_manifest(text: &str) -> Result<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: yaml::DEEPEST_NESTING,
            max_nodes: yaml::MOST_VALUES,
            max_total_scalar_bytes: yaml::MOST_TEXT,
        },
    };
    serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)
        .map_err(|error| anyhow!("{error}{}", yaml::unseen_cause(text)))
}

/// The API server would say so only when the first volume is released.
fn check_ids(spec: &Value) -> Result<()> {
    for name in ["runAsUser", "runAsGroup", "fsGroup"] {
        let id = &spec["securityContext"][name];
        ensure!(id.is_null() || id.is_u64(), "{name} is {id}; it must be a number, with no quotes");
    }
    Ok(())
}

fn mapping(value: Option<Value>, place: &str) -> Result<Fields> {
    match value {
        None | Some(Value::Null) => Ok(Fields::new()),
        Some(Value::Object(fields)) => {
            Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
        }
        Some(_) => bail!("{place} must be a mapping"),
    }
}

fn fields(value: Option<Value>, place: &str, allowed: &[&str]) -> Result<Fields> {
    let fields = mapping(value, place)?;
    if let Some(name) = fields.keys().find(|name| !allowed.contains(&name.as_str())) {
        bail!("{place} has {name:?}, which cannot be set; it may have {}", allowed.join(", "));
    }
    Ok(fields)
}

fn texts(value: Option<Value>, place: &str) -> Result<Fields> {
    let fields = mapping(value, place)?;
    if let Some((name, value)) = fields.iter().find(|(_, value)| !value.is_string()) {
        bail!("{place} has {name}: {value}, which is not text; put it in quotes");
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "kind: Pod\nspec:\n  containers:\n  - image: eraser:1\n";
        let template = Template::parse(text).unwrap();
        assert_eq!(template.container["image"], "eraser:1");
        assert_eq!(
            Template::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(),
            template
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        let cases = [
            ("# nothing", "it is empty"),
            ("- a", "the template must be a mapping"),
            ("kind: Job", "it must be Pod"),
            ("spec: {toleration: []}", "spec has \"toleration\""),
            ("spec: {nodeName: n1}", "spec has \"nodeName\""),
            ("spec: {containers: [{command: [sh]}]}", "spec.containers[0] has \"command\""),
            ("spec: {containers: [{}, {}]}", "one container"),
            ("metadata: {labels: {mesh: false}}", "put it in quotes"),
            ("spec: {securityContext: {runAsUser: '7'}}", "must be a number"),
            ("kind:\u{a0}Pod\nspec: {}", "line 1 has a no-break space"),
        ];
        for (text, expected) in cases {
            let error = Template::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
