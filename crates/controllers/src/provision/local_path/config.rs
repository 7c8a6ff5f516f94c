//! local-path-provisioner's ConfigMap, read as that reads it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use holystone_api::local_path::Setup;
use holystone_api::{Labels, Meta, object};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const OTHER_NODES: &str = "DEFAULT_PATH_FOR_NON_LISTED_NODES";
const DEFAULT_TIMEOUT_SECONDS: i64 = 120;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: Labels,
}
object!(ConfigMap, "v1", "ConfigMap", "configmaps");

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// For every class, unless `by_class` names any.
    places: Places,
    by_class: BTreeMap<String, Places>,
    pub setup: Script,
    pub teardown: Script,
    pub timeout_seconds: i64,
    pub helper_pod: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Places {
    by_node: BTreeMap<String, Vec<PathBuf>>,
    is_shared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Script {
    Shell(String),
    /// A program in the helper pod's image.
    Command(String),
}

impl Config {
    pub fn parse(data: &Labels) -> Result<Self, String> {
        let text = data.get("config.json").ok_or("it lacks the key config.json")?;
        let in_file = |cause| format!("config.json: {cause}");
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let json: Fields = json.map_err(|error| in_file(error.to_string()))?;
        let script = |key: &str| match json
            .get::<String>(&format!("{key}Command"))
            .map_err(in_file)?
        {
            command if !command.is_empty() => Ok(Script::Command(command)),
            _ => data.get(key).cloned().map(Script::Shell).ok_or(format!("it lacks the key {key}")),
        };
        let classes: BTreeMap<String, Fields> = json.get("storageClassConfigs").map_err(in_file)?;
        let mut by_class = BTreeMap::new();
        for (class, fields) in classes {
            let places = Places::read(&fields)
                .map_err(|cause| in_file(format!("class {class}: {cause}")))?;
            by_class.insert(class, places);
        }
        let timeout: i64 = json.get("cmdTimeoutSeconds").map_err(in_file)?;
        Ok(Self {
            places: if by_class.is_empty() {
                Places::read(&json).map_err(in_file)?
            } else {
                Places::default()
            },
            by_class,
            setup: script("setup")?,
            teardown: script("teardown")?,
            timeout_seconds: if timeout > 0 {
                timeout.min(i32::MAX.into())
            } else {
                DEFAULT_TIMEOUT_SECONDS
            },
            helper_pod: data.get("helperPod.yaml").cloned(),
        })
    }

    /// None for a node that is to have no volumes.
    pub fn base_folders(&self, class: &str, node: &str) -> Result<&[PathBuf], String> {
        let places = match self.by_class.get(class) {
            Some(places) => places,
            None if self.by_class.is_empty() => &self.places,
            None => {
                return Err(format!("storageClassConfigs in config.json lacks the class {class}"));
            }
        };
        if places.is_shared {
            return Err("config.json has a sharedFileSystemPath, but Holystone serves only folders that are on one node".into());
        }
        if places.by_node.is_empty() {
            return Err("config.json has no nodePathMap".into());
        }
        Ok(places.by_node.get(node).or(places.by_node.get(OTHER_NODES)).map_or(&[], Vec::as_slice))
    }

    /// The agent does what a stock script does, which saves starting a pod.
    pub fn how_to_set_up(&self) -> Setup {
        const MAKE: &str = r#"mkdir -m 0777 -p "$VOL_DIR""#;
        if self.setup.is(&[MAKE]) {
            Setup::Open
        } else if self.setup.is(&[MAKE, r#"chmod 700 "$VOL_DIR/..""#]) {
            Setup::OpenInPrivateParent
        } else {
            Setup::Script
        }
    }

    pub fn has_stock_teardown(&self) -> bool {
        self.teardown.is(&[r#"rm -rf "$VOL_DIR""#])
    }
}

impl Script {
    fn is(&self, commands: &[&str]) -> bool {
        let Self::Shell(text) = self else { return false };
        let does_something =
            |line: &&str| !(line.is_empty() || line.starts_with('#') || *line == "set -eu");
        let lines = text.lines().map(str::trim).filter(does_something);
        lines.map(|line| line.replace("${VOL_DIR}", "$VOL_DIR")).eq(commands.iter().copied())
    }
}

impl Places {
    fn read(fields: &Fields) -> Result<Self, String> {
        let mut by_node = BTreeMap::new();
        for entry in fields.get::<Vec<Fields>>("nodePathMap")? {
            let node: String = entry.get("node")?;
            let mut folders = Vec::new();
            for path in entry.get::<Vec<String>>("paths")? {
                let folder = base_folder(&path).ok_or_else(|| {
                    format!("{path:?} of node {node:?} must be an absolute path other than /")
                })?;
                if folders.contains(&folder) {
                    return Err(format!("node {node:?} has the path {path:?} twice"));
                }
                folders.push(folder);
            }
            if by_node.insert(node.clone(), folders).is_some() {
                return Err(format!("nodePathMap has the node {node:?} twice"));
            }
        }
        Ok(Self { by_node, is_shared: !fields.get::<String>("sharedFileSystemPath")?.is_empty() })
    }
}

/// Cleaned without looking at a disk, so that a PV's path comes out as local-path-provisioner's would.
fn base_folder(text: &str) -> Option<PathBuf> {
    let mut folder = PathBuf::new();
    for part in Path::new(text).components() {
        match part {
            Component::ParentDir => drop(folder.pop()),
            _ => folder.push(part),
        }
    }
    (text.starts_with('/') && folder.parent().is_some()).then_some(folder)
}

/// A JSON object as Go reads it: a key's letter case does not matter, and `null` or no key is the default.
#[derive(Deserialize)]
#[serde(transparent)]
struct Fields(Map<String, Value>);

impl Fields {
    fn get<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T, String> {
        match self.0.iter().find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null())
        {
            Some((_, value)) => T::deserialize(value).map_err(|error| format!("{key}: {error}")),
            None => Ok(T::default()),
        }
    }
}
